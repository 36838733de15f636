"""The figures beside the verdict on one image. An upload is not stored, so none is registered."""

import numpy as np
import pandas as pd

from gengap.dashboard.charts import inspection as charts
from gengap.dashboard.charts.figure_types import Column, Columns, Figure, Table
from gengap.dashboard.charts.style import format_sample_size, set_title_and_size
from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.registry import require_rows
from gengap.dashboard.figures.wording import get_condition_label
from gengap.pipeline.store import test_scores

_BIN_COUNT = 36
_MAX_CLASS_COUNT = 10
_MAIN_CHART_HEIGHT = 290


def build_score_figure(scores: pd.DataFrame, threshold: float, logit: float | None) -> Figure:
    """Show `logit` against `threshold`, over a histogram of the model's test `scores`, if any."""
    bins = _bin_scores(scores)
    title = "Test scores" if logit is None else "Score against the threshold"
    subtitle = f"Flagged from {threshold:+.2f} upwards"
    if len(scores):
        subtitle += f"; n = {len(scores):,} test images"
    chart = charts.build_score_histogram(bins, threshold, logit)
    caption = f"The model's test scores, as shares of each class. {subtitle}."
    if logit is not None:
        caption += f" The solid line is one image, at {logit:+.2f}."
    return Figure(set_title_and_size(chart, title, subtitle, _MAIN_CHART_HEIGHT), bins, caption)


def _bin_scores(scores: pd.DataFrame) -> pd.DataFrame:
    """Return the histogram of each class on common bin edges, without the empty bins."""
    logits, is_real = scores["logit"].to_numpy(float), scores["is_real"].to_numpy(bool)
    is_finite = np.isfinite(logits)
    edges = np.histogram_bin_edges(logits[is_finite], _BIN_COUNT)
    histograms = []
    for is_real_class, label in charts.CLASS_LABELS.items():
        counts, _ = np.histogram(logits[is_finite & (is_real == is_real_class)], edges)
        columns = {"label": label, "start": edges[:-1], "end": edges[1:], "count": counts}
        histograms.append(pd.DataFrame(columns).assign(share=counts / max(int(counts.sum()), 1)))
    return pd.concat(histograms, ignore_index=True).query("count > 0")


def build_model_scores_table(context: Context, source: str, position: int) -> Table:
    rows = require_rows(
        test_scores.list_image_scores(context.results, context.study, source, position),
        "No model has a stored test score for this image.",
    )
    rows = rows.assign(verdict=np.where(rows["flagged"], "Flagged", "Not flagged"))
    columns: Columns = {
        "model": "model",
        "logit": Column("logit", "+.2f"),
        "threshold": Column("threshold", "+.2f"),
        "verdict": "verdict",
    }
    caption = f"Each model's stored score for image number {position} of {source}."
    return Table("Scores of one image", rows, columns, caption)


def build_class_scores_figure(classes: list[str], logits: np.ndarray) -> Figure:
    rows = pd.DataFrame({"class": classes, "logit": logits}).nlargest(_MAX_CLASS_COUNT, "logit")
    chart = charts.build_labelled_bars(
        rows.assign(is_highlighted=np.arange(len(rows)) == 0, label=""),
        "class",
        "logit",
        "Score (logit)",
    )
    subtitle = f"The highest {len(rows)} of {len(classes)} classes"
    chart = set_title_and_size(chart, "Score of each class", subtitle, _MAIN_CHART_HEIGHT)
    return Figure(chart, rows, "The model's highest class logits for one image.")


def build_robustness_figure(robustness: pd.DataFrame, class_name: str) -> Figure:
    rows = robustness.assign(
        condition=robustness["condition"].map(get_condition_label),
        label=np.where(robustness["holds"], "same verdict", "verdict flips"),
        is_highlighted=~robustness["holds"],
    )
    chart = charts.build_labelled_bars(rows, "condition", "log_odds", f"Log odds of {class_name}")
    return Figure(
        set_title_and_size(chart, "Does the verdict survive JPEG and resizing?", height=170),
        robustness,
        f"The model's log odds of {class_name} for one image, after JPEG and resizing.",
    )


def build_source_ranges_figure(ranges: pd.DataFrame, scores: pd.DataFrame, logit: float) -> Figure:
    """`ranges` is the summary of `scores` by source."""
    rows = ranges.merge(scores[["source", "is_real"]].drop_duplicates())
    rows = rows.sort_values(["is_real", "below"], ascending=False, kind="stable")
    subtitle = (
        "Real sources are blue. Bars hold the central 90%; the dashed line is this image; "
        f"{format_sample_size(rows['n'])}"
    )
    chart = charts.build_source_ranges(rows, logit)
    return Figure(
        set_title_and_size(chart, "Test scores by source", subtitle, max(150, 15 * len(rows))),
        rows,
        f"A logit of {logit:.3g} among the model's scores on its test images, by source.",
    )
