import numpy as np
import pytest
import torch

from gengap.pipeline.generators import GENERATORS, upsamplers
from tests.helpers.factories import (
    load_image_set,
    load_patches,
    make_mosaic,
    save_image,
)

CPU = torch.device("cpu")


UPSAMPLERS = [
    name for name, g in GENERATORS.items() if g.function.__module__ == upsamplers.__name__
]


@pytest.mark.parametrize("name", UPSAMPLERS)
def test_upsamplers_keep_odd_sizes_and_round_to_8_bits(name):
    photos = load_image_set(
        [
            save_image("a.png", make_mosaic(0, 2, 2)[:37, :51]),
            save_image("b.png", load_patches()[9]),
        ]
    )
    fakes = list(GENERATORS[name].generate_images(photos, CPU, rounded=True, label=""))
    assert [(p.shape, p.dtype) for p in fakes] == [((37, 51, 3), np.uint8), ((32, 32, 3), np.uint8)]
    assert not np.array_equal(fakes[1], load_patches()[9])


def test_transposed4_description_lists_its_checkerboard_gains():
    block = upsamplers.upsample_transposed(torch.ones(1, 3, 8, 8), 4, 1)[0, 0, 3:5, 3:5].flatten()
    assert f"red {', '.join(f'{x:.2f}' for x in block)}" in GENERATORS["transposed4"].description
