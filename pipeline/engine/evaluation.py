"""Evaluating models on sources: splitting the images into shards and merging the results."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from operator import add

import numpy as np

from gengap.pipeline.common.errors import GengapError
from gengap.pipeline.data.sources import Source, Sources
from gengap.pipeline.engine import model_handles, shards
from gengap.pipeline.engine.model_handles import ModelHandle
from gengap.pipeline.engine.shards import TEST, UNUSED, VALID, Shard, ShardResult
from gengap.pipeline.images.conditions import CLEAN, MATCHED
from gengap.pipeline.images.cropping import choose_crop_size
from gengap.pipeline.images.spectra import SpectrumSums
from gengap.pipeline.runtime import devices, workers
from gengap.pipeline.store.records import ModelName, Scores, Spectrum

_SHARD_IMAGES = 1024
_MAX_SHARDS_IN_MEMORY = 8


@dataclass(frozen=True)
class EvaluationPlan:
    """The models to evaluate, and the sources and conditions to evaluate them on."""

    sources: Sources
    conditions: list[str]
    models: list[ModelHandle]
    models_have_transforms: bool  # see Shard
    device: str
    training_sources: Mapping[ModelName, list[Source]] = field(default_factory=dict)
    stored_spectrum_sizes: Mapping[str, int] = field(default_factory=dict)


@dataclass
class EvaluationResult:
    scores: list[Scores] = field(default_factory=list)
    class_scores: list[Scores] = field(default_factory=list)
    spectra: list[Spectrum] = field(default_factory=list)
    images_per_second: dict[ModelName, float] = field(default_factory=dict)
    failures: dict[ModelName, GengapError] = field(default_factory=dict)


def list_source_conditions(source: Source, conditions: list[str]) -> list[str]:
    alterations = [name for name in conditions if name not in (CLEAN, MATCHED)]
    return [CLEAN, MATCHED, *alterations] if source.matching_transform else [CLEAN, *alterations]


def evaluate_models(plan: EvaluationPlan) -> EvaluationResult:
    source_shards = [
        (name, *part)
        for name in plan.sources
        for part in _split_into_shards(plan, plan.sources[name])
    ]
    outcomes = _evaluate_shards([shard for _, _, shard in source_shards], plan.device)
    merger = _ResultMerger()
    for (source, positions, shard), outcome in zip(source_shards, outcomes, strict=True):
        shard_results = _retry_each_model(shard) if isinstance(outcome, GengapError) else [outcome]
        for shard_result in shard_results:
            merger.add(source, positions, shard, shard_result)
    return merger.merge()


def _evaluate_shards(all_shards: list[Shard], device: str) -> Iterator[ShardResult | GengapError]:
    use_workers = model_handles.can_use_workers(device)
    if not use_workers and devices.is_accelerator(device):
        # A GPU rules out forked workers. Threads decode the next shards while one shard is scored.
        jobs = [partial(shards.evaluate_shard, replace(s, prefetch=True)) for s in all_shards]
        thread_count = min(workers.get_thread_count() + 1, _MAX_SHARDS_IN_MEMORY)
        return workers.run_jobs_in_threads(jobs, "Testing", thread_count)
    jobs = [partial(shards.evaluate_shard, shard) for shard in all_shards]
    return workers.run_jobs(jobs, "Testing", [use_workers and len(jobs) > 1] * len(jobs))


def _split_into_shards(plan: EvaluationPlan, source: Source) -> Iterator[tuple[np.ndarray, Shard]]:
    """Yield each shard with the positions of its images in `source`."""
    roles = [_assign_roles(source, plan.training_sources.get(model.name)) for model in plan.models]
    in_spectra = np.arange(len(source.scorable_images)) < len(source.raw["test"])
    used_positions = np.flatnonzero(np.any([in_spectra, *roles], 0))
    # Images that were loaded together share cache entries, so keep them in one shard.
    used_positions = used_positions[
        np.argsort(source.scorable_images.rows["shard"][used_positions], kind="stable")
    ]
    conditions, size = (
        list_source_conditions(source, plan.conditions),
        _choose_spectrum_size(plan, source),
    )
    for part in source.scorable_images[used_positions].split_indices(_SHARD_IMAGES):
        positions = used_positions[part]
        shard = Shard(
            source.scorable_images[positions],
            [(model, role[positions]) for model, role in zip(plan.models, roles, strict=True)],
            conditions,
            source.matching_transform,
            plan.models_have_transforms,
            in_spectra[positions],
            size,
            plan.device,
        )
        yield positions, shard


def _assign_roles(source: Source, training_sources: list[Source] | None) -> np.ndarray:
    """Return UNUSED, TEST or VALID for each image of `source`, for one model.

    If the model did not train on `source`, every image that shares no duplicate group with the
    training set is a test image.
    """
    roles = np.full(len(source.scorable_images), UNUSED, np.int8)
    roles[source.get_positions("test")], roles[source.get_positions("valid")] = TEST, VALID
    if (
        training_sources
        and source.duplicate_groups is not None
        and source.name not in (s.name for s in training_sources)
    ):
        training_groups = np.concatenate(
            [other.fitted_duplicate_groups for other in training_sources]
        )
        roles[~np.isin(source.duplicate_groups, training_groups)] = TEST
    return roles


def _choose_spectrum_size(plan: EvaluationPlan, source: Source) -> int:
    """Use one size for a fake source and its reals, so that their spectra can be subtracted."""
    fakes = [source] if source.against else plan.sources.values()
    reals = next((f.against for f in fakes if f is source or source.name in f.against), None)
    if reals and reals[0] not in plan.sources:
        return plan.stored_spectrum_sizes[reals[0]]
    references = [plan.sources[name] for name in reals or [source.name]]
    return choose_crop_size(
        [s.matching_transform.apply(s.raw["test"]) for s in references], shards.SPECTRUM_SIZE
    )


def _retry_each_model(shard: Shard) -> Iterator[ShardResult]:
    """Retry a failed shard with one model at a time, to find the one that kills its worker."""
    single_model_shards = [
        replace(shard, roles=[role], in_spectra=np.zeros_like(shard.in_spectra))
        for role in shard.roles
    ]
    jobs = [
        partial(shards.evaluate_shard, part)
        for part in (replace(shard, roles=[]), *single_model_shards)
    ]
    spectra_outcome, *model_outcomes = workers.run_jobs(
        jobs, "Testing", [model_handles.can_use_workers(shard.device)] * len(jobs)
    )
    yield workers.unwrap_outcome(spectra_outcome)
    for (model, _), outcome in zip(shard.roles, model_outcomes, strict=True):
        yield (
            ShardResult(failures={model.name: outcome})
            if isinstance(outcome, GengapError)
            else outcome
        )


class _ResultMerger:
    def __init__(self) -> None:
        self._scores: dict[tuple, list[tuple[np.ndarray, np.ndarray]]] = defaultdict(list)
        self._spectra: dict[tuple[str, str], list[SpectrumSums]] = defaultdict(list)
        self._failures: dict[ModelName, GengapError] = {}

    def add(
        self, source: str, positions: np.ndarray, shard: Shard, shard_result: ShardResult
    ) -> None:
        roles = {model.name: model_roles for model, model_roles in shard.roles}
        for is_multiclass, scores_by_key in (
            (False, shard_result.scores),
            (True, shard_result.class_scores),
        ):
            for (model, condition), rows in scores_by_key.items():
                scored_mask = shards.get_scored_mask(roles[model], condition)
                for split, role in (("test", TEST), ("valid", VALID)):
                    if (in_split := roles[model][scored_mask] == role).any():
                        key = is_multiclass, model, source, condition, split
                        self._scores[key].append((positions[scored_mask][in_split], rows[in_split]))
        for condition, sums in shard_result.spectra.items():
            self._spectra[source, condition].append(sums)
        self._failures |= shard_result.failures

    def merge(self) -> EvaluationResult:
        result = EvaluationResult(failures=self._failures)
        timings: dict[ModelName, list[np.ndarray]] = defaultdict(list)
        for (is_multiclass, model, *cell), parts in self._scores.items():
            if model not in self._failures:
                positions, rows = map(np.concatenate, zip(*parts, strict=True))
                order = np.argsort(positions)
                scores = Scores._make([model, *cell, positions[order], rows["logit"][order]])
                (result.class_scores if is_multiclass else result.scores).append(scores)
                timings[model].append(rows["seconds"])
        for model, seconds in timings.items():
            result.images_per_second[model] = float(1 / np.concatenate(seconds).mean(dtype=float))
        for (source, condition), shard_sums in self._spectra.items():
            totals = reduce(add, shard_sums)
            result.spectra.append(Spectrum(source, condition, totals.n, **totals.summarize()))
        return result
