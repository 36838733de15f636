"""A model's test images, ordered from the most confident error to the most confident success."""

import math
from typing import Any, NamedTuple

import pandas as pd

from gengap.pipeline.stats.probabilities import to_probability
from gengap.pipeline.store import queries
from gengap.pipeline.store.results import Results

_FILTERED_IMAGES_SQL = f"""
    SELECT source_key, position, logit, is_flagged(logit, $threshold) = is_real AS mistake,
        CASE WHEN is_real THEN -logit ELSE logit END AS margin
    FROM stored_logits
    JOIN (FROM sources WHERE list_contains($sources, source)) USING (source_key)
    WHERE {queries.VIEW_FILTER_SQL} AND split = 'test' AND logit::DOUBLE BETWEEN $low AND $high
        AND mistake = coalesce($misclassified, mistake)"""
_ORDER_SQL = "ORDER BY margin, source_key, position"


class ImageFilter(NamedTuple):
    """A selection of test images. `threshold` is a logit."""

    view: queries.ModelView
    sources: list[str]
    threshold: float
    misclassified: bool | None = True  # None selects both correct and incorrect predictions
    logit_range: tuple[float, float] = (-math.inf, math.inf)


def count_images(results: Results, image_filter: ImageFilter) -> pd.Series:
    """Return the number of matching images in each source."""
    sql = f"""SELECT source, count(*) AS n FROM ({_FILTERED_IMAGES_SQL})
              JOIN sources USING (source_key) GROUP BY source"""
    rows = results.fetch_cached(sql, **_build_parameters(results, image_filter))
    return rows.set_index("source")["n"].reindex(image_filter.sources, fill_value=0)


def list_images(
    results: Results, image_filter: ImageFilter, limit: int, offset: int = 0
) -> pd.DataFrame:
    """Return one page of the matching images, with their `rank` from 1."""
    # Names are joined after LIMIT, because millions of images can match.
    rows = results.fetch(
        f"""SELECT source, image, is_real, logit, mistake, source_key, position, bytes
            FROM ({_FILTERED_IMAGES_SQL} {_ORDER_SQL} LIMIT $limit OFFSET $offset)
            JOIN stored_images USING (source_key, position) JOIN sources USING (source_key)
            {_ORDER_SQL}""",
        limit=limit,
        offset=offset,
        **_build_parameters(results, image_filter),
    )
    probabilities = to_probability(rows["logit"].to_numpy())
    rows.insert(list(rows).index("logit") + 1, "probability", probabilities)
    return rows.assign(rank=range(offset + 1, offset + 1 + len(rows)))


def get_image(results: Results, study: str, source: str, position: int) -> pd.DataFrame:
    """Return one row that identifies the image, or no row if it does not exist."""
    return results.fetch_cached(
        """SELECT source, image, is_real, source_key, position, bytes
           FROM stored_images JOIN sources USING (source_key)
           WHERE study = $study AND source = $source AND position = $position""",
        study=study,
        source=source,
        position=position,
    )


def load_pictures(results: Results, rows: pd.DataFrame) -> list[bytes | None]:
    """Return the stored picture, or None, for each row's `source_key` and `position`."""
    pictures = results.fetch_cached(
        """SELECT picture FROM (
               SELECT unnest($keys::INT[]) AS source_key, unnest($positions::INT[]) AS position,
                   unnest(range(len($keys::INT[]))) AS row_index)
           LEFT JOIN stored_pictures USING (source_key, position) ORDER BY row_index""",
        keys=rows["source_key"].tolist(),
        positions=rows["position"].tolist(),
    )["picture"]
    return [bytes(data) if isinstance(data, bytes | bytearray) else None for data in pictures]


def _build_parameters(results: Results, image_filter: ImageFilter) -> dict[str, Any]:
    return {
        "sources": image_filter.sources,
        "threshold": image_filter.threshold,
        "misclassified": image_filter.misclassified,
        "low": image_filter.logit_range[0],
        "high": image_filter.logit_range[1],
        **queries.get_view_keys(results, image_filter.view),
    }
