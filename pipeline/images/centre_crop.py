"""The centre crop. It is apart from `cropping` so that its callers need not import torch."""

import numpy as np

JPEG_BLOCK_SIZE = 8
JPEG_MCU_SIZE = 16  # the block size with subsampled chroma


def compute_centre_offset(length: int, crop_length: int, grid: int = 1) -> int:
    """Return the start of a centred crop, rounded down to a multiple of `grid`."""
    return max(0, length - crop_length) // 2 // grid * grid


def crop_centre(pixels: np.ndarray, side: int, grid: int = 1) -> np.ndarray:
    """Return the central square of an H x W x C image. A shorter axis is kept whole."""
    top, left = (compute_centre_offset(length, side, grid) for length in pixels.shape[:2])
    return pixels[top : top + side, left : left + side]
