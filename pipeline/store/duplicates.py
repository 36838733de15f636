"""Listing a study's duplicate images as pairs."""

import pandas as pd

from gengap.pipeline.store.results import Results

# A group of n images has n * (n - 1) / 2 pairs. Pairing each image only with the first image of
# each split and label keeps the list linear, and still names every image.
_PAIRS_SQL = """
    WITH members AS (
        SELECT *, row_number() OVER (ORDER BY split, source_key, image) AS id
        FROM stored_duplicates JOIN sources USING (source_key) WHERE study = $study),
    exact_firsts AS (
        SELECT exact_group, min(id) AS twin_id FROM members GROUP BY exact_group, split, is_real),
    near_firsts AS (
        SELECT near_group, min(id) AS twin_id FROM members GROUP BY near_group, split, is_real),
    candidates AS (
        SELECT id, twin_id FROM members JOIN exact_firsts USING (exact_group)
        UNION SELECT id, twin_id FROM members JOIN near_firsts USING (near_group)),
    pairs AS (
        SELECT DISTINCT greatest(m.id, t.id) AS id, least(m.id, t.id) AS twin_id
        FROM candidates c JOIN members m ON m.id = c.id JOIN members t ON t.id = c.twin_id
        WHERE m.id != t.id
        QUALIFY row_number() OVER (PARTITION BY m.id ORDER BY
            m.is_real != t.is_real AND m.exact_group != t.exact_group,
            m.split = t.split, m.exact_group != t.exact_group, t.id) = 1)
    SELECT
        CASE WHEN t.id IS NULL THEN 'across splits' WHEN m.is_real != t.is_real THEN 'across labels'
            WHEN m.split != t.split THEN 'across splits' ELSE 'within a split' END AS relation,
        CASE WHEN m.exact_group != t.exact_group THEN 'near' ELSE 'exact' END AS match,
        m.source, m.split::VARCHAR AS split, m.image, m.excluded, t.source AS twin_source,
        t.split::VARCHAR AS twin_split, t.image AS twin_image, t.excluded AS twin_excluded
    FROM members m LEFT JOIN pairs p ON p.id = m.id LEFT JOIN members t ON t.id = p.twin_id
    WHERE t.id IS NOT NULL OR m.id NOT IN (SELECT twin_id FROM pairs)
    ORDER BY relation != 'across splits', relation, m.split DESC, m.id, t.id"""


def list_duplicate_pairs(results: Results, study: str) -> pd.DataFrame:
    """Return pairs of an image and its twin, which is of the same or an earlier split.

    Every duplicate image is in at least one pair, with a twin from another split if it has one.
    The twin is missing for an image that `evaluate` matched with a training image's stored digest.
    """
    return results.fetch_cached(_PAIRS_SQL, study=study)
