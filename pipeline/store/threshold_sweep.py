"""Flag counts at a few hundred thresholds. Their size is independent of the number of images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from gengap.pipeline.stats.pooling import WeightedSample
from gengap.pipeline.stats.probabilities import to_logit, to_probability
from gengap.pipeline.store import histograms
from gengap.pipeline.store.grouping import ScoreGroup

REAL, FAKE = "Real", "Fake"
_STEP_COUNT = 300
# A threshold whose probability needs more decimals than this is given as a logit.
_MAX_PROBABILITY_DECIMALS = 6


@dataclass(frozen=True, eq=False)
class ThresholdSweep:
    """Counts are means over the models and seeds that scored a source, so they may be fractions."""

    logits: np.ndarray  # the threshold of each step, ascending
    probabilities: np.ndarray  # the short decimal that gives each logit exactly, or NaN
    selected_step: int  # has the counts at the operating point of the group
    sources: pd.DataFrame  # `source`, `is_real` and `n`
    flagged_counts: np.ndarray  # shape (source count, step count)
    logit_range: tuple[float, float]
    histogram: pd.DataFrame  # `histograms.bin_samples` of REAL and FAKE

    def get_class_counts(self, *, is_real: bool) -> tuple[np.ndarray, float]:
        """Return the number of flagged images of one class at each step, and the class's size."""
        mask = self.sources["is_real"].to_numpy() == is_real
        return self.flagged_counts[mask].sum(0), float(self.sources["n"][mask].sum())


def split_by_class(group: ScoreGroup) -> dict[str, list[WeightedSample]]:
    """Return the REAL and the FAKE scores of all seeds, weighted so that an image counts once."""

    def share_weight(part: WeightedSample) -> WeightedSample:
        return replace(part, image_weight=part.image_weight / len(group.replicates))

    return {
        REAL: [share_weight(part) for replicate in group.replicates for part in replicate.reals],
        FAKE: [share_weight(part) for replicate in group.replicates for part in replicate.fakes],
    }


def split_by_source(parts: Sequence[WeightedSample]) -> dict[str, list[WeightedSample]]:
    parts_by_source: dict[str, list[WeightedSample]] = {}
    for part in parts:
        parts_by_source.setdefault(part.source, []).append(part)
    return parts_by_source


def compute_threshold_sweep(group: ScoreGroup, selected_logit: float) -> ThresholdSweep:
    """Count each source's flagged images at evenly spaced logits, and at the operating point.

    `selected_logit` only orders the operating point among the steps. Its counts are the group's own
    decisions, so they are exact even if each model or fold has its own threshold.
    """
    classes = split_by_class(group)
    low, high = histograms.find_logit_range([*classes[REAL], *classes[FAKE]])
    nearby_logit = float(np.clip(selected_logit, 2 * low - high, 2 * high - low))
    grid_logits, grid_probabilities = _make_grid(min(low, nearby_logit), max(high, nearby_logit))
    logit_range = float(grid_logits[0]), float(grid_logits[-1])
    is_distinct = grid_logits != selected_logit
    grid_logits, grid_probabilities = grid_logits[is_distinct], grid_probabilities[is_distinct]
    selected_step = int(np.searchsorted(grid_logits, selected_logit))
    rows, flagged_counts = [], []
    for label, class_parts in classes.items():
        for source, parts in split_by_source(class_parts).items():
            rows.append((source, label == REAL, sum(part.total_weight for part in parts)))
            counts = [_count_flagged(part, grid_logits, selected_step) for part in parts]
            flagged_counts.append(np.sum(counts, 0))
    return ThresholdSweep(
        np.insert(grid_logits, selected_step, selected_logit),
        np.insert(grid_probabilities, selected_step, np.nan),
        selected_step,
        pd.DataFrame(rows, columns=["source", "is_real", "n"]),
        np.array(flagged_counts),
        logit_range,
        histograms.bin_samples(classes, logit_range),
    )


def _count_flagged(part: WeightedSample, logits: np.ndarray, selected_step: int) -> np.ndarray:
    sorted_logits = np.sort(part.sample.logits).astype(float)
    counts = len(sorted_logits) - np.searchsorted(sorted_logits, logits)
    return part.image_weight * np.insert(counts, selected_step, part.sample.flagged_count)


def _make_grid(low: float, high: float) -> tuple[np.ndarray, np.ndarray]:
    """Return logits from below `low` to above `high`, and their probabilities.

    Each step is moved by at most a quarter of the spacing, to a value with few decimals. Typing
    that value, or opening a URL with it, therefore gives the same counts as the step.
    """
    spacing = (high - low) / _STEP_COUNT
    logits = spacing * np.arange(math.floor(low / spacing) - 1, math.ceil(high / spacing) + 2)
    probabilities = to_probability(logits)
    with np.errstate(divide="ignore"):
        decimals = np.ceil(-np.log10(probabilities * (1 - probabilities) * spacing / 2))
    rounded = np.array(
        [
            round(float(probability), int(count)) if count <= _MAX_PROBABILITY_DECIMALS else np.nan
            for probability, count in zip(probabilities, decimals, strict=True)
        ]
    )
    rounded[(rounded <= 0) | (rounded >= 1)] = np.nan
    rounded_logits = logits.round(math.ceil(-math.log10(spacing / 2)))
    grid_logits, indices = np.unique(
        np.where(np.isnan(rounded), rounded_logits, to_logit(rounded)), return_index=True
    )
    return grid_logits, rounded[indices]
