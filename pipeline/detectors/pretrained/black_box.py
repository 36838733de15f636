"""A detector that is any callable from a PIL image to a score."""

from collections.abc import Callable
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from gengap.pipeline.common.errors import GengapError
from gengap.pipeline.detectors.base import Scorer
from gengap.pipeline.detectors.pretrained.outputs import (
    OutputMapping,
    OutputOptions,
    make_numbered_labels,
)
from gengap.pipeline.detectors.pretrained.preprocessing import Preprocessing, to_pil_images
from gengap.pipeline.images.decode import STORED, Decoding

ScoreFunction = Callable[[Image.Image], Any]


class BlackBoxScorer(Scorer):
    has_gradient = False

    def __init__(
        self, function: ScoreFunction, options: OutputOptions, decoding: Decoding | None = None
    ) -> None:
        super().__init__(Preprocessing("whole"))
        self._function = function
        self.decoding = decoding or STORED
        self.output_mapping = OutputMapping.from_options(options, make_numbered_labels(1))

    @property
    def preprocessing(self) -> str:
        outputs = self.output_mapping.describe(make_numbered_labels(1))
        return f"the whole image, passed to its own code; {outputs}"

    def forward(self, pixels: Tensor) -> Tensor:
        return self.output_mapping(call_function(self._function, pixels)).float()


def call_function(function: ScoreFunction, pixels: Tensor) -> Tensor:
    """Return N x 1 scores as float64, which keeps probabilities near 1 distinct."""
    scores = []
    for image in to_pil_images(pixels):
        try:
            with torch.enable_grad():  # as outside gengap: some detectors compute a gradient
                result = function(image)
        except Exception as error:
            raise GengapError(f"The detector raised {type(error).__name__}: {error}") from error
        try:
            scores.append(torch.as_tensor(result, dtype=torch.float64).item())
        except (TypeError, ValueError, RuntimeError) as error:
            raise GengapError(
                f"Given a PIL image, the detector returned {result!r:.60}. It must return a number."
            ) from error
    return torch.tensor(scores, dtype=torch.float64)[:, None]
