"""Thresholds: one detector's errors at a threshold that a slider moves in the browser."""

from typing import Any

import streamlit as st

from gengap.dashboard.figures import point_file, thresholds
from gengap.dashboard.figures.context import get_model_key
from gengap.dashboard.figures.threshold_view import DEFAULT_RULE, ThresholdView
from gengap.dashboard.figures.wording import get_condition_label
from gengap.dashboard.ui import (
    controls,
    display,
    filter_bar,
    image_gallery,
    threshold_controls,
    url_state,
)
from gengap.pipeline.stats.probabilities import to_probability

EXPLANATIONS = {
    "Threshold": "An image is flagged as fake if its score is at least the threshold. Drag the "
    "slider, or type a probability or a target FPR in the threshold menu. Other pages follow it.",
    "TPR and FPR": "The shares of fakes and of real images that are flagged, pooled over images.",
    "All models": "Each unseen generator and each unseen real source is scored by a model that "
    "did not train on it. Where several models or seeds scored an image, counts are their means.",
    "Target FPR": "Each model gets its own threshold, set on validation images. If there are none, "
    "each tenth of the test images is judged at the threshold that the other nine set. The "
    "TPR's interval includes the threshold's own sampling error: few real images widen it.",
    "Least cost": "The threshold with the lowest expected cost on the validation images of the "
    "model's training sources.",
    "Precision": "The share of flagged images that are fake. It depends on the base rate: the "
    "share of fakes among the images that you screen.",
}
VIEWS = {
    "precision": "Precision",
    "conditions": "Two conditions",
    "sources": "By source",
    "counts": "Counts",
    "cost": "Cost",
    "errors": "Misclassified images",
}
ERROR_TYPES: dict[thresholds.ErrorType, str] = {
    "misses": "False negatives",
    "false-alarms": "False positives",
}
ALL_SOURCES = "All sources"


def render_pooled_rates(view: ThresholdView, conditions: list[str], base_rate: float) -> None:
    display.render_figure(
        "pooled_rates",
        model=view.series,
        conditions=conditions,
        rule=view.rule,
        base_rate=base_rate,
        filters=view.filters,
    )


def get_choices(view: ThresholdView, **extra_choices: Any) -> dict[str, Any]:
    choices = {"model": view.series, "condition": view.condition, "rule": view.rule}
    return choices | {"filters": view.filters} | extra_choices


def render_precision(view: ThresholdView, base_rate: float) -> None:
    render_pooled_rates(view, [view.condition], base_rate)
    display.render_figure_grid(
        display.make_request(name, **get_choices(view, base_rate=base_rate))
        for name in ("precision_by_base_rate", "right_flags")
    )


def select_other_condition(condition: str, conditions: list[str]) -> str:
    labels = {name: get_condition_label(name) for name in conditions if name != condition}
    return controls.select_one("Compare with", labels, "other_condition", "web")


def render_two_conditions(view: ThresholdView, other: str, base_rate: float) -> None:
    render_pooled_rates(view, [view.condition, other], base_rate)
    display.render_figure_grid(
        display.make_request(
            "class_scores", **get_choices(view, condition=first, other_condition=second)
        )
        for first, second in ((view.condition, other), (other, view.condition))
    )


def render_counts(view: ThresholdView) -> None:
    display.render_captioned_figure("per_class", **get_choices(view))
    generators = view.compute_generator_metrics()["source"]
    generator = controls.select_one("Generator", generators, "tested_on")
    display.render_figure("confusion", **get_choices(view, tested_on=generator))


def render_errors(view: ThresholdView) -> None:
    errors = {name: thresholds.select_errors(view, name, None) for name in ERROR_TYPES}
    labels = {name: f"{label} ({len(errors[name]):,})" for name, label in ERROR_TYPES.items()}
    default = next((name for name in errors if len(errors[name])), None)
    with controls.make_control_row():
        error_type = controls.select_one(
            "Errors", labels, "mistakes", default, st.radio, horizontal=True
        )
        sources = [ALL_SOURCES, *sorted(set(errors[error_type]["source"]))]
        source = controls.select_one("Source", sources, "mistakes_from")
    source = None if source == ALL_SOURCES else source
    image_gallery.render_image_pages(
        display.make_request(
            "threshold_errors", **get_choices(view, error_type=error_type, source=source)
        ),
        len(thresholds.select_errors(view, error_type, source)),
    )


context = controls.get_context()
answer = display.render_title("What happens at the threshold you deploy?", EXPLANATIONS)
control_row, chart_container = controls.make_control_row(), st.container(gap=None)
with control_row:
    series = threshold_controls.select_series(context)
    default_view = ThresholdView(context, series, context.conditions[0], DEFAULT_RULE)
    deployed_model = get_model_key(point_file.get_deployed_model(default_view))
    conditions = context.list_scored_conditions(deployed_model)
    condition = controls.select_condition(conditions)
    filters = filter_bar.render_filter_bar(
        context, operating_point=False, detectors=False, exposure=False
    )
views = {key: label for key, label in VIEWS.items() if key != "conditions" or len(conditions) > 1}
tab = controls.select_view(views, "thresholds")
# The least-cost mode needs both inputs under every tab.
needs_costs = tab == "cost" or url_state.get_requested_values("by") == ["cost"]
base_rate = cost_ratio = 0.0
with controls.make_control_row():
    if tab == "conditions":
        other_condition = select_other_condition(condition, conditions)
    if needs_costs or tab in ("precision", "conditions"):
        base_rate = threshold_controls.select_base_rate()
    if needs_costs:
        cost_ratio = threshold_controls.select_cost_ratio()
with control_row:
    rule = threshold_controls.select_rule(context, (base_rate, cost_ratio))
    view = ThresholdView(context, series, condition, rule, filters)
    answer.render(*thresholds.summarize_threshold(view))
    threshold_controls.render_point_download(view)
with chart_container:
    threshold_controls.render_live_chart(view)
if rule[0] == "cost" and view.has_one_threshold:
    # Other pages have no least-cost mode, and fall back to this probability.
    url_state.persist_values(threshold=to_probability(view.median_logit))

with display.open_section():
    if tab == "precision":
        render_precision(view, base_rate)
    elif tab == "conditions":
        render_two_conditions(view, other_condition, base_rate)
    elif tab == "sources":
        display.render_figure_grid(
            display.make_request(name, **get_choices(view)) for name in ("flagged", "all_scores")
        )
        display.render_figure("source_rates", **get_choices(view))
    elif tab == "counts":
        render_counts(view)
    elif tab == "cost":
        for name in ("price", "best_cuts"):
            display.render_figure(name, **get_choices(view, stakes=(base_rate, cost_ratio)))
    else:
        render_errors(view)
