import pickle

import numpy as np
import pytest

from gengap.pipeline.images import decode, pixel_cache
from tests.helpers.factories import load_image_set
from tests.helpers.tagged_images import load_with_pillow, write_tagged_images

SIZES = {"packed": (16, 24), "unpacked": (128, 136)}


@pytest.mark.parametrize("size", SIZES.values(), ids=SIZES)
@pytest.mark.parametrize("decoding", ["stored", "upright"])
def test_with_decoding_gives_pillows_pixels_and_their_digests(size, decoding):
    paths = write_tagged_images("images", *size)
    images = pickle.loads(pickle.dumps(load_image_set(paths).with_decoding(decoding)))
    expected = [load_with_pillow(path, decoding) for path in paths]
    assert all(map(np.array_equal, images, expected, strict=True))
    assert images.rows["digest"].tolist() == list(map(pixel_cache.compute_pixel_digest, expected))
    assert images.rows[["height", "width"]].tolist() == [pixels.shape[:2] for pixels in expected]


@pytest.mark.parametrize("decoding", decode.DECODINGS)
def test_a_memoized_set_of_mixed_sizes_keeps_every_decoding(decoding):
    paths = [path for name, size in SIZES.items() for path in write_tagged_images(name, *size)]
    images = load_image_set(paths).memoize().with_decoding(decoding).memoize()
    for pixels, path in zip(images, paths, strict=True):
        assert np.array_equal(pixels, decode.read_image(path).with_decoding(decoding).pixels)


def test_a_pack_with_variants_is_verified_instead_of_rebuilt(monkeypatch):
    paths = write_tagged_images("images", *SIZES["packed"])
    load_image_set(paths)
    monkeypatch.setattr(pixel_cache, "_get_file_signature", lambda path: [0, 0])
    monkeypatch.setattr(pixel_cache, "_write_pack", lambda task: pytest.fail("rebuilt"))
    assert len(load_image_set(paths)) == len(paths)
