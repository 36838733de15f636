"""Computing the derived tables (counts, metrics, intervals, curves) from the stored logits."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from gengap.pipeline.stats import intervals, metrics
from gengap.pipeline.stats.samples import Cell, Sample
from gengap.pipeline.store import confusion_counts, samples
from gengap.pipeline.store.database import Connection

DERIVED_TABLES = (
    "stored_counts",
    "stored_cells",
    "stored_rankings",
    "stored_intervals",
    "stored_curves",
)
_CELL_KEY = "model_key, condition_key, source_key"


def insert_rows(
    connection: Connection, table: str, rows: pd.DataFrame | list[dict[str, Any]]
) -> None:
    if len(rows):
        connection.register("incoming", pd.DataFrame(rows))
        connection.execute(f"INSERT INTO {table} BY NAME FROM incoming")
        connection.unregister("incoming")


def refresh_derived_tables(connection: Connection, study: str, model_keys: list[int]) -> None:
    """Recompute the derived rows of the models with `model_keys`."""
    if not model_keys:
        return
    model_filter = f"model_key IN ({', '.join(map(str, model_keys))})"
    _store_class_counts(connection, model_filter)
    counts_sql = confusion_counts.build_counts_sql("FROM models", model_filter)
    connection.execute(f"CREATE TEMP TABLE new_counts AS {counts_sql}")
    for table in DERIVED_TABLES:
        connection.execute(
            f"DELETE FROM {table} WHERE ({_CELL_KEY}) IN (SELECT {_CELL_KEY} FROM new_counts)"
        )
    connection.execute("INSERT INTO stored_counts BY NAME FROM new_counts ORDER BY ALL")
    connection.execute(
        f"""INSERT INTO stored_cells
            SELECT c.*,
                CASE WHEN saw IS NOT NULL THEN list_contains(saw, s.source)
                    OR coalesce(bool_or(training.generator = s.generator), false) END,
                CASE WHEN saw IS NOT NULL THEN coalesce(
                    bool_or(training.kind = s.kind OR training.generator = s.generator), false) END
            FROM ({confusion_counts.build_cells_sql("stored_counts")}) c
            JOIN models m USING (model_key) JOIN sources s USING (source_key)
            LEFT JOIN sources training
                ON training.study = m.study AND list_contains(saw, training.source)
            WHERE (c.model_key, c.condition_key, c.source_key)
                IN (SELECT {_CELL_KEY} FROM new_counts)
            GROUP BY c.model_key, c.condition_key, c.source_key, n_real, n_fake,
                false_alarms, hits, saw, s.source ORDER BY ALL;
            DROP TABLE new_counts"""
    )
    paired_reals = connection.execute(
        """SELECT f.source_key, list(r.source_key) FROM sources f JOIN sources r
           ON r.study = f.study AND list_contains(f.against, r.source)
           WHERE f.study = ? GROUP BY ALL ORDER BY ALL""",
        [study],
    ).fetchall()
    rankings, curves = [], []
    for model in model_keys:
        logits = _load_test_logits(connection, model)
        for condition in sorted({condition for condition, _ in logits}):
            for source, reals in paired_reals:
                real = [logits[condition, key] for key in reals if (condition, key) in logits]
                if real and (condition, source) in logits:
                    keys = {"model_key": model, "condition_key": condition, "source_key": source}
                    ranking, curve = _compute_cell_metrics(
                        np.concatenate(real), logits[condition, source]
                    )
                    rankings.append(keys | ranking)
                    curves.append(pd.DataFrame(keys | curve))
    insert_rows(connection, "stored_rankings", rankings)
    insert_rows(connection, "stored_curves", pd.concat(curves) if curves else [])
    _store_clustered_intervals(connection, study, model_keys, dict(paired_reals))


def _store_clustered_intervals(
    connection: Connection, study: str, model_keys: list[int], paired_reals: dict[int, list[int]]
) -> None:
    """Store cluster-robust intervals, which override the default ones, for grouped images."""

    def fetch(sql: str, **parameters: Any) -> pd.DataFrame:
        return connection.execute(sql, parameters).df()

    grouped_images_sql = """FROM stored_images JOIN sources USING (source_key)
                 WHERE study = $study AND "group" IS NOT NULL LIMIT 1"""
    if fetch(grouped_images_sql, study=study).empty:
        return
    group_ids, rows = samples.load_group_ids(fetch, study), []
    for model in model_keys:
        scores = fetch(
            f"""SELECT condition_key, source_key, position, logit, threshold
                FROM stored_logits JOIN models USING (model_key)
                WHERE model_key = {model} AND split = 'test'"""
        )
        for condition, condition_rows in scores.groupby("condition_key"):
            source_samples = {
                source: samples.build_sample(
                    source_rows, group_ids[source], source_rows["threshold"].iloc[0]
                )
                for source, source_rows in condition_rows.groupby("source_key")
            }
            for source, sample in source_samples.items():
                real_keys = [key for key in paired_reals.get(source, ()) if key in source_samples]
                real = Sample.concatenate([source_samples[key] for key in real_keys])
                metric_names = ["tpr", "fpr", "accuracy", "auc"] if real else ["tpr", "accuracy"]
                bounds = intervals.compute_clustered_intervals(Cell(real, sample), *metric_names)
                if bounds:
                    keys = {"model_key": model, "condition_key": condition, "source_key": source}
                    rows.append(keys | bounds)
    renames = {"tpr_low": "rate_low", "tpr_high": "rate_high"}
    insert_rows(connection, "stored_intervals", pd.DataFrame(rows).rename(columns=renames))


def _store_class_counts(connection: Connection, model_filter: str) -> None:
    """Store every entry of the multiclass confusion matrices. Ties go to the earlier class."""
    connection.execute(
        f"""DELETE FROM stored_class_counts
            WHERE ({_CELL_KEY})
                IN (SELECT {_CELL_KEY} FROM stored_class_logits WHERE {model_filter});
            INSERT INTO stored_class_counts
            WITH predictions AS (
                SELECT {_CELL_KEY}, histogram(list_position(logits, list_max(logits))) AS counts
                FROM stored_class_logits WHERE {model_filter} AND split = 'test' GROUP BY ALL)
            SELECT {_CELL_KEY}, class, coalesce(counts[number], 0)
            FROM predictions JOIN models USING (model_key),
                unnest(classes) WITH ORDINALITY AS named(class, number)
            ORDER BY {_CELL_KEY}, number"""
    )


def _compute_cell_metrics(
    real: np.ndarray, fake: np.ndarray
) -> tuple[dict[str, float], dict[str, np.ndarray]]:
    curve = metrics.RocCurve.from_scores(real, fake)
    downsampled = curve.downsample()
    points = {
        "threshold": downsampled.thresholds,
        "false_alarms": downsampled.false_positives,
        "hits": downsampled.true_positives,
    }
    return metrics.compute_ranking_metrics(curve) | metrics.compute_calibration_metrics(
        real, fake
    ), points


def _load_test_logits(connection: Connection, model: int) -> Mapping[tuple[int, int], np.ndarray]:
    """Return the model's test logits by (condition key, source key)."""
    frame = connection.execute(
        f"""SELECT condition_key, source_key, logit FROM stored_logits
            WHERE model_key = {model} AND split = 'test'"""
    ).df()
    logits, groups = frame["logit"].to_numpy(), frame.groupby(["condition_key", "source_key"])
    return {(int(c), int(s)): logits[rows] for (c, s), rows in groups.indices.items()}
