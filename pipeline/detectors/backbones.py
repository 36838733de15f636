"""Pretrained networks as feature extractors, with a per-image feature cache."""

import contextlib
import copy
import time
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import batched
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gengap.pipeline.common import cache, console
from gengap.pipeline.common.errors import GengapError, UnknownNameError
from gengap.pipeline.common.validation import Settings
from gengap.pipeline.detectors import encoders
from gengap.pipeline.detectors.base import IMAGENET_MEAN, IMAGENET_STD, Detector, DetectorOptions
from gengap.pipeline.detectors.batch_norm_folding import fold_batch_norms
from gengap.pipeline.detectors.model_repository import ModelRepository
from gengap.pipeline.detectors.pretrained.preprocessing import ChannelValues
from gengap.pipeline.images import per_image_cache
from gengap.pipeline.images.cropping import GRID, Framing, to_tensor
from gengap.pipeline.images.image_set import ImageSet
from gengap.pipeline.images.pixel_cache import compute_pixel_digest
from gengap.pipeline.runtime import devices, downloads

_IMAGENET_NORMALISATION = {"mean": IMAGENET_MEAN, "std": IMAGENET_STD}
_RANDOM_CROP_BATCH_SIZE = 16
_BATCH_PIXELS = 1 << 19


class BackboneOptions(Settings):
    backbone: str
    revision: str | None = None
    # `pin_options` sets these for a transformers model whose values differ from ImageNet's.
    mean: ChannelValues | None = None
    std: ChannelValues | None = None


def pin_backbone_revision(name: str, revision: str | None) -> dict[str, Any]:
    """Return the options `backbone` and `revision` as a Hub repository and a commit hash."""
    if "/" not in name:
        import timm

        if not timm.is_model(name) or not (config := timm.models.get_pretrained_cfg(name)):
            raise UnknownNameError("timm backbone", name, timm.list_models(pretrained=True))
        name = config.hf_hub_id or name
    # Training repeats a failed download and reports it, so that only this model fails.
    with contextlib.suppress(GengapError):
        revision = downloads.download_hub_files(name, revision, "config.json").name
    return {"backbone": name, "revision": revision}


def read_normalisation_options(repository: ModelRepository) -> dict[str, list[float]]:
    """Return a transformers model's `mean` and `std`, where they differ from ImageNet's."""
    if repository.is_timm:
        return {}
    try:
        config = repository.read_processor_config()
    except downloads.MissingFileError:
        return {}
    if not config.get("do_normalize", True):
        return {"mean": [0.0] * 3, "std": [1.0] * 3}
    options = {}
    for key, default in _IMAGENET_NORMALISATION.items():
        values = np.broadcast_to(config.get(f"image_{key}") or default, 3).astype(float)
        if not np.allclose(values, default):
            options[key] = values.tolist()
    return options


@lru_cache(maxsize=4)
def _get_shared_encoder(
    repository: ModelRepository, device: torch.device, dtype: torch.dtype
) -> nn.Module:
    return encoders.load_encoder(repository).to(device, dtype)


@lru_cache(maxsize=4)
def _get_bfloat16_forward(network: nn.Module) -> Callable[[Tensor], Tensor]:
    """Return `forward_features` of a bfloat16 copy of `network`."""
    folded: Any = copy.deepcopy(network)
    fold_batch_norms(folded)  # before the conversion: this removes two thirds of the rounding error
    return folded.to(torch.bfloat16, memory_format=torch.channels_last).forward_features


class FeatureExtractor(nn.Module):
    """A frozen network whose features are cached for each image."""

    mean: Tensor  # a buffer, so it also gives the network's device and dtype
    cache_key: list[object]  # identifies the network and its code
    saved_seconds = 0.0  # the original compute time of the features read from the cache

    def get_or_compute_features(
        self, images: ImageSet, settings: object, extract: Callable[[ImageSet], Iterator[Tensor]]
    ) -> Tensor:
        """Return the features of `images`, calling `extract` only for those not in the cache.

        `settings` must hold everything besides `cache_key` that `extract` depends on.
        """

        def compute_rows(uncached_images: ImageSet) -> np.ndarray:
            start_time, batches = time.perf_counter(), []
            for batch in extract(uncached_images):
                batches.append(batch.cpu())
                advance(len(batch))
            features, seconds = torch.cat(batches).numpy(), time.perf_counter() - start_time
            self.saved_seconds -= seconds  # cancels the addition below for the new rows
            dtype = [("features", "f4", features.shape[1:]), ("seconds", "f4")]
            rows = np.empty(len(uncached_images), dtype)
            rows["features"], rows["seconds"] = features, seconds / len(uncached_images)
            return rows

        key = [self.cache_key, self.mean.device.type, settings]
        with console.show_progress("Extracting features", len(images)) as advance, torch.no_grad():
            rows = per_image_cache.get_or_compute_rows("features", key, images, compute_rows)
        self.saved_seconds += float(rows["seconds"].sum())
        return torch.from_numpy(rows["features"].copy()).to(self.mean.device)


class Backbone(FeatureExtractor):
    """Maps crops in [0, 1] to feature vectors with a timm or transformers model from the Hub.

    Crops smaller than `min_size` are upscaled. With `shared`, all instances in the process use one
    copy of the network, which must not be modified.
    """

    def __init__(self, options: BackboneOptions, min_size: int = 0, *, shared: bool = True) -> None:
        super().__init__()
        name = options.backbone
        repository = ModelRepository(name, ModelRepository(name, options.revision).commit)
        self._repository, self._is_shared, self._min_size = repository, shared, min_size
        self._patch_size = repository.config.get("patch_size", 1)
        self.network = (
            _get_shared_encoder(repository, torch.device("cpu"), torch.float32)
            if shared
            else encoders.load_encoder(repository)
        )
        self._fixed_size = encoders.find_fixed_input_size(repository, self.network)
        normalisation = {
            **repository.config.get("pretrained_cfg", _IMAGENET_NORMALISATION),
            # Options with a revision are pinned, and already include the repository's values.
            **({} if options.revision else read_normalisation_options(repository)),
            **options.model_dump(include={"mean", "std"}, exclude_none=True),
        }
        mean, std = normalisation["mean"], normalisation["std"]
        self.std: Tensor
        self.register_buffer("mean", torch.tensor(mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(3, 1, 1), persistent=False)
        self.resizes_uint8 = False  # as torchvision does: eight times faster than on floats
        self.allows_bfloat16 = False  # the detector sets it if the network stays frozen
        self.feature_count = self(torch.zeros(1, 3, 64, 64)).shape[1]
        library = "timm" if repository.is_timm else "transformers"
        source_hash = cache.hash_module_source(__name__, "torch", library)
        self.cache_key = [name, repository.revision, min_size, mean, std, source_hash]

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Backbone:
        """On `to`, swap a shared network for the copy on the new device instead of moving it."""
        if self._is_shared:
            converted = fn(self.mean)
            self.network = _get_shared_encoder(self._repository, converted.device, converted.dtype)
        return super()._apply(fn, recurse)

    def train(self, mode: bool = True) -> Backbone:
        """Stay in eval mode, so that fine-tuning keeps the pretrained batch norm statistics."""
        return super().train(False)

    def forward(self, crops: Tensor) -> Tensor:
        return self.network(self._preprocess(crops)).to(self.mean.dtype)

    @property
    def uses_bfloat16(self) -> bool:
        """Whether `extract_frozen_features` runs in bfloat16."""
        is_resnet = type(self.network).__name__ == "ResNet"
        return self.allows_bfloat16 and is_resnet and devices.supports_bfloat16(self.mean.device)

    def extract_frozen_features(self, crops: Tensor) -> Tensor:
        """Return the features of `crops`, for a caller that needs no gradient."""
        if not self.uses_bfloat16:
            return self(crops)
        with torch.autocast(crops.device.type, enabled=False):
            feature_maps = _get_bfloat16_forward(self.network)(self._preprocess(crops).bfloat16())
        return feature_maps.float().mean((2, 3))

    def extract_batch_features(self, pixels: Tensor, framing: Framing) -> Tensor:
        """Return the features of the crop grid of N images, as N x crops x feature_count."""
        if self.resizes_uint8 and framing.mode == "resize":
            size = (framing.size, framing.size)
            pixels = F.interpolate(pixels.cpu(), size, mode="bilinear", antialias=True)
            pixels = pixels.to(self.mean.device)
        crops = framing.extract_crops(pixels)
        batches = crops.flatten(0, 1).split(self._get_batch_size(framing))
        features = torch.cat([self.extract_frozen_features(batch) for batch in batches])
        return features.unflatten(0, crops.shape[:2])

    def extract_grid_features(self, images: ImageSet, framing: Framing) -> Tensor:
        """Return cached `extract_batch_features`, padded with NaN for images with fewer crops."""

        def extract(subset: ImageSet, slot_count: int) -> Iterator[Tensor]:
            batch_pixels = self._get_batch_size(framing) * int(subset.short_sides.min()) ** 2
            for batch in subset.iter_batches(batch_pixels):
                unpadded = self.extract_batch_features(
                    to_tensor(batch).to(self.mean.device), framing
                )
                yield F.pad(unpadded, (0, 0, 0, slot_count - unpadded.shape[1]), value=np.nan)

        # Single-crop images are cached separately, or their rows would be mostly padding.
        long_sides = np.maximum(images.rows["height"], images.rows["width"])
        has_one_crop = (long_sides < framing.size + GRID) | (framing.mode == "resize")
        slot_counts = np.where(has_one_crop, 1, framing.max_crops_per_side**2)
        shape = (len(images), int(slot_counts.max()), self.feature_count)
        features = self.mean.new_full(shape, np.nan)
        for slot_count in np.unique(slot_counts).tolist():
            settings = [vars(framing), slot_count, self.uses_bfloat16, self.resizes_uint8]
            indices = np.flatnonzero(slot_counts == slot_count)
            features[indices.tolist(), :slot_count] = self.get_or_compute_features(
                images[indices], settings, partial(extract, slot_count=slot_count)
            ).to(features.dtype)
        return features

    def extract_random_crop_features(
        self,
        images: ImageSet,
        settings: object,
        seed: int,
        sample_crop: Callable[[ImageSet, int], Tensor],
    ) -> Tensor:
        """Return the cached features of `sample_crop(image, image_seed)` for each image.

        `image_seed` depends only on `seed` and the image's pixels, so a crop does not depend on
        which other images were in the cache.
        """

        def sample_seeded_crop(image: ImageSet) -> Tensor:
            # The row digest of a transformed image includes a source-code hash: it is not a seed.
            [pixels] = image
            return sample_crop(image, (compute_pixel_digest(pixels) + seed) % 2**63)

        def extract(subset: ImageSet) -> Iterator[Tensor]:
            single_images = (subset[index : index + 1].memoize() for index in range(len(subset)))
            crops = map(sample_seeded_crop, single_images)
            for batch in batched(crops, _RANDOM_CROP_BATCH_SIZE, strict=False):
                yield self.extract_frozen_features(torch.cat(batch).to(self.mean.device))

        return self.get_or_compute_features(images, [settings, seed, self.uses_bfloat16], extract)

    def _get_batch_size(self, framing: Framing) -> int:
        return max(1, _BATCH_PIXELS // max(framing.size, self._min_size) ** 2)

    def _preprocess(self, crops: Tensor) -> Tensor:
        """Resize `crops` to a size that the network accepts, and normalise them."""
        side = self._fixed_size or max(crops.shape[2], self._min_size)
        side += -side % self._patch_size
        if side != crops.shape[2]:
            crops = F.interpolate(crops, side, mode="bicubic")
        return ((crops - self.mean) / self.std).contiguous(memory_format=torch.channels_last)


class BackboneDetector(Detector):
    """Base class of detectors that have a `Backbone` and take `BackboneOptions`."""

    shares_features = True
    libraries: ClassVar[tuple[str, ...]] = ("timm", "transformers")
    backbone: Backbone

    @classmethod
    def pin_options(cls, options: DetectorOptions) -> dict[str, Any]:
        assert isinstance(options, BackboneOptions)
        pinned = pin_backbone_revision(options.backbone, options.revision)
        if pinned["revision"] is None:
            return pinned
        repository = ModelRepository(pinned["backbone"], pinned["revision"])
        overrides = options.model_dump(include={"mean", "std"}, exclude_none=True)
        return pinned | read_normalisation_options(repository) | overrides

    @property
    def saved_seconds(self) -> float:
        return self.backbone.saved_seconds
