"""Ranking and calibration metrics of logits. Metrics at a threshold are defined in schema.sql."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gengap.pipeline.stats import intervals
from gengap.pipeline.stats.probabilities import to_probability

CALIBRATION_BIN_COUNT = 15
_CURVE_POINT_COUNT = 90
_CHUNK_SIZE = 1 << 14  # logits per chunk, so that the temporary arrays fit the CPU cache


@dataclass(frozen=True)
class RocCurve:
    """Cumulative false and true positive counts at each distinct logit, in descending order."""

    thresholds: np.ndarray
    false_positives: np.ndarray
    true_positives: np.ndarray

    @classmethod
    def from_scores(cls, real_logits: np.ndarray, fake_logits: np.ndarray) -> RocCurve:
        logits = np.concatenate([np.sort(real_logits), np.sort(fake_logits)])
        order = np.argsort(logits, kind="stable")[::-1]  # merges the two sorted runs
        logits = logits[order]
        last_indices = np.flatnonzero(np.append(logits[1:] != logits[:-1], True))
        true_positives = np.cumsum(order >= len(real_logits))[last_indices]
        return cls(
            np.r_[np.inf, logits[last_indices]],
            np.r_[0, last_indices + 1 - true_positives],
            np.r_[0, true_positives],
        )

    @property
    def real_count(self) -> int:
        return int(self.false_positives[-1])

    @property
    def fake_count(self) -> int:
        return int(self.true_positives[-1])

    @cached_property
    def fpr(self) -> np.ndarray:
        return self.false_positives / self.real_count

    @cached_property
    def tpr(self) -> np.ndarray:
        return self.true_positives / self.fake_count

    def downsample(self) -> RocCurve:
        """Return a subset of the points: evenly spaced, denser at low FPR, and the convex hull."""
        even_indices = np.searchsorted(self.fpr + self.tpr, np.linspace(0, 2, _CURVE_POINT_COUNT))
        log_spaced_counts = np.r_[0, np.geomspace(1, self.real_count, _CURVE_POINT_COUNT // 3)]
        low_fpr_indices = np.searchsorted(self.false_positives, log_spaced_counts, side="right") - 1
        full_tpr_index = np.searchsorted(self.true_positives, self.fake_count)
        indices = np.unique(
            np.r_[even_indices, low_fpr_indices, full_tpr_index, self.find_convex_hull()]
        )
        return RocCurve(
            self.thresholds[indices], self.false_positives[indices], self.true_positives[indices]
        )

    def find_convex_hull(self) -> np.ndarray:
        """Return the indices of the hull, which holds the optimal threshold for any error costs."""
        x, y = self.false_positives, self.true_positives
        indices = np.arange(len(x))
        while True:
            dx, dy = np.diff(x), np.diff(y)
            vertices = np.flatnonzero(np.r_[True, dy[:-1] * dx[1:] > dx[:-1] * dy[1:], True])
            if len(vertices) == len(indices):
                return indices
            indices, x, y = indices[vertices], x[vertices], y[vertices]


def compute_auc(real_logits: np.ndarray, fake_logits: np.ndarray) -> float:
    """Return P(fake logit > real logit), with ties counted as half; NaN if a class is empty."""
    if not len(real_logits) or not len(fake_logits):
        return math.nan
    return _compute_auc_and_variance(RocCurve.from_scores(real_logits, fake_logits))[0]


def compute_ranking_metrics(curve: RocCurve) -> dict[str, float]:
    """Return the metrics that depend only on the order of the logits."""
    fpr, tpr, true_positives = curve.fpr, curve.tpr, curve.true_positives
    auc, variance = _compute_auc_and_variance(curve)
    auc_low, auc_high = intervals.compute_logit_interval(
        auc, intervals.Z95 * math.sqrt(variance), min(curve.real_count, curve.fake_count)
    )
    precision = true_positives[1:] / (true_positives[1:] + curve.false_positives[1:])
    return {
        "auc": auc,
        "auc_low": auc_low,
        "auc_high": auc_high,
        "ap": float(np.diff(true_positives) @ precision / curve.fake_count),
        "tpr_at_1pct_fpr": float(tpr[np.searchsorted(fpr, 0.01, side="right") - 1]),
        "eer": float(np.interp(1, fpr + tpr, fpr)),
    }


def compute_calibration_metrics(
    real_logits: np.ndarray, fake_logits: np.ndarray
) -> dict[str, float]:
    """Return the log loss, and the expected calibration error over equal-width probability bins."""
    total_loss, bin_errors = 0.0, np.zeros(CALIBRATION_BIN_COUNT + 1)
    for label, class_logits in enumerate((real_logits, fake_logits)):
        for start in range(0, len(class_logits), _CHUNK_SIZE):
            logits = class_logits[start : start + _CHUNK_SIZE].astype(np.float64)
            # Softplus, written out because np.logaddexp is not vectorised.
            total_loss += np.log1p(np.exp(-np.abs(logits))).sum()
            total_loss += np.maximum(-logits if label else logits, 0).sum()
            probabilities = to_probability(logits)
            bin_indices = (probabilities * CALIBRATION_BIN_COUNT).astype(int)
            bin_errors += np.bincount(bin_indices, probabilities - label, len(bin_errors))
    bin_errors[-2] += bin_errors[-1]  # a probability of exactly 1 belongs to the last bin
    image_count = len(real_logits) + len(fake_logits)
    return {
        "log_loss": float(total_loss / image_count),
        "ece": float(np.abs(bin_errors[:-1]).sum() / image_count),
    }


def fit_temperature(logits: np.ndarray, is_fake: np.ndarray) -> float:
    """Return the divisor of `logits` that minimises the class-balanced cross-entropy."""
    from scipy.optimize import minimize_scalar

    # Platt's label smoothing: without it, the optimum for a separable validation set is zero.
    smoothing = 1 / (np.where(is_fake, is_fake.sum(), (~is_fake).sum()) + 2)

    def compute_loss(log_temperature: float) -> float:
        scaled_logits = logits.astype(np.float64) / math.exp(log_temperature)
        losses = (1 - smoothing) * _compute_cross_entropy(scaled_logits, is_fake)
        losses += smoothing * _compute_cross_entropy(scaled_logits, ~is_fake)
        return float(compute_class_weights(is_fake) @ losses)

    return math.exp(minimize_scalar(compute_loss, bounds=(-3, 3), method="bounded").x)


def compute_class_weights(labels: np.ndarray) -> np.ndarray:
    """Return per-image weights with mean 1 that give every class the same total weight."""
    class_sizes = np.bincount(labels)
    return len(labels) / np.count_nonzero(class_sizes) / class_sizes[labels.astype(int)]


def compute_epoch_metrics(logits: np.ndarray, is_fake: np.ndarray) -> dict[str, float]:
    """Return one point of the training curves at probability 0.5. The loss is class-balanced."""
    real_logits, fake_logits = logits[~is_fake], logits[is_fake]
    true_positives, false_positives = int((fake_logits >= 0).sum()), int((real_logits >= 0).sum())
    losses = compute_class_weights(is_fake) * _compute_cross_entropy(logits, is_fake)
    return {
        "loss": float(np.mean(losses)),
        "accuracy": (true_positives + len(real_logits) - false_positives) / len(logits),
        "f1": 2 * true_positives / (true_positives + false_positives + len(fake_logits)),
        "auc": compute_auc(real_logits, fake_logits),
    }


def compute_multiclass_epoch_metrics(logits: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """Return the epoch metrics of N x K logits, with macro-averaged F1 and one-vs-rest AUC."""
    log_probabilities = logits - np.logaddexp.reduce(logits.astype(np.float64), 1, keepdims=True)
    predictions, classes = logits.argmax(1), np.unique(labels)
    true_positives = np.bincount(labels, predictions == labels)[classes]
    label_counts, prediction_counts = (
        np.bincount(values, minlength=logits.shape[1])[classes] for values in (labels, predictions)
    )
    aucs = [
        compute_auc(log_probabilities[labels != k, k], log_probabilities[labels == k, k])
        for k in classes
    ]
    losses = -log_probabilities[np.arange(len(labels)), labels]
    return {
        "loss": float(np.mean(compute_class_weights(labels) * losses)),
        "accuracy": float(true_positives.sum() / len(labels)),
        "f1": float(np.mean(2 * true_positives / (label_counts + prediction_counts))),
        "auc": float(np.mean(aucs)),
    }


def _compute_cross_entropy(logits: np.ndarray, is_fake: np.ndarray) -> np.ndarray:
    return np.logaddexp(0, np.where(is_fake, -logits, logits))


def _compute_auc_and_variance(curve: RocCurve) -> tuple[float, float]:
    """Return the AUC and DeLong's variance. Images with equal logits are processed together."""
    real_counts, fake_counts = np.diff(curve.false_positives), np.diff(curve.true_positives)
    n_real, n_fake = curve.real_count, curve.fake_count
    fakes_above = curve.true_positives[1:] - fake_counts / 2
    reals_below = n_real - curve.false_positives[1:] + real_counts / 2
    auc = float(real_counts @ fakes_above / (n_real * n_fake))
    real_variance = real_counts @ (fakes_above / n_fake - auc) ** 2 / max(n_real - 1, 1)
    fake_variance = fake_counts @ (reals_below / n_real - auc) ** 2 / max(n_fake - 1, 1)
    return auc, float(real_variance / n_real + fake_variance / n_fake)
