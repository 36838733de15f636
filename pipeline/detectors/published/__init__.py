"""Detectors by other authors, run with their weights. docs/benchmark.md lists them."""
