"""Report: the pinned figures and tables, the style, and the generated methods section."""

from functools import partial
from pathlib import Path

import streamlit as st

from gengap.dashboard.exporting import bundle, contents, methods, presets
from gengap.dashboard.exporting.export_item import ExportItem
from gengap.dashboard.exporting.selection import Pin, Selection, parse_selection
from gengap.dashboard.figures.context import Context
from gengap.dashboard.styling import edited_output
from gengap.dashboard.styling.display_style import NO_STYLE, DisplayStyle
from gengap.dashboard.ui import (
    controls,
    display,
    export_dialog,
    output_display,
    pin_store,
    style_editor,
)
from gengap.dashboard.ui.database_session import AutoClosingResults
from gengap.pipeline.common.errors import GengapError, pluralize

EXPLANATIONS = {
    "Pins": "Choose Export under any figure or table, edit it, and pin it. Pins last until the "
    "browser closes or the dashboard stops, so save the selection.",
    "Bundle": "Every format of each pin, and an interactive HTML report that works offline.",
    "After a new run": "`gengap export --selection selection.json --out DIR` builds the same files "
    "from the new results.",
}
VIEWS = {"pins": "Pins", "style": "Names, order and colours", "methods": "Methods"}

context, store = controls.get_context(), pin_store.get_pin_store()


def create_archive(path: Path, selection: Selection, style: DisplayStyle) -> bytes:
    # A download is made later, on another thread, so it needs its own connection.
    with AutoClosingResults(path) as results:
        return bundle.create_archive(results, selection, style)


def load_selection() -> None:
    if file := st.session_state["selection"]:
        try:
            selection = parse_selection(file.getvalue(), file.name)
        except GengapError as error:
            st.session_state["selection_error"] = str(error)
            return
        store.preset = selection.preset
        for pin in selection.pins:
            store.save_pin(pin)


def move_pin_up(pin: Pin) -> None:
    if pin in store.pins[1:]:  # another tab may have changed the pins
        store.pins.insert((index := store.pins.index(pin)) - 1, store.pins.pop(index))


def remove_pin(pin: Pin) -> None:
    store.pins[:] = [other for other in store.pins if other != pin]


def pin_main_items() -> None:
    pinned = [(pin.exhibit, pin.study, pin.choices) for pin in store.pins]
    with AutoClosingResults(context.results.path) as results:
        items = contents.build_main_items(
            Context(results, context.study), NO_STYLE, presets.get_preset(store.preset)
        )
    for pin in filter(None, (item.pin for item in items)):
        if (pin.exhibit, pin.study, pin.choices) not in pinned:
            store.save_pin(pin)


def build_item(pin: Pin) -> ExportItem | GengapError:
    try:
        return ExportItem.from_request(context.results, pin, store.style)
    except GengapError as error:
        return error


def render_actions(valid_pins: list[Pin]) -> None:
    with controls.make_control_row():
        preset = export_dialog.select_preset("report size")
        if valid_pins:
            selection = Selection(preset=preset, pins=valid_pins)
            st.download_button(
                "Download the bundle",
                partial(create_archive, context.results.path, selection, store.style),
                "gengap-report.zip",
                type="primary",
                on_click="ignore",
            )
            st.download_button(
                "Save the selection", selection.to_json(), "selection.json", on_click="ignore"
            )
        st.button("Pin this study's main figures", on_click=pin_main_items)
        st.button("Unpin all", on_click=store.pins.clear, disabled=not store.pins)


def render_pins() -> None:
    pins = list(store.pins)
    items = list(map(build_item, pins))
    render_actions(
        [pin for pin, item in zip(pins, items, strict=True) if isinstance(item, ExportItem)]
    )
    for index, (pin, item) in enumerate(zip(pins, items, strict=True)):
        with st.container(border=True):
            if isinstance(item, ExportItem):
                output_display.render_output(
                    edited_output.recompute_subset(context.results, pin, pin.layout), pin
                )
                st.caption(display.escape_markdown(f"{item.path}: {item.output.caption}"))
            else:
                st.warning(
                    display.escape_markdown(f"This pin cannot be drawn, and is left out: {item}")
                )
            with st.container(horizontal=True):
                st.button(
                    "Move up", f"up-{index}", on_click=move_pin_up, args=[pin], disabled=not index
                )
                st.button("Unpin", f"unpin-{index}", on_click=remove_pin, args=[pin])
    if error := st.session_state.pop("selection_error", None):
        st.error(display.escape_markdown(error))
    st.file_uploader(
        "Open a saved selection",
        "json",
        key="selection",
        on_change=load_selection,
        max_upload_size=1,
        width=520,
    )


def render_methods() -> None:
    stored_studies = set(context.results.list_studies()["study"])
    pinned_studies = dict.fromkeys(pin.study for pin in store.pins if pin.study in stored_studies)
    for study in pinned_studies or [context.study]:
        study_context = Context(context.results, study)
        style = edited_output.resolve_style(store.style, study_context)
        st.header(display.escape_markdown(f"Methods of {study}"), anchor=False)
        for paragraph in methods.list_paragraphs(study_context):
            st.markdown(display.escape_markdown(style.rename_text(paragraph)))


display.render_title("What goes in your paper?", EXPLANATIONS).render(
    f"{pluralize(len(store.pins), 'item')} pinned."
    if store.pins
    else "Nothing is pinned yet. Choose Export under any figure or table, then Pin."
)
view = controls.select_view(VIEWS, "report")
if view == "pins":
    render_pins()
elif view == "style":
    style_editor.render_style_editor(context)
else:
    render_methods()
