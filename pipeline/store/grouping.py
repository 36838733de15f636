"""Splitting selected scores into groups of images. Metrics, curves and image lists share these."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, Literal

import numpy as np

from gengap.pipeline.common.errors import GengapError, format_unknown_name
from gengap.pipeline.stats.pooling import Comparison, RealPool, WeightedSample
from gengap.pipeline.stats.samples import Sample
from gengap.pipeline.store import costs, rates, samples
from gengap.pipeline.store.dimensions import Dimension, load_dimension
from gengap.pipeline.store.results import Results
from gengap.pipeline.store.selection import (
    ModelAssignment,
    ScoreSelection,
    Series,
    iter_detector_series,
    iter_model_series,
)

Level = Literal["model", "detector"]
Average = Literal["pooled", "macro"]  # equal weight for each image, or for each generator
GroupKey = tuple[int, ...]  # an index into the labels of each `by` dimension


@dataclass(frozen=True)
class Grouping:
    """What one row of results stands for."""

    by: tuple[str, ...] = ()
    level: Level = "detector"
    average: Average = "pooled"
    # Keep only the images that every compared detector scored, as a ranking requires.
    common_images: bool = False
    # If False, fakes are compared with all their paired real images, whatever their slice.
    narrow_reals: bool = True


@dataclass(frozen=True)
class Replicate:
    """The scores of one group under one seed."""

    comparisons: list[Comparison]

    @cached_property
    def fakes(self) -> list[WeightedSample]:
        return [part for comparison in self.comparisons for part in comparison.fakes]

    @cached_property
    def reals(self) -> list[WeightedSample]:
        """Each model's scores of each real source once, weighted so that an image counts once."""
        distinct = {
            (part.model, part.source): part.sample
            for comparison in self.comparisons
            for part in comparison.reals.parts
        }
        model_counts = Counter(source for _, source in distinct)
        return [
            WeightedSample(model, source, sample, 1 / model_counts[source])
            for (model, source), sample in distinct.items()
        ]


@dataclass(frozen=True)
class ScoreGroup:
    keys: dict[str, Any]  # detector, model or exposure, condition, and a label per `by` dimension
    replicates: list[Replicate]


def list_conditions(results: Results, selection: ScoreSelection) -> list[str]:
    """Return the selected conditions, or raise GengapError for an unknown one."""
    known = results.list_conditions(selection.study)
    for condition in selection.conditions:
        if condition not in known:
            raise GengapError(format_unknown_name("condition", condition, known))
    return list(selection.conditions) or known


def list_series(results: Results, selection: ScoreSelection, level: Level) -> list[Series]:
    iter_series = iter_model_series if level == "model" else iter_detector_series
    # The models do not depend on the selected conditions, images or threshold.
    models = replace(selection, conditions=(), where=(), operating_point=None)
    return results.get_or_compute(
        ("series", models, level), lambda: list(iter_series(results, models))
    )


def iter_groups(
    results: Results, selection: ScoreSelection, grouping: Grouping
) -> Iterator[ScoreGroup]:
    """Yield the thresholded, weighted scores of each series, condition and `by` value.

    Fakes are compared with the real sources paired with them, narrowed to the same value of each
    `by` dimension that both classes share. Real images without such fakes form their own groups.
    """
    all_series = list_series(results, selection, grouping.level)
    for condition in list_conditions(results, selection):
        slicer = _Slicer(results, selection, condition, grouping)
        for series in all_series:
            if grouping.common_images:
                slicer.restrict_to_common_images(series, all_series)
            replicates = [slicer.build_replicates(assignments) for assignments in series.replicates]
            for key in sorted({key for by_key in replicates for key in by_key}):
                labels = {
                    dimension.name: dimension.labels[index]
                    for dimension, index in zip(slicer.dimensions, key, strict=True)
                }
                yield ScoreGroup(
                    series.keys | {"condition": condition} | labels,
                    [by_key[key] for by_key in replicates if key in by_key],
                )


def get_value_masks(
    results: Results, selection: ScoreSelection
) -> dict[bool, list[tuple[Dimension, np.ndarray]]]:
    """Return the `where` filters of real (True) and fake (False) images, as masks over values.

    A dimension that separates the classes filters only a class that has a requested value, so
    selecting a generator keeps the real images.
    """
    sources = results.list_sources(selection.study)
    masks: dict[bool, list[tuple[Dimension, np.ndarray]]] = {True: [], False: []}
    for name, values in selection.where:
        dimension = load_dimension(results, selection.study, name)
        mask = dimension.match_values(values)
        for is_real, names in sources.groupby("is_real")["source"]:
            indices = [dimension.value_indices[s] for s in names if s in dimension.value_indices]
            if not dimension.separates_classes or any(mask[index].any() for index in indices):
                masks[bool(is_real)].append((dimension, mask))
    return masks


class _Slicer:
    """Thresholds, filters and splits the stored scores of one condition."""

    def __init__(
        self, results: Results, selection: ScoreSelection, condition: str, grouping: Grouping
    ) -> None:
        study = selection.study
        self.dimensions = [load_dimension(results, study, name) for name in grouping.by]
        self._narrow_reals = grouping.narrow_reals
        self._is_macro = grouping.average == "macro"
        only_model = _get_only_model(selection)
        self._scores = samples.load_study_samples(results, study, condition, "test", only_model)
        self._paired_reals = samples.get_paired_reals(results, study)
        self._all_paired_reals = set().union(*self._paired_reals.values())
        self._value_masks = get_value_masks(results, selection)
        self._thresholds = get_thresholds(results, selection)
        self._common_positions: dict[str, np.ndarray] = {}
        self._common_class: str | None = None
        self._slices: dict[tuple[str, str], dict[GroupKey, Sample]] = {}
        self._real_slices: dict[tuple[str, str], dict[GroupKey, Sample]] = {}
        self._pools: dict[tuple, RealPool] = {}

    def restrict_to_common_images(self, series: Series, all_series: Sequence[Series]) -> None:
        """Keep the images scored by every series that is ranked together with `series`."""
        if (ranking_class := _get_ranking_class(series)) == self._common_class:
            return
        scored = [
            positions
            for other in all_series
            if _get_ranking_class(other) == ranking_class
            and (positions := self._get_scored_positions(other))
        ]
        self._common_class, self._slices, self._real_slices, self._pools = ranking_class, {}, {}, {}
        self._common_positions = {
            source: reduce(_intersect, (positions.get(source, _NONE) for positions in scored))
            for source in set().union(*scored)
        }

    def build_replicates(self, assignments: Sequence[ModelAssignment]) -> dict[GroupKey, Replicate]:
        comparisons: dict[GroupKey, list[Comparison]] = {}
        model_counts = Counter(name for assignment in assignments for name in assignment.generators)
        for assignment in assignments:
            fakes_by_key: dict[GroupKey, list[WeightedSample]] = {}
            for source in assignment.generators:
                for key, sample in self._split(assignment.model, source).items():
                    weight = 1 / model_counts[source] / (len(sample) if self._is_macro else 1)
                    margins = self._thresholds[assignment.model].compute_tpr_margins(sample)
                    fakes_by_key.setdefault(key, []).append(
                        WeightedSample(assignment.model, source, sample, weight, margins)
                    )
            for key, fakes in fakes_by_key.items():
                for parts in [[part] for part in fakes] if self._is_macro else [fakes]:
                    reals = self._get_reference_pool(assignment, parts, key)
                    comparisons.setdefault(key, []).append(Comparison(parts, reals))
        reals_by_key: dict[GroupKey, list[WeightedSample]] = {}
        for source, model in {
            pair: None for one in assignments for pair in one.real_models.items()
        }:
            for key, sample in self._split(model, source).items():
                if key not in comparisons:
                    reals_by_key.setdefault(key, []).append(
                        WeightedSample(model, source, sample, 1)
                    )
        for key, parts in reals_by_key.items():
            comparisons[key] = [Comparison([], RealPool(parts))]
        return {key: Replicate(group) for key, group in comparisons.items()}

    def _get_reference_pool(
        self, assignment: ModelAssignment, fakes: Sequence[WeightedSample], key: GroupKey
    ) -> RealPool:
        paired = {real for part in fakes for real in self._paired_reals[part.source]}
        # A real source that no generator is paired with still counts towards an overall FPR.
        is_overall = not self._is_macro and not any(d.separates_classes for d in self.dimensions)
        members = tuple(
            (model, source)
            for source, model in assignment.real_models.items()
            if source in paired or (is_overall and source not in self._all_paired_reals)
        )
        shared_key = self._get_shared_key(key)
        if (members, shared_key) not in self._pools:
            parts = [
                WeightedSample(model, source, sample, 1)
                for model, source in members
                if (sample := self._split_reals(model, source).get(shared_key)) is not None
            ]
            self._pools[members, shared_key] = RealPool(parts)
        return self._pools[members, shared_key]

    def _get_shared_key(self, key: GroupKey) -> GroupKey:
        if not self._narrow_reals:
            return ()
        pairs = zip(self.dimensions, key, strict=True)
        return tuple(index for dimension, index in pairs if not dimension.separates_classes)

    def _split_reals(self, model: str, source: str) -> dict[GroupKey, Sample]:
        """Split by the dimensions that both classes share."""
        if (model, source) not in self._real_slices:
            parts: dict[GroupKey, list[Sample]] = {}
            for key, sample in self._split(model, source).items():
                parts.setdefault(self._get_shared_key(key), []).append(sample)
            self._real_slices[model, source] = {
                key: Sample.concatenate(group) for key, group in parts.items()
            }
        return self._real_slices[model, source]

    def _split(self, model: str, source: str) -> dict[GroupKey, Sample]:
        if (model, source) not in self._slices:
            sample = self._load_filtered_sample(model, source)
            self._slices[model, source] = _split_sample(sample, source, self.dimensions)
        return self._slices[model, source]

    def _load_filtered_sample(self, model: str, source: str) -> Sample:
        sample = self._scores.get(model, {}).get(source)
        if sample is None or model not in self._thresholds:
            return Sample.from_logits([])
        sample = self._thresholds[model].apply_to_samples({source: sample})[source]
        for dimension, mask in self._value_masks[source not in self._paired_reals]:
            sample = sample[mask[dimension.get_value_indices(source, sample.positions)]]
        common = self._common_positions.get(source)
        if common is not None and common is not self._scores[model][source].positions:
            sample = sample[np.isin(sample.positions, common)]
        return sample

    def _get_scored_positions(self, series: Series) -> dict[str, np.ndarray]:
        positions: dict[str, np.ndarray] = {}
        for assignment in (one for replicate in series.replicates for one in replicate):
            models = dict.fromkeys(assignment.generators, assignment.model) | assignment.real_models
            for source, model in models.items():
                if (sample := self._scores.get(model, {}).get(source)) is not None:
                    previous = positions.get(source, sample.positions)
                    positions[source] = _intersect(previous, sample.positions)
        has_fakes = not self._paired_reals or not positions.keys().isdisjoint(self._paired_reals)
        return positions if has_fakes else {}


_NONE = np.empty(0, int)


def _intersect(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first if np.array_equal(first, second) else first[np.isin(first, second)]


def _get_ranking_class(series: Series) -> str:
    """Detectors with unknown training data are ranked with the unseen results of the others."""
    return "seen" if series.keys.get("exposure") == "seen" else "unseen"


def _split_sample(
    sample: Sample, source: str, dimensions: Sequence[Dimension]
) -> dict[GroupKey, Sample]:
    if not len(sample):
        return {}
    source_values = [dimension.value_indices[source] for dimension in dimensions]
    if all(isinstance(index, int) for index in source_values):
        pairs = zip(dimensions, source_values, strict=True)
        return {tuple(int(dimension.value_labels[index]) for dimension, index in pairs): sample}
    shape = [len(dimension.labels) for dimension in dimensions]
    label_indices = [
        dimension.value_labels[dimension.get_value_indices(source, sample.positions)]
        for dimension in dimensions
    ]
    flat_keys = np.ravel_multi_index(label_indices, shape)
    order = np.argsort(flat_keys, kind="stable")
    distinct_keys, starts = np.unique(flat_keys[order], return_index=True)
    return {
        tuple(map(int, np.unravel_index(flat_key, shape))): sample[indices]
        for flat_key, indices in zip(distinct_keys, np.split(order, starts[1:]), strict=True)
    }


def _get_only_model(selection: ScoreSelection) -> str | None:
    return selection.models[0] if len(selection.models) == 1 else None


def get_thresholds(
    results: Results, selection: ScoreSelection
) -> dict[str, rates.DecisionThreshold]:
    """Return each model's threshold. A model without the scores to fit one on is left out."""
    point, only_model = selection.operating_point, _get_only_model(selection)
    if isinstance(point, costs.CostModel):
        return costs.fit_min_cost_thresholds(results, selection.study, point, only_model)
    if isinstance(point, rates.FprTarget):
        return rates.fit_study_thresholds(results, selection.study, point, only_model)
    models = results.list_models(selection.study)
    return {
        model: rates.DecisionThreshold(own_logit if point is None else point)
        for model, own_logit in zip(models["model"], models["threshold"], strict=True)
    }
