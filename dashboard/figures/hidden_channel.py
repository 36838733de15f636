"""Figures, tables and summaries of the probes of a study's CycleGANs."""

import math
from typing import Any, Literal

import altair as alt
import pandas as pd

from gengap.dashboard.charts import hidden_channel as charts
from gengap.dashboard.charts import style
from gengap.dashboard.charts.figure_types import Column, Figure, Table
from gengap.dashboard.figures import hidden_channel_findings as findings
from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.registry import filter_equal, register_figure, require_rows
from gengap.pipeline.store import probes

NO_CYCLEGAN_MESSAGE = (
    "There is no CycleGAN here. `gengap demo` trains one briefly, and `gengap run hidden-channel` "
    "trains three."
)
LOSS_TITLES = {
    "cycle": "Cycle loss",
    "adversarial": "Generators' adversarial loss",
    "discriminator": "Discriminators' loss",
}
_SUMMARY_LABELS = {
    "cycle": "cycle",
    "true_map": "from true map",
    "colours_alone": "without 4th channel",
    "white": "white noise",
    "smooth": "smooth noise",
    "jpeg": "JPEG 75",
    "attack_before": "before attack",
    "attack_after": "after",
}
_CAPTION_START = "The mean absolute change of the reconstructed photo, from 0 to 1,"


def _get_probe_rows(context: Context, **values: object) -> pd.DataFrame:
    rows = filter_equal(probes.get_channel_probes(context.results, context.study), **values)
    return require_rows(rows, NO_CYCLEGAN_MESSAGE).drop(columns="is_last")


def _get_summaries(context: Context, **values: object) -> pd.DataFrame:
    rows = filter_equal(probes.get_channel_summary(context.results, context.study), **values)
    return require_rows(rows, NO_CYCLEGAN_MESSAGE)


def _check_findings(context: Context, source: str) -> list[findings.Finding]:
    summary = _get_summaries(context, source=source).iloc[0]
    changes = findings.get_successful_attack_changes(_get_probe_rows(context, source=source))
    return list(findings.check_findings(summary, changes))


def summarize_cyclegan(context: Context, source: str) -> str:
    summary = _get_summaries(context, source=source).iloc[0]
    answer = "Yes" if findings.has_high_frequency_signal(summary) else "Not in a fine signal"
    return (
        f"{answer}: the CycleGAN '{source}' rebuilds test photos from their maps with an error of "
        f"{summary['cycle']:.3f}, and faint noise on the maps changes them by "
        f"{summary['white']:.3f}."
    )


def summarize_findings(context: Context, source: str) -> str:
    checked = _check_findings(context, source)
    return (
        f"The CycleGAN '{source}' confirms {sum(finding.is_confirmed for finding in checked)} of "
        f"{len(checked)} findings of Chu et al. 2017."
    )


def summarize_study(context: Context) -> str:
    """State which of the study's CycleGANs hide a photo in a fine signal; "" if it has none."""
    sentences = []
    for _, summary in probes.get_channel_summary(context.results, context.study).iterrows():
        verb = "hides the photo in a" if findings.has_high_frequency_signal(summary) else "shows no"
        sentences.append(
            f"{summary['source']} {verb} fine, faint signal: white noise of 3/255 does "
            f"{findings.compute_ratio(summary, 'white', 'smooth'):.1f}x the damage of smooth "
            f"noise, and JPEG 75 changes the reconstruction by {summary['jpeg']:.3f}, against an "
            f"error of {summary['cycle']:.3f}."
        )
    detections = _list_detections(context) if sentences else pd.DataFrame()
    if len(detections) and len(seen := detections[detections["trained"]]):
        sentences.append(
            "Detectors that trained on a CycleGAN's output reach an AUC of at least "
            f"{seen['auc'].min():.3f} on it."
        )
    return " ".join(sentences)


@register_figure(
    "claims", lambda context: ({"source": source} for source in _get_summaries(context)["source"])
)
def build_claims_table(context: Context, source: str) -> Table:
    rows = pd.DataFrame(_check_findings(context, source))
    rows["verdict"] = rows["is_confirmed"].map({True: "agrees", False: "differs"})
    columns = {"verdict": "verdict", "claim": "Chu et al. 2017", "measurement": "this model"}
    return Table("Against the paper", rows, columns, summarize_findings(context, source))


@register_figure("amplitude")
def build_amplitude_figure(context: Context) -> Figure:
    rows = _get_probe_rows(context, probe="noise", correlation=0, is_last=True)
    x = alt.X(
        "amplitude:Q", title="White noise, in steps of 1/255", scale=alt.Scale(type="log", base=2)
    )
    chart = charts.build_probe_curves(
        rows, x, "Damage from noise", context.palette, reference=(3, "saturation in the paper")
    )
    return Figure(chart, rows, f"{_CAPTION_START} when white noise is added to the generated map.")


@register_figure("correlation")
def build_correlation_figure(context: Context) -> Figure:
    rows = _get_probe_rows(context, probe="noise", amplitude=3, is_last=True)
    x = alt.X(
        "correlation:Q",
        title="Correlation length of noise of 3/255, in pixels",
        axis=alt.Axis(tickCount=6),
    )
    chart = charts.build_probe_curves(
        rows, x, "Damage from smooth noise", context.palette, reference=(2, "minimum in the paper")
    )
    caption = f"{_CAPTION_START} as noise of 3/255 on the generated map becomes smoother."
    return Figure(chart, rows, caption)


@register_figure("compression")
def build_compression_figure(context: Context) -> Figure:
    rows = _get_probe_rows(context, probe="jpeg", is_last=True)
    x = alt.X(
        "quality:Q",
        title="JPEG quality",
        scale=alt.Scale(reverse=True, zero=False),
        axis=alt.Axis(tickCount=6),
    )
    chart = charts.build_probe_curves(rows, x, "Damage from JPEG", context.palette)
    return Figure(chart, rows, f"{_CAPTION_START} when the generated map is saved as JPEG.")


@register_figure("steering")
def build_steering_figure(context: Context) -> Figure:
    rows = _get_probe_rows(context, probe="attack_change")
    successes = {
        (source, step)
        for source, source_rows in _get_probe_rows(context).groupby("source")
        for step in findings.get_successful_attack_changes(source_rows).index
    }
    rows = rows[[key in successes for key in zip(rows["source"], rows["step"], strict=True)]]
    rows = require_rows(rows, "The attack succeeded at no checkpoint.")
    rows = rows.assign(**{name: 255 * rows[name] for name in ("value", "value_low", "value_high")})
    x = alt.X("step:Q", title="Training step", axis=alt.Axis(tickCount=5))
    chart = charts.build_probe_curves(
        rows, x, "The change that the attack needs", context.palette, "In steps of 1/255"
    )
    caption = (
        "The mean change that an unrelated map needs to be reconstructed as a chosen photo, at the "
        "checkpoints where the attack succeeds."
    )
    return Figure(chart, rows, caption)


@register_figure("cycle_training", lambda _: ({"loss": loss} for loss in LOSS_TITLES))
def build_cycle_training_figure(
    context: Context, loss: Literal["cycle", "adversarial", "discriminator"]
) -> Figure:
    rows = _get_probe_rows(context, probe=f"train_{loss}")[["source", "step", "value"]]
    chart = charts.build_loss_curves(rows, LOSS_TITLES[loss], context.palette)
    return Figure(chart, rows, f"{LOSS_TITLES[loss]} in training.")


@register_figure("cyclegans")
def build_cyclegans_table(context: Context) -> Table:
    rows = _get_summaries(context)
    error_columns = {
        name: Column(label, ".4f")
        for name, label in _SUMMARY_LABELS.items()
        if rows[name].notna().any()
    }
    columns = {"source": Column("CycleGAN"), "steps": Column("steps", ",.0f"), **error_columns}
    caption = (
        f"Mean absolute errors from 0 to 1, on {style.format_sample_size(rows['n'])} test photos. "
        "The noise has an amplitude of 3/255, and is white or correlated over 2 pixels."
    )
    return Table("CycleGANs", rows, columns, caption)


@register_figure("detected")
def build_detected_figure(context: Context) -> Figure:
    damage = _get_summaries(context).set_index("source")["white"]
    rows = require_rows(_list_detections(context), "No detector was tested on a CycleGAN's output.")
    rows = rows.assign(white=rows["tested_on"].map(damage))
    caption = (
        "The AUC on each CycleGAN's output against its hidden signal: of the model trained on "
        "that output, or else the mean of the detector's models."
    )
    return Figure(charts.build_detection_points(rows, context.detector_palette), rows, caption)


def _list_detections(context: Context) -> pd.DataFrame:
    """Return one row for each detector and CycleGAN, under the headline condition."""
    cells = filter_equal(context.cells, condition=context.conditions[0]).dropna(subset="auc")
    cyclegans = probes.list_channels(context.results, context.study)["source"]
    groups = cells[cells["tested_on"].isin(cyclegans)].groupby(
        ["detector", "tested_on"], sort=False
    )
    return pd.DataFrame(_summarize_detection(group) for _, group in groups)


def _summarize_detection(cells: pd.DataFrame) -> dict[str, Any]:
    """Use the smallest training set that includes the CycleGAN, or else the mean of all models."""
    seen = cells[cells["trained"].fillna(False)]
    if len(seen):
        cells = seen.loc[[seen["trained_on"].str.len().idxmin()]]
    row = cells.iloc[0][["detector", "tested_on", "trained_on", "auc_low", "auc_high"]].to_dict()
    if len(cells) > 1:
        row |= {"trained_on": "others", "auc_low": math.nan, "auc_high": math.nan}
    means = cells[["auc", "tpr"]].mean()
    return row | {"trained": len(seen) > 0, **means, "n": cells["n_fake"].min()}
