"""Thresholds for a target FPR, checked by seeded simulation."""

import numpy as np
import pytest
from scipy.stats import norm

from gengap.pipeline import GengapError
from gengap.pipeline.stats import thresholds
from gengap.pipeline.stats.samples import Sample


@pytest.mark.parametrize(
    ("group_count", "size", "correlation", "target_fpr"),
    [
        (100, 1, 0, 0.01),
        (1000, 1, 0, 0.01),
        (150, 1, 0, 0.05),
        (40, 10, 0.9, 0.05),
        (40, 10, 0, 0.1),
    ],
)
def test_the_rate_stays_within_the_target_and_the_intervals_cover(
    group_count, size, correlation, target_fpr
):
    rng, group_ids, fits = np.random.default_rng(0), np.arange(group_count).repeat(size), []
    for _ in range(1000):
        group_noise, image_noise = (
            rng.normal(size=group_count)[group_ids],
            rng.normal(size=len(group_ids)),
        )
        logits = correlation**0.5 * group_noise + (1 - correlation) ** 0.5 * image_noise
        fits.append(
            thresholds.fit_threshold(Sample(logits, group_ids, group_ids, logits > 0), target_fpr)
        )
    true_fprs = norm.sf([fit.logit for fit in fits])
    assert (
        target_fpr * 0.6 < true_fprs.mean() < target_fpr * 1.07
    )  # the simulation's own error is up to 3%
    pairs = zip(fits, true_fprs, strict=True)
    assert np.mean([fit.expected_fpr_low <= x <= fit.expected_fpr_high for fit, x in pairs]) >= 0.92
    exact = norm.isf(target_fpr)
    assert np.mean([fit.logit_low <= exact <= fit.logit_high for fit in fits]) >= 0.92


@pytest.mark.parametrize(
    ("target_fpr", "min_count"), [(0.01, 99), (0.001, 999), (0.03, 33), (0.5, 1)]
)
def test_the_minimum_real_count_reaches_the_target(target_fpr, min_count):
    assert thresholds.get_min_real_count(target_fpr) == min_count
    fit = thresholds.fit_threshold(Sample.from_logits(np.arange(min_count)), target_fpr)
    assert fit.has_enough_images and fit.expected_fpr <= target_fpr < 1 / min_count


def test_images_of_one_group_count_once():
    fit = thresholds.fit_threshold(Sample.from_logits(np.arange(200), np.arange(200) // 10), 0.01)
    assert (fit.real_count, fit.effective_count, fit.has_enough_images) == (200, 20, False)
    assert fit.logit > 199 and fit.expected_fpr == pytest.approx(1 / 21)
    assert Sample.from_logits([1, 2, 3], [None, None, "a"]).effective_count == 3


def test_ties_and_rounding_flag_no_extra_image():
    logits = np.full(300, 0.7, np.float32)
    fit = thresholds.fit_threshold(Sample.from_logits(logits), 0.05)
    assert not (logits >= fit.logit).any() and fit.expected_fpr_low == 0


def test_an_image_never_affects_the_threshold_of_its_own_fold():
    logits = np.r_[1000.0, np.arange(199)]
    fold_logits = thresholds.cross_fit_thresholds(Sample.from_logits(logits), 0.006)
    assert fold_logits[0] < 1000 < fold_logits[1:].min()


def test_an_invalid_target_or_empty_sample_is_rejected():
    with pytest.raises(GengapError, match="between 0 and 1"):
        thresholds.fit_threshold(Sample.from_logits([1.0]), 1)
    with pytest.raises(GengapError, match="real images"):
        thresholds.fit_threshold(Sample.from_logits([]), 0.1)
