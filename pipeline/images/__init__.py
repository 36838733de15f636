"""Decoding, caching, transforming and rendering images."""
