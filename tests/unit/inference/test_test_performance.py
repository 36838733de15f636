"""Confidence and error rates follow from a model's test scores."""

import json

import numpy as np
import pytest

from gengap.pipeline.inference.test_performance import (
    UNKNOWN_ERROR_RATES_MESSAGE,
    HeldOutPerformance,
)

CLASSES = ["real", "fake"]


def make_performance(**logits_by_source):
    sources = [
        {"source": name, "is_real": name == "photos", "logits": list(logits)}
        for name, logits in logits_by_source.items()
    ]
    held_out = {"about": "x", "sides": [32, 32], "sources": sources}
    return HeldOutPerformance.from_json(json.dumps(held_out))


def test_confidence_is_the_posterior_for_an_overconfident_model():
    rng = np.random.default_rng(0)
    # The true log odds of x are 2x, and the model reports 10x. There are five times as many fakes.
    performance = make_performance(
        photos=10 * rng.normal(-1, 1, 4000), a=10 * rng.normal(1, 1, 20000)
    )
    for x in (0.25, 0.5, 1):
        expected = pytest.approx(1 / (1 + np.exp(-2 * x)), abs=0.05)
        assert performance.estimate_confidence("fake", CLASSES, 10 * x) == expected
        assert performance.estimate_confidence("real", CLASSES, 10 * x) == expected


@pytest.mark.parametrize("label", CLASSES)
def test_confidence_is_monotonic_in_the_log_odds(label):
    rng = np.random.default_rng(0)
    performance = make_performance(
        photos=rng.normal(-3, 1, 150), seen=rng.normal(3, 1, 100), unseen=rng.normal(-3.5, 0.3, 40)
    )
    curve = [performance.estimate_confidence(label, CLASSES, x) for x in np.linspace(-8, 8, 65)]
    assert np.diff(curve).min() >= -1e-12 and curve[-1] - curve[0] > 0.5


def test_undetected_generator_limits_the_confidence_in_real():
    low = np.linspace(-12, -8, 500)
    performance = make_performance(photos=low, seen=-low, unseen=low)
    for log_odds in (10, 50):
        confidence = performance.estimate_confidence("real", CLASSES, log_odds)
        assert confidence == pytest.approx(2 / 3, abs=0.02)
    assert 0.95 < performance.estimate_confidence("fake", CLASSES, 10) < 1
    assert performance.describe_error_rates(0, ("real",)) == (
        "In tests on x, it missed 500 of 1,000 fakes (50.0%), and 100% of those from unseen."
    )
    assert "flagged none of 500 real images" in performance.describe_error_rates(0, ("fake",))
    assert "flagged 250 of 500 real images" in performance.describe_error_rates(-10)


def test_small_error_free_test_set_gives_smoothed_confidence():
    performance = make_performance(photos=np.linspace(-5, -3, 8), a=np.linspace(3, 5, 8))
    assert performance.estimate_confidence("fake", CLASSES, 4) == pytest.approx(9 / 10)


def test_confidence_needs_test_scores_of_both_classes():
    assert HeldOutPerformance().estimate_confidence("real", CLASSES, 9) is None
    assert HeldOutPerformance().describe_error_rates(0) == UNKNOWN_ERROR_RATES_MESSAGE
    assert make_performance(photos=[-1.0, -2.0]).estimate_confidence("real", CLASSES, 1) is None
