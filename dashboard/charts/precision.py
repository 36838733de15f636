"""Precision against the base rate, with its interval."""

import altair as alt
import pandas as pd

from gengap.dashboard.charts import style
from gengap.dashboard.charts.style import BLUE, Chart


def build_precision_chart(rows: pd.DataFrame, base_rate: float) -> Chart:
    """Plot `precision` against `base_rate` on a log axis, and mark the row at `base_rate`."""
    data = rows.assign(interval=style.format_intervals(rows, "precision", ".1%"))
    x = alt.X(
        "base_rate:Q",
        title="Base rate: the share of images that are fake",
        scale=alt.Scale(type="log", nice=False),
        axis=alt.Axis(values=[0.0001, 0.001, 0.01, 0.05, 0.1, 0.5], format="~%"),
    )
    y = style.make_rate_axis("Precision", alt.Y, "precision:Q")
    tooltip = [
        alt.Tooltip("base_rate:Q", title="Base rate", format=".2~%"),
        alt.Tooltip("interval:N", title="Precision"),
    ]
    curve = alt.Chart(data).encode(x=x, tooltip=tooltip)
    marker = alt.Chart(data[data["base_rate"] == base_rate]).encode(x=x, y=y, tooltip=tooltip)
    return style.layer_charts(
        curve.mark_line(color=BLUE, strokeWidth=2).encode(y=y),
        curve.mark_area(color=BLUE, opacity=0.2).encode(
            y=alt.Y("precision_low:Q"), y2=alt.Y2("precision_high:Q")
        ),
        marker.mark_point(color=BLUE, size=90, filled=True, opacity=1),
    )
