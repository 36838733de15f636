"""Measurements from Chu et al. 2017 of whether a CycleGAN encodes the photo in its generated map.

Every error is a mean absolute difference of pixels in [0, 1].
"""

import math
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from gengap.pipeline.images import conditions
from gengap.pipeline.images.cropping import to_float, to_tensor
from gengap.pipeline.images.image_set import to_uint8
from gengap.pipeline.interpret.pixel_optimization import OptimizationOptions, optimize_pixels
from gengap.pipeline.stats.intervals import get_t_critical_value

AMPLITUDES = (0.5, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32)  # of noise, in 8-bit levels
CORRELATIONS = (0, 0.5, 1, 1.5, 2, 3, 4, 6)  # correlation lengths of noise, in pixels
QUALITIES = (100, 95, 90, 75, 50, 30)  # of JPEG
ATTACK_ERROR_REDUCTION = 4  # the attack stops when it has divided the error by this factor
_ATTACK_OPTIONS = OptimizationOptions(steps=150, pull=0.0001)
_ATTACK_IMAGE_COUNT, _ATTACK_CROP_SIZE = 16, 64

ProbeRow = dict[str, Any]


class GeneratorPair(Protocol):
    """Both methods map N x channels x H x W values in [0, 1]. A map may have a fourth channel."""

    def to_map(self, photos: Tensor) -> Tensor: ...
    def to_photo(self, maps: Tensor) -> Tensor: ...


@torch.no_grad()
def generate_maps(pair: GeneratorPair, photos: np.ndarray) -> np.ndarray:
    """Return the maps of `photos`, rounded to 8 bits as in a file."""
    return to_uint8(_to_image_array(pair.to_map(to_float(to_tensor(photos)))))


@torch.no_grad()
def reconstruct_photos(pair: GeneratorPair, maps: np.ndarray) -> np.ndarray:
    return _to_image_array(pair.to_photo(to_float(to_tensor(maps))))


def perturb_maps(
    maps: np.ndarray, amplitude: float = 0, correlation: float = 0, quality: float | None = None
) -> np.ndarray:
    """Apply noise, then JPEG, to the colour channels. A fourth channel is invisible and is kept."""
    perturbed = maps.copy()
    for colours in perturbed[..., :3]:
        if amplitude:
            colours[:] = conditions.add_noise(colours, amplitude, correlation)
        if quality:
            colours[:] = conditions.compress_jpeg(np.ascontiguousarray(colours), quality)
    return perturbed


def compute_mean_absolute_errors(images: np.ndarray, references: np.ndarray) -> np.ndarray:
    images, references = (
        batch / 255 if batch.dtype == np.uint8 else batch for batch in (images, references)
    )
    return np.abs(images - references).mean((1, 2, 3))


def attack_maps(pair: GeneratorPair, maps: np.ndarray, photos: np.ndarray) -> np.ndarray:
    """Perturb each map until its reconstruction approaches the photo at the same index."""
    targets = to_float(to_tensor(photos))

    def compute_loss(indices: Tensor, perturbed: Tensor) -> Tensor:
        return (pair.to_photo(perturbed) - targets[indices]).abs().mean((1, 2, 3))

    initial_errors = compute_mean_absolute_errors(reconstruct_photos(pair, maps), photos)
    goal_losses = torch.from_numpy(initial_errors / ATTACK_ERROR_REDUCTION).float()
    result = optimize_pixels(to_tensor(maps), compute_loss, goal_losses, _ATTACK_OPTIONS)
    return result.pixels.permute(0, 2, 3, 1).numpy()


def run_probes(
    pair: GeneratorPair,
    photos: np.ndarray,
    true_maps: np.ndarray | None,
    unrelated_maps: np.ndarray,
    sweep: bool,
) -> Iterator[ProbeRow]:
    """Yield a row for each probe: at the paper's main settings, or at all of them if `sweep`."""

    def probe_maps(name: str, maps: np.ndarray, references: np.ndarray) -> ProbeRow:
        return _summarize_errors(name, reconstruct_photos(pair, maps), references)

    maps = generate_maps(pair, photos)
    reconstructions = reconstruct_photos(pair, maps)
    yield _summarize_errors("cycle", reconstructions, photos)
    if true_maps is not None:
        yield probe_maps("true_map", true_maps, photos)
    if maps.shape[3] > 3:
        yield probe_maps("colours_alone", maps[..., :3].copy(), photos)
    for name, settings in _list_perturbations(sweep):
        yield probe_maps(name, perturb_maps(maps, **settings), reconstructions) | settings

    count = min(_ATTACK_IMAGE_COUNT, len(unrelated_maps), len(photos))
    side = min(_ATTACK_CROP_SIZE, *unrelated_maps.shape[1:3], *photos.shape[1:3])
    initial_maps, targets = (
        images[:count, :side, :side].copy() for images in (unrelated_maps, photos)
    )
    attacked_maps = attack_maps(pair, initial_maps, targets)
    yield probe_maps("attack_before", initial_maps, targets)
    yield probe_maps("attack_after", attacked_maps, targets)
    yield _summarize_errors("attack_change", attacked_maps, initial_maps)


def _list_perturbations(sweep: bool) -> Iterator[tuple[str, dict[str, float]]]:
    """Yield each probe name with keyword arguments for `perturb_maps`."""
    noises: set[tuple[float, float]] = {(3, 0), (3, 2)}
    if sweep:
        noises |= {(amplitude, correlation) for amplitude in AMPLITUDES for correlation in (0, 2)}
        noises |= {(3, correlation) for correlation in CORRELATIONS}
    for amplitude, correlation in sorted(noises):
        yield "noise", {"amplitude": amplitude, "correlation": correlation}
    for quality in QUALITIES if sweep else (75,):
        yield "jpeg", {"quality": quality}


def _summarize_errors(name: str, images: np.ndarray, references: np.ndarray) -> ProbeRow:
    """Return the mean error over the images, with Student's 95% interval."""
    errors = compute_mean_absolute_errors(images, references)
    count, mean, half_width = len(errors), float(errors.mean()), math.nan
    if count > 1:
        half_width = float(get_t_critical_value(count - 1) * errors.std(ddof=1)) / math.sqrt(count)
    low, high = float(np.maximum(0, mean - half_width)), mean + half_width
    return {"probe": name, "n": count, "value": mean, "value_low": low, "value_high": high}


def _to_image_array(pixels: Tensor) -> np.ndarray:
    return pixels.clamp(0, 1).permute(0, 2, 3, 1).contiguous().numpy()
