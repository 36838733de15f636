"""The Robustness page, checked against rates that are counted from `scores`."""

import pytest

from gengap.dashboard.figures import robustness
from gengap.dashboard.figures.filters import Filters
from tests.helpers.contexts import open_context
from tests.helpers.pages import assert_page_renders, get_page_text
from tests.helpers.scored_studies import (
    SimulatedModel,
    compute_reference_metrics,
    store_simulated_study,
)

JPEG = "JPEG quality"


def compute_reference_rate(detector, condition, rate, **options):
    cells = compute_reference_metrics(condition, **options)
    return cells[rate][cells["detector"] == detector].mean()  # the generators are equally large


def test_the_mildest_degradation_is_named_and_a_rising_fpr_counts(db):
    shifts = {"real": -1.5, "a": 6}
    drifting = shifts | {("real", "jpeg95"): -0.5, ("real", "jpeg50"): 1}
    models = [
        SimulatedModel("drifting", "a", ["a"], drifting),
        SimulatedModel("steady", "a", ["a"], shifts),
    ]
    store_simulated_study(db, models, n=400, conditions=("clean", "jpeg50", "jpeg95", "jpeg99"))
    with open_context(db) as context:
        table = robustness.build_degradation_table(context, JPEG).rows.set_index("detector")
        sentence, badges = robustness.summarize_robustness(context, JPEG)
        strict = Filters(threshold=0.8)
        lines = robustness.build_training_set_figure(context, "a", JPEG, "fpr", strict).data
        # The family under which earlier selections stored these conditions.
        assert (
            len(robustness.build_source_auc_figure(context, "steady", "a", "Other conditions").data)
            == 4
        )
    assert table["degrades_at"].to_dict() == {"steady": "none", "drifting": "jpeg95"}
    assert table.loc["drifting", ["baseline_fpr", "fpr"]].tolist() == pytest.approx(
        [compute_reference_rate("drifting", name, "fpr") for name in ("clean", "jpeg50")]
    )
    assert sentence.startswith("steady has the best worst case of 2") and "threshold 0.5" in badges
    lines = lines.query("detector == 'drifting'").set_index("condition")
    assert lines.index.tolist() == ["clean", "jpeg99", "jpeg95", "jpeg50"]
    expected = compute_reference_rate("drifting", "jpeg95", "fpr", threshold=1.3862944)
    assert lines.loc["jpeg95", "fpr"] == pytest.approx(expected)


def test_one_weak_generator_does_not_decide_the_verdict(db):
    shifts = {"real": -4, "a": 6, "b": 6, "c": 6, "weak": -1, ("weak", "jpeg:50"): -1.6}
    model = SimulatedModel("d", "unknown", None, shifts)
    store_simulated_study(db, [model], n=400, conditions=("clean", "jpeg:50"))
    with open_context(db) as context:
        table = robustness.build_degradation_table(context, JPEG).rows
    assert table["degrades_at"].tolist() == ["none"]
    before, after = (compute_reference_rate("d", name, "tpr") for name in ("clean", "jpeg:50"))
    assert f"TPR goes from {before:.1%} to {after:.1%}" in get_page_text(
        assert_page_renders("robustness")
    )


def test_lines_mix_neither_exposures_nor_sets_of_generators(db):
    shifts = {"real": -4, "a": 6, "b": -6, "partial": 6, ("partial", "jpeg:50"): None}
    store_simulated_study(
        db, [SimulatedModel("d", "a", ["a"], shifts)], conditions=("clean", "jpeg:50")
    )
    with open_context(db) as context:
        seen = robustness.build_robustness_figure(context, JPEG).data
        unseen = robustness.build_robustness_figure(
            context, JPEG, filters=Filters(exposure="unseen")
        ).data
    assert seen["tpr"].tolist() == [1, 1] and unseen["tpr"].tolist() == [0, 0]
    for view in ("auc", "sources"):
        assert len(assert_page_renders("robustness", lines=view).get("vega_lite_chart")) >= 2
