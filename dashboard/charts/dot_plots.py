"""Dot plots with one row for each name: the generalisation gap, and paired differences."""

import altair as alt
import pandas as pd

from gengap.dashboard.charts import primitives, style
from gengap.dashboard.charts.cell_charts import CELL_SELECTION
from gengap.dashboard.charts.style import BLUE, METRICS, NEUTRAL_COLOUR, ORANGE, Chart

_MARKERS = {"unseen": ("Unseen", BLUE, "circle"), "seen": ("Seen", ORANGE, "diamond")}
_SMALL_SAMPLE_OPACITY = 0.35


def build_gap_chart(rows: pd.DataFrame, metric: str, row_title: str, min_image_count: int) -> Chart:
    """Plot `unseen` beside `seen` for each `row`, with `gap` at the right. A click selects a row.

    Rows with fewer than `min_image_count` images (`n`) are faint.
    """
    title, number_format = METRICS[metric].title, METRICS[metric].format
    data = rows[["row", "seen", "unseen", "n", "n_seen", "n_unseen"]].assign(
        label=["" if pd.isna(gap) else f"{gap:+{number_format}}" for gap in rows["gap"]],
        **{f"{end}_text": style.format_intervals(rows, end, number_format) for end in _MARKERS},
    )
    points = pd.concat(
        rows[["row", "n"]].assign(
            group=label,
            is_seen=exposure == "seen",
            **{f"value{end}": rows[exposure + end] for end in ("", "_low", "_high")},
        )
        for exposure, (label, _, _) in _MARKERS.items()
    ).dropna(subset="value")
    start = (
        max(0.0, min(0.5, int(10 * points["value"].min() - 0.5) / 10)) if metric == "auc" else 0.0
    )
    end = max(1.0, points["value"].max())
    offset = alt.ExprRef("datum.is_seen ? -4 : 4")  # so that the two intervals do not overlap
    x = alt.X(
        "value:Q",
        title=title,
        scale=alt.Scale(domain=[start, end], nice=False),
        axis=alt.Axis(tickCount=6, format="%" if "%" in number_format else ".1f", grid=True),
    )
    y = primitives.make_name_axis("row", data["row"].tolist())
    labels, colours, shapes = zip(*_MARKERS.values(), strict=True)
    legend = alt.Legend(title=None, orient="top", symbolOpacity=1, offset=2)
    is_small = {"test": f"datum.n < {min_image_count}", "value": _SMALL_SAMPLE_OPACITY}
    estimates = alt.Chart(points).encode(
        y=y,
        color=alt.Color("group:N", scale=alt.Scale(domain=labels, range=colours), legend=legend),
        opacity=alt.OpacityValue(1, condition=is_small),
    )
    shape = alt.Shape("group:N", scale=alt.Scale(domain=labels, range=shapes), legend=legend)
    base = alt.Chart(data).encode(y=y)
    click_targets = base.mark_rect(opacity=0, cursor="pointer").encode(
        tooltip=[
            alt.Tooltip("row:N", title=row_title),
            alt.Tooltip("unseen_text:N", title=f"{title}, unseen"),
            alt.Tooltip("seen_text:N", title=f"{title}, seen"),
            alt.Tooltip("label:N", title="Gap"),
            alt.Tooltip("n_unseen:Q", title="Fake images, unseen", format=","),
            alt.Tooltip("n_seen:Q", title="Fake images, seen", format=","),
        ]
    )
    return alt.layer(
        estimates.mark_point(size=100, filled=True, yOffset=offset).encode(x=x, shape=shape),
        base.mark_rule(strokeWidth=16, color=NEUTRAL_COLOUR, opacity=0.18).encode(
            x=alt.X("unseen:Q"), x2=alt.X2("seen:Q")
        ),
        estimates.mark_rule(strokeWidth=1.2, yOffset=offset, clip=True).encode(
            x=alt.X("value_low:Q"), x2=alt.X2("value_high:Q")
        ),
        base.mark_text(align="left", dx=12, fontWeight="bold", color=NEUTRAL_COLOUR).encode(
            x=alt.XDatum(end), text=alt.Text("label:N")
        ),
        click_targets.add_params(alt.selection_point(CELL_SELECTION, fields=["row"], toggle=False)),
    )


def build_difference_chart(rows: pd.DataFrame) -> Chart:
    """Plot `difference` with its interval for each `row`. Rows that are `is_mean` are diamonds."""
    data = rows[["row", "is_mean", "difference", "difference_low", "difference_high"]].assign(
        interval=style.format_intervals(rows, "difference", "+.3f")
    )
    base = alt.Chart(data).encode(
        y=primitives.make_name_axis("row", data["row"].tolist()),
        color=style.make_conditional_colour({"datum.is_mean": ORANGE}, BLUE),
        tooltip=[
            alt.Tooltip("row:N", title="Generator"),
            alt.Tooltip("interval:N", title="Difference in AUC"),
        ],
    )
    return style.layer_charts(
        base.mark_point(size=90, filled=True, opacity=1).encode(
            x=alt.X("difference:Q", title="Difference in AUC", axis=alt.Axis(tickCount=6)),
            shape=alt.ShapeValue("circle", condition={"test": "datum.is_mean", "value": "diamond"}),
        ),
        base.mark_rule(strokeWidth=2).encode(
            x=alt.X("difference_low:Q"), x2=alt.X2("difference_high:Q")
        ),
        style.make_reference_line("x", 0),
    )


def build_auc_pairs_chart(
    rows: pd.DataFrame, row_field: str, labels: dict[str, str], title: str, subtitle: str
) -> Chart:
    """Plot two AUCs for each value of `row_field`. `labels` maps each column to its label."""
    x = alt.X("value:Q", title="AUC", scale=alt.Scale(domain=[0, 1]), axis=alt.Axis(tickCount=5))
    chart = style.layer_charts(
        primitives.build_paired_points(rows, row_field, labels, x, ".3f"),
        style.make_reference_line("x", 0.5),
    )
    return style.set_title_and_size(chart, title, subtitle, 34 * len(rows))
