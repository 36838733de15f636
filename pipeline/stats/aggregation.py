"""Macro averages over cells and seeds, restricted to the cells that all compared groups have.

A row is one model on one generator under one condition. Rows that differ only in `seed` form one
cell. The optional column `cell` holds a row's per-image scores as a `Cell`.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from gengap.pipeline.common.errors import format_truncated_list, pluralize
from gengap.pipeline.stats import intervals
from gengap.pipeline.stats.samples import Estimate

UNKNOWN = "unknown"  # `trained_on` of a pretrained model whose training set is not stated
_TEST_FIELDS = ("condition", "threshold", "tested_on", "study")
_MODEL_FIELDS = ("detector", "trained_on")
_FIELD_LABELS = {"tested_on": "generator", "trained_on": "training set"}


class CommonCells(NamedTuple):
    """The result of `select_common_cells`."""

    rows: pd.DataFrame  # with the `weight` of each row's cell
    excluded_rows: pd.DataFrame
    disjoint_fields: list[str]  # fields in which the groups have no value in common

    def format_note(self) -> str:
        """Describe what the comparison excludes; empty if every group has every cell."""
        sentences = []
        if len(self.excluded_rows):
            excluded_count, common_count = (
                len(rows.drop_duplicates(_get_key_fields(rows)))
                for rows in (self.excluded_rows, self.rows)
            )
            sentences.append(
                f"The means are over the {pluralize(common_count, 'cell')} that can be matched "
                f"throughout. Left out: {excluded_count:,} more ({self._format_exclusions()})."
            )
        if self.disjoint_fields:
            fields = " and no ".join(map(get_field_label, self.disjoint_fields))
            sentences.append(f"The cells are not alike: those compared share no {fields}.")
        if note := format_common_images_note(self.rows):
            sentences.append(note)
        return " ".join(sentences)

    def _format_exclusions(self) -> str:
        """List the values that occur only in excluded rows, or else give one excluded cell."""
        phrases = []
        for field in (*_get_key_fields(self.rows), "seed"):
            values = self.excluded_rows[field]
            if len(values := values[~values.isin(self.rows[field])].unique()):
                phrases.append(f"{get_field_label(field)} {format_truncated_list(values)}")
        example = self.excluded_rows.iloc[0]
        return "; ".join(phrases) or (
            f"such as {example['tested_on']} for training set {example['trained_on']}"
        )


def format_common_images_note(rows: pd.DataFrame) -> str:
    """State whether `rows` were restricted to common images, and which detectors lack scores."""
    if "missing_count" not in rows or rows["common_positions"].isna().all():
        return ""
    note = "Models are compared on the images that all of them scored."
    missing_counts = rows.groupby("detector", sort=False)["missing_count"].max()
    phrases = [f"{name} (up to {count:,})" for name, count in missing_counts.items() if count]
    if phrases:
        note += f" Scores are missing for {format_truncated_list(phrases)}."
    return note


def get_field_label(field: str) -> str:
    return _FIELD_LABELS.get(field, field)


def select_common_cells(rows: pd.DataFrame, metric: str, by: Sequence[str]) -> CommonCells:
    """Select the rows with a value of `metric` whose cell occurs in every group of `by`.

    A field is not matched if that would exclude every row. A model with an unknown training set
    matches every training set; `weight` then gives each generator equal weight in every group.
    Rows that are not `is_comparable` are excluded when models are compared.
    """
    rows = rows.dropna(subset=metric).reset_index(drop=True)
    if rows.empty:
        return CommonCells(rows.assign(weight=1.0), rows, [])
    group_ids, is_kept = _encode_rows(rows, by), np.ones(len(rows), bool)
    fields = [field for field in _get_key_fields(rows) if field not in by]
    if set(by) <= {"condition", "threshold", "tested_on"}:
        fields.append("seed")  # every group has the same models, so their seeds must match too
    matched_fields: list[str] = []
    disjoint_fields: list[str] = []
    if "is_comparable" in rows and not set(by).isdisjoint(_MODEL_FIELDS):
        if rows["is_comparable"].any():
            is_kept &= rows["is_comparable"].to_numpy(bool)
        else:
            disjoint_fields.append("scored image")
    for field in fields:
        is_wildcard = (rows[field] == UNKNOWN).to_numpy() & (field == "trained_on")
        if "detector" in matched_fields or is_wildcard[is_kept].all():
            is_wildcard = np.zeros(len(rows), bool)
        is_common = _find_keys_in_all_groups(
            _encode_rows(rows, [*matched_fields, field]), group_ids, is_kept & ~is_wildcard
        )
        if is_common.any():
            is_kept = _find_keys_in_all_groups(
                _encode_rows(rows, matched_fields), group_ids, is_common | (is_kept & is_wildcard)
            )
            matched_fields += [] if is_wildcard.any() else [field]
        else:
            disjoint_fields.append(field)
    kept_rows = rows[is_kept]
    test_ids = _encode_rows(kept_rows, [field for field in matched_fields if field in _TEST_FIELDS])
    cell_ids = pd.Series(_encode_rows(kept_rows, [*by, *_get_key_fields(kept_rows)]))
    cell_counts = cell_ids.groupby([test_ids, group_ids[is_kept]]).transform("nunique")
    weights = cell_counts.groupby(test_ids).transform("max") / cell_counts
    return CommonCells(kept_rows.assign(weight=weights.to_numpy()), rows[~is_kept], disjoint_fields)


def compute_means(rows: pd.DataFrame, metric: str, by: Sequence[str]) -> pd.DataFrame:
    """Return, for each group of `by`, the mean of `metric`, `_low`, `_high` and `_sd` over seeds.

    The interval combines the sampling error of the images, the variance over seeds and, if `rows`
    has the margins `_down` and `_up`, the sampling error of the threshold. Without per-image
    scores, the first term is the mean of the cells' intervals, which is an upper bound.
    """
    rows = rows.dropna(subset=metric)
    sums = _WeightedSums(rows, metric, by)
    value, low, high, lower_margin, upper_margin = (
        sums.sum_by_group(rows.get(metric + suffix, np.nan))
        for suffix in ("", "_low", "_high", "_down", "_up")
    )
    if "cell" in rows:
        for group_id in np.flatnonzero((sums.cell_counts > 1) & ~np.isnan(low)).tolist():
            if (estimate := sums.compute_estimate(group_id)) is not None:
                low[group_id], high[group_id] = intervals.compute_interval(
                    estimate, sums.compute_effective_count(group_id)
                )
    seed_margin = intervals.compute_seed_half_width(sums.seed_errors, sums.seed_counts)
    margins = (np.hypot(np.nan_to_num(m), seed_margin) for m in (lower_margin, upper_margin))
    low, high = intervals.widen_interval(value, low, high, *margins)
    seed_sd = np.where(sums.seed_counts > 1, sums.seed_errors * np.sqrt(sums.seed_counts), np.nan)
    return sums.describe_groups().assign(
        **{metric: value, f"{metric}_low": low, f"{metric}_high": high, f"{metric}_sd": seed_sd}
    )


def compute_differences(rows: pd.DataFrame, metric: str, by: Sequence[str]) -> pd.DataFrame:
    """Return, for each group of `by`, the paired test of the rows marked `first` minus the rest."""
    sums = _WeightedSums(rows, metric, by, np.where(rows["first"], 1, -1))
    tests = []
    for group_id, seed_count in enumerate(sums.seed_counts):
        difference = sums.compute_estimate(group_id)
        assert difference is not None
        test = intervals.compute_paired_test(difference, sums.seed_errors[group_id], seed_count)
        tests.append((difference.value, *test))
    return sums.describe_groups().assign(
        first=sums.sum_by_group(rows[metric].where(rows["first"], 0)),
        second=np.abs(sums.sum_by_group(rows[metric].where(~rows["first"], 0))),
        **pd.DataFrame(tests, columns=["difference", "difference_low", "difference_high", "p"]),
    )


class _WeightedSums:
    """One weighted sum of `rows` for each group of `by`: a mean or, with `signs`, a difference."""

    def __init__(
        self, rows: pd.DataFrame, metric: str, by: Sequence[str], signs: np.ndarray | None = None
    ) -> None:
        self.rows, self.metric, self.by = rows, metric, list(by)
        self.group_ids = group_ids = _encode_rows(rows, by)
        side_ids = group_ids if signs is None else 2 * group_ids + (signs > 0)
        cell_ids = _encode_rows(rows.assign(side=side_ids), ["side", *_get_key_fields(rows)])
        seed_counts = np.bincount(cell_ids)[cell_ids]
        weights = np.asarray(rows.get("weight", 1.0)) / seed_counts
        self.weights = weights / np.bincount(side_ids, weights)[side_ids]
        if signs is not None:
            self.weights *= signs
        self.cell_counts = np.bincount(group_ids, 1 / seed_counts).round().astype(int)
        # The smallest seed count above 1 among each group's cells; 1 if there is none.
        counts_above_one = pd.Series(np.where(seed_counts > 1, seed_counts, np.nan))
        self.seed_counts = counts_above_one.groupby(group_ids).min().fillna(1).to_numpy(int)
        # Sum within each seed before squaring, because the cells of one seed are correlated.
        values = rows[metric].to_numpy(float)
        residuals = values - np.bincount(cell_ids, values)[cell_ids] / seed_counts
        bessel_correction = np.sqrt(seed_counts / np.maximum(seed_counts - 1, 1))
        error_terms = pd.Series(self.weights * residuals * bessel_correction)
        squares = error_terms.groupby([group_ids, rows["seed"].to_numpy()]).sum() ** 2
        self.seed_errors = np.sqrt(squares.groupby(level=0).sum().to_numpy())

    def sum_by_group(self, values: pd.Series | float) -> np.ndarray:
        return np.bincount(self.group_ids, self.weights * np.asarray(values, float)).astype(float)

    def describe_groups(self) -> pd.DataFrame:
        """Return each group's `by` values, its counts of `cells` and `seeds`, and `n`: its
        smallest `n_fake`."""
        first_indices = np.unique(self.group_ids, return_index=True)[1]
        min_fake_counts = self.rows["n_fake"].groupby(self.group_ids).min().to_numpy()
        groups = self.rows[self.by].iloc[first_indices].reset_index(drop=True)
        return groups.assign(cells=self.cell_counts, seeds=self.seed_counts, n=min_fake_counts)

    @cached_property
    def _cells_and_studies(self) -> np.ndarray:
        return self.rows[["cell", "study"]].to_numpy(object)

    def compute_estimate(self, group_id: int) -> Estimate | None:
        """Return None without per-image scores, or across studies, whose overlap is unknown."""
        in_group = self.group_ids == group_id
        (cells, studies), weights = self._cells_and_studies[in_group].T, self.weights[in_group]
        if pd.isna(cells).any() or len(set(studies)) > 1:
            return None
        estimates = [cell.estimate_metric(self.metric) for cell in cells]
        error_terms = np.zeros_like(estimates[0].error_terms)
        for weight, estimate in zip(weights, estimates, strict=True):
            error_terms += weight * estimate.error_terms
        inverse_counts = [1 / estimate.effective_count for estimate in estimates]
        effective_count = 1 / np.average(inverse_counts, weights=np.abs(weights))
        value = round(float(weights @ [estimate.value for estimate in estimates]), 12)
        return Estimate(value, error_terms, float(effective_count))

    def compute_effective_count(self, group_id: int) -> float:
        """Return the effective sample size of the smaller class, over all of the group's cells."""
        in_group = self.group_ids == group_id
        cells, weights = self._cells_and_studies[in_group, 0], self.weights[in_group]
        effective_counts = []
        for metric in ("tpr", "fpr") if self.metric == "auc" else (self.metric,):
            bucket_weights = np.zeros(cells[0].bucket_count)
            for weight, cell in zip(weights, cells, strict=True):
                buckets = cell.get_sample(metric).groups % cell.bucket_count
                bucket_sizes = np.bincount(buckets, minlength=cell.bucket_count)
                bucket_weights += bucket_sizes * (weight / len(buckets))
            effective_counts.append(1 / float(bucket_weights @ bucket_weights))
        return min(effective_counts)


def _get_key_fields(rows: pd.DataFrame) -> list[str]:
    return [field for field in (*_TEST_FIELDS, *_MODEL_FIELDS) if field in rows]


def _encode_rows(rows: pd.DataFrame, fields: Sequence[str]) -> np.ndarray:
    """Return an id for each distinct combination of `fields`, in order of first appearance."""
    ids = np.zeros(len(rows), int)
    for field in fields:  # several times faster than `groupby` on small frames
        codes, unique_values = pd.factorize(rows[field], use_na_sentinel=False)
        ids = pd.factorize(ids * len(unique_values) + codes)[0]
    return ids


def _find_keys_in_all_groups(
    keys: np.ndarray, group_ids: np.ndarray, mask: np.ndarray
) -> np.ndarray:
    """Return the subset of `mask` whose key occurs in every group that has a row in `mask`."""
    pairs = pd.DataFrame({"key": keys[mask], "group": group_ids[mask]}).drop_duplicates()
    group_counts = np.bincount(pairs["key"], minlength=keys.max() + 1)
    return mask & (group_counts[keys] == pairs["group"].nunique())
