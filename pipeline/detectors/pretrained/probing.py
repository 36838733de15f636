"""Probe images, on which a model of unknown output is called before it scores real input."""

from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor

from gengap.pipeline.common.errors import AmbiguousInputError, GengapError
from gengap.pipeline.stats.score_scales import AmbiguousScaleError, Scale, infer_scale


def make_probe_images(side: int = 256) -> Tensor:
    """Return four uint8 images: noise, blocks, a ramp and waves.

    They must never change: the digest of a function includes its scores on them.
    """
    index = torch.arange(side * side * 3).view(side, side, 3)
    noise = (index * index // 7 + index * 131) % 251
    blocks = noise.repeat_interleave(4, 0).repeat_interleave(4, 1)[:side, :side]
    ramp = index * 255 // index.numel()
    waves = (index % 97 - 48).abs() * 4 + noise // 16
    return torch.stack([noise, blocks, ramp, waves]).byte().permute(0, 3, 1, 2)


def infer_output_scale(
    model_name: str, probe_outputs: Tensor, compute_outputs: Callable[[Tensor], Tensor]
) -> Scale:
    """Return the scale of a model's outputs, or raise an error that names the option `scale`.

    Args:
        model_name: For the error message.
        probe_outputs: The outputs for `make_probe_images()`, of shape (image_count, output_count).
        compute_outputs: Returns such outputs for other uint8 images. It is called only if
            `probe_outputs` are ambiguous, as logits are when all of them have the same sign.
    """
    with suppress(AmbiguousScaleError):
        return infer_scale(probe_outputs.numpy())
    outputs = [probe_outputs]
    for image in _make_extreme_images().split(1):
        with suppress(GengapError):  # a valid detector may divide by zero on a constant image
            if (output := compute_outputs(image)).isfinite().all():
                outputs.append(output)
    try:
        return infer_scale(torch.cat(outputs).numpy())
    except AmbiguousScaleError as error:
        choices = " or ".join(f'scale = "{scale}"' for scale in error.candidates)
        raise AmbiguousInputError(
            f"The scores of {model_name} on test patterns {error}. Give the option {choices}, as "
            f"in '{model_name}?scale={error.candidates[0]}'."
        ) from error


def _make_extreme_images() -> Tensor:
    """Return dark and bright copies of the probe images, and constant black and white."""
    dark = make_probe_images()[:2] // 4
    black = torch.zeros_like(dark[:1])
    return torch.cat([dark, 255 - dark, black, 255 - black])
