"""Renders a built figure or table on the page, in the user's style, with its Export button."""

import html
from typing import Any

import numpy as np
import pandas as pd
import streamlit as st
from streamlit.dataframe_util import convert_anything_to_arrow_bytes

from gengap.dashboard.charts.figure_types import Figure, Spec, Table
from gengap.dashboard.exporting.selection import Pin
from gengap.dashboard.exporting.table_cells import Cell, PrintedTable, Value
from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.registry import FigureRequest, Output
from gengap.dashboard.styling import edited_output
from gengap.dashboard.styling.layout import Layout
from gengap.dashboard.ui import export_dialog, pin_store

_BOLD_CHARACTER_WIDTH, _CELL_PADDING = 6, 24  # pixels
_MAX_UNSCROLLED_ROW_COUNT = 24
_NARROW_WINDOW_WIDTH = 960  # pixels available to a chart


def render_output(
    output: Output, request: FigureRequest | None = None, **chart_options: Any
) -> None:
    """Render `output`, whose names are stored names. Without its `request` it cannot be pinned."""
    is_wide = isinstance(output, Table) or output.stretches
    st.session_state["exports"] += 1
    number = st.session_state["exports"]
    container_options: dict[str, Any] = (
        {"horizontal_alignment": "right"}
        if is_wide
        else {"width": "content", "key": f"fixed-{number}"}
    )
    pin = Pin.from_request(request) if request else None
    edited = _apply_page_edits(output, pin)
    with st.container(gap=None, **container_options):
        if "screen" not in edited.prepared:
            edited.prepared["screen"] = (
                _prepare_table(edited) if isinstance(edited, Table) else _prepare_spec(edited)
            )
        if isinstance(edited, Table):
            st.dataframe(**edited.prepared["screen"], hide_index=True, placeholder="n/a")
        else:
            # As page text a title wraps. Within the chart it would shrink the plot.
            title, subtitle = map(html.escape, (edited.title, edited.subtitle))
            st.html(f'<p class="heading"><strong>{title}</strong><small>{subtitle}</small></p>')
            st.vega_lite_chart(
                spec=edited.prepared["screen"],
                width="stretch" if is_wide else "content",
                **chart_options,
            )
        if st.button("Export", f"export-{number}", type="tertiary", icon=":material/ios_share:"):
            export_dialog.open_export_dialog(output, pin)


def _apply_page_edits(output: Output, pin: Pin | None) -> Output:
    """Apply the style and the pin's layout. The latest result is cached on `output`."""
    style, layout = pin_store.get_pin_store().style, pin.layout if pin else Layout()
    if style.is_empty and layout == Layout():
        return output
    cached_key, edited = output.prepared.get("edited", (None, output))
    if cached_key != (key := (style.model_dump_json(), layout)):
        if pin:
            style = edited_output.resolve_style(
                style, Context(st.session_state["context"].results, pin.study)
            )
        edited = edited_output.apply_edits(
            output, layout, style, pin.exhibit if pin else "", is_clickable=True
        )
        output.prepared["edited"] = key, edited
    return edited


def _prepare_spec(figure: Figure) -> Spec:
    datasets = {
        name: convert_anything_to_arrow_bytes(frame.reset_index(drop=True))
        for name, frame in figure.frames.items()
    }
    return figure.build_spec(_NARROW_WINDOW_WIDTH, on_screen=True) | {"datasets": datasets}


def _prepare_table(table: Table) -> dict[str, Any]:
    """Return the arguments of `st.dataframe`. Numeric columns stay numeric, so that they sort."""
    printed = PrintedTable.from_table(table)
    data: dict[str, Any] = {}
    config: dict[str, Any] = {}
    annotated_cells: dict[str, list[Cell]] = {}
    for index, key in enumerate(printed.keys):
        column, cells = table.shown[key], [row[index] for row in printed.rows]
        if not column.format:
            data[key] = table.rows[key].tolist()
            config[key] = st.column_config.Column(
                column.label, pinned=index < printed.key_column_count
            )
            continue
        data[key], number_format = table.rows[key].to_numpy(float, na_value=np.nan), None
        if any(cell != Cell((Value(cell.values[0].text),)) for cell in cells):
            annotated_cells[key] = cells
        elif "," in column.format:
            data[key], number_format = data[key].round(), "localized"
        elif column.format.endswith("%"):
            data[key], number_format = 100 * data[key], f"%{column.format[:-1]}f%%"
        else:
            number_format = f"%{column.format}"
        width = None
        if any(cell.interval and cell.values[0].is_best for cell in cells):
            # Streamlit sizes a column for regular text, which would clip the bold cell.
            texts = [column.label, *(f"{cell.format_text()} ({cell.interval})" for cell in cells)]
            width = _BOLD_CHARACTER_WIDTH * max(map(len, texts)) + _CELL_PADDING
        config[key] = st.column_config.NumberColumn(column.label, width=width, format=number_format)
    frame = pd.DataFrame(data)
    return {
        "data": _create_styler(frame, annotated_cells) if annotated_cells else frame,
        "column_config": config,
        "height": "content" if len(table.rows) <= _MAX_UNSCROLLED_ROW_COUNT else 420,
    }


def _create_styler(frame: pd.DataFrame, annotated_cells: dict[str, list[Cell]]) -> Any:
    """Return a Styler that displays `annotated_cells` in place of the values, the best in bold."""
    styler, css = frame.style.format(na_rep="n/a"), pd.DataFrame("", frame.index, frame.columns)
    for key, cells in annotated_cells.items():
        texts = [cell.format_text() + (cell.interval and f" ({cell.interval})") for cell in cells]
        texts_by_value = dict(zip(frame[key], texts, strict=True))
        styler.format(texts_by_value.get, subset=[key], na_rep="n/a")
        for row, (value, text) in enumerate(zip(frame[key], texts, strict=True)):
            if texts_by_value.get(value, text) != text:  # an equal value has another interval
                styler.format({value: text}.get, subset=(row, key))
        css[key] = ["font-weight: bold" if cell.values[0].is_best else "" for cell in cells]
    return styler.apply(lambda _: css, axis=None)
