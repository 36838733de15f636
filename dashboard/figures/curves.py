"""ROC and precision-recall curves of several detectors, for the rows of the leaderboard."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from gengap.dashboard.charts import curves, style
from gengap.dashboard.charts.cell_charts import MAX_LINE_COUNT
from gengap.dashboard.charts.figure_types import Figure
from gengap.dashboard.figures import overview
from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.filters import NO_FILTERS, Filters
from gengap.dashboard.figures.generalisation import NO_SCORES_MESSAGE
from gengap.dashboard.figures.registry import Choices, filter_equal, register_figure, require_rows
from gengap.dashboard.figures.wording import EXPOSURE_LABELS, get_condition_label
from gengap.pipeline.store.grouping import Grouping
from gengap.pipeline.store.pooled_metrics import compute_curves

_HEIGHT = 330
_MIN_LOG_FPR = 1e-4
_SERIES_FIELDS = ["detector", "exposure"]


class _Curves(NamedTuple):
    roc: pd.DataFrame
    precision_recall: pd.DataFrame
    operating_points: pd.DataFrame  # the plotted rows of the leaderboard
    scope: str  # the images and the curves that are plotted


def _list_default_choices(context: Context) -> Iterator[Choices]:
    yield {"condition": context.conditions[0]}


@register_figure("roc_curves", _list_default_choices)
def build_roc_curves_figure(
    context: Context,
    condition: str,
    log_fpr: bool = False,
    detector: str | None = None,
    filters: Filters = NO_FILTERS,
) -> Figure:
    """With `detector`, only its curves are drawn, on the images that all compared ones scored."""
    roc, _, points, scope = _select_curves(context, condition, detector, filters)
    # The axis starts at the power of ten that the largest real sample can just resolve.
    resolution = 10.0 ** -max(1, math.floor(math.log10(points["n_real"].max()) + 0.5))
    min_fpr = max(resolution, _MIN_LOG_FPR) if log_fpr else None
    chart = curves.build_roc_chart(roc, points, context.detector_palette, min_fpr)
    dots = f"Dots mark {filters.describe_operating_point(context)}"
    height = style.HEIGHT if detector else _HEIGHT
    chart = style.set_title_and_size(chart, "ROC curves", f"{dots}; {scope}", height)
    data = roc.drop(columns="group").merge(points[[*_SERIES_FIELDS, "auc", "n_fake", "n_real"]])
    return Figure(chart, data, f"ROC curves ({get_condition_label(condition)}; {scope}). {dots}.")


@register_figure("precision_recall_curves", _list_default_choices)
def build_precision_recall_curves_figure(
    context: Context, condition: str, filters: Filters = NO_FILTERS
) -> Figure:
    _, precision_recall, points, scope = _select_curves(context, condition, None, filters)
    chart = curves.build_precision_recall_chart(
        precision_recall, points.assign(recall=points["tpr"]), context.detector_palette
    )
    base_rates = (points["n_fake"] / (points["n_fake"] + points["n_real"])).agg(["min", "max"])
    base_rate = " to ".join(dict.fromkeys(f"{rate:.0%}" for rate in base_rates))
    subtitle = f"{base_rate} of the test images are fake"
    chart = style.set_title_and_size(chart, "Precision-recall curves", subtitle, _HEIGHT)
    data = precision_recall.drop(columns="group")
    caption = (
        f"Precision-recall curves ({get_condition_label(condition)}; {scope}); {subtitle}. Dots "
        f"mark {filters.describe_operating_point(context)}."
    )
    return Figure(chart, data.merge(points[[*_SERIES_FIELDS, "ap", "n_fake", "n_real"]]), caption)


def _select_curves(
    context: Context, condition: str, detector: str | None, filters: Filters
) -> _Curves:
    rows = overview.compute_leaderboard(context, condition, filters).dropna(subset="auc")
    rows = filter_equal(rows, detector=detector) if detector else rows
    require_rows(rows, "A curve needs real and fake images that every detector scored.")
    # A curve does not depend on the threshold, so one computation serves every operating point.
    selection = replace(filters.to_selection(context, condition), operating_point=None)
    roc, precision_recall = compute_curves(context.results, selection, Grouping(common_images=True))
    require_rows(roc, NO_SCORES_MESSAGE)
    points = rows.sort_values("exposure", key=lambda names: names == "seen", kind="stable")
    scope = "pooled over images"
    if len(points) > MAX_LINE_COUNT:
        unseen_count = (points["exposure"] != "seen").sum()
        points = points.head(min(unseen_count, MAX_LINE_COUNT) or MAX_LINE_COUNT)
        scope += f"; best {len(points)} of {len(rows)} curves"
    if points["exposure"].nunique() == 1 and (exposure := points["exposure"].iloc[0]) != "unknown":
        scope += f"; {exposure} generators"
    points = points.assign(group=points["exposure"].map(EXPOSURE_LABELS))
    series = points[[*_SERIES_FIELDS, "group"]]
    return _Curves(series.merge(roc), series.merge(precision_recall), points, scope)
