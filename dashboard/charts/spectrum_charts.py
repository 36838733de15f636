"""Charts over spatial frequency: ring spectra, their differences, and ring weights."""

import altair as alt
import pandas as pd

from gengap.dashboard.charts import style
from gengap.dashboard.charts.style import Chart, Palette

_FREQUENCY_TITLE = "Spatial frequency (cycles per pixel)"


def build_spectrum_chart(
    rings: pd.DataFrame, series: str, palette: Palette, baseline: pd.DataFrame | None = None
) -> Chart:
    """Build each series' `mean` in a band from `low` to `high`. `baseline` is dotted."""
    return _build_banded_lines(rings, series, "mean", "Mean log magnitude", palette, baseline)


def build_difference_chart(
    rings: pd.DataFrame, series: str, palette: Palette, baseline: pd.DataFrame | None = None
) -> Chart:
    """Build each series' `difference` in a band of `margin` on either side."""
    banded = rings.assign(
        low=rings["difference"] - rings["margin"], high=rings["difference"] + rings["margin"]
    )
    title = "Log magnitude, fake minus real"
    lines = _build_banded_lines(banded, series, "difference", title, palette, baseline)
    return style.layer_charts(lines, style.make_reference_line("y", 0))


def build_weights_chart(weights: pd.DataFrame, max_weight: float) -> Chart:
    half_width = 0.2 / len(weights)
    bars = weights[["ring", "weight"]].assign(
        start=weights["frequency"] - half_width, stop=weights["frequency"] + half_width
    )
    return (
        alt.Chart(bars)
        .mark_rect()
        .encode(
            x=_make_frequency_axis("start"),
            x2=alt.X2("stop:Q"),
            y=alt.Y("weight:Q", title="Weight", scale=alt.Scale(domain=[-max_weight, max_weight])),
            y2=alt.Y2Datum(0),
            color=style.make_conditional_colour({"datum.weight > 0": style.RED}, style.BLUE),
            tooltip=style.make_tooltips("ring:Q", alt.Tooltip("weight:Q", format=".2f")),
        )
    )


def _make_frequency_axis(field: str) -> alt.X:
    return alt.X(
        f"{field}:Q",
        title=_FREQUENCY_TITLE,
        scale=alt.Scale(domain=[0, 0.5]),
        axis=alt.Axis(tickCount=5),
    )


def _build_banded_lines(
    rings: pd.DataFrame,
    series: str,
    field: str,
    title: str,
    palette: Palette,
    baseline: pd.DataFrame | None,
) -> Chart:
    names = rings[series]
    y = alt.Y(f"{field}:Q", title=title, scale=alt.Scale(zero=False))
    base = alt.Chart(rings[[series, "frequency", "n", field, "low", "high"]]).encode(
        x=_make_frequency_axis("frequency"), color=palette.colour(names)
    )
    tooltips = style.make_tooltips(
        f"{series}:N",
        alt.Tooltip("frequency:Q", title="Cycles per pixel", format=".3f"),
        alt.Tooltip(f"{field}:Q", title=title, format=".3f"),
        alt.Tooltip("n:Q", title="Images", format=","),
    )
    layers = [
        base.mark_point(size=26, filled=True, opacity=1).encode(
            y=y, shape=palette.shape(names), tooltip=tooltips
        ),
        base.mark_area(opacity=min(0.2, 0.6 / names.nunique())).encode(
            y=alt.Y("low:Q", title=title), y2=alt.Y2("high:Q")
        ),
        base.mark_line(strokeWidth=1.8).encode(y=y),
    ]
    if baseline is not None and len(baseline):
        dotted = base.properties(data=baseline[[series, "frequency", field]])
        layers.append(dotted.mark_line(strokeDash=[2, 3], strokeWidth=1.5).encode(y=y))
    return style.layer_charts(*layers)
