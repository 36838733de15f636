"""The inputs that the image stream accepts, their order, and prefetching."""

import threading
from pathlib import Path

import numpy as np
import pytest

from gengap.pipeline import GengapError
from gengap.pipeline.images.decode import DecodedImage
from gengap.pipeline.readers import streams
from tests.helpers.factories import load_patches


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.zeros((3, 32, 32), np.uint8), "height x width x 3"),
        (np.full((32, 32, 3), 200.0), "floats from 0 to 1"),
        (np.ones((32, 32, 3), int), "holds int64"),
        (5, "not int"),
    ],
)
def test_ambiguous_array_is_refused(image, message):
    with pytest.raises(GengapError, match=message):
        list(streams.iter_images(image))


def test_empty_directory_fails_the_count_but_not_the_stream():
    Path("empty").mkdir()
    with pytest.raises(GengapError, match="empty holds no images"):
        streams.count_images(["empty"])
    [reads] = streams.read_windows(streams.iter_images(["empty", "x" * 5000]), lambda image: image)
    assert "holds no images" in reads[0].error and "too long" in reads[1].error


def test_next_large_file_is_prefetched():
    started = threading.Event()

    def read_second():
        started.set()
        return DecodedImage(load_patches()[1])

    lazy_images = [
        streams.LazyImage("a", 1 << 30, lambda: DecodedImage(load_patches()[0])),
        streams.LazyImage("b", 1 << 30, read_second),
    ]
    windows = streams.read_windows(lazy_images, lambda image: image)
    assert [read.name for read in next(windows)] == ["a"] and started.wait(10)
