"""The authors' NPR network on whole images of any size, in bounded memory."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from gengap.pipeline.detectors import npr
from gengap.pipeline.detectors.batch_norm_folding import fold_batch_norms
from gengap.pipeline.detectors.pretrained import weights

_STRIDE = 8  # input pixels per cell of the last feature map
_STRIP_OVERLAP = 48  # pixels; at least the radius of a cell's receptive field
_PIXELS_PER_STRIP = 1 << 21


class FullSizeNPR(nn.Module):
    def __init__(self, checkpoint_path: Path) -> None:
        super().__init__()
        self.features, self.head = npr.build_stages(), nn.Linear(512, 1)
        checkpoint_modules = nn.ModuleDict(
            {**dict(self.features.named_children()), "fc1": self.head}
        )
        weights.load_state_dict(
            checkpoint_modules, weights.read_state_dict(checkpoint_path), checkpoint_path
        )
        fold_batch_norms(self.features.eval())
        self.features.to(memory_format=torch.channels_last)

    def forward(self, inputs: Tensor) -> Tensor:
        # The authors drop an odd last row and column.
        height, width = (max(1, side - side % 2) for side in inputs.shape[2:])
        inputs = inputs[:, :, :height, :width]
        strip_height = max(4 * _STRIP_OVERLAP, _PIXELS_PER_STRIP // width // _STRIDE * _STRIDE)
        if height <= strip_height or inputs.requires_grad:  # Grad-CAM needs the whole feature map
            return self.head(self._compute_feature_maps(inputs).mean((2, 3)))
        strip_sums, cell_count = [], 0
        for top in range(0, height, strip_height):
            start = max(0, top - _STRIP_OVERLAP)
            maps = self._compute_feature_maps(
                inputs[:, :, start : top + strip_height + _STRIP_OVERLAP]
            )
            maps = maps[:, :, (top - start) // _STRIDE :][:, :, : strip_height // _STRIDE]
            strip_sums.append(maps.sum((2, 3)))
            cell_count += maps.shape[2] * maps.shape[3]
        return self.head(torch.stack(strip_sums).sum(0) / cell_count)

    def _compute_feature_maps(self, inputs: Tensor) -> Tensor:
        differences = npr.compute_neighbour_differences(inputs).contiguous(
            memory_format=torch.channels_last
        )
        has_onednn = inputs.device.type == "cpu" and torch.backends.mkldnn.is_available()
        if has_onednn and inputs.dtype == torch.float32 and not inputs.requires_grad:
            return _run_fused_layers(self.features, differences)
        return self.features(differences)


def _run_fused_layers(features: Any, inputs: Tensor) -> Tensor:
    """Run `features` with each ReLU and addition fused into its convolution, 20% faster."""

    def get_arguments(layer: nn.Conv2d) -> tuple[Any, ...]:
        return layer.weight, layer.bias, layer.padding, layer.stride, layer.dilation, layer.groups

    def convolve(layer: nn.Conv2d, maps: Tensor, activation: str = "relu") -> Tensor:
        return torch.ops.mkldnn._convolution_pointwise(
            maps, *get_arguments(layer), activation, [], ""
        )

    maps = features.maxpool(convolve(features.conv1, inputs))
    for block in (*features.layer1, *features.layer2):
        hidden = convolve(block.conv2, convolve(block.conv1, maps))
        if block.downsample is not None:
            maps = convolve(block.downsample[0], maps, "none")
        maps = torch.ops.mkldnn._convolution_pointwise_.binary(
            maps, hidden, *get_arguments(block.conv3), "add", 1.0, "relu", [], ""
        )
    return maps
