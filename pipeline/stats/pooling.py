"""Metrics over several weighted samples, which may have been scored by different models.

A fake image is only ever ranked against the real images of its own `Comparison`, so logits of
unrelated models are never mixed. With one comparison and equal weights, every metric equals its
textbook definition on the pooled images.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gengap.pipeline.stats import intervals, metrics
from gengap.pipeline.stats.samples import Estimate, Sample

_MAX_BUCKET_COUNT = 1 << 16


class Interval(NamedTuple):
    """An estimate with its 95% confidence bounds."""

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan


@dataclass(frozen=True, eq=False)
class WeightedSample:
    """One model's thresholded scores of images from one source."""

    model: str
    source: str
    sample: Sample
    image_weight: float
    # How far the TPR may lie below and above its value because the threshold is an estimate.
    threshold_margins: tuple[float, float] = (0.0, 0.0)

    @property
    def total_weight(self) -> float:
        return self.image_weight * len(self.sample)


@dataclass(frozen=True, eq=False)
class RealPool:
    """The real images that fakes are ranked against. Comparisons may share one pool."""

    parts: Sequence[WeightedSample]

    @cached_property
    def sample(self) -> Sample:
        return Sample.concatenate([part.sample for part in self.parts])

    @cached_property
    def sorted_logits(self) -> np.ndarray:
        return np.sort(self.sample.logits)


class Comparison(NamedTuple):
    fakes: Sequence[WeightedSample]
    reals: RealPool


def estimate_flag_rate(parts: Sequence[WeightedSample], *, stratified: bool = False) -> Interval:
    """Return the weighted share of flagged images: a TPR for fakes, an FPR for real images.

    With `stratified`, the weight of each part is fixed by design, as in a macro average.
    """
    if not parts:
        return Interval()
    estimate = _estimate_mean(parts, [part.sample.flagged for part in parts], stratified)
    image_count = sum(len(part.sample) for part in parts)
    if math.isclose(estimate.effective_count, image_count) and not (stratified and len(parts) > 1):
        low, high = compute_wilson_interval(estimate.value, image_count)
    else:
        low, high = intervals.compute_interval(estimate)
    weights = [part.total_weight for part in parts]
    margins = np.average([part.threshold_margins for part in parts], 0, weights)
    return Interval(estimate.value, *intervals.widen_interval(estimate.value, low, high, *margins))


def compute_wilson_interval(rate: float, count: float) -> tuple[float, float]:
    """Return Wilson's 95% interval, as the macro `wilson` in schema.sql does for stored rates."""
    z = intervals.Z95
    centre = (rate * count + z * z / 2) / (count + z * z)
    half_width = z * math.sqrt(count * rate * (1 - rate) + z * z / 4) / (count + z * z)
    return (centre - half_width if rate > 0 else 0.0, centre + half_width if rate < 1 else 1.0)


def compute_precision(tpr: Interval, fpr: Interval, base_rate: float) -> Interval:
    """Return the precision if a share `base_rate` of all images is fake.

    The bounds combine those of `tpr` and `fpr` in quadrature on the log scale (the MOVER method).
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        log_tpr, log_fpr = np.log(tpr), np.log(fpr)
        log_ratio = log_tpr[0] - log_fpr[0]
        if np.isfinite(log_ratio):
            low = log_ratio - np.hypot(log_tpr[0] - log_tpr[1], log_fpr[2] - log_fpr[0])
            high = log_ratio + np.hypot(log_tpr[2] - log_tpr[0], log_fpr[0] - log_fpr[1])
        else:
            low, high = log_tpr[1] - log_fpr[2], log_tpr[2] - log_fpr[1]
        odds_against = (1 - base_rate) / np.float64(base_rate) * np.exp([-log_ratio, -low, -high])
    return Interval(*(1 / (1 + odds_against)).tolist())


def compute_accuracy(tpr: Interval, fpr: Interval, base_rate: float) -> Interval:
    """Return the accuracy at `base_rate`; a base rate of 0.5 gives the balanced accuracy."""
    value = base_rate * tpr.value + (1 - base_rate) * (1 - fpr.value)
    below = math.hypot(base_rate * (tpr.value - tpr.low), (1 - base_rate) * (fpr.high - fpr.value))
    above = math.hypot(base_rate * (tpr.high - tpr.value), (1 - base_rate) * (fpr.value - fpr.low))
    return Interval(value, value - below, value + above)


def derive_threshold_metrics(tpr: Interval, fpr: Interval, base_rate: float) -> dict[str, Interval]:
    """Return `tpr`, `fpr` and the metrics that follow from them at `base_rate`."""
    # F1 rises with the TPR and falls with the FPR, so opposite bounds give a conservative interval.
    f1_scores = (
        2 * base_rate * tp / (base_rate * (1 + tp) + (1 - base_rate) * fp)
        if base_rate
        else math.nan
        for tp, fp in zip(tpr, (fpr.value, fpr.high, fpr.low), strict=True)
    )
    return {
        "tpr": tpr,
        "fpr": fpr,
        "precision": compute_precision(tpr, fpr, base_rate),
        "accuracy": compute_accuracy(tpr, fpr, base_rate),
        "balanced_accuracy": compute_accuracy(tpr, fpr, 0.5),
        "f1": Interval(*f1_scores),
    }


def average_seeds(estimates: Sequence[Interval]) -> Interval:
    """Return the mean over seeds, with Student's interval over them added in quadrature."""
    if len(estimates) == 1:
        return estimates[0]
    value, low, high = np.mean(estimates, 0).tolist()
    seed_count = len(estimates)
    standard_error = np.std([one.value for one in estimates], ddof=1) / math.sqrt(seed_count)
    half_width = intervals.compute_seed_half_width(standard_error, seed_count)
    return Interval(value, *intervals.widen_interval(value, low, high, half_width, half_width))


def flatten_intervals(estimates: Mapping[str, Interval]) -> dict[str, float]:
    """Return the columns NAME, NAME_low and NAME_high of each metric."""
    return {
        name + suffix: float(value)
        for name, interval in estimates.items()
        for suffix, value in zip(("", "_low", "_high"), interval, strict=True)
    }


class PooledRanking:
    """Threshold-free metrics of comparisons that each have real and fake images."""

    def __init__(self, comparisons: Sequence[Comparison], *, stratified: bool = False) -> None:
        self._comparisons, self._stratified = comparisons, stratified
        self._fakes = [part for comparison in comparisons for part in comparison.fakes]
        self._win_rates, fprs = [], []
        for fakes, reals in comparisons:
            for part in fakes:
                below, below_or_tied = _count_below(part.sample.logits, reals.sorted_logits)
                self._win_rates.append((below + below_or_tied) / (2 * len(reals.sample)))
                fprs.append((len(reals.sample) - below) / len(reals.sample))
        # For each fake, the FPR of the highest threshold that flags it.
        self._fprs = np.concatenate(fprs)
        self._weights = _get_image_weights(self._fakes)

    def estimate_auc(self) -> Interval:
        """Return the AUC with DeLong's interval, made cluster-robust for grouped images."""
        value, error_terms, effective_count = self._fake_estimate
        fakes_by_pool: dict[RealPool, list[WeightedSample]] = {}
        for fakes, reals in self._comparisons:
            fakes_by_pool.setdefault(reals, []).extend(fakes)
        total_weight = sum(part.total_weight for part in self._fakes)
        all_errors = [error_terms]
        for reals, fakes in fakes_by_pool.items():
            logits = np.concatenate([part.sample.logits for part in fakes])
            order = np.argsort(logits)
            cumulative = np.r_[0, np.cumsum(_get_image_weights(fakes)[order])]
            below, below_or_tied = _count_below(reals.sample.logits, logits[order])
            loss_rates = (cumulative[below] + cumulative[below_or_tied]) / 2
            share = sum(part.total_weight for part in fakes) / total_weight
            bucket_count = _get_bucket_count(reals.sample.groups)
            all_errors.append(-share * reals.sample.compute_error_terms(loss_rates, bucket_count))
            effective_count = min(effective_count, reals.sample.effective_count)
        summed = np.zeros(max(map(len, all_errors)))
        for errors in all_errors:
            summed[: len(errors)] += errors
        estimate = Estimate(value, summed, effective_count)
        return Interval(value, *intervals.compute_interval(estimate))

    def estimate_average_precision(self, base_rate: float) -> Interval:
        """Return the AP without interpolation, with the logit interval of Boyd et al. 2013.

        A stratified ranking averages its comparisons' APs, each at its own base rate.
        """
        if self._stratified:
            values, weights = [], []
            for fakes, reals in self._comparisons:
                fake_count = sum(len(part.sample) for part in fakes)
                ranking = PooledRanking([Comparison(fakes, reals)])
                values.append(
                    ranking._integrate_precision(fake_count / (fake_count + len(reals.sample)))
                )
                weights.append(sum(part.total_weight for part in fakes))
            value = min(1.0, float(np.average(values, weights=weights)))
        else:
            value = self._integrate_precision(base_rate)
        count = self._fake_estimate.effective_count
        half_width = intervals.Z95 * math.sqrt(value * (1 - value) / count)
        return Interval(value, *intervals.compute_logit_interval(value, half_width, count))

    def estimate_tpr_at_fpr(self, fpr: float) -> Interval:
        """Return the TPR read off the ROC curve. The bounds allow for both classes' sampling."""
        real_count = min(reals.sample.effective_count for _, reals in self._comparisons)
        value, at_low_fpr, at_high_fpr = (
            min(1.0, float(self._weights[self._fprs <= limit].sum()))
            for limit in (fpr, *compute_wilson_interval(fpr, real_count))
        )
        bounds = compute_wilson_interval(value, self._fake_estimate.effective_count)
        margins = value - at_low_fpr, at_high_fpr - value
        return Interval(value, *intervals.widen_interval(value, *bounds, *margins))

    @cached_property
    def roc_curve(self) -> tuple[np.ndarray, np.ndarray]:
        """The FPR and TPR at each distinct score of a fake, from the strictest threshold down."""
        logits = np.concatenate([part.sample.logits for part in self._fakes])
        order = np.argsort(-logits)
        order = order[np.argsort(self._fprs[order], kind="stable")]
        fprs, logits = self._fprs[order], logits[order]
        is_last = np.append((fprs[1:] != fprs[:-1]) | (logits[1:] != logits[:-1]), True)
        return fprs[is_last], np.cumsum(self._weights[order])[is_last].clip(max=1)

    def compute_extras(self) -> dict[str, float]:
        """Return `eer`, `log_loss` and `ece`, each a weighted mean over the comparisons."""
        rows, weights = [], []
        for fakes, reals in self._comparisons:
            logits = reals.sample.logits, np.concatenate([part.sample.logits for part in fakes])
            eer = metrics.compute_ranking_metrics(metrics.RocCurve.from_scores(*logits))["eer"]
            rows.append({"eer": eer} | metrics.compute_calibration_metrics(*logits))
            weights.append(sum(part.total_weight for part in fakes))
        return {
            name: float(np.average([row[name] for row in rows], weights=weights))
            for name in rows[0]
        }

    def compute_precisions(self, base_rate: float) -> np.ndarray:
        """Return the precision at each point of `roc_curve`."""
        fprs, tprs = self.roc_curve
        return base_rate * tprs / (base_rate * tprs + (1 - base_rate) * fprs)

    def _integrate_precision(self, base_rate: float) -> float:
        recall_steps = np.diff(self.roc_curve[1], prepend=0)
        return min(1.0, float(recall_steps @ self.compute_precisions(base_rate)))

    @cached_property
    def _fake_estimate(self) -> Estimate:
        return _estimate_mean(self._fakes, self._win_rates, self._stratified)


def _estimate_mean(
    parts: Sequence[WeightedSample], values: Sequence[np.ndarray], stratified: bool
) -> Estimate:
    """Return the weighted mean of one value per image. Errors are summed within each group."""
    weights = _get_image_weights(parts)
    groups = np.concatenate([part.sample.groups for part in parts])
    part_weights = [part.total_weight for part in parts]
    mean = round(float(np.average([part.mean() for part in values], weights=part_weights)), 12)
    residuals = np.concatenate([part - (part.mean() if stratified else mean) for part in values])
    group_weights = np.bincount(groups, weights)
    effective_count = 1 / float(group_weights @ group_weights)
    correction = math.sqrt(effective_count / max(effective_count - 1, 1))
    error_terms = np.bincount(groups % _MAX_BUCKET_COUNT, weights * residuals * correction)
    return Estimate(mean, error_terms, effective_count)


def _get_bucket_count(groups: np.ndarray) -> int:
    return min(int(groups.max()) + 1, _MAX_BUCKET_COUNT)


def _get_image_weights(parts: Sequence[WeightedSample]) -> np.ndarray:
    """Return one weight per image, normalised to sum to 1."""
    weights = np.array([part.image_weight for part in parts], float)
    counts = [len(part.sample) for part in parts]
    return np.repeat(weights / (weights @ counts), counts)


def _count_below(logits: np.ndarray, sorted_reference: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each logit, how many reference values are below it, and below or equal to it."""
    order = np.argsort(logits)  # searching for sorted values is several times as fast
    below, below_or_tied = np.empty((2, len(logits)), np.int64)
    below[order] = np.searchsorted(sorted_reference, logits[order], "left")
    below_or_tied[order] = np.searchsorted(sorted_reference, logits[order], "right")
    return below, below_or_tied
