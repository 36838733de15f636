"""PGD attacks on flagged fakes at each budget, and their transfer to other models."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from gengap.pipeline.common import cache
from gengap.pipeline.common.labels import REAL
from gengap.pipeline.config.study import FoolingSettings
from gengap.pipeline.engine import shards
from gengap.pipeline.engine.models import Model
from gengap.pipeline.images import conditions
from gengap.pipeline.images.decode import DecodedImage
from gengap.pipeline.images.image_set import ImageSet, to_uint8
from gengap.pipeline.interpret import attacks
from gengap.pipeline.interpret.pixel_optimization import OptimizationOptions
from gengap.pipeline.interpret.targets import TargetClass
from gengap.pipeline.store.records import FoolingCount, ModelName


class AttackResult(NamedTuple):
    """The fakes that `model` flags, before and after an attack on that model."""

    model: ModelName
    source: str
    budget: int
    before: ImageSet
    after: ImageSet


def run_attacks(
    model: Model, source: str, fakes: ImageSet, settings: FoolingSettings
) -> Iterator[AttackResult]:
    """Yield one result for each budget. Budget 0 is the control: the unmodified images."""
    rounded_fakes = fakes.derive(
        ["8 bits", cache.hash_module_source(__name__)], _round_to_uint8, "Rounding", parallel=False
    )
    if not len(flagged := rounded_fakes[_compute_logits(model, rounded_fakes) >= 0]):
        return
    yield AttackResult(model.name, source, 0, flagged, flagged)
    best = flagged
    for budget in sorted(set(settings.budgets)):
        options = OptimizationOptions(steps=settings.steps, budget=budget)
        cache_key = [model.cache_key, options.model_dump(), cache.hash_module_source(__name__)]
        attack = partial(_attack_images, model, options)
        after = flagged.derive(cache_key, attack, f"Fooling {model.name}", parallel=False)
        # A perturbation found with a smaller budget is also valid for this budget.
        best = ImageSet(
            np.where(
                _compute_logits(model, after) <= _compute_logits(model, best), after.rows, best.rows
            )
        )
        yield AttackResult(model.name, source, budget, flagged, best)


def count_fooled_images(
    target: Model, attack_results: Sequence[AttackResult]
) -> Iterator[FoolingCount]:
    """Count, for each attack, the images that `target` flags before it but not after it."""
    if not attack_results:
        return
    before = ImageSet.concatenate(attack.before for attack in attack_results)
    after = ImageSet.concatenate(attack.after for attack in attack_results)
    # Most images occur in several attacks, so score each distinct image once.
    _, first_indices, inverse_indices = np.unique(
        before.rows["digest"], return_index=True, return_inverse=True
    )
    flags = [
        _compute_logits(target, before[first_indices])[inverse_indices] >= 0,
        _compute_logits(target, after) >= 0,
        _compute_logits(target, conditions.apply_to_set(after, attacks.POST_ATTACK_CONDITION)) >= 0,
    ]
    ends = np.cumsum([len(attack.before) for attack in attack_results])[:-1]
    for attack, (flagged_before, flagged_after, flagged_after_jpeg) in zip(
        attack_results, np.split(np.stack(flags), ends, 1), strict=True
    ):
        counts = (
            int(mask.sum())
            for mask in (
                flagged_before,
                flagged_before & ~flagged_after,
                flagged_before & ~flagged_after_jpeg,
            )
        )
        yield FoolingCount(attack.model, target.name, attack.source, attack.budget, *counts)


def _compute_logits(model: Model, images: ImageSet) -> np.ndarray:
    return shards.compute_logits(model, images)["logit"]


def _round_to_uint8(images: ImageSet) -> Iterator[DecodedImage]:
    return (DecodedImage(to_uint8(pixels)) for pixels in images)


def _attack_images(
    model: Model, options: OptimizationOptions, images: ImageSet
) -> Iterator[DecodedImage]:
    # No early stopping: an attack that stops at the threshold would underestimate transfer.
    target = TargetClass(model.detector, REAL)
    for batch in images.iter_batches(1 << 21):
        for _, perturbed, _ in attacks.attack_batch(target, batch, np.inf, options):
            yield from map(DecodedImage, perturbed)
