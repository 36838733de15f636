"""The detectors, image sets and splits that the paths of score files state."""

import numpy as np
import pytest

from tests.helpers.score_files import PROBABILITIES, TRUTH, compute_aucs, make_table, read_scores

SCORES = {"base": PROBABILITIES, "ours_v2": np.array([0.2, 0.3, 0.4, 0.5])}
AUCS = {"base": 0.75, "ours_v2": 1}
GENERATORS = ("flux", "sd_15")
GRID = [(detector, generator) for detector in SCORES for generator in GENERATORS]
TRAIN_TABLE = make_table(path=list("efgh"), score=[0.01, 0.02, 0.98, 0.99])


def make_generator_table(detector, generator, separator="/"):
    paths = ["a", "b", f"{generator}{separator}c", f"{generator}{separator}d"]
    return make_table(path=paths, score=SCORES[detector])


@pytest.mark.parametrize("separator", ["/", "-"], ids=["source in paths", "source in file name"])
@pytest.mark.parametrize(
    "pattern", ["{0}_{1}.csv", "{1}-{0}.csv", "{0}/{1}/scores.csv", "{1}/{0}.csv"]
)
def test_files_of_each_detector_and_generator(pattern, separator):
    tables = [make_generator_table(*cell, separator) for cell in GRID]
    rows = read_scores(*tables, names=[pattern.format(*cell) for cell in GRID])
    assert compute_aucs(rows) == {cell: AUCS[cell[0]] for cell in GRID}


def test_generator_that_only_one_detector_scored():
    tables = [make_generator_table(*cell) for cell in GRID[1:]]
    rows = read_scores(*tables, names=["{}_{}.csv".format(*cell) for cell in GRID[1:]])
    assert set(compute_aucs(rows)) == set(GRID[1:])


def test_files_with_conflicting_scores_stay_separate_detectors():
    names = ["a_small", "a_large", "b_small", "b_large"]
    tables = [make_table(score=PROBABILITIES**power) for power in range(1, 5)]
    rows = read_scores(*tables, names=[f"{name}.csv" for name in names])
    assert list(rows["detector"].unique()) == names


@pytest.mark.parametrize("pattern", ["{}.csv", "{}_scores.csv", "preds-{}.csv", "{}/out.csv"])
def test_files_that_differ_by_a_split_word_are_splits(pattern):
    names = [pattern.format(split) for split in ("train", "test")]
    rows = read_scores(TRAIN_TABLE, make_table(score=PROBABILITIES), names=names)
    assert list(compute_aucs(rows).values()) == [0.75]


def test_split_word_in_a_single_name_is_not_a_split():
    names = ["coco_train.csv", "flickr_val.csv"]
    rows = read_scores(TRAIN_TABLE, make_table(score=PROBABILITIES), names=names)
    assert set(rows["split"]) == {"test"}


def test_manifests_named_after_splits_give_the_split():
    scores = {"path": list("abcdefgh"), "score": [*PROBABILITIES, *TRAIN_TABLE["score"]]}
    manifests = {"path": list("efgh"), "label": TRUTH}, make_table()
    rows = read_scores(scores, *manifests, names=["scores.csv", "train.csv", "test.csv"])
    assert list(compute_aucs(rows).values()) == [0.75]


def test_column_of_split_words_is_the_split():
    table = {
        "path": list("abcdefgh"),
        "label": TRUTH * 2,
        "score": [*PROBABILITIES, *TRAIN_TABLE["score"]],
        "subset": ["test"] * 4 + ["train"] * 4,
    }
    assert list(compute_aucs(read_scores(table)).values()) == [0.75]
