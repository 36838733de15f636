"""A study of ten million random scores, for timing the computations on stored scores."""

import numpy as np
import pandas as pd

from gengap.pipeline.store.records import ModelName, ModelRecord, Scores, SourceRecord, StudyRecord

SOURCES = ("photos", "first", "second", "third", "fourth")
CONDITIONS = ("clean", "jpeg:90", "jpeg:75", "jpeg:50", "jpeg:30")


def build_study(
    model_count: int = 6, condition_count: int = 5, score_count: int = 10_000_000
) -> StudyRecord:
    """By default it has as many models, sources and conditions as `demo`."""
    rng, image_count = (
        np.random.default_rng(0),
        -(-score_count // (model_count * condition_count * len(SOURCES))),
    )
    record, positions = StudyRecord("large", "import", {}), np.arange(image_count)
    images = pd.DataFrame({"position": positions, "split": "test", "image": positions.astype(str)})
    for source_index, name in enumerate(SOURCES):
        against = ["photos"] if source_index else []
        record.sources.append(SourceRecord(name, not source_index, against, name, "", images))
    for model_index in range(model_count):
        name = ModelName(f"detector-{model_index // 3}", SOURCES[1 + model_index % 3], 0)
        record.models.append(ModelRecord(name, "imported", "", "", [name.trained_on]))
        record.scores += [
            Scores(
                name,
                source,
                condition,
                "test",
                positions,
                rng.normal(source_index - 1, 2, image_count).astype("f4"),
            )
            for condition in CONDITIONS[:condition_count]
            for source_index, source in enumerate(SOURCES)
        ]
    return record
