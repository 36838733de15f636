"""Samples and augments training crops from images that stay on disk."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, field_validator, model_validator
from torch import Tensor

from gengap.pipeline.common import cache
from gengap.pipeline.detectors.base import DetectorOptions
from gengap.pipeline.images import conditions
from gengap.pipeline.images.cropping import GRID, Framing, to_float, to_tensor
from gengap.pipeline.images.decode import DecodedImage
from gengap.pipeline.images.image_set import ImageSet, to_uint8
from gengap.pipeline.images.pixel_cache import compute_pixel_digest

Probability = Annotated[float, Field(ge=0, le=1)]
_DEFAULT_JPEG_QUALITIES = (30, 100)
_MAX_BLUR_SIGMA = 3
_MAX_PRELOADED_BYTES = 80 << 20  # of crops that are the same in every epoch; 16 times this on CUDA
_MAX_MEMOIZED_BYTES = 512 << 20  # of small images that are not in the pixel cache
_CROP_POOL_PIXELS = 1 << 15  # the total area of the cached crops of one full-size image
_MAX_VALIDATION_CROPS = 4
_BATCH_PIXELS = 1 << 18


@dataclass(frozen=True)
class Augmentation:
    """Random blur and JPEG compression, as in Wang et al. 2020."""

    blur: float = 0  # a probability
    jpeg: float = 0  # a probability
    qualities: tuple[int, int] = _DEFAULT_JPEG_QUALITIES  # an inclusive range

    def __bool__(self) -> bool:
        return bool(self.blur or self.jpeg)

    def apply(self, batch: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if not self:
            return batch
        augmented = to_uint8(batch).copy()
        for index in np.flatnonzero(rng.random(len(batch)) < self.blur):
            sigma = rng.uniform(0, _MAX_BLUR_SIGMA)
            augmented[index] = conditions.apply_blur(augmented[index], sigma)
        for index in np.flatnonzero(rng.random(len(batch)) < self.jpeg):
            quality = int(rng.integers(*self.qualities, endpoint=True))
            augmented[index] = conditions.compress_jpeg(augmented[index], quality)
        return augmented


class AugmentedOptions(DetectorOptions):
    blur: Probability = 0.0
    jpeg: Probability = 0.0
    jpeg_quality: list[int] | None = None  # [lowest, highest]; one number is a fixed quality

    @field_validator("jpeg_quality", mode="before")
    @classmethod
    def _parse_quality_range(cls, value: Any) -> Any:
        match [value, value] if isinstance(value, int) else value:
            case None:
                return None
            case [int(lowest), int(highest)] if 1 <= lowest <= highest <= 100:
                return [lowest, highest]
        raise ValueError(f"Expected an integer from 1 to 100, or [lowest, highest], got {value!r}.")

    @model_validator(mode="after")
    def _require_jpeg_probability(self) -> Self:
        if self.jpeg_quality and not self.jpeg:
            raise ValueError(
                "jpeg_quality has no effect while jpeg is 0. Add jpeg = 1 to compress every "
                "training crop."
            )
        return self

    @property
    def augmentation(self) -> Augmentation:
        lowest, highest = self.jpeg_quality or _DEFAULT_JPEG_QUALITIES
        return Augmentation(self.blur, self.jpeg, (lowest, highest))


class CropSampler:
    """Samples crops that depend only on the seed, epoch and indices, so training can resume.

    With `single_pass`, each image is sampled only once, so nothing is cached or preloaded.
    """

    def __init__(
        self,
        images: ImageSet,
        framing: Framing,
        augmentation: Augmentation,
        seed: int,
        device: torch.device | None = None,
        *,
        single_pass: bool = False,
    ) -> None:
        self._framing, self._augmentation, self._seed = framing, augmentation, seed
        self._images = images if single_pass else prepare_training_images(images, framing)
        self._grid = framing.size if _needs_crop_pool(images) and not single_pass else GRID
        self._device = device or torch.device("cpu")
        self._preloaded: Tensor | None = None
        crops_vary = bool(augmentation) or not framing.has_one_crop(images)
        max_bytes = _MAX_PRELOADED_BYTES * (16 if self._device.type == "cuda" else 1)
        float32_bytes = len(images) * framing.size**2 * 3 * 4
        if not (crops_vary or single_pass) and float32_bytes <= max_bytes:
            self._preloaded = self.sample_crops(torch.arange(len(images))).permute(0, 2, 3, 1)

    def sample_crops(self, indices: Tensor, epoch: int = 0) -> Tensor:
        """Return one crop of each image in `indices`: N x 3 x size x size, channels last."""
        if self._preloaded is not None:
            return self._preloaded.index_select(0, indices.to(self._device)).permute(0, 3, 1, 2)
        framing, images = self._framing, self._images[indices.numpy()]
        rng = np.random.default_rng([self._seed, epoch, int(indices[0])])
        # A copy from pinned memory does not block, so the next call overlaps the GPU's step.
        is_pinned, shape = self._device.type == "cuda", (len(images), framing.size, framing.size, 3)
        crops = torch.empty(shape, pin_memory=is_pinned).permute(0, 3, 1, 2)
        is_cropped, offset = framing.mode == "crop", 0
        batches = (
            framing.sample_random_crops(images, rng, self._grid)
            if is_cropped
            else images.iter_batches()
        )
        for batch in batches:
            augmented = to_tensor(self._augmentation.apply(batch, rng))
            crops[offset : offset + len(batch)] = (
                to_float(augmented) if is_cropped else framing.extract_crops(augmented)[:, 0]
            )
            offset += len(batch)
        return crops.to(self._device, non_blocking=is_pinned)

    def iter_batches(self, epoch: int = 0) -> Iterator[Tensor]:
        """Yield one crop of every image, in order."""
        batch_size = max(1, _BATCH_PIXELS // self._framing.size**2)
        for indices in torch.arange(len(self._images)).split(batch_size):
            yield self.sample_crops(indices, epoch)


def prepare_training_images(images: ImageSet, framing: Framing) -> ImageSet:
    """Return `images` in a form that is cheap to read in every epoch.

    A full-size image is decoded once and replaced by its crop pool: a vertical stack of random
    crops, or its resized copy.
    """
    if _needs_crop_pool(images):
        cache_key = [framing.mode, framing.size, cache.hash_module_source(__name__, "torch")]
        iter_pools = partial(_iter_crop_pools, framing)
        return images.derive(cache_key, iter_pools, "Cropping", images_per_pack=1, kind="crops")
    return images.memoize() if 3 * images.areas.sum() <= _MAX_MEMOIZED_BYTES else images


def prepare_validation_images(images: ImageSet, framing: Framing) -> ImageSet:
    """Return `prepare_training_images`, with each crop pool cut down to a few crops."""
    prepared = prepare_training_images(images, framing)
    if not _needs_crop_pool(images):
        return prepared
    crop_count = min(framing.max_crops_per_side, _MAX_VALIDATION_CROPS)
    return prepared.select_bands(np.zeros(len(prepared), int), crop_count * framing.size)


def shift_and_flip(crops: Tensor, max_shift: int) -> Tensor:
    """Shift each crop randomly by up to `max_shift` pixels, and mirror every second one."""
    crop_count, _, size, _ = crops.shape
    windows = F.pad(crops, (max_shift,) * 4, "reflect").unfold(2, size, 1).unfold(3, size, 1)
    tops, lefts = torch.randint(2 * max_shift + 1, (2, crop_count))
    shifted = windows[torch.arange(crop_count), :, tops, lefts]
    shifted[::2] = shifted[::2].flip(3)
    return shifted


def _needs_crop_pool(images: ImageSet) -> bool:
    return images.is_full_size and not images.is_packed


def _iter_crop_pools(framing: Framing, images: ImageSet) -> Iterator[DecodedImage]:
    crop_count = max(2, _CROP_POOL_PIXELS // framing.size**2)
    for pixels in images:
        if framing.mode == "resize":
            resized = framing.extract_crops(to_tensor(pixels[None]))[0, 0]
            yield DecodedImage(to_uint8(resized.permute(1, 2, 0).numpy()))
            continue
        offset_counts = np.maximum(np.array(pixels.shape[:2]) - framing.size, 0) // GRID + 1
        # The row digest of a transformed image includes a source-code hash, so it is not a seed.
        rng = np.random.default_rng(compute_pixel_digest(pixels))
        corners = rng.integers(offset_counts, size=(crop_count, 2)) * GRID
        crops = [framing.crop_at(pixels[None], [(top, left)])[0] for top, left in corners.tolist()]
        yield DecodedImage(to_uint8(np.concatenate(crops)))
