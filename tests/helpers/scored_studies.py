"""Simulated studies of scores only, and reference metrics that share no code with gengap."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn import metrics as sklearn_metrics

from gengap import pipeline
from gengap.pipeline.store import write
from gengap.pipeline.store.records import ModelName, ModelRecord, Scores, SourceRecord, StudyRecord


class SimulatedModel(NamedTuple):
    detector: str
    trained_on: str
    saw: list | None
    shifts: dict  # the mean logit of each source that it scored, or of (source, condition)
    saw_reals: list | None = None
    seed: int = 0


def store_simulated_study(
    db, models, *, name="s", n=120, valid=0, conditions=("clean",), group=1, **sources
):
    """Sources whose names start with "real" are real, and pooled. `sources` adds to their records.

    Images have a difficulty that all models share, and so have the images of one group.
    """
    rng, record = np.random.default_rng(0), StudyRecord(name, "import", {})
    names = list(dict.fromkeys(k for model in models for k in model.shifts if isinstance(k, str)))
    reals, positions = (
        [source for source in names if source.startswith("real")],
        np.arange(n + valid),
    )
    splits, difficulty = np.where(positions < n, "test", "valid"), {}
    for source in names:
        images = pd.DataFrame(
            {"position": positions, "split": splits, "image": positions.astype(str)}
        )
        if group > 1:
            images["group"] = [f"{source} {position // group}" for position in positions]
        fields = {"kind": source, "fingerprint": "", "images": images} | sources.get(source, {})
        against = [] if source in reals else reals
        record.sources.append(SourceRecord(source, source in reals, against, **fields))
        difficulty[source] = rng.normal(0, 0.8, len(positions))[positions // group]
    for model in models:
        model_name = ModelName(model.detector, model.trained_on, model.seed)
        record.models.append(
            ModelRecord(model_name, "imported", "", "", model.saw, saw_reals=model.saw_reals)
        )
        for source in (source for source in names if source in model.shifts):
            noise = difficulty[source] + rng.normal(0, 0.6, len(positions))
            for condition in conditions:
                shift = model.shifts.get((source, condition), model.shifts[source])
                for split in () if shift is None else dict.fromkeys(splits):
                    in_split = splits == split
                    logits = (noise + shift)[in_split]
                    record.scores.append(
                        Scores(model_name, source, condition, split, positions[in_split], logits)
                    )
    write.save_study(db, record)


def compute_reference_metrics(condition="clean", threshold=0.0, study="s"):
    """A row for each model and generator, from the view `scores` by scikit-learn."""
    scores = pipeline.query(
        """SELECT s.*, detector, trained_on, seed, saw FROM scores s JOIN models USING (model)
           WHERE split = 'test' AND condition = $condition AND s.study = $study""",
        condition=condition,
        study=study,
    )
    rows = []
    for _, model_scores in scores.groupby("model"):
        for source in model_scores.query("label == 'fake'")["source"].unique():
            cell = model_scores[
                (model_scores["source"] == source) | (model_scores["label"] == "real")
            ]
            truth, flags = cell["label"] == "fake", cell["logit"].astype(float) >= threshold
            saw = cell["saw"].iloc[0]
            rows.append(
                {
                    **cell.iloc[0][["model", "detector", "trained_on", "seed"]],
                    "tested_on": source,
                    "trained": isinstance(saw, np.ndarray) and source in saw,
                    "auc": sklearn_metrics.roc_auc_score(truth, cell["logit"]),
                    "ap": sklearn_metrics.average_precision_score(truth, cell["logit"]),
                    "accuracy": (truth == flags).mean(),
                    "tpr": flags[truth].mean(),
                    "fpr": flags[~truth].mean(),
                }
            )
    return pd.DataFrame(rows)
