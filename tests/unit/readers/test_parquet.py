"""Images in Parquet files, locally and on Hugging Face."""

from pathlib import Path

import huggingface_hub
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gengap.pipeline.common.errors import AmbiguousInputError, GengapError, InputLimitError
from gengap.pipeline.readers import listing, tables
from tests.helpers.factories import load_patches
from tests.helpers.listings import read_pixels, summarize_sources, write_parquet


def test_labels_come_from_class_names_and_splits_from_file_names():
    names = ["FAKE", "REAL"]
    write_parquet("set/data/train-00000-of-00002.parquet", 0, 90, names, label=[0] * 90)
    write_parquet("set/data/train-00001-of-00002.parquet", 90, 4, names, label=[1] * 4)
    write_parquet(
        "set/data/test-00000-of-00001.parquet", 94, 2, names, label=[0, 1], group=["a", None]
    )
    pq.write_table(pa.table({"notes": ["no images"]}), "set/other.parquet")
    expected = {"real": ("real", 5, "test", "train"), "fake": ("fake", 91, "test", "train")}
    assert summarize_sources("set") == expected
    items = listing.list_items(Path("set"))
    assert [item.split for item in items] == ["test"] * 2 + ["train"] * 94
    assert [item.metadata for item in items[:2]] == [{"group": "a"}, {"group": ""}]
    selected = [items[index] for index in (90, 3, 0, 45, 45, 76, 95)]
    patch_indices = [int(Path(item.name).stem) for item in selected]
    assert np.array_equal(read_pixels(selected), load_patches()[patch_indices])


def test_shards_of_one_row_group_read_it_once(monkeypatch):
    write_parquet("set.parquet", 0, 40, label=["real"] * 40)
    items, calls = listing.list_items(Path("set.parquet")), []
    iter_batches = pq.ParquetFile.iter_batches
    monkeypatch.setattr(
        pq.ParquetFile, "iter_batches", lambda *a, **k: calls.append(1) or iter_batches(*a, **k)
    )
    pixels = [image for start in range(0, 40, 7) for image in read_pixels(items[start : start + 7])]
    assert np.array_equal(pixels, load_patches()[:40]) and len(calls) == 1


def test_labels_are_never_guessed():
    write_parquet("bare.parquet", 0, 3, label=[0, 1, 1])
    with pytest.raises(AmbiguousInputError, match="--one fake"):
        summarize_sources("bare.parquet")
    write_parquet("named.parquet", 0, 3, ["made", "shot"], label=[0, 1, 1])
    assert summarize_sources("named.parquet") == {"made": (None, 1), "shot": (None, 2)}
    for file in ("bare.parquet", "named.parquet"):
        assert summarize_sources(file, "real") == {"real": ("real", 2), "fake": ("fake", 1)}
    write_parquet("half.parquet", 0, 3, ["ai", "shot"], label=[0, 1, 1])
    assert summarize_sources("half.parquet") == {"ai": ("fake", 1), "shot": (None, 2)}
    write_parquet("subjects.parquet", 0, 3, ["nature", "dog", "ship"], label=[0, 1, 2])
    assert summarize_sources("subjects.parquet") == {"images": (None, 3)}


def test_community_forensics_columns():
    write_parquet("cf.parquet", 0, 2, None, "image_data", label=[0, 1], model_name=["coco", "x"])
    assert summarize_sources("cf.parquet") == {"coco": ("real", 1), "x": ("fake", 1)}
    assert np.array_equal(read_pixels(listing.list_items(Path("cf.parquet"))), load_patches()[:2])


@pytest.mark.parametrize(
    "subjects", [["nature", "city", "food"], ["nature", "city"], ["nature", "human"]]
)
def test_subject_classes_do_not_override_directories(subjects):
    for start, file in ((0, "set/real/photos.parquet"), (2, "set/fake/sdxl.parquet")):
        write_parquet(file, start, 2, subjects, label=[0, 1])
    assert summarize_sources("set") == {"real": ("real", 2), "sdxl": ("fake", 2)}


def test_label_classes_that_contradict_directories_are_an_error():
    write_parquet("set/fake/sdxl.parquet", 0, 2, ["real", "fake"], label=[0, 1])
    with pytest.raises(AmbiguousInputError, match="--role label=truth"):
        summarize_sources("set")


def test_oversized_cell_is_refused_from_metadata(monkeypatch):
    monkeypatch.setattr(tables, "_MAX_EXPANDING_CHUNK_BYTES", 100_000)
    write_parquet("ordinary.parquet", 0, 80, label=["real"] * 80)
    assert summarize_sources("ordinary.parquet") == {"real": ("real", 80)}
    pq.write_table(
        pa.table({"image": [bytes(200_000), *[b"x"] * 9]}), "big.parquet", compression="zstd"
    )
    with pytest.raises(InputLimitError, match="'image' expands"):
        summarize_sources("big.parquet")


@pytest.fixture
def hub_requests(monkeypatch):
    requests = []

    def download_snapshot(repository, **options):
        requests.append((repository, options["revision"], options["allow_patterns"]))
        if repository == "no/such":
            raise OSError("404\nand much more")
        write_parquet("snapshot/small/test.parquet", 0, 2, label=["real", "fake"])
        return "snapshot"

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download_snapshot)
    return requests


@pytest.mark.parametrize(
    ("revision", "expected"),
    [
        ("v2", "v2"),
        ("refs/convert/parquet", "refs/convert/parquet"),
        ("refs%2Fconvert%2Fparquet", "refs/convert/parquet"),
        ("refs/pr/3", "refs/pr/3"),
    ],
)
def test_hub_data_set_is_fetched_by_name(hub_requests, revision, expected):
    path = listing.resolve_path(f"hf:me/set@{revision}/small")
    assert summarize_sources(path) == {"real": ("real", 1, "test"), "fake": ("fake", 1, "test")}
    [(repository, requested_revision, patterns)] = hub_requests
    assert (repository, requested_revision) == ("me/set", expected)
    assert {"small/*.parquet", "small/*.csv"} <= set(patterns)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("hf:no/such", "could not be downloaded: 404$"),
        ("hf:me/set/absent", "holds no file"),
        ("hf:me/set/../..", "not of the form"),
    ],
)
def test_invalid_hub_name_is_refused(hub_requests, name, message):
    with pytest.raises(GengapError, match=message):
        listing.resolve_path(name)
