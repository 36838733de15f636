"""Listing, querying, removing and sharing stored studies, and managing the cache."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd

from gengap.pipeline.common import cache, console, paths
from gengap.pipeline.common.errors import GengapError, format_truncated_list, format_unknown_name
from gengap.pipeline.common.paths import PathLike
from gengap.pipeline.store import share as sharing
from gengap.pipeline.store import write
from gengap.pipeline.store.results import Results


def stored_studies(*, db: PathLike | None = None) -> pd.DataFrame:
    """List the stored studies.

    Args:
        db: The database file. The default is `$GENGAP_DB`, or `results.duckdb`.

    Returns:
        One row per study, newest first.

    Raises:
        GengapError: If `db` does not exist or is not a gengap database.
    """
    with Results(paths.get_database_path(db)) as results:
        return results.list_studies()


def stored_models(study: str | None = None, *, db: PathLike | None = None) -> pd.DataFrame:
    """List the stored models.

    Args:
        study: The name of a study, or None for all studies.
        db: The database file. The default is `$GENGAP_DB`, or `results.duckdb`.

    Returns:
        One row per model. The column `model` holds the id that other functions take.

    Raises:
        GengapError: If `db` cannot be opened or `study` is unknown.
    """
    with Results(paths.get_database_path(db)) as results:
        if study is not None:
            results.get_study(study)
        internal_columns = ["model_key", "run_key", "own_code", "recipe", "fingerprint"]
        return results.list_models(study).drop(columns=internal_columns)


def query(sql: str, *, db: PathLike | None = None, **parameters: Any) -> pd.DataFrame:
    """Run a read-only SQL query on the database.

    Args:
        sql: The query, in DuckDB's dialect.
        db: The database file. The default is `$GENGAP_DB`, or `results.duckdb`.
        **parameters: The value of each `$name` placeholder in `sql`.

    Returns:
        The query's rows.

    Raises:
        GengapError: If `db` does not exist or is not a gengap database, or `sql` is invalid or
            writes to the database.
    """
    with Results(paths.get_database_path(db)) as results:
        return results.fetch(sql, **parameters)


def remove(study: str, *, db: PathLike | None = None) -> None:
    """Delete a study with its models and scores. None of its data remains in the file.

    Args:
        study: The name of the study.
        db: The database file. The default is `$GENGAP_DB`, or `results.duckdb`.

    Raises:
        GengapError: If `study` is unknown, or `db` cannot be opened or written.
    """
    write.remove_study(paths.get_database_path(db), study)


def share(
    out: PathLike,
    *,
    keep_pixels: Collection[str] = (),
    slim: Collection[str] = (),
    drop_weights: Collection[str] = (),
    keep_whole: Collection[str] = (),
    db: PathLike | None = None,
) -> Path:
    """Copy the database without paths, user names, file names or pixels.

    Args:
        out: The database file to write.
        keep_pixels: The studies that keep their example images.
        slim: The studies that keep all metrics, but no weights, and per-image scores only for
            their headline condition.
        drop_weights: The studies that lose their weights and nothing else.
        keep_whole: The ids of models that are exempt from `slim` and `drop_weights`.
        db: The database file. The default is `$GENGAP_DB`, or `results.duckdb`.

    Returns:
        The absolute path of the copy.

    Raises:
        GengapError: If a study or model is unknown, or `out` cannot be written.
    """
    copy_path = Path(out).expanduser().resolve()
    user_tables, renamed, kept_names = sharing.write_shared_copy(
        paths.get_database_path(db), copy_path, keep_pixels, slim, keep_whole, drop_weights
    )
    if user_tables:
        console.print_message(
            f"Left out your own tables: {format_truncated_list(user_tables, 10)}."
        )
    if renamed:
        console.print_table(("name with a path or a user in it", "in the copy"), renamed.items())
    console.print_message(f"The copy shows these names: {format_truncated_list(kept_names, 200)}.")
    return copy_path


def cache_size(kinds: Collection[str] = ()) -> pd.DataFrame:
    """Measure the cache.

    Args:
        kinds: The kinds of cache entry to measure. The default is all kinds.

    Returns:
        One row per kind, with the columns `kind`, `files` and `bytes`.

    Raises:
        GengapError: If a kind is unknown.
    """
    if unknown_kinds := sorted(set(kinds) - set(cache.KINDS)):
        raise GengapError(format_unknown_name("kind of cache entry", unknown_kinds[0], cache.KINDS))
    rows = [(kind, *cache.measure_size(kind)) for kind in kinds or cache.KINDS]
    return pd.DataFrame(rows, columns=["kind", "files", "bytes"])


def clear_cache(kinds: Collection[str] = ()) -> pd.DataFrame:
    """Delete cache entries. Stored results are kept.

    Args:
        kinds: The kinds of cache entry to delete. The default is all kinds.

    Returns:
        The table of `cache_size` before the deletion.

    Raises:
        GengapError: If a kind is unknown.
    """
    sizes = cache_size(kinds)
    for kind in sizes["kind"]:
        cache.clear_entries(kind)
    return sizes
