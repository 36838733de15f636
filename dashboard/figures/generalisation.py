"""Train x test matrices, and the curves and scores of one model on one generator."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import pandas as pd

from gengap.dashboard.charts import curves, scores, style
from gengap.dashboard.charts.figure_types import Column, Figure, Table
from gengap.dashboard.charts.matrix import build_matrix_chart
from gengap.dashboard.charts.style import METRICS, MetricName
from gengap.dashboard.figures.context import Context, ModelKey, describe_model, get_model_key
from gengap.dashboard.figures.filters import NO_FILTERS, Filters
from gengap.dashboard.figures.registry import (
    Choices,
    NoDataError,
    filter_equal,
    register_figure,
    require_rows,
)
from gengap.dashboard.figures.wording import (
    EXPOSURE_LABELS,
    REAL_EXPOSURE_LABELS,
    get_condition_label,
    join_sentences,
)
from gengap.pipeline.store import cell_metrics, histograms, queries, training_sets
from gengap.pipeline.store.grouping import Grouping, get_thresholds
from gengap.pipeline.store.pooled_metrics import compute_curves
from gengap.pipeline.store.selection import ScoreSelection, get_exposures, summarize_exposures

NO_SCORES_MESSAGE = (
    "This copy has no per-image scores under this condition. `gengap run` restores them."
)
NO_CELLS_MESSAGE = "No result passes these filters."
_THRESHOLD_METRICS = ("tpr", "fpr", "precision", "accuracy", "balanced_accuracy", "f1")


def describe_metric(context: Context, metric: str, filters: Filters) -> str:
    """Return the metric's title, with the operating point if its value depends on that."""
    title = METRICS[metric].title
    if metric in _THRESHOLD_METRICS:
        return f"{title} at {filters.describe_operating_point(context)}"
    return title


def list_worst_cell_choices(context: Context) -> Iterator[Choices]:
    """Yield each detector's cell with the lowest AUC under the headline condition."""
    cells = training_sets.get_ranked_cells(context.results, context.study, context.conditions[0])
    worst = cells.sort_values("auc", kind="stable").drop_duplicates("detector").sort_index()
    for cell in worst.to_dict("records"):
        yield {
            "model": get_model_key(cell),
            "condition": cell["condition"],
            "tested_on": cell["tested_on"],
        }


def compute_cells(context: Context, metric: str, condition: str, filters: Filters) -> pd.DataFrame:
    """Return a row for each detector, training set and generator, averaged over seeds."""
    results, selection = context.results, filters.to_selection(context, condition)

    def compute() -> pd.DataFrame:
        rows = require_rows(cell_metrics.select_cells(results, selection), NO_CELLS_MESSAGE)
        rows = cell_metrics.recompute_cells(results, selection, rows)
        cells = cell_metrics.average_seeds(rows, [metric, "tpr", "fpr"])
        return context.cells[cell_metrics.CELL_FIELDS].drop_duplicates().merge(cells)

    return results.get_or_compute(("matrix cells", selection, metric), compute)


def get_cell(
    context: Context, model: ModelKey, condition: str, tested_on: str, filters: Filters
) -> pd.Series:
    """Return one row of `metrics`, at the operating point and on the real sources of `filters`."""
    selection = _select_cell_scores(context, model, condition, tested_on, filters)
    rows = require_rows(cell_metrics.select_cells(context.results, selection, ranked=False))
    return cell_metrics.recompute_cells(context.results, selection, rows).iloc[0]


def list_cell_sources(context: Context, tested_on: str, filters: Filters) -> list[str]:
    """Return the selected real sources that `tested_on` is compared with, and then `tested_on`."""
    pairing = cell_metrics.get_selected_pairing(context.results, filters.to_selection(context))
    return [*pairing[tested_on], tested_on]


def get_threshold_logit(context: Context, model_id: str, filters: Filters) -> float:
    selection = ScoreSelection(
        context.study, models=(model_id,), operating_point=filters.operating_point
    )
    if (threshold := get_thresholds(context.results, selection).get(model_id)) is None:
        raise NoDataError("This model has no scores of the real sources that set the threshold.")
    return float(threshold.logit)


def describe_real_exposure(context: Context, model_ids: Iterable[str], filters: Filters) -> str:
    """Return whether the selected real sources were in the training sets of `model_ids`."""
    pairing = cell_metrics.get_selected_pairing(context.results, filters.to_selection(context))
    reals = set().union(*pairing.values())
    by_model = get_exposures(context.results, context.study)
    exposures = {
        by_model[model][real] for model in set(model_ids) for real in reals & by_model[model].keys()
    }
    # Models with unknown training data do not change what is known of the others.
    exposure = summarize_exposures(exposures - {"unknown"} or exposures)
    return REAL_EXPOSURE_LABELS.get(str(exposure), "no real images")


def describe_values(context: Context, row: pd.Series, filters: Filters) -> str:
    """Return the AUC, TPR and FPR of a row of metrics, with their threshold and sample sizes."""
    tpr, fpr = (style.format_number(row[rate], ".1%") for rate in ("tpr", "fpr"))
    if "model" in row:
        real_exposure = describe_real_exposure(context, [row["model"]], filters)
    else:
        real_exposure = REAL_EXPOSURE_LABELS.get(row["real_exposure"], "no real images")
    return (
        f"AUC {style.format_with_interval(row, 'auc', '.3f')}; TPR {tpr} and FPR {fpr} at "
        f"{filters.describe_operating_point(context)}; n = {row['n_fake']:,} fake, "
        f"{row['n_real']:,} real ({real_exposure})."
    )


def _list_matrix_choices(context: Context) -> Iterator[Choices]:
    pairs = context.cells[["detector", "condition"]].drop_duplicates()
    for detector, condition in pairs.to_numpy():
        yield {"detector": detector, "metric": "auc", "condition": condition}


@register_figure("matrix", _list_matrix_choices)
def build_matrix_figure(
    context: Context,
    detector: str,
    metric: MetricName,
    condition: str,
    chosen: tuple[str, str] | None = None,
    filters: Filters = NO_FILTERS,
) -> Figure:
    """`chosen` is the training set and the generator of a cell to outline."""
    all_cells = compute_cells(context, metric, condition, filters)
    cells = require_rows(filter_equal(all_cells, detector=detector), NO_CELLS_MESSAGE)
    title, operating_point = METRICS[metric].title, filters.describe_operating_point(context)
    chart = build_matrix_chart(
        cells.assign(row=cells["trained_on"].map(context.training_set_labels)),
        metric,
        f"{title}; {get_condition_label(condition)}; rates at {operating_point}",
        max(1.0, all_cells[metric].max()),
        chosen,
    )
    caption = join_sentences(
        f"{title} of {detector} by training set and generator ({get_condition_label(condition)}).",
        f"Rates are at {operating_point}, with {style.format_sample_size(cells['n_fake'])} fakes "
        "per cell.",
        "Values are means over seeds." if cells["seeds"].max() > 1 else "",
    )
    return Figure(chart, cells, caption)


def _list_table_choices(context: Context) -> Iterator[Choices]:
    for condition in context.cells["condition"].unique():
        for metric in ("auc", "tpr"):
            yield {"metric": metric, "condition": condition}


@register_figure("cells", _list_table_choices)
def build_cells_table(
    context: Context, metric: MetricName, condition: str, filters: Filters = NO_FILTERS
) -> Table:
    cells, info = compute_cells(context, metric, condition, filters), METRICS[metric]
    keys = {name: f"c{index}" for index, name in enumerate(cells["tested_on"].unique())}
    training_set_labels = context.training_set_labels
    rows: dict[tuple[str, str], dict] = {}
    for cell in cells.to_dict("records"):
        detector, trained_on = cell["detector"], cell["trained_on"]
        names = {"detector": detector, "trained_on": training_set_labels[trained_on]}
        rows.setdefault((detector, trained_on), names).update(
            {keys[cell["tested_on"]] + end: cell[metric + end] for end in ("", "_low", "_high")}
        )
    is_mixed = cells["seen"].fillna(False).groupby(cells["tested_on"]).nunique() > 1
    columns = {
        key: Column(name, info.format, None if is_mixed[name] else info.best)
        for name, key in keys.items()
    }
    caption = join_sentences(
        f"{describe_metric(context, metric, filters)} on each generator "
        f"({get_condition_label(condition)}), with {style.format_sample_size(cells['n_fake'])} "
        "fakes per cell.",
        "Values are means over seeds." if cells["seeds"].max() > 1 else "",
    )
    return Table(
        info.title,
        pd.DataFrame(rows.values()),
        {"detector": "Detector", "trained_on": "Trained on", **columns},
        caption,
    )


@register_figure("roc", list_worst_cell_choices)
def build_roc_figure(
    context: Context, model: ModelKey, condition: str, tested_on: str, filters: Filters = NO_FILTERS
) -> Figure:
    cell = get_cell(context, model, condition, tested_on, filters)
    points = _get_curve_points(context, model, cell, filters, is_roc=True)
    chart = curves.build_roc_chart(*_label_curve(points, cell), context.detector_palette)
    subtitle = (
        f"AUC {style.format_with_interval(cell, 'auc', '.3f')}; the dot is "
        f"{filters.describe_operating_point(context)}"
    )
    chart = style.set_title_and_size(chart, "ROC curve", subtitle)
    return Figure(chart, points, f"ROC curve of {_describe_cell(cell)}. {subtitle}.")


@register_figure("precision_recall", list_worst_cell_choices)
def build_precision_recall_figure(
    context: Context, model: ModelKey, condition: str, tested_on: str, filters: Filters = NO_FILTERS
) -> Figure:
    cell = get_cell(context, model, condition, tested_on, filters)
    points = _get_curve_points(context, model, cell, filters, is_roc=False)
    frames = (rows.rename(columns={"tpr": "recall"}) for rows in _label_curve(points, cell))
    chart = curves.build_precision_recall_chart(
        next(frames), next(frames), context.detector_palette
    )
    subtitle = (
        f"Average precision {cell['ap']:.3f}, with {cell['n_fake']:,} fake and {cell['n_real']:,} "
        f"real images; the dot is {filters.describe_operating_point(context)}"
    )
    chart = style.set_title_and_size(chart, "Precision-recall curve", subtitle)
    return Figure(chart, points, f"Precision-recall curve of {_describe_cell(cell)}. {subtitle}.")


@register_figure("cell_scores", list_worst_cell_choices)
def build_cell_scores_figure(
    context: Context, model: ModelKey, condition: str, tested_on: str, filters: Filters = NO_FILTERS
) -> Figure:
    cell = get_cell(context, model, condition, tested_on, filters)
    sources = list_cell_sources(context, tested_on, filters)
    bins = histograms.compute_histograms(
        context.results, context.get_view(model, condition), sources
    )
    require_rows(bins, NO_SCORES_MESSAGE)
    threshold = get_threshold_logit(context, cell["model"], filters)
    chart = scores.build_histograms(bins, threshold, context.palette)
    return Figure(chart, bins, f"Scores of {_describe_cell(cell)}.")


@register_figure("cell_confusion", list_worst_cell_choices)
def build_cell_confusion_figure(
    context: Context, model: ModelKey, condition: str, tested_on: str, filters: Filters = NO_FILTERS
) -> Figure:
    cell = get_cell(context, model, condition, tested_on, filters)
    counts = pd.DataFrame([cell_metrics.count_outcomes(cell)]).dropna().astype(int)
    title = f"Confusion matrix at {filters.describe_operating_point(context)}"
    chart = scores.build_confusion_chart(require_rows(counts, NO_SCORES_MESSAGE).iloc[0], title)
    return Figure(chart, counts, f"{title} of {_describe_cell(cell)}.")


def _select_cell_scores(
    context: Context, model: ModelKey, condition: str, tested_on: str, filters: Filters
) -> ScoreSelection:
    cell_filters = filters.model_copy(
        update={"detectors": [], "families": [], "generators": [tested_on], "exposure": None}
    )
    selection = cell_filters.to_selection(context, condition)
    return replace(selection, models=(context.get_model(model)["model"],))


def _get_curve_points(
    context: Context, model: ModelKey, cell: pd.Series, filters: Filters, *, is_roc: bool
) -> pd.DataFrame:
    """Return the stored curve, which a slim copy has too, unless real sources are filtered."""
    condition, tested_on = cell["condition"], cell["tested_on"]
    if filters.real_sources:
        selection = _select_cell_scores(context, model, condition, tested_on, filters)
        roc, precision_recall = compute_curves(context.results, selection, Grouping(level="model"))
        points = roc if is_roc else precision_recall.rename(columns={"recall": "tpr"})
    else:
        points = queries.get_roc_points(
            context.results, context.get_view(model, condition), tested_on
        )
    require_rows(points, "A curve needs both real and fake images.")
    return points if is_roc else points.dropna(subset="precision")


def _label_curve(points: pd.DataFrame, cell: pd.Series) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the curve and the operating point, with the columns that `charts.curves` needs."""
    operating_point = pd.DataFrame(
        [cell[["detector", "seen", "fpr", "tpr", "precision"]].to_dict()]
    )
    group = EXPOSURE_LABELS[cell_metrics.get_cell_exposures(operating_point).iloc[0]]
    return points.assign(detector=cell["detector"], group=group), operating_point.assign(
        group=group
    )


def _describe_cell(cell: pd.Series) -> str:
    condition = get_condition_label(cell["condition"])
    return f"{describe_model(cell)}, tested on {cell['tested_on']} ({condition})"
