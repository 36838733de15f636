"""The editor of display names, order and colours, on the Report page."""

from typing import Any

import pandas as pd
import streamlit as st

from gengap.dashboard.figures.context import Context
from gengap.dashboard.styling.display_style import NO_STYLE, DisplayStyle, load_style, parse_style
from gengap.dashboard.ui import display, pin_store
from gengap.pipeline.common.errors import GengapError
from gengap.pipeline.stats.aggregation import UNKNOWN

_COLUMN_CONFIG: dict[str, Any] = {
    "type": "Type",
    "name": "Stored name",
    "display_name": st.column_config.TextColumn("Display name", width="large", max_chars=500),
    "position": st.column_config.NumberColumn(
        "Position", min_value=1, step=1, help="Rankings keep their own order."
    ),
    "colour": st.column_config.TextColumn("Colour", help="Such as #0072B2 or teal"),
}


def tabulate_style(context: Context, style: DisplayStyle) -> pd.DataFrame:
    """Return one row for each name in the study."""
    sources = context.sources
    names_by_type = {
        "Detector": context.models["detector"],
        "Generator": sources["source"][~sources["is_real"]],
        "Real source": sources["source"][sources["is_real"]],
        "Condition": context.conditions,
        "Generator family": sources["kind"][~sources["is_real"]].dropna(),
        "Training set": [name for name in context.models["trained_on"] if name != UNKNOWN],
    }
    pairs = [(kind, name) for kind, names in names_by_type.items() for name in names]
    rows = pd.DataFrame(pairs, columns=["type", "name"]).drop_duplicates("name", ignore_index=True)
    positions = {name: position for position, name in enumerate(style.order, 1)}
    return rows.assign(
        display_name=[style.names.get(name, "") for name in rows["name"]],
        position=pd.Series([positions.get(name) for name in rows["name"]], dtype=float),
        colour=[style.colours.get(name, "") for name in rows["name"]],
    )


def apply_row_edits(style: DisplayStyle, edits: dict[str, dict[str, Any]]) -> DisplayStyle:
    """Return `style` with `edits`, which maps stored names to changed cells. Blank cells reset."""
    values = style.model_dump()
    for name, cells in edits.items():
        for column, table in (("display_name", "names"), ("colour", "colours")):
            if text := (cells.get(column) or "").strip():
                values[table][name] = text
            elif column in cells:
                values[table].pop(name, None)
    moved = {name: cells["position"] for name, cells in edits.items() if "position" in cells}
    values["order"] = [name for name in values["order"] if name not in moved]
    for position, name in sorted((position, name) for name, position in moved.items() if position):
        values["order"].insert(int(position) - 1, name)
    return load_style(values)


def render_style_editor(context: Context) -> None:
    store, state = pin_store.get_pin_store(), st.session_state
    # A new key after each change clears the editor's own record of edits.
    editor_key = f"style-editor-{state.get('style_edit_count', 0)}"
    rows = tabulate_style(context, store.style)

    def update_style(source: str) -> None:
        state["style_edit_count"] = state.get("style_edit_count", 0) + 1
        try:
            if source == "editor":
                edits = state[editor_key]["edited_rows"]
                store.style = apply_row_edits(
                    store.style, {rows["name"][int(index)]: cells for index, cells in edits.items()}
                )
            elif source == "reset":
                store.style = NO_STYLE
            elif file := state["style_file"]:
                store.style = parse_style(file.getvalue(), file.name)
        except GengapError as error:
            state["style_error"] = str(error)

    if error := state.pop("style_error", None):
        st.warning(display.escape_markdown(error))
    st.data_editor(
        rows,
        key=editor_key,
        column_config=_COLUMN_CONFIG,
        disabled=["type", "name"],
        hide_index=True,
        placeholder="",
        on_change=update_style,
        args=["editor"],
    )
    with st.container(horizontal=True):
        is_empty = store.style.is_empty
        st.download_button(
            "Save the style",
            store.style.to_toml(),
            "style.toml",
            type="primary",
            on_click="ignore",
            disabled=is_empty,
        )
        st.button("Reset the style", on_click=update_style, args=["reset"], disabled=is_empty)
    st.caption(
        "The style applies to every page and download in this browser. Save it, and pass "
        "`--style style.toml` to `gengap dashboard` or `gengap export`."
    )
    st.file_uploader(
        "Open a saved style",
        "toml",
        key="style_file",
        on_change=update_style,
        args=["file"],
        max_upload_size=1,
        width=520,
    )
