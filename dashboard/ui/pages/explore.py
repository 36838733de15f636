"""Explore: any metric by any two dimensions, and the images of any cell."""

from functools import partial
from typing import Any

import streamlit as st

from gengap.dashboard.charts.cell_charts import CELL_SELECTION
from gengap.dashboard.figures import explore, pivot_data
from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.pivot_data import DimensionFilters, Pivot
from gengap.dashboard.figures.registry import NoDataError
from gengap.dashboard.figures.wording import REAL_EXPOSURE_LABELS
from gengap.dashboard.ui import controls, display, filter_bar, image_gallery, url_state

EXPLANATIONS = {
    "Cells": "Each value is pooled over the cell's test images. Hover for its 95% interval and its "
    "counts; click it to list its images.",
    "Never averaged": "Detectors, conditions, thresholds, and seen and unseen generators are never "
    "averaged. If several are selected, they become part of the row labels.",
    "Numbers and dates": "A column with many values is binned, and drawn as a line when it is the "
    "column dimension.",
    "Real images": "A cell's fakes are compared with the real images of the same slice. If only "
    "fakes have the dimension, as for generators, they are compared with all their real images.",
}
VIEWS = {"images": "Images of a cell", "table": "Table", "versus": "Two studies"}
SUBSETS = {"mistakes": "Errors", "fakes": "Fakes", "reals": "Real images", "all": "All"}
# The filter bar and the axes select these.
UNFILTERED_DIMENSIONS = ("exposure", "threshold")


def get_default_rows(context: Context) -> str:
    fakes = context.sources.query("not is_real")
    return "kind" if 1 < fakes["kind"].nunique() < len(fakes) else "tested_on"


def select_thresholds(is_axis: bool) -> list[str]:
    """Return a typed list of thresholds. Without one, the filter bar's operating point applies."""
    requested = url_state.get_requested_values("only_threshold")
    if targets := [f"{text}%" for text in url_state.get_requested_values("only_target") if text]:
        requested = [*requested, *targets]
        url_state.persist_values(only_threshold=requested, only_target=[])
    if not (is_axis or any(requested)):
        return []
    text_input = partial(
        st.text_input,
        "Thresholds",
        placeholder="0.5, 0.9, 1%",
        help="Probabilities, or target FPRs with a percent sign, separated by commas.",
        width=170,
    )
    text = url_state.bind_widget(text_input, "only_threshold", "", ", ".join)
    return [part.strip() for part in text.split(",") if part.strip()]


def select_slice_filters(context: Context, labels: dict[str, str]) -> DimensionFilters:
    options = {name: label for name, label in labels.items() if name not in UNFILTERED_DIMENSIONS}
    active = [name for name in options if any(url_state.get_requested_values(f"only_{name}"))]
    filters = {}
    title = f"Slice ({len(active)})" if active else "Slice"
    with st.popover(title, icon=":material/content_cut:", key="slice-filters"):
        added = controls.select_one("Keep some values of", options, "slice", "tested_on")
        for name in dict.fromkeys([*active, added]):
            values = pivot_data.list_values(context, name)[: pivot_data.MAX_VALUE_COUNT]
            filters[name] = controls.select_many(
                display.escape_markdown(labels[name]),
                values,
                f"only_{name}",
                placeholder="All",
                width=360,
            )
    return {name: values for name, values in filters.items() if values}


def open_clicked_cell(chart_key: str) -> None:
    for cell in st.session_state[chart_key]["selection"].get(CELL_SELECTION, []):
        url_state.select_values(cell_row=cell["row"], cell_column=cell["column"], details="images")
        st.session_state["pivot_click_count"] = st.session_state.get("pivot_click_count", 0) + 1
        st.session_state["scroll_to_details"] = True


def render_cell_images(pivot: Pivot, choices: dict[str, Any]) -> None:
    cells = explore.sort_cells(pivot.compute_cells(), pivot.metric, ["row", "column"])
    with controls.make_control_row():
        row = controls.select_one("Row", cells["row"], "cell_row")
        column = controls.select_one("Column", cells["column"][cells["row"] == row], "cell_column")
        subset = controls.select_one("Show", SUBSETS, "subset")
    _, scores = explore.select_cell_scores(pivot, row, column, subset)
    request = display.make_request("cell_images", **choices, row=row, column=column, subset=subset)
    image_gallery.render_image_pages(request, len(scores))


def render_two_studies(pivot: Pivot) -> None:
    studies = pivot_data.list_values(pivot.context, "study")
    if not (others := [name for name in studies if name != pivot.context.study]):
        raise NoDataError("There is only one study. `gengap run` adds another.")
    names = ("detector", "tested_on", "trained_on", "condition", "threshold")
    with controls.make_control_row():
        other = controls.select_one("Other study", others, "other")
        options = {name: pivot_data.RESULT_DIMENSIONS[name] for name in names}
        by = controls.select_one("By", options, "versus")
    filters = pivot.dimension_filters
    if by == "condition":
        filters = {name: values for name, values in filters.items() if name != by}
    display.render_figure(
        "versus", other=other, metric=pivot.metric, by=by, filters=filters, selection=pivot.filters
    )


context = controls.get_context()
answer = display.render_title("Where does a detector do worst?", EXPLANATIONS)
labels = pivot_data.list_pivot_dimensions(context)
with controls.make_control_row():
    metric = controls.select_metric()
    rows = controls.select_one("Rows", labels, "rows", get_default_rows(context), width=150)
    columns = controls.select_one("Columns", labels, "columns", "detector", width=150)
    dimension_filters: DimensionFilters = {}
    if "condition" not in (rows, columns) and not any(
        url_state.get_requested_values("only_condition")
    ):
        dimension_filters["condition"] = [controls.select_condition()]
    thresholds = select_thresholds("threshold" in (rows, columns))
    has_operating_point = not thresholds and "threshold" not in (rows, columns)
    filters = filter_bar.render_filter_bar(context, operating_point=has_operating_point)
    dimension_filters |= select_slice_filters(context, labels)
if thresholds:
    dimension_filters["threshold"] = thresholds

pivot = Pivot(context, metric, rows, columns, dimension_filters, filters)
if pivot.is_ordered(rows) and not pivot.is_ordered(columns):
    pivot = Pivot(context, metric, columns, rows, dimension_filters, filters)
real_exposures = pivot.compute_cells()["real_exposure"].dropna().unique()
has_one_real_exposure = metric == "fpr" and len(real_exposures) == 1
answer.render(
    explore.describe_extremes(pivot),
    [REAL_EXPOSURE_LABELS[real_exposures[0]]] if has_one_real_exposure else [],
)
choices: dict[str, Any] = {
    "metric": metric,
    "rows": pivot.rows,
    "columns": pivot.columns,
    "filters": dimension_filters,
    "selection": filters,
}
chart_container, is_worst_only = st.container(), False
if explore.is_truncated(pivot) and not pivot.is_ordered(pivot.columns):
    extents = {"worst": "The worst rows and columns", "all": "All"}
    is_worst_only = controls.select_view(extents, "extent") == "worst"
with chart_container, display.open_section():
    # A new key clears the last click, so that the same cell can be clicked again.
    chart_key = f"pivot-{st.session_state.get('pivot_click_count', 0)}"
    display.render_request(
        display.make_request("pivot", **choices, **({"worst_only": True} if is_worst_only else {})),
        key=chart_key,
        on_select=partial(open_clicked_cell, chart_key),
    )

with st.container(key="details"), display.open_section():
    view = controls.select_view(VIEWS, "details")
    if view == "images":
        render_cell_images(pivot, choices)
    elif view == "table":
        display.render_figure("pivot_table", **choices)
    else:
        render_two_studies(pivot)
if st.session_state.pop("scroll_to_details", False):
    display.scroll_to_container("details")
