"""Ridge regression on frozen features, and the calibration that turns its output into logits."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gengap.pipeline.detectors.base import LabelledImages, TrainingData
from gengap.pipeline.detectors.scout.feature_matrix import FeatureMatrix
from gengap.pipeline.stats import metrics

MAX_ITERATIONS = 200
STD_EPSILON = 1e-4
_COPY_WEIGHT_FRACTION = 0.25  # edits remove traces, so a larger one costs accuracy on originals
_MAX_FOLD_COUNT = 16
_RELATIVE_TOLERANCE = 1e-3  # of the residual norm


class Regressions(NamedTuple):
    """Linear models, one in each column."""

    slopes: Tensor
    intercepts: Tensor
    has_converged: bool


def assign_source_folds(source_is_fake: list[bool]) -> np.ndarray:
    """Return the fold that holds out each source, from 1; 0 for the only source of a class.

    A fold holds out real and fake sources together.
    """
    is_fake, folds = np.array(source_is_fake), np.zeros(len(source_is_fake), int)
    for class_mask in (is_fake, ~is_fake):
        if class_mask.sum() > 1:
            folds[class_mask] = 1 + np.arange(class_mask.sum()) % _MAX_FOLD_COUNT
    return folds


def fit_fold_regressions(
    features: FeatureMatrix, train: LabelledImages, penalty: float
) -> Regressions:
    """Fit the regression on all sources (column 0), and one without each fold's sources.

    `features` has a row for each image of `train`, then the same for each set of edited copies.
    """
    source_indices = np.resize(train.source_indices, features.row_count)
    is_fake = np.resize(train.is_fake, features.row_count)
    folds = assign_source_folds(train.source_is_fake)[source_indices]
    # A source's total weight is the square root of its size, because its images are similar.
    row_weights = np.bincount(source_indices)[source_indices] ** -0.5
    if copy_count := features.row_count // len(train) - 1:
        row_weights[len(train) :] *= (
            _COPY_WEIGHT_FRACTION / (1 - _COPY_WEIGHT_FRACTION) / copy_count
        )
    fold_weights = [np.where(folds == fold, 0, row_weights) for fold in range(1, folds.max() + 1)]
    weights = np.column_stack(
        [balance_class_weights(column, is_fake) for column in (row_weights, *fold_weights)]
    )
    _, std = features.compute_moments()
    return solve_ridge(
        features,
        std.new_tensor(np.where(is_fake, 1.0, -1.0)),
        std.new_tensor(weights),
        # Equivalent to a uniform penalty on standardised features.
        penalty * features.column_count * (std + STD_EPSILON).square(),
    )


def select_held_out_outputs(outputs: np.ndarray, images: LabelledImages) -> np.ndarray:
    """Return each image's output from the regression that held out its source, if one did."""
    folds = assign_source_folds(images.source_is_fake)[images.source_indices]
    return outputs[np.arange(len(folds)), folds]


def calibrate_outputs(
    data: TrainingData, train_outputs: np.ndarray, valid_outputs: np.ndarray, target_fpr: float
) -> tuple[float, float]:
    """Return the threshold with a mean FPR of `target_fpr` on new sources, and the temperature.

    Both use only outputs of regressions that were not fitted on the image: those of held-out
    sources where a class has several, and otherwise those of the validation images.
    """
    train, valid = data.train, data.valid
    is_held_out = assign_source_folds(train.source_is_fake)[train.source_indices] > 0
    outputs = np.concatenate(
        [
            select_held_out_outputs(train_outputs, train)[is_held_out],
            select_held_out_outputs(valid_outputs, valid),
        ]
    )
    source_indices = np.concatenate([train.source_indices[is_held_out], valid.source_indices])
    is_fake = np.array(train.source_is_fake)[source_indices]
    real_outputs, fake_outputs = outputs[~is_fake], outputs[is_fake]
    real_weights = 1 / np.bincount(source_indices)[source_indices[~is_fake]]
    threshold = np.quantile(
        real_outputs, 1 - target_fpr, weights=real_weights, method="inverted_cdf"
    )
    midpoint = (real_outputs.mean() + fake_outputs.mean()) / 2
    # For well-separated classes, the midpoint lowers the FPR at little cost in TPR.
    return float(max(threshold, midpoint)), metrics.fit_temperature(outputs - midpoint, is_fake)


def balance_class_weights(weights: np.ndarray, is_fake: np.ndarray) -> np.ndarray:
    """Return `weights` scaled to sum to 0.5 in each class."""
    return weights / np.where(is_fake, weights[is_fake].sum(), weights[~is_fake].sum()) / 2


def solve_ridge(
    features: FeatureMatrix, targets: Tensor, weights: Tensor, penalties: Tensor
) -> Regressions:
    """Fit one regression for each column of `weights`, with an L2 penalty for each feature.

    Each column of `weights` sums to 1. Conjugate gradients, preconditioned by `penalties`, solve
    all regressions together, so an iteration reads `features` once.
    """
    penalties = penalties[:, None]
    target_means = targets @ weights
    feature_means, residual = weights.new_zeros(2, features.column_count, weights.shape[1])
    for rows, chunk in features.iter_chunks():
        feature_means.addmm_(chunk.T, weights[rows])
        residual.addmm_(chunk.T, weights[rows] * (targets[rows, None] - target_means))

    def apply_normal_matrix(vectors: Tensor) -> Tensor:
        output_means, product = (feature_means * vectors).sum(0), penalties * vectors
        for rows, chunk in features.iter_chunks():
            product += (((chunk @ vectors - output_means) * weights[rows]).T @ chunk).T
        return product

    slopes, direction = torch.zeros_like(residual), residual / penalties
    error = (residual * direction).sum(0)
    max_error = _RELATIVE_TOLERANCE**2 * error
    for _ in range(MAX_ITERATIONS):
        if (error <= max_error).all():
            break
        product = apply_normal_matrix(direction)
        step_size = (error / (direction * product).sum(0)).nan_to_num()
        slopes, residual = slopes + step_size * direction, residual - step_size * product
        previous_error, error = error, (residual.square() / penalties).sum(0)
        direction = residual / penalties + (error / previous_error).nan_to_num() * direction
    intercepts = target_means - (feature_means * slopes).sum(0)
    return Regressions(slopes, intercepts, bool((error <= max_error).all()))
