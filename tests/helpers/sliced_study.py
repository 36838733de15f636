"""An imported study with a manifest's columns, whose TPR falls month by month."""

import numpy as np
import pandas as pd

from gengap import pipeline


def make_score_table(image_count=1800):
    rng = np.random.default_rng(0)
    source = rng.choice(["camera", "phone", "gan", "diffusion"], image_count)
    is_fake = np.isin(source, ["gan", "diffusion"])
    month = rng.integers(1, 7, image_count)
    mean_logit = np.where(is_fake, 3.5 - 0.8 * month, -1.5)
    return pd.DataFrame(
        {
            "path": [f"{index}.jpg" for index in range(image_count)],
            "label": np.where(is_fake, "fake", "real"),
            "source": source,
            "uploaded": [f"2026-{m:02}-{rng.integers(1, 28):02}" for m in month],
            "topic": np.where(is_fake, rng.choice(["cats", "dogs"], image_count), ""),
            "logit": (mean_logit + rng.normal(0, 1, image_count)).round(1),  # with ties
        }
    )


def import_sliced_study(db, name="sliced"):
    """Store the study, and return its rows with `is_fake` and `month`."""
    table = make_score_table()
    pipeline.import_scores(table, name=name, db=db)
    logits = table["logit"].astype(np.float32).astype(float)
    return table.assign(
        is_fake=table["label"] == "fake", month=table["uploaded"].str[:7], logit=logits
    )
