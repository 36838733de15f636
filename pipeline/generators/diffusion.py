"""Diffusion generators from diffusers. They run in float32, because bfloat16 adds artefacts."""

import zlib
from functools import cache
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gengap.pipeline.runtime import downloads

_AUTOENCODER = "stabilityai/sd-vae-ft-mse", "31f26fdeee1355a5c34592e401dd41e45d25a493"
_DENOISER = "google/ddpm-cifar10-32", "267b167dc01f0e4e61923ea244e8b988f84deb80"
_MODEL_FILES = "config.json", "diffusion_pytorch_model.safetensors"
_DDIM_STEP_COUNT = 20


def reconstruct_with_sd_vae(photos: Tensor) -> Tensor:
    """A round trip through Stable Diffusion's autoencoder."""
    autoencoder = _load_model(
        "AutoencoderKL", downloads.download_hub_files(*_AUTOENCODER, *_MODEL_FILES), photos.device
    )
    autoencoder.enable_tiling()  # bounds the memory that a large photo takes
    height, width = photos.shape[2:]
    padded = F.pad(photos * 2 - 1, (0, -width % 8, 0, -height % 8), "replicate")
    decoded = autoencoder.decode(autoencoder.encode(padded).latent_dist.mode()).sample
    return decoded[..., :height, :width] / 2 + 0.5


def sample_ddpm(photos: Tensor) -> Tensor:
    """32-pixel samples of a diffusion model trained on CIFAR-10, in 20 DDIM steps."""
    from diffusers import DDIMScheduler

    directory = downloads.download_hub_files(*_DENOISER, *_MODEL_FILES, "scheduler_config.json")
    denoiser = _load_model("UNet2DModel", directory, photos.device)
    scheduler = DDIMScheduler.from_pretrained(directory)
    scheduler.set_timesteps(_DDIM_STEP_COUNT)
    # Each photo supplies only a seed, so that no two splits start from the same noise.
    seeds = [zlib.crc32(photo.cpu().numpy().tobytes()) for photo in photos]
    rngs = [torch.Generator().manual_seed(seed) for seed in seeds]
    noise = [torch.randn(3, 32, 32, generator=rng) for rng in rngs]
    images = torch.stack(noise).to(photos.device, memory_format=torch.channels_last)
    for timestep in scheduler.timesteps:
        images = scheduler.step(denoiser(images, timestep).sample, timestep, images).prev_sample
    return images / 2 + 0.5


@cache
def _load_model(class_name: str, directory: Path, device: torch.device) -> Any:
    import diffusers

    model = getattr(diffusers, class_name).from_pretrained(
        directory, use_safetensors=True, low_cpu_mem_usage=False
    )
    return model.to(device, memory_format=torch.channels_last).eval()
