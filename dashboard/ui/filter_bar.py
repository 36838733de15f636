"""The filter bar that all result pages share. Its state lives in the URL and across pages."""

from collections.abc import Iterable
from typing import Any

import streamlit as st

from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.filters import Filters
from gengap.dashboard.figures.wording import format_percent
from gengap.dashboard.ui import controls, display, url_state
from gengap.pipeline.common.errors import GengapError
from gengap.pipeline.config.operating_point import OperatingPoint
from gengap.pipeline.store.selection import get_exposures

DEFAULT_THRESHOLD, DEFAULT_TARGET_FPR = 0.5, 0.01
OPERATING_POINT_MODES = {
    "probability": "Probability",
    "false-alarms": "Target FPR",
    "file": "point.json",
}
_EXPOSURE_OPTIONS = {"both": "Both, side by side", "unseen": "Unseen", "seen": "Seen"}
_MAX_POINT_FILE_MEGABYTES = 1
_SET_ON_HELP = (
    "A source's validation images set the threshold. If it has none, its test images do, and each "
    "tenth of them is judged at the threshold that the other nine set."
)


def render_filter_bar(
    context: Context, *, operating_point: bool = True, detectors: bool = True, exposure: bool = True
) -> Filters:
    """Render the filters as popovers. Call it inside `controls.make_control_row()`.

    A page adds its own controls, such as `controls.select_condition()`, to the same row. A page
    that shows no rate passes `operating_point=False`, and one that selects a single model passes
    `detectors=False`. One with its own seen or unseen control passes `exposure=False`.
    """
    fields = _select_subset(context, detectors, exposure)
    if operating_point:
        fields |= _select_operating_point(context)
    return Filters(**fields)


def _select_subset(
    context: Context, has_detector_filter: bool, has_exposure_filter: bool
) -> dict[str, Any]:
    fakes, reals = (context.sources.query(query) for query in ("not is_real", "is_real"))
    families = fakes["kind"].dropna() if fakes["kind"].nunique() < len(fakes) else []
    options = {
        "detectors": ("Detectors", context.models["detector"] if has_detector_filter else []),
        "families": ("Generator families", families),
        "generators": ("Generators", fakes["source"]),
        "real_sources": ("Real sources", reals["source"]),
    }
    options = {key: entry for key, entry in options.items() if len(set(entry[1])) > 1}
    has_exposures = has_exposure_filter and _has_seen_and_unseen(context)
    if not options and not has_exposures:
        return {}
    active_count = sum(_is_active(key, names) for key, (_, names) in options.items())
    active_count += has_exposures and _is_active("exposure", ("seen", "unseen"))
    fields: dict[str, Any] = {}
    label = f"Filters ({active_count})" if active_count else "Filters"
    with st.popover(label, icon=":material/filter_list:", key="filters"):
        for key, (title, names) in options.items():
            fields[key] = controls.select_many(title, names, key, placeholder="All", width=360)
        if has_exposures:
            exposure = controls.select_one(
                "Generators in training",
                _EXPOSURE_OPTIONS,
                "exposure",
                widget=st.radio,
                horizontal=True,
            )
            fields["exposure"] = None if exposure == "both" else exposure
    return fields


def _is_active(key: str, options: Iterable[str]) -> bool:
    return not set(url_state.get_requested_values(key)).isdisjoint(options)


def _has_seen_and_unseen(context: Context) -> bool:
    generators = set(context.sources.query("not is_real")["source"])
    exposures = {
        exposure
        for by_source in get_exposures(context.results, context.study).values()
        for source, exposure in by_source.items()
        if source in generators
    }
    return {"seen", "unseen"} <= exposures


def _select_operating_point(context: Context) -> dict[str, Any]:
    # The popover's label shows the value, which is only known once its widgets have run.
    with st.popover(get_operating_point_label(), icon=":material/tune:", key="operating-point"):
        mode = controls.select_one(
            "Set the threshold by", OPERATING_POINT_MODES, "by", widget=st.radio, horizontal=True
        )
        if mode == "probability":
            threshold = select_probability()
            is_default = threshold == DEFAULT_THRESHOLD and not context.models["threshold"].any()
            return {} if is_default else {"threshold": threshold}
        if mode == "false-alarms":
            target_fpr, real_sources = select_target_fpr(context)
            return {"false_alarms": target_fpr, "set_on": real_sources}
        return {"logit": select_point_file(context)}


def select_probability() -> float:
    return controls.select_number(
        "Flag from this probability",
        "threshold",
        DEFAULT_THRESHOLD,
        (1e-9, 1 - 1e-9, 0.01),
        st.number_input,
        format="%g",
        width=200,
    )


def select_target_fpr(context: Context) -> tuple[float, list[str]]:
    """Return the target, and the real sources that set it. None means each model's own."""
    target_fpr = controls.select_number(
        "Target FPR (0.01 is 1%)",
        "target",
        DEFAULT_TARGET_FPR,
        (0.00001, 0.5, 0.005),
        st.number_input,
        format="%g",
        width=200,
    )
    reals = context.sources.query("is_real")["source"]
    if len(reals) < 2:
        return round(target_fpr, 9), []
    return round(target_fpr, 9), controls.select_many(
        "Set on these real sources",
        reals,
        "set_on",
        placeholder="The model's own",
        help=_SET_ON_HELP,
        width=300,
    )


def select_point_file(context: Context) -> float:
    """Return the logit of an uploaded point.json. The upload also selects its model."""

    def apply_upload() -> None:
        st.session_state["point_file_error"] = ""
        if (upload := st.session_state["point_file"]) is None:
            return
        try:
            point = OperatingPoint.from_json(upload.getvalue(), upload.name)
            model = context.results.get_model(point.model)
        except GengapError as error:
            st.session_state["point_file_error"] = str(error)
            return
        url_state.select_values(
            logit=point.logit,
            study=model["study"],
            detectors=[model["detector"]],
            **model[["detector", "trained_on", "seed"]],
        )

    st.file_uploader(
        "A file from `gengap calibrate` or the Thresholds page",
        "json",
        key="point_file",
        on_change=apply_upload,
        max_upload_size=_MAX_POINT_FILE_MEGABYTES,
    )
    if error := st.session_state.get("point_file_error"):
        st.warning(display.escape_markdown(error))
    return controls.select_number(
        "Its logit", "logit", 0.0, (-1e9, 1e9, 0.1), st.number_input, format="%g", width=200
    )


def get_operating_point_label() -> str:
    def get_number(key: str, default: float) -> float:
        try:
            return float(url_state.get_requested_values(key)[0])
        except IndexError, ValueError:
            return default

    mode = url_state.get_requested_values("by")
    if mode == ["false-alarms"]:
        return f"Target FPR {format_percent(get_number('target', DEFAULT_TARGET_FPR))}"
    if mode == ["file"]:
        return f"Logit {get_number('logit', 0):.3g}"
    return f"Threshold {get_number('threshold', DEFAULT_THRESHOLD):g}"
