"""Logits as clustered samples, and metric estimates with their per-cluster error terms."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike


@dataclass(frozen=True, eq=False)
class Sample:
    """One model's logits and decisions. Images with the same id in `groups` are not independent."""

    logits: np.ndarray
    groups: np.ndarray
    positions: np.ndarray  # each image's index within its source
    flagged: np.ndarray

    @classmethod
    def from_logits(cls, logits: ArrayLike, groups: ArrayLike | None = None) -> Sample:
        """Build a sample at threshold 0. `groups` has each image's group name, or None."""
        logit_array = np.asarray(logits)
        positions = np.arange(len(logit_array))
        group_ids = positions if groups is None else encode_groups(groups)
        return cls(logit_array, group_ids, positions, logit_array >= 0)

    @classmethod
    def concatenate(cls, samples: Sequence[Sample]) -> Sample:
        if len(samples) == 1:
            return samples[0]
        if not samples:
            return cls.from_logits([])
        columns = zip(*((s.logits, s.groups, s.positions, s.flagged) for s in samples), strict=True)
        return cls(*map(np.concatenate, columns))

    def __len__(self) -> int:
        return len(self.logits)

    def __getitem__(self, index: np.ndarray | slice) -> Sample:
        return Sample(
            self.logits[index], self.groups[index], self.positions[index], self.flagged[index]
        )

    def apply_threshold(self, threshold: float | np.ndarray) -> Sample:
        """Return a copy flagged at `threshold`: one logit, or one for each image."""
        return replace(self, flagged=self.logits >= np.asarray(threshold, np.float64))

    @cached_property
    def flagged_count(self) -> int:
        return int(np.count_nonzero(self.flagged))

    @cached_property
    def effective_count(self) -> float:
        """Kish's effective sample size: the number of groups, or less if their sizes differ."""
        group_sizes = np.bincount(self.groups)
        return len(self) ** 2 / float(group_sizes @ group_sizes) if len(self) else 0.0

    @property
    def is_grouped(self) -> bool:
        return self.effective_count < len(self)

    def compute_error_terms(self, values: np.ndarray, bucket_count: int) -> np.ndarray:
        """Return each bucket's contribution to the error of `values.mean()`.

        An image's bucket is its group id modulo `bucket_count`, so a group is never split.
        """
        bessel_correction = math.sqrt(self.effective_count / max(self.effective_count - 1, 1))
        residuals = (values - values.mean()) * (bessel_correction / len(self))
        return np.bincount(self.groups % bucket_count, residuals, bucket_count)


class Estimate(NamedTuple):
    """A metric's value, whose variance is the sum of the squared `error_terms`.

    The error terms are linear: those of a weighted sum of estimates are the weighted sum of
    theirs, even if the estimates share images.
    """

    value: float
    error_terms: np.ndarray
    effective_count: float  # of the smaller class


@dataclass(eq=False)
class Cell:
    """A real and a fake sample. With one bucket for each group, the AUC's variance is DeLong's."""

    real: Sample
    fake: Sample
    bucket_count: int = 1 << 16
    _estimates: dict[str, Estimate] = field(default_factory=dict)

    def estimate_metric(self, metric: str) -> Estimate:
        """Return the estimate of `metric`: auc, tpr, fpr or accuracy."""
        if metric not in self._estimates:
            self._estimates[metric] = self._compute_estimate(metric)
        return self._estimates[metric]

    def get_sample(self, metric: str) -> Sample:
        """Return the images that `metric` is computed from."""
        if metric in ("tpr", "fpr"):
            return self.fake if metric == "tpr" else self.real
        return Sample.concatenate([self.real, self.fake])

    def _compute_estimate(self, metric: str) -> Estimate:
        real, fake = self.real, self.fake
        if metric == "auc":
            fake_placements = _compute_placements(fake.logits, real.logits)
            real_placements = _compute_placements(real.logits, fake.logits)
            return Estimate(
                float(fake_placements.mean()),
                fake.compute_error_terms(fake_placements, self.bucket_count)
                - real.compute_error_terms(real_placements, self.bucket_count),
                min(real.effective_count, fake.effective_count),
            )
        sample = self.get_sample(metric)
        values = np.r_[~real.flagged, fake.flagged] if metric == "accuracy" else sample.flagged
        error_terms = sample.compute_error_terms(values, self.bucket_count)
        return Estimate(float(values.mean()), error_terms, sample.effective_count)


def encode_groups(groups: ArrayLike) -> np.ndarray:
    """Return an id from 0 for each group name, and a unique id for each image without a group."""
    group_ids, names = pd.factorize(np.asarray(groups, object))
    is_ungrouped = group_ids < 0
    group_ids[is_ungrouped] = len(names) + np.arange(is_ungrouped.sum())
    return group_ids.astype(np.int32)


def _compute_placements(logits: np.ndarray, reference_logits: np.ndarray) -> np.ndarray:
    """Return the fraction of `reference_logits` below each logit. A tie counts as half."""
    sorted_reference, order = np.sort(reference_logits), np.argsort(logits)
    # searchsorted is several times faster on sorted queries.
    ranks = sum(
        np.searchsorted(sorted_reference, logits[order], side) for side in ("left", "right")
    )
    placements = np.empty(len(logits))
    placements[order] = ranks / 2 / len(reference_logits)
    return placements
