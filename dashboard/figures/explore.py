"""The figures of Explore: a pivot of any metric, a cell's images, and two studies side by side."""

from collections.abc import Iterator
from typing import Literal

import altair as alt
import pandas as pd
from pydantic import NonNegativeInt, PositiveInt

from gengap.dashboard.charts import cell_charts, primitives, style
from gengap.dashboard.charts.figure_types import Column, Columns, Figure, Table
from gengap.dashboard.charts.style import METRICS, MetricName, Palette
from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.filters import NO_FILTERS, Filters
from gengap.dashboard.figures.images import IMAGE_COLUMNS
from gengap.dashboard.figures.pivot_data import (
    THRESHOLD_METRICS,
    DimensionFilters,
    Pivot,
    list_pivot_dimensions,
    list_values,
)
from gengap.dashboard.figures.registry import Choices, NoDataError, register_figure, require_rows
from gengap.dashboard.figures.wording import (
    MIN_HEADLINE_IMAGE_COUNT,
    get_condition_label,
    join_sentences,
)
from gengap.pipeline.common.errors import format_truncated_list, pluralize
from gengap.pipeline.store import group_images

CellSubset = Literal["all", "mistakes", "fakes", "reals"]
_MAX_CELL_COUNT = 2000
# What fits the first screen. Beyond it, the worst rows and columns are shown.
_MAX_ROW_COUNT, _MAX_COLUMN_COUNT = 12, 18
_LINE_CHART_HEIGHT = 320


def describe_extremes(pivot: Pivot) -> str:
    """Return one sentence on the lowest and highest cells that have enough images."""
    metric, cells = METRICS[pivot.metric], pivot.compute_cells()
    large_cells = cells[cells["n"] >= MIN_HEADLINE_IMAGE_COUNT]
    if large_cells.empty:
        return f"Every cell has fewer than {MIN_HEADLINE_IMAGE_COUNT} images, too few to compare."
    low, high = (
        f"{cell['value']:{metric.format}} "
        f"({', '.join(dict.fromkeys([cell['row'], cell['column']]))})"
        for _, cell in large_cells.sort_values("value", kind="stable").iloc[[0, -1]].iterrows()
    )
    subject = metric.title + _describe_threshold(pivot)
    return f"{subject} ranges from {low} to {high}." if low != high else f"{subject} is {low}."


def is_truncated(pivot: Pivot) -> bool:
    """Return whether the first screen shows only the worst rows or columns."""
    return len(_select_worst_cells(pivot)) < len(pivot.compute_cells())


def sort_cells(cells: pd.DataFrame, metric: str, sides: list[str]) -> pd.DataFrame:
    """Sort each of `sides` ("row", "column") by its worst value that has enough images."""
    scores = cells["value"] if METRICS[metric].higher_is_better else -cells["value"]
    is_large = cells["n"] >= MIN_HEADLINE_IMAGE_COUNT
    ranks = {}
    for side in ("column", "row"):
        worst = scores.where(is_large).groupby(cells[side], sort=False).min()
        if side in sides:
            fallback = scores.groupby(cells[side], sort=False).min()
            worst = pd.DataFrame({"worst": worst, "fallback": fallback}).sort_values(
                ["worst", "fallback"], kind="stable"
            )
        ranks[side] = pd.Categorical(cells[side], worst.index, ordered=True)
    return cells.assign(**ranks).sort_values(["row", "column"], ignore_index=True)


def _list_default_pivots(_: Context) -> Iterator[Choices]:
    yield {"metric": "auc", "rows": "detector", "columns": "condition", "filters": {}}


@register_figure("pivot", _list_default_pivots)
def build_pivot_figure(
    context: Context,
    metric: MetricName,
    rows: str,
    columns: str,
    filters: DimensionFilters,
    selection: Filters = NO_FILTERS,
    worst_only: bool = False,
) -> Figure:
    pivot = Pivot(context, metric, rows, columns, filters, selection)
    all_cells = _sort_pivot_cells(pivot)
    is_line_chart = pivot.is_ordered(columns)
    cells = _select_worst_cells(pivot) if worst_only or is_line_chart else all_cells
    if len(cells) > _MAX_CELL_COUNT:
        raise NoDataError(f"A chart takes up to {_MAX_CELL_COUNT:,} cells. Filter some out.")
    labels = list_pivot_dimensions(context)
    axis_titles = labels[columns], labels[rows]
    title, subtitle = _get_title(pivot), _describe_scope(pivot, cells)
    if is_line_chart:
        names = list(dict.fromkeys(all_cells["row"]))
        palette = context.detector_palette
        if not palette.colours.keys() >= set(names):
            palette = Palette.from_names(cells["row"])
        lines = cell_charts.build_cell_lines(
            cells, metric, axis_titles, palette, MIN_HEADLINE_IMAGE_COUNT
        )
        chart = style.set_title_and_size(lines, title, subtitle, _LINE_CHART_HEIGHT)
    else:
        chart = cell_charts.build_cell_heatmap(
            cells, metric, axis_titles, style.make_title(title, subtitle), MIN_HEADLINE_IMAGE_COUNT
        )
    return Figure(chart, _get_export_data(cells), f"{title}. {subtitle}.")


@register_figure("pivot_table", _list_default_pivots)
def build_pivot_table(
    context: Context,
    metric: MetricName,
    rows: str,
    columns: str,
    filters: DimensionFilters,
    selection: Filters = NO_FILTERS,
) -> Table:
    pivot = Pivot(context, metric, rows, columns, filters, selection)
    cells, definition = _sort_pivot_cells(pivot), METRICS[metric]
    keys = {label: f"c{index}" for index, label in enumerate(cells["column"].cat.categories)}
    records: dict[str, dict[str, object]] = {}
    for cell in cells.to_dict("records"):
        values = {keys[cell["column"]] + end: cell["value" + end] for end in ("", "_low", "_high")}
        records.setdefault(cell["row"], {"row": cell["row"]}).update(values)
    table_columns: Columns = {"row": list_pivot_dimensions(context)[rows]} | {
        key: Column(
            label, definition.format, definition.best, csv_label=f"{label}: {definition.title}"
        )
        for label, key in keys.items()
    }
    caption = f"{_get_title(pivot)}. {_describe_scope(pivot, cells)}."
    return Table(definition.title, pd.DataFrame(records.values()), table_columns, caption)


def select_cell_scores(
    pivot: Pivot, row: str, column: str, subset: CellSubset
) -> tuple[str, pd.DataFrame]:
    """Return the cell's study and its scores, the most wrongly scored first."""
    study, scores = pivot.list_scores(row, column)
    masks = {"mistakes": scores["mistake"], "fakes": ~scores["is_real"], "reals": scores["is_real"]}
    return study, scores if subset == "all" else scores[masks[subset]]


@register_figure("cell_images", lambda _: [])
def build_cell_images_table(
    context: Context,
    metric: MetricName,
    rows: str,
    columns: str,
    filters: DimensionFilters,
    row: str,
    column: str,
    subset: CellSubset = "all",
    selection: Filters = NO_FILTERS,
    most: PositiveInt = 500,
    skip: NonNegativeInt = 0,
) -> Table:
    pivot = Pivot(context, metric, rows, columns, filters, selection)
    study, scores = select_cell_scores(pivot, row, column, subset)
    page = require_rows(scores.iloc[skip : skip + most], "This cell has no such image.")
    images = group_images.attach_image_names(context.results, study, page)
    images = images.assign(rank=range(skip + 1, skip + 1 + len(images)), study=study)
    caption = (
        f"The test images of {row} and {column}, the most wrongly scored first: ranks {skip + 1:,} "
        f"to {skip + len(images):,} of {len(scores):,}."
    )
    return Table("Images", images, {**IMAGE_COLUMNS, "model": "model"}, caption)


@register_figure("versus", lambda _: [])
def build_versus_figure(
    context: Context,
    other: str,
    metric: MetricName,
    by: str,
    filters: DimensionFilters | None = None,
    selection: Filters = NO_FILTERS,
) -> Figure:
    """Compare two studies on the generators that both have, if they share any."""
    studies = [context.study, context.results.get_study(other)["study"]]
    dimension_filters = {**(filters or {}), "study": studies}
    other_generators = list_values(Context(context.results, other), "tested_on")
    requested = dimension_filters.get("tested_on") or selection.list_generators(context)
    shared_generators = [name for name in requested if name in other_generators]
    if shared_generators:
        dimension_filters["tested_on"] = shared_generators
    pivot = Pivot(context, metric, by, "study", dimension_filters, selection)
    cells = pivot.compute_cells()[["row", "study", "value", "value_low", "value_high", "n"]]
    first, second = (
        cells[cells["study"] == study]
        .drop(columns="study")
        .rename(columns=lambda name, side=side: name.replace("value", side))
        for study, side in zip(studies, ("first", "second"), strict=True)
    )
    pairs = require_rows(
        first.merge(second, on="row", suffixes=("_first", "_second")).rename(columns={"row": by}),
        "These two studies have no detector, condition or value of this dimension in common.",
    )
    definition = METRICS[metric]
    axis = alt.Axis(tickCount=5, format="%" if "%" in definition.format else "~g")
    chart = primitives.build_paired_points(
        pairs,
        by,
        dict(zip(("first", "second"), studies, strict=True)),
        alt.X("value:Q", title=definition.title, axis=axis),
        definition.format,
    )
    scope = (
        f"Pooled over the images of {pluralize(len(shared_generators), 'shared generator')}"
        if shared_generators
        else "The studies share no generator, so their images are not alike"
    )
    title = f"{definition.title}{_describe_threshold(pivot)} in {studies[0]} and in {studies[1]}"
    chart = style.set_title_and_size(chart, title, f"{scope}; 95% intervals", 34 * len(pairs))
    return Figure(chart, pairs, join_sentences(f"{title}.", f"{scope}.", "Bars are 95% intervals."))


def _sort_pivot_cells(pivot: Pivot) -> pd.DataFrame:
    """Sources and a manifest's categories go worst first. Other dimensions keep their order."""
    fixed_order = ("detector", "condition", "exposure", "trained_on", "seed", "study")
    sides = [
        side
        for side, axis in (("row", pivot.rows), ("column", pivot.columns))
        if axis not in fixed_order and not pivot.is_ordered(axis)
    ]
    return sort_cells(pivot.compute_cells(), pivot.metric, sides)


def _select_worst_cells(pivot: Pivot) -> pd.DataFrame:
    cells = _sort_pivot_cells(pivot)
    worst_first = sort_cells(cells, pivot.metric, ["row", "column"])
    limits = {"row": _MAX_ROW_COUNT, "column": _MAX_COLUMN_COUNT}
    if pivot.is_ordered(pivot.columns):
        limits = {"row": cell_charts.MAX_LINE_COUNT}
    for side, limit in limits.items():
        cells = cells[cells[side].isin(worst_first[side].cat.categories[:limit])]
    return cells


def _get_title(pivot: Pivot) -> str:
    labels = list_pivot_dimensions(pivot.context)
    axes = " and ".join(
        labels[axis] if labels[axis] == axis else labels[axis].lower() for axis in pivot.axes
    )
    return f"{METRICS[pivot.metric].title}{_describe_threshold(pivot)}, by {axes}"


def _describe_threshold(pivot: Pivot) -> str:
    thresholds = pivot.compute_cells()["threshold"].unique()
    if pivot.metric not in THRESHOLD_METRICS or len(thresholds) > 1:
        return ""
    return (
        f" at threshold {thresholds[0]}" if thresholds[0][0].isdigit() else f" at {thresholds[0]}"
    )


def _describe_scope(pivot: Pivot, shown_cells: pd.DataFrame) -> str:
    """Name what every cell shares, and what the chart leaves out."""
    cells = pivot.compute_cells()
    shared = [
        get_condition_label(cells[name].iloc[0]) if name == "condition" else cells[name].iloc[0]
        for name in ("detector", "condition")
        if name not in pivot.axes and cells[name].nunique() == 1
    ]
    if (exposures := set(cells["exposure"])) in ({"seen"}, {"unseen"}):
        shared.append(f"{exposures.pop()} generators")
    notes = [", ".join([*shared, "pooled over images"])]
    for name, values in pivot.dimension_filters.items():
        if values and name not in ("detector", "condition", "threshold", "study", "exposure"):
            notes.append(f"only {format_truncated_list(values)}")
    for side in ("row", "column"):
        if (shown_count := shown_cells[side].nunique()) < (total := cells[side].nunique()):
            notes.append(f"the worst {shown_count} of {total} {side}s")
    if (shown_cells["n"] < MIN_HEADLINE_IMAGE_COUNT).any():
        notes.append(f"faint: under {MIN_HEADLINE_IMAGE_COUNT} images")
    return "; ".join(notes)


def _get_export_data(cells: pd.DataFrame) -> pd.DataFrame:
    return cells.drop(columns=["row", "column"]).reset_index(drop=True)
