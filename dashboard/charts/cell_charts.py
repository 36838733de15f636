"""Charts of a table of cells (`row`, `column`, `value` with its bounds, and counts).

`row` and `column` are ordered categoricals. A click selects a cell.
"""

import altair as alt
import pandas as pd

from gengap.dashboard.charts import colour_scales, primitives, style
from gengap.dashboard.charts.style import METRICS, Chart, Palette

CELL_SELECTION = "cell"
MAX_LINE_COUNT = 8
_MAX_GRID_WIDTH = 840  # pixels beside the row labels, in a window of 1366
_CELL_WIDTHS = (46, 150)
_CELL_HEIGHTS, _PREFERRED_GRID_HEIGHT = (28, 48), 260
_SMALL_SAMPLE_OPACITY, _SMALL_CELL_OPACITY = 0.35, 0.1


def build_cell_heatmap(
    cells: pd.DataFrame,
    metric: str,
    axis_titles: tuple[str, str],
    title: alt.Title,
    min_image_count: int,
) -> Chart:
    """Build a heatmap whose cells are faint if they have fewer than `min_image_count` images.

    `axis_titles` are those of the columns and of the rows. The optional column `mark` is
    printed after each value.
    """
    number_format, colours = METRICS[metric].format, colour_scales.get_metric_colours(metric)
    maximum = max(1.0, cells["value"].max())
    rows, columns = _list_labels(cells["row"]), _list_labels(cells["column"])
    preferred_width = max(110, round(style.estimate_label_width(columns)) + 8)
    cell_width = min(preferred_width, _MAX_GRID_WIDTH // len(columns), _CELL_WIDTHS[1])
    cell_width = max(cell_width, _CELL_WIDTHS[0])
    cell_height = min(max(_PREFERRED_GRID_HEIGHT // len(rows), _CELL_HEIGHTS[0]), _CELL_HEIGHTS[1])
    data = _get_chart_data(cells, number_format).assign(
        label=[style.format_number(value, number_format) for value in cells["value"]]
    )
    data["label"] += cells.get("mark", "")
    is_small = f"datum.n < {min_image_count}"
    base = alt.Chart(data).encode(
        **primitives.make_grid_axes(
            pd.Series(columns, name="column"), pd.Series(rows, name="row"), (None, None), cell_width
        ),
        tooltip=_make_tooltips(metric, axis_titles),
    )
    tiles = base.mark_rect(stroke=style.NEUTRAL_COLOUR, strokeWidth=0.3, cursor="pointer").encode(
        fill=primitives.make_fill_scale(colours, maximum, number_format),
        fillOpacity=alt.FillOpacityValue(
            1, condition={"test": is_small, "value": _SMALL_CELL_OPACITY}
        ),
    )
    text_colour = primitives.make_text_colour(colours, maximum, is_small)
    labels = base.mark_text(fontSize=12, cursor="pointer").encode(
        text=alt.Text("label:N"), color=text_colour
    )
    grid = primitives.Grid(
        rows, columns, axis_titles, (cell_width, cell_height), colours, (0, maximum), number_format
    )
    chart = alt.layer(tiles.add_params(_make_selection()), labels)
    return primitives.attach_grid_metadata(chart, grid, title)


def build_cell_lines(
    cells: pd.DataFrame,
    metric: str,
    axis_titles: tuple[str, str],
    palette: Palette,
    min_image_count: int,
) -> Chart:
    """Build one line for each `row` along the ordered `column`, with 95% intervals."""
    number_format = METRICS[metric].format
    data = _get_chart_data(cells, number_format)
    columns = _list_labels(cells["column"])
    is_crowded = len(columns) * style.estimate_label_width(columns) > _MAX_GRID_WIDTH
    base = alt.Chart(data).encode(
        x=alt.X(
            "column:N",
            title=axis_titles[0],
            scale=alt.Scale(domain=columns),
            axis=alt.Axis(labelAngle=-40 if is_crowded else 0),
        ),
        color=palette.colour(data["row"]),
        tooltip=_make_tooltips(metric, axis_titles),
    )
    y = alt.Y(
        "value:Q",
        title=METRICS[metric].title,
        scale=alt.Scale(zero=False),
        axis=alt.Axis(format="%" if "%" in number_format else "~g", tickCount=6),
    )
    points = base.mark_point(size=90, filled=True, cursor="pointer").encode(
        y=y,
        shape=palette.shape(data["row"]),
        opacity=alt.OpacityValue(
            1, condition={"test": f"datum.n < {min_image_count}", "value": _SMALL_SAMPLE_OPACITY}
        ),
    )
    intervals = base.mark_rule(strokeWidth=1.5, opacity=0.5).encode(
        y=alt.Y("value_low:Q"), y2=alt.Y2("value_high:Q")
    )
    lines = base.mark_line(strokeWidth=2).encode(y=y)
    return alt.layer(intervals, lines, points.add_params(_make_selection()))


def _list_labels(labels: pd.Series) -> list[str]:
    """Return the distinct labels, in the order of their categories."""
    return labels.drop_duplicates().sort_values().tolist()


def _get_chart_data(cells: pd.DataFrame, number_format: str) -> pd.DataFrame:
    columns = ["row", "column", "value", "value_low", "value_high", "n", "n_real", "n_fake"]
    return (
        cells[columns]
        .astype({"row": str, "column": str})
        .assign(interval=style.format_intervals(cells, "value", number_format))
    )


def _make_selection() -> alt.Parameter:
    return alt.selection_point(CELL_SELECTION, fields=["row", "column"], toggle=False)


def _make_tooltips(metric: str, axis_titles: tuple[str, str]) -> list[alt.Tooltip]:
    return [
        alt.Tooltip("row:N", title=axis_titles[1]),
        alt.Tooltip("column:N", title=axis_titles[0]),
        alt.Tooltip("interval:N", title=METRICS[metric].title),
        alt.Tooltip("n_fake:Q", title="Fake images", format=","),
        alt.Tooltip("n_real:Q", title="Real images", format=","),
    ]
