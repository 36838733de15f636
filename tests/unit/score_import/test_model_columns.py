"""Which model gave each score, from the columns of one file."""

import json

import pandas as pd
import pytest

from gengap.pipeline import GengapError
from gengap.pipeline.score_import.model_records import build_model_records
from tests.helpers.score_files import PROBABILITIES, TRUTH, compute_aucs, make_table, read_scores

EIGHT_IMAGES = {"path": list("abcdefgh"), "label": TRUTH * 2, "score": [*PROBABILITIES] * 2}
AMBIGUOUS_TABLES = {
    "--role model=detector, or --role model=source": EIGHT_IMAGES | {"model": list("xxxxyyyy")},
    "--role seed=seed": EIGHT_IMAGES | {"seed": [0] * 4 + [1] * 4},
    "has no AUC": make_table(detector=list("xxyy"), score=PROBABILITIES),
}


@pytest.mark.parametrize("message", AMBIGUOUS_TABLES)
def test_ambiguous_model_column_names_the_option(message):
    with pytest.raises(GengapError, match=message):
        read_scores(AMBIGUOUS_TABLES[message])


def test_model_column_of_generators_is_the_source(capsys):
    table = make_table(model=["", "", "sdxl", "flux"], score=PROBABILITIES, prompt=list("wxyz"))
    rows = read_scores(table)
    assert compute_aucs(rows) == {("study", "sdxl"): 0.5, ("study", "flux"): 1}
    printed = [line.split()[:2] for line in capsys.readouterr().err.splitlines()]
    for role in ("path path", "label truth", "model source", "score score", "prompt slice"):
        assert role.split() in printed
    assert json.loads(rows["extra"][2]) == {"prompt": "y"}


def test_seeds_in_column_names_are_seeds_of_one_detector():
    rows = read_scores(make_table(ours_seed0=PROBABILITIES, ours_seed7=PROBABILITIES**2))
    assert set(zip(rows["detector"], rows["seed"], strict=True)) == {("ours", 0), ("ours", 7)}


def test_repeated_scores_name_the_column_that_tells_them_apart():
    table = pd.concat(
        pd.DataFrame(
            make_table(score=PROBABILITIES**power, ms=range(4 * power, 4 * power + 4))
        ).assign(transform=transform)
        for power, transform in ((1, "clean"), (2, "jpeg_50"))
    )
    with pytest.raises(GengapError, match="--role transform=condition"):
        read_scores(table)
    rows = read_scores(table, roles={"transform": "condition"})
    assert rows["condition"].value_counts().to_dict() == {"clean": 4, "jpeg_50": 4}


def test_training_sources_match_in_any_letter_case():
    table = make_table(score=PROBABILITIES, source=["", "", "sdxl", "flux"], trained_on="SDXL+Gan")
    [model], _ = build_model_records(read_scores(table), {})
    assert model.name.trained_on == "Gan+sdxl"
