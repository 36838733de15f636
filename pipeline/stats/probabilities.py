"""Conversion between logits and probabilities, in float64.

scipy.special is imported on first use, which keeps it out of the start-up time of commands.
"""

from typing import overload

import numpy as np


@overload
def to_probability(logits: float) -> float: ...
@overload
def to_probability(logits: np.ndarray) -> np.ndarray: ...
def to_probability(logits: float | np.ndarray) -> float | np.ndarray:
    """Return the sigmoid of `logits`: a float for a scalar, otherwise an array."""
    from scipy.special import expit

    return _unwrap_scalar(expit(np.asarray(logits, np.float64)))


@overload
def to_logit(probabilities: float) -> float: ...
@overload
def to_logit(probabilities: np.ndarray) -> np.ndarray: ...
def to_logit(probabilities: float | np.ndarray) -> float | np.ndarray:
    """Return the log-odds without clipping: -inf at 0, inf at 1, and NaN outside [0, 1]."""
    from scipy.special import logit

    return _unwrap_scalar(logit(np.asarray(probabilities, np.float64)))


def _unwrap_scalar(values: np.ndarray) -> float | np.ndarray:
    return values if values.ndim else float(values)
