"""Base classes of pretrained networks: preprocessing, the network, then the output mapping."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from gengap.pipeline.detectors.base import (
    Cropper,
    DetectorOptions,
    Scorer,
    ScorerOutput,
    to_finite_array,
)
from gengap.pipeline.detectors.pretrained.outputs import OutputMapping, OutputOptions
from gengap.pipeline.detectors.pretrained.preprocessing import (
    FramingMode,
    Preprocessing,
    PreprocessingOptions,
)
from gengap.pipeline.images.cropping import to_tensor
from gengap.pipeline.images.decode import STORED
from gengap.pipeline.images.image_set import ImageSet


class PretrainedOptions(DetectorOptions):
    framing: None = None  # type: ignore[assignment]
    trained_on: list[str] | None = None  # the study's fake sources that the model was trained on


class NetworkOptions(PreprocessingOptions, PretrainedOptions):
    framing: FramingMode | None = None  # type: ignore[assignment]


class ClassifierOptions(OutputOptions, NetworkOptions):
    pass


class PretrainedNetwork(Scorer):
    """A network whose first output is the logit of fake."""

    decoding = STORED  # unless `framing` has a decoding of its own

    def __init__(self, framing: Cropper, network: Callable[[Tensor], Tensor]) -> None:
        super().__init__(framing)
        self.network = network
        self.decoding = getattr(framing, "decoding", self.decoding)
        if isinstance(framing, Preprocessing) and framing.mode == "whole":
            self.max_gradient_pixels = 2_500_000  # activations take about 1 KB for each pixel

    @property
    def preprocessing(self) -> str:
        return str(self.framing)

    def score_crops(self, crops: Tensor) -> Tensor:
        return self.network(crops)[:, 0]

    def score_images(
        self, images: ImageSet, advance: Callable[[int], None] | None = None
    ) -> np.ndarray:
        """Batch after preprocessing, so that images of different sizes share a forward pass."""
        logits: list[np.ndarray] = []
        pending: list[Tensor] = []

        def score_pending() -> None:
            crops = torch.cat(pending) if len(pending) > 1 else pending[0]
            logits.append(to_finite_array(self._compute_mean_logits(crops)))
            pending.clear()
            if advance:
                advance(len(crops))

        self.eval()
        with torch.no_grad():
            for batch in images.iter_batches():
                for pixels in self._split_batch(to_tensor(batch).to(self.device)):
                    crops = self.framing.extract_crops(pixels)
                    if pending and crops.shape[1:] != pending[0].shape[1:]:
                        score_pending()
                    pending.append(crops)
                    if sum(map(torch.numel, pending)) >= 3 * self._pixels_per_pass:
                        score_pending()
            if pending:
                score_pending()
        return np.concatenate(logits) if logits else np.empty(0, np.float32)

    def forward(self, pixels: Tensor) -> Tensor:
        crops = map(self.framing.extract_crops, self._split_batch(pixels))
        return torch.cat(list(map(self._compute_mean_logits, crops)))

    def preprocess_batch(self, batch: np.ndarray) -> Tensor:
        return self.framing.extract_crops(to_tensor(batch).to(self.device))

    def _compute_output(self, inputs: Tensor) -> ScorerOutput:
        batches = inputs.split(max(1, 3 * self._pixels_per_pass // inputs[0].numel()))
        logits = torch.cat(list(map(self._compute_mean_logits, batches)))
        return ScorerOutput(to_finite_array(logits))

    @property
    def _pixels_per_pass(self) -> int:
        return 1 << (18 if self.device.type == "cpu" else 22)

    def _split_batch(self, pixels: Tensor) -> Sequence[Tensor]:
        """Split by the input size: small images take many times the memory once upscaled."""
        side = self.framing.size
        if isinstance(self.framing, Preprocessing) and self.framing.shrinks_crops:
            side = min(side, max(pixels.shape[2:]))
        return pixels.split(max(1, self._pixels_per_pass // side**2))

    def _compute_mean_logits(self, crops: Tensor) -> Tensor:
        return self.score_crops(crops.flatten(0, 1)).reshape(len(crops), -1).mean(1)


class PretrainedClassifier(PretrainedNetwork):
    """A network with one output for each label."""

    def __init__(
        self,
        framing: Cropper,
        network: Callable[[Tensor], Tensor],
        labels: Sequence[str],
        options: OutputOptions,
    ) -> None:
        super().__init__(framing, network)
        self.labels, self.output_mapping = labels, OutputMapping.from_options(options, labels)

    @property
    def preprocessing(self) -> str:
        return f"{self.framing}; {self.output_mapping.describe(self.labels)}"

    def score_crops(self, crops: Tensor) -> Tensor:
        return self.output_mapping(self.network(crops))
