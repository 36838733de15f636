"""Queries of stored spectra, and of the ring weights of spectral models."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gengap.pipeline.store.results import Results


def get_ring_spectra(
    results: Results, study: str, real_sources: Sequence[str] = ()
) -> pd.DataFrame:
    """Return each source's ring spectrum under each condition.

    `low` and `high` are one standard deviation from `mean`. `difference` is from the generator's
    paired real sources, narrowed to `real_sources` if given; `margin` is its 95% half-width.
    """
    return results.fetch_cached(
        """WITH profiles AS (FROM spectra WHERE study = $study),
               pooled AS (
                   SELECT s.source, condition, ring, sum(n * mean) / sum(n) AS mean,
                       sum(n * std ^ 2) / sum(n) ^ 2 AS variance
                   FROM sources s JOIN profiles r
                       ON r.study = s.study AND list_contains(against, r.source)
                   WHERE len($reals::VARCHAR[]) = 0 OR list_contains($reals::VARCHAR[], r.source)
                   GROUP BY ALL)
           SELECT p.*, p.mean - p.std AS low, p.mean + p.std AS high,
               p.mean - r.mean AS difference, 1.96 * sqrt(p.std ^ 2 / p.n + r.variance) AS margin
           FROM profiles p JOIN sources s USING (study, source)
           LEFT JOIN pooled r ON (r.source, r.condition, r.ring) = (p.source, p.condition, p.ring)
           ORDER BY NOT is_real, source_key, p.ring, p.condition""",
        study=study,
        reals=list(real_sources),
    )


def get_class_spectra(
    results: Results, study: str, condition: str, sources: Sequence[str]
) -> pd.DataFrame:
    """Return the ring spectra of the real and of the fake images of `sources`, pooled over images.

    The columns are those of `get_ring_spectra`, with `label` in place of `source`.
    """
    return results.fetch_cached(
        """WITH classes AS (
               SELECT is_real, ring, frequency, sum(p.n)::BIGINT AS n,
                   sum(p.n * p.mean) / sum(p.n) AS mean,
                   sqrt(greatest(0, sum(p.n * (p.std ^ 2 + p.mean ^ 2)) / sum(p.n)
                       - (sum(p.n * p.mean) / sum(p.n)) ^ 2)) AS std
               FROM spectra p JOIN sources USING (study, source)
               WHERE study = $study AND condition = $condition
                   AND list_contains($sources::VARCHAR[], source)
               GROUP BY is_real, ring, frequency)
           SELECT CASE WHEN c.is_real THEN 'real' ELSE 'fake' END AS label, c.* EXCLUDE (is_real),
               c.mean - c.std AS low, c.mean + c.std AS high, c.mean - r.mean AS difference,
               1.96 * sqrt(c.std ^ 2 / c.n + r.std ^ 2 / r.n) AS margin
           FROM classes c
           LEFT JOIN classes r ON r.is_real AND NOT c.is_real AND r.frequency = c.frequency
           ORDER BY NOT c.is_real, c.frequency""",
        study=study,
        condition=condition,
        sources=list(sources),
    )


def get_2d_spectra(results: Results, study: str, conditions: list[str]) -> pd.DataFrame:
    """Return the mean 2-D log spectra, with the zero frequency at the centre."""
    rows = results.fetch_cached(
        """SELECT source, condition, n, size, plane FROM stored_spectra
           JOIN sources s USING (source_key) JOIN conditions USING (condition_key)
           WHERE s.study = $study AND list_contains($conditions, condition)
           ORDER BY list_position($conditions, condition), NOT is_real, source_key""",
        study=study,
        conditions=conditions,
    )
    buffers = zip(rows["plane"], rows["size"], strict=True)
    return rows.assign(
        plane=[np.frombuffer(p, "<f2").reshape(n, n).astype(float) for p, n in buffers]
    )


def get_ring_weights(results: Results, study: str) -> pd.DataFrame:
    return results.fetch_cached(
        """SELECT detector, trained_on, ring, frequency, avg(weight) AS weight
           FROM ring_weights JOIN models USING (study, model) WHERE study = $study
           GROUP BY ALL ORDER BY min(model_key), ring""",
        study=study,
    )
