"""Converting Pillow images to 8-bit RGB, with or without colour management."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

_ICC_COLOUR_SPACE = slice(16, 20)  # the field in an ICC profile's header
_SRGB_TOLERANCE = 0.5  # mean absolute difference, in 8-bit levels


def convert_to_rgb(image: Image.Image) -> Image.Image:
    """Return the pixels of `image.convert("RGB")`: the profile and alpha are ignored."""
    if image.mode == "P" and image.has_transparency_data:
        image = image.convert("RGBA")  # the direct conversion gives the same pixels, but warns
    return image if image.mode == "RGB" else image.convert("RGB")


def render_as_srgb(image: Image.Image) -> Image.Image | None:
    """Return the image as a viewer shows it on white, or None if `convert_to_rgb` does so too."""
    profile = image.info.get("icc_profile") or b""
    if is_high_depth := image.mode.startswith("I") or image.mode == "F":
        image = _scale_to_8_bits(image)
    is_grey = Image.getmodebase(image.mode) == "L" and profile[_ICC_COLOUR_SPACE] == b"GRAY"
    mode = "L" if is_grey else "CMYK" if image.mode == "CMYK" else "RGB"
    transform = _build_srgb_transform(profile, mode) if profile else None
    alpha = None
    if image.has_transparency_data:
        image = image if image.mode == "RGBA" else image.convert("RGBA")
        if (channel := image.getchannel("A")).getextrema() != (255, 255):
            alpha = channel
    if not (is_high_depth or transform or alpha):
        return None
    image = transform.apply(image.convert(mode)) if transform else convert_to_rgb(image)
    return Image.composite(image, Image.new("RGB", image.size, "white"), alpha) if alpha else image


def _scale_to_8_bits(image: Image.Image) -> Image.Image:
    """Convert 16-bit or float greyscale. Pillow's own conversion clips instead of scaling."""
    levels = np.asarray(image)
    scaled = levels * np.float32(255 if image.mode == "F" else 1 / 257)
    grey = Image.fromarray(np.nan_to_num(scaled).round().clip(0, 255).astype(np.uint8))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(levels != image.info["transparency"]))
    return grey


@lru_cache(maxsize=32)
def _build_srgb_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return None for an invalid profile, and for one that equals sRGB up to rounding.

    Applying the latter would only add rounding noise to correct pixels.
    """
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except OSError, ImageCms.PyCMSError:
        return None
    levels = np.arange(0, 256, 17, dtype=np.uint8)
    colours = np.stack(np.meshgrid(levels, levels, levels), -1).reshape(len(levels), -1, 3)
    chart = Image.fromarray(colours).convert(mode)
    shift = np.asarray(transform.apply(chart), int) - np.asarray(chart.convert("RGB"))
    return None if np.abs(shift).mean() < _SRGB_TOLERANCE else transform
