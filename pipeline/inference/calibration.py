"""Thresholds for a target FPR: validation of the target, and fitting on stored scores."""

from gengap.pipeline.common.errors import GengapError, pluralize
from gengap.pipeline.stats import thresholds
from gengap.pipeline.store import rates
from gengap.pipeline.store.results import Results


def validate_target_fpr(target_fpr: float) -> None:
    if not 0 < target_fpr < 1:
        raise GengapError(
            f"--false-alarms must be between 0 and 1, such as 0.01 for 1%; got {target_fpr:g}."
        )


def validate_real_count(real_count: int, independent_count: int, target_fpr: float) -> None:
    """Raise GengapError if `independent_count` real images cannot support `target_fpr`."""
    min_count = thresholds.get_min_real_count(target_fpr)
    if independent_count >= min_count:
        return
    available = f"there are {real_count:,}"
    if independent_count < real_count:
        available += f", but near duplicates and groups make them count as {independent_count:,}"
    raise GengapError(
        f"Too few independent images: an FPR of {100 * target_fpr:.3g}% needs at least "
        f"{pluralize(min_count, 'real image')}; {available}. Add images, or raise --false-alarms."
    )


def fit_stored_threshold(
    results: Results, model: str, target_fpr: float
) -> rates.DecisionThreshold:
    """Fit the threshold of a stored model for `target_fpr` on its stored scores of real images."""
    threshold = rates.fit_model_threshold(results, model, rates.FprTarget(target_fpr))
    if threshold is None or threshold.fit is None:
        raise GengapError(f"{model} has no stored scores of real images to set a threshold on.")
    validate_real_count(threshold.fit.real_count, threshold.fit.effective_count, target_fpr)
    return threshold
