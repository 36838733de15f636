"""One file a page. A page picks, queries and shows."""
