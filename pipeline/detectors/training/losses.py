"""Class-balanced training objectives: every class has the same total weight."""

from typing import Protocol

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gengap.pipeline.detectors.base import LabelledImages
from gengap.pipeline.stats import metrics


class Objective(Protocol):
    """The loss and metrics of one split."""

    def compute_loss(self, logits: Tensor, indices: Tensor) -> Tensor:
        """Return the mean loss of the images at `indices`."""

    def to_image_logits(self, logits: Tensor) -> Tensor:
        """Reduce a training step's output to one entry for each image."""

    def compute_metrics(self, logits: np.ndarray) -> dict[str, float]:
        """Return one point of the training curves, from the logits of all images."""


class BinaryCrossEntropyObjective:
    """Real against fake. Logits are N, or networks x N for a separate loss per network."""

    def __init__(self, labelled: LabelledImages, smoothing: float, device: torch.device) -> None:
        self._is_fake = labelled.is_fake
        targets = self._is_fake * (1 - smoothing) + smoothing / 2
        weights = metrics.compute_class_weights(self._is_fake)
        self._targets = torch.from_numpy(targets).float().to(device)
        self._weights = torch.from_numpy(weights).float().to(device)

    def compute_loss(self, logits: Tensor, indices: Tensor) -> Tensor:
        targets = self._targets[indices].expand_as(logits)
        return F.binary_cross_entropy_with_logits(logits, targets, self._weights[indices])

    def to_image_logits(self, logits: Tensor) -> Tensor:
        return torch.atleast_2d(logits).sum(0)

    def compute_metrics(self, logits: np.ndarray) -> dict[str, float]:
        return metrics.compute_epoch_metrics(logits, self._is_fake)


class SourceCrossEntropyObjective:
    """Cross-entropy with one class for each source. Logits are N x sources."""

    def __init__(self, labelled: LabelledImages, smoothing: float, device: torch.device) -> None:
        self._classes, self._smoothing = labelled.source_indices, smoothing
        weights = metrics.compute_class_weights(self._classes)
        self._targets = torch.from_numpy(self._classes).to(device)
        self._weights = torch.from_numpy(weights).float().to(device)

    def compute_loss(self, logits: Tensor, indices: Tensor) -> Tensor:
        losses = F.cross_entropy(
            logits, self._targets[indices], reduction="none", label_smoothing=self._smoothing
        )
        return (losses * self._weights[indices]).mean()

    def to_image_logits(self, logits: Tensor) -> Tensor:
        return logits

    def compute_metrics(self, logits: np.ndarray) -> dict[str, float]:
        return metrics.compute_multiclass_epoch_metrics(logits, self._classes)
