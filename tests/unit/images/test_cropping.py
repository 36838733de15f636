import numpy as np
import pytest
import torch

from gengap.pipeline.images.centre_crop import crop_centre
from gengap.pipeline.images.cropping import Framing
from tests.helpers.factories import (
    load_image_set,
    save_image,
)


def make_coordinate_image(height, width):
    rows, columns = np.mgrid[:height, :width]
    return torch.tensor(np.stack([rows, columns, rows])[None]).float()


def test_large_image_gives_several_grid_aligned_crops():
    crops = Framing("crop", 32).extract_crops(make_coordinate_image(301, 70))[0]
    corners = {(int(crop[0, 0, 0]), int(crop[1, 0, 0])) for crop in crops}
    assert corners == {(top, left) for top in (0, 88, 176, 264) for left in (0, 16, 32)}
    rng = np.random.default_rng(0)
    tall = load_image_set(
        [save_image("a.png", make_coordinate_image(201, 70)[0].permute(1, 2, 0).byte().numpy())]
    )
    sampled = np.concatenate(list(Framing("crop", 32).sample_random_crops(tall[[0] * 400], rng)))
    assert set(sampled[:, 0, 0, 1]) == {0, 8, 16, 24, 32} and set(sampled[:, 0, 0, 0]) == set(
        range(0, 169, 8)
    )
    assert (sampled[:, -1, -1, :2] == sampled[:, 0, 0, :2] + 31).all()


def test_small_image_is_padded_by_reflection():
    framing = Framing("crop", 8)
    [[crop]] = framing.extract_crops(make_coordinate_image(3, 1))
    assert crop[0, :, 5].tolist() == [0, 1, 2, 1, 0, 1, 2, 1]
    assert framing.needs_padding(3, 100) and not framing.needs_padding(8, 8)


@pytest.mark.parametrize(("grid", "expected_left"), [(1, 43), (8, 40), (16, 32)])
def test_centre_crop_starts_on_the_grid_and_keeps_a_short_axis(grid, expected_left):
    pixels = make_coordinate_image(20, 119)[0].permute(1, 2, 0).numpy()
    crop = crop_centre(pixels, 32, grid)
    assert crop.shape == (20, 32, 3) and crop[0, 0, :2].tolist() == [0, expected_left]
