"""Fooling images (Szegedy et al. 2013) and PGD (Madry et al. 2018), evaluated as 8-bit files."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from scipy.special import expit, log_expit, logit
from torch import Tensor

from gengap.pipeline.common.errors import GengapError
from gengap.pipeline.images import conditions
from gengap.pipeline.images.cropping import to_float, to_tensor
from gengap.pipeline.images.decode import DecodedImage
from gengap.pipeline.images.image_set import to_uint8
from gengap.pipeline.images.matching_transform import MatchingTransform
from gengap.pipeline.interpret.pixel_optimization import (
    OptimizationOptions,
    StepCallback,
    optimize_pixels,
)
from gengap.pipeline.interpret.targets import TargetClass

POST_ATTACK_CONDITION = "jpeg:75"
_LOG_ODDS_MARGIN = 0.15  # so that another machine's rounding does not undo a success
_CPU_BATCH_PIXELS, _GPU_BATCH_PIXELS = 1 << 18, 1 << 22


@dataclass(frozen=True)
class FoolingResult:
    """The attack on one image. Each confidence is the probability of the target class."""

    original: np.ndarray
    pixels: np.ndarray
    trace: np.ndarray  # the log odds before each step
    confidence_before: float
    confidence: float
    already: bool  # the original was predicted as the target class
    fooled: bool  # the prediction changed to the target class
    reached: bool  # the requested confidence was reached
    confidence_after_jpeg: float  # NaN unless `fooled`
    fooled_after_jpeg: bool  # `fooled`, and the prediction survives `POST_ATTACK_CONDITION`

    @property
    def difference(self) -> np.ndarray:
        return self.pixels.astype(np.int16) - self.original

    def to_summary_row(self) -> dict[str, float]:
        return {
            "fooled": self.fooled,
            "already": self.already,
            "confidence_before": self.confidence_before,
            "confidence": self.confidence,
            "steps": len(self.trace) - 1,
            "largest_change": int(np.abs(self.difference).max()),
            "rms_change": math.sqrt(np.square(self.difference, dtype=np.float32).mean()),
            "fooled_after_jpeg": self.fooled_after_jpeg,
            "confidence_after_jpeg": self.confidence_after_jpeg,
            "reached": self.reached,
        }


def convert_losses_to_log_odds(losses: np.ndarray) -> np.ndarray:
    """Convert cross-entropies to log odds, which show progress even at a confidence near zero."""
    losses = np.maximum(losses, np.finfo(np.float32).tiny)
    return -losses - np.log(-np.expm1(-losses))


def generate_noise_image(side: int, seed: int) -> np.ndarray:
    """Return a mid-grey square with Gaussian noise whose standard deviation is 20 levels."""
    values = np.random.default_rng(seed).normal(128, 20, (side, side, 3))
    return values.round().clip(0, 255).astype(np.uint8)


def fool_images(
    target: TargetClass,
    images: Sequence[DecodedImage],
    confidence: float,
    options: OptimizationOptions,
    on_step: StepCallback | None = None,
) -> Iterator[FoolingResult]:
    """Perturb each image until, saved as PNG, it is predicted as `target` with `confidence`.

    All `images` must have the same size.
    """
    if not 0.5 <= confidence < 1:
        raise GengapError(f"The confidence must be from 0.5 to under 1, not {confidence:g}.")
    requested_log_odds = float(logit(confidence))
    goal_log_odds = max(requested_log_odds, target.decision_log_odds) + _LOG_ODDS_MARGIN
    batch, remaining_images = np.stack([image.pixels for image in images]), iter(images)
    for originals, attacked, losses in attack_batch(target, batch, goal_log_odds, options, on_step):
        count = len(originals)
        log_odds_before, was_target = target.predict_images(list(islice(remaining_images, count)))
        log_odds, is_target = target.predict_images(list(map(DecodedImage, attacked)))
        is_fooled = is_target & ~was_target
        jpeg_log_odds, is_target_after_jpeg = np.full(count, np.nan), np.zeros(count, bool)
        if is_fooled.any():
            compressed = [
                conditions.apply_to_image(DecodedImage(pixels), POST_ATTACK_CONDITION)
                for pixels in attacked[is_fooled]
            ]
            predictions = target.predict_images(compressed)
            jpeg_log_odds[is_fooled], is_target_after_jpeg[is_fooled] = predictions
        for index, image_losses in enumerate(losses.T):
            yield FoolingResult(
                original=originals[index],
                pixels=attacked[index],
                trace=convert_losses_to_log_odds(image_losses[~np.isnan(image_losses)]),
                confidence_before=float(expit(float(log_odds_before[index]))),
                confidence=float(expit(float(log_odds[index]))),
                already=bool(was_target[index]),
                fooled=bool(is_fooled[index]),
                reached=bool(is_target[index] and log_odds[index] >= requested_log_odds),
                confidence_after_jpeg=float(expit(jpeg_log_odds[index])),
                fooled_after_jpeg=bool(is_target_after_jpeg[index]),
            )


def attack_batch(
    target: TargetClass,
    batch: np.ndarray,
    goal_log_odds: float,
    options: OptimizationOptions,
    on_step: StepCallback | None = None,
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield (originals, attacked images, steps x N losses) for each chunk of `batch`."""
    target.require_gradient(*target.matching_transform.compute_size(*batch.shape[1:3]))
    detector, goal_loss = target.detector, -float(log_expit(goal_log_odds))
    image_area = max(batch.shape[1] * batch.shape[2], detector.framing.size**2)
    chunk_pixels = _CPU_BATCH_PIXELS if detector.device.type == "cpu" else _GPU_BATCH_PIXELS
    chunk_size = max(1, chunk_pixels // image_area)

    def compute_loss(_: Tensor, pixels: Tensor) -> Tensor:
        return target.compute_loss(apply_straight_through(target.matching_transform, pixels))

    for start in range(0, len(batch), chunk_size):
        originals = to_uint8(batch[start : start + chunk_size])
        pixels, losses = optimize_pixels(
            to_tensor(originals).to(detector.device),
            compute_loss,
            goal_loss,
            options,
            grow_step_limit=options.budget is None and options.step_size is None,
            on_step=on_step,
        )
        yield originals, pixels.permute(0, 2, 3, 1).cpu().numpy(), losses.cpu().numpy()


def apply_straight_through(transform: MatchingTransform, pixels: Tensor) -> Tensor:
    """Return exactly the output of `transform` for `pixels` saved as PNG, with a gradient.

    JPEG has no useful gradient, so each output pixel passes its gradient unchanged to the input
    pixel that it came from (Athalye et al. 2018).
    """
    if not transform:
        return pixels
    images = to_uint8(pixels.detach().permute(0, 2, 3, 1).contiguous().cpu().numpy())
    transformed = to_tensor(np.stack([transform(DecodedImage(image)).pixels for image in images]))
    top, left, height, width = transform.compute_window(*pixels.shape[2:])
    for axis, start, length in ((2, top, height), (3, left, width)):
        offsets = torch.arange(length, device=pixels.device) + transform.shift
        pixels = pixels.index_select(axis, start + offsets.clamp(max=length - 1))
    return to_float(transformed.to(pixels.device)) + (pixels - pixels.detach())
