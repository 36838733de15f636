"""The differentiable logit and loss of one class of a model, and their pixel gradients."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gengap.pipeline.common.errors import GengapError
from gengap.pipeline.common.labels import FAKE
from gengap.pipeline.detectors.base import Scorer
from gengap.pipeline.images.decode import DecodedImage
from gengap.pipeline.images.matching_transform import MatchingTransform

MAX_GRADIENT_PIXELS = Scorer.max_gradient_pixels
# torch raises RuntimeError both for non-differentiable code and when memory runs out.
_NOT_DIFFERENTIABLE_MESSAGES = (
    "numpy() on Tensor that requires grad",
    "derivative for",
    "automatic differentiation",
    "used in an in-place operation",
    "modified by an inplace operation",
    "Inference tensors cannot be saved for backward",
)


class NotApplicableError(GengapError):
    """A gradient method does not apply to this model or image. The message gives the reason."""


@dataclass(frozen=True)
class TargetClass:
    """The class `name` of `detector`.

    Tensor methods expect pixels after `matching_transform`; `predict_images` applies it.
    """

    detector: Scorer
    name: str
    matching_transform: MatchingTransform = MatchingTransform()  # noqa: RUF009 (it is frozen)
    threshold: float = 0.0  # the lowest logit that is classified as fake

    @property
    def decision_log_odds(self) -> float:
        """The log odds above which this class is certain to be the prediction."""
        return self._sign * self.threshold if self._class_index is None else 0.0

    def require_gradient(self, height: int = 0, width: int = 0) -> None:
        """Raise NotApplicableError unless the model has a gradient for an input of this size."""
        if not self.detector.has_gradient:
            raise NotApplicableError(
                "This model gives scores but no gradient, which the maps and fooling need."
            )
        _validate_image_size(height, width, self.detector.max_gradient_pixels)

    @property
    def _class_index(self) -> int | None:
        """The index in a multiclass model's classes; None for the binary classes real and fake."""
        is_source_class = self.detector.is_multiclass and self.name in self.detector.classes
        return self.detector.classes.index(self.name) if is_source_class else None

    @property
    def _sign(self) -> int:
        return 1 if self.name == FAKE else -1

    def compute_logit(self, pixels: Tensor) -> Tensor:
        if self._class_index is None:
            return self._sign * self.detector(pixels)
        return self.detector.compute_class_logits(pixels)[:, self._class_index]

    def compute_log_odds(self, pixels: Tensor) -> Tensor:
        """Return the log odds of this class against all others."""
        if (class_index := self._class_index) is None:
            return self.compute_logit(pixels)
        return compute_class_log_odds(self.detector.compute_class_logits(pixels), class_index)

    def compute_loss(self, pixels: Tensor) -> Tensor:
        """Return the cross-entropy: the negative log probability of this class."""
        return F.softplus(-self.compute_log_odds(pixels))

    def score_crops(self, detector: Scorer, crops: Tensor) -> Tensor:
        """Return this class's logit for each crop, from `detector`, a copy of `self.detector`."""
        if self._class_index is None:
            return self._sign * detector.score_crops(crops)
        return detector.classify_crops(crops)[:, self._class_index]

    def predict_images(self, images: Sequence[DecodedImage]) -> tuple[np.ndarray, np.ndarray]:
        """Return this class's log odds as `gengap score` has them, and whether it is predicted.

        All `images` must have the same size.
        """
        batch = np.stack([self.matching_transform(image).pixels for image in images])
        if (class_index := self._class_index) is None:
            logits = self.detector.score_batch(batch)
            is_flagged = logits.astype(float) >= self.threshold
            return self._sign * logits, is_flagged == (self.name == FAKE)
        class_logits = self.detector.classify_batch(batch)
        log_odds = compute_class_log_odds(torch.from_numpy(class_logits), class_index).numpy()
        return log_odds, class_logits.argmax(1) == class_index


def compute_class_log_odds(logits: Tensor, class_index: int) -> Tensor:
    """Return the log odds of one class against all others, from N x classes `logits`."""
    other_logits = torch.cat([logits[:, :class_index], logits[:, class_index + 1 :]], 1)
    return logits[:, class_index] - other_logits.logsumexp(1)


def compute_gradient(function: Callable[[Tensor], Tensor], pixels: Tensor) -> tuple[Tensor, Tensor]:
    """Return `function(pixels)`, one value per image, and its gradient by `pixels` in [0, 1]."""
    _validate_image_size(pixels.shape[2], pixels.shape[3], MAX_GRADIENT_PIXELS)
    pixels = pixels.detach().requires_grad_()
    try:
        with torch.enable_grad():
            values, gradient = function(pixels), None
            if values.requires_grad:
                [gradient] = torch.autograd.grad(values.sum(), pixels, allow_unused=True)
    except RuntimeError as error:
        if any(message in str(error) for message in _NOT_DIFFERENTIABLE_MESSAGES):
            raise NotApplicableError(f"This model gives no gradient: {error}") from error
        raise GengapError(f"Taking the gradient failed: {error}") from error
    if gradient is None:
        raise NotApplicableError(
            "This model gives no gradient: its score is detached from the input pixels."
        )
    return values.detach(), gradient.nan_to_num(0, 0, 0)


def _validate_image_size(height: int, width: int, max_pixels: int) -> None:
    if height * width > max_pixels:
        raise NotApplicableError(
            f"{width} x {height} pixels is over the limit of {max_pixels / 1e6:g} megapixels for a "
            "gradient. Crop the image."
        )
