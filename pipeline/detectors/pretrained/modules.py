"""A user's pretrained torch module."""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from gengap.pipeline.common.errors import GengapError
from gengap.pipeline.detectors.pretrained.network import PretrainedNetwork
from gengap.pipeline.detectors.pretrained.outputs import (
    OutputMapping,
    OutputOptions,
    make_numbered_labels,
)
from gengap.pipeline.detectors.pretrained.preprocessing import Preprocessing
from gengap.pipeline.detectors.pretrained.probing import make_probe_images
from gengap.pipeline.stats.score_scales import Scale

# Autograd nodes that only select, reshape or cast their input.
_VALUE_PRESERVING_NODE = re.compile(
    r"(Alias|Clone|Index|Reshape\w*|Select|Slice|Squeeze|ToCopy|Unsqueeze|\w*View)Backward"
)


class PretrainedModule(PretrainedNetwork):
    def __init__(self, framing: Preprocessing, module: nn.Module, options: OutputOptions) -> None:
        super().__init__(framing, module)
        self._options = options
        self._accepts_channels_last = True

    @property
    def preprocessing(self) -> str:
        scale = self._options.scale
        return f"{self.framing}; each output is a {scale}" if scale else str(self.framing)

    def score_crops(self, crops: Tensor) -> Tensor:
        options = self._options
        has_classes = bool(options.fake or options.real)
        if self._accepts_channels_last:  # the layout of decoded pixels; convolutions run faster
            try:
                outputs = call_module(self.network, crops, allow_any_output_count=has_classes)
            except RuntimeError:  # `view` raises it; any other failure recurs below
                self._accepts_channels_last = False
        if not self._accepts_channels_last:
            crops = crops.contiguous()
            outputs = call_module(self.network, crops, allow_any_output_count=has_classes)
        if not has_classes:
            options = options.model_copy(update={"fake": [outputs.shape[1] - 1]})
        return OutputMapping.from_options(options, make_numbered_labels(outputs.shape[1]))(outputs)


def call_module(
    module: Callable[[Tensor], Tensor], crops: Tensor, *, allow_any_output_count: bool = False
) -> Tensor:
    """Return the module's output as N x output_count, or raise an error for any other shape."""
    output = module(crops)
    output = getattr(output, "logits", output)  # transformers' models return an output object
    shape = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
    if shape == (len(crops),) or (shape == () and len(crops) == 1):
        return output.reshape(-1, 1)
    if shape[:-1] == (len(crops),) and (allow_any_output_count or output.shape[1] in (1, 2)):
        return output
    raise GengapError(
        f"For N = {len(crops)} images the model returned {shape}. It must return N logits, N x 1, "
        "or N x 2 with real first. A pretrained module with more outputs takes the option `fake`."
    )


def probe_module(
    module: nn.Module, preprocessing: Preprocessing, image_side: int, *, requires_grad: bool = False
) -> Tensor | None:
    """Return the module's outputs for one probe image, or None if it raises any exception."""
    crop = preprocessing.extract_crops(make_probe_images(image_side)[:1])[0, :1]
    inputs = crop.contiguous().requires_grad_(requires_grad)
    try:
        with torch.set_grad_enabled(requires_grad):
            return call_module(module.cpu().eval(), inputs, allow_any_output_count=True)
    except Exception:  # scoring reports the failure, if real input causes it too
        return None


def detect_output_scale(outputs: Tensor) -> Scale | None:
    """Return "probability" if autograd shows a sigmoid or softmax as the last operation."""
    node: Any = outputs.grad_fn
    while node and _VALUE_PRESERVING_NODE.match(node.name()):
        node = node.next_functions[0][0]
    is_probability = node and node.name().startswith(("SigmoidBackward", "SoftmaxBackward"))
    return "probability" if is_probability else None
