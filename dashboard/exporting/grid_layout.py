"""Fits a matrix or an image grid to a preset: drops detail, then transposes, then splits."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from gengap.dashboard.charts import compact_grid, style
from gengap.dashboard.charts.compact_grid import LINE_HEIGHT, CompactLayout
from gengap.dashboard.charts.figure_types import Figure, skip_schema_validation
from gengap.dashboard.charts.primitives import Grid
from gengap.dashboard.charts.text_metrics import measure_max_width
from gengap.dashboard.exporting.presets import MIN_FONT_SIZE, POINTS_PER_INCH, Preset
from gengap.dashboard.styling.layout import Detail

# All in pixels.
_HORIZONTAL_MARGIN = 20  # the chart's padding, and the gap after the row labels
_VERTICAL_MARGIN = 135  # the title and the legend
_MIN_LABEL_WIDTH, _MAX_LABEL_WIDTH = 84, 170  # at which a row label wraps
_MIN_IMAGE_SIDE = 28


class GridPart(NamedTuple):
    figure: Figure
    rows: list[str]
    columns: list[str]
    is_transposed: bool


@dataclass(frozen=True)
class _Plan:
    row_chunks: list[list[str]]
    column_chunks: list[list[str]]
    compact_layout: CompactLayout | None = None  # None keeps the on-screen chart


def fit_grid(figure: Figure, grid: Grid, preset: Preset, detail: Detail) -> list[GridPart]:
    """Apply the plan with the fewest parts, and of those the one that keeps the most detail."""
    cells = next(frame for frame in figure.frames.values() if "column" in frame)
    plans = [_plan_full_detail(grid, preset)] if detail != "values" else []
    if detail != "all":
        plans += _iter_compact_plans(grid, cells, preset)
    plan = min(plans, key=lambda plan: len(plan.row_chunks) * len(plan.column_chunks))
    is_transposed = grid.turned
    if layout := plan.compact_layout:
        with skip_schema_validation():
            chart = compact_grid.build_compact_chart(
                grid, cells, layout, figure.title, figure.subtitle
            )
        figure, is_transposed = Figure(chart, figure.data, figure.caption), layout.is_transposed
    return [
        GridPart(figure, rows, columns, is_transposed)
        for rows, columns in product(plan.row_chunks, plan.column_chunks)
    ]


def _plan_full_detail(grid: Grid, preset: Preset) -> _Plan:
    (width, height), (x_labels, y_labels) = preset.max_pixels, _get_axis_labels(grid, grid.turned)
    left, top = (
        min(style.MAX_LABEL_WIDTH, measure_max_width(labels, 11)) for labels in (y_labels, x_labels)
    )
    is_slanted = style.estimate_label_width(x_labels) > grid.step[0]
    right = max(0, 0.77 * top - grid.step[0] / 2) if is_slanted else 0  # the cosine of the slant
    width -= _HORIZONTAL_MARGIN + left + (right + 20 if grid.format else max(right, 80))
    height -= _VERTICAL_MARGIN + 20 + (0.65 * top if is_slanted else LINE_HEIGHT)
    chunks = (
        _split_evenly(x_labels, width / grid.step[0]),
        _split_evenly(y_labels, height / grid.step[1]),
    )
    return _Plan(*(chunks if grid.turned else chunks[::-1]))


def _iter_compact_plans(grid: Grid, cells: pd.DataFrame, preset: Preset) -> Iterator[_Plan]:
    if not grid.format:
        for is_transposed in (False, True):
            yield _plan_compact(grid, preset, _MIN_IMAGE_SIDE, 0, is_transposed)
        return
    for brevity, is_transposed in ((0, False), (1, False), (1, True), (2, False), (2, True)):
        labels = compact_grid.format_values(cells["value"], grid.format, brevity)
        min_cell_width = math.ceil(measure_max_width(labels, MIN_FONT_SIZE)) + 4
        yield _plan_compact(grid, preset, min_cell_width, brevity, is_transposed)


def _plan_compact(
    grid: Grid, preset: Preset, min_cell_width: int, brevity: int, is_transposed: bool
) -> _Plan:
    (width, height), (x_labels, y_labels) = preset.max_pixels, _get_axis_labels(grid, is_transposed)
    width -= _HORIZONTAL_MARGIN
    y_label_width = measure_max_width(y_labels, MIN_FONT_SIZE)
    x_label_width = measure_max_width(x_labels, MIN_FONT_SIZE) + 6
    x_chunks = _split_evenly(
        x_labels, (width - min(y_label_width, _MIN_LABEL_WIDTH)) / min_cell_width
    )
    column_count = len(x_chunks[0])
    spare_width = max(_MIN_LABEL_WIDTH, width - column_count * min_cell_width)
    label_width = min(y_label_width + 1, _MAX_LABEL_WIDTH, spare_width)
    line_count = max(len(compact_grid.wrap_label(label, label_width)) for label in y_labels)
    cell_width = min(int((width - label_width) / column_count), grid.step[0])
    if grid.format:  # cells wider than their values would only shrink the text
        unscaled_width = preset.width_inches * POINTS_PER_INCH / preset.scale - _HORIZONTAL_MARGIN
        cell_width = min(
            cell_width, max(min_cell_width + 2, int((unscaled_width - label_width) / column_count))
        )
    rotated_height = min(x_label_width, compact_grid.MAX_ROTATED_LABEL_HEIGHT)
    height -= _VERTICAL_MARGIN + (rotated_height if x_label_width > cell_width else LINE_HEIGHT)
    available_row_height = int(height / len(y_labels))
    if not grid.format:
        cell_width = max(min_cell_width, min(cell_width, available_row_height))
    cell_height = max(
        LINE_HEIGHT * line_count + 3, min(20, available_row_height) if grid.format else cell_width
    )
    chunks = x_chunks, _split_evenly(y_labels, height / cell_height)
    layout = CompactLayout(
        (cell_width, cell_height), label_width, x_label_width > cell_width, brevity, is_transposed
    )
    return _Plan(*(chunks if is_transposed else chunks[::-1]), layout)


def _get_axis_labels(grid: Grid, is_transposed: bool) -> tuple[list[str], list[str]]:
    """Return the labels of the x axis and of the y axis."""
    return (grid.rows, grid.columns) if is_transposed else (grid.columns, grid.rows)


def _split_evenly(labels: list[str], max_chunk_size: float) -> list[list[str]]:
    chunk_count = math.ceil(len(labels) / max(1, int(max_chunk_size)))
    return [chunk.tolist() for chunk in np.array_split(np.array(labels, object), chunk_count)]
