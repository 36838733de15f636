"""The planned transform is no stronger than the shortcut requires."""

import io

import numpy as np
from PIL import Image

from gengap.pipeline.data import matching
from gengap.pipeline.images.image_set import ROW_DTYPE, ImageSet
from gengap.pipeline.images.matching_transform import MatchingTransform
from tests.helpers.factories import load_image_set, load_patches, write_images


def make_test_split(sizes, compression="lossless", jpeg=""):
    rows = np.zeros(len(sizes), ROW_DTYPE)
    rows["height"], rows["width"] = np.transpose(sizes)
    rows["compression"], rows["jpeg"], rows["digest"] = compression, jpeg, np.arange(len(sizes))
    return {"test": ImageSet(rows)}


def test_aspect_ratio_shortcut_needs_only_a_square_crop():
    sides = [256, 512, 1024] * 100
    real, fake = (
        make_test_split([(s, s * 3 // 2) for s in sides]),
        make_test_split([(s, s) for s in sides]),
    )
    assert matching.plan_transform([(real, fake)]) == MatchingTransform(square=True)


def test_one_small_or_lossy_generator_does_not_degrade_a_pooled_class():
    tables = load_image_set(write_images("a", 1, suffix=".jpg")).rows["jpeg"][0]
    real = make_test_split([(256, 256)] * 20 + [(1024, 1024)] * 280, "JPEG", tables)
    fakes = [
        make_test_split([(256, 256)] * 20),
        make_test_split([(1024, 1024)] * 250),
        make_test_split([(1024, 1024)] * 30, "WEBP"),
    ]
    pairs = [(real, fake) for fake in fakes]
    unpooled, pooled = (
        matching.plan_transform(pairs),
        matching.plan_transform(pairs, [(real, matching.pool_splits(fakes))]),
    )
    assert (unpooled.crop, unpooled.blunt) == ((256, 256), True)
    assert set(pooled.donors) == {tables} and pooled == MatchingTransform(pooled.donors)


def test_lossless_images_get_the_jpeg_settings_of_the_other_class():
    jpegs = load_image_set(write_images("a", 12, suffix=".jpg", quality=83, subsampling=0))
    pngs = load_image_set(write_images("b", 12, start=12))
    for real, fake in ((jpegs, pngs), (pngs, jpegs)):
        transform = matching.plan_transform([({"test": real}, {"test": fake})])
        assert not transform.restrict_to(jpegs)
        file = io.BytesIO()
        Image.fromarray(load_patches()[12]).save(file, "JPEG", quality=83, subsampling=0)
        assert np.array_equal(next(iter(transform.apply(pngs))), Image.open(file))
