"""Sampling and augmenting training crops."""

import numpy as np
import pytest
import torch

from gengap.pipeline import GengapError
from gengap.pipeline.detectors import get_method
from gengap.pipeline.detectors.training import crops
from gengap.pipeline.detectors.training.crops import Augmentation, CropSampler
from gengap.pipeline.images.conditions import compress_jpeg
from gengap.pipeline.images.cropping import Framing
from tests.helpers.factories import load_image_set, load_patches, write_images


def test_streamed_crops_equal_preloaded_ones_and_augmentation_changes_them(monkeypatch):
    images = load_image_set(write_images("photos", 6))

    def sample_crops(**options):
        sampler = CropSampler(images, Framing("crop", 32), Augmentation(**options), 0)
        return sampler.sample_crops(torch.tensor([5, 0, 3]))

    preloaded = sample_crops()
    monkeypatch.setattr(crops, "_MAX_PRELOADED_BYTES", 0)
    assert torch.equal(sample_crops(), preloaded)
    assert not torch.equal(sample_crops(jpeg=1.0), preloaded)
    assert not torch.equal(sample_crops(blur=1.0), preloaded)


@pytest.mark.parametrize(("quality", "expected_qualities"), [(75, {75}), ([20, 21], {20, 21})])
def test_jpeg_quality_is_fixed_or_drawn_from_an_inclusive_range(quality, expected_qualities):
    options = get_method("spectral").validate_options({"jpeg": 1, "jpeg_quality": quality})
    photo = load_patches()[0]
    augmented = options.augmentation.apply(np.stack([photo] * 16), np.random.default_rng(0))
    expected = {compress_jpeg(photo, each).tobytes() for each in expected_qualities}
    assert {image.tobytes() for image in augmented} == expected


@pytest.mark.parametrize("quality", [0, 101, [90, 30], [75], 75.5, "high", True])
def test_invalid_jpeg_quality_is_rejected(quality):
    with pytest.raises(GengapError, match="jpeg_quality"):
        get_method("spectral").validate_options({"jpeg": 1, "jpeg_quality": quality})


def test_jpeg_quality_without_a_probability_is_rejected():
    with pytest.raises(GengapError, match="jpeg = 1"):
        get_method("spectral").validate_options({"jpeg_quality": 75})
