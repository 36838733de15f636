"""A manifest beside a score file describes the images, and never contributes a score."""

import json

import pytest

from gengap.pipeline import GengapError
from tests.helpers.score_files import (
    CONFIDENCES,
    NAMES,
    PREDICTIONS,
    PROBABILITIES,
    compute_aucs,
    make_table,
    read_scores,
)

SOURCES = ["", "", "gan", "gan"]
RATINGS = [0.3, 0.2, 0.7, 0.1]
SCORE_FILES = {
    "unlabelled detector column": {"path": NAMES, "clip": PROBABILITIES},
    "labelled detector column": make_table(clip=PROBABILITIES),
    "labelled probability": make_table(probability=PROBABILITIES),
}


@pytest.mark.parametrize("score_file", SCORE_FILES)
@pytest.mark.parametrize(
    "columns",
    [
        {"bytes": ["131637", "7", "0012", "99"], "taken": ["2024-01-02", "", "03/04/2025", ""]},
        {"guidance": ["", "", "7.50", "3.5"], "seed": list("1234"), "verdict": list("wxyz")},
        {"nsfw": list(map(str, RATINGS))},
    ],
    ids=["integers", "large fractions", "unit fractions"],
)
def test_manifest_columns_are_slices_with_intact_values(score_file, columns):
    rows = read_scores(SCORE_FILES[score_file], make_table(generator=SOURCES, **columns))
    assert list(compute_aucs(rows).values()) == [0.75] and set(rows["source"]) == {"real", "gan"}
    slices = list(map(json.loads, rows["extra"]))
    assert {name: [row[name] for row in slices] for name in slices[0]} == columns


def test_file_name_marks_a_manifest_with_a_column_named_score():
    tables = make_table(score=RATINGS), make_table(score=PROBABILITIES)
    rows = read_scores(*tables, names=["metadata.csv", "out.csv"])
    assert compute_aucs(rows) == {("study", "fake"): 0.75}
    assert json.loads(rows["extra"][0]) == {"score_2": "0.3"}


def test_possible_manifest_needs_the_score_columns_named():
    tables = make_table(probability=PROBABILITIES), make_table(nsfw=RATINGS)
    with pytest.raises(GengapError, match=r"--columns probability, .* --columns probability,nsfw"):
        read_scores(*tables)
    assert set(read_scores(*tables, columns=["probability"])["detector"]) == {"study"}


@pytest.mark.parametrize("score_column", ["clip", "score"])
def test_labelled_score_file_is_not_taken_for_the_manifest_of_a_later_file(score_column):
    scores = make_table(**{score_column: PROBABILITIES})
    rows = read_scores(scores, {"path": NAMES, "aspect_ratio": [1.5, 0.75, 1, 1.33]})
    assert set(rows["column"]) == {score_column}
    with pytest.raises(GengapError, match=f"--columns {score_column}"):
        read_scores(scores, {"path": NAMES, "nsfw": RATINGS})


def test_manifest_column_named_score_without_a_scale_is_a_slice():
    manifest = make_table(generator=SOURCES, score=[5.3, 6.2, 4.7, 7.1])
    rows = read_scores(make_table(probability=PROBABILITIES), manifest)
    assert compute_aucs(rows) == {("study", "gan"): 0.75}


def test_files_of_the_same_form_are_both_score_files():
    rows = read_scores(make_table(clip=PROBABILITIES), make_table(dino=RATINGS))
    assert compute_aucs(rows) == {("clip", "fake"): 0.75, ("dino", "fake"): 0.5}


def test_unselected_source_column_of_a_manifest_is_a_slice():
    manifest = make_table(source=list("wxwx"), generator=SOURCES)
    rows = read_scores(make_table(score=PROBABILITIES), manifest, roles={"generator": "source"})
    assert compute_aucs(rows) == {("study", "gan"): 0.75}
    assert json.loads(rows["extra"][1]) == {"source": "x"}


def test_manifest_takes_precedence_over_the_score_files_label():
    manifest = make_table(steps=[0, 0, 20, 50], guidance=[0, 0, 7.5, 3.5], group=list("pqpq"))
    sidbench = {"Image Path": NAMES, "Prediction": PROBABILITIES, "Label": [0, 1, 0, 1]}
    assert compute_aucs(read_scores(sidbench, manifest)) == {("study", "fake"): 0.75}
    top_class = make_table(label=PREDICTIONS, score=CONFIDENCES)
    rows = read_scores(top_class, make_table(), roles={"label": "top_class"})
    assert compute_aucs(rows) == {("study", "fake"): 0.75}
