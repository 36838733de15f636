import os

import numpy as np
import pytest

from gengap.pipeline.images import decode
from tests.helpers.factories import (
    load_image_set,
    load_patches,
    save_image,
    write_images,
)


def test_cache_decodes_once_and_detects_an_edit(monkeypatch):
    files = write_images("p", 4, suffix=".bmp")
    first = load_image_set(files)
    with monkeypatch.context() as patch:
        patch.setattr(decode, "decode_image", lambda _: pytest.fail("decoded again"))
        assert load_image_set(files).content_digest == first.content_digest
    before = files[2].stat()
    save_image(files[2], load_patches()[50])  # the same size, and now the same time too
    os.utime(files[2], ns=(before.st_atime_ns, before.st_mtime_ns))
    assert np.array_equal(list(load_image_set(files))[2], load_patches()[50])


@pytest.mark.parametrize("suffix", [".pixels", ".npz"])
def test_damaged_pack_is_rebuilt(suffix, tmp_path, monkeypatch):
    monkeypatch.setenv("GENGAP_CACHE", str(tmp_path / "cache"))
    files = write_images("p", 4)
    load_image_set(files)
    [entry] = (tmp_path / "cache" / "images").rglob(f"*{suffix}")
    data = bytearray(entry.read_bytes())
    data[len(data) // 3] ^= 0xFF
    entry.write_bytes(data)
    assert np.array_equal(list(load_image_set(files)), load_patches()[:4])


def test_parallel_decoding_gives_the_same_images(monkeypatch):
    monkeypatch.setattr("gengap.pipeline.readers.loading._SHARD_BYTES", 50_000)
    monkeypatch.setattr("gengap.pipeline.images.pixel_cache._MIN_PARALLEL_SECONDS", 0)
    images = load_image_set(write_images("p", 60))
    assert len(set(images.rows["origin"])) > 2
    assert np.array_equal(list(images[[59, 3, 20]]), load_patches()[[59, 3, 20]])
