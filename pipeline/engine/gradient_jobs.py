"""The jobs that need a model's gradient: mean saliency maps and adversarial attacks."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from gengap.pipeline.common import cache
from gengap.pipeline.common.errors import GengapError, JobError
from gengap.pipeline.common.labels import FAKE
from gengap.pipeline.config.study import FoolingSettings
from gengap.pipeline.data.sources import Source, Sources
from gengap.pipeline.engine import attack_sweeps, model_handles
from gengap.pipeline.engine.model_handles import ModelHandle
from gengap.pipeline.images.image_set import ImageSet
from gengap.pipeline.interpret import saliency
from gengap.pipeline.interpret.targets import NotApplicableError, TargetClass
from gengap.pipeline.runtime import workers
from gengap.pipeline.store.records import FoolingCount, Saliency

_MAX_SALIENCY_PIXELS = 1 << 25  # for each source, which limits the number of large images
Samples = dict[str, ImageSet]


def compute_mean_saliency(
    models: list[ModelHandle], sources: Sources, count: int, failures: list[JobError]
) -> list[Saliency]:
    samples = {name: _sample_test_images(source, count) for name, source in sources.items()}
    samples = {name: s[np.cumsum(s.areas) <= _MAX_SALIENCY_PIXELS] for name, s in samples.items()}
    return (
        _run_for_each_model(
            models, partial(_compute_model_saliency, samples), "Explaining", failures
        )
        if count
        else []
    )


def run_fooling_sweep(
    models: list[ModelHandle],
    sources: Sources,
    settings: FoolingSettings | None,
    failures: list[JobError],
) -> list[FoolingCount]:
    """Attack every model, then score all fooling images with every model."""
    if settings is None:
        return []
    fakes = {
        n: _sample_test_images(s, settings.images)
        for n, s in sources.items()
        if not s.settings.real
    }
    binary_models = [model for model in models if model.spec.has_fake_class]
    attacks = _run_for_each_model(
        binary_models, partial(_attack_model, fakes, settings), "Fooling", failures
    )
    return _run_for_each_model(
        binary_models, partial(_count_fooled_images, attacks), "Judging fooling images", failures
    )


def _run_for_each_model[Row](
    models: list[ModelHandle],
    job: Callable[[ModelHandle], list[Row]],
    label: str,
    failures: list[JobError],
) -> list[Row]:
    """Run `job` for each model and concatenate the rows. Errors are appended to `failures`."""
    jobs = [
        partial(
            model_handles.run_with_thread_limit,
            partial(job, model),
            not model.spec.shares_features,
            model.device,
        )
        for model in models
    ]
    run_in_worker = [
        len(models) > 1 and model_handles.can_use_workers(model.device) for model in models
    ]
    rows = []
    for model, outcome in zip(models, workers.run_jobs(jobs, label, run_in_worker), strict=True):
        if isinstance(outcome, GengapError):
            failures.append(JobError.from_failure(f"{model.name}, in {label.lower()}", outcome))
        else:
            rows += outcome
    return rows


def _compute_model_saliency(samples: Samples, handle: ModelHandle) -> list[Saliency]:
    """Explain the fake logit or, for a model without a fake class, each source's class."""

    def explain(target: str, images: ImageSet) -> cache.Arrays:
        try:
            return saliency.compute_mean_saliency(
                TargetClass(handle.model.detector, target), images
            )
        except NotApplicableError:
            return {}

    classes, rows = handle.spec.options.model_dump().get("classes") or (), []
    for name, images in _iter_model_inputs(samples, handle):
        if handle.spec.has_fake_class or name in classes:
            target = FAKE if handle.spec.has_fake_class else name
            key = cache.compute_digest(
                handle.model.cache_key,
                images.content_digest,
                target,
                cache.hash_module_source(saliency.__name__),
            )
            if maps := cache.get_or_compute("saliency", key, partial(explain, target, images)):
                rows.append(Saliency(handle.name, name, len(images), **maps))
    return rows


def _attack_model(
    fakes: Samples, settings: FoolingSettings, handle: ModelHandle
) -> list[attack_sweeps.AttackResult]:
    try:
        return [
            attack
            for name, images in _iter_model_inputs(fakes, handle)
            for attack in attack_sweeps.run_attacks(handle.model, name, images, settings)
        ]
    except NotApplicableError:
        return []  # it still scores the fooling images of the other models


def _count_fooled_images(
    attacks: list[attack_sweeps.AttackResult], handle: ModelHandle
) -> list[FoolingCount]:
    return list(attack_sweeps.count_fooled_images(handle.model, attacks))


def _iter_model_inputs(samples: Samples, handle: ModelHandle) -> Iterator[tuple[str, ImageSet]]:
    """Yield each source's transformed images that are small enough for a gradient."""
    scorer = handle.model.detector
    if not scorer.has_gradient:
        return
    for name, images in samples.items():
        transformed = handle.transform.apply(images.with_decoding(scorer.decoding))
        if len(small_images := transformed[transformed.areas <= scorer.max_gradient_pixels]):
            yield name, small_images


def _sample_test_images(source: Source, count: int) -> ImageSet:
    """Return up to `count` evenly spaced test images."""
    images = source.raw["test"]
    return images[np.linspace(0, len(images) - 1, min(count, len(images))).astype(int)]
