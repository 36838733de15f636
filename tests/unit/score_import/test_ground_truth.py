"""A detector's prediction is never taken for the ground truth."""

import pytest

from gengap.pipeline import GengapError
from tests.helpers.score_files import (
    CONFIDENCES,
    LABELLED_PATHS,
    NAMES,
    PREDICTIONS,
    PROBABILITIES,
    TRUTH,
    compute_aucs,
    make_table,
    read_scores,
)

TOP_CLASS = {"roles": {"label": "top_class"}}
RESOLVED_CASES = {
    "truth beside a prediction": (
        make_table(label=PREDICTIONS, ground_truth=TRUTH, score=PROBABILITIES),
        {},
    ),
    "a prediction against the directories": (
        make_table(path=LABELLED_PATHS, label=PREDICTIONS, score=PROBABILITIES),
        {},
    ),
    "a prediction in is_fake": (make_table(is_fake=[0, 1, 0, 1], score=PROBABILITIES), {}),
    "the truth in is_fake": (
        make_table(label=PREDICTIONS, is_fake=[0, 0, 1, 1], score=PROBABILITIES),
        {},
    ),
    "a top class": (
        make_table(path=LABELLED_PATHS, label=PREDICTIONS, score=CONFIDENCES),
        TOP_CLASS,
    ),
    "a classifier's class names": (
        make_table(truth=TRUTH, label=["human", "artificial"] * 2, score=CONFIDENCES),
        TOP_CLASS,
    ),
    "SIDBench's column names with true labels": (
        {"image_path": NAMES, "label": [0, 0, 1, 1], "prediction": PROBABILITIES},
        {"one": "fake"},
    ),
}


@pytest.mark.parametrize("case", RESOLVED_CASES)
def test_truth_is_resolved(case):
    table, options = RESOLVED_CASES[case]
    assert compute_aucs(read_scores(table, **options)) == {("study", "fake"): 0.75}


AMBIGUOUS_TABLES = {
    "--role label=top_class": make_table(path=LABELLED_PATHS, label=PREDICTIONS, score=CONFIDENCES),
    "row 3.*against the paths.*label=truth": make_table(
        path=LABELLED_PATHS, label=["real", *["fake"] * 3], score=PROBABILITIES
    ),
    "--role gt=truth": make_table(label=PREDICTIONS, gt=TRUTH, score=PROBABILITIES),
    "the label is a prediction": {
        "path": NAMES * 2,
        "label": TRUTH + PREDICTIONS,
        "detector": list("xxxxyyyy"),
        "score": [*PROBABILITIES] * 2,
    },
    "on all 100 rows": {
        "path": range(100),
        "label": PREDICTIONS * 25,
        "score": [0.1, 0.6, 0.4, 0.9] * 25,
    },
}


@pytest.mark.parametrize("message", AMBIGUOUS_TABLES)
def test_ambiguous_truth_names_the_option(message):
    with pytest.raises(GengapError, match=message):
        read_scores(AMBIGUOUS_TABLES[message])
