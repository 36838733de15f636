import numpy as np
import pytest

from gengap.pipeline.images import spectra
from gengap.pipeline.images.cropping import to_float, to_tensor
from tests.helpers.factories import (
    load_image_set,
    load_patches,
    make_mosaic,
    write_images,
)


@pytest.mark.parametrize("shape", [(32, 32), (33, 33), (20, 45), (200, 160)])
def test_ring_spectra_match_their_definition_at_any_size(shape):
    pixels = make_mosaic(0, 7, 7)[None, : shape[0], : shape[1]]
    logs = np.log(np.abs(np.fft.fft2(pixels[0] / 255 @ [0.299, 0.587, 0.114])) + 1e-3)
    rings = min(min(shape) // 2, 64)
    radius = np.sqrt(np.fft.fftfreq(shape[0])[:, None] ** 2 + np.fft.fftfreq(shape[1]) ** 2)
    ring = np.minimum((radius * 2 * rings).astype(int), rings - 1)
    actual = spectra.compute_ring_spectra(to_float(to_tensor(pixels)))[0].numpy()
    assert actual == pytest.approx([logs[ring == r].mean() for r in range(rings)], abs=1e-3)


def test_mean_plane_is_the_centred_full_spectrum():
    actual = spectra.SpectrumSums.from_spectra(
        spectra.measure_spectra(load_image_set(write_images("p", 5)), 32)
    ).summarize()["plane"]
    logs = np.log(np.abs(np.fft.fft2(load_patches()[:5] / 255 @ [0.299, 0.587, 0.114])) + 1e-3)
    assert actual == pytest.approx(np.fft.fftshift(logs.mean(0)), abs=5e-3)
