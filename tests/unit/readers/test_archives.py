"""Zip and tar archives are read in place, and give what the unpacked directory gives."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

from gengap.pipeline.readers import listing, registry
from gengap.pipeline.readers.items import ImageTable, Item, UnreadableArchiveError
from tests.helpers.factories import load_patches, write_images, write_tree
from tests.helpers.listings import read_contents, read_pixels, summarize_sources, write_tar

SOURCES = {"real": ("real", 3), "flux": ("fake", 3), "sdxl": ("fake", 3)}


@pytest.mark.parametrize("archive_format", ["zip", "tar"])
def test_archive_equals_its_directory(archive_format):
    root = write_tree("set", ["all/train/real", "all/test/fake/sdxl", "__MACOSX/all/real"], 3)
    archive = Path(shutil.make_archive("set", archive_format, root))
    packed, loose = listing.list_items(archive), listing.list_items(root)
    assert [(i.name, i.label, i.split, i.scope) for i in packed] == [
        (i.name, i.label, i.split, i.scope) for i in loose
    ]
    assert len(packed) == 6 and np.array_equal(read_pixels(packed), read_pixels(loose))


def test_zip_counts_as_a_directory_unless_it_is_unpacked(capsys):
    root = write_tree("set", ["real", "fake/sdxl", "fake/flux"], 3)
    shutil.make_archive("set/fake/flux", "zip", root / "fake/flux")
    shutil.rmtree(root / "fake/flux")
    shutil.make_archive("set/download", "zip", root, "real")
    (root / "last-part.zip").write_text("truncated")
    assert summarize_sources(root) == SOURCES
    messages = capsys.readouterr().err
    assert "download.zip" in messages and "last-part.zip" in messages
    with pytest.raises(UnreadableArchiveError, match="not a readable zip"):
        summarize_sources(root / "last-part.zip")


@pytest.mark.parametrize("unpacked_count", [1, 4, 8])
@pytest.mark.parametrize("archive_format", ["zip", "tar"])
def test_partly_unpacked_archive_is_counted_once(archive_format, unpacked_count):
    root = write_tree("set", ["real", "fake/sdxl", "fake/flux"], 3)
    files = sorted(root.rglob("*.png"))
    expected = sorted(file.read_bytes() for file in files)
    shutil.move(shutil.make_archive("download", archive_format, root), root)
    for file in files[unpacked_count:]:
        file.unlink()
    assert summarize_sources(root) == SOURCES
    assert sorted(read_contents(listing.list_items(root))) == expected


def test_copies_in_another_split_are_not_taken_for_unpacking():
    files = write_images("loose/real", 4)
    shutil.make_archive("set/train", "zip", "loose")
    Path("set/test/real").mkdir(parents=True)
    shutil.copy(files[0], "set/test/real")
    assert summarize_sources("set") == {"real": ("real", 5, "test", "train")}


def test_equal_names_with_other_content_are_not_taken_for_unpacking():
    root = write_tree("set", ["real", "fake/sdxl", "fake/flux"], 3)
    for directory in ("fake/sdxl", "fake/flux"):
        for index, file in enumerate(sorted((root / directory).iterdir())):
            file.rename(file.with_name(f"{index}.png"))
    shutil.make_archive("set/fake/flux", "zip", root / "fake/flux")
    shutil.rmtree(root / "fake/flux")
    assert summarize_sources(root) == SOURCES


def test_split_zip_asks_to_join_the_parts():
    archive = Path(shutil.make_archive("set", "zip", write_tree("loose", ["real"], 1)))
    archive.with_suffix(".z01").touch()
    with pytest.raises(UnreadableArchiveError, match="join the parts"):
        listing.list_items(archive)


def test_damaged_zstd_member_is_unreadable():
    with zipfile.ZipFile("set.zip", "w", zipfile.ZIP_ZSTANDARD) as archive:
        archive.writestr("a.png", b"first")
        archive.writestr("b.png", b"second")
    frame_magic = b"\x28\xb5\x2f\xfd"
    Path("set.zip").write_bytes(Path("set.zip").read_bytes().replace(frame_magic, bytes(4), 1))
    damaged, intact = read_contents(listing.list_items(Path("set.zip")))
    assert "cannot be unpacked" in str(damaged) and intact == b"second"


def test_webdataset_sidecars_are_columns():
    entries = {"0.jpg": b"a", "0.cls": b"0", "0.json": b'{"source": "coco", "tags": [1]}'}
    entries |= {"1.jpg": b"b", "1.cls": b"1\n", "1.json": b'{"source": "sdxl"}'}
    write_tar("set/shard-000000.tar", entries)
    assert summarize_sources("set", "fake") == {"coco": ("real", 1), "sdxl": ("fake", 1)}


def test_damaged_tar_names_what_is_lost(capsys):
    write_tar("set.tar", {f"{index}.jpg": bytes([65 + index]) * 100 for index in range(4)})
    data = bytearray(Path("set.tar").read_bytes())
    data[1024 + 150] ^= 1  # the checksum of the second header
    Path("set.tar").write_bytes(data[: 3 * 1024 + 550])
    first, third, truncated = read_contents(listing.list_items(Path("set.tar")))
    assert (first, third) == (b"A" * 100, b"C" * 100) and "cannot be unpacked" in str(truncated)
    messages = capsys.readouterr().err
    assert "'1.jpg'" in messages and "truncated" in messages
    Path("set.tar").write_text("not a tar " * 200)
    with pytest.raises(UnreadableArchiveError, match="not a readable tar"):
        listing.list_items(Path("set.tar"))


def test_new_format_is_one_registry_entry(monkeypatch):
    class HexReader:
        """A text file with one image per line, in hexadecimal."""

        def list_members(self, file):
            rows = range(len(file.read_text().split()))
            return [ImageTable(file, [Item(str(row), str(file), member=("", row)) for row in rows])]

        def read_members(self, file, part, rows):
            return (bytes.fromhex(Path(file).read_text().split()[row]) for row in rows)

    monkeypatch.setitem(registry.READERS, ".hex", HexReader())
    Path("set").mkdir()
    Path("set/fake.hex").write_text("\n".join(f.read_bytes().hex() for f in write_images("x", 2)))
    assert summarize_sources("set") == {"fake": ("fake", 2)}
    assert np.array_equal(read_pixels(listing.list_items(Path("set"))), load_patches()[:2])
