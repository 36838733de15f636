"""The diffusion generators, with their published weights."""

import zlib

import numpy as np
import pytest
import torch

from gengap.pipeline.generators import GENERATORS, diffusion
from gengap.pipeline.images.cropping import to_float, to_tensor
from gengap.pipeline.runtime import downloads
from tests.helpers.factories import load_image_set, load_patches, save_image

CPU = torch.device("cpu")


def test_autoencoder_reconstructs_a_photo_of_any_size(weights):
    weights("stabilityai/sd-vae-ft-mse", "diffusion_pytorch_model.safetensors")
    photo = load_patches()[0].repeat(2, 0).repeat(2, 1)[:45, :50]
    photos = load_image_set([save_image("a.png", photo)])
    [fake] = GENERATORS["sd-vae"].generate_images(photos, CPU, rounded=True, label="")
    assert fake.shape == photo.shape and 0 < np.abs(fake.astype(int) - photo).mean() < 12


@torch.no_grad()
def test_ddpm_equals_the_ddim_pipeline_and_is_independent_of_the_batch(weights, monkeypatch):
    from diffusers import DDIMPipeline, DDIMScheduler

    weights("google/ddpm-cifar10-32", "diffusion_pytorch_model.safetensors")
    step_count = 4
    monkeypatch.setattr(diffusion, "_DDIM_STEP_COUNT", step_count)
    photos = to_float(to_tensor(load_patches()[:2]))
    samples = diffusion.sample_ddpm(photos).clamp(0, 1).permute(0, 2, 3, 1).numpy()
    directory = downloads.download_hub_files(*diffusion._DENOISER, "config.json")
    reference = DDIMPipeline(
        diffusion._load_model("UNet2DModel", directory, CPU),
        DDIMScheduler.from_pretrained(directory),
    )
    rng = torch.Generator().manual_seed(zlib.crc32(photos[1].numpy().tobytes()))
    [expected] = reference(generator=rng, num_inference_steps=step_count, output_type="np").images
    assert samples[1] == pytest.approx(expected, abs=2e-3)
    assert np.abs(samples[0] - expected).mean() > 0.02
