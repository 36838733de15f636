"""Keeps every choice in the URL, the defaults too.

Streamlit's own binding leaves defaults out. Ours depend on the data, so after another run such a
URL would open another study or another cell.
"""

from collections.abc import Callable
from typing import Any

import streamlit as st

QueryValues = list[str]


def read_url(page: str) -> None:
    """Apply a URL that this session did not write: a link, or the browser's history."""
    state = st.session_state
    query = {key: st.query_params.get_all(key) for key in st.query_params}
    has_changed_page = page != state.get("page")
    # A widget event can arrive with the URL from before the last run, which is not a link.
    is_widget_event = state.pop("is_widget_event", False)
    state["link_values"] = {}
    if has_changed_page or not (is_widget_event or query == state.get("url_values")):
        state["link_values"] = query
        # Navigation within the dashboard keeps the choices. Any other URL is a complete view.
        is_navigation = has_changed_page and query.keys() <= {"study"}
        previous = state.get("requested_values", {}) if is_navigation else {}
        state["requested_values"] = previous | query
    state["page"], state["url_values"] = page, query
    state["rendered_values"], state["unavailable_values"] = {}, {}


def describe_unavailable_values() -> str:
    """Return a warning about the values of a link that the page does not offer, or ""."""
    unavailable = st.session_state["unavailable_values"]
    listed = "; ".join(f"{key} = {', '.join(values)}" for key, values in unavailable.items())
    return listed and f"This is not the link's view. The database does not offer {listed} here."


def write_url() -> None:
    state = st.session_state
    state.pop("is_widget_event", None)
    if state["rendered_values"] != state["url_values"]:
        st.query_params.from_dict(state["rendered_values"])
        state["url_values"] = state["rendered_values"]


def get_requested_values(key: str) -> QueryValues:
    """Return what the URL or the user asked for, before a widget has validated it."""
    return st.session_state["requested_values"].get(key, [])


def persist_values(**choices: object) -> None:
    """Keep these choices across pages, wherever they are offered."""
    requested = {key: _to_query_values(value) for key, value in choices.items()}
    st.session_state["requested_values"].update(requested)


def reset_value(key: str) -> None:
    """Restore the default, unless the link that is being opened names a value."""
    if key not in st.session_state["link_values"]:
        st.session_state["requested_values"].pop(key, None)


def select_values(**choices: object) -> None:
    """Set choices from a widget's callback, as if the user had made them."""
    persist_values(**choices)
    st.session_state["is_widget_event"] = True


def bind_value(key: str, default: Any, parse: Callable[[QueryValues], Any]) -> Any:
    """Return a value that is kept in the URL without a widget, such as a selected cell.

    `parse` raises LookupError or ValueError for an invalid value, which gives `default`.
    """
    value = _parse_requested(key, default, parse)
    _record_rendered(key, value, default)
    return value


def bind_widget(
    widget: Callable[..., Any], key: str, default: Any, parse: Callable[[QueryValues], Any]
) -> Any:
    """Render a widget whose value is kept in the URL. `parse` is that of `bind_value`."""
    state, widget_key = st.session_state, f"choice:{key}"
    # Set in every run: a browser never receives a value set in a run that an event interrupted.
    state[widget_key] = _parse_requested(key, default, parse)
    value = widget(key=widget_key, on_change=lambda: select_values(**{key: state[widget_key]}))
    _record_rendered(key, value, default)
    return value


def _parse_requested(key: str, default: Any, parse: Callable[[QueryValues], Any]) -> Any:
    state = st.session_state
    link_values = [text for text in state["link_values"].get(key, ()) if text]
    try:
        value = parse(state["requested_values"][key])
        unavailable = [
            text for text in link_values if isinstance(value, list) and text not in value
        ]
    except LookupError, ValueError:
        value, unavailable = default, link_values
    if unavailable:
        state["unavailable_values"][key] = unavailable
    return value


def _record_rendered(key: str, value: Any, default: Any) -> None:
    if value is not None and (value != [] or default):
        st.session_state["rendered_values"][key] = _to_query_values(value)


def _to_query_values(value: object) -> QueryValues:
    if isinstance(value, list | tuple):
        return [str(part) for part in value] or [""]
    return [str(value)]
