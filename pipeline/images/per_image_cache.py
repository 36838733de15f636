"""A cache with one row for each image, keyed by pixel digest, whichever set the image is in."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from gengap.pipeline.common import cache
from gengap.pipeline.images.image_set import ImageSet

ComputeRows = Callable[[ImageSet], np.ndarray]
CompareRows = Callable[[np.ndarray, np.ndarray], bool]
_MIN_SAMPLE_SIZE = 4
_SAMPLE_FRACTION = 0.05


def get_or_compute_rows(
    kind: str,
    key: object,
    images: ImageSet,
    compute: ComputeRows,
    rows_match: CompareRows | None = None,
    run_id: str = "",
) -> np.ndarray:
    """Return the row that `compute` gives for each of one or more images.

    All rows under one `key` have the same shape. They are stored by shard, and each call adds its
    own file, so concurrent workers never overwrite each other's rows.

    Pass `rows_match` if `key` may not cover all that `compute` depends on. A sample of each cached
    file is then recomputed, and the file is discarded unless `rows_match(cached, recomputed)`.
    A file that was written or verified under the same non-empty `run_id` is not verified again.
    """
    shard_rows, shard_indices = [], []
    shards = pd.Series(images.rows["shard"], dtype=object)
    for shard, indices in shards.groupby(shards, sort=False).indices.items():
        directory = cache.get_entry_path(kind, cache.compute_digest(key, shard)).with_suffix("")
        shard_rows.append(
            _get_or_compute_shard(directory, images[indices], compute, rows_match, run_id)
        )
        shard_indices.append(indices)
    return np.concatenate(shard_rows)[np.argsort(np.concatenate(shard_indices))]


def _get_or_compute_shard(
    directory: Path,
    images: ImageSet,
    compute: ComputeRows,
    rows_match: CompareRows | None,
    run_id: str,
) -> np.ndarray:
    digests = images.rows["digest"]
    distinct = images[np.sort(np.unique(digests, return_index=True)[1])]
    entries = []
    for path in sorted(directory.glob("*.npz")):
        if not (entry := cache.load_entry(path)):
            continue
        is_from_this_run = bool(run_id) and str(entry.get("run_id")) == run_id
        if rows_match is None or is_from_this_run:
            entries.append(entry)
        elif not np.isin(entry["digests"], digests).any():
            continue
        elif _verify_entry(entry, distinct, compute, rows_match):
            entries.append(entry)
            cache.save_entry(path, entry | {"run_id": np.array(run_id)})
        else:
            path.unlink(missing_ok=True)
    cached_digests = np.concatenate([digests[:0], *(entry["digests"] for entry in entries)])
    if len(missing := distinct[~np.isin(distinct.rows["digest"], cached_digests)]):
        entries.append({"digests": missing.rows["digest"], "rows": compute(missing)})
        path = directory / f"{missing.content_digest}.npz"
        cache.save_entry(path, entries[-1] | {"run_id": np.array(run_id)})
        cached_digests = np.concatenate([cached_digests, missing.rows["digest"]])
    rows = np.concatenate([entry["rows"] for entry in entries])
    return rows[_find_indices(cached_digests, digests)]


def _verify_entry(
    entry: cache.Arrays, images: ImageSet, compute: ComputeRows, rows_match: CompareRows
) -> bool:
    """Recompute an evenly spaced sample of those `images` that `entry` holds, and compare."""
    cached = images[np.isin(images.rows["digest"], entry["digests"])]
    sample_size = min(len(cached), max(_MIN_SAMPLE_SIZE, int(_SAMPLE_FRACTION * len(cached))))
    sample = cached[np.linspace(0, len(cached) - 1, sample_size).astype(int)]
    cached_rows = entry["rows"][_find_indices(entry["digests"], sample.rows["digest"])]
    return rows_match(cached_rows, compute(sample))


def _find_indices(values: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Return the index in `values` of each query. Every query must be present."""
    order = np.argsort(values, kind="stable")
    return order[np.searchsorted(values, queries, sorter=order)]
