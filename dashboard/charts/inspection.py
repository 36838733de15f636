"""Charts of one image's score."""

import altair as alt
import pandas as pd

from gengap.dashboard.charts import primitives, style
from gengap.dashboard.charts.style import BLUE, NEUTRAL_COLOUR, ORANGE, RED, Chart

CLASS_LABELS = {True: "Real test images", False: "Fake test images"}
_LOGIT_TITLE = "Score (logit)"


def build_score_histogram(bins: pd.DataFrame, threshold: float, logit: float | None) -> Chart:
    """Draw each class's test scores, the threshold and, if given, one image's `logit`."""
    marked = [threshold] if logit is None else [threshold, logit]
    ends = [*marked, *bins["start"], *bins["end"]]
    margin = max(0.04 * (max(ends) - min(ends)), 0.5)
    low, high = min(ends) - margin, max(ends) + margin
    x_scale = alt.Scale(domain=[low, high], nice=False, zero=False)
    x_axis = alt.Axis(tickCount=6, grid=False)
    # The space above the bars holds the labels.
    y_scale = alt.Scale(domain=[0, 1.3 * max(bins["share"], default=1)], nice=False)
    colour_scale = alt.Scale(domain=list(CLASS_LABELS.values()), range=[BLUE, ORANGE])
    bars = (
        alt.Chart(bins)
        .mark_rect(opacity=0.6)
        .encode(
            x=alt.X("start:Q", title=_LOGIT_TITLE, scale=x_scale, axis=x_axis),
            x2=alt.X2("end:Q"),
            y=alt.Y("share:Q", title=None, scale=y_scale, axis=alt.Axis(format="%", tickCount=3)),
            y2=alt.Y2Datum(0),
            color=alt.Color(
                "label:N", scale=colour_scale, legend=alt.Legend(title=None, orient="bottom")
            ),
            tooltip=style.make_tooltips(
                alt.Tooltip("label:N", title="Class"),
                alt.Tooltip("count:Q", title="Images"),
                alt.Tooltip("share:Q", title="Share of the class", format=".1%"),
            ),
        )
    )
    layers = [
        bars,
        style.make_reference_line("x", threshold),
        _make_label(threshold, "Threshold", 8, NEUTRAL_COLOUR, threshold > (low + high) / 2),
    ]
    if logit is not None:
        marker = alt.Chart(pd.DataFrame({"logit": [logit]})).mark_rule(color=RED, strokeWidth=3)
        label = _make_label(logit, f"This image: {logit:+.2f}", 28, RED, logit > (low + high) / 2)
        layers += [marker.encode(x=alt.X("logit:Q", title=_LOGIT_TITLE)), label]
    return style.layer_charts(*layers)


def _make_label(logit: float, text: str, y: int, colour: str, is_on_left: bool) -> Chart:
    return (
        alt.Chart(pd.DataFrame({"text": [text]}))
        .mark_text(
            align="right" if is_on_left else "left",
            dx=-6 if is_on_left else 6,
            color=colour,
            fontSize=13,
            fontWeight="bold",
        )
        .encode(x=alt.XDatum(logit), y=alt.YValue(y), text=alt.Text("text:N"))
    )


def build_labelled_bars(rows: pd.DataFrame, name: str, value: str, title: str) -> Chart:
    """Draw a bar for each `name`. It is red where `is_highlighted`, and ends with its `label`."""
    base = alt.Chart(rows).encode(
        y=primitives.make_name_axis(name, rows[name].tolist()),
        tooltip=style.make_tooltips(f"{name}:N", alt.Tooltip(f"{value}:Q", format="+.2f")),
    )
    bars = base.mark_bar(size=14).encode(
        x=alt.X(f"{value}:Q", title=title, axis=alt.Axis(tickCount=6)),
        color=style.make_conditional_colour({"datum.is_highlighted": RED}, BLUE),
    )
    return style.layer_charts(bars, _make_row_labels(base))


def build_source_ranges(rows: pd.DataFrame, logit: float) -> Chart:
    """Draw the range and the central 90% of each source's test logits, and a line at `logit`."""
    base = alt.Chart(rows.assign(label=rows["below"].map("above {:.0%}".format))).encode(
        y=primitives.make_name_axis("source", rows["source"].tolist()),
        tooltip=style.make_tooltips(
            "source:N", "n:Q", alt.Tooltip("below:Q", title="Lower than this image", format=".1%")
        ),
    )
    colour = style.make_conditional_colour({"datum.is_real": BLUE}, ORANGE)
    x = alt.X("lowest:Q", title=_LOGIT_TITLE, axis=alt.Axis(tickCount=6))
    return style.layer_charts(
        base.mark_rule(strokeWidth=1.5).encode(x=x, x2=alt.X2("highest:Q"), color=colour),
        base.mark_bar(size=9).encode(x=alt.X("low:Q"), x2=alt.X2("high:Q"), color=colour),
        _make_row_labels(base),
        style.make_reference_line("x", logit),
    )


def _make_row_labels(base: Chart) -> Chart:
    return base.mark_text(align="left", dx=8, color=NEUTRAL_COLOUR).encode(
        x=alt.XValue("width"), text=alt.Text("label:N")
    )
