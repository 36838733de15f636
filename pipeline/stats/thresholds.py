"""Thresholds for a target false positive rate (FPR), from the order statistics of real images."""

import math
from dataclasses import dataclass

import numpy as np

from gengap.pipeline.common.errors import GengapError
from gengap.pipeline.stats.samples import Sample

FOLD_COUNT = 10
_TAIL_PROBABILITY = 0.025  # on each side of a 95% interval
_ROUNDING_TOLERANCE = 1e-9  # 0.29 * 100 is just under 29


@dataclass(frozen=True)
class ThresholdFit:
    """A threshold fitted for `target_fpr`. An image is flagged if its logit is at least `logit`."""

    logit: float
    target_fpr: float
    real_count: int
    effective_count: int  # equals real_count unless the images are grouped
    # The FPR on new images from the same distribution, with its 95% interval.
    expected_fpr: float
    expected_fpr_low: float
    expected_fpr_high: float
    # The 95% interval of the logit whose FPR equals the target. Infinite with too few images.
    logit_low: float
    logit_high: float

    @property
    def has_enough_images(self) -> bool:
        """If False, `logit` is above every real image, yet `expected_fpr` exceeds the target."""
        return self.effective_count >= get_min_real_count(self.target_fpr)


def get_min_real_count(target_fpr: float) -> int:
    """Return the smallest number n of independent real images with 1 / (n + 1) <= `target_fpr`."""
    return max(1, math.ceil(1 / target_fpr - 1 - _ROUNDING_TOLERANCE))


def get_min_count_for_upper_bound(target_fpr: float) -> int:
    """Return how many independent real images make `ThresholdFit.logit_high` finite."""
    return math.ceil(math.log(_TAIL_PROBABILITY) / math.log1p(-target_fpr))


def fit_threshold(reals: Sample, target_fpr: float) -> ThresholdFit:
    """Return the lowest threshold whose expected FPR on new images is at most `target_fpr`.

    For any distribution, a new image exceeds the r-th highest of n logits with probability
    r / (n + 1). A group counts as one image, because its logits may be fully correlated.

    Raises:
        GengapError: If `target_fpr` is outside (0, 1), or `reals` is empty.
    """
    from scipy.special import bdtr, betaincinv

    if not 0 < target_fpr < 1:
        raise GengapError(
            f"The target FPR must be between 0 and 1, such as 0.01; got {target_fpr:g}."
        )
    if not len(reals):
        raise GengapError("A threshold for a target FPR needs scores of real images; got none.")
    logits = np.sort(reals.logits.astype(np.result_type(reals.logits, np.float32)))[::-1]
    n = math.floor(reals.effective_count + _ROUNDING_TOLERANCE)
    group_size = len(logits) / n
    max_flagged = max(0, math.floor((target_fpr * (n + 1) - 1) * group_size + _ROUNDING_TOLERANCE))
    rank = max_flagged / group_size + 1
    # Logits that tie with the highest unflagged one are not flagged either, which lowers the FPR.
    highest_unflagged = logits[max_flagged]
    flagged_count = (logits > highest_unflagged).sum()
    has_tie = (logits == highest_unflagged).sum() > 1
    min_rank = (flagged_count if has_tie else flagged_count + 1) / group_size
    # The binomial 95% interval of the number of groups above the exact threshold.
    count_low, count_high = np.searchsorted(
        bdtr(np.arange(n + 1), n, target_fpr), [_TAIL_PROBABILITY, 1 - _TAIL_PROBABILITY]
    )
    fpr_low = betaincinv(min_rank, n + 1 - min_rank, _TAIL_PROBABILITY) if min_rank else 0
    logit_low = logits[round((count_high + 1) * group_size) - 1] if count_high < n else -math.inf
    logit_high = (
        _get_next_float(logits[round((count_low - 1) * group_size)]) if count_low else math.inf
    )
    return ThresholdFit(
        logit=_get_next_float(highest_unflagged),
        target_fpr=target_fpr,
        real_count=len(logits),
        effective_count=n,
        expected_fpr=rank / (n + 1),
        expected_fpr_low=float(fpr_low),
        expected_fpr_high=float(betaincinv(rank, n + 1 - rank, 1 - _TAIL_PROBABILITY)),
        logit_low=float(logit_low),
        logit_high=logit_high,
    )


def cross_fit_thresholds(reals: Sample, target_fpr: float) -> np.ndarray:
    """Return, for each of `FOLD_COUNT` folds, the threshold fitted on the other folds.

    An image's fold is its group id modulo `FOLD_COUNT`. If the other folds are empty, the
    threshold is infinite.
    """
    complements = (reals[reals.groups % FOLD_COUNT != fold] for fold in range(FOLD_COUNT))
    return np.array(
        [fit_threshold(sample, target_fpr).logit if sample else math.inf for sample in complements]
    )


def _get_next_float(logit: np.floating) -> float:
    """Return the next larger value in the dtype of `logit`, so that rounding never flags it."""
    return float(np.nextafter(logit, np.inf, dtype=logit.dtype))
