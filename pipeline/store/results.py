"""Read access to the database, with a process-wide cache of query results."""

import json
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from pathlib import Path
from threading import Lock
from typing import Any, Self

import duckdb
import numpy as np
import pandas as pd
from cachetools import LRUCache, cached

from gengap.pipeline.common.errors import GengapError, format_unknown_name
from gengap.pipeline.store import database

_CACHE_ENTRY_COUNT = 1024


@cached(LRUCache(_CACHE_ENTRY_COUNT), key=lambda key, _: key, lock=Lock())
def _get_cached_value(key: Hashable, compute: Callable[[], Any]) -> Any:
    return compute()


class Results:
    """One version of a database file, for use by one thread. It is opened on a cache miss."""

    def __init__(self, path: Path, *, repeatable: bool = False) -> None:
        # With several threads, DuckDB sums in any order, so the last bit of a sum varies.
        self.path, self._thread_count = path, 1 if repeatable else None
        self.signature = database.get_database_signature(path) if path.exists() else None
        self._stack = ExitStack()
        self._connection: database.Connection | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection = None
        self._stack.close()

    def fetch(self, sql: str, **parameters: Any) -> pd.DataFrame:
        """Run `sql` without caching the result."""
        if self._connection is None:
            self._connection = self._stack.enter_context(
                database.open_for_reading(self.path, self._thread_count)
            )
        try:
            return self._connection.execute(sql, parameters or None).df()
        except duckdb.Error as error:
            raise GengapError(f"The query on {self.path} failed: {error}") from error

    def fetch_cached(self, sql: str, **parameters: Any) -> pd.DataFrame:
        """Run `sql`, whose result must be small, and cache it for this version of the file."""
        return self.get_or_compute(
            (sql, repr(parameters)), lambda: self.fetch(sql, **parameters)
        ).copy(deep=False)

    def get_or_compute[Value](self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Cache a value derived from this version of the file. Callers must not mutate it."""
        return _get_cached_value((self.path, self.signature, self._thread_count, key), compute)

    def list_studies(self) -> pd.DataFrame:
        """Return the studies, most recently written first."""
        return self.fetch_cached(
            """SELECT study, title, notes, headline,
                   (SELECT count(*) FROM sources s WHERE s.study = t.study) AS sources,
                   (SELECT count(*) FROM models m WHERE m.study = t.study) AS models,
                   (SELECT max(finished_utc) FROM provenance p WHERE p.study = t.study) AS updated
               FROM studies t
               ORDER BY (SELECT max(run_key) FROM provenance p WHERE p.study = t.study) DESC"""
        )

    def get_study(self, name: str) -> pd.Series:
        return self.get_or_compute(
            ("study", name), lambda: _find_row(self.list_studies(), "study", name)
        )

    def list_sources(self, study: str) -> pd.DataFrame:
        sql = "FROM sources WHERE study = $study ORDER BY NOT is_real, source_key"
        return self.fetch_cached(sql, study=study)

    def list_conditions(self, study: str) -> list[str]:
        """Return the conditions of `study`, headline first."""
        sql = """SELECT condition FROM conditions JOIN studies USING (study) WHERE study = $study
                 ORDER BY condition != headline, condition_key"""
        return self.fetch_cached(sql, study=study)["condition"].tolist()

    def list_models(self, study: str | None = None) -> pd.DataFrame:
        sql = "FROM models WHERE study = coalesce($study, study) ORDER BY model_key"
        return self.fetch_cached(sql, study=study)

    def get_model(self, model: str) -> pd.Series:
        return self.get_or_compute(
            ("model", model), lambda: _find_row(self.list_models(), "model", model)
        )

    def list_runnable_models(self, study: str) -> pd.DataFrame:
        """Return the models that can score new images: those with weights or custom code."""
        keys = self.fetch_cached("SELECT model_key FROM stored_weights WHERE weights IS NOT NULL")
        models = self.list_models(study)
        return models[models["model_key"].isin(keys["model_key"]) | (models["own_code"] != "")]

    def load_weights(self, model: pd.Series) -> bytes | None:
        sql = "SELECT weights FROM stored_weights WHERE model_key = $key AND weights IS NOT NULL"
        blobs = self.fetch(sql, key=int(model["model_key"]))["weights"]
        return bytes(blobs.iloc[0]) if len(blobs) else None

    def get_domain(self, model: pd.Series) -> bytes | None:
        """Return the model's `ModelRecord.domain`, or None if it was stored without one."""
        sql = "SELECT domain FROM stored_weights WHERE model_key = $key AND domain IS NOT NULL"
        blobs = self.fetch(sql, key=int(model["model_key"]))["domain"]
        return bytes(blobs.iloc[0]) if len(blobs) else None

    def list_runs(self, study: str) -> pd.DataFrame:
        return self.fetch_cached(
            "FROM provenance WHERE study = $study ORDER BY run_key", study=study
        )

    def get_run_settings(self, row: pd.Series) -> tuple[str, dict[str, Any]]:
        """Return the command and settings that stored `row`, a source or a model."""
        run = self.list_runs(row["study"]).set_index("run_key").loc[row["run_key"]]
        return run["command"], json.loads(run["settings"])

    def list_images(self, study: str, source: str) -> pd.DataFrame:
        sql = "FROM images WHERE study = $study AND source = $source ORDER BY position"
        return self.fetch(sql, study=study, source=source)

    def load_fitted_digests(self, study: str) -> np.ndarray:
        """Return the pixel digests of the training and validation images of `study`."""
        sql = (
            "SELECT digests FROM stored_fitted JOIN sources USING (source_key) WHERE study = $study"
        )
        return np.frombuffer(b"".join(self.fetch(sql, study=study)["digests"]), "<u8")

    def list_scored_sources(self, study: str) -> pd.DataFrame:
        """Return each (model, source, condition) with results, and whether it has logits."""
        sql = """SELECT model, source, condition, has_scores FROM flag_rates WHERE study = $study
                 UNION SELECT model, source, condition, false FROM stored_class_counts
                 JOIN models m USING (model_key) JOIN sources USING (source_key)
                 JOIN conditions USING (condition_key) WHERE m.study = $study"""
        return self.fetch_cached(sql, study=study)

    def get_metrics(self, study: str) -> pd.DataFrame:
        return self.fetch_cached(
            """SELECT x.* FROM metrics x JOIN models USING (model)
               JOIN conditions c ON (c.study, c.condition) = (x.study, x.condition)
               JOIN sources s ON (s.study, s.source) = (x.study, x.tested_on)
               WHERE x.study = $study ORDER BY model_key, condition_key, source_key""",
            study=study,
        )


def _find_row(table: pd.DataFrame, column: str, name: str) -> pd.Series:
    if not (is_match := table[column] == name).any():
        raise GengapError(format_unknown_name(column, name, table[column]))
    return table[is_match].iloc[0]
