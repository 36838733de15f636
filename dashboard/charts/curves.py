"""ROC and precision-recall curves of several detectors in one plot."""

from typing import Any

import altair as alt
import pandas as pd

from gengap.dashboard.charts import style
from gengap.dashboard.charts.style import NEUTRAL_COLOUR, Chart, Palette

_EXPOSURE_DASHES = {"Unseen": [1, 0], "Seen": [5, 3], "Training data unknown": [9, 2, 1, 2]}
_LOG_TICKS = [0.0001, 0.001, 0.01, 0.1, 1]


def build_roc_chart(
    curves: pd.DataFrame, points: pd.DataFrame, palette: Palette, min_fpr: float | None = None
) -> Chart:
    """Plot `tpr` against `fpr`, on a log axis from `min_fpr` if that is given.

    `curves` and `points`, the operating points, have the columns `detector` and `group`.
    """
    x = style.make_rate_axis("False positive rate (FPR)", alt.X, "fpr:Q")
    chance_rates = [0.0, 1.0]
    if min_fpr is not None:
        ticks = [tick for tick in _LOG_TICKS if tick >= min_fpr]
        x = alt.X(
            "fpr:Q",
            title="False positive rate (FPR), log scale",
            scale=alt.Scale(type="log", domain=[min_fpr, 1]),
            axis=alt.Axis(format="~%", values=ticks),
        )
        curves, points = (rows[rows["fpr"] >= min_fpr] for rows in (curves, points))
        chance_rates = sorted(curves["fpr"].unique())
    y = style.make_rate_axis("True positive rate (TPR)", alt.Y, "tpr:Q")
    chance = alt.Chart(pd.DataFrame({"fpr": chance_rates, "tpr": chance_rates})).mark_line(
        color=NEUTRAL_COLOUR, strokeDash=[1, 3], strokeWidth=1
    )
    layers = _build_layers(curves, points, palette, {"fpr": "FPR", "tpr": "TPR"}, x, y)
    return _combine_layers([chance.encode(x=x, y=y), *layers])


def build_precision_recall_chart(
    curves: pd.DataFrame, points: pd.DataFrame, palette: Palette
) -> Chart:
    """Plot `precision` against `recall`. The frames are as for `build_roc_chart`."""
    x = style.make_rate_axis("Recall (TPR)", alt.X, "recall:Q")
    y = style.make_rate_axis("Precision", alt.Y, "precision:Q")
    titles = {"recall": "Recall", "precision": "Precision"}
    return _combine_layers(_build_layers(curves, points, palette, titles, x, y))


def _build_layers(
    curves: pd.DataFrame,
    points: pd.DataFrame,
    palette: Palette,
    rate_titles: dict[str, str],
    x: alt.X,
    y: alt.Y,
) -> list[Chart]:
    fields = ["detector", "group", *rate_titles]
    tooltip = [
        alt.Tooltip("detector:N", title="Detector"),
        alt.Tooltip("group:N", title="Generators"),
        *(
            alt.Tooltip(f"{name}:Q", title=title, format=".1%")
            for name, title in rate_titles.items()
        ),
    ]
    groups = [name for name in _EXPOSURE_DASHES if name in set(curves["group"])]
    is_single_line = curves["detector"].nunique() == 1
    dash: Any = alt.Undefined if is_single_line else palette.dash(curves["detector"])
    if len(groups) > 1:
        dash = alt.StrokeDash(
            "group:N",
            scale=alt.Scale(domain=groups, range=[_EXPOSURE_DASHES[name] for name in groups]),
            legend=alt.Legend(title=None, orient="top", offset=4, symbolStrokeColor=NEUTRAL_COLOUR),
        )
    lines = (
        alt.Chart(curves[fields])
        .mark_line(strokeWidth=2)
        .encode(
            x=x, y=y, color=palette.colour(curves["detector"]), strokeDash=dash, tooltip=tooltip
        )
    )
    dots = (
        alt.Chart(points[fields].dropna())
        .mark_circle(size=80, opacity=1)
        .encode(x=x, y=y, color=palette.colour(curves["detector"], legend=False), tooltip=tooltip)
    )
    return [lines, dots]


def _combine_layers(layers: list[Chart]) -> Chart:
    chart = style.layer_charts(*layers).resolve_scale(color="independent", strokeDash="independent")
    return chart.configure_legend(symbolType="stroke", symbolSize=400, symbolStrokeWidth=2.5)
