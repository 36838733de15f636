"""Log-magnitude spectra, and their averages over rings of equal frequency."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from gengap.pipeline.images.cropping import Framing, to_tensor
from gengap.pipeline.images.image_set import ImageSet

MAX_RING_COUNT = 64
_MAGNITUDE_FLOOR = 1e-3  # nearest-neighbour upsampling gives exactly 0 at the Nyquist frequency


def to_greyscale(pixels: Tensor) -> Tensor:
    red, green, blue = pixels.unbind(-3)
    return 0.299 * red + 0.587 * green + 0.114 * blue


def compute_log_magnitude(planes: Tensor) -> Tensor:
    """Return the half spectrum of each plane. The other half is its mirror image."""
    return (torch.fft.rfft2(planes).abs() + _MAGNITUDE_FLOOR).log()


def get_ring_count(size: int) -> int:
    return max(1, min(size // 2, MAX_RING_COUNT))


def compute_ring_means(spectrum: Tensor, width: int) -> Tensor:
    """Average half spectra over rings up to Nyquist. The last ring includes the corners."""
    weights = torch.from_numpy(_compute_ring_weights(spectrum.shape[-2], width))
    return spectrum.flatten(-2) @ weights.to(spectrum)


def compute_ring_spectra(pixels: Tensor) -> Tensor:
    return compute_ring_means(compute_log_magnitude(to_greyscale(pixels)), pixels.shape[-1])


def measure_spectra(images: ImageSet, size: int) -> np.ndarray:
    """Return each image's ring spectrum and half spectrum, averaged over crops of `size`."""
    dtype = [("rings", "f4", (get_ring_count(size),)), ("half", "f2", (size, size // 2 + 1))]
    framing, spectra, start = Framing("crop", size), np.empty(len(images), dtype), 0
    for batch in images.iter_batches():
        half = compute_log_magnitude(to_greyscale(framing.extract_crops(to_tensor(batch)))).mean(1)
        rows = spectra[start : start + len(batch)]
        rows["rings"], rows["half"] = compute_ring_means(half, size).numpy(), half.half().numpy()
        start += len(batch)
    return spectra


@dataclass(frozen=True)
class SpectrumSums:
    """Sums of spectra over images. Adding the sums of shards gives those of a source."""

    n: int  # the image count
    rings: np.ndarray
    squares: np.ndarray
    half: np.ndarray

    @classmethod
    def from_spectra(cls, spectra: np.ndarray) -> SpectrumSums:
        rings, half = spectra["rings"].astype(float), torch.from_numpy(spectra["half"].copy())
        return cls(len(rings), rings.sum(0), (rings**2).sum(0), half.double().sum(0).numpy())

    def __add__(self, other: SpectrumSums) -> SpectrumSums:
        return SpectrumSums(*(value + getattr(other, name) for name, value in vars(self).items()))

    def summarize(self) -> dict[str, np.ndarray]:
        """Return the `mean` and `std` of the ring spectra, and the centred mean 2-D `plane`."""
        mean, size = self.rings / self.n, len(self.half)
        mirror = self.half[-np.arange(size), 1 : (size + 1) // 2][:, ::-1]
        plane = np.fft.fftshift(np.hstack([self.half, mirror]) / self.n)
        std = np.sqrt(np.maximum(self.squares / self.n - mean**2, 0))
        return {"mean": mean, "std": std, "plane": plane.astype(np.float32)}


@cache
def _compute_ring_weights(height: int, width: int) -> np.ndarray:
    rings = get_ring_count(min(height, width))
    column_frequencies = np.fft.rfftfreq(width)
    radius = np.sqrt(np.fft.fftfreq(height)[:, None] ** 2 + column_frequencies**2)
    ring = np.minimum((radius * 2 * rings).astype(int), rings - 1)
    # Every column except the first and Nyquist also represents its mirror image.
    multiplicity = np.broadcast_to(
        np.where((column_frequencies == 0) | (column_frequencies == 0.5), 1.0, 2.0), ring.shape
    )
    weights = np.eye(rings)[ring.ravel()] * multiplicity.reshape(-1, 1)
    return (weights / weights.sum(0)).astype(np.float32)
