"""The one computation behind pages, exports and `compute_metrics`: selected scores to metrics."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gengap.pipeline.stats import pooling
from gengap.pipeline.stats.pooling import Interval, PooledRanking, WeightedSample
from gengap.pipeline.store import availability
from gengap.pipeline.store.dimensions import load_dimension
from gengap.pipeline.store.grouping import (
    Grouping,
    Replicate,
    ScoreGroup,
    iter_groups,
    list_conditions,
)
from gengap.pipeline.store.results import Results
from gengap.pipeline.store.selection import (
    ScoreSelection,
    get_exposures,
    select_models,
    summarize_exposures,
)
from gengap.pipeline.store.slim_metrics import iter_slim_rows

METRIC_NAMES = (
    *("tpr", "fpr", "precision", "balanced_accuracy", "auc", "ap"),
    *("accuracy", "f1", "tpr_at_fpr"),
)
EXTRA_METRIC_NAMES = ("eer", "log_loss", "ece")  # on request only, and without intervals
DEFAULT_ROC_FPR = 0.01
# Denser at low FPR, where detectors are deployed.
_CURVE_FPRS = np.unique(np.r_[np.geomspace(1e-4, 0.1, 61), np.linspace(0, 1, 101)].round(8))
_CURVE_RECALLS = np.linspace(0, 1, 101)


def compute_pooled_metrics(
    results: Results,
    selection: ScoreSelection,
    grouping: Grouping,
    roc_fpr: float = DEFAULT_ROC_FPR,
    *,
    include_extra: bool = False,
) -> pd.DataFrame:
    """Return one row for each group of `grouping.iter_groups`. Seeds are averaged.

    The columns are the group's keys; `n_real`, `n_fake`, `n_generators` and `n_seeds`;
    `real_exposure` (seen, unseen, unknown or mixed); and METRIC_NAMES with `_low` and `_high`.
    `tpr_at_fpr` is read off the ROC curve at `roc_fpr`. A metric is NaN if a class that it needs
    has no images.
    """

    metric_names = (*METRIC_NAMES, *(EXTRA_METRIC_NAMES if include_extra else ()))

    def iter_rows() -> Iterator[dict[str, Any]]:
        slim_conditions = availability.list_conditions_without_scores(results, selection.study)
        exposures = get_exposures(results, selection.study)
        for condition in list_conditions(results, selection):
            narrowed = replace(selection, conditions=(condition,))
            if condition in slim_conditions and not _covers_all_models(results, narrowed):
                yield from iter_slim_rows(results, narrowed, grouping, roc_fpr)
                continue
            for group in iter_groups(results, narrowed, grouping):
                reals = group.replicates[0].reals
                real_exposures = {exposures[part.model][part.source] for part in reals}
                yield (
                    group.keys
                    | {"real_exposure": summarize_exposures(real_exposures)}
                    | _compute_group_metrics(group, grouping, roc_fpr, metric_names)
                )

    def build_table() -> pd.DataFrame:
        series_column = "model" if grouping.level == "model" else "exposure"
        metric_columns = list(pooling.flatten_intervals(dict.fromkeys(metric_names, Interval())))
        columns = ["detector", series_column, "condition", *grouping.by, "n_real", "n_fake"]
        columns += [*metric_columns, "n_generators", "n_seeds", "real_exposure"]
        table = pd.DataFrame(iter_rows(), columns=columns)
        for name in grouping.by:
            dimension = load_dimension(results, selection.study, name)
            if dimension.is_ordered:
                table[name] = pd.Categorical(table[name], dimension.labels, ordered=True)
        return table.astype(dict.fromkeys(metric_columns, float))

    cache_key = "pooled metrics", selection, grouping, roc_fpr, include_extra
    return results.get_or_compute(cache_key, build_table).copy(deep=False)


def compute_curves(
    results: Results, selection: ScoreSelection, grouping: Grouping
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return each group's ROC curve (`fpr`, `tpr`) and PR curve (`recall`, `precision`).

    The curves are sampled on fixed grids, so that seeds can be averaged.
    """

    def build_curves() -> tuple[pd.DataFrame, pd.DataFrame]:
        roc_curves, pr_curves = [], []
        for group in iter_groups(results, selection, grouping):
            sampled = [
                _sample_curves(ranking, _get_base_rate(replicate))
                for replicate in group.replicates
                if (ranking := _build_ranking(replicate, grouping))
            ]
            if sampled:
                tprs, precisions = (np.mean(curves, 0) for curves in zip(*sampled, strict=True))
                roc_curves.append(pd.DataFrame(group.keys | {"fpr": _CURVE_FPRS, "tpr": tprs}))
                pr_points = {"recall": _CURVE_RECALLS, "precision": precisions}
                pr_curves.append(pd.DataFrame(group.keys | pr_points))
        if not roc_curves:
            return pd.DataFrame(), pd.DataFrame()
        return pd.concat(roc_curves, ignore_index=True), pd.concat(pr_curves, ignore_index=True)

    return results.get_or_compute(("pooled curves", selection, grouping), build_curves)


def _covers_all_models(results: Results, selection: ScoreSelection) -> bool:
    """Return whether the per-image scores of every selected model are stored."""
    scored = results.list_scored_sources(selection.study)
    scored = scored[scored["condition"].isin(selection.conditions)]
    selected = scored["model"].isin(select_models(results, selection)["model"])
    return bool(scored[selected].groupby("model")["has_scores"].any().all())


def _sample_curves(ranking: PooledRanking, base_rate: float) -> tuple[np.ndarray, np.ndarray]:
    fprs, tprs = ranking.roc_curve
    sampled_tprs = np.r_[0, tprs][np.searchsorted(fprs, _CURVE_FPRS, "right")]
    precisions = ranking.compute_precisions(base_rate)
    return sampled_tprs, precisions[np.searchsorted(tprs, _CURVE_RECALLS).clip(max=len(tprs) - 1)]


def _compute_group_metrics(
    group: ScoreGroup, grouping: Grouping, roc_fpr: float, metric_names: Sequence[str]
) -> dict[str, Any]:
    first = group.replicates[0]
    row: dict[str, Any] = {
        "n_real": _count_images(first.reals),
        "n_fake": _count_images(first.fakes),
        "n_generators": len({part.source for part in first.fakes}),
        "n_seeds": len(group.replicates),
    }
    include_extra = EXTRA_METRIC_NAMES[0] in metric_names
    by_seed = [
        _compute_replicate_metrics(one, grouping, roc_fpr, include_extra)
        for one in group.replicates
    ]
    means = {
        name: pooling.average_seeds([metrics.get(name, Interval()) for metrics in by_seed])
        for name in metric_names
    }
    return row | pooling.flatten_intervals(means)


def _compute_replicate_metrics(
    replicate: Replicate, grouping: Grouping, roc_fpr: float, include_extra: bool
) -> dict[str, Interval]:
    tpr = pooling.estimate_flag_rate(replicate.fakes, stratified=grouping.average == "macro")
    fpr = pooling.estimate_flag_rate(replicate.reals)
    base_rate = _get_base_rate(replicate)
    metrics = pooling.derive_threshold_metrics(tpr, fpr, base_rate)
    if ranking := _build_ranking(replicate, grouping):
        metrics["auc"] = ranking.estimate_auc()
        metrics["ap"] = ranking.estimate_average_precision(base_rate)
        metrics["tpr_at_fpr"] = ranking.estimate_tpr_at_fpr(roc_fpr)
        if include_extra:
            metrics |= {name: Interval(value) for name, value in ranking.compute_extras().items()}
    return metrics


def _build_ranking(replicate: Replicate, grouping: Grouping) -> PooledRanking | None:
    comparisons = [one for one in replicate.comparisons if one.fakes and one.reals.parts]
    is_macro = grouping.average == "macro"
    return PooledRanking(comparisons, stratified=is_macro) if comparisons else None


def _get_base_rate(replicate: Replicate) -> float:
    fake_count = _count_images(replicate.fakes)
    return fake_count / (fake_count + _count_images(replicate.reals))


def _count_images(parts: Sequence[WeightedSample]) -> int:
    """Count each source's images once, however many models scored them."""
    counts: dict[str, int] = {}
    for part in parts:
        counts[part.source] = max(counts.get(part.source, 0), len(part.sample))
    return sum(counts.values())
