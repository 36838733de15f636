"""Charts of scores that several pages draw: histograms and confusion matrices."""

import math

import altair as alt
import pandas as pd

from gengap.dashboard.charts import primitives, style
from gengap.dashboard.charts.style import BLUE, NEUTRAL_COLOUR, RED, Chart, Palette
from gengap.pipeline.common.errors import pluralize

_MAX_OUTLINE_COUNT = 6
_STRIP_HEIGHT = 24
_TOOLTIP = [
    alt.Tooltip("source:N", title="Source"),
    alt.Tooltip("n:Q", title="Images", format=",.1~f"),
    alt.Tooltip("start:Q", title="From logit", format=".3g"),
]


def build_histograms(
    bins: pd.DataFrame,
    threshold: float,
    palette: Palette,
    title: str = "Scores",
    logit_range: tuple[float, float] | None = None,
) -> Chart:
    """Draw the rows of `histograms.bin_samples` as outlines, or for many sources as strips."""
    sample_size = style.format_sample_size(bins.groupby("source")["n"].sum().round())
    subtitle = f"{sample_size}; scores right of the dashed line are flagged"
    if outlier_count := round(bins["beyond"].sum()):
        subtitle += f"; the end bins include {pluralize(outlier_count, 'outlier')}"
    x = alt.X("start:Q", title="Score (logit)", axis=alt.Axis(grid=False, tickCount=7))
    if logit_range:
        low, high = logit_range
        if math.isfinite(threshold):
            low, high = min(low, threshold), max(high, threshold)
        x = x.scale(domain=[low, high])
    rules = [style.make_reference_line("x", threshold)] if math.isfinite(threshold) else []
    source_count = bins["source"].nunique()
    if source_count > _MAX_OUTLINE_COUNT:
        chart = style.layer_charts(_build_strips(bins, x, palette), *rules)
        subtitle += "; a stronger colour is more images"
        return style.set_title_and_size(chart, title, subtitle, _STRIP_HEIGHT * source_count)
    chart = style.layer_charts(*_build_outlines(bins, x, palette), *rules)
    chart = chart.resolve_scale(color="independent", strokeDash="independent")
    return style.set_title_and_size(chart.configure_legend(symbolSize=500), title, subtitle)


def _build_strips(bins: pd.DataFrame, x: alt.X, palette: Palette) -> Chart:
    opacity = alt.Opacity("share:Q", scale=alt.Scale(type="sqrt", range=[0.05, 1]), legend=None)
    return (
        alt.Chart(bins)
        .mark_bar(size=16)
        .encode(
            x=x,
            x2=alt.X2("stop:Q"),
            y=primitives.make_name_axis("source", palette.order(bins["source"])),
            tooltip=_TOOLTIP,
            color=palette.colour(bins["source"], legend=False),
            opacity=opacity,
        )
    )


def _build_outlines(bins: pd.DataFrame, x: alt.X, palette: Palette) -> list[Chart]:
    """Empty bins are added, with one at each end, so that every outline returns to zero."""
    sources = bins["source"]
    first_edge, bin_width = bins["start"].min(), (bins["stop"] - bins["start"]).iloc[0]
    indices = ((bins["start"] - first_edge) / bin_width).round().astype(int)
    all_bins = pd.MultiIndex.from_product(
        [sources.unique(), range(-1, indices.max() + 2)], names=["source", "bin"]
    )
    data = bins.assign(bin=indices).set_index(["source", "bin"])[["n", "share"]]
    data = data.reindex(all_bins, fill_value=0).reset_index()
    data["start"] = first_edge + bin_width * data["bin"].clip(lower=-1e-6)
    y = alt.Y(
        "share:Q", title="Share of images", stack=None, axis=alt.Axis(format="%", tickCount=5)
    )
    base = alt.Chart(data).encode(x=x, y=y, tooltip=_TOOLTIP)
    return [
        base.mark_area(interpolate="step-after", opacity=0.2).encode(
            color=palette.colour(sources, legend=False)
        ),
        base.mark_line(interpolate="step-after", strokeWidth=1.8).encode(
            color=palette.colour(sources), strokeDash=palette.dash(sources)
        ),
    ]


def build_confusion_chart(cell: pd.Series, title: str) -> Chart:
    """Draw the counts `passes`, `false_alarms`, `misses` and `hits` of `cell`."""
    labels, predictions = ["Real", "Fake"], ["Not flagged", "Flagged"]
    counts = pd.DataFrame(
        {
            "label": [label for label in labels for _ in predictions],
            "prediction": predictions * 2,
            "count": [float(cell[name]) for name in ("passes", "false_alarms", "misses", "hits")],
            "colour": [BLUE, RED, RED, BLUE],
        }
    )
    class_sizes = counts.groupby("label")["count"].transform("sum")
    counts["share"] = counts["count"] / class_sizes.clip(lower=1)
    axis = {"ticks": False, "domain": False, "labelAngle": 0}
    base = alt.Chart(counts).encode(
        x=alt.X("prediction:N", title=None, sort=predictions, axis={"orient": "top", **axis}),
        y=alt.Y("label:N", title=None, sort=labels, axis=axis),
        tooltip=style.make_tooltips(
            "label:N", "prediction:N", "count:Q", alt.Tooltip("share:Q", format=".1%")
        ),
    )
    tiles = base.mark_rect().encode(
        color=alt.Color("colour:N", scale=None),
        opacity=alt.Opacity("share:Q", scale=alt.Scale(domain=[0, 1], range=[0, 1]), legend=None),
    )
    text_colour = style.make_conditional_colour({"datum.share > 0.6": "white"}, "#1A1A1A")
    chart = style.layer_charts(
        base.mark_rect(color="#F1F1F1", stroke=NEUTRAL_COLOUR, strokeWidth=0.3),
        tiles,
        base.mark_text(dy=-6, fontSize=15, fontWeight="bold").encode(
            text=alt.Text("count:Q", format=",.1~f"), color=text_colour
        ),
        base.mark_text(dy=11, fontSize=10).encode(
            text=alt.Text("share:Q", format=".1%"), color=text_colour
        ),
    )
    heading = style.make_title(title, f"n = {counts['count'].sum():,.0f}")
    return chart.properties(title=heading, width=alt.Step(84), height=alt.Step(56))
