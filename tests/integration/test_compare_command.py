"""`gengap compare`: two stored models on the images that both scored."""

import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from gengap import pipeline
from gengap.cli.main import app
from tests.helpers.scored_studies import (
    SimulatedModel,
    compute_reference_metrics,
    store_simulated_study,
)

GOOD = {"real": -2, "a": 2, "b": 2}
VERSIONS = {"v1": GOOD, "same": GOOD, "low_tpr": GOOD | {"b": 0}, "high_fpr": GOOD | {"real": -0.5}}


def run_compare(*arguments):
    return CliRunner().invoke(app, ["compare", *arguments])


@pytest.fixture
def versions(db):
    store_simulated_study(
        db, [SimulatedModel(name, "x", None, shifts) for name, shifts in VERSIONS.items()], n=200
    )


def test_exit_code_reports_regression(versions):
    def get_exit_code(old, new, *options):
        return run_compare(f"s/{old}/x", f"s/{new}/x", "--fail-if-worse", *options).exit_code

    assert [get_exit_code("v1", new) for new in VERSIONS] == [0, 0, 1, 1]
    assert get_exit_code("low_tpr", "v1") == get_exit_code("v1", "low_tpr", "--margin", "0.6") == 0
    assert get_exit_code("v1", "absent") == get_exit_code("v1", "same", "--margin", "5") == 2
    result = run_compare("s/v1/x", "s/high_fpr/x")
    assert result.exit_code == 0 and "is worse than s/v1/x" in result.stdout


def test_json_matches_reference_metrics(versions):
    comparison = json.loads(run_compare("s/v1/x", "s/low_tpr/x", "--json").stdout)
    rows = {(row["metric"], row["source"]): row for row in comparison["rows"]}
    cells = compute_reference_metrics().set_index(["detector", "tested_on"])
    for side, name in (("old", "v1"), ("new", "low_tpr")):
        for metric in ("auc", "tpr"):
            assert rows[metric, "b"][side] == pytest.approx(cells[metric][name, "b"])
            assert rows[metric, None][side] == pytest.approx(cells[metric][name].mean())
        assert rows["fpr", "real"][side] == pytest.approx(cells["fpr"][name, "b"])
    assert comparison["worse"] and [rows["tpr", g]["verdict"] for g in "ab"] == ["same", "worse"]


def import_study(name, paths, logits, source="gen"):
    fake = np.array(paths) >= 100
    table = {"path": paths, "label": np.where(fake, "fake", "real"), "logit": logits}
    pd.DataFrame(table).assign(source=np.where(fake, source, "photos")).to_csv("s.csv", index=False)
    pipeline.import_scores("s.csv", name=name, detector="d")


def test_models_of_two_studies_are_paired_by_image_name():
    logits = np.random.default_rng(0).normal(np.arange(200) // 100, 1)
    import_study("old", np.arange(200), logits)
    import_study("new", np.arange(30, 170), logits[30:170])
    rows = pipeline.compare("old/d/unknown", "new/d/unknown").rows
    assert rows["n"].tolist() == [70] * 3
    assert not rows[["difference", "difference_low", "difference_high"]].to_numpy().any()
    import_study("disjoint", np.arange(300, 400), logits[:100])
    result = run_compare("old/d/unknown", "disjoint/d/unknown", "--fail-if-worse")
    assert result.exit_code == 2 and "no stored test score in common" in result.stderr


def test_zero_tpr_is_worse_and_missing_source_is_listed(db):
    separable = {"real": -20, "a": 20, "b": 20}
    store_simulated_study(
        db,
        [
            SimulatedModel("v1", "x", None, separable),
            SimulatedModel("v2", "x", None, {"real": -20, "a": -9}),
        ],
    )
    comparison = pipeline.compare("s/v1/x", "s/v2/x")
    assert comparison.rows.set_index("metric")["verdict"].to_dict() == {
        "auc": "same",
        "tpr": "worse",
        "fpr": "same",
    }
    assert comparison.left_out.to_numpy().tolist() == [["b", "clean"]]


def make_scores(count=400, separation=3.0, seed=0):
    is_fake = np.arange(count) % 2 == 1
    return pd.DataFrame(
        {
            "path": [f"{index}.png" for index in range(count)],
            "label": np.where(is_fake, "fake", "real"),
            "source": np.where(is_fake, "gen", "camera"),
            "logit": np.random.default_rng(seed).normal(separation * (is_fake - 0.5), 1),
        }
    )


def run_gate(old, new, *options):
    for name, table in (("old", old), ("new", new)):
        pipeline.import_scores(table, name=name, detector="d", scale="logit", replace=True)
    return run_compare("old/d/unknown", "new/d/unknown", "--fail-if-worse", *options)


SCORES = make_scores()
IS_FAKE = SCORES["label"] == "fake"


@pytest.mark.parametrize(
    ("new", "reason"),
    [
        (
            SCORES.assign(path=SCORES["path"].where(SCORES.index < 4, "new/" + SCORES["path"])),
            "Only 2 of the old model's 200 real images",
        ),
        (SCORES.replace({"gen": "sdxl"}), "Only 0 of the old model's 200 fake images"),
        (SCORES[~IS_FAKE | (SCORES.index < 360)], "Only 180 of the old model's 200 fake images"),
    ],
    ids=["renamed files", "renamed source", "missing fakes"],
)
def test_gate_requires_coverage(new, reason):
    result = run_gate(SCORES, new)
    assert result.exit_code == 2 and reason in " ".join(result.stderr.split())
    assert "Inconclusive" in result.stdout


def test_gate_tolerates_a_few_missing_images_but_no_missing_source():
    assert run_gate(SCORES, SCORES[4:]).exit_code == 0
    old = SCORES.assign(source=SCORES["source"].mask(IS_FAKE & (SCORES.index < 8), "rare"))
    result = run_gate(old, old[old["source"] != "rare"])
    assert result.exit_code == 2 and "no score for rare" in result.stderr


@pytest.mark.parametrize(
    ("old", "sign"),
    [(SCORES.assign(group="a"), -1), (SCORES[:20], 1)],
    ids=["one group with inverted scores", "ten images per class with equal scores"],
)
def test_gate_requires_power(old, sign):
    result = run_gate(old, old.assign(logit=sign * old["logit"]), "--json")
    assert result.exit_code == 2 and "too few independent images" in result.stderr
    assert json.loads(result.stdout)["passed"] is False


def test_large_regression_on_a_tiny_source_does_not_pass():
    old = make_scores(separation=8)
    is_rare = IS_FAKE & (old.index < 2)
    old.loc[is_rare, "source"] = "rare"
    result = run_gate(old, old.assign(logit=old["logit"].mask(is_rare, -1.0)))
    assert result.exit_code == 2 and "TPR on rare" in " ".join(result.stderr.split())


def test_false_alarms_compares_at_equal_fpr():
    shifted = SCORES.assign(logit=SCORES["logit"] + 2)
    assert run_gate(SCORES, shifted).exit_code == 1
    result = run_gate(SCORES, shifted, "--false-alarms", "0.05", "--json")
    assert result.exit_code == 0
    rows = {row["metric"]: row for row in json.loads(result.stdout)["rows"]}
    assert rows["tpr"]["difference"] == 0 and rows["fpr"]["new"] == pytest.approx(0.05, abs=0.02)
    weaker = make_scores(separation=1)
    assert run_gate(SCORES, weaker, "--false-alarms", "0.05").exit_code == 1
    result = run_gate(SCORES, SCORES, "--false-alarms", "0.001")
    assert result.exit_code == 2 and "999 real images" in result.stderr
