"""Loading and calling a user's generator."""

from pathlib import Path

import numpy as np
import pytest

from gengap.pipeline import GengapError
from gengap.pipeline.generators import user_generator
from gengap.pipeline.generators.user_generator import UserGenerator
from tests.helpers.factories import load_image_set, load_patches, write_images


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return load_image_set(write_images(tmp_path_factory.mktemp("photos"), 5))


def generate_fakes(expression, photos):
    Path("my_module.py").write_text(f"import torch\ngenerate = {expression}")
    generator = UserGenerator("my_module:generate", {}, Path.cwd())
    return np.stack(list(generator.generate_images(photos, rounded=True, label="")))


def test_each_fake_keeps_the_index_of_its_photo_across_packs(photos, monkeypatch):
    monkeypatch.setattr(user_generator, "_IMAGES_PER_PACK", 2)
    fakes = generate_fakes("lambda x: 1 - x", photos)
    np.testing.assert_array_equal(fakes, 255 - load_patches()[:5])


def test_torch_random_numbers_repeat(photos):
    first, second = (generate_fakes("torch.rand_like", photos) for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert not np.array_equal(first[0], first[1])


def test_a_module_instance_may_change_the_size(photos):
    assert generate_fakes("torch.nn.AvgPool2d(2)", photos).shape == (5, 16, 16, 3)


def test_overshoot_is_clamped(photos):
    assert (generate_fakes("lambda x: x + 1", photos) == 255).all()


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("lambda x: x * 255", "values from .* expected 0 to 1"),
        ("lambda x: x * 2 - 1", "values from -.* expected 0 to 1"),
        ("lambda x: x * torch.nan", "values from nan"),
        ("lambda x: x.byte()", "returned torch.uint8"),
        ("lambda x: x[:1]", r"shape \(1, 3, 32, 32\); expected .*\(5, 3, height, width\)"),
        ("lambda x: x.permute(0, 2, 3, 1)", r"shape \(5, 32, 32, 3\)"),
        ("lambda x: None", "returned NoneType"),
        ("lambda x: 1 / 0", "raised ZeroDivisionError"),
        ("torch.nn.Identity", "expected a function"),
        ("undefined", "Cannot load my_module:generate: NameError"),
    ],
)
def test_invalid_generator_is_reported(photos, expression, message):
    with pytest.raises(GengapError, match=message):
        generate_fakes(expression, photos)
