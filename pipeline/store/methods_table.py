"""The table of methods: one row for each detector and training set, one column per generator."""

from collections.abc import Sequence
from typing import Final, NamedTuple

import pandas as pd

from gengap.pipeline.stats import aggregation
from gengap.pipeline.store import cell_metrics
from gengap.pipeline.store.comparable_metrics import restrict_to_common_images
from gengap.pipeline.store.results import Results
from gengap.pipeline.store.selection import EXPOSURES, ScoreSelection

PAPER_METRICS: Final = ("accuracy", "ap")
BALANCED_METRICS: Final = ("balanced_accuracy", "auc")
MODEL_FIELDS: Final = ["detector", "trained_on"]
# `trained_on` of a row whose columns come from the models that held that generator out.
HELD_OUT: Final = "(unseen)"
# Up to this ratio of class sizes, accuracy is within 2.4 points of balanced accuracy.
_MAX_BALANCED_RATIO = 1.1
_ROW_FIELDS = ["detector", "row_set"]


class MethodsTable(NamedTuple):
    """Both frames have the columns detector, trained_on, exposure, metric, value and sd (over
    seeds), and `is_comparable`: whether the rows of a column are the same test."""

    metrics: tuple[str, ...]
    by_generator: pd.DataFrame  # also has tested_on, n_real and n_fake
    means: pd.DataFrame  # macro averages over the generators of `common_cells`, by exposure
    common_cells: aggregation.CommonCells


def choose_default_metrics(cells: pd.DataFrame) -> tuple[str, str]:
    """Return accuracy and AP if all cells have equal classes, else balanced accuracy and AUC."""
    class_sizes = cells.loc[cells["n_real"] > 0, ["n_real", "n_fake"]]
    is_imbalanced = class_sizes.max(axis=1) > _MAX_BALANCED_RATIO * class_sizes.min(axis=1)
    return BALANCED_METRICS if is_imbalanced.any() else PAPER_METRICS


def tabulate_methods(
    results: Results,
    cells: pd.DataFrame,
    metrics: Sequence[str] | None = None,
    selection: ScoreSelection | None = None,
    *,
    held_out: bool = False,
) -> MethodsTable:
    """Return the table for every detector and training set in `cells`, averaged over seeds.

    Each column uses the images that all its models scored. Seen and unseen generators have
    separate means.

    Args:
        results: The database.
        cells: Rows of `cell_metrics.select_cells` under one condition; at least one.
        metrics: Columns of the view `metrics`. By default, `choose_default_metrics` selects them.
        selection: The operating point and the real sources, if they are not the stored ones.
        held_out: Merge each detector's training sets into one row. `cells` must all be unseen.
    """
    study = cells["study"].iloc[0]
    cells = cell_metrics.keep_widest_training_sets(cells) if held_out else cells
    cells = restrict_to_common_images(results, study, cells)
    cells = cell_metrics.recompute_cells(results, selection or ScoreSelection(study), cells)
    metrics = tuple(dict.fromkeys(metrics or choose_default_metrics(cells)))
    # The table has no intervals, so the per-image scores in `cell` are not needed.
    cells = cells.drop(columns="cell", errors="ignore").assign(
        exposure=cell_metrics.get_cell_exposures(cells),
        row_set=cells["trained_on"].mask(cells["seen"].notna() & held_out, HELD_OUT),
        is_comparable=cells.get("is_comparable", True),
    )
    keys = [*_ROW_FIELDS, "tested_on"]
    entries = cells.drop_duplicates(keys)[[*keys, "exposure", "is_comparable", "n_real", "n_fake"]]
    is_mixed = entries["exposure"].eq("seen").groupby(entries["tested_on"]).transform("nunique") > 1
    entries["is_comparable"] &= ~is_mixed
    by_generator = [_average_metric(entries, cells, metric, keys) for metric in metrics]
    means, selections = zip(*(_compute_means(cells, metric) for metric in metrics), strict=True)
    renames = {"row_set": "trained_on"}
    return MethodsTable(
        metrics,
        pd.concat(by_generator, ignore_index=True).rename(columns=renames),
        pd.concat(means, ignore_index=True).rename(columns=renames),
        max(selections, key=lambda common: len(common.excluded_rows)),
    )


def _compute_means(
    cells: pd.DataFrame, metric: str
) -> tuple[pd.DataFrame, aggregation.CommonCells]:
    """Return each row's mean for each exposure, over the generators that all rows have."""
    labelled = cells.assign(model_set=cells["trained_on"], trained_on=cells["row_set"])
    common = aggregation.select_common_cells(labelled, metric, MODEL_FIELDS)
    rows = _share_exposures(common.rows.assign(trained_on=common.rows["model_set"]))
    set_counts = rows.groupby([*_ROW_FIELDS, "tested_on"])["trained_on"].transform("nunique")
    rows = rows.assign(weight=1 / set_counts)
    keys = ["exposure", *_ROW_FIELDS]
    generators = rows.groupby(keys, sort=False)["tested_on"].agg(frozenset)
    is_comparable = generators.groupby("exposure").transform("nunique") == 1
    entries = is_comparable.rename("is_comparable").reset_index()
    entries = entries.sort_values("exposure", key=lambda v: v.map(EXPOSURES.index), kind="stable")
    # Means over different generators or images are not comparable, so none are given.
    return _average_metric(
        entries, rows[:0] if common.disjoint_fields else rows, metric, keys
    ), common


def _share_exposures(rows: pd.DataFrame) -> pd.DataFrame:
    """If all known training sets agree on what is seen, split the other rows' generators alike."""
    is_known = rows["exposure"] != "unknown"
    splits = rows[is_known].drop_duplicates(["tested_on", "exposure"]).set_index("tested_on")
    if not splits.index.is_unique:
        return rows
    exposures = rows["tested_on"].map(splits["exposure"]).astype(object)
    return rows.assign(exposure=exposures.fillna(rows["exposure"]).astype(str))


def _average_metric(
    entries: pd.DataFrame, cells: pd.DataFrame, metric: str, by: list[str]
) -> pd.DataFrame:
    """Join the mean of `metric` to `entries`. An entry without that metric is kept, with NaN."""
    if cells[metric].isna().all():
        return entries.assign(value=float("nan"), sd=float("nan"), metric=metric)
    means = aggregation.compute_means(cells, metric, by)
    means = means.rename(columns={metric: "value", f"{metric}_sd": "sd"})
    return entries.merge(means[[*by, "value", "sd"]], "left", by).assign(metric=metric)
