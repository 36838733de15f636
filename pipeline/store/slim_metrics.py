"""Pooled metrics of a slim copy, which keeps each cell's counts and AUC but no per-image scores.

Only whole sources can be selected and grouped, and only at each model's own threshold. An interval
is the weighted mean of the cells' intervals, which is conservative.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from gengap.pipeline.stats import pooling
from gengap.pipeline.stats.pooling import Interval
from gengap.pipeline.store import samples
from gengap.pipeline.store.dimensions import SOURCE_DIMENSIONS
from gengap.pipeline.store.grouping import Grouping, get_value_masks, list_series
from gengap.pipeline.store.results import Results
from gengap.pipeline.store.selection import (
    ScoreSelection,
    Series,
    get_exposures,
    summarize_exposures,
)

_STORED_ROC_FPR = 0.01


def iter_slim_rows(
    results: Results, selection: ScoreSelection, grouping: Grouping, roc_fpr: float
) -> Iterator[dict[str, Any]]:
    """Yield rows as `compute_pooled_metrics` does, for the one condition of `selection`."""
    if not {*grouping.by, *dict(selection.where)} <= set(SOURCE_DIMENSIONS):
        return
    [condition] = selection.conditions
    cells = _load_cells(results, selection, condition)
    paired_reals = samples.get_paired_reals(results, selection.study)
    exposures = get_exposures(results, selection.study)
    for series in list_series(results, selection, grouping.level):
        rows = _list_members(series).merge(cells)
        groups = rows.groupby(list(grouping.by), sort=False) if grouping.by else [((), rows)]
        for labels, group in groups if len(rows) else ():
            fakes, reals = group[~group["is_real"]], group[group["is_real"]]
            if len(fakes) and reals.empty:
                paired = {real for source in fakes["source"] for real in paired_reals[source]}
                reals = rows[rows["source"].isin(paired)]
            members = zip(reals["model"], reals["source"], strict=True)
            yield {
                **series.keys,
                **dict(zip(grouping.by, labels, strict=True)),
                "condition": condition,
                "n_generators": fakes["source"].nunique(),
                "n_seeds": len(series.replicates),
                "real_exposure": summarize_exposures({exposures[m][s] for m, s in members}),
                **_summarize_cells(fakes, reals, selection, grouping, roc_fpr),
            }


def _load_cells(results: Results, selection: ScoreSelection, condition: str) -> pd.DataFrame:
    cells = results.fetch_cached(
        """SELECT f.model, source, kind, f.is_real, n, rate, rate_low, rate_high, auc, auc_low,
               auc_high, tpr_at_1pct_fpr
           FROM flag_rates f JOIN sources USING (study, source)
           LEFT JOIN metrics m ON (m.model, tested_on, m.condition) = (f.model, source, f.condition)
           WHERE f.study = $study AND f.condition = $condition""",
        study=selection.study,
        condition=condition,
    )
    masks = get_value_masks(results, selection)
    is_selected = [
        all(mask[dimension.value_indices[source]] for dimension, mask in masks[is_real])
        for source, is_real in zip(cells["source"], cells["is_real"], strict=True)
    ]
    return cells[np.array(is_selected, bool)]


def _list_members(series: Series) -> pd.DataFrame:
    members = {
        (model, source): None
        for replicate in series.replicates
        for one in replicate
        for source, model in (dict.fromkeys(one.generators, one.model) | one.real_models).items()
    }
    return pd.DataFrame(list(members), columns=["model", "source"], dtype=str)


def _summarize_cells(
    fakes: pd.DataFrame,
    reals: pd.DataFrame,
    selection: ScoreSelection,
    grouping: Grouping,
    roc_fpr: float,
) -> dict[str, Any]:
    fake_count, real_count = (
        int(rows.groupby("source")["n"].max().sum()) for rows in (fakes, reals)
    )
    is_macro = grouping.average == "macro"
    metrics = {"auc": _average_cells(fakes, "auc", is_macro)}
    if roc_fpr == _STORED_ROC_FPR:
        metrics["tpr_at_fpr"] = _average_cells(fakes, "tpr_at_1pct_fpr", is_macro)
    if selection.operating_point is None:
        tpr, fpr = _average_cells(fakes, "rate", is_macro), _average_cells(reals, "rate", False)
        metrics |= pooling.derive_threshold_metrics(
            tpr, fpr, fake_count / (fake_count + real_count)
        )
    return {"n_fake": fake_count, "n_real": real_count} | pooling.flatten_intervals(metrics)


def _average_cells(cells: pd.DataFrame, column: str, is_macro: bool) -> Interval:
    if cells.empty:
        return Interval()
    weights = (1 if is_macro else cells["n"]) / cells.groupby("source")["n"].transform("size")
    bounds = cells.reindex(columns=[column, f"{column}_low", f"{column}_high"]).astype(float)
    return Interval(*np.average(bounds, 0, weights).tolist())
