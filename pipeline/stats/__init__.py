"""Metrics, confidence intervals and thresholds, computed from arrays of logits."""
