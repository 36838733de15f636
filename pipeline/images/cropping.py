"""Converting an image of any size to the square crops that a detector takes."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gengap.pipeline.images.centre_crop import JPEG_BLOCK_SIZE
from gengap.pipeline.images.image_set import ImageSet

GRID = JPEG_BLOCK_SIZE  # crop offsets are multiples of it, which also keeps each pixel's parity
_MIN_CROP_SIZE = 16


def to_tensor(batch: np.ndarray) -> Tensor:
    """Return N x H x W x 3 pixels as a channels-last N x 3 x H x W tensor of the same dtype."""
    return torch.from_numpy(np.require(batch, requirements="W")).permute(0, 3, 1, 2)


def to_float(pixels: Tensor) -> Tensor:
    return pixels if pixels.is_floating_point() else pixels.float().div_(255)


def choose_crop_size(image_sets: Iterable[ImageSet], max_size: int) -> int:
    """Return the largest crop size up to `max_size` that fits 90% of the images of every set."""
    sides = (np.quantile(images.short_sides, 0.1, method="higher") for images in image_sets)
    return fit_crop_size(int(min(sides)), max_size)


def fit_crop_size(short_side: int, max_size: int) -> int:
    """Return the largest crop size up to `max_size` that fits `short_side`, in steps of GRID."""
    return min(max_size, max(_MIN_CROP_SIZE, short_side - short_side % GRID))


@dataclass(frozen=True)
class Framing:
    """Crops at native resolution, or the whole image resized to one square."""

    mode: Literal["crop", "resize"]
    size: int
    max_crops_per_side: int = 4

    def extract_crops(self, pixels: Tensor) -> Tensor:
        """Return evenly spaced crops, as N x crop_count x 3 x size x size. Differentiable."""
        pixels = self._resize_or_pad(pixels)
        if pixels.shape[2:] == (self.size, self.size):
            return to_float(pixels)[:, None]
        tops, lefts = (self._compute_offsets(side) for side in pixels.shape[2:])
        # Select rows first: the gradient of each slice of the whole image would be image-sized.
        rows = (torch.tensor(tops)[:, None] + torch.arange(self.size)).flatten().to(pixels.device)
        bands = pixels.permute(0, 2, 3, 1).index_select(1, rows).unflatten(1, (-1, self.size))
        crops = torch.stack([bands[:, :, :, left : left + self.size] for left in lefts], 2)
        return to_float(crops.flatten(1, 2)).permute(0, 1, 4, 2, 3)

    def sample_random_crops(
        self, images: ImageSet, rng: np.random.Generator, grid: int = GRID
    ) -> Iterator[np.ndarray]:
        """Yield one random crop of each image, in batches of N x size x size x 3."""

        def sample_offsets(sides: np.ndarray) -> np.ndarray:
            return rng.integers(np.maximum(sides - self.size, 0) // grid + 1) * grid

        lefts, tops = sample_offsets(images.rows["width"]), sample_offsets(images.rows["height"])
        if images.is_packed:
            images, tops = images.select_bands(tops, self.size), np.zeros_like(tops)
        corners = zip(tops.tolist(), lefts.tolist(), strict=True)
        for batch in images.iter_batches():
            batch_corners = list(islice(corners, len(batch)))
            yield (
                batch
                if batch.shape[1:3] == (self.size,) * 2
                else self.crop_at(batch, batch_corners)
            )

    def crop_at(self, batch: np.ndarray, corners: list[tuple[int, int]]) -> np.ndarray:
        """Return one crop of each image, at its (top, left) in `corners`."""
        if min(batch.shape[1:3]) < self.size:
            batch = self._resize_or_pad(to_tensor(batch)).permute(0, 2, 3, 1).numpy()
        return np.stack(
            [
                pixels[top : top + self.size, left : left + self.size]
                for pixels, (top, left) in zip(batch, corners, strict=True)
            ]
        )

    def has_one_crop(self, images: ImageSet) -> bool:
        max_side = max(images.rows["height"].max(), images.rows["width"].max())
        return self.mode == "resize" or max_side < self.size + GRID

    def needs_padding(self, height: int, width: int) -> bool:
        return self.mode == "crop" and min(height, width) < self.size

    def _compute_offsets(self, side: int) -> list[int]:
        count = min(self.max_crops_per_side, math.ceil(side / self.size))
        return sorted(
            {int(offset) // GRID * GRID for offset in np.linspace(0, side - self.size, count)}
        )

    def _resize_or_pad(self, pixels: Tensor) -> Tensor:
        if self.mode == "resize" and pixels.shape[2:] != (self.size, self.size):
            size = (self.size, self.size)
            return F.interpolate(to_float(pixels), size, mode="bilinear", antialias=True)
        for axis in (2, 3):
            if (side := pixels.shape[axis]) < self.size:
                # torch's reflection padding cannot exceed the size of the image.
                indices = np.pad(np.arange(side), (0, self.size - side), "reflect")
                pixels = pixels.index_select(axis, torch.from_numpy(indices).to(pixels.device))
        return pixels
