"""Image sets whose pixels are read from their files on demand."""

import numpy as np
import pytest
import torch

from gengap.pipeline import GengapError
from gengap.pipeline.detectors.training import crops
from gengap.pipeline.images import conditions, per_image_cache
from gengap.pipeline.images.cropping import Framing
from gengap.pipeline.readers import loading
from tests.helpers.factories import (
    load_image_set,
    make_mosaic,
    save_image,
)


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("GENGAP_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_crops_of_full_size_image_are_exact_and_block_aligned():
    rows, columns = np.mgrid[:400, :400]
    plane = np.stack([rows // 8, columns // 8, rows % 8 * 8 + columns % 8], -1).astype(np.uint8)
    images = load_image_set([save_image("a.png", plane)])[[0] * 60]
    sampled = crops.CropSampler(images, Framing("crop", 32), crops.Augmentation(), 0).sample_crops(
        torch.arange(60)
    )
    corners = set()
    for crop in (sampled.permute(0, 2, 3, 1) * 255).round().byte().numpy():
        corners.add(corner := (8 * int(crop[0, 0, 0]), 8 * int(crop[0, 0, 1])))
        assert np.array_equal(crop, plane[corner[0] :, corner[1] :][:32, :32])
    assert len(corners) > 20


def test_file_modified_after_loading_raises():
    images = load_image_set([save_image("a.png", make_mosaic(0, 5, 5))])
    save_image("a.png", make_mosaic(30, 5, 5))
    with pytest.raises(GengapError, match=r"a\.png changed during the run"):
        list(images)


def test_images_are_read_from_files_when_pixel_cache_is_full(monkeypatch):
    files = [save_image(f"{index}.png", make_mosaic(4 * index, 2, 2)) for index in range(5)]
    monkeypatch.setattr(loading, "_CACHED_BYTES", 0)
    images = load_image_set(files)
    assert not images.rows["packed"].any()
    assert np.array_equal(list(images[[3, 1]]), [make_mosaic(12, 2, 2), make_mosaic(4, 2, 2)])


@pytest.mark.parametrize(
    ("condition", "shape"),
    [("fit:80", (50, 80)), ("fit:500", (100, 160)), ("crop:128", (100, 128)), ("web", (100, 160))],
)
def test_condition_predicts_its_output_size(condition, shape):
    images = conditions.apply_to_set(
        load_image_set([save_image("a.png", make_mosaic(0, 5, 5)[:100])]), condition
    )
    assert next(iter(images)).shape[:2] == shape == images.rows[["height", "width"]].item()


def test_web_equals_fit_plus_jpeg_and_crop_is_block_aligned():
    photo = make_mosaic(0, 20, 30)
    assert conditions.canonicalize("fit:768+JPEG:60") == "web"
    assert np.array_equal(
        conditions.apply_to_pixels(photo, "web"),
        conditions.compress_jpeg(conditions.shrink_to_fit(photo, 768), 60),
    )
    assert np.array_equal(conditions.apply_to_pixels(photo, "crop:250"), photo[192:442, 352:602])


def test_per_image_row_is_computed_once_across_image_sets():
    images = load_image_set(
        [save_image(f"{index}.png", make_mosaic(index, 1, 1)) for index in range(6)]
    )
    computed = []

    def compute_means(part):
        computed.append(len(part))
        return np.array([pixels.mean() for pixels in part])

    per_image_cache.get_or_compute_rows("scores", "key", images[[4, 1, 4]], compute_means)
    rows = per_image_cache.get_or_compute_rows("scores", "key", images[::-1], compute_means)
    assert (
        computed == [2, 4]
        and rows.tolist() == [make_mosaic(n, 1, 1).mean() for n in range(6)][::-1]
    )
