"""Explore's cells and their images, recomputed from `scores` by independent code."""

import numpy as np
import pytest

from gengap import pipeline
from gengap.dashboard.figures import explore
from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.filters import NO_FILTERS, Filters
from gengap.dashboard.figures.pivot_data import Pivot
from gengap.pipeline.store.results import Results
from tests.helpers.pages import assert_page_renders, get_page_text
from tests.helpers.scored_studies import (
    SimulatedModel,
    compute_reference_metrics,
    store_simulated_study,
)
from tests.helpers.sliced_study import import_sliced_study

CONDITIONS = ("clean", "jpeg:75")


def compute_values(db, metric, rows, columns, filters=NO_FILTERS, study="s", **dimension_filters):
    with Results(db) as results:
        pivot = Pivot(Context(results, study), metric, rows, columns, dimension_filters, filters)
        return pivot.compute_cells().set_index(["row", "column"])["value"].to_dict()


def store_leave_one_out_study(db, name="s", generators="ab"):
    shifts = {"real": -1} | dict.fromkeys(generators, 3)
    models = [
        SimulatedModel("net", "all", ["a", "b"], shifts),
        SimulatedModel("net", "no-a", ["b"], shifts | {"a": -2}),
        SimulatedModel("net", "no-b", ["a"], shifts | {"b": 0, ("b", "jpeg:75"): -1}),
    ]
    store_simulated_study(db, models, name=name, conditions=CONDITIONS, valid=200)


def test_seen_and_unseen_models_are_never_averaged(db):
    store_leave_one_out_study(db)
    values = compute_values(db, "tpr", "tested_on", "condition", Filters(threshold=0.9))
    for condition, label in zip(CONDITIONS, ("Original images", "JPEG 75"), strict=True):
        cells = compute_reference_metrics(condition, np.log(9))
        expected = cells.set_index(["trained_on", "tested_on"])["tpr"]
        assert values["a · seen", label] == pytest.approx(expected["all", "a"])
        assert values["a · unseen", label] == pytest.approx(expected["no-a", "a"])
        assert values["b · unseen", label] == pytest.approx(expected["no-b", "b"])


def test_thresholds_and_detectors_that_are_on_no_axis_join_the_row_labels(db):
    models = [
        SimulatedModel(name, "unknown", None, {"real": -1, "a": shift})
        for name, shift in (("weak", -1), ("strong", 2))
    ]
    store_simulated_study(db, models)
    values = compute_values(db, "tpr", "tested_on", "condition", threshold=["0.5", "0.9"])
    expected = compute_reference_metrics(threshold=np.log(9)).set_index("detector")["tpr"]
    assert len(values) == 4
    assert values["a · strong · 0.9", "Original images"] == pytest.approx(expected["strong"])


def test_a_target_fpr_uses_each_models_validation_images(db):
    store_leave_one_out_study(db)
    scores = pipeline.query("FROM scores WHERE model = 's/net/no-b' AND condition = 'clean'")
    # Of 200 validation images, 1% admits one: 2 / 201 is below it, and 3 / 201 is not.
    logit = scores.query("split == 'valid' and label == 'real'")["logit"].nlargest(2).min()
    expected = (scores.query("split == 'test' and source == 'b'")["logit"] > logit).mean()
    values = compute_values(
        db, "tpr", "trained_on", "tested_on", threshold=["1% false alarms"], condition=["clean"]
    )
    assert values["no-b · unseen", "b"] == pytest.approx(expected)


def test_calibration_metrics_equal_the_stored_ones(db):
    store_leave_one_out_study(db)
    stored = pipeline.query(
        "FROM metrics WHERE (trained_on, tested_on, condition) = ('all', 'a', 'clean')"
    ).iloc[0]
    for metric in ("eer", "log_loss", "ece", "tpr_at_1pct_fpr"):
        values = compute_values(db, metric, "tested_on", "exposure", condition=["clean"])
        assert values["a", "seen"] == pytest.approx(stored[metric])


def test_a_date_column_is_a_line_and_a_cell_lists_its_images(db):
    images = import_sliced_study(db)
    with Results(db) as results:
        choices = Context(results, "sliced"), "tpr", "tested_on", "uploaded", {}
        figure = explore.build_pivot_figure(*choices)
        table = explore.build_cell_images_table(*choices, "gan", "2026-05", "mistakes").rows
    assert "line" in [layer["mark"]["type"] for layer in figure.build_spec(800)["layer"]]
    gan = images[images["source"] == "gan"]
    expected = (gan["logit"] >= 0).groupby(gan["month"]).mean()
    assert figure.data.query("tested_on == 'gan'")["value"].tolist() == pytest.approx(
        list(expected)
    )
    may = images[(images["month"] == "2026-05") & (images["source"] != "diffusion")]
    assert set(table["image"]) == set(may["path"][may["is_fake"] != (may["logit"] >= 0)])
    assert table["logit"].abs().is_monotonic_decreasing


def test_a_manifest_filter_narrows_every_cell(db):
    images = import_sliced_study(db)
    values = compute_values(
        db, "fpr", "real_source", "detector", study="sliced", uploaded=["2026-02"]
    )
    phone = images.query("source == 'phone' and month == '2026-02'")
    assert values["phone", "sliced"] == pytest.approx((phone["logit"] >= 0).mean())


def test_two_studies_are_compared_on_shared_generators_at_the_chosen_threshold(db):
    store_leave_one_out_study(db, generators="abc")
    store_leave_one_out_study(db, "t")
    filters = {"threshold": ["0.9"], "condition": ["jpeg:75"]}
    with Results(db) as results:
        figure = explore.build_versus_figure(Context(results, "s"), "t", "tpr", "detector", filters)
    expected = [
        compute_reference_metrics("jpeg:75", np.log(9), study)
        .query("trained_on == 'all' and tested_on != 'c'")["tpr"]
        .mean()
        for study in "st"
    ]
    seen = figure.data.set_index("detector").loc["net · seen"]
    assert [seen["first"], seen["second"]] == pytest.approx(expected)
    assert "2 shared generators" in figure.caption


def test_a_slim_copy_has_no_cells_at_thresholds_that_it_cannot_count(db):
    store_leave_one_out_study(db)
    slim = pipeline.share("slim.duckdb", slim=["s"])
    thresholds = {"threshold": ["0.4", "0.6"]}
    assert compute_values(slim, "tpr", "detector", "threshold", **thresholds) == compute_values(
        db, "tpr", "detector", "threshold", condition=["clean"], **thresholds
    )


def test_the_page_follows_released_links_and_names_a_bad_threshold(db):
    store_leave_one_out_study(db)
    query = {"metric": "tpr", "rows": "detector", "columns": "threshold"}
    app = assert_page_renders("explore", **query, only_threshold="0.123", only_target="12.5")
    assert app.selectbox(key="choice:cell_column").options in (
        ["0.123", "12.5%"],
        ["12.5%", "0.123"],
    )
    app = assert_page_renders("explore", **query, only_threshold="2")
    assert "'2' is not a threshold" in get_page_text(app)
    assert assert_page_renders("explore", details="table", only_tested_on="a").dataframe
