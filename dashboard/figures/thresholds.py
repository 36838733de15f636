"""Pooled results at a threshold: the answer, rates and precision, scores by class, and errors."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from pydantic import Field, NonNegativeInt, PositiveInt

from gengap.dashboard.charts import scores, style
from gengap.dashboard.charts.figure_types import Column, Columns, Figure, Table
from gengap.dashboard.charts.precision import build_precision_chart
from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.filters import NO_FILTERS, Filters, OpenUnitInterval
from gengap.dashboard.figures.images import IMAGE_COLUMNS
from gengap.dashboard.figures.live_threshold import list_scored_detectors, make_default_view
from gengap.dashboard.figures.registry import Choices, register_figure, require_rows
from gengap.dashboard.figures.threshold_view import (
    DEFAULT_COST_MODEL,
    INFINITE_THRESHOLD_LABELS,
    SeriesKey,
    ThresholdRule,
    ThresholdView,
    assign_precision,
    format_image_counts,
)
from gengap.dashboard.figures.wording import (
    EXPOSURE_LABELS,
    MIN_HEADLINE_IMAGE_COUNT,
    REAL_EXPOSURE_LABELS,
    format_percent,
    get_condition_label,
)
from gengap.pipeline.common.errors import pluralize
from gengap.pipeline.images.conditions import MATCHED
from gengap.pipeline.stats import thresholds
from gengap.pipeline.store import comparisons, group_images, histograms, threshold_sweep
from gengap.pipeline.store.grouping import Grouping

ErrorType = Literal["misses", "false-alarms"]
_BASE_RATES = np.geomspace(0.001, 0.5, 40)
_CLASS_PALETTE = style.Palette(
    {threshold_sweep.REAL: style.BLUE, threshold_sweep.FAKE: style.ORANGE}
)


def summarize_threshold(view: ThresholdView) -> tuple[str, list[str]]:
    """Return the pooled result in one sentence, and badges for the facts that qualify it."""
    row = view.compute_metrics().iloc[0]
    badges = _list_badges(view, row)
    if view.has_one_threshold and view.median_logit in INFINITE_THRESHOLD_LABELS:
        action = INFINITE_THRESHOLD_LABELS[view.median_logit]
        return f"At these costs and this base rate, it is cheapest to {action}.", badges
    rates = []
    if row["n_fake"]:
        exposure = f"{view.series.exposure} " if view.series.exposure in ("seen", "unseen") else ""
        generators = pluralize(int(row["n_generators"]), f"{exposure}generator")
        rates.append(f"TPR {row['tpr']:.1%} on {generators}")
    if row["n_real"]:
        rates.append(f"FPR {row['fpr']:.1%}")
    sentence = f"At {view.describe_threshold()}, {view.series.detector} has {' and '.join(rates)}."
    return sentence, badges


def _list_badges(view: ThresholdView, row: pd.Series) -> list[str]:
    badges = [
        REAL_EXPOSURE_LABELS.get(row["real_exposure"], ""),
        f"n = {row['n_fake']:,} fake, {row['n_real']:,} real",
    ]
    if 0 < min(row["n_fake"], row["n_real"]) < MIN_HEADLINE_IMAGE_COUNT:
        badges.append("small sample")
    unmatched = comparisons.list_unmatched_detectors(view.context.results, view.context.study)
    if view.condition == MATCHED and view.series.detector in unmatched:
        badges.append("original images")
    fits = [threshold.fit for threshold in view.thresholds.values() if threshold.fit]
    if fits and not (fit := min(fits, key=lambda one: one.effective_count)).has_enough_images:
        badges.append(
            f"this target needs {thresholds.get_min_real_count(fit.target_fpr):,} independent "
            f"real images; it was set on {fit.effective_count:,}"
        )
    return badges


def _list_detector_choices(context: Context) -> Iterator[Choices]:
    for detector in list_scored_detectors(context):
        view = make_default_view(context, detector)
        yield {
            "model": view.series,
            "condition": view.condition,
            "rule": view.rule,
            "base_rate": DEFAULT_COST_MODEL.base_rate,
        }


@register_figure("precision_by_base_rate", _list_detector_choices)
def build_precision_figure(
    context: Context,
    model: SeriesKey,
    condition: str,
    rule: ThresholdRule,
    base_rate: OpenUnitInterval,
    filters: Filters = NO_FILTERS,
) -> Figure:
    view = ThresholdView(context, model, condition, rule, filters)
    pooled = require_rows(
        view.compute_metrics().query("n_fake > 0 and n_real > 0"),
        "Precision needs both real and fake images.",
    )
    base_rates = pd.Series(np.union1d(_BASE_RATES, [base_rate]))
    rows = assign_precision(pooled.iloc[[0] * len(base_rates)].reset_index(), base_rates)
    rows = rows[["base_rate", "precision", "precision_low", "precision_high", "n_fake", "n_real"]]
    require_rows(rows.dropna(), "No image is flagged at this threshold, so there is no precision.")
    subtitle = f"Pooled over {format_image_counts(pooled.iloc[0])}, with a 95% interval"
    chart = style.set_title_and_size(
        build_precision_chart(rows, base_rate), "Precision by base rate", subtitle
    )
    caption = f"Precision against the share of images that are fake, for {view.describe()}."
    return Figure(chart, rows, f"{caption} The band is a 95% interval.")


@register_figure("pooled_rates", lambda _: [])
def build_pooled_rates_table(
    context: Context,
    model: SeriesKey,
    conditions: Annotated[list[str], Field(min_length=1)],
    rule: ThresholdRule,
    base_rate: OpenUnitInterval,
    filters: Filters = NO_FILTERS,
) -> Table:
    views = [ThresholdView(context, model, condition, rule, filters) for condition in conditions]
    rows = pd.concat([view.compute_metrics(base_rate=base_rate) for view in views])
    rows = rows.reset_index(drop=True).assign(
        label=lambda table: table["condition"].map(get_condition_label),
        reals=lambda table: table["real_exposure"].map(EXPOSURE_LABELS | {"mixed": "Partly seen"}),
    )
    columns: Columns = {
        "label": "Condition",
        "tpr": Column("TPR", ".1%"),
        "fpr": Column("FPR", ".1%"),
        "precision": Column(f"Precision at {format_percent(base_rate)} fake", ".1%"),
        "n_fake": Column("Fakes", ",.0f"),
        "n_real": Column("Real images", ",.0f"),
        "reals": "Real sources",
    }
    caption = (
        f"TPR, FPR and precision of {views[0].describe_series()}, at "
        f"{views[0].describe_threshold()}, pooled over images. Brackets give 95% intervals."
    )
    return Table("Pooled rates", rows, columns, caption)


@register_figure("class_scores", lambda _: [])
def build_class_scores_figure(
    context: Context,
    model: SeriesKey,
    condition: str,
    rule: ThresholdRule,
    other_condition: str | None = None,
    filters: Filters = NO_FILTERS,
) -> Figure:
    """Build the histograms of real and fake scores, on an axis that fits `other_condition` too."""
    view = ThresholdView(context, model, condition, rule, filters)
    classes, other_classes = (
        threshold_sweep.split_by_class(replace(view, condition=name).group)
        for name in (condition, other_condition or condition)
    )
    logit_range = histograms.find_logit_range(
        part for parts in (*classes.values(), *other_classes.values()) for part in parts
    )
    bins = histograms.bin_samples(classes, logit_range)
    chart = scores.build_histograms(
        bins, view.median_logit, _CLASS_PALETTE, get_condition_label(condition), logit_range
    )
    return Figure(chart, bins, f"Scores of real and fake images for {view.describe()}.")


def list_errors(view: ThresholdView) -> pd.DataFrame:
    """Return the misclassified scores of the first seed, the most wrongly scored first."""

    def list_scores() -> pd.DataFrame:
        rows = group_images.list_group_scores(
            view.context.results, view.selection, Grouping((), view.level), view.group.keys
        )
        return rows[rows["mistake"]]

    cache_key = "threshold errors", view.selection, view.series
    return view.context.results.get_or_compute(cache_key, list_scores)


def select_errors(view: ThresholdView, error_type: ErrorType, source: str | None) -> pd.DataFrame:
    errors = list_errors(view)
    errors = errors[errors["is_real"] == (error_type == "false-alarms")]
    return errors if source is None else errors[errors["source"] == source]


@register_figure("threshold_errors", lambda _: [])
def build_errors_table(
    context: Context,
    model: SeriesKey,
    condition: str,
    rule: ThresholdRule,
    error_type: ErrorType,
    source: str | None = None,
    filters: Filters = NO_FILTERS,
    most: PositiveInt = 500,
    skip: NonNegativeInt = 0,
) -> Table:
    view = ThresholdView(context, model, condition, rule, filters)
    errors = select_errors(view, error_type, source)
    page = require_rows(errors.iloc[skip : skip + most], "There is no such test image.")
    images = group_images.attach_image_names(context.results, context.study, page)
    images = images.assign(rank=range(skip + 1, skip + 1 + len(images)), study=context.study)
    noun = "False negatives" if error_type == "misses" else "False positives"
    caption = (
        f"{noun} of {view.describe()}, the most wrongly scored first: ranks {skip + 1:,} to "
        f"{skip + len(images):,} of {len(errors):,}."
    )
    return Table("Images", images, {**IMAGE_COLUMNS, "model": "model"}, caption)
