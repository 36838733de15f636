"""Results at a threshold for each source. A chart draws the worst sources; its data has all."""

import math
from functools import partial

import pandas as pd

from gengap.dashboard.charts import primitives, scores, style
from gengap.dashboard.charts.figure_types import Column, Columns, Figure, Table
from gengap.dashboard.charts.style import Chart
from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.filters import NO_FILTERS, Filters, OpenUnitInterval
from gengap.dashboard.figures.registry import filter_equal, register_figure, require_rows
from gengap.dashboard.figures.threshold_view import (
    DEFAULT_COST_MODEL,
    SeriesKey,
    ThresholdRule,
    ThresholdView,
    list_model_choices,
)
from gengap.dashboard.figures.wording import (
    EXPOSURE_LABELS,
    MIN_HEADLINE_IMAGE_COUNT,
    REAL_EXPOSURE_LABELS,
    format_percent,
    join_sentences,
)
from gengap.pipeline.common.errors import format_truncated_list
from gengap.pipeline.stats import thresholds
from gengap.pipeline.store import histograms, threshold_sweep
from gengap.pipeline.store.selection import summarize_exposures

MAX_CHART_ROW_COUNT = 16
_ROW_HEIGHT = 24
_COUNT_LABELS = {
    "hits": "True positives",
    "misses": "False negatives",
    "false_alarms": "False positives",
    "passes": "True negatives",
}


def select_worst_rows(rows: pd.DataFrame, count_column: str, max_count: int) -> pd.DataFrame:
    """Return the first `max_count` of `rows` in their order, taking small samples last."""
    is_small = rows[count_column] < MIN_HEADLINE_IMAGE_COUNT
    return rows[rows.index.isin(is_small.sort_values(kind="stable").index[:max_count])]


def describe_truncation(drawn_rows: pd.DataFrame, rows: pd.DataFrame) -> str:
    if len(drawn_rows) == len(rows):
        return "worst first"
    return f"the worst {len(drawn_rows)} of {len(rows)}, small samples omitted first"


@register_figure("flagged", list_model_choices)
def build_flagged_figure(
    context: Context,
    model: SeriesKey,
    condition: str,
    rule: ThresholdRule,
    filters: Filters = NO_FILTERS,
) -> Figure:
    view = ThresholdView(context, model, condition, rule, filters)
    rows = view.compute_source_rates()
    drawn_rows = _select_worst_sources(rows)
    notes = ["TPR of generators, then FPR of real sources (grey)"]
    notes += [describe_truncation(drawn_rows, rows), "95% intervals"]
    real_exposure = summarize_exposures(set(rows["real_exposure"].dropna()))
    if real_exposure == "mixed":
        unseen = rows["source"][rows["real_exposure"] == "unseen"]
        notes.append(f"not in training: {format_truncated_list(unseen)}")
    elif real_exposure:
        notes.append(REAL_EXPOSURE_LABELS[real_exposure])
    chart = _build_rate_chart(context, drawn_rows, "rate", "Flagged images", "; ".join(notes))
    caption = f"The share of each source's images that is flagged, for {view.describe()}."
    return Figure(chart, rows, join_sentences(caption, _describe_fit(view)))


@register_figure("source_rates", lambda _: [])
def build_source_rates_table(
    context: Context,
    model: SeriesKey,
    condition: str,
    rule: ThresholdRule,
    filters: Filters = NO_FILTERS,
) -> Table:
    view = ThresholdView(context, model, condition, rule, filters)
    rows = view.compute_source_rates()
    rows = rows.assign(
        metric=rows["is_real"].map({True: "FPR", False: "TPR"}),
        training=rows["real_exposure"].map(EXPOSURE_LABELS).fillna(""),
    )
    columns: Columns = {
        "source": "Source",
        "metric": "Metric",
        "rate": Column("Rate", ".1%"),
        "n": Column("Images", ",.0f"),
        "training": "Real source",
    }
    caption = f"Each source's TPR or FPR, for {view.describe()}. Brackets give 95% intervals."
    return Table("Rates by source", rows, columns, caption)


@register_figure("right_flags", partial(list_model_choices, base_rate=DEFAULT_COST_MODEL.base_rate))
def build_generator_precision_figure(
    context: Context,
    model: SeriesKey,
    condition: str,
    rule: ThresholdRule,
    base_rate: OpenUnitInterval,
    filters: Filters = NO_FILTERS,
) -> Figure:
    view = ThresholdView(context, model, condition, rule, filters)
    rows = require_rows(
        view.compute_generator_metrics(base_rate).query("n_real > 0"),
        "Precision needs both real and fake images.",
    )
    rows = rows.sort_values(["precision", "precision_low"], na_position="first", kind="stable")
    rows = rows[["source", "n_real", "n_fake"]].assign(
        **{"right" + end: rows["precision" + end] for end in ("", "_low", "_high")},
        label=[_format_precision(row) for row in rows.to_dict("records")],
    )
    drawn_rows = select_worst_rows(rows, "n_fake", MAX_CHART_ROW_COUNT)
    subtitle = (
        f"If {format_percent(base_rate)} of images came from that generator; "
        f"{describe_truncation(drawn_rows, rows)}; 95% intervals"
    )
    chart = _build_rate_chart(context, drawn_rows, "right", "Precision by generator", subtitle)
    caption = f"Precision at a base rate of {format_percent(base_rate)}, for {view.describe()}."
    return Figure(chart, rows, caption)


@register_figure("confusion", lambda _: [])
def build_confusion_figure(
    context: Context,
    model: SeriesKey,
    condition: str,
    rule: ThresholdRule,
    tested_on: str,
    filters: Filters = NO_FILTERS,
) -> Figure:
    view = ThresholdView(context, model, condition, rule, filters)
    rows = require_rows(filter_equal(_count_outcomes(view), source=tested_on))
    counts = rows[["source", "passes", "false_alarms", "misses", "hits"]]
    caption = f"The confusion matrix of {tested_on} and its real sources, for {view.describe()}."
    return Figure(scores.build_confusion_chart(counts.iloc[0], "Confusion matrix"), counts, caption)


@register_figure("per_class", list_model_choices)
def build_per_class_table(
    context: Context,
    model: SeriesKey,
    condition: str,
    rule: ThresholdRule,
    filters: Filters = NO_FILTERS,
) -> Table:
    view = ThresholdView(context, model, condition, rule, filters)
    rows = _count_outcomes(view)
    columns: dict[str, Column | str] = {"source": "source"}
    columns |= {name: Column(label, ",.0f") for name, label in _COUNT_LABELS.items()}
    for label, correct, missed, intruding in (
        ("fake", rows["hits"], rows["misses"], rows["false_alarms"]),
        ("real", rows["passes"], rows["false_alarms"], rows["misses"]),
    ):
        class_metrics = {
            "precision": correct / (correct + intruding),
            "recall": correct / (correct + missed),
            "F1": (2 * correct / (2 * correct + missed + intruding)).where(correct + missed > 0),
        }
        for name, values in class_metrics.items():
            rows[f"{label}_{name.lower()}"] = values
            columns[f"{label}_{name.lower()}"] = Column(f"{label}: {name}", ".3f")
    caption = (
        f"Each generator against its real sources, for {view.describe()}. Precision and F1 are for "
        "the test set's own share of fakes."
    )
    return Table("Precision, recall and F1", rows, columns, caption)


@register_figure("all_scores", list_model_choices)
def build_source_scores_figure(
    context: Context,
    model: SeriesKey,
    condition: str,
    rule: ThresholdRule,
    filters: Filters = NO_FILTERS,
) -> Figure:
    view = ThresholdView(context, model, condition, rule, filters)
    rates = view.compute_source_rates()
    parts = [part for one in threshold_sweep.split_by_class(view.group).values() for part in one]
    bins = histograms.bin_samples(threshold_sweep.split_by_source(parts))
    names = _select_worst_sources(rates)["source"]
    palette = style.Palette({name: context.palette.colours[name] for name in names})
    title = "Scores" if len(names) == len(rates) else f"Scores of {len(names)} of the worst sources"
    drawn_bins = bins[bins["source"].isin(names)]
    chart = scores.build_histograms(drawn_bins, view.median_logit, palette, title)
    return Figure(chart, bins, f"The scores of each source, for {view.describe()}.")


def _select_worst_sources(rates: pd.DataFrame) -> pd.DataFrame:
    """Give each class half of the chart's rows, and those that the other class does not need."""
    tables = []
    for _, rows in rates.groupby("is_real"):
        other_count = min(len(rates) - len(rows), MAX_CHART_ROW_COUNT // 2)
        tables.append(select_worst_rows(rows, "n", MAX_CHART_ROW_COUNT - other_count))
    return pd.concat(tables)


def _count_outcomes(view: ThresholdView) -> pd.DataFrame:
    """Return each generator's confusion counts, the lowest TPR first."""
    rows = view.compute_generator_metrics().sort_values("tpr", kind="stable")
    hits = (rows["tpr"] * rows["n_fake"]).round(3)
    false_alarms = (rows["fpr"] * rows["n_real"]).fillna(0).round(3)
    return rows[["source"]].assign(
        hits=hits,
        misses=rows["n_fake"] - hits,
        false_alarms=false_alarms,
        passes=rows["n_real"] - false_alarms,
    )


def _build_rate_chart(
    context: Context, rows: pd.DataFrame, field: str, title: str, subtitle: str
) -> Chart:
    colour = context.palette.colour(rows["source"], legend=False)
    chart = primitives.build_rate_bars(rows, "source", field, colour)
    return style.set_title_and_size(chart, title, subtitle, _ROW_HEIGHT * len(rows))


def _format_precision(row: dict) -> str:
    """Without a false positive the estimate is 100% for any n, so give the lower bound."""
    if math.isnan(row["precision"]):
        return "no flags"
    if row["fpr"] == 0:
        return f"over {math.floor(100 * row['precision_low'])}%"
    return f"{row['precision']:.1%}"


def _describe_fit(view: ThresholdView) -> str:
    """Describe the FPR that a threshold fitted for a target will have on new images."""
    threshold, *others = view.thresholds.values()
    if others or (fit := threshold.fit) is None:
        return ""
    sentence = (
        f"On images like the {fit.real_count:,} that set it, expect FPR "
        f"{100 * fit.expected_fpr:.2g}% ({100 * fit.expected_fpr_low:.2g}% to "
        f"{100 * fit.expected_fpr_high:.2g}%)"
    )
    if not fit.has_enough_images:
        sentence += f"; the target needs {thresholds.get_min_real_count(fit.target_fpr):,}"
    return sentence + ("; FPRs are cross-fitted." if threshold.cross_fitted_sources else ".")
