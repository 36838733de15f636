"""Preparing a study's sources: load the files, generate the fakes, then match and audit them."""

from collections.abc import Callable, Mapping
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from gengap.pipeline.common import cache, console
from gengap.pipeline.common.errors import GengapError, format_truncated_list, format_unknown_name
from gengap.pipeline.common.labels import SPLITS
from gengap.pipeline.config.discovery import ListingCache
from gengap.pipeline.config.study import CYCLEGAN, TRANSPOSED, SourceSettings, Study
from gengap.pipeline.data import file_sources, study_defaults
from gengap.pipeline.data.sources import Source, Sources, audit_sources, match_sources
from gengap.pipeline.generators import GENERATORS, build_transposed_generator
from gengap.pipeline.generators.base import Generator
from gengap.pipeline.generators.cyclegan import CycleGanOptions
from gengap.pipeline.generators.user_generator import UserGenerator
from gengap.pipeline.images.image_set import ImageSet
from gengap.pipeline.images.matching_transform import MatchingTransform
from gengap.pipeline.interpret.hidden_channel import jobs
from gengap.pipeline.readers.loading import ImageCallback
from gengap.pipeline.runtime import devices, workers
from gengap.pipeline.store.records import Finding


class PreparedStudy(NamedTuple):
    study: Study  # with its defaults resolved
    sources: Sources
    findings: list[Finding]
    treatment: MatchingTransform
    failures: dict[str, GengapError]  # by generated source; these are missing from `sources`

    def require_complete(self) -> PreparedStudy:
        """Return `self`, or raise the first generator's failure."""
        if self.failures:
            name, failure = next(iter(self.failures.items()))
            raise GengapError(f"{name} could not be generated: {failure}")
        return self


def prepare_study(
    study: Study,
    data_directory: Path,
    device: str,
    listings: ListingCache,
    cyclegan_weights: Mapping[str, bytes],
    on_decode: ImageCallback | None = None,
    module_directory: Path = Path(),
) -> PreparedStudy:
    """Load or generate every source of `study`.

    Args:
        cyclegan_weights: Stored weights by source name. They are reused because training on
            another processor would give other fakes.
        on_decode: Called with the full-size images when they are first decoded.
        module_directory: Where the module of a user's generator is looked up.
    """
    generators = {
        name: settings.generator for name, settings in study.sources.items() if settings.generator
    }
    loaded_generators = {
        name: _load_generator(name, study.sources[name], module_directory) for name in generators
    }
    against = {name: study.get_paired_reals(name) for name in study.fake_names}
    sources, findings = file_sources.load_file_sources(
        study, against, data_directory, listings, on_decode
    )
    generation_jobs = [
        _build_generation_job(study, name, generator, sources, device, cyclegan_weights.get(name))
        for name, generator in loaded_generators.items()
    ]
    untrained = [
        name for name in generators if generators[name] == CYCLEGAN and name not in cyclegan_weights
    ]
    if untrained:
        console.print_message(
            f"Training a CycleGAN for {format_truncated_list(untrained, 9)}, unless it is cached."
        )
    trains_in_parallel = len(untrained) > 1 and devices.can_fork_for_device(device)
    run_in_worker = [
        # A user's function cannot be pickled, because its module may have been reloaded since.
        (bool(workers.active_cluster.get()) and not isinstance(generator, UserGenerator))
        or (trains_in_parallel and name in untrained)
        for name, generator in loaded_generators.items()
    ]
    outcomes = workers.run_jobs(generation_jobs, "Generating", run_in_worker, 1)
    failures = {}
    for name, outcome in zip(generators, outcomes, strict=True):
        if isinstance(outcome, GengapError):
            failures[name] = outcome
        else:
            sources[name] = outcome
    sources = {name: sources[name] for name in study.sources if name in sources}
    study = study_defaults.resolve_defaults(study, sources)
    transform = MatchingTransform()
    if study.match:
        transform = match_sources(sources, pooled=study.trains_only_pooled_models)
    return PreparedStudy(study, sources, audit_sources(sources) + findings, transform, failures)


def _load_generator(
    source_name: str, settings: SourceSettings, module_directory: Path
) -> Generator | UserGenerator | None:
    """Return the source's generator, or None for a CycleGAN, which has to be trained first."""
    generator = settings.generator or ""
    if generator == CYCLEGAN:
        return None
    if generator == TRANSPOSED:
        return build_transposed_generator(*settings.kernel_size_and_padding)
    if settings.has_user_generator:
        return UserGenerator(generator, settings.args, module_directory.absolute())
    if generator not in GENERATORS:
        reason = format_unknown_name("generator", generator, [*GENERATORS, CYCLEGAN])
        raise GengapError(f"sources.{source_name}: {reason} Name your own as my_module:function.")
    if (library := GENERATORS[generator].optional_library) and find_spec(library) is None:
        raise GengapError(f'The generator {generator} needs {library}: pip install ".[{library}]".')
    return GENERATORS[generator]


def _build_generation_job(
    study: Study,
    name: str,
    generator: Generator | UserGenerator | None,
    sources: Sources,
    device: str,
    weights: bytes | None,
) -> Callable[[], Source]:
    """Validate the settings of the generated source `name`, and return the job that builds it."""
    settings, limits = study.sources[name], file_sources.get_split_limits(study, name)
    parent = sources[settings.made_from or study.get_paired_reals(name)[0]]
    photos = {
        split: images[: 0 if settings.test_only and split != "test" else limits.get(split)]
        for split, images in (parent.reserved or parent.raw).items()
    }
    if not len(photos["test"]):
        raise GengapError(
            f"{parent.name} reserves no test photo for {name}. Increase its 'reserve'."
        )
    # The inputs identify the source, because the output's last bit differs between processors.
    photo_digests = [photos[split].content_digest for split in SPLITS]
    inputs = [settings.generator_id, study.round_fakes, photo_digests]
    source = Source(
        name,
        settings,
        study.get_paired_reals(name),
        photos,
        f"made from {parent.name}",
        cache.compute_digest(inputs),
        groups=parent.groups,
        fitted_duplicate_groups=parent.fitted_duplicate_groups,
        named_by_path=parent.named_by_path,
    )
    if isinstance(generator, UserGenerator):
        return partial(_run_user_generator, source, generator, study.round_fakes)
    if generator:
        return partial(_run_generator, source, generator, study.round_fakes, device)
    target = sources[settings.to] if settings.to else None
    for domain in filter(None, (parent, target)):
        if not len(domain.raw["train"]):
            raise GengapError(f"sources.{name}: {domain.name} has no train images to learn from.")
    options = settings.model_dump(include=set(CycleGanOptions.model_fields), exclude_none=True)
    job = jobs.CycleGanJob(parent.raw, target.raw if target else None, CycleGanOptions(**options))
    source.identity = cache.compute_digest(inputs, job.cache_key)
    return partial(_run_cyclegan, source, job, device, weights)


def _run_user_generator(source: Source, generator: UserGenerator, rounded: bool) -> Source:
    generate = partial(generator.generate_images, rounded=rounded)
    source = _replace_photos_with_fakes(source, generate, generator.description)
    # Only its output shows whether a user's generator has changed.
    fake_digests = [source.raw[split].content_digest for split in SPLITS]
    source.identity = cache.compute_digest(source.identity, fake_digests)
    return source


def _run_generator(source: Source, generator: Generator, rounded: bool, device: str) -> Source:
    generate = partial(
        generator.generate_images, device=devices.select_device(device), rounded=rounded
    )
    return _replace_photos_with_fakes(source, generate, generator.description)


def _run_cyclegan(
    source: Source, job: jobs.CycleGanJob, device: str, weights: bytes | None
) -> Source:
    if weights:
        source.channel = job.build_record_from_weights(source.name, weights)
    else:
        source.channel = job.train_and_probe(source.name, device)
    target = source.settings.to
    generate = partial(jobs.generate_fakes, source.channel.weights, reconstruct=target is None)
    output = f"drawings in the manner of {target}" if target else "round trip through flat colours"
    return _replace_photos_with_fakes(source, generate, f"A CycleGAN's {output}.")


def _replace_photos_with_fakes(
    source: Source, generate: Callable[..., ImageSet], description: str
) -> Source:
    source.description = description
    source.raw = {
        split: generate(photos, label=f"Generating {source.name} ({split})")
        for split, photos in source.raw.items()
    }
    return source
