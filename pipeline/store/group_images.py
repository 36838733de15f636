"""The test images behind one row of pooled metrics, the most wrongly scored first."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from gengap.pipeline.stats.probabilities import to_probability
from gengap.pipeline.store.grouping import Grouping, iter_groups
from gengap.pipeline.store.results import Results
from gengap.pipeline.store.selection import ScoreSelection

_SCORE_COLUMNS = ["model", "source", "is_real", "position", "logit", "mistake"]


def list_group_scores(
    results: Results, selection: ScoreSelection, grouping: Grouping, keys: Mapping[str, Any]
) -> pd.DataFrame:
    """Return a row for each score of the groups whose keys include `keys`, under the first seed."""
    tables = [
        pd.DataFrame(
            {
                "model": part.model,
                "source": part.source,
                "is_real": is_real,
                "position": part.sample.positions,
                "logit": part.sample.logits.astype(float),
                "mistake": part.sample.flagged == is_real,
            }
        )
        for group in iter_groups(results, selection, grouping)
        if keys.items() <= group.keys.items()
        for is_real, parts in (
            (False, group.replicates[0].fakes),
            (True, group.replicates[0].reals),
        )
        for part in parts
    ]
    if not tables:
        return pd.DataFrame(columns=_SCORE_COLUMNS).astype({"is_real": bool, "mistake": bool})
    scores = pd.concat(tables, ignore_index=True)
    correctness = np.where(scores["is_real"], -scores["logit"], scores["logit"])
    return scores.iloc[np.lexsort((correctness, ~scores["mistake"]))].reset_index(drop=True)


def attach_image_names(results: Results, study: str, scores: pd.DataFrame) -> pd.DataFrame:
    """Add `image`, `bytes`, `source_key` and `probability` to some rows of `list_group_scores`."""
    source_keys = results.list_sources(study).set_index("source")["source_key"]
    rows = scores.assign(
        source_key=scores["source"].map(source_keys),
        probability=to_probability(scores["logit"].to_numpy()),
    )
    images = results.fetch(
        """SELECT source_key, position, image, bytes FROM stored_images SEMI JOIN (
               SELECT unnest($keys::VARCHAR::INT[]) AS source_key,
                   unnest($positions::VARCHAR::INT[]) AS position) USING (source_key, position)""",
        keys=str(rows["source_key"].tolist()),  # as text: DuckDB is slow to bind a long list
        positions=str(rows["position"].tolist()),
    )
    return rows.merge(images, "left", ["source_key", "position"])
