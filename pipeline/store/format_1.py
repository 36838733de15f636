"""Backfilling the model columns that format 1 lacks: `saw_reals` and `treatment`."""

import re

import pandas as pd
from duckdb import DuckDBPyConnection as Connection

from gengap.pipeline.images.matching_transform import MatchingTransform

_MAX_DONOR_COUNT = 512


def backfill_models(connection: Connection) -> None:
    connection.execute(
        """UPDATE models SET saw_reals = (
               SELECT list_sort(list(DISTINCT r.source)) FROM sources r, sources f
               WHERE r.study = models.study AND f.study = r.study AND r.is_real AND (
                   (list_contains(models.saw, f.source) AND list_contains(f.against, r.source))
                   OR list_contains(models.classes, r.source)))
           WHERE method != 'imported' AND (len(saw) > 0 OR classes IS NOT NULL)"""
    )
    # `run` matched a real source together with its fakes; `evaluate` did not affect training.
    sources = connection.execute(
        """SELECT s.study, source_key, is_real, matching_note,
               CASE WHEN is_real THEN source ELSE against[1] END AS family
           FROM sources s JOIN provenance USING (run_key) WHERE command = 'run'
           QUALIFY count(matching) OVER (PARTITION BY s.study, family) > 0
           ORDER BY NOT is_real, source_key"""
    ).df()
    for study, study_sources in sources.groupby("study"):
        transforms = {
            name: _reconstruct_transform(connection, rows)
            for name, rows in study_sources.groupby("family")
        }
        models = connection.execute(
            """SELECT saw_reals, list(model_key) FROM models
               WHERE study = ? AND method != 'imported' GROUP BY saw_reals""",
            [study],
        ).fetchall()
        for reals, model_keys in models:
            model_transforms = [
                transforms[name] for name in reals or transforms if name in transforms
            ]
            connection.execute(
                "UPDATE models SET treatment = ? WHERE list_contains(?, model_key)",
                [_merge_transforms(model_transforms).to_json(), model_keys],
            )


def _reconstruct_transform(connection: Connection, sources: pd.DataFrame) -> MatchingTransform:
    """Parse the `matching_note` of all `sources`; each lists only its own source's steps."""
    notes = "; ".join(sources["matching_note"].dropna())
    crop = re.search(r"cropped to (\d{1,9}) x (\d{1,9})", notes)
    return MatchingTransform(
        _load_donor_settings(connection, sources["source_key"].tolist())
        if "lossless" in notes
        else (),
        (int(crop[2]), int(crop[1])) if crop else None,
        blunt="shifted" in notes,
    )


def _load_donor_settings(connection: Connection, source_keys: list[int]) -> tuple[str, ...]:
    """Return the JPEG settings of the real source (`source_keys[0]`) or, if that is mostly
    lossless, of the source with the largest fraction of JPEG files.

    Format 1 stores only those of validation and test images, which approximate the training set's.
    """
    row = connection.execute(
        """SELECT coalesce(list(jpeg ORDER BY jpeg) FILTER (jpeg != ''), []) FROM stored_images
           WHERE list_contains($keys, source_key) GROUP BY source_key
           ORDER BY source_key = $keys[1] AND avg((jpeg != '')::INT) >= 0.5 DESC,
               avg((jpeg != '')::INT) DESC, source_key LIMIT 1""",
        {"keys": source_keys},
    ).fetchone()
    settings = row[0] if row else []
    return tuple(settings[:: len(settings) // _MAX_DONOR_COUNT + 1])


def _merge_transforms(transforms: list[MatchingTransform]) -> MatchingTransform:
    """Merge the transforms of a model that was trained on several real sources."""
    crops = [transform.crop for transform in transforms if transform.crop]
    return MatchingTransform(
        tuple(donor for transform in transforms for donor in transform.donors),
        (min(crop[0] for crop in crops), min(crop[1] for crop in crops)) if crops else None,
        blunt=any(transform.blunt for transform in transforms),
    )
