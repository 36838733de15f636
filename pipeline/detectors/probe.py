"""Ojha et al. 2023: one linear layer on a frozen foundation model."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from gengap.pipeline.common import cache
from gengap.pipeline.detectors import backbones
from gengap.pipeline.detectors.base import ScorerOutput, to_finite_array
from gengap.pipeline.detectors.linear import LinearDetector
from gengap.pipeline.detectors.training.crops import AugmentedOptions, CropSampler
from gengap.pipeline.images.cropping import to_tensor
from gengap.pipeline.images.image_set import ImageSet

_MIN_INPUT_SIZE = 112  # a smaller crop is upscaled, because a transformer needs enough patches


class ProbeOptions(backbones.BackboneOptions, AugmentedOptions):
    backbone: str = "facebook/dinov2-small"


class Probe(backbones.BackboneDetector, LinearDetector):
    options_type = ProbeOptions
    max_default_size = 224
    penalties = (1000.0, 100.0, 10.0, 1.0)

    def __init__(self, options: ProbeOptions) -> None:
        backbone = backbones.Backbone(options, _MIN_INPUT_SIZE)
        super().__init__(options, backbone.feature_count)
        self.framing = replace(self.framing, max_crops_per_side=2)  # each costs a backbone pass
        self.backbone, self.downloaded_weight_prefixes = backbone, ("backbone.",)

    def extract_features(self, crops: Tensor) -> Tensor:
        return self.backbone(crops)

    def extract_grid_features(self, images: ImageSet) -> Tensor:
        return self.backbone.extract_grid_features(images, self.framing).nanmean(1)

    def extract_random_crop_features(self, images: ImageSet, seed: int, pass_count: int) -> Tensor:
        augmentation = self.options.augmentation

        def sample_crop(image: ImageSet, image_seed: int) -> Tensor:
            sampler = CropSampler(image, self.framing, augmentation, image_seed, single_pass=True)
            return sampler.sample_crops(torch.tensor([0]))

        settings = [cache.hash_module_source(__name__), vars(self.framing), vars(augmentation)]
        passes = [
            self.backbone.extract_random_crop_features(
                images, settings, seed * 100 + pass_index, sample_crop
            )
            for pass_index in range(pass_count)
        ]
        return torch.cat(passes)

    def extract_content_features(self, images: ImageSet) -> np.ndarray:
        return to_finite_array(self.extract_grid_features(images))

    def preprocess_batch(self, batch: np.ndarray) -> Tensor:
        return self.framing.extract_crops(to_tensor(batch).to(self.device))

    def _compute_output(self, inputs: Tensor) -> ScorerOutput:
        features = self.backbone(inputs.flatten(0, 1)).unflatten(0, inputs.shape[:2])
        logits = to_finite_array(self.score_features(features).mean(1))
        return ScorerOutput(logits, content_features=to_finite_array(features.mean(1)))

    def score_images(
        self, images: ImageSet, advance: Callable[[int], None] | None = None
    ) -> np.ndarray:
        return to_finite_array(self.score_features(self.extract_grid_features(images)))
