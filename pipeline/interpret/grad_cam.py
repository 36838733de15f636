"""Grad-CAM (Selvaraju et al. 2017) on a model's last spatial feature map."""

import copy
from collections.abc import Callable
from itertools import chain

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gengap.pipeline.images.cropping import to_float, to_tensor
from gengap.pipeline.interpret.targets import NotApplicableError, TargetClass, compute_gradient

_MAX_PREFIX_TOKENS = 16  # class and register tokens, which precede the patch tokens


def compute_grad_cam(target: TargetClass, image: np.ndarray) -> np.ndarray:
    """Return the unnormalised H x W activation map. It is zero outside the model's crops."""
    detector = target.detector
    target.require_gradient(*image.shape[:2])
    convolutions = [module for module in detector.modules() if isinstance(module, nn.Conv2d)]
    if not convolutions:
        raise NotApplicableError(
            "Grad-CAM needs convolutional feature maps or a transformer's patches; this model has "
            "neither."
        )
    # A convolution whose windows do not overlap is a patch embedding.
    is_transformer = all(layer.kernel_size == layer.stride for layer in convolutions)
    trace_features = _trace_last_patch_tokens if is_transformer else _trace_last_feature_map
    pixels = to_float(to_tensor(image[None]).to(detector.device)).detach().requires_grad_()
    with torch.enable_grad():
        crops = detector.framing.extract_crops(pixels)[0]
        features, gradient = trace_features(target, crops)
        crop_maps = (gradient.mean((2, 3), keepdim=True) * features).sum(1, keepdim=True).relu()
        crop_maps = F.interpolate(crop_maps, crops.shape[2:], mode="bilinear").expand_as(crops)
        # The backward pass of `extract_crops` adds each crop's map to the pixels that it came from.
        total, coverage = (
            torch.autograd.grad(crops, pixels, weights, retain_graph=True)[0][0, 0]
            for weights in (crop_maps, torch.ones_like(crops))
        )
    return (total / coverage.clamp(min=1e-12)).cpu().numpy()


def _trace_last_feature_map(target: TargetClass, crops: Tensor) -> tuple[Tensor, Tensor]:
    """Return a CNN's last feature map, and the logit's gradient by it."""

    def should_record(module: nn.Module, output: Tensor) -> bool:
        # An adaptive pool belongs to the head, although its output may be spatial.
        return _is_feature_map(output) and not isinstance(module, nn.AdaptiveAvgPool2d)

    if not (traces := _trace_layers(target, crops, should_record, only_last=True)):
        raise NotApplicableError("No feature map of this model has spatial extent.")
    return traces[-1]


def _trace_last_patch_tokens(target: TargetClass, crops: Tensor) -> tuple[Tensor, Tensor]:
    """Return a transformer's patch tokens as a feature map, and the logit's gradient by it.

    The tokens come from the last layer norm at which that gradient is nonzero.
    """

    def should_record(module: nn.Module, output: Tensor) -> bool:
        if isinstance(module, nn.Conv2d):
            return _is_feature_map(output)
        return isinstance(module, nn.LayerNorm) and output.ndim == 3 and len(output) == len(crops)

    traces = _trace_layers(target, crops, should_record)
    grid = next((output.shape[2:] for output, _ in traces if _is_feature_map(output)), None)
    for tokens, token_gradient in reversed(traces):
        if grid and tokens.ndim == 3 and 0 <= tokens.shape[1] - grid.numel() <= _MAX_PREFIX_TOKENS:
            features, gradient = (
                sequence[:, -grid.numel() :].mT.unflatten(2, grid)
                for sequence in (tokens, token_gradient)
            )
            if gradient.any():
                return features, gradient
    raise NotApplicableError("No layer of this model has one token for each image patch.")


def _is_feature_map(output: Tensor) -> bool:
    return output.ndim == 4 and min(output.shape[2:]) > 1


def _trace_layers(
    target: TargetClass,
    crops: Tensor,
    should_record: Callable[[nn.Module, Tensor], bool],
    *,
    only_last: bool = False,
) -> list[tuple[Tensor, Tensor]]:
    """Return the recorded layer outputs in execution order, each with the logit's gradient."""
    # The hooks go on a copy that shares the weights, because other threads may use the model.
    weights = chain(target.detector.parameters(), target.detector.buffers())
    hooked_detector = copy.deepcopy(target.detector, {id(tensor): tensor for tensor in weights})
    outputs: list[Tensor] = []
    gradients: list[Tensor | None] = []

    def record_output(module: nn.Module, _: object, output: object) -> None:
        if isinstance(output, Tensor) and output.requires_grad and should_record(module, output):
            if only_last:
                outputs.clear()
            outputs.append(output)

    def score_and_record_gradients(inputs: Tensor) -> Tensor:
        logits = target.score_crops(hooked_detector, inputs)
        if outputs and logits.requires_grad:
            gradients.extend(
                torch.autograd.grad(logits.sum(), outputs, retain_graph=True, allow_unused=True)
            )
        return logits

    for module in hooked_detector.modules():
        module.register_forward_hook(record_output)
    compute_gradient(score_and_record_gradients, crops)
    pairs = zip(outputs, gradients, strict=True)
    return [(output.detach(), gradient) for output, gradient in pairs if gradient is not None]
