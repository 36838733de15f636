"""Compare: the curves of several detectors, the table of methods, and paired tests."""

from typing import Any

import streamlit as st

from gengap.dashboard.charts.style import METRICS
from gengap.dashboard.figures import compare, methods_table, overview, paired, training_effects
from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.filters import Filters
from gengap.dashboard.figures.registry import require_rows
from gengap.dashboard.ui import controls, display, filter_bar, url_state
from gengap.pipeline.stats.aggregation import UNKNOWN
from gengap.pipeline.store import training_sets
from gengap.pipeline.store.methods_table import HELD_OUT

EXPLANATIONS = {
    "Curves": "Each is pooled over the test images that all compared detectors scored, as on "
    "Overview, and averaged over seeds. At most eight are drawn; choose others under Filters.",
    "Seen and unseen": "Whether a generator was in the model's training set. The two are never "
    "averaged together.",
    "Table of methods": "Accuracy and average precision, or balanced accuracy and AUC if the "
    "classes differ in size by over 10%. A mean gives each generator equal weight, and each model "
    "scores its own real images, so it can differ from a pooled value. Bold marks the best value "
    "where all rows take the same test.",
    "Paired test": "DeLong's test on the images that both sides scored, allowing for groups of "
    "images and for seeds. Holm's adjustment applies to p-values, not to intervals.",
}
ORDERS = {"auc": "Pooled AUC", "worst": "Worst AUC", "caught": "TPR"}
NOVELTIES = {
    "generator": "Unseen generators",
    "kind": "Unseen generator families",
    "any": "Seen and unseen",
}
TRAINING_SET_SIZES = {"any": "Any set", "one": "One generator", "several": "Several generators"}
ALL_MODELS = "(all)"


def render_methods_table(context: Context, condition: str, filters: Filters) -> None:
    cells = require_rows(training_sets.get_ranked_cells(context.results, context.study, condition))
    labels = context.training_set_labels
    options = {ALL_MODELS: "Every training set"}
    if not cells["seen"].fillna(True).all():
        options[HELD_OUT] = methods_table.HELD_OUT_LABEL
    options |= {name: labels[name] for name in cells["trained_on"].unique()}
    choices: dict[str, Any] = {"condition": condition, "filters": filters}
    with controls.make_control_row():
        trained_on = ALL_MODELS
        if set(options) != {ALL_MODELS, UNKNOWN} or url_state.get_requested_values("table") == [
            UNKNOWN
        ]:
            trained_on = controls.select_one("Training set", options, "table")
        titles = {name: metric.title for name, metric in METRICS.items()}
        if metrics := controls.select_many(
            "Metrics", titles, "metrics", placeholder="Automatic", width=400
        ):
            choices["metrics"] = metrics
    if trained_on != HELD_OUT:
        choices |= {"all_models": True} if trained_on == ALL_MODELS else {"trained_on": trained_on}
    display.render_captioned_figure("methods_table", **choices)


def select_side(context: Context, label: str, key: str, default: paired.Side) -> paired.Side:
    sides = paired.list_sides(context)
    labels = {value: paired.describe_side(context, side) for value, side in sides.items()}
    default_value = "/".join([context.study, *map(str, default)])
    return sides[controls.select_one(label, labels, key, default_value, width=300)]


def render_paired_test(
    context: Context, default_pair: dict[str, Any], condition: str, filters: Filters
) -> None:
    with controls.make_control_row():
        first, second = (
            select_side(context, key.capitalize(), key, default_pair[key])
            for key in ("first", "second")
        )
        novelty = controls.select_one("Tested on", NOVELTIES, "novelty", default_pair["novelty"])
    if filters.exposure == "seen" or not paired.compare_sides(
        context, first, second, condition, novelty, filters
    ):
        novelty = "any"
    choices = {"first": first, "second": second, "condition": condition, "novelty": novelty}
    summary = paired.summarize_comparison(context, first, second, condition, novelty, filters)
    st.markdown(display.escape_markdown(summary))
    display.render_figure("difference", **choices, filters=filters)
    if (expander := st.expander("Table", on_change="rerun")).open:
        with expander:
            display.render_captioned_figure("paired_test", **choices, filters=filters)


def render_ranking(context: Context, condition: str, filters: Filters) -> None:
    with controls.make_control_row():
        novelty = controls.select_one("Tested on", NOVELTIES, "novelty", "any")
        sets = controls.select_one("Trained on", TRAINING_SET_SIZES, "sets")
        order = controls.select_one("Rank by", ORDERS, "rank")
    # Without `target`, the figures use the filter bar's operating point.
    choices = {
        "condition": condition,
        "novelty": novelty,
        "sets": sets,
        "by": order,
        "target": None,
    }
    compare.Ranking(context, condition, novelty, sets, order, filters).compute_rows()
    display.render_figure_grid(
        display.make_request(name, **choices, filters=filters) for name in ("ranking", "caught")
    )
    display.render_captioned_figure("leaders", **choices, filters=filters)


def render_training_effects(context: Context, condition: str) -> None:
    requests = [
        display.make_request("augmentation", detector=detector)
        for detector in training_effects.list_augmented_detectors(context)
    ]
    if training_effects.has_mixed_training_set_sizes(context):
        requests.append(display.make_request("variety", condition=condition))
    display.render_caption("These charts cover the whole study; the filters do not apply.")
    display.render_figure_grid(requests)


context = controls.get_context()
answer = display.render_title("How do the detectors compare?", EXPLANATIONS)
scored_cells = require_rows(context.cells.dropna(subset="auc"), compare.NO_AUC_MESSAGE)
if url_state.get_requested_values("target") and not url_state.get_requested_values("by"):
    url_state.persist_values(by="false-alarms")
with controls.make_control_row():
    condition = controls.select_condition(scored_cells["condition"])
    filters = filter_bar.render_filter_bar(context)
    fpr_axis = controls.select_view({"linear": "Linear FPR", "log": "Log FPR"}, "fpr_axis")
answer.render(*overview.summarize_leader(context, condition, filters))
axis_choice = {"log_fpr": True} if fpr_axis == "log" else {}
display.render_figure_grid(
    [
        display.make_request("roc_curves", condition=condition, **axis_choice, filters=filters),
        display.make_request("precision_recall_curves", condition=condition, filters=filters),
    ]
)

default_pair = next(paired.list_default_pairs(context), None)
views = {"methods": "Table of methods"}
if default_pair:
    views |= {"paired": "Paired test", "ablation": "Ablation"}
views["ranking"] = "Ranking"
if training_effects.list_augmented_detectors(
    context
) or training_effects.has_mixed_training_set_sizes(context):
    views["training"] = "Augmentation and variety"
view = controls.select_view(views, "comparison")
with display.open_section():
    if view == "methods":
        render_methods_table(context, condition, filters)
    elif view == "ranking":
        render_ranking(context, condition, filters)
    elif view == "training":
        render_training_effects(context, condition)
    elif view == "paired" and default_pair:
        render_paired_test(context, default_pair, condition, filters)
    elif default_pair:
        baseline = select_side(context, "Baseline", "baseline", default_pair["first"])
        display.render_captioned_figure(
            "ablation", baseline=baseline, condition=condition, filters=filters
        )
