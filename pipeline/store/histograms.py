"""Histograms of test scores, in equal-width logit bins."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from gengap.pipeline.stats.pooling import WeightedSample
from gengap.pipeline.store import samples
from gengap.pipeline.store.queries import ModelView
from gengap.pipeline.store.results import Results

_BIN_COUNT = 40
_MIN_RANGE_WIDTH = 1e-3


def compute_histograms(results: Results, view: ModelView, sources: list[str]) -> pd.DataFrame:
    """Return `bin_samples` for one model's scores of each of `sources`."""
    model_samples = samples.load_model_samples(results, view.model, view.condition)
    return bin_samples(
        {
            source: [WeightedSample(view.model, source, model_samples[source], 1)]
            for source in sources
            if source in model_samples
        }
    )


def find_logit_range(parts: Iterable[WeightedSample]) -> tuple[float, float]:
    """Return the range of the logits, without outliers far beyond every part's outer deciles."""
    logits = [part.sample.logits for part in parts]
    deciles = np.concatenate([np.quantile(one, [0.1, 0.9], method="nearest") for one in logits])
    pooled, margin = np.concatenate(logits), 2 * np.ptp(deciles) or np.inf
    inliers = pooled[(pooled >= deciles.min() - margin) & (pooled <= deciles.max() + margin)]
    low = float(inliers.min())
    return low, max(float(inliers.max()), low + _MIN_RANGE_WIDTH)


def bin_samples(
    parts_by_name: Mapping[str, Sequence[WeightedSample]],
    logit_range: tuple[float, float] | None = None,
) -> pd.DataFrame:
    """Return the columns `source` (the name), `start`, `stop`, `n` and `share` of non-empty bins.

    Logits outside `logit_range`, by default that of `find_logit_range`, are clipped into the first
    or last bin, and also counted in the column `beyond`.
    """
    if not any(parts_by_name.values()):
        return pd.DataFrame()
    low, high = logit_range or find_logit_range(
        part for parts in parts_by_name.values() for part in parts
    )
    edges = np.linspace(low, high, _BIN_COUNT + 1)
    histograms = []
    for name, parts in parts_by_name.items():
        counts, outlier_counts = np.zeros((2, _BIN_COUNT))
        for part in parts:
            logits = part.sample.logits.astype(float)
            clipped = logits.clip(low, high)
            counts += part.image_weight * np.histogram(clipped, edges)[0]
            outlier_counts += part.image_weight * np.histogram(clipped[clipped != logits], edges)[0]
        if parts:
            bins = {"source": name, "start": edges[:-1], "stop": edges[1:], "n": counts}
            bins |= {"share": counts / counts.sum(), "beyond": outlier_counts}
            histograms.append(pd.DataFrame(bins)[counts > 0])
    return pd.concat(histograms, ignore_index=True)
