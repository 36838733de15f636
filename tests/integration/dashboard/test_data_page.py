"""The Data page: duplicates, and what it says about format matching."""

import shutil
from pathlib import Path

import pytest

from gengap import pipeline
from gengap.dashboard.figures import data
from gengap.pipeline.engine import summary
from gengap.pipeline.store import database
from tests.helpers.contexts import open_context
from tests.helpers.factories import write_images
from tests.helpers.pages import assert_page_renders, get_page_text
from tests.helpers.scored_studies import (
    SimulatedModel,
    compute_reference_metrics,
    store_simulated_study,
)


def store_matched_study(db, headline, *detectors):
    shifts = {"real": -1, "a": 2, ("a", "matched"): -0.5}
    matching = {name: {"matching": "matched", "matching_note": "JPEG"} for name in ("real", "a")}
    models = [SimulatedModel(name, "unknown", None, shifts) for name in detectors]
    store_simulated_study(db, models, conditions=("clean", "matched"), **matching)
    with database.open_for_writing(db) as connection:
        connection.execute("UPDATE studies SET headline = ?", [headline])
        connection.execute(
            """UPDATE models SET options = '{"match": false}' WHERE detector = 'raw'"""
        )


@pytest.mark.parametrize("headline", ["clean", "matched"])
def test_original_and_matched_results_stand_side_by_side(db, capsys, headline):
    store_matched_study(db, headline, "d")
    aucs = [f"{compute_reference_metrics(name)['auc'][0]:.3f}" for name in ("clean", "matched")]
    text = get_page_text(assert_page_renders("data"))
    assert f"is {aucs[0]} on original images and {aucs[1]} on matched" in text
    assert ("headline is on original images" in text) == (headline == "clean")
    if headline == "clean":
        with open_context(db) as context:
            summary.print_summary(context.results, "s")
        printed = capsys.readouterr().err
        assert "matched AUC" in printed and aucs[1] in printed


@pytest.mark.parametrize("detectors", [("d", "raw"), ("raw",)])
def test_a_detector_that_reads_original_files_is_not_called_matched(db, detectors):
    store_matched_study(db, "matched", *detectors)
    with open_context(db) as context:
        note, badges = data.describe_matching(context), data.list_audit_badges(context)
    if "d" in detectors:
        assert "headline results of d are on format-matched" in note
        assert "results of raw are on unmatched images" in note
        assert badges == ["headline is format-matched, except for raw"]
    else:
        assert "No detector" in note and badges == ["headline is on original images"]


def test_every_duplicate_is_listed_with_its_training_twin_and_share_hides_the_names(db):
    for index, directory in enumerate(
        f"{s}/{c}" for s in ("train", "val", "test") for c in ("real", "fake")
    ):
        write_images(f"set/{directory}", 12, start=100 * index, stem=f"holiday{index}x")
    expected = set()
    for number, twin in enumerate(sorted(Path("set/train/fake").iterdir())[:7]):
        shutil.copy(twin, f"set/test/fake/private{number}.png")
        expected.add((f"private{number}.png", twin.name))
    shutil.copy(twin, "set/train/fake/repeat.png")
    expected.add(("private6.png", "repeat.png"))
    pipeline.run("set", detectors=["spectral"])
    app = assert_page_renders("data", data="duplicates")
    table = app.dataframe[0].value
    pairs = {(Path(a).name, Path(b).name) for a, b in table[["image", "twin_image"]].to_numpy()}
    assert pairs == expected and set(table["twin_split"]) == {"Training, excluded"}
    assert "7 images of the test set duplicated in training" in get_page_text(app)
    pipeline.share("shared.duckdb")
    with open_context(Path("shared.duckdb"), "set") as context:
        shared = data.build_duplicates_table(context).data
    assert len(shared) == 8 and not shared.to_csv().count(".png")
    assert b"private0" not in Path("shared.duckdb").read_bytes()
