"""Base class of detectors that are a logistic regression on fixed features."""

import math
import warnings
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gengap.pipeline.common import console
from gengap.pipeline.detectors.base import (
    Detector,
    LabelledImages,
    TrainingData,
    TrainingHistory,
    describe_nonconvergence,
)
from gengap.pipeline.detectors.training.crops import AugmentedOptions, CropSampler
from gengap.pipeline.images.cropping import to_tensor
from gengap.pipeline.images.image_set import ImageSet
from gengap.pipeline.stats import metrics

_TARGET_ROW_COUNT = 4000
_MAX_CROPS_PER_IMAGE = 8
_MAX_FEATURE_VALUES = 1 << 24  # rows x features held in memory for the fit
_MAX_ITERATIONS = 2000


class _Regression(NamedTuple):
    estimator: Any  # a fitted sklearn LogisticRegression
    has_converged: bool


class LinearDetector(Detector):
    """A subclass implements `extract_features`."""

    options_type = AugmentedOptions
    libraries: ClassVar[tuple[str, ...]] = ("scikit-learn",)
    penalties: ClassVar[tuple[float, ...]] = (1.0,)  # L2; the validation loss selects one

    def __init__(self, options: AugmentedOptions, feature_count: int) -> None:
        super().__init__(options)
        self.options = options
        self.target_row_count = _TARGET_ROW_COUNT  # a smaller set gives several crops per image
        self.max_row_count = _MAX_FEATURE_VALUES / feature_count  # a larger set is subsampled
        self.mean: Tensor
        self.scale: Tensor
        self.weight: Tensor
        self.bias: Tensor
        for name in ("mean", "scale", "weight"):
            self.register_buffer(name, torch.ones(feature_count))
        self.register_buffer("bias", torch.zeros(()))

    def extract_features(self, crops: Tensor) -> Tensor:
        """Return N x feature_count features for N crops."""
        raise NotImplementedError

    def score_features(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.scale @ self.weight + self.bias

    def score_crops(self, crops: Tensor) -> Tensor:
        return self.score_features(self.extract_features(crops))

    def extract_grid_features(self, images: ImageSet) -> Tensor:
        """Return each image's mean features over its crop grid, which give the mean logit."""
        batch_means = []
        for batch in images.iter_batches():
            crops = self.framing.extract_crops(to_tensor(batch).to(self.device))
            features = self.extract_features(crops.flatten(0, 1))
            batch_means.append(features.unflatten(0, crops.shape[:2]).mean(1))
        return torch.cat(batch_means)

    def extract_random_crop_features(self, images: ImageSet, seed: int, pass_count: int) -> Tensor:
        """Return the features of one random crop of each image, for each of `pass_count` passes."""
        sampler, features = CropSampler(images, self.framing, self.options.augmentation, seed), []
        with console.show_progress("Extracting features", pass_count * len(images)) as advance:
            for pass_index in range(pass_count):
                for crops in sampler.iter_batches(pass_index):
                    features.append(self.extract_features(crops.to(self.device)))
                    advance(len(crops))
        return torch.cat(features)

    @torch.no_grad()
    def fit(self, data: TrainingData) -> TrainingHistory:
        from sklearn.preprocessing import StandardScaler

        self.eval()
        scaler = StandardScaler(copy=False)
        train_rows, train_is_fake = self._build_rows(data.train, data.seed)
        # In chunks, because `partial_fit` makes a float64 copy of its input.
        for chunk in np.array_split(train_rows, math.ceil(train_rows.size / _MAX_FEATURE_VALUES)):
            scaler.partial_fit(chunk)
        train_rows = scaler.transform(train_rows)
        valid_rows, valid_is_fake = self._build_rows(data.valid, None)
        valid_rows = scaler.transform(valid_rows)
        splits = {"train": (train_rows, train_is_fake), "valid": (valid_rows, valid_is_fake)}

        def evaluate_split(regression: _Regression, split: str) -> dict[str, float]:
            rows, is_fake = splits[split]
            logits = regression.estimator.decision_function(rows)
            return metrics.compute_epoch_metrics(logits, is_fake)

        candidates = [_fit_regression(*splits["train"], penalty) for penalty in self.penalties]
        best = min(candidates, key=lambda candidate: evaluate_split(candidate, "valid")["loss"])
        for buffer, values in (
            (self.mean, scaler.mean_),
            (self.scale, scaler.scale_),
            (self.weight, best.estimator.coef_[0]),
            (self.bias, best.estimator.intercept_[0]),
        ):
            buffer.copy_(torch.as_tensor(values, dtype=torch.float32))
        epochs = [{"epoch": 1, "split": split, **evaluate_split(best, split)} for split in splits]
        history = TrainingHistory(epochs, best_epoch=1)
        if not best.has_converged:
            solver = f"The logistic regression (L2 penalty {best.estimator.alpha:g})"
            advice = "Use more training images, or a smaller `size`."
            history.warnings.append(describe_nonconvergence(solver, _MAX_ITERATIONS, advice))
        return history

    def _build_rows(
        self, labelled: LabelledImages, seed: int | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return features and labels: of random crops, or of the crop grid if `seed` is None."""
        stride = math.ceil(len(labelled) / self.max_row_count)
        pass_count = min(_MAX_CROPS_PER_IMAGE, math.ceil(self.target_row_count / len(labelled)))
        crops_vary = self.options.augmentation or not self.framing.has_one_crop(labelled.images)
        source_rows = [
            self.extract_random_crop_features(images[::stride], seed, pass_count)
            if crops_vary and seed is not None
            else self.extract_grid_features(images[::stride])
            for images in labelled.sources
        ]
        is_fake = np.repeat(labelled.source_is_fake, [len(rows) for rows in source_rows])
        rows = torch.cat(source_rows).cpu()
        return (rows.double() if rows.numel() <= _MAX_FEATURE_VALUES else rows).numpy(), is_fake


def _fit_regression(rows: np.ndarray, is_fake: np.ndarray, penalty: float) -> _Regression:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    estimator = LogisticRegression(alpha=penalty, max_iter=_MAX_ITERATIONS, class_weight="balanced")
    # `n_iter_` would miss a failed line search, for which only the warning is issued.
    with warnings.catch_warnings(
        record=True, action="always", category=ConvergenceWarning
    ) as caught:
        estimator.fit(rows, is_fake)
    return _Regression(estimator, all(entry.category is not ConvergenceWarning for entry in caught))
