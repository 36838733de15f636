"""Turning a column of text into labelled groups: categories, numeric bins or calendar periods."""

import itertools
from typing import NamedTuple

import numpy as np
import pandas as pd

MISSING_LABEL = "(none)"
MAX_UNBINNED_COUNT = 24  # distinct numbers that keep their own labels
MAX_PERIOD_COUNT = 36
_QUANTILE_COUNT = 8
_ISO_DATE = r"\d{4}[-/]\d{1,2}([-/]\d{1,2}([T ].*)?)?"


class Binning(NamedTuple):
    labels: list[str]
    label_indices: np.ndarray  # one per input value
    is_ordered: bool


def bin_values(values: pd.Series, counts: np.ndarray) -> Binning:
    """Group distinct text `values`, of which the i-th occurs `counts[i]` times.

    The empty string is a missing value, and gets the last label.
    """
    is_present = (values != "").to_numpy()
    present = values[is_present]
    numbers = pd.to_numeric(present, errors="coerce").to_numpy(float)
    if len(present) and np.isfinite(numbers).all():
        binning = _bin_numbers(numbers, counts[is_present])
    elif (dates := _parse_dates(present)) is not None:
        binning = _bin_dates(dates)
    else:
        indices, labels = pd.factorize(present, sort=True)
        binning = Binning(list(labels), indices, False)
    label_indices = np.full(len(values), len(binning.labels))
    label_indices[is_present] = binning.label_indices
    missing = [] if is_present.all() else [MISSING_LABEL]
    return Binning([*binning.labels, *missing], label_indices, binning.is_ordered)


def _bin_numbers(numbers: np.ndarray, counts: np.ndarray) -> Binning:
    """Use about equally filled bins. Each is labelled with its smallest and largest value."""
    edges = np.unique(numbers)
    if len(edges) > MAX_UNBINNED_COUNT:
        levels = np.arange(_QUANTILE_COUNT) / _QUANTILE_COUNT
        edges = np.unique(np.quantile(numbers, levels, weights=counts, method="inverted_cdf"))
    indices = np.searchsorted(edges, numbers, "right") - 1
    ranges = pd.Series(numbers).groupby(indices).agg(["min", "max"]).to_numpy()
    for digit_count in itertools.count(3):
        texts = [[_format_number(bound, digit_count) for bound in bounds] for bounds in ranges]
        labels = [" to ".join(dict.fromkeys(bounds)) for bounds in texts]
        if len(set(labels)) == len(labels):
            break
    return Binning(labels, indices, True)


def _format_number(number: float, digit_count: int) -> str:
    return str(int(number)) if number.is_integer() else f"{number:.{digit_count}g}"


def _parse_dates(values: pd.Series) -> pd.Series | None:
    """Accept year-first dates only: the order of day and month is ambiguous in other forms."""
    if values.empty or not values.str.fullmatch(_ISO_DATE).all():
        return None
    dates = pd.to_datetime(values, format="mixed", errors="coerce", utc=True)
    return None if dates.isna().any() else dates.dt.tz_localize(None)


def _bin_dates(dates: pd.Series) -> Binning:
    """Use the shortest calendar period that spans the dates in at most MAX_PERIOD_COUNT steps."""
    for frequency in ("D", "M", "Q", "Y"):
        periods = dates.dt.to_period(frequency)
        is_monthly_data = frequency == "D" and (dates.dt.day == 1).all()
        if (periods.max() - periods.min()).n < MAX_PERIOD_COUNT and not is_monthly_data:
            break
    indices, labels = pd.factorize(periods, sort=True)
    return Binning([str(period) for period in labels], indices, True)
