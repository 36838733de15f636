"""Chart types that several pages use. Each is legible in greyscale."""

import base64
import math
import textwrap
from dataclasses import asdict, dataclass
from typing import Any

import altair as alt
import numpy as np
import pandas as pd

from gengap.dashboard.charts import colour_scales, style
from gengap.dashboard.charts.style import BLUE, NEUTRAL_COLOUR, ORANGE, Chart, Palette
from gengap.pipeline.images import rendering

_MAX_UNTRANSPOSED_COLUMN_COUNT = 11  # fits a narrow window
_MAX_LABELLED_COLUMN_COUNT = 24


@dataclass(frozen=True)
class Grid:
    """The metadata of a chart whose data has a `row` and a `column`, stored in its `usermeta`."""

    rows: list[str]
    columns: list[str]
    titles: tuple[str, str]  # of the columns and the rows
    step: tuple[int, int]  # a cell's width and height
    colours: list[str]
    ends: tuple[float, float]  # of the colour scale
    format: str = ""  # of the values; empty for images
    note: str = ""  # the subtitle where only the values are printed, if that differs
    key: str = ""  # the legend title of an image grid
    turned: bool = False  # whether the rows are on the x axis


def should_transpose(columns: int, rows: int) -> bool:
    """Return whether the columns are too many for the x axis, and outnumber the rows."""
    return columns > max(_MAX_UNTRANSPOSED_COLUMN_COUNT, rows)


def make_name_axis(field: str, order: list[Any], title: str | None = None) -> alt.Y:
    axis = alt.Axis(
        labelLimit=style.MAX_LABEL_WIDTH,
        labelOverlap=False,
        labelExpr=style.TRUNCATED_LABEL_EXPRESSION,
    )
    return alt.Y(f"{field}:N", title=title, scale=alt.Scale(domain=order), axis=axis)


def make_grid_axes(
    columns: pd.Series, rows: pd.Series, titles: tuple[str | None, str | None], width: int
) -> dict[str, Any]:
    """Return the x and y channels of a matrix, with labels in order of first appearance."""
    x_labels, y_labels = (list(dict.fromkeys(side)) for side in (columns, rows))
    shared_options: dict[str, Any] = {
        "ticks": False,
        "domain": False,
        "labelOverlap": False,
        "labelLimit": style.MAX_LABEL_WIDTH,
        "labelExpr": style.TRUNCATED_LABEL_EXPRESSION,
    }
    is_slanted = style.estimate_label_width(x_labels) > width
    slant: dict[str, Any] = style.SLANTED_LABELS if is_slanted else {"labelAngle": 0}
    return {
        "x": alt.X(
            f"{columns.name}:N",
            title=titles[0],
            scale=alt.Scale(domain=x_labels),
            axis=alt.Axis(orient="top", **slant, **shared_options),
        ),
        "y": alt.Y(
            f"{rows.name}:N",
            title=titles[1],
            scale=alt.Scale(domain=y_labels),
            axis=alt.Axis(**shared_options),
        ),
    }


def make_fill_scale(colours: list[str], top: float, format: str) -> alt.Fill:
    stops = np.linspace(0, top, len(colours)).tolist()
    legend = alt.Legend(
        title=None,
        orient="bottom",
        gradientThickness=8,
        gradientLength=150,
        values=[0, top / 2, top],
        format="%" if "%" in format else "~g",
    )
    return alt.Fill(
        "value:Q", scale=alt.Scale(domain=stops, range=colours, interpolate="rgb"), legend=legend
    )


def make_text_colour(colours: list[str], top: float, faint_test: str = "false") -> Any:
    """Return a text colour that contrasts with the cell's fill."""
    ranges = colour_scales.find_dark_ranges(colours, top)
    dark_test = (
        " || ".join(f"inrange(datum.value, [{low}, {high}])" for low, high in ranges) or "false"
    )
    # A cell without a value has no tile, so its text lies on the page, light or dark.
    return style.make_conditional_colour(
        {f"!isValid(datum.value) || {faint_test}": NEUTRAL_COLOUR, dark_test: "white"}, "#1A1A1A"
    )


def build_heatmap(
    cells: pd.DataFrame,
    titles: tuple[str, str],
    format: str,
    colours: list[str],
    heading: alt.Title,
) -> Chart:
    """`cells` has column, row, value with its interval, and n."""
    column_count, top = cells["column"].nunique(), max(1.0, cells["value"].max())
    max_label_width = (
        88 if column_count <= 6 else 62 if column_count <= 8 else 48
    )  # without slanting
    label_width = math.ceil(style.estimate_label_width(cells["column"]))
    width = max(48, label_width) if label_width <= max_label_width else 48
    if column_count > _MAX_LABELLED_COLUMN_COUNT:
        width = max(4, 900 // column_count)
    chart_data = (
        cells[["column", "row", "value", "n"]]
        .astype({"column": str, "row": str})
        .assign(
            label=[style.format_number(value, format) for value in cells["value"]],
            interval=style.format_intervals(cells, "value", format),
        )
    )
    base = alt.Chart(chart_data).encode(
        **make_grid_axes(chart_data["column"], chart_data["row"], titles, width),
        tooltip=style.make_tooltips(
            alt.Tooltip("row:N", title=titles[1]),
            alt.Tooltip("column:N", title=titles[0]),
            alt.Tooltip("interval:N", title="Value"),
            "n:Q",
        ),
    )
    layers = [
        base.mark_rect(stroke=NEUTRAL_COLOUR, strokeWidth=0.3).encode(
            fill=make_fill_scale(colours, top, format)
        )
    ]
    if column_count <= _MAX_LABELLED_COLUMN_COUNT:
        layers.append(
            base.mark_text(fontSize=12).encode(
                text=alt.Text("label:N"), color=make_text_colour(colours, top)
            )
        )
    grid = Grid(
        *_list_rows_and_columns(chart_data),
        titles,
        (width, min(32, width)),
        colours,
        (0, top),
        format,
    )
    return attach_grid_metadata(style.layer_charts(*layers), grid, heading)


def attach_grid_metadata(chart: Chart, grid: Grid, heading: alt.Title) -> Chart:
    chart.width, chart.height = map(alt.Step, grid.step)
    chart.title, chart.usermeta = heading, asdict(grid)
    return chart


def _list_rows_and_columns(cells: pd.DataFrame) -> tuple[list[str], list[str]]:
    return list(dict.fromkeys(cells["row"])), list(dict.fromkeys(cells["column"]))


def build_paired_points(
    rows: pd.DataFrame, name: str, ends: dict[str, str], x: alt.X, format: str
) -> Chart:
    """Plot two points with intervals for each `name`. `ends` maps their columns to labels."""
    parts = []
    for end, label in ends.items():
        values = {
            f"value{side}": rows.get(f"{end}{side}", np.nan) for side in ("", "_low", "_high")
        }
        parts.append(
            rows[[name]].assign(
                end=label, interval=style.format_intervals(rows, end, format), **values
            )
        )
    labels, legend = list(ends.values()), alt.Legend(title=None, orient="bottom", labelLimit=260)
    base = alt.Chart(pd.concat(parts)).encode(
        y=make_name_axis(name, rows[name].tolist()),
        yOffset=alt.YOffset("end:N", scale=alt.Scale(domain=labels, paddingOuter=0.6)),
        color=alt.Color(
            "end:N", scale=alt.Scale(domain=labels, range=[ORANGE, BLUE]), legend=legend
        ),
        tooltip=style.make_tooltips(
            f"{name}:N",
            alt.Tooltip("end:N", title="Figure"),
            alt.Tooltip("interval:N", title="Value"),
        ),
    )
    shapes = alt.Scale(domain=labels, range=["diamond", "circle"])
    return style.layer_charts(
        base.mark_point(size=80, filled=True, opacity=1).encode(
            x=x, shape=alt.Shape("end:N", scale=shapes, legend=legend)
        ),
        base.mark_rule(strokeWidth=1.5).encode(x=alt.X("value_low:Q"), x2=alt.X2("value_high:Q")),
    )


def build_rate_bars(rows: pd.DataFrame, name: str, field: str, colour: Any) -> Chart:
    """Plot a rate with its interval for each `name`, and its value or `label` in the margin."""
    chart_data = rows[[name, field, f"{field}_low", f"{field}_high"]].assign(
        interval=style.format_intervals(rows, field, ".1%"),
        label=rows.get("label", [style.format_number(value, ".1%") for value in rows[field]]),
    )
    base = alt.Chart(chart_data).encode(
        y=make_name_axis(name, rows[name].tolist()),
        tooltip=style.make_tooltips(f"{name}:N", alt.Tooltip("interval:N", title="Share")),
    )
    return style.layer_charts(
        base.mark_bar(size=16).encode(
            x=style.make_rate_axis("", alt.X, f"{field}:Q"), color=colour
        ),
        base.mark_rule(color="#555555", strokeWidth=2).encode(
            x=alt.X(f"{field}_low:Q"), x2=alt.X2(f"{field}_high:Q")
        ),
        base.mark_text(align="left", dx=8, color=NEUTRAL_COLOUR, fontWeight="bold").encode(
            x=alt.XDatum(1), text=alt.Text("label:N")
        ),
    )


def build_lines(
    rows: pd.DataFrame,
    series: str,
    x: alt.X,
    y: alt.Y,
    field: str,
    format: str,
    palette: Palette,
    joined: bool = True,
) -> Chart:
    """Plot a line for each `series`, distinguished by colour and shape, with error bars."""
    base = alt.Chart(rows.assign(interval=style.format_intervals(rows, field, format))).encode(
        x=x,
        color=palette.colour(rows[series]),
        tooltip=style.make_tooltips(
            f"{series}:N", x.shorthand, alt.Tooltip("interval:N", title="Value"), "n:Q"
        ),
    )
    points = base.mark_point(size=55, filled=True, opacity=1).encode(
        y=y, shape=palette.shape(rows[series])
    )
    whiskers = base.mark_rule(strokeWidth=1.5, opacity=0.7).encode(
        y=alt.Y(f"{field}_low:Q"), y2=alt.Y2(f"{field}_high:Q")
    )
    line = [base.mark_line(strokeWidth=1.8).encode(y=y)] if joined else []
    return style.layer_charts(points, whiskers, *line)


def build_image_grid(
    planes: pd.DataFrame, side: int, ends: tuple[float, float], key: str, heading: alt.Title
) -> Chart:
    """Plot an image for each row and column, all on one colour scale."""
    urls = []
    for plane in planes["plane"]:
        # Upscaled here, because a PDF viewer would interpolate.
        image = rendering.resize_for_display(
            rendering.render_heatmap(plane, *ends), len(plane) * -(-2 * side // len(plane))
        )
        urls.append(
            f"data:image/png;base64,{base64.b64encode(rendering.encode_png(image, 1)).decode()}"
        )
    chart_data = planes[["column", "row"]].assign(url=urls, level=ends[0])
    grid = Grid(
        *_list_rows_and_columns(chart_data),
        ("", ""),
        (side + 6,) * 2,
        list(rendering.VIRIDIS),
        ends,
        key=key,
    )
    axes = make_grid_axes(chart_data["column"], chart_data["row"], (None, None), side + 6)
    layers = (layer.encode(**axes) for layer in build_image_layers(chart_data, side, grid))
    return attach_grid_metadata(style.layer_charts(*layers), grid, heading)


def build_image_layers(
    cells: pd.DataFrame, side: int, grid: Grid, *, legend_below: bool = False
) -> list[Chart]:
    """Return the image layer, and a layer of zero-size marks that produces the legend."""
    low, high = grid.ends
    stops = np.linspace(low, max(high, low + 1e-9), len(grid.colours)).tolist()
    scale = alt.Scale(domain=stops, range=grid.colours, interpolate="rgb")
    legend = alt.Legend(
        title=grid.key if legend_below else textwrap.wrap(grid.key, 9),
        orient="bottom" if legend_below else "right",
        gradientLength=120 if legend_below else 80,
        gradientThickness=8,
        format=".2~g",
    )
    base = alt.Chart(cells)
    return [
        base.mark_square(size=0, opacity=1).encode(
            color=alt.Color("level:Q", scale=scale, legend=legend)
        ),
        base.mark_image(width=side, height=side, smooth=False, aria=False).encode(
            url="url:N", tooltip=style.make_tooltips("column:N", "row:N")
        ),
    ]


def tabulate_planes(planes: pd.DataFrame, names: tuple[str, str]) -> pd.DataFrame:
    """Return the images' values, one row for each pixel."""
    parts = [
        pd.DataFrame(
            {
                names[0]: column,
                names[1]: row,
                "y": y.ravel(),
                "x": x.ravel(),
                "value": plane.ravel(),
            }
        )
        for column, row, plane in planes[["column", "row", "plane"]].itertuples(index=False)
        for y, x in [np.indices(plane.shape)]
    ]
    return pd.concat(parts, ignore_index=True)
