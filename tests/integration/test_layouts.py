"""Every known layout, from a directory to the sources of a study."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gengap import pipeline
from gengap.pipeline import GengapError
from gengap.pipeline.config.discovery import ListingCache, locate_study
from gengap.pipeline.data import preparation
from tests.helpers.factories import (
    load_patches,
    pixelate,
    save_image,
    write_images,
    write_real_and_fake,
    write_tree,
)


def prepare_sources(path, one=None, **overrides):
    study = locate_study(Path(path), Path(), one, ListingCache()).study.with_overrides(**overrides)
    return preparation.prepare_study(study, Path(), "cpu", ListingCache(), {}).sources


def summarize_splits(path, one=None):
    """Return each source's real sources, and its train, valid and test image counts."""
    return {
        name: ("+".join(source.against) or None, *(len(part) for part in source.raw.values()))
        for name, source in prepare_sources(path, one).items()
    }


def list_label_directories(*parents, labels=("real", "fake")):
    return [f"{parent}/{label}" for parent in parents for label in labels]


NUMBERED, GENIMAGE = ("0_real", "1_fake"), ("nature", "ai")
LAYOUTS = {
    "plain": (["real", "fake"], {"real": (None, 6, 1, 1), "fake": ("real", 6, 1, 1)}),
    "ForenSynths": (
        list_label_directories(
            "train/cat", "train/train", "test/progan/cat", "test/deepfake", labels=NUMBERED
        ),
        {
            "deepfake-real": (None, 0, 0, 8),
            "progan-real": (None, 14, 2, 8),
            "deepfake": ("deepfake-real", 0, 0, 8),
            "progan": ("progan-real", 14, 2, 8),
        },
    ),
    "GenImage": (
        list_label_directories(
            "ADM/inner_0508/train",
            "ADM/inner_0508/val",
            "glide/train",
            "glide/val",
            labels=GENIMAGE,
        ),
        {
            "ADM-real": (None, 7, 1, 8),
            "glide-real": (None, 7, 1, 8),
            "ADM": ("ADM-real", 7, 1, 8),
            "glide": ("glide-real", 7, 1, 8),
        },
    ),
    "UniversalFakeDetect": (
        ["imagenet/0_real", "laion/0_real", "guided/1_fake", "dalle/1_fake"],
        {
            "imagenet": (None, 6, 1, 1),
            "laion": (None, 6, 1, 1),
            "dalle": ("laion", 6, 1, 1),
            "guided": ("imagenet", 6, 1, 1),
        },
    ),
    "CIFAKE": (
        list_label_directories("DATASET/train", "DATASET/test", labels=("REAL", "FAKE")),
        {"real": (None, 7, 1, 8), "fake": ("real", 7, 1, 8)},
    ),
    "140k faces": (
        list_label_directories(
            *(f"real_vs_fake/real-vs-fake/{split}" for split in ("train", "valid", "test"))
        ),
        {"real": (None, 8, 8, 8), "fake": ("real", 8, 8, 8)},
    ),
    "Community Forensics, with a real-only site": (
        [*list_label_directories("wrapper/real-esrgan"), "wrapper/site/real"],
        {
            "real-esrgan-real": (None, 6, 1, 1),
            "site": (None, 0, 0, 8),
            "real-esrgan": ("real-esrgan-real", 6, 1, 1),
        },
    ),
    "generators below fake": (
        ["real", "fake/sdxl", "fake/flux"],
        {"real": (None, 6, 1, 1), "flux": ("real", 6, 1, 1), "sdxl": ("real", 6, 1, 1)},
    ),
    "reals that no generator claims are pooled": (
        ["a/real", "b/real", "c/fake"],
        {"a": (None, 6, 1, 1), "b": (None, 6, 1, 1), "c": ("a+b", 6, 1, 1)},
    ),
    "subjects below both": (
        ["real/nature", "real/city", "fake/nature", "fake/city"],
        {"real": (None, 12, 2, 2), "fake": ("real", 12, 2, 2)},
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_is_read_and_runs(layout):
    directories, expected = LAYOUTS[layout]
    root = write_tree("set", directories)
    assert summarize_splits(root) == expected
    metrics = pipeline.run(root, detectors=["spectral"])
    assert set(metrics["tested_on"]) == {name for name, row in expected.items() if row[0]}


@pytest.mark.parametrize(
    ("directories", "reason", "values"),
    [
        (["dalle2", "firefly"], "real or fake: dalle2, firefly", ["true", "false"]),
        (["real", "sdxl"], "real or fake: sdxl", ["false"]),
    ],
)
def test_unlabelled_sources_give_a_study_template_that_runs(directories, reason, values):
    with pytest.raises(GengapError, match=reason) as error:
        pipeline.run(write_tree("set", directories))
    text = str(error.value).split("\n\n", 1)[1]
    for word in values:
        text = text.replace("=     #", f"= {word} #", 1)
    Path("study.toml").write_text(text)
    assert len(pipeline.run("study.toml", detectors=["spectral"]))


def test_unusual_names_are_read_and_hidden_and_damaged_files_are_skipped():
    root = write_real_and_fake("set", 10)
    names = ["UP.PNG", "a.b c.JPEG", "写真.png", "0000 (2).png", os.fsdecode(b"caf\xe9.png")]
    for number, name in enumerate(names):
        save_image(root / "real" / name, load_patches()[100 + number], format="PNG")
    for name in (".DS_Store", "._0.png", "Thumbs.db", "empty.png"):
        (root / "real" / name).touch()
    (root / "fake" / "cut.png").write_bytes((root / "fake" / "10.png").read_bytes()[:200])
    (root / "fake" / "loop").symlink_to("..")
    pipeline.run(root, detectors=["spectral"])
    counts = pipeline.query("SELECT n_train + n_valid + n_test, n_unreadable FROM sources")
    assert counts.to_numpy().tolist() == [[15, 1], [10, 1]]
    assert set(pipeline.query("FROM unreadable")["image"]) == {"real/empty.png", "fake/cut.png"}


def test_the_140k_manifests_are_read_by_name_though_1_means_real():
    write_tree("set/real_vs_fake/real-vs-fake", list_label_directories("train"))
    rows = [
        (f"train/{label}/{i}.png", label) for i, label in enumerate(["real"] * 8 + ["fake"] * 8)
    ]
    table = pd.DataFrame(rows, columns=["path", "label_str"]).assign(label=[1] * 8 + [0] * 8, id=7)
    table.to_csv("set/train.csv")
    sources = prepare_sources("set/train.csv")
    assert all(
        "/real/" in name for part in sources["real"].raw.values() for name in part.rows["name"]
    )
    assert len(sources["fake"].raw["train"]) == 6


def write_manifest(**columns):
    write_images("set/img", 20)
    table = pd.DataFrame({"path": [f"img/{i}.png" for i in range(20)], **columns})
    table.to_csv("set/manifest.csv", index=False)
    return "set/manifest.csv"


def test_binary_label_column_needs_one_or_an_explicit_name():
    ones = [1] * 12 + [0] * 8
    with pytest.raises(GengapError, match="--one fake"):
        summarize_splits(write_manifest(label=ones))
    assert sum(summarize_splits("set/manifest.csv", "real")["real"][1:]) == 12
    assert sum(summarize_splits(write_manifest(is_fake=ones))["real"][1:]) == 8
    assert sum(summarize_splits("set")["fake"][1:]) == 12  # a directory's manifest is detected


def test_manifest_gives_sources_splits_groups_and_slices():
    file = write_manifest(
        Label=["Real"] * 10 + ["FAKE"] * 10,
        source=["camera"] * 10 + ["sdxl"] * 10,
        split=["train"] * 6 + ["val"] * 2 + ["test"] * 2 + [""] * 10,
        group=[*"abcdefghij", *"jihgfedcba"],
        prompt="x",
    )
    pipeline.run(file, detectors=["spectral"])
    images = pipeline.query(
        "SELECT image, extra FROM images WHERE source = 'sdxl' AND split = 'test'"
    )
    assert images["image"].tolist() == ["img/10.png", "img/11.png"]
    assert '"prompt": "x"' in images["extra"][0]


def test_a_misspelt_label_names_its_row():
    with pytest.raises(GengapError, match=r"row 5.*'reel'"):
        summarize_splits(write_manifest(label=["real"] * 3 + ["reel"] + ["fake"] * 16))


def test_npz_is_labelled_by_array_name_label_array_or_directory():
    a, b, c, d = load_patches()[:40].reshape(4, 10, 32, 32, 3)
    np.savez("keys.npz", train_real=a, train_fake=b, test_real=c, test_fake=d)
    assert summarize_splits("keys.npz") == {"real": (None, 8, 2, 10), "fake": ("real", 8, 2, 10)}
    np.savez_compressed("labels.npz", images=np.r_[a, b].transpose(0, 3, 1, 2), labels=[0, 1] * 10)
    with pytest.raises(GengapError, match="--one"):
        summarize_splits("labels.npz")
    fakes = prepare_sources("labels.npz", "fake")["fake"].raw["test"]
    row = int(fakes.rows["name"][0].rpartition("/")[2])
    assert row % 2 == 1 and np.array_equal(next(iter(fakes)), load_patches()[row])
    write_images("set/real", 10)
    Path("set/fake").mkdir()
    np.savez("set/fake/samples.npz", b)
    assert summarize_splits("set")["fake"] == ("real", 6, 2, 2)
    np.savez("floats.npz", real=a / 255, fake=b / 255)
    with pytest.raises(GengapError, match="must be uint8"):
        summarize_splits("floats.npz")


def map_numbers_to_splits(source):
    return {
        int("".join(filter(str.isdigit, name.rpartition("/")[2]))): split
        for split, part in source.raw.items()
        for name in part.rows["name"]
    }


def test_a_photo_and_its_fakes_share_a_split_also_under_a_limit():
    write_images("set/real", 60)
    for number, photo in enumerate(load_patches()[:60]):
        save_image(f"set/fake/{number}_fake.png", pixelate(photo)[::-1])
    for limit in (None, 5):
        sources = prepare_sources("set", limit=limit)
        assert map_numbers_to_splits(sources["real"]) == map_numbers_to_splits(sources["fake"])
    assert [len(part) for part in sources["real"].raw.values()] == [5, 5, 5]


def test_copies_under_other_names_share_a_split():
    root = write_real_and_fake("set", 40)
    for number in range(40):
        save_image(root / "real" / f"copy{number}.png", load_patches()[number])
    real = prepare_sources(root)["real"]
    train, _, test = (set(part.rows["digest"]) for part in real.raw.values())
    assert not train & test and real.excluded_count == 0


def test_drawn_splits_do_not_depend_on_the_directory_location():
    before = map_numbers_to_splits(prepare_sources(write_real_and_fake("set"))["fake"])
    assert map_numbers_to_splits(prepare_sources(Path("set").rename("moved"))["fake"]) == before


def test_data_set_with_only_a_test_split_is_refused():
    with pytest.raises(GengapError, match="nothing to train on"):
        pipeline.run(write_tree("set", list_label_directories("test")))


def test_sources_with_the_same_file_names_keep_their_own_limits():
    for label, start in (("real", 0), ("fake", 300)):
        for split, first, count in (("train", 0, 200), ("test", 200, 10)):
            for index in range(count):
                save_image(
                    f"set/{split}/{label}/{index + first}.png",
                    load_patches()[start + first + index],
                )
    tables = {
        label: {"path": str(Path("set").resolve()), "real": label == "real", "limit": limit}
        for label, limit in (
            ("real", {"train": 60, "valid": 25}),
            ("fake", {"train": 20, "valid": 5}),
        )
    }
    fake = prepare_sources("set", sources=tables, deduplicate=False)["fake"].raw
    assert (len(fake["train"]), len(fake["valid"])) == (20, 5)


def test_a_studys_limit_may_name_single_splits():
    sources = prepare_sources(write_real_and_fake("set", 60), limit={"train": 7, "valid": 3})
    assert [len(part) for part in sources["real"].raw.values()] == [7, 3, 9]


def test_archives_give_the_scores_of_their_directory():
    root = write_real_and_fake(os.fsdecode(b"caf\xe9"), 20)  # a name that is not UTF-8
    files = sorted(root.glob("*/*"))
    images = [{"bytes": file.read_bytes(), "path": file.name} for file in files]
    table = pa.table({"image": images, "label": [file.parent.name for file in files]})
    pq.write_table(table, "rows.parquet", row_group_size=16)
    archives = [shutil.make_archive(f"as-{name}", name, root) for name in ("zip", "tar")]
    for path in (root, *archives, "rows.parquet"):
        pipeline.run(path, detectors=["spectral"], conditions=["clean"])
    sql = "SELECT list(logit ORDER BY source, split, position) AS logits FROM scores GROUP BY study"
    first, *others = pipeline.query(sql)["logits"]
    assert len(others) == 3 and all(np.allclose(first, other, atol=1e-4) for other in others)


def test_run_applies_column_roles():
    file = write_manifest(verified=["real"] * 10 + ["fake"] * 10, split="test_unseen_v2")
    roles = {"verified": "truth", "split": "ignore"}
    metrics = pipeline.run(file, roles=roles, detectors=["spectral"], conditions=["clean"])
    assert metrics[["n_real", "n_fake"]].to_numpy().tolist() == [[2, 2]]
