"""Ranking and calibration metrics against reference implementations."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, logit
from sklearn import metrics as oracle

from gengap.pipeline.stats import metrics


def test_the_interval_is_delongs_on_the_logit_scale():
    rng = np.random.default_rng(0)
    real, fake = rng.integers(-3, 2, 300), rng.integers(-1, 4, 200)
    wins = (fake[:, None] > real) + (fake[:, None] == real) / 2
    auc = wins.mean()
    error = np.sqrt(wins.mean(1).var(ddof=1) / len(fake) + wins.mean(0).var(ddof=1) / len(real))
    expected = expit(logit(auc) + np.array([-1, 1]) * 1.959964 * error / (auc * (1 - auc)))
    actual = metrics.compute_ranking_metrics(metrics.RocCurve.from_scores(real, fake))
    assert [actual["auc_low"], actual["auc_high"]] == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize(("shift", "true_auc"), [(1, 0.760250), (4, 0.997661)])
def test_intervals_cover_the_true_auc(shift, true_auc):
    draws = np.random.default_rng(1).normal(size=(500, 2, 80))
    actual = [
        metrics.compute_ranking_metrics(metrics.RocCurve.from_scores(real, fake + shift))
        for real, fake in draws
    ]
    assert np.mean([row["auc_low"] <= true_auc <= row["auc_high"] for row in actual]) >= 0.93


def test_calibration_error_is_the_gap_between_probability_and_frequency():
    nine_in_ten, one_in_four = logit(0.9), logit(0.25)
    real, fake = [nine_in_ten] * 5 + [one_in_four] * 3, [nine_in_ten] * 5 + [one_in_four]
    assert metrics.compute_calibration_metrics(np.array(real), np.array(fake))[
        "ece"
    ] == pytest.approx(0.4 * 10 / 14)


@settings(derandomize=True, deadline=None, database=None)
@given(*[st.lists(st.integers(-5, 5), min_size=1, max_size=30)] * 2)
def test_auc_and_ap_hold_for_any_ties(real, fake):
    actual = metrics.compute_ranking_metrics(
        metrics.RocCurve.from_scores(np.array(real), np.array(fake))
    )
    labels = [0] * len(real) + [1] * len(fake)
    assert actual["auc"] == pytest.approx(oracle.roc_auc_score(labels, real + fake))
    assert actual["ap"] == pytest.approx(oracle.average_precision_score(labels, real + fake))


def test_a_temperature_corrects_overconfidence_and_stays_finite():
    is_fake = np.arange(20_000) % 2 == 1
    true_logits = np.random.default_rng(0).normal(np.where(is_fake, 2, -2), 2)
    assert metrics.fit_temperature(3 * true_logits, is_fake) == pytest.approx(3, rel=0.05)
    assert metrics.fit_temperature(np.array([-1.0, -1, 1, 1]), np.arange(4) > 1) == pytest.approx(
        1 / np.log(3), rel=1e-3
    )
