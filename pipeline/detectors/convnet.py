"""A five-layer multiclass ConvNet that predicts an image's source: a generator, or any class."""

import math

import torch
from pydantic import Field
from torch import Tensor, nn

from gengap.pipeline.detectors.base import (
    LabelledImages,
    ScorerOutput,
    TrainingData,
    TrainingHistory,
    to_finite_array,
)
from gengap.pipeline.detectors.training.crops import (
    CropSampler,
    prepare_validation_images,
    shift_and_flip,
)
from gengap.pipeline.detectors.training.loop import (
    CheckpointSelection,
    Float32Linear,
    Schedule,
    TrainedDetector,
    TrainingOptions,
)
from gengap.pipeline.detectors.training.losses import Objective, SourceCrossEntropyObjective

_POOLED_SIZE = 4  # the side length of the feature map that the first linear layer reads


class ConvNetOptions(TrainingOptions):
    batch_size: int = Field(64, ge=2)
    learning_rate: float = Field(3e-3, gt=0)
    weight_decay: float = Field(0.05, ge=0)
    schedule: Schedule = "one-cycle"
    keep: CheckpointSelection = "last"
    dropout: float = Field(0.3, ge=0, lt=1)
    shift: int = Field(0, ge=0, le=7)  # the largest random shift in pixels; nonzero also mirrors
    # Set by the engine: the training sources, real ones first, and the number of real ones.
    classes: list[str] = []
    real_classes: int = 1


class ConvNet(TrainedDetector):
    options_type = ConvNetOptions
    max_default_size = 64
    is_multiclass = True
    options: ConvNetOptions

    def __init__(self, options: ConvNetOptions) -> None:
        super().__init__(options)
        self.classes = options.classes
        self.features = nn.Sequential()
        for in_channels, out_channels in ((3, 32), (32, 64), (64, 96)):
            convolution = nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False)
            self.features += nn.Sequential(
                convolution, nn.MaxPool2d(2), nn.BatchNorm2d(out_channels), nn.ReLU()
            )
        self.head = nn.Sequential(
            *(nn.AdaptiveAvgPool2d(_POOLED_SIZE), nn.Flatten(), nn.Dropout(options.dropout)),
            *(nn.Linear(96 * _POOLED_SIZE**2, 128, bias=False), nn.BatchNorm1d(128), nn.ReLU()),
            Float32Linear(128, len(self.classes)),
        )
        self.features.to(memory_format=torch.channels_last)

    @property
    def has_fake_class(self) -> bool:
        return self.options.real_classes < len(self.classes)

    def classify_crops(self, crops: Tensor) -> Tensor:
        return self.head(self.features(crops * 4 - 2))

    def compute_class_logits(self, pixels: Tensor) -> Tensor:
        crops = self.framing.extract_crops(pixels)
        return self.classify_crops(crops.flatten(0, 1)).unflatten(0, crops.shape[:2]).mean(1)

    def score_crops(self, crops: Tensor) -> Tensor:
        return self._compute_fake_log_odds(self.classify_crops(crops))

    def forward(self, pixels: Tensor) -> Tensor:
        return self._compute_fake_log_odds(self.compute_class_logits(pixels))

    def _compute_output(self, inputs: Tensor) -> ScorerOutput:
        class_logits = self.compute_class_logits(inputs)
        if not self.has_fake_class:
            return ScorerOutput(None, to_finite_array(class_logits))
        logits = self._compute_fake_log_odds(class_logits)
        return ScorerOutput(to_finite_array(logits), to_finite_array(class_logits))

    def build_objective(self, labelled: LabelledImages) -> Objective:
        return SourceCrossEntropyObjective(labelled, self.options.label_smoothing, self.device)

    def get_default_step_count(self, image_count: int) -> int:
        return max(1000, 10 * math.ceil(image_count / self.options.batch_size))

    def fit(self, data: TrainingData) -> TrainingHistory:
        augmentation, shift = self.options.augmentation, self.options.shift
        sampler = CropSampler(data.train.images, self.framing, augmentation, data.seed, self.device)

        def forward(epoch: int, indices: Tensor) -> Tensor:
            crops = sampler.sample_crops(indices, epoch)
            return self.classify_crops(shift_and_flip(crops, shift) if shift else crops)

        valid_images = prepare_validation_images(data.valid.images, self.framing)
        return self.run_training_loop(data, forward, lambda: self.classify_images(valid_images))

    def _compute_fake_log_odds(self, class_logits: Tensor) -> Tensor:
        """Return the log odds of all fake classes against all real ones, with equal priors."""
        real, fake = class_logits.tensor_split([self.options.real_classes], 1)
        return fake.logsumexp(1) - real.logsumexp(1) - math.log(fake.shape[1] / real.shape[1])
