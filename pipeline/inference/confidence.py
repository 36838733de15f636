"""A calibrated probability that is monotonic in a model's score."""

import math

import numpy as np

from gengap.pipeline.stats import metrics

_MIN_BIN_SIZE = 20


def estimate_probability(
    score: float, test_scores: np.ndarray, test_labels: np.ndarray, label: str
) -> float | None:
    """Estimate the probability of `label` for an image with `score`, if all labels were equally
    common. Return None unless `test_labels` has `label` and another one.

    The estimate is an isotonic regression over equal-frequency bins of `test_scores`, interpolated
    between the bins' medians. Without bins, the few most extreme test images would set the ends of
    the curve. A fitted sigmoid would approach certainty there, although the fakes of an unseen
    generator often score below every real image.
    """
    from scipy.optimize import isotonic_regression

    labels, label_indices = np.unique(test_labels, return_inverse=True)
    if len(labels) < 2 or label not in labels:
        return None
    is_label, weights = test_labels == label, metrics.compute_class_weights(label_indices)
    # A bin larger than a class would mix in the other classes, however well they are separated.
    bin_size = min(
        is_label.sum(), (~is_label).sum(), max(_MIN_BIN_SIZE, 2 * math.sqrt(len(test_scores)))
    )
    bin_count = int(len(test_scores) // bin_size)
    edges = np.quantile(test_scores, np.arange(1, bin_count) / bin_count, method="higher")
    bin_indices = np.searchsorted(edges, test_scores, "right")
    medians, fractions, bin_weights = [], [], []
    for bin_index in np.unique(bin_indices):
        in_bin = bin_indices == bin_index
        fraction = np.average(is_label[in_bin], weights=weights[in_bin])
        effective_count = weights[in_bin].sum() ** 2 / np.square(weights[in_bin]).sum()
        medians.append(np.median(test_scores[in_bin]))
        # Laplace smoothing: 20 correct of 20 is not certainty.
        fractions.append((fraction * effective_count + 1) / (effective_count + 2))
        bin_weights.append(weights[in_bin].sum())
    return float(np.interp(score, medians, isotonic_regression(fractions, weights=bin_weights).x))
