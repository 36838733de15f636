"""Tan et al. 2024: a short ResNet on each pixel's difference from the top left of its 2x2 block."""

from collections import OrderedDict

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from gengap.pipeline.common.validation import PositiveInt
from gengap.pipeline.detectors.base import IMAGENET_STD, deserialize_weights
from gengap.pipeline.detectors.training.loop import Float32Linear, TrainedDetector, TrainingOptions


class NPROptions(TrainingOptions):
    batch_size: PositiveInt = 32
    learning_rate: float = Field(2e-4, gt=0)


def compute_neighbour_differences(crops: Tensor) -> Tensor:
    height, width = crops.shape[2:]
    top_left = F.interpolate(crops[..., ::2, ::2], scale_factor=2)[..., :height, :width]
    return (crops - top_left) * (2 / 3)


def build_stages() -> nn.Sequential:
    """Return the network up to its last feature map, with the authors' layer names."""
    from torchvision.models.resnet import Bottleneck

    def build_stage(in_channels: int, width: int, block_count: int, stride: int) -> nn.Sequential:
        downsample = nn.Sequential(
            nn.Conv2d(in_channels, 4 * width, 1, stride, bias=False), nn.BatchNorm2d(4 * width)
        )
        return nn.Sequential(
            Bottleneck(in_channels, width, stride, downsample),
            *(Bottleneck(4 * width, width) for _ in range(block_count - 1)),
        )

    layers = OrderedDict[str, nn.Module](
        conv1=nn.Conv2d(3, 64, 3, 2, 1, bias=False),
        bn1=nn.BatchNorm2d(64),
        relu=nn.ReLU(inplace=True),
        maxpool=nn.MaxPool2d(3, 2, 1),
        layer1=build_stage(64, 64, 3, 1),
        layer2=build_stage(256, 128, 4, 2),
    )
    return nn.Sequential(layers)


class NPR(TrainedDetector):
    options_type = NPROptions
    max_default_size = 128
    libraries = ("torchvision",)

    def __init__(self, options: NPROptions) -> None:
        super().__init__(options)
        *stem, first_stage, second_stage = build_stages()
        self.features = nn.Sequential(*stem, *first_stage.children(), *second_stage.children())
        for layer in self.features.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
        self.head = Float32Linear(512, 1)
        self.features.to(memory_format=torch.channels_last)
        self.std: Tensor  # there is no mean, because it cancels in a difference
        self.register_buffer("std", torch.tensor(IMAGENET_STD).view(3, 1, 1))

    def score_crops(self, crops: Tensor) -> Tensor:
        if self.training:
            is_mirrored = torch.rand(len(crops), 1, 1, 1, device=crops.device) < 0.5
            crops = torch.where(is_mirrored, crops.flip(3), crops)
        differences = compute_neighbour_differences(crops) / self.std
        return self.head(self.features(differences).mean((2, 3)))[:, 0]

    def load_weights(self, weights: bytes) -> None:
        # Stored weights without `std` were trained unnormalised. A migration cannot add the key,
        # because the model's digest covers these bytes.
        self.load_tensors({"std": torch.ones(3, 1, 1)} | deserialize_weights(weights))
