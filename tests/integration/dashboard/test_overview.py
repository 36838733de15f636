"""Overview's answer and figures, recomputed from `scores` by independent code."""

import pytest

from gengap import pipeline
from gengap.dashboard.figures import overview
from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.filters import Filters
from gengap.pipeline.store.results import Results
from tests.helpers.pages import assert_page_renders, get_page_text
from tests.helpers.scored_studies import (
    SimulatedModel,
    compute_reference_metrics,
    store_simulated_study,
)


@pytest.fixture
def open_context(db):
    """A function that opens the study `s`, once the test has stored it."""
    opened = []
    yield lambda: opened.append(Results(db)) or Context(opened[-1], "s")
    for results in opened:
        results.__exit__()


def simulate_detector(name, skill, generators="abc"):
    shifts = {"real": -1} | {generator: skill + 2 * (generator == "c") for generator in generators}
    return SimulatedModel(name, "a", ["a"], shifts | {"a": 3})


def test_the_answer_names_the_leader_on_the_unseen_generators_that_all_scored(db, open_context):
    models = [simulate_detector("poor", -0.5), simulate_detector("good", 0.5, "ab")]
    store_simulated_study(db, models)
    expected = compute_reference_metrics().query("detector == 'good' and tested_on == 'b'").iloc[0]
    sentence, badges = overview.summarize_leader(open_context())
    assert sentence == (
        f"On 1 unseen generator, good leads 2 detectors with AUC {expected['auc']:.3f}; at "
        f"threshold 0.5 it has TPR {expected['tpr']:.1%} and FPR {expected['fpr']:.1%}."
    )
    assert badges == ["real sources in training", "n = 120 fake, 120 real"]
    assert sentence in get_page_text(assert_page_renders("overview"))


def test_seen_and_unseen_are_separate_rows(db, open_context):
    store_simulated_study(db, [simulate_detector("net", 0)])
    cells = compute_reference_metrics()
    rows = overview.build_leaderboard_figure(open_context(), "clean").data.set_index("exposure")
    assert rows["auc"].to_dict() == pytest.approx(
        {"unseen": cells.query("not trained")["auc"].mean(), "seen": cells["auc"][0]}
    )


def test_another_source_of_a_training_generator_is_not_unseen(db, open_context):
    shifts = {"real": -2, "plain": 3, "noisy": -2, "nearest": 0}
    cyclegans = {name: {"generator": "cyclegan"} for name in ("plain", "noisy")}
    store_simulated_study(db, [SimulatedModel("net", "plain", ["plain"], shifts)], **cyclegans)
    auc = compute_reference_metrics().set_index("tested_on")["auc"]["nearest"]
    sentence, _ = overview.summarize_leader(open_context())
    assert sentence.startswith(f"On 1 unseen generator, net reaches AUC {auc:.3f}")
    assert pipeline.query("FROM metrics WHERE trained")["tested_on"].tolist() == ["plain"]


def test_unknown_training_data_is_not_called_unseen(db, open_context):
    store_simulated_study(db, [SimulatedModel("vendor", "unknown", None, {"real": -1, "a": 1})])
    sentence, badges = overview.summarize_leader(open_context())
    assert "unseen" not in sentence
    assert "training data unknown" in badges


def test_the_fpr_and_the_worst_real_source_come_from_the_model_that_held_it_out(db, open_context):
    shifts, reals = {"real1": -2, "real2": -2, "a": 2, "b": -1}, ["real1", "real2"]
    store_simulated_study(
        db,
        [
            SimulatedModel("net", "no-b", ["a"], shifts, reals),
            SimulatedModel("net", "no-1", ["a", "b"], shifts, ["real2"]),
            SimulatedModel("net", "no-2", ["a", "b"], shifts | {"real2": 1}, ["real1"]),
        ],
    )
    fpr = pipeline.query(
        "SELECT avg((logit >= 0)::INT) FROM scores WHERE (model, source) = ('s/net/no-2', 'real2')"
    ).iloc[0, 0]
    context = open_context()
    [worst] = overview.build_worst_sources_table(context, "clean").rows.to_dict("records")
    assert (worst["generator"], worst["real_source"]) == ("b · unseen", "real2 · unseen")
    assert worst["fpr"] == pytest.approx(fpr)
    assert overview.summarize_leader(context)[1][0] == "real sources not in training"


def test_filters_and_the_operating_point_reach_the_answer(db, open_context):
    store_simulated_study(db, [simulate_detector("net", 0)])
    expected = compute_reference_metrics(threshold=1.0).set_index("tested_on")["tpr"]["c"]
    filters = Filters(generators=["c"], logit=1.0)
    sentence, _ = overview.summarize_leader(open_context(), "clean", filters)
    assert f"at threshold 0.731 it has TPR {expected:.1%}" in sentence
    app = assert_page_renders("overview", generators="c", by="file", logit="1.0")
    assert sentence in get_page_text(app)


def test_detectors_without_common_generators_are_not_ranked(db, open_context):
    store_simulated_study(
        db,
        [
            SimulatedModel("first", "unknown", None, {"real": -1, "a": 1}),
            SimulatedModel("second", "unknown", None, {"real": -1, "b": 1}),
        ],
    )
    assert "not ranked" in overview.summarize_leader(open_context())[0]


@pytest.mark.parametrize("view", ["table", "study"])
def test_each_view_renders(stored, view):
    assert assert_page_renders("overview", overview=view).dataframe
