"""Loading stored logits as `Sample` and `Cell` objects, with each image's group id."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import pandas as pd

from gengap.pipeline.stats.samples import Cell, Sample
from gengap.pipeline.store import queries
from gengap.pipeline.store.results import Results

SamplesBySource = Mapping[str, Sample]  # of one model
_MAX_ERROR_TERM_COUNT = 1 << 20  # over all cells; limits memory use
_MIN_BUCKET_COUNT = 128
# From this many fakes in a cell, the conservative interval is narrow enough without the scores.
_LARGE_CELL_SIZE = 20_000


def load_group_ids(fetch: Callable[..., pd.DataFrame], study: str) -> dict[int, np.ndarray]:
    """Map each source key to the group id at each position. Ids are unique within `study`."""
    images = "stored_images JOIN sources USING (source_key) WHERE study = $study"
    source_sizes = fetch(
        f"SELECT source_key, max(position) + 1 AS size FROM {images} GROUP BY ALL ORDER BY ALL",
        study=study,
    )
    grouped_images = fetch(
        f"""SELECT source_key, position, dense_rank() OVER (ORDER BY "group") - 1 AS group_id
            FROM {images} AND "group" IS NOT NULL""",
        study=study,
    )
    ids_by_source, next_id = {}, grouped_images["group_id"].nunique()
    for source_key, size in source_sizes.itertuples(index=False):
        rows = grouped_images[grouped_images["source_key"] == source_key]
        ids_by_source[source_key] = group_ids = np.full(size, -1, np.int32)
        group_ids[rows["position"]] = rows["group_id"]
        ungrouped_count = size - len(rows)
        group_ids[group_ids < 0] = next_id + np.arange(ungrouped_count)
        next_id += ungrouped_count
    return ids_by_source


def build_sample(rows: pd.DataFrame, group_ids: np.ndarray, threshold: float) -> Sample:
    """Build a sample from one source's `rows` of `stored_logits`. `group_ids` is by position."""
    logits, positions = rows["logit"].to_numpy(), rows["position"].to_numpy()
    return Sample(logits, group_ids[positions], positions, logits >= np.float64(threshold))


def load_study_samples(
    results: Results, study: str, condition: str, split: str = "test", model: str | None = None
) -> Mapping[str, SamplesBySource]:
    """Return the samples of each model, or only of `model`, flagged at its stored threshold."""

    def load_samples() -> dict[str, dict[str, Sample]]:
        models = results.list_models(study).set_index("model_key")
        model_ids, thresholds = models["model"].to_dict(), models["threshold"].to_dict()
        source_names = results.list_sources(study).set_index("source_key")["source"].to_dict()
        model_filter = (
            "" if model is None else f"AND model_key = {int(results.get_model(model)['model_key'])}"
        )
        rows = results.fetch(
            f"""SELECT model_key, source_key, position, logit FROM stored_logits
                WHERE condition_key = $condition AND split = $split::split_name {model_filter}""",
            condition=queries.get_condition_keys(results, study)[condition],
            split=split,
        )
        group_ids = _get_group_ids(results, study)
        study_samples: dict[str, dict[str, Sample]] = {}
        for (model_key, source_key), source_rows in rows.groupby(["model_key", "source_key"]):
            sample = build_sample(source_rows, group_ids[source_key], thresholds[model_key])
            study_samples.setdefault(model_ids[model_key], {})[source_names[source_key]] = sample
        return study_samples

    return results.get_or_compute(("samples", study, condition, split, model), load_samples)


def load_model_samples(
    results: Results, model: str, condition: str, split: str = "test"
) -> SamplesBySource:
    study = results.get_model(model)["study"]
    return load_study_samples(results, study, condition, split, model).get(model, {})


def get_paired_reals(results: Results, study: str) -> dict[str, tuple[str, ...]]:
    """Map each fake source to the real sources that it is compared with."""
    fake_sources = results.list_sources(study).query("not is_real")
    return dict(zip(fake_sources["source"], map(tuple, fake_sources["against"]), strict=True))


def build_cells(
    model_samples: SamplesBySource,
    paired_reals: Mapping[str, tuple[str, ...]],
    bucket_count: int = Cell.bucket_count,
) -> dict[str, Cell]:
    """Return a cell for each fake source that is in both `paired_reals` and `model_samples`."""
    pooled_reals = {
        reals: Sample.concatenate([model_samples[name] for name in reals if name in model_samples])
        for reals in set(paired_reals.values())
    }
    return {
        fake: Cell(pooled_reals[reals], model_samples[fake], bucket_count)
        for fake, reals in paired_reals.items()
        if fake in model_samples
    }


def get_bucket_count(results: Results, study: str, cell_count: int | None = None) -> int:
    """Return one bucket for each group, within the memory limit for `cell_count` cells.

    `cell_count` defaults to the number of cells in `study`.
    """

    def compute_bucket_count() -> int:
        group_ids = _get_group_ids(results, study).values()
        group_count = max((int(ids.max()) + 1 for ids in group_ids), default=1)
        max_count = _MAX_ERROR_TERM_COUNT // max(cell_count or len(results.get_metrics(study)), 1)
        return min(group_count, max(max_count, _MIN_BUCKET_COUNT))

    return results.get_or_compute(("bucket count", study, cell_count), compute_bucket_count)


def attach_cells(results: Results, rows: pd.DataFrame) -> pd.DataFrame:
    """Add the column `cell` to `rows` of the view `metrics`, for exact intervals of their means.

    Existing values of `cell`, such as those at another threshold, are kept.
    """

    def load_cells(study: str, condition: str) -> dict[str, dict[str, Cell]]:
        paired_reals, bucket_count = (
            get_paired_reals(results, study),
            get_bucket_count(results, study),
        )
        return {
            model: build_cells(model_samples, paired_reals, bucket_count)
            for model, model_samples in load_study_samples(results, study, condition).items()
        }

    cells = rows["cell"].to_numpy(object, copy=True) if "cell" in rows else np.full(len(rows), None)
    is_missing, loaded_cells = pd.isna(cells), {}
    for (study, condition), study_rows in rows[is_missing].groupby(["study", "condition"]):
        if study_rows["n_fake"].min() < _LARGE_CELL_SIZE:
            loaded_cells[study, condition] = results.get_or_compute(
                ("scored cells", study, condition), partial(load_cells, study, condition)
            )
    keys = rows[["study", "condition", "model", "tested_on"]].to_numpy()[is_missing]
    cells[is_missing] = [
        loaded_cells.get((study, condition), {}).get(model, {}).get(generator)
        for study, condition, model, generator in keys
    ]
    return rows.assign(cell=cells)


def _get_group_ids(results: Results, study: str) -> dict[int, np.ndarray]:
    return results.get_or_compute(
        ("group ids", study), lambda: load_group_ids(results.fetch, study)
    )
