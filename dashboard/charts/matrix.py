"""The train x test matrix of one detector."""

from collections import Counter
from typing import Any

import altair as alt
import numpy as np
import pandas as pd

from gengap.dashboard.charts import primitives, style
from gengap.dashboard.charts.cell_charts import CELL_SELECTION
from gengap.dashboard.charts.colour_scales import get_metric_colours
from gengap.dashboard.charts.style import (
    METRICS,
    NEUTRAL_COLOUR,
    ORANGE,
    Chart,
    format_intervals,
    format_number,
)

_HIGH_FPR = 0.2  # from this FPR on, a cell prints it, because its TPR alone would mislead
_MAX_WIDE_COLUMN_COUNT = 13  # in a window of 1366 pixels


def build_matrix_chart(
    cells: pd.DataFrame,
    metric: str,
    subtitle: str,
    maximum: float = 1.0,
    selected_cell: tuple[str, str] | None = None,
) -> Chart:
    """Build the matrix from rows of `cell_metrics.average_seeds`.

    `maximum` ends the colour scale. `selected_cell`, a training set and a generator, is outlined.
    """
    number_format, colours = METRICS[metric].format, get_metric_colours(metric)
    has_seeds = bool((cells["seeds"] > 1).any())
    side_lengths = cells[["trained_on", "tested_on"]].nunique()
    is_dense = not has_seeds and side_lengths.min() > _MAX_WIDE_COLUMN_COUNT
    data = _get_chart_data(cells, metric, is_dense, selected_cell)
    columns = list(data["column"].unique())
    rows = sorted(
        data["row"].unique(),
        key=lambda name: columns.index(name) if name in columns else len(columns),
    )
    width = 82 if has_seeds else 78 if len(columns) <= 5 else 54 if is_dense else 68
    axes = [(data["column"], "Tested on"), (pd.Series(rows, name="row"), "Trained on")]
    is_transposed = primitives.should_transpose(len(columns), len(rows))
    (x_labels, x_title), (y_labels, y_title) = axes[::-1] if is_transposed else axes
    base = alt.Chart()  # the data and the axes are set once, on the layered chart
    tiles = base.mark_rect(cursor="pointer", stroke=NEUTRAL_COLOUR, strokeWidth=0.3, invalid="show")
    tiles = tiles.encode(fill=primitives.make_fill_scale(colours, maximum, number_format))
    tiles = tiles.add_params(
        alt.selection_point(CELL_SELECTION, fields=["trained_on", "tested_on"], toggle=False)
    )
    text_colour = primitives.make_text_colour(colours, maximum)

    def build_text(field: str, dy: int, size: int, **font: Any) -> Chart:
        marks = base.mark_text(dy=dy, fontSize=size, cursor="pointer", **font)
        return marks.encode(text=alt.Text(f"{field}:N"), color=text_colour)

    detail_fields = ["rate_label"]
    if metric not in ("tpr", "fpr") and (data["high_fpr_label"] != "").any():
        detail_fields.append("high_fpr_label")
    if has_seeds:
        detail_fields.append("seed_range")
    offset = 6 * (len(detail_fields) - 1)
    labels = style.layer_charts(
        build_text("exposure_label", -18 - offset, 10, fontStyle="italic"),
        build_text("label", -3 - offset, 15, fontWeight="bold"),
        *(
            build_text(field, 14 - offset + 13 * line, 10)
            for line, field in enumerate(detail_fields)
        ),
        base.transform_filter("datum.is_selected").mark_rect(
            filled=False, stroke=ORANGE, strokeWidth=3
        ),
    )
    chart = alt.layer(tiles, data=data).encode(
        **primitives.make_grid_axes(x_labels, y_labels, (x_title, y_title), width),
        tooltip=_make_tooltips(metric, has_seeds),
    )
    chart.layer.append(labels)
    compact_subtitle = subtitle
    if metric != "fpr" and cells["fpr"].notna().any():
        fpr_range = dict.fromkeys(f"{rate:.1%}" for rate in cells["fpr"].agg(["min", "max"]))
        compact_subtitle += f"; FPR {' to '.join(fpr_range)}"
    grid = primitives.Grid(
        rows,
        columns,
        ("Tested on", "Trained on"),
        (width, 58 + 2 * offset),
        colours,
        (0, maximum),
        number_format,
        compact_subtitle,
        turned=is_transposed,
    )
    if has_seeds:
        subtitle += "; mean and range over seeds"
    if (data["exposure_label"] == "related").any():
        subtitle += "; related: trained on another source of the same generator"
    title = style.make_title(cells["detector"].iloc[0], subtitle)
    return primitives.attach_grid_metadata(chart, grid, title)


def abbreviate_training_sets(cells: pd.DataFrame) -> dict[str, str]:
    """Label a long training set by the generators that it omits, if that is shorter and unique."""
    labels: dict[str, str] = {}
    for name, rows in cells.groupby("trained_on"):
        is_trained = rows["trained"].fillna(False).astype(bool)
        omitted = ", ".join(rows["tested_on"][~is_trained])
        label = f"all but {omitted}" if omitted else "all"
        # Only a name that lists its generators is replaced. Another may name omitted real sources.
        lists_generators = len(rows) == cells["tested_on"].nunique() and name.count("+") > 1
        is_shorter = lists_generators and is_trained.any() and len(label) < len(name)
        labels[name] = label if is_shorter else name
    counts = Counter(labels.values())
    return {name: label if counts[label] == 1 else name for name, label in labels.items()}


def _get_chart_data(
    cells: pd.DataFrame, metric: str, is_dense: bool, selected_cell: tuple[str, str] | None
) -> pd.DataFrame:
    number_format, rate = METRICS[metric].format, "fpr" if metric == "tpr" else "tpr"
    rate_format = ".0%" if is_dense else ".1%"
    keys = zip(cells["trained_on"], cells["tested_on"], strict=True)
    return cells[["trained_on", "tested_on", "n_real", "n_fake"]].assign(
        column=cells["tested_on"],
        row=cells["row"],
        value=cells[metric],
        label=[format_number(value, number_format) for value in cells[metric]],
        rate_label=[f"{rate.upper()} {format_number(value, rate_format)}" for value in cells[rate]],
        high_fpr_label=[
            f"FPR {fpr:.0%}" if fpr >= _HIGH_FPR else "" for fpr in cells["fpr"].astype(float)
        ],
        seed_range=[
            f"{format_number(low, number_format)} to {format_number(high, number_format)}"
            for low, high in zip(cells[f"{metric}_min"], cells[f"{metric}_max"], strict=True)
        ],
        exposure_label=np.select(
            [cells[name].fillna(False).astype(bool) for name in ("trained", "seen")],
            ["seen", "related"],
            "",
        ),
        interval=format_intervals(cells, metric, number_format),
        tpr_interval=format_intervals(cells, "tpr", ".1%"),
        fpr_interval=format_intervals(cells, "fpr", ".1%"),
        is_selected=[key == selected_cell for key in keys],
    )


def _make_tooltips(metric: str, has_seeds: bool) -> list[alt.Tooltip]:
    rates = [rate for rate in ("tpr", "fpr") if rate != metric]
    return [
        alt.Tooltip("trained_on:N", title="Trained on"),
        alt.Tooltip("tested_on:N", title="Tested on"),
        alt.Tooltip("interval:N", title=METRICS[metric].title),
        *([alt.Tooltip("seed_range:N", title="Range over seeds")] if has_seeds else []),
        *(alt.Tooltip(f"{rate}_interval:N", title=rate.upper()) for rate in rates),
        alt.Tooltip("n_fake:Q", title="Fake images", format=","),
        alt.Tooltip("n_real:Q", title="Real images", format=","),
    ]
