"""Reading and writing per-epoch metrics: those of a run, a training log or scored checkpoints."""

from pathlib import Path

import pandas as pd

from gengap.pipeline.store import database
from gengap.pipeline.store.derive import insert_rows
from gengap.pipeline.store.results import Results

CURVE_METRICS = ("loss", "accuracy", "auc", "f1", "learning_rate")


def get_training_curves(results: Results, study: str) -> pd.DataFrame:
    """Return the study's rows of `training_curves`, with each model's name."""
    return results.fetch_cached(
        """SELECT detector, trained_on, seed, t.* REPLACE (coalesce(kept, false) AS kept)
           FROM training_curves t JOIN models USING (study, model)
           WHERE study = $study ORDER BY model_key, epoch, split""",
        study=study,
    )


def average_over_seeds(epochs: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Return `metric`'s mean, `_min` and `_max` over the seeds that reached each epoch."""
    keys = ["detector", "trained_on", "split", "epoch"]
    aggregates = {metric: "mean", f"{metric}_min": "min", f"{metric}_max": "max", "seeds": "count"}
    by_epoch = epochs.dropna(subset=metric).groupby(keys, sort=False)[metric]
    return by_epoch.agg(**aggregates).reset_index()


def save_training_curves(path: Path, epochs: pd.DataFrame) -> None:
    """Store `epochs`, replacing the stored rows of each `model_key` and `split` that it has."""
    curves = epochs[["model_key", "split"]].drop_duplicates()
    with database.open_for_writing(path) as connection:
        connection.begin()
        connection.executemany(
            "DELETE FROM stored_epochs WHERE model_key = ? AND split = ?",
            [(int(key), split) for key, split in curves.itertuples(index=False)],
        )
        insert_rows(connection, "stored_epochs", epochs)
        connection.commit()
