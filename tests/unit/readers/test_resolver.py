"""The precedence of columns and directories, tested through manifests."""

from pathlib import Path

import pytest

from gengap.pipeline.common.errors import AmbiguousInputError, GengapError
from gengap.pipeline.readers import listing
from tests.helpers.listings import (
    get_pairing,
    list_sources,
    summarize_sources,
    touch_files,
    write_manifest,
)

NAMES = ["a.png", "b.png", "c.png", "d.png"]
LABELS = ["real", "real", "fake", "fake"]
LABELLED_PATHS = [f"{label}/{name}" for label, name in zip(LABELS, NAMES, strict=True)]
BALANCED = {"real": ("real", 2), "fake": ("fake", 2)}


@pytest.mark.parametrize("name", ["camera", "photos", "laion", "real", "nature", ""])
@pytest.mark.parametrize("generator", ["sdxl", "guided", "fake"])
def test_source_name_does_not_change_pairing(name, generator):
    sources = [name, "imagenet", "anime", generator]
    write_manifest(NAMES, label=["real"] * 3 + ["fake"], source=sources)
    assert get_pairing("m.csv") == {generator: []}


@pytest.mark.parametrize("name", ["camera", "photos", "authentic", "real"])
def test_directory_name_does_not_change_pairing_of_column_labels(name):
    paths = [f"{name}/a.png", "anime/b.png", "fake/c.png", "fake/d.png"]
    assert get_pairing(write_manifest(paths, label=LABELS)) == {"fake": []}


def test_against_and_kind_come_from_all_rows():
    write_manifest(
        list("abcdef"),
        label=["real"] * 2 + ["fake"] * 4,
        source=["coco", "raise", "sdxl", "sdxl", "flux", "flux"],
        against=["", "", "", "raise", "coco", "raise"],
        kind=["", "", "", "diffusion", "portrait", "city"],
    )
    sources = list_sources("m.csv")
    assert (sources["sdxl"].against, sources["sdxl"].kind) == (["raise"], "diffusion")
    assert (sources["flux"].against, sources["flux"].kind) == (["coco", "raise"], None)


@pytest.mark.parametrize(
    ("paths", "columns"),
    [
        (LABELLED_PATHS, {}),
        (NAMES, {"source": ["real", "real", "fake", "fake"]}),
        (NAMES, {"is_fake": [0, 0, 1, 1]}),
    ],
    ids=["directories", "sources", "another label column"],
)
def test_label_conflict_is_an_error_until_a_role_settles_it(paths, columns):
    write_manifest(paths, label=["real", "fake", "fake", "fake"], **columns)
    with pytest.raises(AmbiguousInputError, match=r"row 3.*--role label=truth.*label=ignore"):
        list_sources("m.csv")
    assert summarize_sources("m.csv", label="truth") == {"real": ("real", 1), "fake": ("fake", 3)}
    assert summarize_sources("m.csv", label="ignore") == BALANCED


def test_subject_named_nature_does_not_decide_what_1_means():
    write_manifest(NAMES, label=[0, 0, 1, 1], source=["city", "city", "nature", "nature"])
    with pytest.raises(AmbiguousInputError, match="--one fake"):
        list_sources("m.csv")
    assert summarize_sources("m.csv", "fake") == {"city": ("real", 2), "nature": ("fake", 2)}


def test_split_column_is_checked_against_directories():
    paths = ["train/a.png", "train/b.png", "test/c.png", "test/d.png"]
    write_manifest(paths, label=LABELS, split=["val", "", "test", ""])
    splits = [item.split for item in listing.list_items(Path("m.csv"))]
    assert splits == ["valid", "train", "test", "test"]
    write_manifest(paths, label=LABELS, split="test")
    with pytest.raises(AmbiguousInputError, match="--role split=split"):
        list_sources("m.csv")
    assert summarize_sources("m.csv", split="split")["real"] == ("real", 2, "test")
    assert summarize_sources("m.csv", split="ignore")["real"] == ("real", 2, "train")


def test_split_column_takes_precedence_over_the_file_name():
    write_manifest(NAMES, "train.csv", label=LABELS, split=["test", "", "val", ""])
    splits = [item.split for item in listing.list_items(Path("train.csv"))]
    assert splits == ["test", "train", "valid", "train"]


def test_unknown_split_word_names_the_role_to_add():
    write_manifest(NAMES, label=LABELS, split="test_unseen_v2")
    with pytest.raises(GengapError, match=r"test_unseen_v2.*--role split=slice"):
        list_sources("m.csv")
    item = list_sources("m.csv", split="slice")["real"].items[0]
    assert (item.split, item.metadata) == (None, {"split_2": "test_unseen_v2"})


def test_source_and_generator_columns_need_a_role():
    write_manifest(NAMES, label=LABELS, source=list("ccrr"), generator=["", "", "sdxl", "flux"])
    with pytest.raises(AmbiguousInputError, match="source=source or --role generator=source"):
        list_sources("m.csv")
    assert set(list_sources("m.csv", generator="source")) == {"real", "sdxl", "flux"}
    assert set(list_sources("m.csv", source="source")) == {"c", "r"}
    write_manifest(NAMES, label=LABELS, source=list("ccrr"), generator=list("ccrr"))
    assert set(list_sources("m.csv")) == {"c", "r"}


def test_class_numbers_are_labels_only_with_a_role():
    write_manifest(NAMES, target=[0, 0, 3, 10])
    with pytest.raises(AmbiguousInputError, match="--role target=truth --one fake"):
        list_sources("m.csv", "fake")
    assert summarize_sources("m.csv", "fake", target="truth") == BALANCED


def test_roles_name_any_column():
    touch_files(*NAMES[:2])
    Path("m.csv").write_text("Bild;Wahrheit;Szene;note\na.png;real;x;1\nb.png;fake;x;2\n")
    roles = {"bild": "path", "Wahrheit": "truth", "szene": "group", "note": "ignore"}
    items = listing.list_items(Path("m.csv"), roles=roles)
    assert [(i.label, i.metadata) for i in items] == [(x, {"group": "x"}) for x in ("real", "fake")]


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        ({"lable": "slice"}, "Did you mean 'label'"),
        ({"label": "score"}, "Unknown role"),
        ({"label": "truth", "path": "truth"}, "only one column"),
    ],
)
def test_invalid_role_is_refused(roles, message):
    with pytest.raises(GengapError, match=message):
        list_sources(write_manifest(NAMES, label=LABELS), **roles)


def test_folder_role_applies_to_plain_directories():
    touch_files("set/real/1.png", *(f"set/fake/v{index}/1.png" for index in range(10)))
    assert len(list_sources("set")) == 2 and len(list_sources("set", folder="source")) == 11
    assert list_sources("set", folder="group")["fake"].items[3].metadata == {"group": "v3"}


def test_generators_below_a_common_directory_are_separate_sources():
    paths = ["camera/a.png", "camera/b.png", "made/gan/r/c.png", "made/gan/t/d.png"]
    assert set(list_sources(write_manifest(paths, label=LABELS))) == {"camera", "r", "t"}
    subjects = ["coco/cat/a.png", "coco/dog/b.png", "sdxl/cat/c.png", "sdxl/dog/d.png"]
    assert set(list_sources(write_manifest(subjects, label=LABELS))) == {"coco", "sdxl"}


def test_column_of_split_words_is_the_split():
    write_manifest(NAMES, label=LABELS, partition=["Train", "test"] * 2)
    assert summarize_sources("m.csv")["real"] == ("real", 2, "test", "train")
    assert summarize_sources("m.csv", partition="slice") == BALANCED


def test_column_with_other_words_is_not_the_split():
    write_manifest(NAMES, label=LABELS, subject=["train", "plane", "test", "ship"])
    assert summarize_sources("m.csv") == BALANCED


def test_merged_source_cells_are_rejected():
    write_manifest(NAMES, label=LABELS, source=["coco", "", "sdxl", ""])
    with pytest.raises(AmbiguousInputError, match=r"row 2, 4.*merged cells.*source=source"):
        list_sources("m.csv")
    assert len(list_sources("m.csv", source="source")) == 4
