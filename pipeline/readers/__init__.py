"""One file for each way that images or scores are stored."""
