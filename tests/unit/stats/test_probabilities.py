"""Conversion between logits and probabilities."""

import math

import numpy as np
import pytest

from gengap.pipeline.stats.probabilities import to_logit, to_probability


def test_scalars_give_floats_and_the_limits_are_not_clipped():
    assert [to_logit(p) for p in (0, 0.5, 1)] == [-math.inf, 0, math.inf]
    assert [to_probability(x) for x in (-math.inf, -1e4, 0, 1e4)] == [0, 0, 0.5, 1]
    assert type(to_logit(0.2)) is float and type(to_probability(np.float32(1))) is float


def test_float32_logits_are_converted_in_float64():
    logits = np.array([-80, -1, 20], np.float32)
    assert to_logit(to_probability(logits)) == pytest.approx(logits, rel=1e-7)
