"""The registry of built-in generators."""

from gengap.pipeline.generators import diffusion, upsamplers
from gengap.pipeline.generators.base import Generator


def build_transposed_generator(kernel_size: int, padding: int) -> Generator:
    args = {"kernel_size": kernel_size, "padding": padding}
    details = upsamplers.describe_transposed(kernel_size, padding)
    return Generator(upsamplers.upsample_transposed, args=args, details=details)


GENERATORS = {
    "nearest": Generator(upsamplers.upsample_nearest),
    "bilinear": Generator(upsamplers.upsample_bilinear),
    "bicubic": Generator(upsamplers.upsample_bicubic),
    "transposed": build_transposed_generator(kernel_size=3, padding=1),
    "transposed4": build_transposed_generator(kernel_size=4, padding=1),
    "pixel-shuffle": Generator(upsamplers.upsample_pixel_shuffle),
    "sd-vae": Generator(
        diffusion.reconstruct_with_sd_vae,
        "diffusers",
        images_per_cache_entry=128,
        batch_pixels=1 << 15,
    ),
    "ddpm": Generator(
        diffusion.sample_ddpm, "diffusers", images_per_cache_entry=32, batch_pixels=1 << 15
    ),
}
