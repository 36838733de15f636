"""The stage that `run` and `evaluate` share: evaluate the models and store the results."""

import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from gengap.pipeline.common import console
from gengap.pipeline.common.errors import GengapError, JobError
from gengap.pipeline.config.study import FoolingSettings
from gengap.pipeline.engine import example_images, gradient_jobs, summary
from gengap.pipeline.engine.evaluation import EvaluationPlan, evaluate_models
from gengap.pipeline.engine.model_handles import ModelHandle
from gengap.pipeline.runtime import devices, workers
from gengap.pipeline.store import conflicts, write
from gengap.pipeline.store.records import StudyRecord
from gengap.pipeline.store.results import Results


@dataclass
class Runner:
    """Completes `record` and saves it. `start_time` is a value of `time.perf_counter`."""

    record: StudyRecord
    database_path: Path
    start_time: float
    replace: bool = False
    failures: list[JobError] = field(default_factory=list)

    def check_conflicts(self) -> None:
        """Raise before any training if `record` conflicts with the stored study."""
        if not self.replace:
            conflicts.validate_record(self.database_path, self.record)

    def evaluate_and_store(
        self, plan: EvaluationPlan, saliency_image_count: int, fooling: FoolingSettings | None
    ) -> None:
        """Evaluate `plan` and save the study. Raises JobError after saving if any job failed."""
        for model in plan.models:
            if not model.spec.is_trainable:
                _print_preprocessing(model)
        record, result = self.record, evaluate_models(plan)
        self.failures += [JobError.from_failure(*failure) for failure in result.failures.items()]
        models = [model for model in plan.models if model.name not in result.failures]
        record.models = [model for model in record.models if model.name not in result.failures]
        for model_record in record.models:
            model_record.images_per_second = result.images_per_second.get(model_record.name)
        record.scores, record.class_scores = result.scores, result.class_scores
        record.spectra = result.spectra
        record.saliency = gradient_jobs.compute_mean_saliency(
            models, plan.sources, saliency_image_count, self.failures
        )
        record.fooling = gradient_jobs.run_fooling_sweep(
            models, plan.sources, fooling, self.failures
        )
        if self.failures and self.replace:
            # The stored study may contain the models that failed in this run.
            self.raise_failures("Nothing was replaced. The finished models are cached.")
        if models:
            self._save_study(plan)
        if self.failures:
            self.raise_failures()

    def raise_failures(self, *last_lines: str) -> NoReturn:
        """Raise one JobError that lists every failure and has their tracebacks as its cause."""
        message = "\n".join(["Some jobs failed.", *map(str, self.failures), *last_lines])
        raise JobError(message) from ExceptionGroup("Failed jobs", self.failures)

    def _save_study(self, plan: EvaluationPlan) -> None:
        record, device = self.record, devices.describe_device(devices.select_device(plan.device))
        record.pictures = example_images.collect_example_images(plan.sources, record.scores)
        record.device = "a Dask cluster" if workers.active_cluster.get() else device
        record.seconds = time.perf_counter() - self.start_time
        if self.failures:
            record.inputs = None  # so that the next identical run is not skipped
        write.save_study(self.database_path, record, replace=self.replace)
        if self.failures:
            with Results(self.database_path) as results:
                summary.print_summary(results, record.study)


def _print_preprocessing(model: ModelHandle) -> None:
    # A temporary scorer, not the handle's: an ONNX session does not survive a fork. An error is
    # ignored here because the evaluation reports it.
    outcome = workers.capture_error(lambda: model.spec.build_scorer().preprocessing)
    suffix = "" if isinstance(outcome, GengapError) else f" It reads {outcome}."
    console.print_message(f"{model.name.detector} is taken as already trained.{suffix}")
