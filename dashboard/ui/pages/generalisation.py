"""Generalisation: each detector on seen and unseen generators, and the images of any cell."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd
import streamlit as st

from gengap.dashboard.charts.cell_charts import CELL_SELECTION
from gengap.dashboard.figures import explore, false_positives, generalisation, overview
from gengap.dashboard.figures import generalisation_gap as gap
from gengap.dashboard.figures.context import Context, describe_model
from gengap.dashboard.figures.filters import Filters
from gengap.dashboard.figures.pivot_data import Pivot
from gengap.dashboard.figures.registry import (
    FigureRequest,
    NoDataError,
    build_output,
    filter_equal,
    require_rows,
)
from gengap.dashboard.figures.wording import EXPOSURE_LABELS
from gengap.dashboard.ui import (
    controls,
    display,
    filter_bar,
    image_gallery,
    output_display,
    url_state,
)

EXPLANATIONS = {
    "Seen and unseen": "Whether a generator or a real source was in the model's training set.",
    "Gap": "A metric on a generator when it is unseen, minus the metric when it is seen. In a "
    "leave-one-out study, each unseen generator and each unseen real source is scored by the model "
    "that held it out, as on Overview.",
    "Matrix": "One model per row, tested on each generator against its paired real images. Seeds "
    "are averaged.",
    "Detectors": "Every detector on the test images that all of them scored. † marks a source that "
    "a pretrained detector is known to have trained on.",
    "Cells": "Hover for 95% intervals and sample sizes. Click for the ROC curve, the scores and "
    "the misclassified images.",
}
MAX_MATRIX_CELL_COUNT = 150  # with more cells, only the selected detector's matrix is drawn
DETAILS_KEY = "details"
DETAIL_VIEWS = {"curves": "ROC and scores", "errors": "Misclassified images"}

Cell = dict[str, Any]  # the fields of a clicked chart element


def list_views(context: Context) -> dict[str, str]:
    """Return the views that the study fills. The first suits its design best."""
    views = {}
    if gap.list_leave_one_out_detectors(context):
        views["gap"] = "Gap"
    if context.cells["seen"].notna().any():
        views["matrix"] = "Matrix"
    if len(context.cells):
        views["detectors"] = "Detectors"
    if false_positives.has_fpr_by_source(context):
        views["fpr"] = "Real sources"
    has_pretrained = context.cells["seen"].isna().any()
    if (
        "matrix" in views
        and "gap" not in views
        and (has_pretrained or context.cells["trained_on"].nunique() == 1)
    ):
        return {"detectors": views["detectors"]} | views
    return views


def rank_detectors(context: Context, condition: str, filters: Filters) -> list[str]:
    """Return the selected detectors in the leaderboard's order. Unranked ones come last."""
    selected = filters.detectors or context.models["detector"]
    try:
        ranked = overview.compute_leaderboard(context, condition, filters)["detector"]
    except NoDataError:
        ranked = []
    return list(dict.fromkeys([*ranked, *selected]))


def open_clicked_cell(chart_key: str, to_url_values: Callable[[Cell], Cell]) -> None:
    for cell in st.session_state[chart_key]["selection"].get(CELL_SELECTION, []):
        url_state.select_values(**to_url_values(cell))
        st.session_state["cell_click_count"] = st.session_state.get("cell_click_count", 0) + 1
        st.session_state["scroll_to_details"] = True


def render_clickable(
    request: FigureRequest, to_url_values: Callable[[Cell], Cell], **highlight: Any
) -> None:
    """Render a chart whose cells open the details. `highlight` is not part of an export."""
    # A new key clears the last click, so that the same cell can be clicked again.
    click_count = st.session_state.get("cell_click_count", 0)
    key = f"{request.exhibit}-{request.choices.get('detector')}-{click_count}"
    displayed = request.model_copy(update={"choices": request.choices | highlight})
    output_display.render_output(
        build_output(controls.get_context().results, displayed),
        request,
        key=key,
        on_select=partial(open_clicked_cell, key, to_url_values),
    )


def select_extent(row_count: int, noun: str, *, has_families: bool = False) -> str:
    """Select "families", "worst" or "all". There is no widget if only "all" applies."""
    options = {"families": "Families"} if has_families else {}
    if row_count > gap.MAX_ROW_COUNT:
        options["worst"] = f"Worst {noun}"
    options["all"] = f"All {noun}"
    return controls.select_view(options, "rows_shown") if len(options) > 1 else "all"


def render_errors(pivot: Pivot, exposure: str | None = None) -> None:
    """List the misclassified images of the first cell of `pivot` that has `exposure`."""
    cells = pivot.compute_cells()
    cells = filter_equal(cells, exposure=exposure) if exposure else cells
    row, column = require_rows(cells).iloc[0][["row", "column"]]
    request = display.make_request(
        "cell_images",
        metric=pivot.metric,
        rows=pivot.rows,
        columns=pivot.columns,
        filters=pivot.dimension_filters,
        selection=pivot.filters,
        row=row,
        column=column,
        subset="mistakes",
    )
    _, errors = explore.select_cell_scores(pivot, row, column, "mistakes")
    image_gallery.render_image_pages(request, len(errors))


def render_pooled_cell(
    context: Context, cells: pd.DataFrame, level: gap.Level, condition: str, filters: Filters
) -> None:
    """Select one of a detector's rows of `gap.compute_heatmap_cells`, and render its details."""
    key = "family" if level == "kind" else "tested_on"
    with controls.make_control_row():
        name = controls.select_one(gap.LEVEL_TITLES[level], cells["row"], key)
        cells = filter_equal(cells, row=name)
        if len(cells) > 1:
            labels = {exposure: EXPOSURE_LABELS[exposure] for exposure in cells["exposure"]}
            cells = filter_equal(
                cells, exposure=controls.select_one("In training", labels, "cell_exposure")
            )
        detail = controls.select_view(DETAIL_VIEWS, "cell_view")
    cell = cells.iloc[0]
    exposure = "" if cell["exposure"] == "unknown" else f" ({cell['exposure']})"
    values = generalisation.describe_values(context, cell, filters)
    st.markdown(display.escape_markdown(f"{cell['detector']} on {name}{exposure}: {values}"))
    cell_filters = gap.select_cell_filters(context, filters, level, cell)
    if detail == "curves":
        choices = {"detector": cell["detector"], "condition": condition, "filters": cell_filters}
        display.render_figure_grid(
            display.make_request(figure, **choices) for figure in ("roc_curves", "pooled_scores")
        )
        return
    cell_filters = cell_filters.model_copy(update={"detectors": [cell["detector"]]})
    axis = "kind" if level == "kind" else "tested_on"
    pivot = Pivot(context, "tpr", axis, "detector", {"condition": [condition]}, cell_filters)
    render_errors(pivot, cell["exposure"])


def render_pooled_view(
    context: Context, view: str, metric: str, condition: str, filters: Filters
) -> None:
    """Render the gap or the detectors' heatmap, and below it one cell."""
    chart_container = st.container()
    detectors = rank_detectors(context, condition, filters)
    if view == "gap":
        filters = filters.model_copy(update={"exposure": None})
        leave_one_out = gap.list_leave_one_out_detectors(context)
        detectors = [name for name in detectors if name in leave_one_out] or detectors
    with controls.make_control_row():
        # A link to one generator opens the generators, not their families.
        if (
            "tested_on" in st.query_params
            and not url_state.get_requested_values("rows_shown")
            and "generalisation" not in st.query_params
        ):
            url_state.persist_values(rows_shown="all")
        generator_count = len(filters.list_generators(context))
        has_families = gap.has_families(context) and context.cells["seen"].notna().any()
        extent = select_extent(generator_count, "generators", has_families=bool(has_families))
        detector = controls.select_one("Detector", detectors, "detector")
    level: gap.Level = "kind" if extent == "families" else "source"
    answer.render(*gap.summarize_detector(context, detector, metric, condition, level, filters))
    cells = gap.compute_heatmap_cells(context, metric, condition, level, filters)
    row_key = "family" if level == "kind" else "tested_on"

    def to_url_values(clicked: Cell) -> Cell:
        values = {row_key: clicked["row"], "cell_exposure": "unseen", "rows_shown": extent}
        if "column" in clicked:
            series = filter_equal(cells, column=clicked["column"]).iloc[0]
            values |= {"detector": series["detector"], "cell_exposure": series["exposure"]}
        return values

    choices: dict[str, Any] = {"metric": metric, "condition": condition, "level": level}
    choices |= {"worst_only": True} if extent == "worst" else {}
    choices |= {"detector": detector} if view == "gap" else {}
    figure = "generalisation_gap" if view == "gap" else "generator_heatmap"
    with chart_container, display.open_section():
        render_clickable(display.make_request(figure, **choices, filters=filters), to_url_values)
    with st.container(key=DETAILS_KEY), display.open_section():
        cells = require_rows(
            filter_equal(cells, detector=detector), generalisation.NO_CELLS_MESSAGE
        )
        render_pooled_cell(context, cells, level, condition, filters)


def render_matrix_view(context: Context, metric: str, condition: str, filters: Filters) -> None:
    cells = generalisation.compute_cells(context, metric, condition, filters)
    detectors = [
        name
        for name in rank_detectors(context, condition, filters)
        if name in set(cells["detector"])
    ]
    matrices = st.container(horizontal=True, gap="medium")
    if (expander := st.expander("All detectors as a table", on_change="rerun")).open:
        with expander:
            display.render_figure("cells", metric=metric, condition=condition, filters=filters)
    details = st.container(key=DETAILS_KEY)
    candidates = filter_equal(context.cells, condition=condition)
    candidates = candidates[
        candidates["detector"].isin(detectors) & candidates["tested_on"].isin(cells["tested_on"])
    ]
    worst = candidates.merge(
        filter_equal(cells, detector=detectors[0])[["detector", "trained_on", "tested_on"]]
    )
    worst = worst.sort_values("auc", kind="stable").iloc[0]
    with details, controls.make_control_row():
        candidates = controls.select_training_set(candidates, worst)
        tested_on = controls.select_one(
            "Tested on", candidates["tested_on"], "tested_on", worst["tested_on"]
        )
        keys = {
            **candidates.iloc[0][["detector", "trained_on", "condition"]],
            "tested_on": tested_on,
        }
        model = controls.select_seed(
            filter_equal(context.results.get_metrics(context.study), **keys)
        )
        detail = controls.select_view(
            DETAIL_VIEWS | {"counts": "Precision and counts"}, "cell_view"
        )
    answer.render(*gap.summarize_detector(context, model[0], metric, condition, "source", filters))
    with matrices:
        for detector in detectors if len(cells) <= MAX_MATRIX_CELL_COUNT else [model[0]]:
            render_clickable(
                display.make_request(
                    "matrix", detector=detector, metric=metric, condition=condition, filters=filters
                ),
                partial(dict, detector=detector),
                **({"chosen": [model[1], tested_on]} if detector == model[0] else {}),
            )
    with details, display.open_section():
        cell = generalisation.get_cell(context, model, condition, tested_on, filters)
        values = generalisation.describe_values(context, cell, filters)
        st.markdown(
            display.escape_markdown(f"{describe_model(cell)}, tested on {tested_on}: {values}")
        )
        if detail != "errors":
            choices = {"model": model, "condition": condition, "tested_on": tested_on}
            names = (
                ("roc", "cell_scores")
                if detail == "curves"
                else ("precision_recall", "cell_confusion")
            )
            display.render_figure_grid(
                display.make_request(name, **choices, filters=filters) for name in names
            )
        elif condition not in context.list_scored_conditions(model):
            raise NoDataError(generalisation.NO_SCORES_MESSAGE)
        else:
            image_gallery.render_misclassified_images(
                model,
                condition,
                generalisation.list_cell_sources(context, tested_on, filters),
                generalisation.get_threshold_logit(context, cell["model"], filters),
            )


def render_fpr_view(context: Context, condition: str, filters: Filters) -> None:
    cells = false_positives.compute_fpr_cells(context, condition, filters)
    answer.render(*false_positives.summarize_worst_source(context, condition, filters))
    chart_container = st.container()
    is_worst_only = select_extent(cells["row"].nunique(), "real sources") == "worst"
    with chart_container:
        extent_choice = {"worst_only": True} if is_worst_only else {}
        render_clickable(
            display.make_request(
                "false_alarms", condition=condition, **extent_choice, filters=filters
            ),
            lambda clicked: {"series": clicked["column"], "real_source": clicked["row"]},
        )
    with st.container(key=DETAILS_KEY), display.open_section("False positives"):
        with controls.make_control_row():
            cells = filter_equal(
                cells, column=controls.select_one("Detector", cells["column"], "series")
            )
            cell = filter_equal(
                cells, row=controls.select_one("Real source", cells["row"], "real_source")
            ).iloc[0]
        update = {"detectors": [cell["detector"]], "real_sources": [cell["source"]]}
        pivot = Pivot(
            context,
            "fpr",
            "real_source",
            "detector",
            {"condition": [condition]},
            filters.model_copy(update=update),
        )
        render_errors(pivot, cell["exposure"])


context = controls.get_context()
answer = display.render_title("How well do detectors generalise?", EXPLANATIONS)
require_rows(context.models, "This study has no model. `gengap run` trains some.")
views = list_views(context)
is_link_to_model = "tested_on" in st.query_params and "trained_on" in st.query_params
if is_link_to_model and "matrix" in views and not url_state.get_requested_values("generalisation"):
    url_state.persist_values(generalisation="matrix")
with controls.make_control_row():
    metric_container = st.container(width="content")
    condition = controls.select_condition(context.cells["condition"])
    filters = filter_bar.render_filter_bar(context)
    view = controls.select_view(views, "generalisation") if len(views) > 1 else next(iter(views))
if view == "fpr":
    render_fpr_view(context, condition, filters)
else:
    with metric_container:
        metric = controls.select_metric(
            default=None if context.cells["auc"].notna().any() else "tpr"
        )
    if view == "matrix":
        render_matrix_view(context, metric, condition, filters)
    else:
        render_pooled_view(context, view, metric, condition, filters)
if st.session_state.pop("scroll_to_details", False):
    display.scroll_to_container(DETAILS_KEY)
