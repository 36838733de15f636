"""The network of the `lab` study: two convolutions and two linear layers on the raw pixels."""

import torch
from torch import Tensor, nn

from gengap.pipeline.detectors.training.loop import Float32Linear, TrainedDetector, TrainingOptions


class SmallCNN(TrainedDetector):
    max_default_size = 64

    def __init__(self, options: TrainingOptions) -> None:
        super().__init__(options)
        # Pooling before ReLU gives the same values as after it, for a quarter of the ReLUs.
        self.features = nn.Sequential(
            *(nn.Conv2d(3, 16, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()),
            *(nn.Conv2d(16, 32, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()),
        )
        feature_count = 32 * (self.framing.size // 4) ** 2
        self.head = nn.Sequential(
            nn.Flatten(), nn.Linear(feature_count, 64), nn.ReLU(), Float32Linear(64, 1)
        )
        self.features.to(memory_format=torch.channels_last)

    def score_crops(self, crops: Tensor) -> Tensor:
        return self.head(self.features(crops))[:, 0]
