"""Simulated generators: downsample a photo by 2, then upsample it as a generator's last layer does.

The docstring of each `upsample_*` function is the stored description of its source.
"""

from collections.abc import Callable
from functools import wraps
from typing import Concatenate

import torch
import torch.nn.functional as F
from torch import Tensor

_KERNEL_SEED = 1


def _downsample_first[**Options](
    upsample: Callable[Concatenate[Tensor, Options], Tensor],
) -> Callable[Concatenate[Tensor, Options], Tensor]:
    """Decorate `upsample` to halve its input first, and to crop its output to the input's size."""

    @wraps(upsample)
    def generate(photos: Tensor, /, *args: Options.args, **kwargs: Options.kwargs) -> Tensor:
        height, width = photos.shape[2:]
        downsampled = F.avg_pool2d(photos, 2, ceil_mode=True)
        return upsample(downsampled, *args, **kwargs)[..., :height, :width]

    return generate


def build_random_kernel(size: int) -> Tensor:
    """Return a fixed random kernel per channel. Each sums to 4, the outputs per input pixel."""
    kernel = torch.rand(3, 1, size, size, generator=torch.Generator().manual_seed(_KERNEL_SEED))
    return kernel / kernel.sum(dim=(2, 3), keepdim=True) * 4


@_downsample_first
def upsample_nearest(images: Tensor) -> Tensor:
    """Repeats every pixel in a 2x2 block."""
    return F.interpolate(images, scale_factor=2, mode="nearest")


@_downsample_first
def upsample_bilinear(images: Tensor) -> Tensor:
    """Interpolates linearly between neighbours."""
    return F.interpolate(images, scale_factor=2, mode="bilinear")


@_downsample_first
def upsample_bicubic(images: Tensor) -> Tensor:
    """Interpolates with cubic curves, which keeps edges sharper."""
    return F.interpolate(images, scale_factor=2, mode="bicubic")


@_downsample_first
def upsample_transposed(images: Tensor, kernel_size: int, padding: int) -> Tensor:
    """A stride-2 transposed convolution with a fixed random kernel."""
    # Without `output_padding`, a side of n becomes 2n - 2 + kernel_size - 2 x padding.
    output_padding = max(0, 2 + 2 * padding - kernel_size)
    kernel = build_random_kernel(kernel_size).to(images)
    return F.conv_transpose2d(
        images, kernel, stride=2, padding=padding, output_padding=output_padding, groups=3
    )


def describe_transposed(kernel_size: int, padding: int) -> str:
    """Describe the kernel's overlap, and the total weight of each pixel of a 2x2 output block."""
    kernel = build_random_kernel(kernel_size)[:, 0]
    sums = torch.stack(
        [kernel[:, row::2, column::2].sum((1, 2)) for row in (0, 1) for column in (0, 1)], 1
    )
    formatted_sums = "; ".join(
        f"{channel} {', '.join(f'{total:.2f}' for total in totals)}"
        for channel, totals in zip(("red", "green", "blue"), sums.tolist(), strict=True)
    )
    return (
        f"The {kernel_size}x{kernel_size} kernel, with padding {padding}, overlaps "
        f"{'unevenly' if kernel_size % 2 else 'evenly'}. Its four sub-kernels have unequal sums, "
        f"which leave a checkerboard: {formatted_sums}."
    )


@_downsample_first
def upsample_pixel_shuffle(images: Tensor) -> Tensor:
    """Four random 3x3 filters, each summing to 1, give the four pixels of a block."""
    rng = torch.Generator().manual_seed(_KERNEL_SEED)
    filters = torch.rand(12, 1, 3, 3, generator=rng).to(images)
    filters[..., 1, 1] += 4  # near the identity, as in a trained layer
    filters = filters / filters.sum(dim=(2, 3), keepdim=True)
    padded = F.pad(images, (1, 1, 1, 1), "replicate")
    return F.pixel_shuffle(F.conv2d(padded, filters, groups=3), 2)
