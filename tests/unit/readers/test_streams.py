"""`score` streams the same inputs that `run` lists."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from gengap.pipeline.readers import streams
from tests.helpers.factories import load_patches, write_images
from tests.helpers.listings import write_parquet


@pytest.mark.parametrize(
    ("path", "first_name"),
    [
        ("loose", "loose/0.png"),
        ("list.csv", "loose/0.png"),
        ("set.zip", "set.zip/0.png"),
        ("set.tar", "set.tar/0.png"),
        ("set.npz", "set.npz/images/0"),
        ("set.parquet", "set.parquet/0.png"),
        ("elsewhere", "elsewhere/../loose/0.png"),
        ("nested", "nested/set.zip/0.png"),
    ],
)
def test_every_format_is_streamed_without_labels(path, first_name):
    write_parquet("set.parquet", 0, 2, label=[0, 1])
    np.savez("set.npz", images=load_patches()[:2], labels=[0, 1])
    Path("list.csv").write_text("path,label\nloose/0.png,0\nloose/1.png,1\n")
    Path("elsewhere").mkdir()
    Path("elsewhere/manifest.csv").write_text("path\n../loose/0.png\n../loose/1.png\n")
    for base_name, archive_format in (("set", "zip"), ("set", "tar"), ("nested/set", "zip")):
        shutil.make_archive(base_name, archive_format, "loose")
    images = list(streams.iter_images(path))
    assert images[0].name == first_name and streams.count_images(path) == 2
    assert np.array_equal([image.read().pixels for image in images], load_patches()[:2])


def test_skipped_files_are_named_once(capsys):
    write_images("set", 2)
    shutil.move(shutil.make_archive("download", "zip", "set"), "set")
    Path("set/clip.mp4").touch()
    assert streams.count_images("set") == len(list(streams.iter_images("set"))) == 2
    messages = capsys.readouterr().err
    assert messages.count("clip.mp4") == messages.count("download.zip") == 1


def test_damaged_archive_does_not_end_the_stream():
    Path("bad.zip").write_text("truncated")
    images = streams.iter_images(iter(["bad.zip", *write_images("set", 1)]))
    [[damaged, intact]] = streams.read_windows(images, lambda image: image.pixels)
    assert "not a readable zip" in damaged.error and np.array_equal(intact.image, load_patches()[0])
