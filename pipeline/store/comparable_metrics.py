"""Recomputing the metrics of compared models on the images that all of them scored."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from gengap.pipeline.stats import intervals, metrics
from gengap.pipeline.stats.samples import Cell
from gengap.pipeline.store import rates, samples
from gengap.pipeline.store.common_images import select_common_images, select_positions
from gengap.pipeline.store.results import Results
from gengap.pipeline.store.samples import SamplesBySource

_ROW_KEY = ["model", "condition", "tested_on"]
_ADDED_COLUMNS = {"missing_count": 0, "is_comparable": True, "cell": None, "common_positions": None}


def restrict_to_common_images(
    results: Results, study: str, rows: pd.DataFrame, *, only_incomplete: bool = False
) -> pd.DataFrame:
    """Return `rows` with all models of each condition and generator on the same images.

    Args:
        results: The database.
        study: The study of `rows`.
        rows: Rows of the view `metrics`, with a unique index. An earlier restriction is undone.
        only_incomplete: Restrict only where a model lacks part of the test split. A model that
            held a source out then keeps the further images of it that it was tested on.

    Returns:
        `rows`, with these columns added if any row is affected:

        - `cell`, and `common_positions` by source: the images of a row that was recomputed.
        - `missing_count`: the images that an incomplete model lacks and another model scored.
        - `is_comparable`: False if the models have no real or no fake image in common, or their
          per-image scores were dropped. Such rows keep their stored values.
    """
    rows = _restore_stored_metrics(results, study, rows)
    is_incomplete = _find_incomplete_rows(results, study, rows)
    paired_reals = samples.get_paired_reals(results, study)
    updates: dict[int, dict[str, Any]] = {}
    for group in _iter_unequal_groups(rows, is_incomplete, only_incomplete):
        condition, fake = group.iloc[0][["condition", "tested_on"]]
        study_samples = samples.load_study_samples(results, study, condition)
        models = [study_samples.get(model, {}) for model in group["model"]]
        if all(fake in model for model in models):
            bucket_count = samples.get_bucket_count(results, study)
            group_updates = _restrict_models(models, fake, paired_reals[fake], bucket_count)
            for index, update in zip(group.index, group_updates, strict=True):
                if not is_incomplete[index]:
                    update.pop("missing_count", None)
                updates[index] = update
        elif is_incomplete[group.index].any() and len(group.value_counts(["n_real", "n_fake"])) > 1:
            updates |= {index: {"is_comparable": False} for index in group.index}
    if not any(updates.values()):
        return rows
    rows = rows.assign(
        **{
            name: [updates.get(index, {}).get(name, default) for index in rows.index]
            for name, default in _ADDED_COLUMNS.items()
        }
    )
    if len(cells := rows["cell"].dropna()):
        recomputed = compute_cell_metrics(results, cells)
        for name in recomputed.columns.intersection(rows.columns):
            rows.loc[cells.index, name] = recomputed[name]
    return rows


def _restore_stored_metrics(results: Results, study: str, rows: pd.DataFrame) -> pd.DataFrame:
    if "common_positions" not in rows:
        return rows
    stored = rows[_ROW_KEY].merge(results.get_metrics(study), "left", _ROW_KEY).set_axis(rows.index)
    return rows.drop(columns=list(_ADDED_COLUMNS)).assign(**stored)


def _find_incomplete_rows(results: Results, study: str, rows: pd.DataFrame) -> pd.Series:
    """Return which rows lack test images. Uses stored counts, so that no logits are loaded."""
    test_counts = results.list_sources(study).set_index("source")["n_test"].to_dict()
    real_counts = {
        fake: sum(test_counts.get(real, 0) for real in reals)
        for fake, reals in samples.get_paired_reals(results, study).items()
    }
    lacks_fakes = rows["n_fake"] < rows["tested_on"].map(test_counts).astype(float)
    lacks_reals = rows["n_real"] < rows["tested_on"].map(real_counts).astype(float)
    return lacks_fakes | (lacks_reals & (rows["n_real"] > 0))


def _iter_unequal_groups(
    rows: pd.DataFrame, is_incomplete: pd.Series, only_incomplete: bool
) -> Iterator[pd.DataFrame]:
    """Yield each group of rows that is compared and whose images may differ."""
    keys = [rows["condition"], rows["tested_on"]]
    may_differ = is_incomplete
    if not only_incomplete:
        for counts in (rows["n_real"], rows["n_fake"]):
            may_differ = may_differ | (counts < counts.groupby(keys).transform("max"))
    candidates = rows[may_differ.groupby(keys).transform("any").astype(bool)]
    for _, cell_rows in candidates.groupby(["condition", "tested_on"]):
        # Seeds may have their own test splits. If all models have the same seeds, pair by seed.
        seed_sets = cell_rows.groupby(["detector", "trained_on"])["seed"].agg(frozenset)
        groups = cell_rows.groupby("seed") if seed_sets.nunique() == 1 else [(None, cell_rows)]
        yield from (group for _, group in groups if len(group) > 1)


def _restrict_models(
    models: list[SamplesBySource], fake: str, reals: tuple[str, ...], bucket_count: int
) -> list[dict[str, Any]]:
    """Return each model's values of `_ADDED_COLUMNS` that differ from the defaults."""
    # A model that scored no real image has only a TPR, and does not restrict the others' reals.
    models_with_reals = [model for model in models if not model.keys().isdisjoint(reals)]
    common_fakes = select_common_images(models, [fake])[0]
    common_reals = select_common_images(models_with_reals, reals)[0] if models_with_reals else {}
    if not common_fakes or (models_with_reals and not common_reals):
        return [{"is_comparable": False} for _ in models]
    union_sizes = {
        source: len(np.unique(np.concatenate(arrays)))
        for source in (fake, *reals)
        if (arrays := [model[source].positions for model in models if source in model])
    }
    updates = []
    for model in models:
        has_reals = not model.keys().isdisjoint(reals)
        common = common_fakes | common_reals if has_reals else common_fakes
        sources = list(union_sizes) if has_reals else [fake]
        scored_count = sum(len(model.get(source, ())) for source in sources)
        update: dict[str, Any] = {}
        if missing_count := sum(union_sizes[source] for source in sources) - scored_count:
            update["missing_count"] = missing_count
        if scored_count > sum(map(len, common.values())):
            positions = {source: sample.positions for source, sample in common.items()}
            restricted = select_positions(model, positions)
            cell = samples.build_cells(restricted, {fake: reals}, bucket_count)[fake]
            update |= {"cell": cell, "common_positions": positions}
        updates.append(update)
    return updates


def compute_cell_metrics(
    results: Results, cells: pd.Series, *, include_rankings: bool = True
) -> pd.DataFrame:
    """Return the columns of the view `metrics` for `cells`, with the same index.

    Without `include_rankings`, only the columns that depend on the threshold are computed.
    """
    threshold_metrics = rates.compute_cell_rates(results, cells.tolist()).set_axis(cells.index)
    if not include_rankings:
        return threshold_metrics
    logit_metrics = pd.DataFrame(list(map(_compute_logit_metrics, cells)), cells.index)
    return threshold_metrics.join(logit_metrics)


def _compute_logit_metrics(cell: Cell) -> dict[str, float]:
    if not cell.real:
        return {}
    real_logits, fake_logits = cell.real.logits, cell.fake.logits
    return (
        metrics.compute_ranking_metrics(metrics.RocCurve.from_scores(real_logits, fake_logits))
        | metrics.compute_calibration_metrics(real_logits, fake_logits)
        | intervals.compute_clustered_intervals(cell, "auc")
    )
