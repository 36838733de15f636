"""Each generator's cost at the selected threshold, and at the best threshold on its test images."""

import math

import numpy as np
import pandas as pd

from gengap.pipeline.store.costs import CostModel, RocHull
from gengap.pipeline.store.grouping import Grouping, Level, ScoreGroup, iter_groups
from gengap.pipeline.store.pooled_metrics import compute_pooled_metrics
from gengap.pipeline.store.results import Results
from gengap.pipeline.store.selection import ScoreSelection

_COST_TOLERANCE = 1e-6  # pooled rates are rounded


def compute_generator_costs(
    results: Results, selection: ScoreSelection, level: Level, cost_model: CostModel
) -> pd.DataFrame:
    """Return the pooled metrics of each generator with `cost` and the `best_` columns.

    The best threshold is fitted on the test images, so `best_cost` is a lower bound. Where several
    models scored a generator, each gets its own: the columns are means, with NaN as the threshold.
    """
    grouping = Grouping(("source",), level)
    rows = compute_pooled_metrics(results, selection, grouping).query("n_fake > 0 and n_real > 0")
    if rows.empty:
        return rows
    best_points = pd.DataFrame(
        group.keys | best_point
        for group in iter_groups(results, selection, grouping)
        if (best_point := _find_best_point(group, cost_model))
    )
    rows = rows.merge(best_points)
    rows = rows.assign(
        cost=cost_model.compute_cost(rows["tpr"], rows["fpr"]),
        cost_low=cost_model.compute_cost(rows["tpr_high"], rows["fpr_low"]),
        cost_high=cost_model.compute_cost(rows["tpr_low"], rows["fpr_high"]),
        best_cost=cost_model.compute_cost(rows["best_tpr"], rows["best_fpr"]),
    )
    # Thresholds that differ by model or by fold can cost less than any single one.
    is_best = rows["cost"] < rows["best_cost"] - _COST_TOLERANCE
    for name in ("tpr", "fpr", "cost"):
        rows.loc[is_best, f"best_{name}"] = rows[name]
    rows.loc[is_best, "best_threshold"] = math.nan
    return rows


def _find_best_point(group: ScoreGroup, cost_model: CostModel) -> dict[str, float]:
    points = []
    for replicate in group.replicates:
        for fakes, reals in replicate.comparisons:
            if fakes and reals.parts:
                hull = RocHull.from_scores(reals.sample.logits, fakes[0].sample.logits)
                index = hull.find_min_cost_index(cost_model)
                points.append([values[index] for values in hull])
    if not points:
        return {}
    logits, tprs, fprs = np.transpose(points)
    return {
        "best_threshold": logits[0] if len(set(logits)) == 1 else math.nan,
        "best_tpr": tprs.mean(),
        "best_fpr": fprs.mean(),
    }
