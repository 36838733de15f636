"""The cache of generated images."""

import pytest
import torch

from gengap.pipeline.generators.base import Generator
from tests.helpers.factories import load_image_set, write_images


def test_interrupted_generation_resumes():
    photos, batch_sizes = load_image_set(write_images("photos", 10)), []

    def darken(batch):
        batch_sizes.append(len(batch))
        if len(batch_sizes) == 3:
            raise KeyboardInterrupt
        return batch / 2

    generator, device = Generator(darken, images_per_cache_entry=2), torch.device("cpu")
    with pytest.raises(KeyboardInterrupt):
        generator.generate_images(photos, device, rounded=True, label="")
    assert len(generator.generate_images(photos, device, rounded=True, label="")) == 10
    assert sum(batch_sizes) == 12
