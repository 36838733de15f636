"""Tintype's six views of an image: one of the resized image and five at native resolution."""

from itertools import product

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gengap.pipeline.detectors.base import IMAGENET_MEAN, IMAGENET_STD
from gengap.pipeline.detectors.pretrained.preprocessing import (
    apply_straight_through,
    describe_normalization,
    normalize,
    to_uint8_tensor,
    validate_upscaled_size,
)
from gengap.pipeline.images.cropping import to_float

_CROP_SIZE = 224
_RESIZED_SHORT_SIDE = 256
_TEXTURED_CROP_COUNT = 4
_LUMA_WEIGHTS = (77, 150, 29)  # in 256ths


class TintypeViews:
    size = _CROP_SIZE

    def extract_crops(self, pixels: Tensor) -> Tensor:
        overview = _crop_centre(_resize_short_side(pixels, _RESIZED_SHORT_SIDE))
        if min(pixels.shape[2:]) < _CROP_SIZE:
            enlarged = _crop_centre(_resize_short_side(pixels, _CROP_SIZE))
            native = [enlarged] * (1 + _TEXTURED_CROP_COUNT)
        else:
            textured = torch.stack([_extract_textured_crops(image) for image in pixels])
            native = [_crop_centre(pixels), *textured.unbind(1)]
        views = torch.stack([to_float(view) for view in (overview, *native)], 1)
        return normalize(views, IMAGENET_MEAN, IMAGENET_STD)

    def needs_padding(self, height: int, width: int) -> bool:
        return False

    def __str__(self) -> str:
        return (
            f"the mean of six crops of {_CROP_SIZE} pixels: the centre with the short side resized "
            f"to {_RESIZED_SHORT_SIDE}, the native centre, and the {_TEXTURED_CROP_COUNT} most "
            f"textured native crops; {describe_normalization(IMAGENET_MEAN, IMAGENET_STD)}"
        )


def find_textured_windows(image: np.ndarray) -> list[tuple[int, int]]:
    """Return (top, left) of the most textured windows of a 3 x H x W uint8 image, best first.

    Candidates lie half a window apart. Windows overlap only when no disjoint candidate is left,
    and the best one repeats when there are too few candidates.
    """
    gradients = _compute_gradient_magnitudes(image)
    half = _CROP_SIZE // 2

    def get_texture(window: tuple[int, int]) -> int:
        row, column = window[0] // 2, window[1] // 2
        return int(gradients[row : row + half, column : column + half].sum())

    offsets = ([*range(0, side - _CROP_SIZE, half), side - _CROP_SIZE] for side in image.shape[1:])
    candidates = sorted(product(*offsets), key=get_texture, reverse=True)
    windows: list[tuple[int, int]] = []
    for min_distance, (top, left) in product((_CROP_SIZE, half, 1), candidates):
        if all(max(abs(top - y), abs(left - x)) >= min_distance for y, x in windows):
            windows.append((top, left))
            if len(windows) == _TEXTURED_CROP_COUNT:
                break
    return windows + [windows[0]] * (_TEXTURED_CROP_COUNT - len(windows))


def _compute_gradient_magnitudes(image: np.ndarray) -> np.ndarray:
    """Return |dx| + |dy| of the integer luma of every second pixel."""
    samples = image[:, :-1:2, :-1:2].astype(np.int32)
    luma = np.einsum("c,chw->hw", np.array(_LUMA_WEIGHTS, np.int32), samples) >> 8
    magnitudes = np.zeros_like(luma)
    magnitudes[:-1] += np.abs(np.diff(luma, axis=0))
    magnitudes[:, :-1] += np.abs(np.diff(luma, axis=1))
    return magnitudes


def _extract_textured_crops(image: Tensor) -> Tensor:
    windows = find_textured_windows(to_uint8_tensor(image.detach()).cpu().numpy())
    return torch.stack([_crop(image, top, left) for top, left in windows])


def _resize_short_side(pixels: Tensor, short_side: int) -> Tensor:
    validate_upscaled_size(pixels.shape[2], pixels.shape[3], short_side)
    height, width = (short_side * side // min(pixels.shape[2:]) for side in pixels.shape[2:])

    def resize(values: Tensor) -> Tensor:
        # The authors' resizer rounds to 8 bits after its vertical pass, which comes first.
        for size in ((height, values.shape[3]), (height, width)):
            values = F.interpolate(values, size, mode="bilinear", antialias=True)
        return values

    return apply_straight_through(resize, resize, pixels)


def _crop_centre(pixels: Tensor) -> Tensor:
    """Odd margins round up, whereas torchvision rounds them to even."""
    top, left = ((side - _CROP_SIZE + 1) // 2 for side in pixels.shape[2:])
    return _crop(pixels, top, left)


def _crop(pixels: Tensor, top: int, left: int) -> Tensor:
    return pixels[..., top : top + _CROP_SIZE, left : left + _CROP_SIZE]
