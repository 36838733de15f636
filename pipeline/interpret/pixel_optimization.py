"""Gradient descent on 8-bit pixels, for attacks on a classifier or on a CycleGAN."""

import math
from collections.abc import Callable
from functools import partial
from typing import Annotated, NamedTuple

import torch
from pydantic import Field
from torch import Tensor

from gengap.pipeline.common.validation import PositiveInt, Settings
from gengap.pipeline.interpret.targets import compute_gradient

# Maps batch indices and those images' pixels in [0, 1] to one loss per image.
LossFunction = Callable[[Tensor, Tensor], Tensor]
# Receives the step number and the losses of the images that have not reached their goal.
StepCallback = Callable[[int, Tensor], None]

# With `grow_step_limit`, the step size limit doubles at this interval, after a delay.
_GROWTH_DELAY_STEPS = 20
_DOUBLING_INTERVAL_STEPS = 10
_MAX_GROWTH_FACTOR = 16


class OptimizationOptions(Settings):
    """The options of `gengap fool`. `budget` and `step_size` are in 8-bit levels."""

    steps: PositiveInt = 200
    budget: Annotated[int, Field(ge=1, le=255)] | None = None  # an L-infinity bound; selects PGD
    step_size: Annotated[float, Field(gt=0, le=255)] | None = None  # the largest change per step
    pull: float = Field(default=0.001, ge=0, le=1e6)  # adds pull / 2 x the mean squared change


class OptimizationResult(NamedTuple):
    pixels: Tensor  # uint8; for each image, the iterate with the lowest loss
    losses: Tensor  # (steps + 1) x N, starting with the input's; NaN after an image's goal is met


def optimize_pixels(
    images: Tensor,
    compute_loss: LossFunction,
    goal_loss: float | Tensor,
    options: OptimizationOptions,
    *,
    grow_step_limit: bool = False,
    on_step: StepCallback | None = None,
) -> OptimizationResult:
    """Minimise the loss of each of N uint8 `images` until it is at most `goal_loss`.

    The loss is always computed on pixels rounded to 8 bits, so the result survives saving.
    `grow_step_limit` allows larger steps for images that small steps have not brought to the goal.
    """
    device, image_count = images.device, len(images)
    originals, best_images = images.float(), images.clone()
    levels, active_indices = originals.clone(), torch.arange(image_count, device=device)
    goal_losses = torch.as_tensor(goal_loss, device=device).expand(image_count)
    best_losses = torch.full((image_count,), torch.inf, device=device)
    initial_limit = options.step_size or (options.budget / 4 if options.budget else 2.0)
    step_sizes = torch.full((image_count, 1, 1, 1), min(initial_limit, 0.5), device=device)
    loss_history = []
    for step in range(options.steps + 1):
        rounded = levels.round()
        if step < options.steps:
            active_loss = partial(compute_loss, active_indices)
            losses, gradient = compute_gradient(active_loss, rounded / 255)
        else:
            with torch.no_grad():
                losses = compute_loss(active_indices, rounded / 255)
        all_losses = torch.full_like(best_losses, torch.nan)
        loss_history.append(all_losses.index_copy_(0, active_indices, losses))
        if on_step:
            on_step(step, losses)
        if step:
            # Steps grow while the loss falls. Fixed ones would overshoot a model that flags noise.
            has_fallen = (losses <= loss_history[-2][active_indices]).view(-1, 1, 1, 1)
            limit = initial_limit * (_compute_growth_factor(step) if grow_step_limit else 1)
            step_sizes = step_sizes * torch.where(has_fallen, 1.5, 0.5)
            step_sizes = step_sizes.clamp(min(initial_limit, 0.25), limit)
        improved = (losses < best_losses[active_indices]).nonzero()[:, 0]
        improved_indices = active_indices[improved]
        best_losses[improved_indices] = losses[improved]
        # Indexing in the memory order, channels last, copies whole images at once.
        best_images.movedim(1, -1)[improved_indices] = rounded.byte().movedim(1, -1)[improved]
        is_unfinished = losses > goal_losses[active_indices]
        if step == options.steps or not is_unfinished.any():
            break
        if not is_unfinished.all():
            active_indices, originals, levels, gradient, step_sizes = (
                tensor[is_unfinished]
                for tensor in (active_indices, originals, levels, gradient, step_sizes)
            )
        levels = _apply_step(levels, originals, gradient, step_sizes, options).clamp_(0, 255)
    return OptimizationResult(best_images, torch.stack(loss_history))


def _compute_growth_factor(step: int) -> float:
    doublings = max(0, step - _GROWTH_DELAY_STEPS) / _DOUBLING_INTERVAL_STEPS
    return 2 ** min(doublings, math.log2(_MAX_GROWTH_FACTOR))


def _apply_step(
    levels: Tensor,
    originals: Tensor,
    gradient: Tensor,
    step_sizes: Tensor,
    options: OptimizationOptions,
) -> Tensor:
    """Return `levels` after one PGD step, or one L2-penalised step if there is no budget."""
    if budget := options.budget:
        change = levels - step_sizes * gradient.sign() - originals
        return originals + change.clamp_(-budget, budget)
    gradient = gradient / 255 + options.pull * (levels - originals) / levels[0].numel()
    # Normalised, because the gradient magnitudes of two models can differ by a factor of 1,000.
    return levels - step_sizes * gradient / gradient.abs().amax((1, 2, 3), True).clamp(min=1e-30)
