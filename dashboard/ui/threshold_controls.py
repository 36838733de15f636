"""The Thresholds page's controls: the series, the threshold rule, the slider and point.json."""

import math
from dataclasses import dataclass, replace
from functools import partial

import streamlit as st

from gengap.dashboard.charts.live_threshold import SELECTION_NAME, SLIDER_CSS, STEP_FIELD
from gengap.dashboard.figures import live_threshold, point_file
from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.registry import NoDataError
from gengap.dashboard.figures.threshold_view import (
    DEFAULT_COST_MODEL,
    SeriesKey,
    ThresholdRule,
    ThresholdView,
    list_exposures,
)
from gengap.dashboard.figures.wording import EXPOSURE_LABELS
from gengap.dashboard.styling.restyle import rename_live_sources
from gengap.dashboard.ui import controls, display, filter_bar, pin_store, url_state
from gengap.pipeline.store.threshold_sweep import ThresholdSweep

_ALL_MODELS = "(all)"
_MODES = filter_bar.OPERATING_POINT_MODES | {"cost": "Least cost"}
_SLIDER_STATE_KEY = "threshold_slider"


def select_series(context: Context) -> SeriesKey:
    """Select a detector, one or all of its models, and seen or unseen generators."""
    if not (detectors := live_threshold.list_scored_detectors(context)):
        raise NoDataError(
            "No model of this study scores test images as real or fake. `gengap run` trains some."
        )
    filtered = (name for name in url_state.get_requested_values("detectors") if name in detectors)
    detector = controls.select_one("Detector", detectors, "detector", next(filtered, None))
    models = context.models[context.models["detector"] == detector]
    series = SeriesKey(detector, None, None)
    if len(models) > 1:
        labels = {_ALL_MODELS: "All models"}
        labels |= {name: context.training_set_labels[name] for name in models["trained_on"]}
        trained_on = controls.select_one("Trained on", labels, "trained_on", width=150)
        if trained_on != _ALL_MODELS:
            series = SeriesKey(*controls.select_seed(models[models["trained_on"] == trained_on]))
    exposures = list_exposures(context, series)
    exposure = next(iter(exposures), None)
    if len(exposures) > 1:
        options = {name: EXPOSURE_LABELS[name] for name in exposures}
        exposure = controls.select_one("Generators", options, "exposure")
    return series._replace(exposure=exposure)


def select_base_rate() -> float:
    percent = controls.select_number(
        "Base rate: % of images that are fake",
        "base_rate",
        100 * DEFAULT_COST_MODEL.base_rate,
        (0.01, 99.0, 1.0),
        st.number_input,
        format="%g",
        width=240,
    )
    return round(percent / 100, 9)


def select_cost_ratio() -> float:
    return controls.select_number(
        "Cost of a false negative, in false positives",
        "cost",
        float(DEFAULT_COST_MODEL.cost_ratio),
        (0.01, 1e6, 1.0),
        st.number_input,
        format="%g",
        width=280,
    )


def select_rule(context: Context, cost_parameters: tuple[float, float]) -> ThresholdRule:
    """Render the filter bar's threshold popover, with the least-cost mode added."""
    is_cost_mode = url_state.get_requested_values("by") == ["cost"]
    label = _MODES["cost"] if is_cost_mode else filter_bar.get_operating_point_label()
    with st.popover(label, icon=":material/tune:", key="operating-point"):
        mode = controls.select_one(
            "Set the threshold by", _MODES, "by", widget=st.radio, horizontal=True
        )
        if mode == "probability":
            return "probability", filter_bar.select_probability()
        if mode == "file":
            return "file", filter_bar.select_point_file(context)
        if mode == "cost":
            st.caption("Set the base rate and the cost of an error below the chart.")
            return "cost", cost_parameters
        target_fpr, real_sources = filter_bar.select_target_fpr(context)
        if real_sources:
            return "false-alarms", target_fpr, real_sources
        return "false-alarms", target_fpr


@dataclass
class _SliderState:
    """The chart is rebuilt only if something other than its own slider changed the view.

    A new spec would replace the slider while the user drags it.
    """

    chart_id: int
    subject: tuple  # everything that defines the chart except the threshold
    initial_rule: ThresholdRule
    current_rule: ThresholdRule


def render_live_chart(view: ThresholdView) -> None:
    """Render the chart. A move is drawn by the browser, and then written to the URL."""
    subject = view.context.study, view.series, view.condition, view.filters
    state: _SliderState | None = st.session_state.get(_SLIDER_STATE_KEY)
    is_mounted = state and f"live-threshold-{state.chart_id}" in st.session_state
    if not (state and is_mounted and (state.subject, state.current_rule) == (subject, view.rule)):
        state = _SliderState(state.chart_id + 1 if state else 0, subject, view.rule, view.rule)
        st.session_state[_SLIDER_STATE_KEY] = state
    initial_view = (
        view if view.rule == state.initial_rule else replace(view, rule=state.initial_rule)
    )
    chart = live_threshold.build_live_chart(initial_view)
    chart_key = f"live-threshold-{state.chart_id}"
    st.html(f"<style>{SLIDER_CSS}</style>")
    with st.container(key="fixed-live-threshold"):
        st.vega_lite_chart(
            spec=rename_live_sources(chart.spec, pin_store.get_page_style()),
            width="content",
            key=chart_key,
            on_select=partial(_apply_slider, chart_key, state, chart.sweep),
        )


def _apply_slider(chart_key: str, state: _SliderState, sweep: ThresholdSweep) -> None:
    if not (points := st.session_state[chart_key]["selection"].get(SELECTION_NAME)):
        return
    step = int(points[-1][STEP_FIELD])
    rule: ThresholdRule
    if step == sweep.selected_step:
        rule = state.initial_rule
    elif math.isnan(sweep.probabilities[step]):
        rule = "file", float(sweep.logits[step])
    else:
        rule = "probability", float(sweep.probabilities[step])
    if rule != state.current_rule:
        state.current_rule = rule
        value_key = {"probability": "threshold", "file": "logit"}.get(rule[0])
        url_state.select_values(by=rule[0], **({value_key: rule[1]} if value_key else {}))


def render_point_download(view: ThresholdView) -> None:
    """Offer the point.json of the view. For a model that cannot run, say so above the button."""
    popover = st.popover(
        "point.json", icon=":material/download:", key="point-download", on_change="rerun"
    )
    if not popover.open:
        return
    with popover.container(width=420), display.open_section():
        point = point_file.build_operating_point(view)
        model = display.escape_markdown(point.model)
        if point.digest is None:
            st.warning(
                f"The database has no weights for {model}, so `gengap score --at` cannot use "
                "this file. Apply its logit to the detector's own scores."
            )
            tooltip = "The detector flags an image if its logit is at least the file's `logit`."
        else:
            tooltip = "`gengap score PATH --at point.json` flags images at this threshold."
        st.markdown(f"The file flags from logit {point.logit:.4g}, for {model}.")
        display.render_caption(point.describe_fpr())
        st.download_button(
            "Download point.json",
            point.to_json(),
            "point.json",
            "application/json",
            on_click="ignore",
            help=tooltip,
        )
