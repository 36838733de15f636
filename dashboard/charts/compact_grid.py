"""A matrix or an image grid with only its values, for a preset that the full chart exceeds."""

import json
import re
from dataclasses import dataclass
from typing import Any

import altair as alt
import pandas as pd

from gengap.dashboard.charts import primitives, style, text_metrics
from gengap.dashboard.charts.primitives import Grid
from gengap.dashboard.charts.style import Chart

LINE_HEIGHT = 11  # pixels
MAX_ROTATED_LABEL_HEIGHT = 130  # pixels
_FONT_SIZE, _MAX_LINE_COUNT = 10, 3


@dataclass(frozen=True)
class CompactLayout:
    step: tuple[int, int]  # a cell's width and height
    label_width: float  # of the y axis
    rotates_labels: bool  # of the x axis, by 90 degrees
    brevity: int  # see `format_values`
    is_transposed: bool  # whether the grid's rows are on the x axis


def format_values(values: pd.Series, format: str, brevity: int) -> list[str]:
    """With a brevity of 0, 1 and 2: 0.857, .857 and .86; or 85.7%, 85.7 and 86."""

    def abbreviate_value(value: float) -> str:
        if not format.endswith("%"):
            text = f"{value:{format if brevity == 1 else '.2f'}}"
            return re.sub(r"^0(?=\.)|(?<=^1\.0)0$|(?<=^1\.00)0$", "", text)
        if brevity == 2 and not 0 < value < 0.0095:
            return f"{100 * value:.0f}"
        return re.sub(r"^0(?=\.\d$)|(?<=^100)\.0$", "", f"{100 * value:{format[:-1]}f}")

    return [
        abbreviate_value(x) if brevity and pd.notna(x) else style.format_number(x, format)
        for x in values
    ]


def wrap_label(name: str, max_width: float) -> list[str]:
    """Wrap `name`, and elide its middle if it exceeds _MAX_LINE_COUNT lines."""
    label_lines = text_metrics.wrap_text(name, max_width, _FONT_SIZE)
    return (
        label_lines
        if len(label_lines) <= _MAX_LINE_COUNT
        else [label_lines[0], "…", label_lines[-1]]
    )


def build_compact_chart(
    grid: Grid, cells: pd.DataFrame, layout: CompactLayout, title: str, note: str
) -> Chart:
    dimensions = [("column", grid.columns, grid.titles[0]), ("row", grid.rows, grid.titles[1])]
    x_axis, y_axis = dimensions[::-1] if layout.is_transposed else dimensions
    notes = [grid.note or note]
    if x_axis[2]:
        notes.append(f"rows: {y_axis[2]}; columns: {x_axis[2]}")
    if grid.format:
        layers = _build_tile_layers(grid, cells, layout.brevity)
        if layout.brevity and grid.format.endswith("%"):
            notes.append("in percent")
        if "trained" in cells and 0 < (trained_share := cells["trained"].mean()) < 1:
            is_trained_rarer = (
                trained_share <= 0.5
            )  # outlining the majority would hide the exceptions
            outlines = alt.Chart(cells.loc[cells["trained"] == is_trained_rarer, ["column", "row"]])
            layers.append(outlines.mark_rect(filled=False, stroke="black", strokeWidth=1.2))
            notes.append(f"framed: {'' if is_trained_rarer else 'not '}trained on it")
        elif "trained" in cells and cells["trained"].all():
            notes.append("trained on all")
    else:
        layers = primitives.build_image_layers(cells, layout.step[0] - 2, grid, legend_below=True)
    axes = _build_axes(x_axis[:2], y_axis[:2], layout)
    if not (title or grid.note or note):  # the user removed the heading
        notes = []
    return style.layer_charts(*(layer.encode(**axes) for layer in layers)).properties(
        width=alt.Step(layout.step[0]),
        height=alt.Step(layout.step[1]),
        title=style.make_title(title, "; ".join(filter(None, notes))),
    )


def _build_tile_layers(grid: Grid, cells: pd.DataFrame, brevity: int) -> list[Chart]:
    values = cells.filter(["column", "row", "value"])
    base = alt.Chart(values.assign(label=format_values(cells["value"], grid.format, brevity)))
    maximum = grid.ends[1]
    return [
        base.mark_rect(stroke="white", strokeWidth=0.5).encode(
            fill=primitives.make_fill_scale(grid.colours, maximum, grid.format)
        ),
        base.mark_text(fontSize=_FONT_SIZE).encode(
            text=alt.Text("label:N"), color=primitives.make_text_colour(grid.colours, maximum)
        ),
    ]


def _build_axes(
    x_axis: tuple[str, list[str]], y_axis: tuple[str, list[str]], layout: CompactLayout
) -> dict[str, Any]:
    shared_options: dict[str, Any] = {
        "title": None,
        "ticks": False,
        "domain": False,
        "labelOverlap": False,
        "labelFontSize": _FONT_SIZE,
        "labelLineHeight": LINE_HEIGHT,
        "labelPadding": 4,
    }
    x_options: dict[str, Any] = {"labelAngle": 0, "labelLimit": 0}
    if layout.rotates_labels:
        x_options = {
            "labelAngle": -90,
            "labelAlign": "left",
            "labelBaseline": "middle",
            "labelLimit": MAX_ROTATED_LABEL_HEIGHT,
            "labelExpr": "truncate(datum.label, 24, 'center', '…')",
        }
    wrapped = [wrap_label(name, layout.label_width) for name in y_axis[1]]
    lines_expression = f"{json.dumps(wrapped)}[indexof({json.dumps(y_axis[1])}, datum.value)]"
    offset = alt.ExprRef(f"{-LINE_HEIGHT / 2} * (length({lines_expression}) - 1)")
    return {
        "x": alt.X(
            f"{x_axis[0]}:N",
            scale=alt.Scale(domain=x_axis[1]),
            axis=alt.Axis(orient="top", **x_options, **shared_options),
        ),
        "y": alt.Y(
            f"{y_axis[0]}:N",
            scale=alt.Scale(domain=y_axis[1]),
            axis=alt.Axis(
                labelExpr=lines_expression, labelOffset=offset, labelLimit=0, **shared_options
            ),
        ),
    }
