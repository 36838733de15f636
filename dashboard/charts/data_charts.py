"""Charts of a study's data: the size of each source, and shortcuts in its files."""

import altair as alt
import pandas as pd

from gengap.dashboard.charts import primitives, style
from gengap.dashboard.charts.style import Chart
from gengap.dashboard.charts.training_charts import SPLIT_LABELS

_SPLIT_COLOURS = {"train": "#2166AC", "valid": "#67A9CF", "test": "#F4C684"}
_SEVERITY_LABELS = {"problem": "Shortcut", "info": "Weak, uncertain or content-dependent"}


def build_balance_chart(counts: pd.DataFrame) -> Chart:
    """Build a stacked bar for each `row`, from its `n_train`, `n_valid` and `n_test`."""
    splits = [split for split in _SPLIT_COLOURS if counts[f"n_{split}"].any()]
    bars = pd.concat(
        counts[["row"]].assign(split=SPLIT_LABELS[split], order=order, images=counts[f"n_{split}"])
        for order, split in enumerate(splits)
    )
    colours = alt.Scale(
        domain=[SPLIT_LABELS[split] for split in splits],
        range=[_SPLIT_COLOURS[split] for split in splits],
    )
    return (
        alt.Chart(bars)
        .mark_bar(height=alt.RelativeBandSize(0.8))
        .encode(
            x=alt.X("images:Q", title="Images", axis=alt.Axis(tickCount=4)),
            y=primitives.make_name_axis("row", counts["row"].tolist()),
            color=alt.Color(
                "split:N", scale=colours, legend=alt.Legend(title=None, orient="bottom")
            ),
            order=alt.Order("order:Q"),
            tooltip=style.make_tooltips(
                alt.Tooltip("row:N", title="source"), "split:N", alt.Tooltip("images:Q", format=",")
            ),
        )
    )


def build_shortcuts_chart(findings: pd.DataFrame) -> Chart:
    """Build a row for each file `property`, with a point for each generator's `auc`."""
    points = findings[["property", "source", "auc", "message"]].assign(
        severity=findings["severity"].map(_SEVERITY_LABELS),
        # Spread out the generators, many of which have the same AUC.
        offset=findings.groupby("property")["auc"].transform(
            lambda aucs: (pd.RangeIndex(len(aucs)) + 0.5) / len(aucs)
        ),
    )
    labels, legend = (
        list(_SEVERITY_LABELS.values()),
        alt.Legend(title=None, orient="bottom", labelLimit=260),
    )
    chart = (
        alt.Chart(points)
        .mark_point(size=70, filled=True, opacity=0.75)
        .encode(
            x=alt.X(
                "auc:Q",
                title="AUC of the property alone (0.5 is chance)",
                scale=alt.Scale(domain=[0.48, 1.01], nice=False),
                axis=alt.Axis(tickCount=5, format=".1f"),
            ),
            y=primitives.make_name_axis("property", points["property"].unique().tolist()),
            yOffset=alt.YOffset("offset:Q", scale=alt.Scale(domain=[-0.4, 1.4])),
            color=alt.Color(
                "severity:N",
                scale=alt.Scale(domain=labels, range=[style.RED, style.BLUE]),
                legend=legend,
            ),
            shape=alt.Shape(
                "severity:N",
                scale=alt.Scale(domain=labels, range=["diamond", "circle"]),
                legend=legend,
            ),
            tooltip=style.make_tooltips("source:N", alt.Tooltip("message:N", title="finding")),
        )
    )
    return style.layer_charts(chart, style.make_reference_line("x", 0.6))
