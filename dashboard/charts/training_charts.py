"""Training curves and reliability diagrams."""

import altair as alt
import pandas as pd

from gengap.dashboard.charts import primitives, style
from gengap.dashboard.charts.style import NEUTRAL_COLOUR, Chart, Palette

SPLIT_LABELS = {"valid": "Validation", "train": "Training", "test": "Test"}
CURVE_TITLES = {
    "loss": "Loss",
    "accuracy": "Accuracy",
    "auc": "AUC",
    "f1": "F1",
    "learning_rate": "Learning rate",
}
_SPLIT_DASHES = {"Validation": [1, 0], "Training": [6, 4], "Test": [2, 2]}
_MAX_MARKED_EPOCH_COUNT = 30  # longer curves have smaller points


def build_curve_chart(
    curves: pd.DataFrame, series: str, metric: str, palette: Palette, kept: pd.DataFrame
) -> Chart:
    """Build a line for each `series` and split, in a band from `metric`'s minimum to its maximum.

    `kept` has the rows of `curves` to circle. If `series` is "split", colour repeats the dash.
    """
    curves, kept = (rows.assign(split=rows["split"].map(SPLIT_LABELS)) for rows in (curves, kept))
    first, last = int(curves["epoch"].min()), int(curves["epoch"].max())
    x = alt.X(
        "epoch:Q",
        title="Epoch",
        scale=alt.Scale(domain=[first - 0.5, last + 0.5], nice=False),
        axis=alt.Axis(format="d", tickMinStep=1, tickCount=min(last - first + 1, 8), grid=False),
    )
    title = CURVE_TITLES[metric]
    y = alt.Y(
        f"{metric}:Q",
        title=title,
        scale=alt.Scale(zero=metric in ("loss", "learning_rate")),
        axis=alt.Axis(format="~%" if metric == "accuracy" else "~g", tickCount=6),
    )
    base = alt.Chart(curves).encode(
        x=x, color=palette.colour(curves[series]), detail=alt.Detail("split:N")
    )
    splits = [label for label in _SPLIT_DASHES if label in set(curves["split"])]
    dashes = alt.StrokeDash(
        "split:N",
        scale=alt.Scale(domain=splits, range=[_SPLIT_DASHES[label] for label in splits]),
        legend=alt.Legend(
            title=None, orient="bottom", symbolStrokeColor=NEUTRAL_COLOUR, symbolSize=400
        )
        if series != "split"
        else None,
    )
    lines = base.mark_line(strokeWidth=2).encode(y=y)
    point_size = 36 if last - first < _MAX_MARKED_EPOCH_COUNT else 12
    layers = [
        base.mark_point(size=point_size, filled=True, opacity=1).encode(
            y=y,
            shape=palette.shape(curves[series]),
            tooltip=style.make_tooltips(
                *(f"{name}:N" for name in dict.fromkeys([series, "split"])),
                "epoch:Q",
                alt.Tooltip(f"{metric}:Q", title=title, format=".4~g"),
                "seeds:Q",
            ),
        ),
        base.mark_area(opacity=0.2).encode(
            y=alt.Y(f"{metric}_min:Q", title=title), y2=alt.Y2(f"{metric}_max:Q")
        ),
        lines.encode(strokeDash=dashes) if len(splits) > 1 else lines,
    ]
    if len(kept):
        circles = alt.Chart(kept).mark_point(size=200, color=NEUTRAL_COLOUR, strokeWidth=2)
        layers.append(circles.encode(x=x, y=y))
    return style.layer_charts(*layers)


def build_reliability_chart(bins: pd.DataFrame) -> Chart:
    """Build the share of fakes against the predicted probability, for each value of `scores`."""
    x = style.make_rate_axis("Predicted probability of fake", alt.X, "probability:Q")
    y = style.make_rate_axis("Observed share of fakes", alt.Y, "share:Q")
    diagonal = alt.Chart(pd.DataFrame({"probability": [0, 1], "share": [0, 1]})).encode(x=x, y=y)
    palette = Palette.from_names(bins["scores"])
    return style.layer_charts(
        diagonal.mark_line(color=NEUTRAL_COLOUR, strokeDash=[4, 4], strokeWidth=1),
        primitives.build_lines(bins, "scores", x, y, "share", ".1%", palette),
    )
