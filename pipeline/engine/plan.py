"""Expanding a study's detectors, training sets and seeds into one job for each model."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from gengap.pipeline.common import cache
from gengap.pipeline.common.errors import GengapError
from gengap.pipeline.config.study import ALL, EACH, LEAVE_ONE_OUT, LEAVE_ONE_REAL_OUT, Study
from gengap.pipeline.data.sources import Source, Sources
from gengap.pipeline.detectors.base import LabelledImages, TrainingData
from gengap.pipeline.engine.model_specs import ModelSpec
from gengap.pipeline.images.matching_transform import MatchingTransform
from gengap.pipeline.stats.aggregation import UNKNOWN
from gengap.pipeline.store.records import ModelName, ModelRecord

_MAX_GENERATORS_IN_NAME = (
    10  # with more generators, a pooled model is named `all` or `all-but-KIND`
)


@dataclass(frozen=True, eq=False)
class TrainingJob:
    """One model of a study. A pretrained model has no `training_sources`."""

    name: ModelName
    unsized_spec: ModelSpec  # before the options that depend on image size are resolved
    spec: ModelSpec
    transform: MatchingTransform
    training_sources: list[Source]  # reals first
    seen_fakes: list[str] | None  # None if unknown

    def build_training_data(self) -> TrainingData:
        # The order affects the shuffled batches, so it follows the content and not the names.
        # A multiclass model's order is fixed by its `classes` option.
        sources = self.training_sources
        if not self.spec.is_multiclass:
            sources = sorted(
                sources, key=lambda source: (not source.settings.real, source.identity)
            )

        def label_split(split: str) -> LabelledImages:
            image_sets = [self.transform.apply(source.raw[split]) for source in sources]
            return LabelledImages(image_sets, [not source.settings.real for source in sources])

        return TrainingData(
            label_split("train"), label_split("valid"), self.name.seed, str(self.name)
        )

    def build_record(self, **fit_results: Any) -> ModelRecord:
        options = self.spec.options
        fingerprints = [source.fingerprint for source in self.training_sources]
        return ModelRecord(
            self.name,
            self.spec.method,
            recipe=self.unsized_spec.digest,
            fingerprint=cache.compute_digest(self.spec.digest, fingerprints),
            saw=self.seen_fakes,
            saw_reals=[source.name for source in self.training_sources if source.settings.real]
            or None,
            treatment=self.transform.to_json(),
            options=options.model_dump(),
            own_code=self.spec.user_code_digest,
            threshold=self.spec.threshold,
            framing=options.framing,
            size=options.size,
            classes=getattr(options, "classes", None),
            **fit_results,
        )


class TrainingSet(NamedTuple):
    name: str
    reals: list[str]
    fakes: list[str]


def plan_jobs(
    study: Study,
    specs: dict[str, ModelSpec],
    sources: Sources,
    matching_transform: MatchingTransform,
) -> list[TrainingJob]:
    jobs = []
    for detector, spec in specs.items():
        transform = matching_transform if spec.options.match else MatchingTransform()
        if not spec.is_trainable:
            seen_fakes = spec.trained_on
            name = ModelName(
                detector,
                UNKNOWN if seen_fakes is None else _format_training_set_name(seen_fakes),
                0,
            )
            reals = [transform.apply(sources[real].raw["test"]) for real in study.real_names]
            jobs.append(
                TrainingJob(name, spec, spec.with_input_size(reals), transform, [], seen_fakes)
            )
            continue
        has_only_real_classes = spec.is_multiclass and not study.fake_names
        train_on = study.get_detector(detector).train_on or study.train_on
        for training_set in (
            [_build_class_training_set(sources)]
            if has_only_real_classes
            else _list_training_sets(study, train_on, sources)
        ):
            training_sources = [
                sources[name] for name in (*training_set.reals, *training_set.fakes)
            ]
            sized_spec = spec.with_input_size(
                [transform.apply(source.raw["train"]) for source in training_sources]
            )
            sized_spec = sized_spec.with_classes(training_sources)
            for seed in dict.fromkeys(study.seeds):
                name = ModelName(detector, training_set.name, seed)
                jobs.append(
                    TrainingJob(
                        name, spec, sized_spec, transform, training_sources, training_set.fakes
                    )
                )
    return jobs


def _build_class_training_set(sources: Sources) -> TrainingSet:
    names = [name for name, source in sources.items() if source.can_train]
    if len(names) < 2:
        raise GengapError(
            "A multiclass model needs two or more sources with train and valid images."
        )
    return TrainingSet(_format_training_set_name([]), names, [])


def _format_training_set_name(fakes: list[str]) -> str:
    return "+".join(sorted(fakes)) or "real"


def _list_training_sets(
    study: Study, train_on: list[str | list[str]], sources: Sources
) -> list[TrainingSet]:
    trainable_fakes = [
        fake for fake in study.fake_names if not _explain_untrainable(sources[fake], sources)
    ]
    if not study.fake_names:
        raise GengapError("The study has no fake source to train on.")
    if not trainable_fakes:
        reason = _explain_untrainable(sources[study.fake_names[0]], sources)
        raise GengapError(
            f"There is nothing to train on: {reason}. To draw splits from a test directory, pass "
            "that directory itself; to test stored models, use `gengap evaluate`."
        )
    training_sets: dict[str, TrainingSet] = {}
    for entry in train_on:
        for training_set in _expand_entry(entry, trainable_fakes, sources):
            if training_sets.setdefault(training_set.name, training_set) != training_set:
                raise GengapError(
                    f"Two training sets are both '{training_set.name}'. Rename a source."
                )
    return list(training_sets.values())


def _expand_entry(
    entry: str | list[str], trainable_fakes: list[str], sources: Sources
) -> list[TrainingSet]:
    """Return the training sets that one entry of `train_on` stands for."""

    def build_set(names: list[str], short_name: str = "") -> TrainingSet:
        if not (fakes := sorted(set(names))):
            raise GengapError("train_on contains an empty list; expected at least one source name.")
        if reason := next(
            filter(None, (_explain_untrainable(sources[f], sources) for f in fakes)), None
        ):
            raise GengapError(f"train_on names a source that cannot train: {reason}.")
        reals = {r for fake in fakes for r in sources[fake].against if sources[r].can_train}
        use_short_name = short_name and len(trainable_fakes) > _MAX_GENERATORS_IN_NAME
        return TrainingSet(
            short_name if use_short_name else _format_training_set_name(fakes), sorted(reals), fakes
        )

    def leave_each_kind_out(names: list[str], noun: str) -> dict[str, list[str]]:
        kinds = dict.fromkeys(sources[name].kind for name in names)
        if len(kinds) < 2:
            raise GengapError(f"{entry} needs at least two kinds of {noun} that can train.")
        return {kind: [name for name in names if sources[name].kind != kind] for kind in kinds}

    if entry == EACH:
        return [build_set([fake]) for fake in trainable_fakes]
    if entry == ALL:
        return [build_set(trainable_fakes, ALL)]
    if entry == LEAVE_ONE_OUT:
        return [
            build_set(fakes, f"all-but-{kind}")
            for kind, fakes in leave_each_kind_out(trainable_fakes, "generator").items()
        ]
    if entry == LEAVE_ONE_REAL_OUT:
        full_set = build_set(trainable_fakes)
        return [
            TrainingSet(f"all-but-{kind}", reals, full_set.fakes)
            for kind, reals in leave_each_kind_out(full_set.reals, "real source").items()
        ]
    return [build_set([entry] if isinstance(entry, str) else entry)]


def _explain_untrainable(fake: Source, sources: Sources) -> str | None:
    """Return the reason that no model can train on `fake`, or None if one can."""
    reals = [sources[name] for name in fake.against]
    if fake.can_train and any(real.can_train for real in reals):
        return None
    source = reals[0] if fake.can_train else fake
    reason = f"{source.name} has no {'valid' if len(source.raw['train']) else 'train'} images"
    return (
        f"{reason}, because {source.excluded_count:,} were duplicates of held-out images or shared "
        "their group (deduplicate = false keeps them)"
        if source.excluded_count
        else reason
    )
