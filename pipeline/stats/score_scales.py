"""Score scales: inferring one from the values, and converting scores to logits."""

from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from gengap.pipeline.common.errors import AmbiguousInputError
from gengap.pipeline.stats.probabilities import to_logit

Scale = Literal["logit", "probability", "percent", "log-probability"]
SCALES: tuple[Scale, ...] = get_args(Scale)
SCALE_RANGES: dict[Scale, tuple[float, float]] = {
    "logit": (-np.inf, np.inf),
    "probability": (0, 1),
    "percent": (0, 100),
    "log-probability": (-np.inf, 0),
}

_MIN_DISTINCT_COUNT = 10  # below this, the shape of a distribution is no evidence
_PLACEHOLDERS = (999, 9999, 99999)
_SUM_TOLERANCE = 1e-2
_SATURATED_LOGIT = 40.0  # beyond the logit of the largest float64 below 1


class AmbiguousScaleError(AmbiguousInputError):
    """The values fit no scale, or several. The caller adds its own option to the message.

    Attributes:
        candidates: The scales that the user can choose between, the likeliest first.
        outlier_indices: The indices of values that look like error codes; empty if none do.
    """

    def __init__(
        self,
        reason: str,
        candidates: tuple[Scale, ...] = ("logit",),
        outlier_indices: ArrayLike = (),
    ) -> None:
        super().__init__(reason)
        self.candidates = candidates
        self.outlier_indices = np.asarray(outlier_indices, int)


def infer_scale(scores: ArrayLike) -> Scale:
    """Return "probability" or "logit" if `scores` leave no doubt. NaN is skipped.

    Args:
        scores: One detector's scores, of shape (image_count,) or (image_count, output_count).

    Raises:
        AmbiguousScaleError: Otherwise. Its message continues "The scores ...".
    """
    values = np.asarray(scores, float)
    if values.ndim == 2 and values.shape[1] > 1:
        return _infer_class_output_scale(values)
    values = values.ravel()
    low, high = np.nanmin(values), np.nanmax(values)
    if low >= 0 and high <= 1:
        return "probability"
    if (is_code := _find_error_codes(values)).any():
        others = values[~is_code]
        raise AmbiguousScaleError(
            f"range from {np.nanmin(others):g} to {np.nanmax(others):g} except for "
            f"{values[is_code][0]:g}, which may be an error code",
            outlier_indices=np.flatnonzero(is_code),
        )
    span = f"range from {low:g} to {high:g}"
    if high <= 0:
        raise AmbiguousScaleError(
            f"{span}, so they may be log-probabilities or logits", ("log-probability", "logit")
        )
    if low >= 0 and high <= 100:
        raise AmbiguousScaleError(
            f"{span}, so they may be percentages, distances or logits", ("percent", "logit")
        )
    if low >= 0:
        raise AmbiguousScaleError(f"{span}, so they may be distances or logits")
    if low > -0.5 and max(0.5, -2 * low) < high < 1.5:
        raise AmbiguousScaleError(f"{span}, so they may be unclipped probabilities or logits")
    return "logit"


def resembles_probabilities(scores: ArrayLike) -> bool:
    """Return whether `scores` fill 0 to 1 and never leave it, which other scales do not."""
    values = np.unique(np.asarray(scores, float))
    values = values[~np.isnan(values)]
    return bool(len(values) >= 3 * _MIN_DISTINCT_COUNT and 0 <= values[0] < 0.5 < values[-1] <= 1)


def find_placeholders(scores: ArrayLike) -> np.ndarray:
    """Return a mask of values such as -999 that are far larger in magnitude than all the others."""
    magnitudes = np.abs(np.asarray(scores, float))
    is_placeholder = np.isin(magnitudes, _PLACEHOLDERS)
    max_other = np.nanmax(magnitudes[~is_placeholder], initial=0)
    return is_placeholder & (magnitudes > 5 * max_other) & (max_other > 0)


def find_out_of_range(scores: ArrayLike, scale: Scale) -> np.ndarray:
    """Return a mask of the `scores` that `scale` cannot hold."""
    values, (low, high) = np.asarray(scores, float), SCALE_RANGES[scale]
    return (values < low) | (values > high)


def convert_to_logits(scores: ArrayLike, scale: Scale) -> np.ndarray:
    """Return float64 logits. A probability of 0 or 1 gives an infinite one."""
    values = np.asarray(scores, float)
    if scale == "logit":
        return values
    if scale == "log-probability":
        with np.errstate(divide="ignore"):
            return values - np.log(-np.expm1(values))
    return to_logit(values / SCALE_RANGES[scale][1])


def clip_infinite_logits(logits: np.ndarray) -> np.ndarray:
    """Return float32 logits in which infinite ones lie just beyond all the others."""
    bound = max(_SATURATED_LOGIT, np.abs(logits[np.abs(logits) < 1e30]).max(initial=0) * 1.01)
    return logits.clip(-bound, bound).astype(np.float32)


def _infer_class_output_scale(outputs: np.ndarray) -> Scale:
    """With one output for each class, the row sums identify every scale but the logit."""
    if (outputs >= 0).all():
        for scale in ("probability", "percent"):
            if np.allclose(outputs.sum(1), SCALE_RANGES[scale][1], rtol=_SUM_TOLERANCE):
                return scale
        if (outputs <= 1).all():
            raise AmbiguousScaleError(
                "lie between 0 and 1 but do not sum to 1, so they may be independent "
                "probabilities or logits",
                ("probability", "logit"),
            )
    return "logit"  # log-probabilities of all the classes are valid logits


def _find_error_codes(values: np.ndarray) -> np.ndarray:
    """Return a mask of the few values, such as -1 or 999, that lie outside the others' range."""
    if (is_placeholder := find_placeholders(values)).any():
        return is_placeholder
    distinct = np.unique(values[~np.isnan(values)])
    for low, high in ((0, 1), (0, 100), (0, np.inf), (-np.inf, 0)):
        is_inside = (distinct >= low) & (distinct <= high)
        inside, outside = distinct[is_inside], distinct[~is_inside]
        is_unit_range = high == 1
        if not 0 < len(outside) <= 2:
            continue
        are_integers = (outside == outside.round()).all()
        if len(inside) >= _MIN_DISTINCT_COUNT:
            if are_integers or is_unit_range:
                return np.isin(values, outside)
        elif is_unit_range and are_integers and len(inside) > len(outside):
            return np.isin(values, outside)
    return np.zeros(len(values), bool)
