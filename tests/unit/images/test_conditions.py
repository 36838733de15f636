import numpy as np
import pytest

from gengap.pipeline import GengapError
from gengap.pipeline.images import conditions
from tests.helpers.factories import (
    load_image_set,
    make_mosaic,
    save_image,
)


def test_chain_applies_its_steps_in_order():
    photo = make_mosaic(0, 2, 3)
    [chained] = conditions.apply_to_set(
        load_image_set([save_image("a.png", photo)]), "resize:0.5+jpeg:75"
    )
    assert np.array_equal(
        chained, conditions.compress_jpeg(conditions.resize_and_restore(photo, 0.5), 75)
    )
    assert conditions.canonicalize(" Resize:0.50 + JPEG:75 ") == "resize:0.5+jpeg:75"


@pytest.mark.parametrize(
    "steps",
    [
        ("jpeg:90", "jpeg:30"),
        ("webp:90", "webp:30"),
        ("blur:0.5", "blur:2"),
        ("resize:0.75", "resize:0.25"),
        ("noise:2", "noise:9"),
    ],
)
def test_stronger_condition_changes_pixels_more(steps):
    photo = make_mosaic(0, 3, 3)
    mild, strong = (
        np.abs(conditions.apply_to_pixels(photo, s).astype(int) - photo).mean() for s in steps
    )
    assert 0 < mild < strong


def test_correlated_noise_has_the_std_of_white_noise():
    grey = np.full((128, 128, 3), 128, np.uint8)
    white, smooth = (
        conditions.apply_to_pixels(grey, c).astype(float) - 128 for c in ("noise:6", "noise:6:2")
    )
    assert [white.std(), smooth.std()] == pytest.approx([6, 6], abs=0.15)
    assert np.mean(white[1:] * white[:-1]) < 1 and np.mean(smooth[1:] * smooth[:-1]) > 30


@pytest.mark.parametrize("text", ["jpeg", "jpeg:0", "jpeg:75.5", "jpeg:x", "blur:nan", "jpeg:5:5"])
def test_invalid_argument_error_shows_an_example(text):
    with pytest.raises(GengapError, match="Write it as"):
        conditions.canonicalize(text)
