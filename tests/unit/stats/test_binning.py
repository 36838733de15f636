"""Binning of numbers and dates."""

import numpy as np
import pandas as pd
import pytest

from gengap.pipeline.stats.binning import bin_values


def get_labels(values):
    binning = bin_values(pd.Series(values), np.ones(len(values), int))
    return [binning.labels[index] for index in binning.label_indices], binning


def test_few_numbers_keep_their_values_in_numeric_order():
    labels, binning = get_labels(["100", "9", "", "20.0"])
    assert labels == ["100", "9", "(none)", "20"]
    assert binning.labels == ["9", "20", "100", "(none)"]
    assert binning.is_ordered


def test_many_numbers_fall_in_equally_filled_bins_that_contain_them():
    values = [str(number**2) for number in range(800)]
    labels, binning = get_labels(values)
    assert np.bincount(binning.label_indices) == pytest.approx([100] * 8, abs=1)
    for value, label in zip(values, labels, strict=True):
        low, high = map(int, label.split(" to "))
        assert low <= int(value) <= high


def test_close_numbers_get_distinct_labels():
    assert get_labels(["0.500001", "0.500002"])[0] == ["0.500001", "0.500002"]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["2026-03-02", "2026-03-01T10:00:00Z"], ["2026-03-02", "2026-03-01"]),
        (["2026-11-20", "2026/01/05", "2026-11-02"], ["2026-11", "2026-01", "2026-11"]),
        (["2026-02", "2026-01"], ["2026-02", "2026-01"]),
        (["2021-05-05", "2026-01-09"], ["2021Q2", "2026Q1"]),
    ],
)
def test_dates_are_binned_by_the_shortest_period_that_fits(values, expected):
    labels, binning = get_labels(values)
    assert labels == expected
    assert binning.labels == sorted(set(expected))
    assert binning.is_ordered


def test_ambiguous_dates_stay_text():
    labels, binning = get_labels(["01/02/2026", "02/01/2026"])
    assert labels == ["01/02/2026", "02/01/2026"]
    assert not binning.is_ordered
