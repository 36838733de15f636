"""What one threshold for all generators costs, against the best threshold for each."""

import math
from functools import partial

import altair as alt
import pandas as pd

from gengap.dashboard.charts import primitives, style
from gengap.dashboard.charts.figure_types import Column, Columns, Figure, Table
from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.filters import NO_FILTERS, Filters
from gengap.dashboard.figures.registry import register_figure, require_rows
from gengap.dashboard.figures.threshold_sources import (
    MAX_CHART_ROW_COUNT,
    describe_truncation,
    select_worst_rows,
)
from gengap.dashboard.figures.threshold_view import (
    DEFAULT_COST_MODEL,
    INFINITE_THRESHOLD_LABELS,
    CostParameters,
    SeriesKey,
    ThresholdRule,
    ThresholdView,
    list_model_choices,
)
from gengap.dashboard.figures.wording import format_percent
from gengap.pipeline.store.costs import COST_IMAGE_COUNT, CostModel
from gengap.pipeline.store.generator_costs import compute_generator_costs

_ROW_HEIGHT = 28
_COLUMNS = [
    *("source", "n_fake", "tpr", "fpr", "cost", "cost_low", "cost_high"),
    *("best_threshold", "best_tpr", "best_fpr", "best_cost"),
]
_list_cost_choices = partial(
    list_model_choices, rule=("cost", tuple(DEFAULT_COST_MODEL)), stakes=tuple(DEFAULT_COST_MODEL)
)


@register_figure("price", _list_cost_choices)
def build_cost_figure(
    context: Context,
    model: SeriesKey,
    condition: str,
    rule: ThresholdRule,
    stakes: CostParameters,
    filters: Filters = NO_FILTERS,
) -> Figure:
    view = ThresholdView(context, model, condition, rule, filters)
    rows = _compute_costs(view, stakes)
    drawn_rows = select_worst_rows(rows, "n_fake", MAX_CHART_ROW_COUNT)
    labels = {"cost": "At this threshold", "best_cost": "Best on test (lower bound)"}
    axis_title = f"Cost of {COST_IMAGE_COUNT:,} images, in false positives"
    x = alt.X("value:Q", title=axis_title, axis=alt.Axis(tickCount=6))
    chart = style.set_title_and_size(
        primitives.build_paired_points(drawn_rows, "source", labels, x, ".1f"),
        "Cost by generator",
        f"{_describe_costs(stakes)}; {describe_truncation(drawn_rows, rows)}",
        _ROW_HEIGHT * len(drawn_rows),
    )
    caption = (
        f"The cost for {view.describe()}, beside that of the best threshold on each generator's "
        f"test images, which is a lower bound. {_describe_costs(stakes)}."
    )
    return Figure(chart, rows, caption)


@register_figure("best_cuts", _list_cost_choices)
def build_best_thresholds_table(
    context: Context,
    model: SeriesKey,
    condition: str,
    rule: ThresholdRule,
    stakes: CostParameters,
    filters: Filters = NO_FILTERS,
) -> Table:
    view = ThresholdView(context, model, condition, rule, filters)
    rows = _compute_costs(view, stakes)
    columns: Columns = {
        "source": "source",
        "cost": Column("cost", ".1f"),
        "best_cost": Column("cost at best threshold", ".1f"),
        "best_label": "best threshold",
        "best_tpr": Column("its TPR", ".1%"),
        "best_fpr": Column("its FPR", ".1%"),
        "n_fake": Column("fakes", ",.0f"),
    }
    caption = (
        f"The cost of {COST_IMAGE_COUNT:,} images for {view.describe()}. The best threshold is "
        f"fitted on the test images, so its cost is a lower bound. {_describe_costs(stakes)}."
    )
    rows = rows.assign(best_label=rows["best_threshold"].map(_format_threshold))
    return Table("Best thresholds on the test images", rows, columns, caption)


def _compute_costs(view: ThresholdView, parameters: CostParameters) -> pd.DataFrame:
    view.compute_generator_metrics()  # raises if there are no scores or no generators
    rows = compute_generator_costs(
        view.context.results, view.selection, view.level, CostModel(*parameters)
    )
    require_rows(rows := view.filter_rows(rows), "A cost needs both real and fake images.")
    return rows.sort_values("cost", ascending=False, kind="stable")[_COLUMNS]


def _describe_costs(parameters: CostParameters) -> str:
    base_rate, cost_ratio = parameters
    return (
        f"A false negative costs {cost_ratio:g} false positives, and "
        f"{format_percent(base_rate)} of images are fake"
    )


def _format_threshold(logit: float) -> str:
    if math.isnan(logit):
        return "several thresholds"
    return INFINITE_THRESHOLD_LABELS.get(logit, f"logit {logit:.2f}")
