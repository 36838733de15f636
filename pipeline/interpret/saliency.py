"""Saliency maps: the gradient of a score by each pixel and by each spatial frequency."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gengap.pipeline.images.cropping import to_float, to_tensor
from gengap.pipeline.images.image_set import ImageSet
from gengap.pipeline.interpret.targets import TargetClass, compute_gradient

_MEAN_MAP_SIZE = 64
_BATCH_PIXELS = 1 << 17


def compute_saliency_maps(
    target: TargetClass, batch: np.ndarray, *, use_loss: bool = False
) -> tuple[Tensor, Tensor]:
    """Return pixel saliency (Simonyan et al. 2014) and frequency saliency, each N x H x W.

    Both are the largest gradient magnitude over the channels, per 8-bit level, of the class's
    logit, or of its loss if `use_loss`. The Fourier transform is orthonormal and centred.
    """
    target.require_gradient(*batch.shape[1:3])
    pixels = to_float(to_tensor(batch).to(target.detector.device))
    _, gradient = compute_gradient(
        target.compute_loss if use_loss else target.compute_logit, pixels
    )
    gradient = (gradient.cpu() / 255).contiguous()  # `fft2` and `amax` are slow on channels-last
    spectrum = torch.fft.fft2(gradient, norm="ortho").abs().amax(1)
    return gradient.abs().amax(1), torch.fft.fftshift(spectrum, (1, 2))


def compute_mean_saliency(target: TargetClass, images: ImageSet) -> dict[str, np.ndarray]:
    """Return the maps `pixels` and `frequencies`, averaged over `images` and downsampled."""
    min_side = int(images.short_sides.min())
    map_size = min(_MEAN_MAP_SIZE, min_side)
    total = torch.zeros(2, map_size, map_size)
    upscaling_factor = max(1, target.detector.framing.size // min_side)
    for batch in images.iter_batches(_BATCH_PIXELS // upscaling_factor**2):
        maps = torch.stack(compute_saliency_maps(target, batch), 1)
        total += F.adaptive_avg_pool2d(maps, map_size).sum(0)
    return dict(zip(("pixels", "frequencies"), (total / len(images)).numpy(), strict=True))
