"""A three-layer head on a pretrained backbone, which is frozen unless `unfreeze_after` is set."""

import functools
import math
import re
from collections.abc import Callable
from typing import Annotated, Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn
from torch.optim import Optimizer

from gengap.pipeline.common import cache
from gengap.pipeline.common.validation import ImageSize, PositiveInt
from gengap.pipeline.detectors import backbones
from gengap.pipeline.detectors.base import (
    ScorerOutput,
    TrainingData,
    TrainingHistory,
    deserialize_weights,
    to_finite_array,
    use_seed,
)
from gengap.pipeline.detectors.encoders import VisionTower
from gengap.pipeline.detectors.training.crops import CropSampler, prepare_validation_images
from gengap.pipeline.detectors.training.loop import (
    Float32Linear,
    Schedule,
    TrainedDetector,
    TrainingOptions,
)
from gengap.pipeline.images.cropping import Framing, to_tensor
from gengap.pipeline.images.image_set import ImageSet
from gengap.pipeline.stats import metrics

_RESIZE_MARGIN = 256 / 224  # a training image is resized to this multiple of `size`, then cropped
_BACKBONE_LR_MULTIPLIER = 0.1
_UNWRAPPED_KEY_PREFIX = re.compile(r"^backbone\.network\.(?!model\.|projection\.)")


class ResNetOptions(backbones.BackboneOptions, TrainingOptions):
    backbone: str = "timm/resnet18.a1_in1k"
    size: ImageSize | None = 224
    framing: Literal["crop", "resize"] = "resize"
    epochs: PositiveInt | None = 10
    batch_size: PositiveInt = 32
    learning_rate: float = Field(3e-4, gt=0)
    weight_decay: float = Field(1e-4, ge=0)
    label_smoothing: float = Field(0.05, ge=0, lt=1)
    schedule: Schedule = "plateau"
    patience: PositiveInt | None = 3
    dropout: float = Field(0.3, ge=0, lt=1)
    views: PositiveInt = 2  # augmented views per image; the frozen epochs cycle through them
    unfreeze_after: Annotated[int, Field(ge=0)] | None = None  # a number of epochs
    calibrate: bool = True


class ResNet(backbones.BackboneDetector, TrainedDetector):
    options_type = ResNetOptions
    max_default_size = 224
    libraries = ("torchvision",)
    options: ResNetOptions

    def __init__(self, options: ResNetOptions) -> None:
        super().__init__(options)
        self._stays_frozen = options.unfreeze_after is None
        self.backbone = backbones.Backbone(options, shared=self._stays_frozen)
        feature_count = self.backbone.feature_count
        self.head = nn.Sequential(
            *(nn.Dropout(options.dropout), nn.Linear(feature_count, 256), nn.ReLU()),
            *(nn.Dropout(options.dropout), nn.Linear(256, 64), nn.ReLU()),
            *(nn.Dropout(options.dropout), Float32Linear(64, 2)),
        )
        # The buffer names are keys in stored weights.
        self.centre: Tensor  # the mean of the training features
        self.spread: Tensor  # their smoothed standard deviation
        self.temperature: Tensor
        self.register_buffer("centre", torch.zeros(feature_count))
        self.register_buffer("spread", torch.ones(feature_count))
        self.register_buffer("temperature", torch.ones(()))
        self.downloaded_weight_prefixes = ("backbone.",) if self._stays_frozen else ()
        self.backbone.resizes_uint8 = True
        self.backbone.allows_bfloat16 = self._stays_frozen and options.precision == "auto"

    def score_features(self, features: Tensor) -> Tensor:
        # Two-class cross-entropy equals the binary one on the logit difference, even if smoothed.
        real, fake = self.head((features - self.centre) / self.spread).unbind(-1)
        return (fake - real) / self.temperature

    def score_crops(self, crops: Tensor) -> Tensor:
        return self.score_features(self.backbone(crops))

    def score_images(
        self, images: ImageSet, advance: Callable[[int], None] | None = None
    ) -> np.ndarray:
        if not self._stays_frozen:
            return super().score_images(images, advance)
        return self._score_grid_features(self.backbone.extract_grid_features(images, self.framing))

    def score_batch(self, batch: np.ndarray) -> np.ndarray:
        logits = self.predict(to_tensor(batch)).logits
        assert logits is not None
        return logits

    def preprocess_batch(self, batch: np.ndarray) -> Tensor:
        pixels = to_tensor(batch)
        if self.framing.mode != "resize":
            return pixels
        # In uint8, as the backbone does, whose own resize then changes nothing.
        return F.interpolate(pixels, self.framing.size, mode="bilinear", antialias=True)

    def _compute_output(self, inputs: Tensor) -> ScorerOutput:
        features = self.backbone.extract_batch_features(inputs, self.framing)
        logits = to_finite_array(self.score_features(features).mean(1))
        return ScorerOutput(logits, content_features=to_finite_array(features.mean(1)))

    def extract_content_features(self, images: ImageSet) -> np.ndarray | None:
        if not self._stays_frozen:
            return None  # fine-tuned features describe artefacts rather than content
        return to_finite_array(self.backbone.extract_grid_features(images, self.framing).nanmean(1))

    def load_weights(self, weights: bytes) -> None:
        state = deserialize_weights(weights)
        # Database format 1 stored a fine-tuned transformers model without the `VisionTower` prefix.
        # A migration cannot rename the keys, because the model's digest covers these bytes.
        if isinstance(self.backbone.network, VisionTower):
            state = {
                _UNWRAPPED_KEY_PREFIX.sub(r"\g<0>model.", key): tensor
                for key, tensor in state.items()
            }
        self.load_tensors(state)

    def build_optimisers(self) -> list[Optimizer]:
        backbone_lr = self.options.learning_rate * _BACKBONE_LR_MULTIPLIER
        groups: list[dict[str, Any]] = [
            {"params": self.head.parameters()},
            {"params": self.backbone.parameters(), "lr": backbone_lr},
        ]
        return [self.build_adamw(groups)]

    def fit(self, data: TrainingData) -> TrainingHistory:
        options = self.options
        frozen_epochs = math.inf if options.unfreeze_after is None else options.unfreeze_after
        is_fine_tuning = False

        @functools.cache
        def get_fine_tuning_sampler() -> CropSampler:
            return self._build_sampler(data.train.images, data.seed)

        @functools.cache
        def get_fine_tuning_valid_images() -> ImageSet:
            return prepare_validation_images(data.valid.images, self.framing)

        @functools.cache
        def get_valid_features() -> list[Tensor]:
            extract = self.backbone.extract_grid_features
            return [extract(images, self.framing) for images in data.valid.sources]

        @functools.cache
        def get_train_features(view_index: int) -> Tensor:
            seed = data.seed * 100 + view_index
            with torch.autocast(self.device.type, torch.bfloat16, enabled=self.uses_bfloat16):
                return torch.cat(
                    [self._extract_view_features(images, seed) for images in data.train.sources]
                )

        def forward(epoch: int, indices: Tensor) -> Tensor:
            nonlocal is_fine_tuning
            if is_fine_tuning := epoch > frozen_epochs:
                self.backbone.requires_grad_(True)
                crops = get_fine_tuning_sampler().sample_crops(indices, epoch)
                return self.score_crops(self._augment_crops(crops))
            return self.score_features(get_train_features((epoch - 1) % options.views)[indices])

        def score_valid_images() -> np.ndarray:
            if is_fine_tuning:
                return self.score_images(get_fine_tuning_valid_images())
            return np.concatenate(list(map(self._score_grid_features, get_valid_features())))

        # Raw features are small and off-centre, which ten epochs on a small set cannot correct.
        features = get_train_features(0)
        self.centre.copy_(features.mean(0))
        self.spread.copy_(features.std(0) + features.std() / 10 + 1e-6)
        history = self.run_training_loop(data, forward, score_valid_images)
        if options.calibrate:
            history.temperature = metrics.fit_temperature(score_valid_images(), data.valid.is_fake)
            self.temperature.fill_(history.temperature)
        return history

    def _score_grid_features(self, features: Tensor) -> np.ndarray:
        self.eval()
        with torch.no_grad():
            return to_finite_array(self.score_features(features).nanmean(1))

    def _build_sampler(
        self, images: ImageSet, seed: int, *, single_pass: bool = False
    ) -> CropSampler:
        framing, augmentation = self.framing, self.options.augmentation
        if framing.mode == "resize":
            framing = Framing("resize", round(framing.size * _RESIZE_MARGIN))
        return CropSampler(images, framing, augmentation, seed, single_pass=single_pass)

    def _extract_view_features(self, images: ImageSet, seed: int) -> Tensor:
        """Return the frozen backbone's features of one augmented crop of each image."""

        def sample_crop(image: ImageSet, image_seed: int) -> Tensor:
            with use_seed(image_seed):
                sampler = self._build_sampler(image, image_seed, single_pass=True)
                return self._augment_crops(sampler.sample_crops(torch.tensor([0])))

        settings = [
            cache.hash_module_source(__name__),
            vars(self.framing),
            vars(self.options.augmentation),
            self.uses_bfloat16,
        ]
        return self.backbone.extract_random_crop_features(images, settings, seed, sample_crop)

    def _augment_crops(self, crops: Tensor) -> Tensor:
        """Apply a random resized crop, a horizontal flip and colour jitter to each crop."""
        from torchvision.transforms import v2

        transforms = [v2.RandomHorizontalFlip(), v2.ColorJitter(0.1, 0.1, 0.1)]
        if self.framing.mode == "resize":
            transforms.insert(0, v2.RandomResizedCrop(self.framing.size, (0.9, 1.0), (0.95, 1.05)))
        with torch.autocast("cpu", enabled=False):
            return torch.stack(list(map(v2.Compose(transforms), crops))).to(self.device)
