"""Conditions: the perturbations, such as `jpeg:75`, that are applied to an image before scoring."""

import functools
import io
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from gengap.pipeline.common import cache
from gengap.pipeline.common.errors import SettingsError, UnknownNameError
from gengap.pipeline.images.centre_crop import JPEG_MCU_SIZE, crop_centre
from gengap.pipeline.images.decode import LOSSLESS, DecodedImage, decode_image
from gengap.pipeline.images.image_set import ImageSet, to_uint8

CLEAN = "clean"
MATCHED = "matched"
ALIASES = {"web": "fit:768+jpeg:60"}


def encode_and_decode(pixels: np.ndarray, format: str, **save_options: Any) -> DecodedImage:
    """Return the image after a round trip through a file of this format."""
    file = io.BytesIO()
    Image.fromarray(to_uint8(pixels)).save(file, format, **save_options)
    return decode_image(file.getvalue())


def compress_jpeg(pixels: np.ndarray, quality: float) -> np.ndarray:
    return encode_and_decode(pixels, "JPEG", quality=int(quality)).pixels


def compress_webp(pixels: np.ndarray, quality: float) -> np.ndarray:
    return encode_and_decode(pixels, "WEBP", quality=int(quality)).pixels


def shrink_to_fit(pixels: np.ndarray, side: float) -> np.ndarray:
    """Downscale so that the long side is at most `side`."""
    height, width = _compute_fitted_size(pixels.shape[0], pixels.shape[1], side)
    if (height, width) == pixels.shape[:2]:
        return pixels
    return np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.BICUBIC))


def crop_on_jpeg_grid(pixels: np.ndarray, side: float) -> np.ndarray:
    """Crop the centre so that the blocks of an earlier JPEG compression stay aligned."""
    return crop_centre(pixels, int(side), JPEG_MCU_SIZE)


def apply_blur(pixels: np.ndarray, sigma: float) -> np.ndarray:
    return _round_to_uint8(_apply_gaussian_filter(pixels.astype(np.float32), sigma, "mirror"))


def resize_and_restore(pixels: np.ndarray, factor: float) -> np.ndarray:
    """Scale by `factor` and back, which removes detail and keeps the size."""
    image = Image.fromarray(pixels)
    width, height = (max(1, round(side * factor)) for side in image.size)
    scaled = image.resize((width, height), Image.Resampling.BICUBIC)
    return np.asarray(scaled.resize(image.size, Image.Resampling.BICUBIC))


def add_noise(pixels: np.ndarray, std: float, correlation: float = 0) -> np.ndarray:
    """Add Gaussian noise of `std` levels: white, or smoothed with a sigma of `correlation`."""
    # The pixels are the seed, so an image gets the same noise in any batch and any study.
    rng = np.random.default_rng(zlib.crc32(pixels.tobytes()))
    noise = rng.standard_normal(pixels.shape, np.float32)
    if correlation:
        noise = _apply_gaussian_filter(noise, correlation, "wrap")
        noise /= np.sqrt(np.mean(noise**2))
    return _round_to_uint8(pixels + std * noise)


def _compute_fitted_size(height: int, width: int, side: float) -> tuple[int, int]:
    scale = min(1, side / max(height, width))
    return max(1, round(height * scale)), max(1, round(width * scale))


def _compute_cropped_size(height: int, width: int, side: float) -> tuple[int, int]:
    return min(height, int(side)), min(width, int(side))


def _apply_gaussian_filter(values: np.ndarray, sigma: float, edge_mode: str) -> np.ndarray:
    from scipy.ndimage import gaussian_filter

    return gaussian_filter(values, (sigma, sigma, 0), mode=edge_mode)


def _round_to_uint8(levels: np.ndarray) -> np.ndarray:
    return levels.round().clip(0, 255).astype(np.uint8)


@dataclass(frozen=True)
class ConditionFamily:
    apply: Callable[..., np.ndarray]
    example: str
    ranges: tuple[tuple[float, float], ...]  # of each argument; only the first is required
    integer_arguments: bool = False
    compression: str = LOSSLESS  # of a file that holds the result
    compute_size: Callable[..., tuple[int, int]] | None = None  # None if the size is kept


_SIDE_RANGE = (8, 65_536)
FAMILIES = {
    "jpeg": ConditionFamily(
        compress_jpeg,
        "jpeg:75 (an integer quality from 1 to 100)",
        ((1, 100),),
        integer_arguments=True,
        compression="JPEG",
    ),
    "webp": ConditionFamily(
        compress_webp,
        "webp:75 (an integer quality from 1 to 100)",
        ((1, 100),),
        integer_arguments=True,
        compression="WEBP",
    ),
    "fit": ConditionFamily(
        shrink_to_fit,
        "fit:768 (an integer side of 8 pixels or more)",
        (_SIDE_RANGE,),
        integer_arguments=True,
        compute_size=_compute_fitted_size,
    ),
    "crop": ConditionFamily(
        crop_on_jpeg_grid,
        "crop:256 (an integer side of 8 pixels or more)",
        (_SIDE_RANGE,),
        integer_arguments=True,
        compute_size=_compute_cropped_size,
    ),
    "blur": ConditionFamily(apply_blur, "blur:1 (a sigma from 0.1 to 50 pixels)", ((0.1, 50),)),
    "resize": ConditionFamily(
        resize_and_restore, "resize:0.5 (a factor from 0.05 to 4)", ((0.05, 4),)
    ),
    "noise": ConditionFamily(
        add_noise,
        "noise:3 (0.1 to 255 levels), or noise:3:2 to correlate it over 0.1 to 50 pixels",
        ((0.1, 255), (0.1, 50)),
    ),
}


def canonicalize(condition: str) -> str:
    """Validate `condition` and return its canonical spelling."""
    steps = [
        ":".join([name, *(f"{value:g}" for value in arguments)])
        for name, arguments in _parse_steps(condition)
    ]
    text = "+".join(steps) or CLEAN
    return next((alias for alias, expansion in ALIASES.items() if expansion == text), text)


def apply_to_pixels(pixels: np.ndarray, condition: str) -> np.ndarray:
    for name, arguments in _parse_steps(condition):
        pixels = FAMILIES[name].apply(to_uint8(pixels), *arguments)
    return pixels


def apply_to_image(image: DecodedImage, condition: str) -> DecodedImage:
    """Apply `condition`. The result counts as lossless unless the last step compresses."""
    if not (steps := _parse_steps(condition)):
        return image
    compression = FAMILIES[steps[-1][0]].compression
    return DecodedImage(apply_to_pixels(image.pixels, condition), compression)


def apply_to_set(images: ImageSet, condition: str) -> ImageSet:
    """Return a lazy set of the images under `condition`."""
    if not (steps := _parse_steps(condition)):
        return images

    def compute_size(height: int, width: int) -> tuple[int, int]:
        for name, arguments in steps:
            if compute_step_size := FAMILIES[name].compute_size:
                height, width = compute_step_size(height, width, *arguments)
        return height, width

    cache_key = [steps, cache.hash_module_source(__name__, "pillow", "scipy")]
    transform = functools.partial(apply_to_image, condition=condition)
    transformed = images.map(cache_key, transform, compute_size)
    transformed.rows["compression"] = FAMILIES[steps[-1][0]].compression
    return transformed


@functools.cache
def _parse_steps(condition: str) -> list[tuple[str, list[float]]]:
    """Return the (family name, arguments) of each step of a chain such as `blur:1+jpeg:75`."""
    steps = []
    terms = condition.casefold().replace(" ", "").split("+")
    for step in "+".join(ALIASES.get(term, term) for term in terms).split("+"):
        if step == CLEAN:
            continue
        name, *texts = step.split(":")
        if name not in FAMILIES:
            raise UnknownNameError("condition", name, [CLEAN, *ALIASES, *FAMILIES])
        family = FAMILIES[name]
        try:
            arguments = [float(text) for text in texts]
        except ValueError:
            arguments = []
        are_in_range = all(
            low <= value <= high and (value.is_integer() or not family.integer_arguments)
            for value, (low, high) in zip(arguments, family.ranges, strict=False)
        )
        if not (are_in_range and 1 <= len(arguments) <= len(family.ranges)):
            raise SettingsError(
                f"The condition '{step}' is not valid. Write it as {family.example}."
            )
        steps.append((name, arguments))
    return steps
