"""A linear head on the middle blocks of CLIP, with a threshold fitted on held-out sources."""

from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from gengap.pipeline.detectors.base import (
    Detector,
    DetectorOptions,
    LabelledImages,
    ScorerOutput,
    TrainingData,
    TrainingHistory,
    describe_nonconvergence,
    to_finite_array,
)
from gengap.pipeline.detectors.scout import head
from gengap.pipeline.detectors.scout.encoder import FEATURE_COUNT, INPUT_SIZE
from gengap.pipeline.detectors.scout.feature_matrix import FeatureMatrix
from gengap.pipeline.detectors.scout.features import FRAMING, ScoutFeatureExtractor
from gengap.pipeline.images.cropping import to_tensor
from gengap.pipeline.images.image_set import ImageSet
from gengap.pipeline.stats import metrics

_IMAGES_PER_CHUNK = 512


class ScoutOptions(DetectorOptions):
    framing: Literal["crop", "resize", "centre"] = "centre"  # type: ignore[assignment]
    copies: Annotated[int, Field(ge=0, le=8)] = 1  # edited copies of each training image
    penalty: Annotated[float, Field(gt=0, le=1000)] = 0.0003  # L2, for each feature
    false_alarms: Annotated[float, Field(gt=0, lt=1)] = 0.05  # FPR at logit 0, on new real sources
    precision: Literal["auto", "float32"] = "auto"


class Scout(Detector):
    options_type = ScoutOptions
    max_default_size = INPUT_SIZE
    shares_features = True
    libraries = ("pillow",)

    def __init__(self, options: ScoutOptions) -> None:
        super().__init__(options)
        self.options, self.framing = options, FRAMING
        self.backbone = ScoutFeatureExtractor(options.precision == "auto")
        self.downloaded_weight_prefixes = ("backbone.",)
        # The buffer names are keys of stored weights.
        self.centre: Tensor
        self.spread: Tensor
        self.weight: Tensor
        self.bias: Tensor
        self.register_buffer("centre", torch.zeros(FEATURE_COUNT))
        self.register_buffer("spread", torch.ones(FEATURE_COUNT))
        self.register_buffer("weight", torch.full((FEATURE_COUNT,), FEATURE_COUNT**-0.5))
        self.register_buffer("bias", torch.zeros(()))

    @classmethod
    def pin_options(cls, options: DetectorOptions) -> dict[str, Any]:
        """The encoder has a fixed input size, so the study's size and framing are ignored."""
        return {"size": INPUT_SIZE, "framing": "centre"}

    @property
    def preprocessing(self) -> str:
        return f"the central square, resized to {INPUT_SIZE} x {INPUT_SIZE}"

    @property
    def saved_seconds(self) -> float:
        return self.backbone.saved_seconds

    def squash_features(self, features: Tensor) -> Tensor:
        """Map features to (-1, 1), so that a few extreme activations cannot dominate the logit."""
        return (features - self.centre).div_(self.spread).tanh_()

    def apply_head(self, features: Tensor) -> Tensor:
        return self.squash_features(features) @ self.weight + self.bias

    def score_crops(self, crops: Tensor) -> Tensor:
        return self.apply_head(self.backbone(crops))

    def score_images(
        self, images: ImageSet, advance: Callable[[int], None] | None = None
    ) -> np.ndarray:
        if not len(images):
            return np.empty(0, np.float32)
        return to_finite_array(self.apply_head(self.backbone.extract_features(images)))

    def score_batch(self, batch: np.ndarray) -> np.ndarray:
        logits = self.predict(self.preprocess_batch(batch)).logits
        assert logits is not None
        return logits

    def preprocess_batch(self, batch: np.ndarray) -> Tensor:
        return FRAMING.extract_crops(to_tensor(batch).to(self.device))[:, 0]

    def _compute_output(self, inputs: Tensor) -> ScorerOutput:
        return ScorerOutput(to_finite_array(self.apply_head(self.backbone.encode_frozen(inputs))))

    @torch.no_grad()
    def fit(self, data: TrainingData) -> TrainingHistory:
        with FeatureMatrix(FEATURE_COUNT, self.device) as matrix:
            for copy_index in (None, *range(self.options.copies)):
                for features in self._iter_features(data.train.images, copy_index):
                    matrix.append_rows(features)
            mean, std = matrix.compute_moments()
            self.centre.copy_(mean)
            self.spread.copy_(std + head.STD_EPSILON)
            matrix.transform_rows(self.squash_features)
            slopes, intercepts, has_converged = head.fit_fold_regressions(
                matrix, data.train, self.options.penalty
            )
            train_products = matrix.multiply(slopes)[: len(data.train)]
        train_outputs = (train_products + intercepts).cpu().numpy()
        valid_outputs = self._apply_regressions(data.valid.images, slopes, intercepts)
        threshold, temperature = head.calibrate_outputs(
            data, train_outputs, valid_outputs, self.options.false_alarms
        )
        self._fold_models = slopes / temperature, (intercepts - threshold) / temperature
        self.weight.copy_(self._fold_models[0][:, 0])
        self.bias.copy_(self._fold_models[1][0])
        splits = ("train", train_outputs, data.train), ("valid", valid_outputs, data.valid)
        epochs = [
            {"epoch": 1, "split": split}
            | metrics.compute_epoch_metrics((outputs[:, 0] - threshold) / temperature, part.is_fake)
            for split, outputs, part in splits
            if len(part)
        ]
        history = TrainingHistory(epochs, 1, temperature)
        if not has_converged:
            history.warnings.append(
                describe_nonconvergence(
                    "The ridge regression", head.MAX_ITERATIONS, "Increase the option penalty."
                )
            )
        return history

    @torch.no_grad()
    def score_held_out(self, images: LabelledImages) -> np.ndarray:
        """Return each image's logit from the fold model that was fitted without its source.

        Call it after `fit`. `images` must have the training sources, in the same order.
        """
        outputs = self._apply_regressions(images.images, *self._fold_models)
        return head.select_held_out_outputs(outputs, images)

    def _apply_regressions(
        self, images: ImageSet, slopes: Tensor, intercepts: Tensor
    ) -> np.ndarray:
        products = [self.squash_features(chunk) @ slopes for chunk in self._iter_features(images)]
        return (torch.cat([slopes[:0], *products]) + intercepts).cpu().numpy()

    def _iter_features(self, images: ImageSet, copy_index: int | None = None) -> Iterator[Tensor]:
        for start in range(0, len(images), _IMAGES_PER_CHUNK):
            yield self.backbone.extract_features(
                images[start : start + _IMAGES_PER_CHUNK], copy_index
            )
