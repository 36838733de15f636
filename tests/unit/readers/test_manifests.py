"""Finding manifests, and the images that they list."""

import shutil
import zipfile
from pathlib import Path

import pandas as pd
import pytest

from gengap.pipeline.readers import listing
from tests.helpers.factories import write_images
from tests.helpers.listings import read_contents, summarize_sources, touch_files, write_manifest

ONE_EACH = {"real": ("real", 1), "fake": ("fake", 1)}


def test_absolute_paths_name_sources_by_the_directories_that_differ(tmp_path):
    files = [tmp_path / "test" / name / "1.png" for name in ("coco", "sdxl", "flux")]
    touch_files(*files)
    expected = {"coco": ("real", 1), "flux": ("fake", 1), "sdxl": ("fake", 1)}
    for real_path in (files[0], "/mnt/disk/coco/1.png"):
        table = pd.DataFrame({"path": [real_path, *files[1:]], "label": ["real", "fake", "fake"]})
        table.to_csv("m.csv")
        assert {name: row[:2] for name, row in summarize_sources("m.csv").items()} == expected


def test_unnormalized_paths_count_as_listed(capsys):
    touch_files("set/img/1.png")
    Path("set/manifest.csv").write_text("path,label\nimg//1.png,real\n")
    assert summarize_sources("set") == {"real": ("real", 1)} and not capsys.readouterr().err


@pytest.mark.parametrize("text", ["a.png,0\nb.png,1\n", "a.png 0\nb.png 1", "a.png;7;0\nb.png;8;1"])
def test_list_without_header_keeps_its_first_row(text):
    touch_files("a.png", "b.png")
    Path("list.txt").write_text(text)
    assert summarize_sources("list.txt", "fake") == ONE_EACH


def test_manifests_in_subdirectories_are_used():
    for split in ("train", "test"):
        write_manifest(["1.png", "2.png"], f"set/{split}/metadata.csv", label=["real", "fake"])
    expected = {label: (label, 2, "test", "train") for label in ("real", "fake")}
    assert summarize_sources("set") == expected


@pytest.mark.parametrize("entry_prefix", ["images/", ""])
@pytest.mark.parametrize("target", ["repo", "repo/metadata.csv"])
def test_manifest_beside_a_zip_labels_its_members(entry_prefix, target):
    files = write_images("loose", 2)
    Path("repo").mkdir()
    with zipfile.ZipFile("repo/images.zip", "w") as archive:
        for file in files:
            archive.write(file, entry_prefix + file.name)
    Path("repo/metadata.csv").write_text("file_name,label\nimages/1.png,fake\nimages/0.png,real\n")
    items = listing.list_items(Path(target))
    assert [item.label for item in items] == ["fake", "real"]
    assert read_contents(items) == [file.read_bytes() for file in reversed(files)]


def test_zips_with_equal_entry_names_follow_their_own_manifests():
    expected = {}
    for start, split in enumerate(("train", "test")):
        [file] = write_images(split, 1, start)
        expected[split] = file.rename(f"{split}/x.png").read_bytes()
        shutil.make_archive(f"set/{split}", "zip", split)
        Path(f"set/{split}.csv").write_text("path,label\nx.png,real\n")
    items = listing.list_items(Path("set"))
    assert dict(zip((item.split for item in items), read_contents(items), strict=True)) == expected


def test_manifest_inside_a_zip_labels_it_and_a_bad_entry_is_unreadable():
    files = write_images("loose", 2)
    with zipfile.ZipFile("set.zip", "w") as archive:
        archive.writestr("top/labels.csv", "file;label\n0.png;real\n1.png;fake\n2.png;fake\n")
        for file in files:
            archive.write(file, f"top/img/{file.name}")
    data = Path("set.zip").read_bytes()
    Path("set.zip").write_bytes(data.replace(files[1].read_bytes()[100:110], bytes(10)))
    items = listing.list_items(Path("set.zip"))
    assert [item.label for item in items] == ["real", "fake", "fake"]
    assert items[0].name == "top/img/0.png"
    intact, damaged, missing = read_contents(items)
    assert intact == files[0].read_bytes()
    assert "CRC" in str(damaged) and str(missing) == "not in the archive"
