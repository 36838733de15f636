"""gengap's detector for small images: a CNN for seen generators, plus a novelty score for others.

Either score alone can flag an image, so a CNN that confidently misclassifies a new generator's
fakes as real cannot override a high novelty score.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn
from torch.optim import Optimizer

from gengap.pipeline.common import cache
from gengap.pipeline.detectors.base import (
    DetectorOptions,
    LabelledImages,
    TrainingData,
    TrainingHistory,
    to_finite_array,
)
from gengap.pipeline.detectors.novelty import NoveltyModel, compute_band_features, convert_to_ycbcr
from gengap.pipeline.detectors.training.crops import Augmentation, CropSampler, shift_and_flip
from gengap.pipeline.detectors.training.loop import (
    CheckpointSelection,
    Float32Linear,
    Schedule,
    TrainedDetector,
    TrainingOptions,
)
from gengap.pipeline.detectors.training.muon import Muon
from gengap.pipeline.images.cropping import Framing, to_tensor
from gengap.pipeline.images.decode import DecodedImage
from gengap.pipeline.images.image_set import ImageSet, to_uint8

_NOVELTY_TILE_COUNT = 4000  # real tiles that the mixture is fitted on
_JPEG_TILES_PER_EPOCH = 4000
_CALIBRATION_TILE_COUNT = 8000
_ALWAYS_JPEG = Augmentation(jpeg=1, qualities=(60, 95))
_MAX_SHIFT = 3
_MUON_LR_MULTIPLIER = 10
# The novelty threshold if the CNN makes no errors, in standard deviations of real images' novelty.
_MAX_NOVELTY_THRESHOLD = 4.0
# The logits of the median real image, from the CNN and from novelty. Below its threshold the CNN's
# score is noise on a new generator, so its logit falls faster.
_MEDIAN_REAL_LOGITS = (-12.0, -6.0)
# in_channels, out_channels, kernel_size, stride
_LAYERS = (
    (8, 64, 4, 2),
    (64, 64, 3, 1),
    (64, 96, 3, 2),
    (96, 96, 3, 1),
    (96, 128, 3, 2),
    (128, 128, 3, 1),
)


class TracerOptions(TrainingOptions):
    learning_rate: float = Field(3e-3, gt=0)
    weight_decay: float = Field(0.03, ge=0)
    schedule: Schedule = "one-cycle"
    keep: CheckpointSelection = "last"
    thumbnail: bool | None = None  # None: true if the images are at least two tiles wide


class TileNetwork(nn.Module):
    """Six convolutions over a tile's YCbCr channels and their high-pass residuals."""

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential()
        for in_channels, out_channels, kernel_size, stride in _LAYERS:
            self.features += nn.Sequential(
                nn.Conv2d(in_channels, out_channels, kernel_size, stride, 1, bias=False),
                nn.BatchNorm2d(out_channels),
                nn.ReLU(inplace=True),
            )
        self.head = Float32Linear(_LAYERS[-1][1], 1)
        self.features.to(memory_format=torch.channels_last)

    def forward(self, tiles: Tensor) -> Tensor:
        with torch.autocast(tiles.device.type, enabled=False):  # residuals need float32 precision
            ycbcr = convert_to_ycbcr(tiles).contiguous()
            padded = F.pad(ycbcr, (1, 1, 1, 1), "replicate")
            horizontal, vertical = padded.diff(2, dim=3), padded.diff(2, dim=2)
            laplacian = horizontal[:, :, 1:-1] + vertical[..., 1:-1]
            diagonal = horizontal[:, :2].diff(2, dim=2)
            residual = torch.cat([laplacian, diagonal], 1)
            residual = residual * (residual.abs() + 4).rsqrt() / 3
            inputs = torch.cat([ycbcr[:, :1] / 64, ycbcr[:, 1:] / 16, residual], 1)
        feature_maps = self.features(inputs.contiguous(memory_format=torch.channels_last))
        return self.head(feature_maps.float().mean((2, 3)))[:, 0]

    def score_with_flip(self, tiles: Tensor) -> Tensor:
        """Return the mean logit of each tile and its mirror image."""
        return (self(tiles) + self(tiles.flip(3))) / 2


class Tracer(TrainedDetector):
    options_type = TracerOptions
    max_default_size = 32
    libraries = ("scikit-learn",)
    options: TracerOptions

    def __init__(self, options: TracerOptions) -> None:
        super().__init__(options)
        self.framing = replace(self.framing, max_crops_per_side=5)
        self.thumbnail_framing = Framing("resize", self.framing.size)
        # The submodule and buffer names are keys in stored and released weights.
        self.fine = TileNetwork()  # reads tiles at native resolution
        self.novelty = NoveltyModel()
        self.coarse = TileNetwork() if options.thumbnail else None  # reads the thumbnail
        self.squashing: Tensor  # the median and scale of real images' novelty
        self.typical: Tensor  # the median of each component score on real images
        self.flagging: Tensor  # the threshold of each component score
        self.register_buffer("squashing", torch.tensor([0.0, 1.0]))
        self.register_buffer("typical", torch.zeros(2))
        self.register_buffer("flagging", torch.ones(2))

    @classmethod
    def derive_size_options(cls, options: DetectorOptions, image_side: int) -> dict[str, Any]:
        assert isinstance(options, TracerOptions) and options.size
        is_large = image_side >= 2 * options.size and options.framing == "crop"
        return {"thumbnail": is_large if options.thumbnail is None else options.thumbnail}

    @property
    def preprocessing(self) -> str:
        tiles = super().preprocessing
        return f"{tiles}, and a thumbnail of the whole image" if self.coarse else tiles

    def score_crops(self, crops: Tensor) -> Tensor:
        """Return the logits of the tile network alone, the only part with feature maps."""
        return self.fine(crops)

    def compute_component_scores(self, pixels: Tensor) -> Tensor:
        """Return N x 2 scores: the CNN logit and the novelty, each a mean over the tiles."""
        tiles = self.framing.extract_crops(pixels).flatten(0, 1)
        cnn_logits = self.fine.score_with_flip(tiles).view(len(pixels), -1).mean(1)
        if self.coarse:
            thumbnails = self.thumbnail_framing.extract_crops(pixels)[:, 0]
            cnn_logits = cnn_logits + self.coarse.score_with_flip(thumbnails)
        return torch.stack([cnn_logits, self.novelty(tiles).view(len(pixels), -1).mean(1)], 1)

    def forward(self, pixels: Tensor) -> Tensor:
        cnn_logits, novelty = self.compute_component_scores(pixels).unbind(1)
        scores = torch.stack([cnn_logits, self._compress_novelty(novelty)], 1)
        rescaled = (scores - self.flagging) / (self.typical - self.flagging)
        return (rescaled * rescaled.new_tensor(_MEDIAN_REAL_LOGITS)).logsumexp(1)

    def build_optimisers(self) -> list[Optimizer]:
        return [
            self.build_adamw([parameter for parameter in self.parameters() if parameter.ndim < 4]),
            Muon(
                [parameter for parameter in self.parameters() if parameter.ndim == 4],
                lr=self.options.learning_rate * _MUON_LR_MULTIPLIER,
                weight_decay=self.options.weight_decay,
                dtype=torch.bfloat16 if self.uses_bfloat16 else torch.float32,
            ),
        ]

    def get_default_step_count(self, image_count: int) -> int:
        """Return about 23 epochs for a large set, and fewer for a small one, which overfits."""
        return min(16_000, max(400, (image_count - 10_000) // 4))

    def fit(self, data: TrainingData) -> TrainingHistory:
        augmentation = self.options.augmentation
        if not augmentation.jpeg:
            probability = min(0.5, _JPEG_TILES_PER_EPOCH / len(data.train))
            augmentation = replace(_ALWAYS_JPEG, blur=augmentation.blur, jpeg=probability)
        train_samplers = self._build_samplers(data.train.images, augmentation, data.seed)
        valid_samplers = self._build_samplers(data.valid.images, Augmentation(), 0)

        def forward(epoch: int, indices: Tensor) -> Tensor:
            # Each network gets its own loss; with a joint one, only the easier task is learnt.
            logits = [
                network(shift_and_flip(sampler.sample_crops(indices, epoch), _MAX_SHIFT))
                for network, sampler in train_samplers
            ]
            return torch.stack(logits)

        @torch.no_grad()
        def score_valid_images() -> np.ndarray:
            self.eval()
            logits = [
                torch.cat([network(tiles) for tiles in sampler.iter_batches()])
                for network, sampler in valid_samplers
            ]
            return to_finite_array(torch.stack(logits).sum(0))

        history = self.run_training_loop(data, forward, score_valid_images)
        with torch.no_grad():
            self.eval()
            features = self._sample_band_features(data.train.real_images, data.seed)
            history.warnings += self.novelty.fit(features, data.seed)
            self._calibrate_components(data.valid)
        return history

    def _build_samplers(
        self, images: ImageSet, augmentation: Augmentation, seed: int
    ) -> list[tuple[TileNetwork, CropSampler]]:
        """Return each network with the sampler of its inputs."""
        samplers = [(self.fine, CropSampler(images, self.framing, augmentation, seed, self.device))]
        if self.coarse:
            framing = self.thumbnail_framing
            cache_key = [cache.hash_module_source(__name__, "torch"), framing.size]
            thumbnails = images.derive(cache_key, partial(_iter_thumbnails, framing), "Shrinking")
            sampler = CropSampler(thumbnails, framing, Augmentation(), seed, self.device)
            samplers.append((self.coarse, sampler))
        return samplers

    def _sample_band_features(self, real_images: ImageSet, seed: int) -> np.ndarray:
        """Return features of clean and JPEG tiles, so that compression alone is not novel."""
        tiles_per_image = 1 if self.framing.has_one_crop(real_images) else 16
        order = np.random.default_rng(seed).permutation(len(real_images) * tiles_per_image)
        sample = real_images[order[:_NOVELTY_TILE_COUNT] % len(real_images)]
        features = [
            compute_band_features(tiles.to(self.device)).cpu()
            for augmentation in (Augmentation(), _ALWAYS_JPEG)
            for tiles in CropSampler(sample, self.framing, augmentation, seed).iter_batches()
        ]
        return torch.cat(features).double().numpy()

    def _calibrate_components(self, valid: LabelledImages) -> None:
        """Set each component's median on real images and its threshold, which fix its scale."""
        has_one_tile = self.framing.has_one_crop(valid.images)
        tiles_per_image = 1 if has_one_tile else self.framing.max_crops_per_side**2

        def score_subsample(images: ImageSet, augmentation: Augmentation) -> tuple[Tensor, ...]:
            rng = np.random.default_rng(0)
            stride = math.ceil(len(images) * tiles_per_image / _CALIBRATION_TILE_COUNT)
            batches = (
                to_tensor(augmentation.apply(batch, rng)).to(self.device)
                for batch in images[::stride].iter_batches()
            )
            return torch.cat(list(map(self.compute_component_scores, batches))).unbind(1)

        real_logits, clean_novelty = score_subsample(valid.real_images, Augmentation())
        fake_logits, _ = score_subsample(valid.images[valid.is_fake], Augmentation())
        _, jpeg_novelty = score_subsample(valid.real_images, _ALWAYS_JPEG)
        error_rate = ((real_logits > 0).float().mean() + (fake_logits <= 0).float().mean()) / 2
        novelty = torch.cat([clean_novelty, jpeg_novelty])
        median = novelty.quantile(0.5)
        self.squashing.copy_(torch.stack([median, novelty.quantile(0.9) - median + 1]))
        novelty = self._compress_novelty(novelty)
        # A higher CNN error rate lowers the novelty threshold.
        margin = (_MAX_NOVELTY_THRESHOLD - 25 * error_rate).clamp(min=2.5) * novelty.std()
        self.typical.copy_(torch.stack([real_logits.quantile(0.5), novelty.quantile(0.5)]))
        thresholds = torch.stack([real_logits.quantile(0.98).clamp(min=0), novelty.mean() + margin])
        self.flagging.copy_(thresholds.maximum(self.typical + 1))

    def _compress_novelty(self, novelty: Tensor) -> Tensor:
        """Apply asinh, because novelty is heavy-tailed even among real images."""
        return torch.asinh((novelty - self.squashing[0]) / self.squashing[1])


def _iter_thumbnails(framing: Framing, images: ImageSet) -> Iterator[DecodedImage]:
    for batch in images.iter_batches():
        thumbnails = framing.extract_crops(to_tensor(batch))[:, 0].permute(0, 2, 3, 1)
        yield from map(DecodedImage, to_uint8(thumbnails.numpy()))
