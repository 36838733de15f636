"""A small CycleGAN (Zhu et al. 2017): F translates a photo to a map, and G a map to a photo."""

import math
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim import AdamW
from torch.optim.lr_scheduler import LambdaLR

from gengap.pipeline.common import console
from gengap.pipeline.common.errors import GengapError
from gengap.pipeline.common.validation import Settings
from gengap.pipeline.detectors.base import use_seed
from gengap.pipeline.detectors.training.checkpoints import Checkpoint, Snapshot
from gengap.pipeline.detectors.training.crops import Augmentation, CropSampler
from gengap.pipeline.images.cropping import Framing
from gengap.pipeline.images.image_set import ImageSet
from gengap.pipeline.runtime import devices

_HIDDEN_CHANNELS, _CROP_SIZE, _BATCH_SIZE = 32, 32, 8
_CYCLE_LOSS_WEIGHT, _LEARNING_RATE = 10, 1e-3
_STEPS_PER_ROUND = 100  # a round samples its crops together, and is one point of the loss curves
_SNAPSHOT_FRACTIONS = (0.02, 0.1, 0.25, 0.5, 0.75, 1)  # of all steps; these weights are probed
LOSS_NAMES = ("train_cycle", "train_adversarial", "train_discriminator")


class CycleGanOptions(Settings):
    steps: int = 12_000
    cycle_noise: float = 0.0  # in 8-bit levels, added to the intermediate image of each cycle
    fourth_channel: bool = False  # an extra map channel that the discriminator does not see


class Translator(nn.Module):
    """A stride-2 convolution, two residual blocks, and 2x upsampling by pixel shuffle."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        width = _HIDDEN_CHANNELS
        self.down = nn.Conv2d(in_channels, width, 4, 2, 1)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(width, width, 3, 1, 1), nn.ReLU(), nn.Conv2d(width, width, 3, 1, 1)
            )
            for _ in range(2)
        )
        self.up = nn.Conv2d(width, 4 * out_channels, 3, 1, 1)
        self.uses_bfloat16 = False

    def forward(self, images: Tensor) -> Tensor:
        height, width = images.shape[2:]
        if height % 2 or width % 2:
            images = F.pad(images, (0, width % 2, 0, height % 2), "replicate")
        features = self.down(images)
        for block in self.blocks:
            # The skip path stays in float32: bfloat16 rounding would erase a signal of one level.
            with torch.autocast(images.device.type, torch.bfloat16, enabled=self.uses_bfloat16):
                features = features + block(features)
        return F.pixel_shuffle(self.up(features), 2)[..., :height, :width]


class DomainScaler(nn.Module):
    """Standardises the images of one domain. A fourth channel keeps the initial mean of 0.5."""

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.mean: Tensor
        self.spread: Tensor  # the standard deviation; the name is a key in stored weights
        self.register_buffer("mean", torch.full((channel_count, 1, 1), 0.5))
        self.register_buffer("spread", torch.full((channel_count, 1, 1), 0.25))

    def fit(self, images: Tensor) -> None:
        self.mean[:3, 0, 0] = images.mean((0, 2, 3))
        self.spread[:3] = images.std((0, 2, 3)).mean().clamp(min=0.02)

    def transform(self, images: Tensor) -> Tensor:
        """Standardise `images`, and fill a missing fourth channel with zeros."""
        channel_count = images.shape[1]
        standardised = (images - self.mean[:channel_count]) / self.spread[:channel_count]
        return F.pad(standardised, (0, 0, 0, 0, 0, len(self.mean) - channel_count))

    def inverse_transform(self, standardised: Tensor) -> Tensor:
        return standardised * self.spread + self.mean


class CycleGAN(nn.Module):
    """The two generators. The submodule names are keys in stored weights."""

    def __init__(self, fourth_channel: bool) -> None:
        super().__init__()
        map_channels = 3 + fourth_channel
        self.photos, self.maps = DomainScaler(3), DomainScaler(map_channels)
        self.f, self.g = Translator(3, map_channels), Translator(map_channels, 3)
        self.to(memory_format=torch.channels_last)

    @classmethod
    def from_weights(cls, weights: bytes) -> CycleGAN:
        try:
            state = safetensors.torch.load(weights)
            with use_seed(0):
                model = cls(fourth_channel=len(state["maps.mean"]) == 4)
            model.load_state_dict(state)
        except (RuntimeError, KeyError, safetensors.SafetensorError) as error:
            raise GengapError(f"The weights do not fit a CycleGAN: {error}") from error
        return model.requires_grad_(False)

    def serialize_weights(self) -> bytes:
        state = self.state_dict()
        return safetensors.torch.save({key: state[key].cpu().contiguous() for key in state})

    def to_map(self, photos: Tensor) -> Tensor:
        return self.maps.inverse_transform(self.f(self.photos.transform(photos)))

    def to_photo(self, maps: Tensor) -> Tensor:
        return self.photos.inverse_transform(self.g(self.maps.transform(maps)))


def train_cyclegan(
    photos: ImageSet,
    maps: ImageSet,
    options: CycleGanOptions,
    device: torch.device,
    checkpoint_path: Path | None,
) -> tuple[dict[int, bytes], list[dict[str, Any]]]:
    """Return weight snapshots by step, including the last step, and the loss curve."""
    round_count = math.ceil(options.steps / _STEPS_PER_ROUND)
    snapshot_rounds = {max(1, round(fraction * round_count)) for fraction in _SNAPSHOT_FRACTIONS}
    with use_seed(0), console.show_progress("Training a CycleGAN", round_count) as advance:
        trainer, snapshots = _Trainer(options, device), Snapshot()
        model, domains = trainer.model, (photos, maps)
        framing = Framing("crop", _CROP_SIZE)
        samplers = [CropSampler(images, framing, Augmentation(), 0, device) for images in domains]

        def sample_round(round_number: int) -> list[Tensor]:
            torch.manual_seed(round_number)
            shape = (_STEPS_PER_ROUND * _BATCH_SIZE,)
            return [
                sampler.sample_crops(torch.randint(len(images), shape), round_number)
                for sampler, images in zip(samplers, domains, strict=True)
            ]

        for scaler, crops in zip((model.photos, model.maps), sample_round(0), strict=True):
            scaler.fit(crops)
        checkpoint = Checkpoint(
            checkpoint_path, trainer, snapshots, *trainer.optimisers, *trainer.schedulers
        )
        curve = (checkpoint.restore() or {"curve": []})["curve"]
        advance(len(curve))
        for round_number in range(len(curve) + 1, round_count + 1):
            end_step = min(round_number * _STEPS_PER_ROUND, options.steps)
            step_count = end_step - (round_number - 1) * _STEPS_PER_ROUND
            photo_batches, map_batches = (
                crops.split(_BATCH_SIZE)[:step_count] for crops in sample_round(round_number)
            )
            batches = zip(photo_batches, map_batches, strict=True)
            losses = torch.stack([trainer.train_step(*batch) for batch in batches]).mean(0)
            if not losses.isfinite().all():
                raise GengapError(f"The CycleGAN's loss became NaN by step {end_step}.")
            curve.append({"step": end_step, **dict(zip(LOSS_NAMES, losses.tolist(), strict=True))})
            if round_number in snapshot_rounds:
                weights = torch.tensor(np.frombuffer(model.serialize_weights(), np.uint8))
                snapshots.load_state_dict({**snapshots.state_dict(), str(end_step): weights})
            checkpoint.save_if_due(curve=curve)
            advance(1)
    weights_by_step = snapshots.state_dict().items()
    return {int(step): weights.numpy().tobytes() for step, weights in weights_by_step}, curve


class _Trainer(nn.Module):
    """Trains the generators against two patch discriminators, with least-squares losses."""

    def __init__(self, options: CycleGanOptions, device: torch.device) -> None:
        super().__init__()
        self.options, self.model = options, CycleGAN(options.fourth_channel)
        self.model.f.uses_bfloat16 = self.model.g.uses_bfloat16 = devices.supports_bfloat16(device)
        self.photo_discriminator = _build_discriminator()
        self.map_discriminator = _build_discriminator()
        self.to(device).to(memory_format=torch.channels_last)
        self._generator_parameters = list(self.model.parameters())
        discriminator_parameters = chain(
            self.photo_discriminator.parameters(), self.map_discriminator.parameters()
        )
        self.optimisers = [
            AdamW(parameters, _LEARNING_RATE, betas=(0.5, 0.999), weight_decay=0, fused=True)
            for parameters in (self._generator_parameters, discriminator_parameters)
        ]
        self.schedulers = [  # constant for the first half, then a linear decay to zero
            LambdaLR(optimiser, lambda step: min(1, 2 * (1 - step / options.steps)))
            for optimiser in self.optimisers
        ]

    def train_step(self, photos: Tensor, maps: Tensor) -> Tensor:
        """Update the generators, then the discriminators. Return the losses of `LOSS_NAMES`."""
        model, (generator_optimiser, discriminator_optimiser) = self.model, self.optimisers
        fake_maps, fake_photos = model.to_map(photos), model.to_photo(maps)
        cycle_loss = F.l1_loss(model.to_photo(self._add_noise(fake_maps)), photos)
        cycle_loss = cycle_loss + F.l1_loss(model.to_map(self._add_noise(fake_photos))[:, :3], maps)
        # A penalty keeps pixels in [0, 1]. An output activation saturates, and training collapses.
        range_loss = sum(
            F.l1_loss(fake, fake.detach().clamp(0, 1)) for fake in (fake_maps, fake_photos)
        )
        # Standardised per domain, so that the low-contrast maps weigh as much as the photos.
        domains = [
            (discriminator, scaler.transform(real)[:, :3], scaler.transform(fake)[:, :3])
            for discriminator, scaler, real, fake in (
                (self.photo_discriminator, model.photos, photos, fake_photos),
                (self.map_discriminator, model.maps, maps, fake_maps),
            )
        ]
        adversarial_loss = torch.stack(
            [(discriminator(fake) - 1).square().mean() for discriminator, _, fake in domains]
        ).sum()
        generator_loss = _CYCLE_LOSS_WEIGHT * (cycle_loss + range_loss) + adversarial_loss
        generator_loss.backward(inputs=self._generator_parameters)
        generator_optimiser.step()

        discriminator_loss = torch.zeros_like(cycle_loss)
        for discriminator, real, fake in domains:
            real_scores, fake_scores = discriminator(torch.cat([real, fake.detach()])).chunk(2)
            domain_loss = ((real_scores - 1).square().mean() + fake_scores.square().mean()) / 2
            discriminator_loss = discriminator_loss + domain_loss
        discriminator_loss.backward()
        discriminator_optimiser.step()
        for scheduler in self.schedulers:
            scheduler.step()
        self.zero_grad()
        return torch.stack([cycle_loss, adversarial_loss, discriminator_loss]).detach()

    def _add_noise(self, images: Tensor) -> Tensor:
        levels = self.options.cycle_noise
        return images + levels / 255 * torch.randn_like(images) if levels else images


def _build_discriminator() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(3, 16, 4, 2, 1), nn.LeakyReLU(0.2)),
        *(nn.Conv2d(16, 32, 4, 2, 1), nn.LeakyReLU(0.2)),
        nn.Conv2d(32, 1, 3, 1, 1),
    )
