"""Charts of CycleGAN probes, with one series for each `source`."""

import altair as alt
import pandas as pd

from gengap.dashboard.charts import primitives, style
from gengap.dashboard.charts.style import Chart, Palette, set_title_and_size


def build_probe_curves(
    rows: pd.DataFrame,
    x: alt.X,
    title: str,
    palette: Palette,
    y_title: str = "Change of the reconstruction",
    reference: tuple[float, str] | None = None,
) -> Chart:
    """`reference` is the x value and the description of a dashed line."""
    y = alt.Y("value:Q", title=y_title)
    chart = primitives.build_lines(rows, "source", x, y, "value", ".4f", palette)
    subtitle = f"{style.format_sample_size(rows['n'])} photos, 95% intervals"
    if reference:
        chart = style.layer_charts(chart, style.make_reference_line("x", reference[0]))
        subtitle += f"; dashed: {reference[1]}"
    return set_title_and_size(chart, title, subtitle)


def build_loss_curves(rows: pd.DataFrame, title: str, palette: Palette) -> Chart:
    lines = (
        alt.Chart(rows)
        .mark_line(strokeWidth=1.3)
        .encode(
            x=alt.X("step:Q", title="Step", axis=alt.Axis(tickCount=4)),
            y=alt.Y("value:Q", title=None, scale=alt.Scale(type="log"), axis=alt.Axis(tickCount=5)),
            color=palette.colour(rows["source"]),
            strokeDash=palette.dash(rows["source"]),
            tooltip=style.make_tooltips("source:N", "step:Q", alt.Tooltip("value:Q", format=".4f")),
        )
    )
    return set_title_and_size(lines, title, "Means over 100 steps")


def build_detection_points(rows: pd.DataFrame, palette: Palette) -> Chart:
    """Plot each detector's `auc` on a CycleGAN against that CycleGAN's `white` noise damage."""
    x = alt.X(
        "white:Q",
        title="Hidden signal: damage from white noise of 3/255",
        axis=alt.Axis(tickCount=5),
    )
    y = alt.Y("auc:Q", title="AUC", scale=alt.Scale(domain=[0, 1]))
    points = primitives.build_lines(rows, "detector", x, y, "auc", ".3f", palette, joined=False)
    labels = (
        alt.Chart(rows.drop_duplicates("tested_on"))
        .mark_text(angle=270, align="left", color=style.NEUTRAL_COLOUR)
        .encode(x=x, y=alt.YDatum(0.02), text="tested_on:N")
    )
    return set_title_and_size(
        style.layer_charts(points, labels, style.make_reference_line("y", 0.5)),
        "Do the detectors see the signal?",
        f"{style.format_sample_size(rows['n'])} fakes, 95% intervals; the dashed line is chance",
    )
