"""Defaults of the study settings whose best value depends on the images."""

from gengap.pipeline.common import console
from gengap.pipeline.config.study import ALL, AUTO, EACH, Study
from gengap.pipeline.data.sources import Sources
from gengap.pipeline.images.image_set import ImageSet

SMALL_IMAGE_DETECTOR, FULL_SIZE_DETECTOR = "tracer", "scout"
_EXPLAINED_IMAGE_COUNT = 32
_MIN_GENERATORS_TO_POOL = 4
_SLOW_TRAINING_IMAGE_COUNT = 20_000  # above this many small images, one model takes minutes


def resolve_defaults(study: Study, sources: Sources) -> Study:
    """Return `study` with `detectors`, `explain` and `train_on` set where it leaves them open."""
    test_images = ImageSet.concatenate(source.raw["test"] for source in sources.values())
    is_full_size = test_images.is_full_size
    overrides: dict[str, object] = {}
    if not study.detectors:
        overrides["detectors"] = FULL_SIZE_DETECTOR if is_full_size else SMALL_IMAGE_DETECTOR
    if study.explain is None:
        overrides["explain"] = 0 if is_full_size else _EXPLAINED_IMAGE_COUNT
    if AUTO in study.train_on:
        train_on = _choose_train_on(sources, is_full_size)
        overrides["train_on"] = [train_on if entry == AUTO else entry for entry in study.train_on]
    return study.with_overrides(**overrides)


def _choose_train_on(sources: Sources, is_full_size: bool) -> str:
    fakes = [source for source in sources.values() if source.against and source.can_train]
    if len(fakes) < _MIN_GENERATORS_TO_POOL:
        return EACH
    max_train_count = max(
        sum(len(sources[name].raw["train"]) for name in (fake.name, *fake.against))
        for fake in fakes
    )
    if not is_full_size and max_train_count <= _SLOW_TRAINING_IMAGE_COUNT:
        return EACH
    console.print_message(
        f"Training one model on all {len(fakes)} generators, because one model for each would "
        "take minutes. For the matrix, add --train-on each or --train-on leave-one-out."
    )
    return ALL
