"""The widgets that pages share. Each keeps its value in the URL under its key."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import pandas as pd
import streamlit as st

from gengap.dashboard.charts.style import METRICS
from gengap.dashboard.figures.context import Context, ModelKey, get_model_key
from gengap.dashboard.figures.registry import require_rows
from gengap.dashboard.figures.wording import get_condition_label
from gengap.dashboard.ui import pin_store
from gengap.dashboard.ui.url_state import QueryValues, bind_widget

_STUDY_KEYS = ("study", "other")  # a study can have the name of one of its sources


def get_context() -> Context:
    return st.session_state["context"]


def make_control_row() -> Any:
    return st.container(horizontal=True, vertical_alignment="bottom", gap="xsmall")


def select_one(
    label: str,
    options: Iterable[Any],
    key: str,
    default: Any = None,
    widget: Any = st.selectbox,
    **widget_options: Any,
) -> Any:
    """Select one option. A mapping's options are its keys, displayed as its values."""
    choices = list(dict.fromkeys(options))
    _set_option_labels(options, choices, key, widget_options)
    if widget is st.selectbox:
        max_length = max(len(widget_options.get("format_func", str)(choice)) for choice in choices)
        widget_options.setdefault("width", min(300, max(110, 7 * len(label), 56 + 7 * max_length)))
    by_text = {str(choice): choice for choice in choices}
    return bind_widget(
        partial(widget, label, choices, **widget_options),
        key,
        by_text.get(str(default), choices[0]),
        lambda texts: by_text[texts[0]],
    )


def select_many(
    label: str, options: Iterable[str], key: str, default: Iterable[str] = (), **widget_options: Any
) -> list[str]:
    """Select any number of options. Typing and Enter selects every match, so avoid numbers."""
    choices = list(dict.fromkeys(options))
    _set_option_labels(options, choices, key, widget_options)

    def parse(texts: QueryValues) -> list[str]:
        known = [text for text in dict.fromkeys(texts) if text in choices]
        if not known and any(texts):
            raise KeyError(key)
        return known

    widget = partial(st.multiselect, label, choices, **widget_options)
    return bind_widget(widget, key, list(default), parse)


def _set_option_labels(
    options: Iterable[Any], choices: list[Any], key: str, widget_options: dict[str, Any]
) -> None:
    """Set `format_func` to a mapping's values, and to the display names of the user's style."""
    if isinstance(options, Mapping):
        widget_options["format_func"] = options.get
    if key not in _STUDY_KEYS and (style := pin_store.get_page_style()).names:
        format_label = widget_options.get("format_func", str)
        labels = style.rename_labels(map(format_label, choices))
        widget_options["format_func"] = lambda choice: labels[format_label(choice)]


def select_number(
    label: str,
    key: str,
    default: Any,
    limits: tuple[Any, Any, Any],
    widget: Any = st.slider,
    **widget_options: Any,
) -> Any:
    """Select a number, or a range if `default` is a pair. `limits` is (min, max, step)."""
    minimum, maximum, step = limits

    def parse(texts: QueryValues) -> Any:
        values = sorted(type(minimum)(text) for text in texts)
        if not all(minimum <= value <= maximum for value in values):
            raise ValueError(key)
        return (values[0], values[1]) if isinstance(default, tuple) else values[0]

    bound = partial(widget, label, minimum, maximum, default, step, **widget_options)
    return bind_widget(bound, key, default, parse)


def select_view(options: Mapping[str, str], key: str = "view") -> str:
    """Render tabs and return the selected key. Unlike `st.tabs`, only one view is computed."""

    def render_tabs(label: str, choices: list[str], **widget_options: Any) -> Any:
        return st.segmented_control(
            label, choices, required=True, label_visibility="collapsed", **widget_options
        )

    return select_one("View", options, key, widget=render_tabs)


def select_metric(names: Iterable[str] = METRICS, default: str | None = None) -> str:
    return select_one(
        "Metric", {name: METRICS[name].title for name in names}, "metric", default, width=160
    )


def select_condition(allowed: Iterable[str] | None = None) -> str:
    """Select a condition. A study with only one gets no widget."""
    known = get_context().conditions
    allowed_names = set(known if allowed is None else allowed) or set(known)
    labels = {name: get_condition_label(name) for name in known if name in allowed_names}
    return known[0] if len(known) == 1 else select_one("Condition", labels, "condition")


def select_training_set(models: pd.DataFrame, default: pd.Series | None = None) -> pd.DataFrame:
    """Return the rows of one detector and one training set."""
    for label, column in (("Detector", "detector"), ("Trained on", "trained_on")):
        is_training_set = column == "trained_on"
        labels = get_context().training_set_labels if is_training_set else {}
        options = {name: labels.get(name, name) for name in models[column]}
        if is_training_set and len(options) == 1:
            continue
        selected = select_one(label, options, column, None if default is None else default[column])
        models = models[models[column] == selected]
    return models


def select_seed(models: pd.DataFrame) -> ModelKey:
    """Select one of the models that differ only in their seed."""
    if len(models) > 1:
        seed = select_one("Seed", models["seed"].tolist(), "seed", width=90)
        models = models[models["seed"] == seed]
    return get_model_key(models.iloc[0])


def select_model(models: pd.DataFrame | None = None, default: pd.Series | None = None) -> ModelKey:
    candidates = get_context().models if models is None else models
    return select_seed(select_training_set(candidates, default))


def select_scored_model() -> tuple[ModelKey, str]:
    """Select a model, and a condition under which its per-image scores are stored."""
    context = get_context()
    scored = context.results.list_scored_sources(context.study).query("has_scores")["model"]
    message = "No model of this study scores test images as real or fake. `gengap run` trains some."
    model = select_model(
        require_rows(context.models[context.models["model"].isin(scored)], message)
    )
    return model, select_condition(context.list_scored_conditions(model))
