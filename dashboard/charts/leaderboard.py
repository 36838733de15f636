"""A dot plot of detectors with 95% intervals, seen beside unseen."""

import altair as alt
import pandas as pd

from gengap.dashboard.charts import primitives, style
from gengap.dashboard.charts.style import Chart

_BLUE, _ORANGE = "#2684C6", "#C77C00"  # legible as text on both light and dark backgrounds
_MARKERS = {
    "Unseen generators": (_BLUE, "circle"),
    "Seen generators": (_ORANGE, "diamond"),
    "Training data unknown": (_BLUE, "square"),
}
_GROUPS = dict(zip(("unseen", "seen", "unknown"), _MARKERS, strict=True))
_ROW_HEIGHTS = (30, 56)
_PREFERRED_HEIGHT = 330


def get_leaderboard_height(detector_count: int) -> int:
    row_height = min(max(_PREFERRED_HEIGHT // detector_count, _ROW_HEIGHTS[0]), _ROW_HEIGHTS[1])
    return row_height * detector_count


def build_leaderboard_chart(
    rows: pd.DataFrame, metric: str, axis_title: str, number_format: str, *, from_zero: bool
) -> Chart:
    """Plot `metric` for each `detector` and `exposure`, in the order of `rows`."""
    data = rows[["detector", "n_fake", "n_real"]].assign(
        group=rows["exposure"].map(_GROUPS),
        label=[style.format_number(value, number_format) for value in rows[metric]],
        interval=style.format_intervals(rows, metric, number_format),
        **{"value" + end: rows[metric + end] for end in ("", "_low", "_high")},
    )
    groups = [name for name in _MARKERS if name in set(data["group"])]
    colours, shapes = zip(*(_MARKERS[name] for name in groups), strict=True)
    legend = alt.Legend(title=None, orient="bottom") if len(groups) > 1 else None
    lowest = data[["value", "value_low"]].min(axis=None)
    start = 0.0 if from_zero else min(0.5, int(10 * lowest) / 10)
    base = alt.Chart(data).encode(
        y=primitives.make_name_axis("detector", list(dict.fromkeys(data["detector"]))),
        yOffset=alt.YOffset("group:N", scale=alt.Scale(domain=groups, paddingOuter=0.25)),
        color=alt.Color("group:N", scale=alt.Scale(domain=groups, range=colours), legend=legend),
        tooltip=[
            alt.Tooltip("detector:N", title="Detector"),
            alt.Tooltip("group:N", title="Tested on"),
            alt.Tooltip("interval:N", title=axis_title),
            alt.Tooltip("n_fake:Q", title="Fake images", format=","),
            alt.Tooltip("n_real:Q", title="Real images", format=","),
        ],
    )
    x = alt.X(
        "value:Q",
        title=axis_title,
        scale=alt.Scale(domain=[start, 1], nice=False),
        axis=alt.Axis(tickCount=5, format="%" if "%" in number_format else ".1f", grid=True),
    )
    shape = alt.Shape("group:N", scale=alt.Scale(domain=groups, range=shapes), legend=legend)
    return style.layer_charts(
        base.mark_point(size=110, filled=True, opacity=1).encode(x=x, shape=shape),
        base.mark_rule(strokeWidth=2).encode(x=alt.X("value_low:Q"), x2=alt.X2("value_high:Q")),
        base.mark_text(align="left", dx=12, fontSize=12, fontWeight="bold").encode(
            x=alt.XDatum(1), text=alt.Text("label:N")
        ),
    )
