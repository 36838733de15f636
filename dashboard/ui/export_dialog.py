"""The dialog behind each figure and table: edit it, preview it, and download or pin it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd
import streamlit as st

from gengap.dashboard.charts.figure_types import Figure, Table
from gengap.dashboard.exporting import bundle, latex, presets
from gengap.dashboard.exporting.export_item import IMAGE_FORMATS, ExportItem, get_file_path
from gengap.dashboard.exporting.figure_files import Drawing
from gengap.dashboard.exporting.presets import MIN_FONT_SIZE, POINTS_PER_INCH, Preset
from gengap.dashboard.exporting.selection import Pin
from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.registry import Output, build_output
from gengap.dashboard.styling import edited_output, subset
from gengap.dashboard.styling.display_style import DisplayStyle
from gengap.dashboard.styling.layout import DIMENSIONS, Layout
from gengap.dashboard.ui import pin_store
from gengap.dashboard.ui.database_session import AutoClosingResults
from gengap.pipeline.common.errors import GengapError
from gengap.pipeline.common.validation import validate_settings

_PRESET_LABELS = {name: name.replace("-", " ").capitalize() for name in presets.PRESETS}
_DETAIL_LABELS = {"fit": "As much as fits", "all": "All", "values": "Values alone"}
_TEXT_LABELS = {"title": "Title", "subtitle": "Subtitle", "caption": "Caption"}
_SCREEN_DPI, _MAX_PREVIEW_WIDTH = 120, 700
_EDITS_KEY = "export_edits"  # the fields of the Layout that is being edited

ItemBuilder = Callable[[Layout], ExportItem]


def select_preset(key: str) -> str:
    """Select the preset, which is shared by all figures and the Report page."""
    store = pin_store.get_pin_store()
    st.session_state[key] = store.preset
    st.radio(
        "Size",
        list(_PRESET_LABELS),
        format_func=_PRESET_LABELS.__getitem__,
        key=key,
        on_change=lambda: setattr(store, "preset", st.session_state[key]),
        horizontal=True,
    )
    return store.preset


def open_export_dialog(output: Output, pin: Pin | None) -> None:
    """Open the dialog. `output` has stored names; `pin` is None if it is not from the database."""
    style = pin_store.get_pin_store().style
    if pin is None:

        def build_item(layout: Layout) -> ExportItem:
            return ExportItem(edited_output.apply_edits(output, layout, style), layout=layout)

        label_style = style
    else:
        results = st.session_state["context"].results
        output = build_output(results, pin)
        label_style = edited_output.resolve_style(style, Context(results, pin.study))

        def build_item(layout: Layout) -> ExportItem:
            # The dialog reruns alone, after the page has closed its connection.
            with AutoClosingResults(results.path) as reopened:
                return ExportItem.from_request(
                    reopened, pin.model_copy(update={"layout": layout}), style
                )

    st.session_state[_EDITS_KEY] = pin.layout.model_dump() if pin else Layout().model_dump()
    st.session_state["export_edited_pin"] = pin if pin in pin_store.get_pin_store().pins else None
    _render_dialog(output, build_item, label_style)


# The page reruns on dismissal, so that the Report page lists and saves a pin made in the dialog.
@st.dialog("Export", width="large", on_dismiss="rerun")
def _render_dialog(output: Output, build_item: ItemBuilder, style: DisplayStyle) -> None:
    edits = st.session_state[_EDITS_KEY]
    editor, preview = st.columns([2, 3], gap="medium")
    with editor:
        preset = presets.PRESETS[select_preset("dialog size")]
    item, drawings = None, []
    try:
        item = build_item(_parse_edits(edits, output))
        drawings = item.create_drawings(preset) if isinstance(item.output, Figure) else []
    except GengapError as error:
        preview.warning("These edits cannot be applied.")
        preview.text(str(error))
    with editor:
        _render_subset_inputs(output, style, _is_transposed(item, drawings, preset))
        _render_range_inputs(output)
        _render_text_inputs(build_item)
    if item:
        with preview:
            _render_buttons(item, preset, len(drawings))
            _render_preview(item, drawings, preset)


def _parse_edits(edits: dict[str, Any], output: Output) -> Layout:
    """An axis limit that is left empty keeps its default."""
    values = dict(edits)
    for axis, channel in subset.list_numeric_axes(output).items():
        limits = values[key := f"{axis}_range"]
        if all(limit is None for limit in limits):
            values[key] = []
        elif None in limits:
            defaults = subset.get_default_range(output, channel)
            values[key] = [
                default if limit is None else limit
                for limit, default in zip(limits, defaults, strict=True)
            ]
    return validate_settings(Layout, values, "Export")


def _is_transposed(item: ExportItem | None, drawings: list[Drawing], preset: Preset) -> bool:
    """Return whether the preview shows the stored rows as its columns."""
    if item and isinstance(item.output, Table):
        return latex.fit_table(item.printed_table, preset, item.layout.detail)[0].is_transposed
    return bool(drawings and drawings[0].part and drawings[0].part.is_transposed)


def _bind_input(widget: partial[Any], name: str, value: Any, convert: Callable[[Any], Any]) -> None:
    """Render `widget` with `value`. A change stores `convert(new value)` as the edit `name`."""
    state, key = st.session_state, f"export:{name}:{widget.args[0]}"
    state[key] = value
    widget(key=key, on_change=lambda: state[_EDITS_KEY].update({name: convert(state[key])}))


def _render_subset_inputs(output: Output, style: DisplayStyle, is_transposed: bool) -> None:
    edits, labels = st.session_state[_EDITS_KEY], subset.list_labels(output)
    titles = {"series": "Series", "rows": "Rows", "columns": "Columns"}
    if is_transposed:
        titles |= {"rows": "Columns", "columns": "Rows"}
    for dimension in DIMENSIONS:
        if len(labels.get(dimension, ())) > 1:
            display_labels = style.rename_labels(labels[dimension])
            widget = partial(
                st.multiselect,
                titles[dimension],
                labels[dimension],
                format_func=display_labels.__getitem__,
                placeholder="All",
            )
            _bind_input(widget, dimension, edits[dimension], list)
    if isinstance(output, Table) or output.grid:
        widget = partial(
            st.radio,
            "Detail",
            list(_DETAIL_LABELS),
            format_func=_DETAIL_LABELS.__getitem__,
            horizontal=True,
        )
        _bind_input(widget, "detail", edits["detail"], str)


def _render_range_inputs(output: Output) -> None:
    axes = subset.list_numeric_axes(output)
    columns = iter(st.columns(4) if axes else ())
    for axis in axes:
        limits: list[float | None] = st.session_state[_EDITS_KEY][f"{axis}_range"] or [None, None]
        for index, label in enumerate((f"{axis} from", f"{axis} to")):
            widget = partial(
                next(columns).number_input,
                label,
                value=None,
                format="%g",
                placeholder="Auto",
                help="1 is 100%" if index else None,
            )
            _bind_input(
                widget, f"{axis}_range", limits[index], partial(_replace_limit, limits, index)
            )


def _replace_limit(
    limits: list[float | None], index: int, value: float | None
) -> list[float | None]:
    return [value if position == index else limit for position, limit in enumerate(limits)]


def _render_text_inputs(build_item: ItemBuilder) -> None:
    """Each input starts with the generated text. An unchanged text is not stored as an edit."""
    edits = st.session_state[_EDITS_KEY]
    unedited = build_item(Layout(**{name: edits[name] for name in (*DIMENSIONS, "detail")}))
    if isinstance(unedited.output, Table):
        defaults = {"caption": unedited.printed_table.caption}
    else:
        subtitle = "; ".join(filter(None, (unedited.model_note, unedited.output.subtitle)))
        defaults = {
            "title": unedited.output.title,
            "subtitle": subtitle,
            "caption": unedited.output.caption,
        }
    for name, default in defaults.items():
        widget = partial(st.text_area if name == "caption" else st.text_input, _TEXT_LABELS[name])
        value = default if edits[name] is None else edits[name]
        _bind_input(widget, name, value, partial(_to_text_edit, default))
    widget = partial(st.text_input, "File name", placeholder="Automatic")
    _bind_input(widget, "file_name", edits["file_name"], str.strip)


def _to_text_edit(default: str, text: str) -> str | None:
    return None if text == default else text


def _render_preview(item: ExportItem, drawings: list[Drawing], preset: Preset) -> None:
    if isinstance(item.output, Table):
        table, description = latex.fit_table(item.printed_table, preset, item.layout.detail)
        rows = [
            [cell.format_text() + (cell.interval and f" ({cell.interval})") for cell in row]
            for row in table.rows
        ]
        config = {str(index): label for index, label in enumerate(table.labels)}
        st.dataframe(
            pd.DataFrame(rows, columns=list(config)), column_config=config, hide_index=True
        )
        st.text(table.caption)
        st.caption(description)
        return
    dpi = min(_SCREEN_DPI, _MAX_PREVIEW_WIDTH / preset.width_inches)
    with st.container(horizontal=True):
        for drawing in drawings:
            width, height = (points / POINTS_PER_INCH for points in drawing.size_points)
            min_font_size = MIN_FONT_SIZE * drawing.scale
            note = f"{width:.1f} x {height:.1f} inches; smallest text {min_font_size:.1f} points"
            st.image(drawing.encode("png"), note, round(dpi * width), output_format="PNG")
    st.text(item.output.caption)
    if len(drawings) > 1:
        st.caption(f"It is split into {len(drawings)} parts. Choose fewer rows or columns for one.")


def _render_buttons(item: ExportItem, preset: Preset, part_count: int) -> None:
    with st.container(horizontal=True, gap="xsmall"):
        for suffix, label in item.formats.items():
            _render_download(
                label, item, preset, [suffix], is_zip=part_count > 1 and suffix in IMAGE_FORMATS
            )
        _render_download("All formats", item, preset, list(item.formats), is_zip=True)
        _render_pin_button(item.pin)


def _render_download(
    label: str, item: ExportItem, preset: Preset, suffixes: list[str], *, is_zip: bool
) -> None:
    def encode_content() -> bytes:
        files = item.encode_files(preset, item.stem, suffixes)
        return bundle.create_zip(files.items()) if is_zip else files.popitem()[1]

    name = f"{item.stem}.{'zip' if is_zip else suffixes[0]}"
    st.download_button(label, encode_content, name, on_click="ignore", icon=":material/download:")


def _render_pin_button(pin: Pin | None) -> None:
    if pin is None:
        st.caption("This figure is not from the database, so it cannot be pinned.")
        return
    store, edited_pin = pin_store.get_pin_store(), st.session_state["export_edited_pin"]
    if pin in store.pins:
        st.success("Pinned. It is on the Report page.")
        return
    other_pins = {
        get_file_path(other).casefold(): other for other in store.pins if other != edited_pin
    }
    other = other_pins.get(get_file_path(pin).casefold())
    if other and pin.layout.file_name:
        st.warning("Another pin has this file name. Choose a different one to pin this too.")
        return

    def save_pin() -> None:
        store.save_pin(pin, edited_pin)
        st.session_state["export_edited_pin"] = pin if edited_pin else None

    label = "Update the pin" if edited_pin or other else "Pin to the report"
    st.button(label, type="primary", icon=":material/push_pin:", on_click=save_pin)
