"""95% confidence intervals and p-values, from estimates and their standard errors."""

import math
from typing import Any

import numpy as np

from gengap.pipeline.stats.probabilities import to_logit, to_probability
from gengap.pipeline.stats.samples import Cell, Estimate

Z95 = 1.959963984540054
_MIN_LOG_P = math.log(1e-30)


def compute_logit_interval(
    value: float, half_width: float, effective_count: float
) -> tuple[float, float]:
    """Return the interval of a `value` in [0, 1], with `half_width` applied on the logit scale."""
    # The variance vanishes as `value` nears 0 or 1, although the sample may have missed a rare
    # type of image. This is the lower confidence bound on the fraction that it represents.
    represented_fraction = 0.025 ** (1 / effective_count)
    low, high = value * represented_fraction, 1 - (1 - value) * represented_fraction
    if 0 < value < 1:
        offsets = np.array([-half_width, half_width]) / (value * (1 - value))
        bounds = to_probability(to_logit(value) + offsets)
        low, high = min(low, bounds[0]), max(high, bounds[1])
    return float(low), float(high)


def compute_interval(estimate: Estimate, pooled_effective_count: float = 0) -> tuple[float, float]:
    """Return the interval of `estimate`.

    `pooled_effective_count` is for a mean, whose cells together may hold more groups than each one.
    """
    critical_value = get_t_critical_value(_get_degrees_of_freedom(estimate))
    half_width = float(critical_value * np.linalg.norm(estimate.error_terms))
    effective_count = max(estimate.effective_count, pooled_effective_count)
    return compute_logit_interval(estimate.value, half_width, effective_count)


def compute_clustered_intervals(cell: Cell, *metrics: str) -> dict[str, float]:
    """Return cluster-robust `_low` and `_high` bounds of those `metrics` with grouped images."""
    bounds: dict[str, float] = {}
    for metric in metrics:
        if cell.get_sample(metric).is_grouped:
            low, high = compute_interval(cell.estimate_metric(metric))
            bounds |= {f"{metric}_low": low, f"{metric}_high": high}
    return bounds


def get_t_critical_value(degrees_of_freedom: Any, alpha: float = 0.05) -> Any:
    """Return the two-sided critical value of Student's t at significance level `alpha`."""
    from scipy.special import stdtrit

    return -stdtrit(degrees_of_freedom, alpha / 2)


def compute_seed_half_width(standard_error: Any, seed_count: Any) -> Any:
    """Return the half-width due to the `standard_error` over seeds; 0 for a single seed."""
    has_several_seeds = np.asarray(seed_count) > 1
    if not has_several_seeds.any():
        return 0.0
    critical_value = get_t_critical_value(np.maximum(seed_count - 1, 1))
    return np.where(has_several_seeds, standard_error * critical_value, 0)


def widen_interval(
    value: Any, low: Any, high: Any, lower_margin: Any, upper_margin: Any
) -> tuple[Any, Any]:
    """Add the margins of an independent error source in quadrature, and clip to [0, 1]."""
    low = value - np.hypot(value - low, lower_margin)
    high = value + np.hypot(high - value, upper_margin)
    return np.clip(low, 0, 1), np.clip(high, 0, 1)


def compute_paired_test(
    difference: Estimate, seed_error: float = 0, seed_count: int = 1
) -> tuple[float, float, float]:
    """Return (low, high, p) of a paired `difference`, under the null hypothesis that it is 0.

    Images and seeds have separate t values (Banerjee's rule), which is valid even for two seeds.
    """
    from scipy.optimize import brentq

    # If every image changed by the same amount, the sample variance is 0. The floor allows for
    # one further image that does not change.
    image_error = max(
        float(np.linalg.norm(difference.error_terms)),
        abs(difference.value) / difference.effective_count,
    )

    def compute_half_width(alpha: float) -> float:
        image_term = image_error * get_t_critical_value(_get_degrees_of_freedom(difference), alpha)
        if seed_count <= 1:
            return float(image_term)
        return math.hypot(image_term, seed_error * get_t_critical_value(seed_count - 1, alpha))

    def compute_residual(log_p: float) -> float:
        return compute_half_width(math.exp(log_p)) - abs(difference.value)

    if compute_residual(0) >= 0:
        log_p = 0.0
    elif compute_residual(_MIN_LOG_P) > 0:
        log_p = brentq(compute_residual, _MIN_LOG_P, 0)
    else:
        log_p = _MIN_LOG_P
    half_width = compute_half_width(0.05)
    low, high = max(-1, difference.value - half_width), min(1, difference.value + half_width)
    return low, high, math.exp(log_p)


def adjust_holm(p_values: np.ndarray) -> np.ndarray:
    """Return `p_values` with Holm's adjustment for multiple comparisons."""
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    scaled = p_values[order] * np.arange(len(p_values), 0, -1)
    adjusted[order] = np.maximum.accumulate(scaled).clip(max=1)
    return adjusted


def _get_degrees_of_freedom(estimate: Estimate) -> float:
    return max(min(estimate.effective_count, len(estimate.error_terms)) - 1, 1)
