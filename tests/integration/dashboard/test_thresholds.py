"""The Thresholds page and its figures, against counts that independent code takes from `scores`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gengap import pipeline
from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.live_threshold import build_live_chart, make_default_view
from gengap.dashboard.figures.point_file import build_operating_point
from gengap.dashboard.figures.registry import FigureRequest, NoDataError, build_output
from gengap.dashboard.figures.threshold_view import SeriesKey, ThresholdView
from gengap.dashboard.figures.thresholds import summarize_threshold
from gengap.pipeline.store import histograms, queries, rates
from gengap.pipeline.store.results import Results
from tests.helpers.factories import write_real_and_fake
from tests.helpers.pages import assert_page_renders, get_page_text
from tests.helpers.scored_studies import (
    SimulatedModel,
    compute_reference_metrics,
    store_simulated_study,
)

MODEL = ("d", "a", 0)
TABS = ("precision", "conditions", "sources", "counts", "cost", "errors")


@pytest.fixture
def open_context(db):
    """Return a function that opens a study, once the test has stored it."""
    opened = []

    def open_study(name="s"):
        opened.append(Results(db))
        return Context(opened[-1], name)

    yield open_study
    for results in opened:
        results.__exit__()


def store_leave_one_out_study(db, **options):
    """Each model does badly on exactly the source that it held out."""
    shifts, reals = {"real1": -3, "real2": -3, "a": 3, "b": 3}, ["real1", "real2"]
    models = [
        SimulatedModel("d", "all", ["a", "b"], shifts, reals),
        SimulatedModel("d", "all-but-a", ["b"], shifts | {"a": -1}, reals),
        SimulatedModel("d", "all-but-b", ["a"], shifts | {"b": 0}, reals),
        SimulatedModel("d", "all-but-real1", ["a", "b"], shifts | {"real1": -1}, ["real2"]),
        SimulatedModel("d", "all-but-real2", ["a", "b"], shifts | {"real2": 0}, ["real1"]),
    ]
    store_simulated_study(db, models, **options)


def load_held_out_logits():
    scores = pipeline.query(
        """SELECT source, logit::DOUBLE AS logit FROM scores JOIN models USING (model)
           WHERE trained_on = 'all-but-' || source AND split = 'test' AND condition = 'clean'"""
    )
    return {source: logits.to_numpy() for source, logits in scores.groupby("source")["logit"]}


def build_figure(context, name, **choices):
    choices = {"model": MODEL, "condition": "clean", "rule": ("probability", 0.5)} | choices
    request = FigureRequest(exhibit=name, study="s", choices=json.loads(json.dumps(choices)))
    return build_output(context.results, request)


def test_default_view_scores_each_source_with_the_model_that_held_it_out(db):
    store_leave_one_out_study(db)
    flags = {source: logits >= 0 for source, logits in load_held_out_logits().items()}
    text = get_page_text(assert_page_renders("thresholds"))
    assert f"TPR {np.mean([flags['a'], flags['b']]):.1%} on 2 unseen generators" in text
    assert f"FPR {np.mean([flags['real1'], flags['real2']]):.1%}" in text
    assert "real sources not in training" in text
    text = get_page_text(assert_page_renders("thresholds", trained_on="all"))
    assert "2 seen generators" in text and "real sources in training" in text


def test_every_slider_step_has_the_counts_of_its_url_value(db, open_context):
    store_leave_one_out_study(db)
    view = ThresholdView(
        open_context(), SeriesKey("d", None, None, "unseen"), "clean", ("probability", 0.123)
    )
    spec, sweep = build_live_chart(view)
    probabilities = sweep.probabilities.copy()
    probabilities[sweep.selected_step] = 0.123
    thresholds = np.log(probabilities / (1 - probabilities))
    logits = load_held_out_logits()
    assert {row["source"] for row in spec["datasets"]["sources"]} == set(logits)
    for row in spec["datasets"]["sources"]:
        expected = (logits[row["source"]][:, None] >= thresholds).sum(0)
        assert [float(count) for count in row["counts"].split(",")] == expected.tolist()
        assert (expected[0], expected[-1]) == (row["n"], 0)


def test_live_chart_size_does_not_grow_with_the_image_count(db, open_context):
    model = SimulatedModel("d", "a", ["a"], {"real": -1, "a": 1})
    store_simulated_study(db, [model], name="small", n=500)
    store_simulated_study(db, [model], name="large", n=50_000)
    small_size, large_size = (
        len(json.dumps(build_live_chart(make_default_view(open_context(name), "d")).spec))
        for name in ("small", "large")
    )
    assert large_size < 1.3 * small_size


@pytest.mark.parametrize("rule", [("false-alarms", 0.05), ("cost", (0.3, 2))])
def test_live_chart_starts_at_each_models_fitted_threshold(db, open_context, rule):
    store_leave_one_out_study(db, valid=60)
    context = open_context()
    view = ThresholdView(context, SeriesKey("d", None, None, "unseen"), "clean", rule)
    sweep = build_live_chart(view).sweep
    assert not view.has_one_threshold
    counts = dict(
        zip(sweep.sources["source"], sweep.flagged_counts.T[sweep.selected_step], strict=True)
    )
    for source, logits in load_held_out_logits().items():
        model_view = ThresholdView(context, ("d", f"all-but-{source}", 0), "clean", rule)
        assert counts[source] == (logits >= model_view.median_logit).sum()


def test_best_cost_is_a_lower_bound_when_each_model_has_its_own_threshold(db, open_context):
    shifts, reals = {"real": -2, "real2": -2, "a": 2, "b": 2}, ["real", "real2"]
    offset_shifts = {source: shift + 9 for source, shift in shifts.items()}
    models = [
        SimulatedModel("d", "b", ["b"], shifts, reals),
        SimulatedModel("d", "all-but-real2", ["b"], offset_shifts, ["real"]),
    ]
    store_simulated_study(db, models, valid=60)
    choices = {"model": ("d", None, None, "unseen"), "rule": ("cost", (0.5, 1)), "stakes": (0.5, 1)}
    [row] = build_figure(open_context(), "best_cuts", **choices).rows.itertuples()
    assert row.best_cost == row.cost < 100 and row.best_label == "several thresholds"


def test_least_cost_threshold_ignores_the_held_out_real_source(db, open_context):
    shifts = {"real1": -4, "real2": 9, "a": 4}
    store_simulated_study(db, [SimulatedModel("d", "a", ["a"], shifts, ["real1"])], valid=60)
    view = ThresholdView(open_context(), MODEL, "clean", ("cost", (0.05, 1)))
    assert abs(view.median_logit) < 2


@pytest.mark.parametrize("tab", TABS)
def test_every_tab_renders_in_the_least_cost_mode(db, tab):
    store_leave_one_out_study(db, valid=60, conditions=("clean", "jpeg:75"))
    app = assert_page_renders("thresholds", thresholds=tab, by="cost", base_rate="30")
    assert not app.info and "least-cost threshold" in get_page_text(app)


def test_typed_threshold_gives_the_numbers_of_a_direct_query(db):
    shifts = {"real": -1, "a": 2, ("a", "jpeg:75"): -1}
    model = SimulatedModel("d", "a", ["a"], shifts)
    store_simulated_study(db, [model], conditions=("clean", "jpeg:75"))
    app = assert_page_renders("thresholds", condition="jpeg:75", thresholds="counts")
    app.number_input(key="choice:threshold").set_value(0.1).run()
    expected = compute_reference_metrics("jpeg:75", np.log(1 / 9)).iloc[0]
    text = get_page_text(app)
    assert f"TPR {expected['tpr']:.1%}" in text and f"FPR {expected['fpr']:.1%}" in text
    assert app.dataframe[0].value["fake_recall"][0] == pytest.approx(expected["tpr"])


def test_pooled_precision_follows_bayes_rule_inside_its_interval(db, open_context):
    store_leave_one_out_study(db)
    logits = load_held_out_logits()
    tpr, fpr = (
        np.mean([logits[name] >= 0 for name in pair]) for pair in ("ab", ("real1", "real2"))
    )
    series = ("d", None, None, "unseen")
    rows = build_figure(open_context(), "precision_by_base_rate", model=series, base_rate=0.02).data
    row = rows.set_index("base_rate").loc[0.02]
    assert row["precision"] == pytest.approx(0.02 * tpr / (0.02 * tpr + 0.98 * fpr))
    assert 0 < row["precision_low"] < row["precision"] < row["precision_high"] < 1


def test_precision_without_false_positives_is_labelled_with_its_lower_bound(db, open_context):
    model = SimulatedModel("d", "a", ["a"], {"real": -6, "a": -2.2, "b": 9})
    store_simulated_study(db, [model], n=500)
    assert compute_reference_metrics()["fpr"].max() == 0
    rows = build_figure(open_context(), "right_flags", base_rate=0.05).data
    assert rows["label"].tolist()[1] == "over 87%"
    assert rows["right"].tolist() == [1, 1] and rows["right_low"].iloc[0] < 0.2


def test_unreachable_target_fpr_names_the_required_image_count(db, open_context):
    store_simulated_study(db, [SimulatedModel("d", "a", ["a"], {"real": -6, "a": 2})], valid=30)
    view = ThresholdView(open_context(), MODEL, "clean", ("false-alarms", 0.01))
    assert "needs 99 independent real images; it was set on 30" in summarize_threshold(view)[1][-1]


def test_flagging_nothing_is_stated_and_has_a_point_file(db, open_context):
    store_simulated_study(db, [SimulatedModel("d", "a", ["a"], {"real": 1, "a": -3})], valid=100)
    context, rule = open_context(), ("cost", (0.01, 1))
    view = ThresholdView(context, MODEL, "clean", rule)
    assert summarize_threshold(view)[0].endswith("cheapest to flag nothing.")
    table = build_figure(context, "best_cuts", rule=rule, stakes=(0.01, 1))
    assert table.rows["best_label"].tolist() == ["flag nothing"]
    assert build_operating_point(view).logit > 1e6
    json.dumps(build_live_chart(view).spec, allow_nan=False)


def test_least_cost_without_validation_scores_names_the_cause(db, open_context):
    store_simulated_study(db, [SimulatedModel("d", "a", ["a"], {"real": -1, "a": 1})])
    with pytest.raises(NoDataError, match="validation scores"):
        build_figure(open_context(), "flagged", rule=("cost", (0.05, 10)))


def test_without_validation_images_the_fpr_is_cross_fitted(db, open_context):
    model = SimulatedModel("d", "unknown", None, {"real1": -3, "real2": 0, "a": 2})
    store_simulated_study(db, [model], n=200)
    context = open_context()
    logits = pipeline.query("FROM scores ORDER BY position").groupby("source")["logit"]
    reals, folds = logits.get_group("real2").to_numpy(), np.arange(200) % 10
    # Of the 180 other images 8 may be flagged, as 9 / 181 is within 5%; of all 200, 9 may.
    flags = [x > np.sort(reals[folds != fold])[-9] for x, fold in zip(reals, folds, strict=True)]
    tpr = (logits.get_group("a") > np.sort(reals)[-10]).mean()
    view = ThresholdView(context, ("d", "unknown", 0), "clean", ("false-alarms", 0.05, ["real2"]))
    actual = view.compute_source_rates().set_index("source")["rate"]
    assert actual[["real2", "a"]].tolist() == pytest.approx([np.mean(flags), tpr])
    point = build_operating_point(view)
    assert (point.photos, point.caught["a"].rate) == (200, pytest.approx(tpr))
    assert (reals.astype(float) >= point.logit).sum() == 9
    default = rates.fit_model_threshold(context.results, "s/d/unknown", rates.FprTarget(0.05))
    assert default.fit.real_count == 400


def test_point_file_of_every_mode_sets_the_threshold_of_score(db, open_context):
    directory = write_real_and_fake("set", 80)
    pipeline.run(directory, detectors=["spectral"])
    context, series = open_context("set"), SeriesKey("spectral", None, None, "seen")
    logits = pipeline.score(directory, model=context.models["model"].item())["logit"]
    logit = float(logits.quantile(0.2))
    rules = [("probability", 0.6), ("false-alarms", 0.2), ("cost", (0.3, 2)), ("file", logit)]
    for rule in rules:
        view = ThresholdView(context, series, "clean", rule)
        Path("point.json").write_text(build_operating_point(view).to_json())
        flagged = pipeline.score(directory, at="point.json")["flagged"]
        assert flagged.tolist() == (logits >= view.median_logit).tolist(), rule
        assert 0 < flagged.sum() < len(flagged), rule


def test_point_file_of_a_leave_one_out_detector_is_for_its_full_model(db, open_context):
    store_leave_one_out_study(db)
    point = build_operating_point(make_default_view(open_context(), "d"))
    assert point.model.startswith("s/d/all") and "but" not in point.model
    assert "real sources in training" in point.describe_fpr()


def test_page_says_that_a_model_without_weights_cannot_score(db):
    store_simulated_study(db, [SimulatedModel("d", "unknown", None, {"real": -1, "a": 1})])
    app = assert_page_renders("thresholds")
    assert not app.warning
    app.session_state["point-download"] = True
    [warning] = app.run().warning
    assert "no weights" in warning.value


def test_charts_of_many_sources_draw_the_worst_and_export_all(db, open_context):
    shifts = {f"g{index}": index / 3 - 2 for index in range(30)}
    shifts |= {f"real{index}": -index / 3 for index in range(30)}
    store_simulated_study(db, [SimulatedModel("d", "a", None, shifts)], n=40)
    context = open_context()
    for name, choices, source_count in (
        ("flagged", {}, 60),
        ("all_scores", {}, 60),
        ("right_flags", {"base_rate": 0.05}, 30),
        ("price", {"stakes": (0.05, 10)}, 30),
    ):
        figure = build_figure(context, name, **choices)
        drawn = set(next(iter(figure.frames.values()))["source"])
        assert "g0" in drawn and "g29" not in drawn and len(drawn) == 16, name
        assert figure.data["source"].nunique() == source_count, name


def test_one_outlier_does_not_stretch_the_score_axis(db, open_context):
    logits = np.r_[np.linspace(-3, 1, 50), np.linspace(0, 3, 49), 5000]
    rows = pd.DataFrame({"label": ["real"] * 50 + ["fake"] * 50, "logit": logits})
    rows.rename_axis("path").to_csv("s.csv")
    pipeline.import_scores("s.csv")
    view = queries.ModelView("s", "s/s/unknown", "clean")
    bins = histograms.compute_histograms(open_context().results, view, ["real", "fake"])
    assert (bins["stop"].max(), bins["n"].sum(), bins["beyond"].sum()) == (3, 100, 1)


@pytest.mark.parametrize(("source", "rate"), [("real", "FPR 0.0%"), ("a", "TPR 0.0%")])
def test_study_with_one_class_shows_that_classs_rate(db, source, rate):
    store_simulated_study(db, [SimulatedModel("d", "unknown", None, {source: -9})])
    for tab in TABS:
        assert rate in get_page_text(assert_page_renders("thresholds", thresholds=tab))
