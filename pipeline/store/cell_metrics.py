"""Rows of the view `metrics` under a selection: its models, sources and operating point.

A row is one model on one generator. Values pooled over generators are in `pooled_metrics`.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gengap.pipeline.stats import aggregation
from gengap.pipeline.stats.samples import Cell
from gengap.pipeline.store import samples, training_sets
from gengap.pipeline.store.common_images import select_positions
from gengap.pipeline.store.comparable_metrics import compute_cell_metrics
from gengap.pipeline.store.grouping import get_thresholds, get_value_masks
from gengap.pipeline.store.queries import METRICS
from gengap.pipeline.store.results import Results
from gengap.pipeline.store.selection import ScoreSelection, select_models

CELL_FIELDS = ["detector", "trained_on", "tested_on"]
_BOUND_SUFFIXES = ("", "_low", "_high")


def list_selected_sources(
    results: Results, selection: ScoreSelection, *, is_real: bool
) -> list[str]:
    """Return the real or the fake sources that pass `selection.where`, which filters by source."""
    masks = get_value_masks(results, selection)[is_real]
    sources = results.list_sources(selection.study)
    return [
        source
        for source in sources["source"][sources["is_real"] == is_real]
        if all(mask[dimension.value_indices[source]] for dimension, mask in masks)
    ]


def get_selected_pairing(results: Results, selection: ScoreSelection) -> dict[str, tuple[str, ...]]:
    """Map each fake source to those of its paired real sources that are selected."""
    selected = set(list_selected_sources(results, selection, is_real=True))
    return {
        fake: tuple(real for real in reals if real in selected)
        for fake, reals in samples.get_paired_reals(results, selection.study).items()
    }


def select_cells(
    results: Results, selection: ScoreSelection, *, ranked: bool = True
) -> pd.DataFrame:
    """Return the selected rows with their stored values, and the columns of their training sets.

    With `ranked`, models that only hold out a real source are omitted.
    """
    training = training_sets.describe_training_sets(results, selection.study)
    rows = results.get_metrics(selection.study).join(training, on="model")
    mask = rows["model"].isin(select_models(results, selection)["model"])
    mask &= rows["tested_on"].isin(list_selected_sources(results, selection, is_real=False))
    if ranked:
        mask &= rows["ranked"]
    if selection.conditions:
        mask &= rows["condition"].isin(selection.conditions)
    if selection.exposure:
        mask &= get_cell_exposures(rows).isin([selection.exposure, "unknown"])
    if selection.exclude_seen_families:
        mask &= ~rows["kind_seen"].fillna(False).astype(bool)
    return rows[mask]


def get_cell_exposures(rows: pd.DataFrame) -> pd.Series:
    """Return "seen", "unseen" or "unknown" for each row."""
    exposures = np.where(rows["seen"].fillna(False).astype(bool), "seen", "unseen")
    return pd.Series(np.where(rows["seen"].isna(), "unknown", exposures), rows.index, str)


def keep_widest_training_sets(rows: pd.DataFrame) -> pd.DataFrame:
    """Keep the rows that stand for a detector in `selection.iter_detector_series`."""
    keys = [rows["detector"], rows["tested_on"], get_cell_exposures(rows)]
    return rows[rows["sources"] == rows["sources"].groupby(keys).transform("max")]


def recompute_cells(
    results: Results, selection: ScoreSelection, rows: pd.DataFrame
) -> pd.DataFrame:
    """Return `rows` for the operating point and real sources of `selection`, with `precision`.

    Values that need per-image scores are NaN where none are stored. Rows that were restricted to
    common images stay restricted.
    """
    pairing = get_selected_pairing(results, selection)
    has_real_subset = pairing != samples.get_paired_reals(results, selection.study)
    if len(rows) and (has_real_subset or selection.operating_point is not None):
        cells, margins = _build_cells(results, selection, rows, pairing)
        names = (
            METRICS if has_real_subset else ("tpr", "fpr", "accuracy", "balanced_accuracy", "f1")
        )
        columns = rows.columns.intersection([n + end for n in names for end in _BOUND_SUFFIXES])
        recomputed = pd.DataFrame()
        if len(cells):
            recomputed = compute_cell_metrics(results, cells, include_rankings=has_real_subset)
        recomputed = recomputed.reindex(index=rows.index, columns=[*columns, "n_real"]).astype(
            float
        )
        recomputed["n_real"] = recomputed["n_real"].fillna(rows["n_real"]).astype(int)
        fake_fractions = rows["n_fake"] / (rows["n_fake"] + recomputed["n_real"])
        rows = rows.assign(**recomputed, cell=cells)
        for side in margins:
            rows[f"tpr_{side}"] = margins[side]
            rows[f"accuracy_{side}"] = fake_fractions * margins[side]
    true_positives, false_positives = rows["tpr"] * rows["n_fake"], rows["fpr"] * rows["n_real"]
    return rows.assign(precision=true_positives / (true_positives + false_positives))


def average_seeds(rows: pd.DataFrame, metrics: Sequence[str]) -> pd.DataFrame:
    """Return one row for each of CELL_FIELDS, with each metric's bounds, `_min` and `_max`."""
    by_cell = rows.groupby(CELL_FIELDS, sort=False)
    table = by_cell[["condition", "trained", "seen"]].first()
    table = table.join(by_cell[["n_real", "n_fake"]].max()).assign(seeds=by_cell.size())
    for metric in dict.fromkeys(metrics):
        columns = [metric + suffix for suffix in _BOUND_SUFFIXES]
        if rows[metric].notna().any():
            means = aggregation.compute_means(rows, metric, CELL_FIELDS).set_index(CELL_FIELDS)
            table = table.join(means[columns])
        else:
            table[columns] = np.nan
        table[f"{metric}_min"] = by_cell[metric].min()
        table[f"{metric}_max"] = by_cell[metric].max()
    return table.reset_index()


def count_outcomes(row: pd.Series) -> dict[str, float]:
    """Return the confusion counts of one row, under the column names of `stored_cells`."""
    true_positives = np.round(row["tpr"] * row["n_fake"])
    false_positives = np.round(row["fpr"] * row["n_real"]) if row["n_real"] else 0
    return {
        "passes": row["n_real"] - false_positives,
        "false_alarms": false_positives,
        "misses": row["n_fake"] - true_positives,
        "hits": true_positives,
    }


def _build_cells(
    results: Results,
    selection: ScoreSelection,
    rows: pd.DataFrame,
    pairing: dict[str, tuple[str, ...]],
) -> tuple[pd.Series, pd.DataFrame]:
    """Return each row's thresholded scores, and its TPR's margins from a fitted threshold."""
    thresholds = get_thresholds(results, selection)
    bucket_count = samples.get_bucket_count(results, selection.study)
    common_positions = rows.get("common_positions", {})
    cells: dict[int, Cell] = {}
    margins = {}
    for (condition, model), generators in rows.groupby(["condition", "model"])["tested_on"]:
        scores = samples.load_study_samples(results, selection.study, condition).get(model)
        if scores is None or model not in thresholds:
            continue
        scores = thresholds[model].apply_to_samples(scores)
        model_cells = samples.build_cells(scores, pairing, bucket_count)
        for index, fake in generators[generators.isin(model_cells)].items():
            cells[index] = model_cells[fake]
            if isinstance(positions := common_positions.get(index), dict):
                restricted = select_positions(scores, positions)
                cell_pairing = {fake: pairing[fake]}
                cells[index] = samples.build_cells(restricted, cell_pairing, bucket_count)[fake]
            margins[index] = thresholds[model].compute_tpr_margins(cells[index].fake)
    return (
        pd.Series(cells, dtype=object),
        pd.DataFrame(list(margins.values()), list(margins), ["down", "up"], float),
    )
