"""A score scale is inferred only where the values leave no doubt."""

import numpy as np
import pytest
from scipy.special import expit, log_expit

from gengap.pipeline.stats.score_scales import AmbiguousScaleError, convert_to_logits, infer_scale

LOGITS = np.random.default_rng(0).normal(0, 2, 200)
PROBABILITIES = expit(LOGITS)
TWO_CLASSES = np.column_stack([1 - PROBABILITIES, PROBABILITIES])


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        (PROBABILITIES, "probability"),
        ([0, 1, np.nan], "probability"),
        (TWO_CLASSES, "probability"),
        (100 * TWO_CLASSES, "percent"),
        (np.log(TWO_CLASSES), "logit"),
        (LOGITS, "logit"),
        (LOGITS / 50, "logit"),
        (LOGITS.round(), "logit"),
        ([-2, -1, 1, 2], "logit"),
        ([-np.inf, -3.5, 2.5, np.inf], "logit"),
    ],
)
def test_unambiguous_scale_is_inferred(scores, expected):
    assert infer_scale(scores) == expected


@pytest.mark.parametrize(
    ("scores", "first_candidate"),
    [
        (100 * PROBABILITIES, "percent"),
        (log_expit(LOGITS), "log-probability"),
        (1000 * PROBABILITIES, "logit"),
        (1.2 * PROBABILITIES - 0.1, "logit"),
        (TWO_CLASSES / 2, "probability"),
    ],
)
def test_ambiguous_scale_is_rejected(scores, first_candidate):
    with pytest.raises(AmbiguousScaleError) as error:
        infer_scale(scores)
    assert error.value.candidates[0] == first_candidate


@pytest.mark.parametrize(
    ("scores", "code"),
    [
        (PROBABILITIES, -1),
        (PROBABILITIES, -0.5),
        (PROBABILITIES, 2),
        (PROBABILITIES[:3], -1),
        (100 * PROBABILITIES, -1),
        (log_expit(LOGITS), 1),
        (LOGITS, -999),
    ],
)
def test_error_codes_are_located(scores, code):
    with pytest.raises(AmbiguousScaleError) as error:
        infer_scale(np.insert(scores, [0, 2], code))
    assert error.value.outlier_indices.tolist() == [0, 3]


@pytest.mark.parametrize(
    ("scores", "scale"),
    [
        (LOGITS, "logit"),
        (PROBABILITIES, "probability"),
        (100 * PROBABILITIES, "percent"),
        (log_expit(LOGITS), "log-probability"),
    ],
)
def test_every_scale_converts_to_the_same_logits(scores, scale):
    assert convert_to_logits(scores, scale) == pytest.approx(LOGITS)
