"""Splits, sources and pairing of score rows, from columns and directories."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from gengap.pipeline import GengapError
from tests.helpers.score_files import compute_aucs, read_scores


def read_splits(directories, **columns):
    table = {"path": [f"{directory}/0.png" for directory in directories], **columns}
    return read_scores(table | {"logit": np.linspace(-2, 2, len(directories))})["split"].tolist()


@pytest.mark.parametrize(
    "expected",
    [
        {"train/real": "train", "train/fake": "train", "test/real": "test", "test/fake": "test"},
        {"val/real": "valid", "test/real": "test", "test/fake": "test"},
        {"train/real": "train", "train/fake": "train", "val/real": "test", "val/fake": "test"},
        {"train/real": "test", "train/fake": "test"},
        {"real/coco/val2017": "test", "fake/sdxl": "test"},
        {"real/coco/train2017": "test", "fake/sdxl": "test"},
    ],
)
def test_directories_give_the_split(expected):
    assert read_splits(expected) == list(expected.values())


def test_split_column_keeps_a_source_that_is_only_valid():
    splits = ["valid", "test", "test"]
    assert read_splits(["real/a", "real/b", "fake/c"], source=list("abc"), split=splits) == splits


def test_split_conflicts_are_rejected():
    with pytest.raises(GengapError, match="--role split=split"):
        read_splits(["train/real", "test/fake"], split="test")
    with pytest.raises(GengapError, match="No real image is in the test split"):
        read_splits(["train/real", "test/fake"])


@pytest.mark.parametrize("name", ["camera", "photos", "laion", "real"])
def test_name_of_a_real_source_does_not_change_the_pairing(name):
    table = {
        "path": list("abcd"),
        "source": [name, "imagenet", "scans", "sdxl"],
        "label": ["real", "real", "real", "fake"],
        "logit": [-3, 2, 3, 1],
    }
    assert compute_aucs(read_scores(table)) == {("study", "sdxl"): pytest.approx(1 / 3)}


def test_numbered_directories_are_groups_on_request_and_never_sources():
    is_fake = np.arange(400) // 4 % 2
    table = {
        "path": [f"data/p{row // 4}/{row % 4}.jpg" for row in range(400)],
        "is_fake": is_fake,
        "logit": np.random.default_rng(0).normal(is_fake),
    }
    expected = {("study", "fake"): pytest.approx(roc_auc_score(is_fake, table["logit"]))}
    assert compute_aucs(read_scores(table)) == expected
    rows = read_scores(table, roles={"folder": "group"})
    assert compute_aucs(rows) == expected and rows["group"].nunique() == 100
