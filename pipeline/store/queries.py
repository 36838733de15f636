"""Read-only queries of stored metrics, curves and audit findings."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from gengap.pipeline.stats import intervals
from gengap.pipeline.stats.probabilities import to_probability
from gengap.pipeline.store.records import EXAMPLE_COUNT
from gengap.pipeline.store.results import Results

METRICS = (
    *("auc", "tpr", "fpr", "accuracy", "balanced_accuracy", "f1", "ap", "tpr_at_1pct_fpr"),
    *("eer", "log_loss", "ece"),
)
METRICS_WITH_INTERVAL = ("auc", "tpr", "fpr", "accuracy")
# Constant keys let DuckDB skip the row groups of other models and conditions.
VIEW_FILTER_SQL = "model_key = $model AND condition_key = $condition"


class ModelView(NamedTuple):
    """Identifies one model's scores under one condition."""

    study: str
    model: str
    condition: str


def get_cell_metrics(results: Results, study: str) -> pd.DataFrame:
    """Return each metric's mean, `_min` and `_max` over seeds, and the interval of the mean."""
    aggregates = (f"avg({m}) AS {m}, min({m}) AS {m}_min, max({m}) AS {m}_max" for m in METRICS)
    bounds = map(_build_interval_sql, METRICS_WITH_INTERVAL)
    sql = f"""
        SELECT x.detector, x.trained_on, tested_on, x.condition, bool_or(seen) AS seen,
            bool_or(trained) AS trained, count(*) AS seeds, max(n_real) AS n_real,
            max(n_fake) AS n_fake, {", ".join([*aggregates, *bounds])}
        FROM metrics x JOIN models USING (model)
        JOIN conditions c ON (c.study, c.condition) = (x.study, x.condition)
        JOIN sources s ON (s.study, s.source) = (x.study, tested_on)
        WHERE x.study = $study GROUP BY ALL
        ORDER BY min(model_key), min(condition_key), min(source_key)"""
    return results.get_or_compute(
        ("cells", study),
        lambda: _add_seed_variance(results.fetch(sql, study=study), *METRICS_WITH_INTERVAL),
    ).copy(deep=False)


def _build_interval_sql(metric: str) -> str:
    return (
        f"avg({metric}_low) AS {metric}_low, avg({metric}_high) AS {metric}_high, "
        f"stddev_samp({metric}) / sqrt(count(*)) AS {metric}_error"
    )


def _add_seed_variance(rows: pd.DataFrame, *metrics: str) -> pd.DataFrame:
    """Widen the intervals by the variance over seeds.

    Seeds share their test images, so averaging does not reduce the images' sampling error.
    """
    for metric in metrics:
        margin = intervals.compute_seed_half_width(rows.pop(f"{metric}_error"), rows["seeds"])
        rows[f"{metric}_low"], rows[f"{metric}_high"] = intervals.widen_interval(
            rows[metric], rows[f"{metric}_low"], rows[f"{metric}_high"], margin, margin
        )
    return rows


def get_roc_points(results: Results, view: ModelView, tested_on: str) -> pd.DataFrame:
    return results.fetch_cached(
        """SELECT threshold, fpr, tpr, precision FROM roc_points
           WHERE (model, condition, tested_on) = ($model, $condition, $tested_on)
           ORDER BY threshold DESC""",
        model=view.model,
        condition=view.condition,
        tested_on=tested_on,
    )


def get_example_pictures(results: Results, study: str, count_per_source: int) -> pd.DataFrame:
    """Return up to `count_per_source` pictures of each source, at evenly spaced positions."""
    return results.fetch_cached(
        """SELECT source, picture FROM stored_pictures JOIN sources USING (source_key)
           WHERE study = $study AND position IN (
               SELECT unnest(range($count)) * (n_test - 1) // $steps)
           ORDER BY NOT is_real, source_key, position""",
        study=study,
        count=count_per_source,
        steps=EXAMPLE_COUNT - 1,
    )


def compute_reliability_bins(
    results: Results, view: ModelView, sources: list[str], logit_scale: float = 1
) -> pd.DataFrame:
    """Return a reliability diagram of ten bins, with the logits multiplied by `logit_scale`.

    `share` is the fraction of fakes, with balanced class weights as in training. Its interval is
    Wilson's for the effective sample size under those weights.
    """
    images = results.fetch(
        f"""SELECT is_real, logit::DOUBLE AS logit
            FROM stored_logits JOIN sources USING (source_key)
            WHERE {VIEW_FILTER_SQL} AND split = 'test' AND list_contains($sources, source)""",
        sources=sources,
        **get_view_keys(results, view),
    )
    is_fake = ~images["is_real"].to_numpy(bool)
    probabilities = to_probability(images["logit"].to_numpy() * logit_scale)
    weights = 1 / np.bincount(is_fake)[is_fake.astype(int)]
    bin_indices = np.minimum((probabilities * 10).astype(int), 9)
    return results.fetch_cached(
        """WITH bins AS (
               SELECT n, probability / total AS probability, fake / total AS share,
                   total ^ 2 / squares AS effective_count
               FROM (SELECT unnest($n::BIGINT[]) AS n, unnest($total::DOUBLE[]) AS total,
                   unnest($probability::DOUBLE[]) AS probability, unnest($fake::DOUBLE[]) AS fake,
                   unnest($squares::DOUBLE[]) AS squares))
           SELECT n, probability, share,
               wilson_low(share * effective_count, effective_count) AS share_low,
               wilson_high(share * effective_count, effective_count) AS share_high
           FROM bins WHERE n > 0 ORDER BY probability""",
        **{
            name: np.bincount(bin_indices, values).tolist()
            for name, values in (
                ("n", None),
                ("total", weights),
                ("probability", weights * probabilities),
                ("fake", weights * is_fake),
                ("squares", weights**2),
            )
        },
    )


def get_audit_findings(results: Results, study: str) -> pd.DataFrame:
    rows = results.fetch_cached("FROM audit WHERE study = $study", study=study)
    return rows.sort_values("severity", ascending=False, kind="stable", ignore_index=True)


def list_unreadable_images(results: Results, study: str) -> pd.DataFrame:
    sql = "SELECT source, image, reason FROM unreadable WHERE study = $study ORDER BY ALL"
    return results.fetch_cached(sql, study=study)


def get_view_keys(results: Results, view: ModelView) -> dict[str, int]:
    """Return the parameters of `VIEW_FILTER_SQL`."""
    model = int(results.get_model(view.model)["model_key"])
    return {"model": model, "condition": get_condition_keys(results, view.study)[view.condition]}


def get_condition_keys(results: Results, study: str) -> dict[str, int]:
    sql = "SELECT condition, condition_key FROM conditions WHERE study = $study"
    return results.get_or_compute(
        ("condition keys", study), lambda: dict(results.fetch(sql, study=study).to_numpy().tolist())
    )
