"""The training loop of every detector that learns by gradient descent."""

import math
import time
from collections.abc import Callable
from typing import ClassVar, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, ReduceLROnPlateau
from torch.optim.optimizer import ParamsT

from gengap.pipeline.common import console
from gengap.pipeline.common.errors import GengapError
from gengap.pipeline.common.validation import PositiveInt
from gengap.pipeline.detectors.base import Detector, LabelledImages, TrainingData, TrainingHistory
from gengap.pipeline.detectors.training.checkpoints import Checkpoint, Snapshot
from gengap.pipeline.detectors.training.crops import (
    AugmentedOptions,
    CropSampler,
    prepare_validation_images,
)
from gengap.pipeline.detectors.training.losses import BinaryCrossEntropyObjective, Objective
from gengap.pipeline.runtime import devices

_DEFAULT_STEP_COUNT = 600
_MIN_DEFAULT_EPOCHS, _MAX_DEFAULT_EPOCHS = 6, 60
_WARMUP_FRACTION = 0.05  # of all steps, in the one-cycle schedule

Schedule = Literal["constant", "plateau", "one-cycle"]
CheckpointSelection = Literal["best", "last"]
# Maps the epoch and a batch of training image indices to logits.
ForwardFunction = Callable[[int, Tensor], Tensor]


class TrainingOptions(AugmentedOptions):
    epochs: PositiveInt | None = None  # None: about 600 steps, within 6 to 60 epochs
    batch_size: PositiveInt = 128
    learning_rate: float = Field(1e-3, gt=0)
    weight_decay: float = Field(0.0, ge=0)
    label_smoothing: float = Field(0.0, ge=0, lt=1)
    schedule: Schedule = "constant"
    patience: PositiveInt | None = None  # stop after this many epochs without a lower valid loss
    keep: CheckpointSelection = "best"
    precision: Literal["auto", "float32"] = "auto"


class Float32Linear(nn.Linear):
    """An output layer that ignores autocast: a bfloat16 logit has only 8 significant bits."""

    def forward(self, input: Tensor) -> Tensor:
        with torch.autocast(input.device.type, enabled=False):
            return super().forward(input.to(self.weight.dtype))


class TrainedDetector(Detector):
    """Base class of detectors trained by gradient descent. A subclass implements `score_crops`."""

    options_type: ClassVar[type[TrainingOptions]] = TrainingOptions

    def __init__(self, options: TrainingOptions) -> None:
        super().__init__(options)
        self.options = options

    @property
    def uses_bfloat16(self) -> bool:
        """Whether training runs in bfloat16."""
        return self.options.precision == "auto" and devices.supports_bfloat16(self.device)

    def build_optimisers(self) -> list[Optimizer]:
        """Return the optimisers. The history records the first parameter group's learning rate."""
        return [self.build_adamw(self.parameters())]

    def build_adamw(self, parameters: ParamsT) -> AdamW:
        options = self.options
        return AdamW(
            parameters, options.learning_rate, weight_decay=options.weight_decay, fused=True
        )

    def build_objective(self, labelled: LabelledImages) -> Objective:
        return BinaryCrossEntropyObjective(labelled, self.options.label_smoothing, self.device)

    def get_default_step_count(self, image_count: int) -> int:
        """Return the number of training steps if `options.epochs` is unset."""
        steps_per_epoch = math.ceil(image_count / self.options.batch_size)
        return max(_DEFAULT_STEP_COUNT, _MIN_DEFAULT_EPOCHS * steps_per_epoch)

    def fit(self, data: TrainingData) -> TrainingHistory:
        augmentation = self.options.augmentation
        sampler = CropSampler(data.train.images, self.framing, augmentation, data.seed, self.device)
        valid_images = prepare_validation_images(data.valid.images, self.framing)
        return self.run_training_loop(
            data,
            lambda epoch, indices: self.score_crops(sampler.sample_crops(indices, epoch)),
            lambda: self.score_images(valid_images),
        )

    def run_training_loop(
        self, data: TrainingData, forward: ForwardFunction, score_valid: Callable[[], np.ndarray]
    ) -> TrainingHistory:
        """Train, resuming from a checkpoint if any, and load the weights that `keep` selects."""
        options, image_count, start_time = self.options, len(data.train), time.perf_counter()
        epoch_count = options.epochs or self._get_default_epoch_count(image_count)
        steps_per_epoch = len(_split_into_batches(torch.arange(image_count), options.batch_size))
        step_count = epoch_count * steps_per_epoch
        optimisers = self.build_optimisers()
        schedulers = [_build_scheduler(each, options.schedule, step_count) for each in optimisers]
        train_objective, valid_objective = map(self.build_objective, (data.train, data.valid))
        best_weights = Snapshot()
        checkpoint = Checkpoint(data.checkpoint_path, self, best_weights, *optimisers, *schedulers)
        history = TrainingHistory(**checkpoint.restore() or {})
        shuffle_generator = torch.Generator().manual_seed(data.seed)

        def train_epoch(epoch: int, order: Tensor) -> dict[str, float]:
            self.train()
            torch.manual_seed(data.seed << 20 | epoch)  # so a checkpoint needs no random state
            batch_logits = []
            for indices in _split_into_batches(order, options.batch_size):
                with torch.autocast(self.device.type, torch.bfloat16, enabled=self.uses_bfloat16):
                    logits = forward(epoch, indices).float()
                train_objective.compute_loss(logits, indices).backward()
                learning_rate = optimisers[0].param_groups[0]["lr"]
                for optimiser, scheduler in zip(optimisers, schedulers, strict=True):
                    optimiser.step()
                    if not isinstance(scheduler, ReduceLROnPlateau):
                        scheduler.step()
                self.zero_grad()
                batch_logits.append(train_objective.to_image_logits(logits.detach()))
                advance(1)
            image_logits = torch.cat(batch_logits).cpu()[order.argsort()]
            if not image_logits.isfinite().all():
                raise GengapError(f"The loss became NaN in epoch {epoch}. Lower learning_rate.")
            epoch_metrics = train_objective.compute_metrics(image_logits.numpy())
            return {"learning_rate": learning_rate, **epoch_metrics}

        with console.show_progress(data.progress_label, step_count) as advance:
            for epoch in range(1, epoch_count + 1):
                order = torch.randperm(image_count, generator=shuffle_generator)
                if epoch <= len(history.epochs) // 2:  # finished before the checkpoint
                    advance(steps_per_epoch)
                    continue
                train_row = {"epoch": epoch, "split": "train", **train_epoch(epoch, order)}
                valid_metrics = valid_objective.compute_metrics(score_valid())
                if all(valid_metrics["loss"] < row["loss"] for row in history.epochs[1::2]):
                    history.best_epoch = epoch
                    if options.keep == "best":
                        best_weights.load_state_dict(self.state_dict())
                history.epochs += [train_row, train_row | {"split": "valid", **valid_metrics}]
                if epoch - (history.best_epoch or 0) == options.patience or epoch == epoch_count:
                    break
                for scheduler in schedulers:
                    if isinstance(scheduler, ReduceLROnPlateau):
                        scheduler.step(valid_metrics["loss"])
                elapsed_seconds = history.earlier_seconds + time.perf_counter() - start_time
                checkpoint.save_if_due(**vars(history) | {"earlier_seconds": elapsed_seconds})
        if options.keep == "best":
            self.load_state_dict(best_weights.state_dict())
        else:
            history.best_epoch = epoch
        return history

    def _get_default_epoch_count(self, image_count: int) -> int:
        steps_per_epoch = math.ceil(image_count / self.options.batch_size)
        epoch_count = round(self.get_default_step_count(image_count) / steps_per_epoch)
        return min(_MAX_DEFAULT_EPOCHS, max(1, epoch_count))


def _split_into_batches(indices: Tensor, batch_size: int) -> list[Tensor]:
    batches = list(indices.split(batch_size))
    if len(batches) > 1 and len(batches[-1]) == 1:  # batch normalisation needs two images
        batches[-2:] = [torch.cat(batches[-2:])]
    return batches


def _build_scheduler(optimiser: Optimizer, schedule: Schedule, step_count: int) -> LRScheduler:
    if schedule == "plateau":
        return ReduceLROnPlateau(optimiser, factor=0.5, patience=1, threshold=0, eps=0)
    if schedule == "constant":
        return LambdaLR(optimiser, lambda step: 1.0)

    # Not `OneCycleLR`, which divides by zero if the warm-up is exactly one step (20 steps in all).
    def get_lr_multiplier(step: int) -> float:
        progress = (step + 0.5) / step_count
        return min(progress / _WARMUP_FRACTION, (1 - progress) / (1 - _WARMUP_FRACTION))

    return LambdaLR(optimiser, get_lr_multiplier)
