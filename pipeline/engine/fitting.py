"""Fitting a study's models. Each is a separate job, so a failure does not affect the others."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from gengap.pipeline.common import cache, console
from gengap.pipeline.common.errors import GengapError
from gengap.pipeline.detectors.base import Detector, TrainingData, use_seed
from gengap.pipeline.detectors.domain import TrainingDomain
from gengap.pipeline.detectors.linear import LinearDetector
from gengap.pipeline.engine import model_handles
from gengap.pipeline.engine.model_specs import ModelSpec
from gengap.pipeline.engine.models import compute_spec_key, read_clock
from gengap.pipeline.engine.plan import TrainingJob
from gengap.pipeline.runtime import devices, workers
from gengap.pipeline.store.records import ModelRecord

_MAX_LIGHT_PIXELS = 16_000_000  # up to this size, a training set cannot keep several threads busy
_ENTRY_FORMAT = 3  # increment when the arrays that `_fit_model` caches change

FitResult = tuple[ModelRecord, Path]  # the path is the cache entry that holds the weights


def fit_models(
    training_jobs: list[TrainingJob], device: str
) -> Iterator[tuple[TrainingJob, FitResult | GengapError]]:
    """Fit light models in parallel, one thread each, then heavy models one at a time."""
    light = [model for model in training_jobs if _is_light(model)]
    heavy = [model for model in training_jobs if model not in light]
    finished_count = 0
    for models in (light, heavy):
        keys, jobs = [], []
        for model in models:
            data = model.build_training_data()
            keys.append(_compute_cache_key(model.spec, data, device))
            fit = partial(_fit_model, model.spec, data, keys[-1], device)
            jobs.append(partial(model_handles.run_with_thread_limit, fit, models is light, device))
        in_parallel = models is light and len(models) > 1 and model_handles.can_use_workers(device)
        run_in_worker = [
            bool(workers.active_cluster.get())
            or (in_parallel and _benefits_from_worker(model, key))
            for model, key in zip(models, keys, strict=True)
        ]
        outcomes = workers.run_jobs(jobs, "Training", run_in_worker, extra_workers=1)
        for model, key, outcome in zip(models, keys, outcomes, strict=True):
            finished_count += 1
            if isinstance(outcome, GengapError):
                console.print_message(
                    f"[{finished_count}/{len(training_jobs)}] {model.name}: failed"
                )
                yield model, outcome
                continue
            metadata = cache.decode_json(outcome["metadata"])
            console.print_message(
                f"[{finished_count}/{len(training_jobs)}] {model.name}: {outcome['seconds']:.1f} s"
            )
            for warning in metadata.pop("warnings", []):
                console.print_message(f"{model.name}: {warning}", "yellow")
            record = model.build_record(
                weights=outcome["weights"].tobytes(),
                domain=outcome["domain"].tobytes() or None,
                **metadata,
            )
            yield model, (record, cache.get_entry_path("models", key))


def _fit_model(spec: ModelSpec, data: TrainingData, key: str, device: str) -> cache.Arrays:
    def train() -> cache.Arrays:
        with use_seed(data.seed), cache.reserve_checkpoint_path(key) as checkpoint:
            detector = spec.build_untrained_detector().to(devices.select_device(device))
            fit_start = read_clock(detector)
            metadata = vars(detector.fit(replace(data, checkpoint_path=checkpoint)))
        metadata["train_seconds"] = (
            read_clock(detector) - fit_start + metadata.pop("earlier_seconds")
        )
        return {
            "weights": np.frombuffer(detector.serialize_weights(), np.uint8),
            "domain": np.frombuffer(_fit_domain(detector, data), np.uint8),
            "metadata": cache.encode_json(metadata | {"ring_weights": detector.get_ring_weights()}),
        }

    start_time = time.perf_counter()
    return cache.get_or_compute("models", key, train) | {
        "seconds": np.array(time.perf_counter() - start_time)
    }


def _fit_domain(detector: Detector, data: TrainingData) -> bytes:
    """Return the serialised training domain; empty if the detector has no content features.

    The validation images are used, because fitting has already cached their features.
    """
    features = detector.extract_content_features(data.valid.images)
    domain = None if features is None else TrainingDomain.fit(features)
    return domain.to_bytes() if domain else b""


def _compute_cache_key(spec: ModelSpec, data: TrainingData, device: str) -> str:
    image_digests = [
        [images.content_digest for images in part.sources] for part in (data.train, data.valid)
    ]
    spec_key = compute_spec_key(spec, devices.select_device(device))
    return cache.compute_digest(
        _ENTRY_FORMAT, spec_key, data.seed, data.train.source_is_fake, image_digests
    )


def _is_light(model: TrainingJob) -> bool:
    """Return whether `model` trains on one thread.

    This must not depend on other jobs, because the thread count changes floating-point results.
    """
    spec, min_area = model.spec, (model.spec.options.size or 0) ** 2
    pixel_count = sum(
        np.maximum(source.raw["train"].areas, min_area).sum() for source in model.training_sources
    )
    return pixel_count <= _MAX_LIGHT_PIXELS and not (spec.runs_user_code or spec.shares_features)


def _benefits_from_worker(model: TrainingJob, key: str) -> bool:
    """False for cached models, and linear ones, which fit faster than a worker can start."""
    is_linear = issubclass(model.spec.scorer_class, LinearDetector)
    return not is_linear and not cache.get_entry_path("models", key).exists()
