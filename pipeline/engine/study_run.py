"""The first stages of `run`: prepare the sources, plan the models and fit them."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np

from gengap.pipeline.common import console
from gengap.pipeline.common.errors import GengapError, JobError, StudyConflictError, pluralize
from gengap.pipeline.config.discovery import ListingCache
from gengap.pipeline.config.study import Study
from gengap.pipeline.data import preparation, sources
from gengap.pipeline.data.sources import Sources
from gengap.pipeline.engine import fitting, model_handles, plan, shards
from gengap.pipeline.engine.evaluation import EvaluationPlan
from gengap.pipeline.engine.model_handles import ModelHandle
from gengap.pipeline.engine.model_specs import ModelSpec, resolve_specs
from gengap.pipeline.engine.models import get_model_name
from gengap.pipeline.engine.plan import TrainingJob
from gengap.pipeline.engine.runner import Runner
from gengap.pipeline.images.conditions import MATCHED
from gengap.pipeline.images.image_set import ImageSet
from gengap.pipeline.images.matching_transform import MatchingTransform
from gengap.pipeline.readers.loading import ImageCallback
from gengap.pipeline.runtime import devices, workers
from gengap.pipeline.store import probes
from gengap.pipeline.store.records import ModelName
from gengap.pipeline.store.results import Results


@dataclass
class StudyRun:
    runner: Runner
    device: str

    @model_handles.release_models_on_exit()
    def run(
        self, study: Study, module_directory: Path, data_directory: Path, listings: ListingCache
    ) -> None:
        runner, record = self.runner, self.runner.record
        devices.select_device(self.device)  # validate the name before any work
        specs = resolve_specs(study, module_directory)
        cyclegans, has_training_images = self._load_stored_state()
        needs_training = (
            has_training_images or not specs or any(spec.is_trainable for spec in specs.values())
        )
        study, on_load = (study, None) if needs_training else self._make_test_only(study, specs)
        prepared = preparation.prepare_study(
            study, data_directory, self.device, listings, cyclegans, on_load, module_directory
        )
        study, study_sources = prepared.study, prepared.sources
        runner.failures += [
            JobError.from_failure(f"{name} could not be generated", error)
            for name, error in prepared.failures.items()
        ]
        sources.print_sources(study_sources, prepared.findings)
        transform = prepared.treatment if needs_training else MatchingTransform()
        try:
            remaining_study = study.drop_fakes(prepared.failures)
            jobs = plan.plan_jobs(
                remaining_study,
                specs or resolve_specs(study, module_directory),
                study_sources,
                transform,
            )
        except GengapError as error:
            if runner.failures:  # a failed generator may be why there is nothing to train on
                runner.raise_failures(str(error))
            raise
        record.settings, record.findings = {"study": study.model_dump()}, prepared.findings
        record.sources = [source.to_record() for source in study_sources.values()]
        record.channels = [source.channel for source in study_sources.values() if source.channel]
        record.models = [model.build_record() for model in jobs]
        runner.check_conflicts()
        _print_padding_counts(jobs, study_sources)
        models = self._fit_models(jobs, self._load_weights_to_keep(jobs, study_sources, study))
        training_sources = {model.name: model.training_sources for model in jobs}
        evaluation_plan = EvaluationPlan(
            study_sources, study.conditions, models, needs_training, self.device, training_sources
        )
        runner.evaluate_and_store(evaluation_plan, study.explain or 0, study.fooling)

    def _load_stored_state(self) -> tuple[dict[str, bytes], bool]:
        """Return the stored study's CycleGAN weights, and whether it has training images."""
        if self.runner.replace or not self.runner.database_path.exists():
            return {}, False
        with Results(self.runner.database_path) as results:
            name = self.runner.record.study
            has_training_images = bool(results.list_sources(name)["n_train"].any())
            return probes.load_cyclegan_weights(results, name), has_training_images

    def _make_test_only(
        self, study: Study, specs: dict[str, ModelSpec]
    ) -> tuple[Study, ImageCallback | None]:
        """Return the test-only study, and a callback that scores images as they are loaded."""
        can_score_in_workers = workers.active_cluster.get() or devices.can_fork_for_device(
            self.device
        )
        scorer = (
            _LoadTimeScorer(specs, study.conditions, self.device) if can_score_in_workers else None
        )
        return study.to_test_only(), scorer

    def _fit_models(
        self, jobs: list[TrainingJob], stored_weights: dict[ModelName, bytes]
    ) -> list[ModelHandle]:
        """Fit the models without `stored_weights`, and return a handle for each usable model."""
        weights = {name: model_handles.cache_weights(blob) for name, blob in stored_weights.items()}
        weights |= {model.name: None for model in jobs if not model.spec.is_trainable}
        records = {
            model.name: model.build_record() for model in jobs if not model.spec.is_trainable
        }
        unfitted_jobs = [model for model in jobs if model.name not in weights]
        for model, outcome in fitting.fit_models(unfitted_jobs, self.device):
            if isinstance(outcome, GengapError):
                self.runner.failures.append(JobError.from_failure(model.name, outcome))
            else:
                records[model.name], weights[model.name] = outcome
        self.runner.record.models = [records[m.name] for m in jobs if m.name in records]
        return [
            ModelHandle(model.name, model.spec, weights[model.name], model.transform, self.device)
            for model in jobs
            if model.name in weights
        ]

    def _load_weights_to_keep(
        self, jobs: list[TrainingJob], study_sources: Sources, study: Study
    ) -> dict[ModelName, bytes]:
        """Load the weights of stored models that have scores which this run does not recompute.

        Refitting such a model could give different weights, and its old and new scores would then
        come from two different models.
        """
        if self.runner.replace or not self.runner.database_path.exists():
            return {}
        recomputed_cells = set(product(study_sources, [MATCHED, *study.conditions]))
        trainable_names, stored_weights = (
            {model.name for model in jobs if model.spec.is_trainable},
            {},
        )
        with Results(self.runner.database_path) as results:
            scored = results.list_scored_sources(self.runner.record.study)[
                ["model", "source", "condition"]
            ]
            partly_recomputed = {
                m
                for m, *cell in scored.itertuples(index=False)
                if tuple(cell) not in recomputed_cells
            }
            for _, row in results.list_models(self.runner.record.study).iterrows():
                if (
                    row["model"] in partly_recomputed
                    and (name := get_model_name(row)) in trainable_names
                ):
                    if not (weights := results.load_weights(row)):
                        raise StudyConflictError(
                            f"{row['model']} is stored without weights, and with results that this "
                            "run would not recompute. Use --name NEW, or --replace."
                        )
                    stored_weights[name] = weights
        return stored_weights


@dataclass(frozen=True)
class _LoadTimeScorer:
    """Scores images with pretrained models while they are loaded, which saves a second decode."""

    specs: dict[str, ModelSpec]
    conditions: list[str]
    device: str

    def __call__(self, images: ImageSet) -> None:
        models = []
        for name, unsized_spec in self.specs.items():
            spec = unsized_spec.with_input_size([images])
            # The digest as token: a worker loads each model once for all its batches.
            models.append(
                ModelHandle(
                    ModelName(name, "", 0),
                    spec,
                    None,
                    MatchingTransform(),
                    self.device,
                    spec.digest,
                )
            )
        shards.score_ahead(models, self.conditions, images)


def _print_padding_counts(jobs: list[TrainingJob], study_sources: Sources) -> None:
    test_images = ImageSet.concatenate(source.raw["test"] for source in study_sources.values())
    for detector, model in {model.name.detector: model for model in jobs}.items():
        options = model.spec.options
        padded_count = int(
            np.sum(model.transform.apply(test_images).short_sides < (options.size or 0))
        )
        if options.framing == "crop" and padded_count:
            count = pluralize(padded_count, "test image")
            console.print_message(f"{detector} pads {count} up to {options.size} pixels.")
