"""Rendering images for storage and display: thumbnails, heat maps, overlays and differences."""

import io

import numpy as np
from PIL import Image

from gengap.pipeline.images.image_set import to_uint8

VIRIDIS = ("#440154", "#3B528B", "#21918C", "#5EC962", "#FDE725")
_MAX_LOSSLESS_SIDE = 64
_THUMBNAIL_SIDE = 128


def encode_png(pixels: np.ndarray, compress_level: int = 6) -> bytes:
    file = io.BytesIO()
    Image.fromarray(to_uint8(pixels)).save(file, "PNG", compress_level=compress_level)
    return file.getvalue()


def encode_thumbnail(pixels: np.ndarray) -> bytes:
    """Encode a small image losslessly as PNG, and a larger one downscaled as JPEG."""
    if max(pixels.shape) <= _MAX_LOSSLESS_SIDE:
        return encode_png(pixels)
    image, file = Image.fromarray(to_uint8(pixels)), io.BytesIO()
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    image.save(file, "JPEG", quality=85)
    return file.getvalue()


def resize_for_display(pixels: np.ndarray, side: int) -> np.ndarray:
    """Resize the long side to `side`. Upscaling does not smooth, which would hide artefacts."""
    image = Image.fromarray(pixels)
    scale = side / max(image.size)
    method = Image.Resampling.NEAREST if scale >= 1 else Image.Resampling.BOX
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    return np.asarray(image.resize(size, method))


def render_heatmap(plane: np.ndarray, low: float, high: float) -> np.ndarray:
    """Map values to viridis colours, from dark at `low` to bright at `high`."""
    channels = np.array([list(bytes.fromhex(colour[1:])) for colour in VIRIDIS]).T
    stops = np.linspace(0, 255, len(VIRIDIS))
    colours = np.stack([np.interp(range(256), stops, channel) for channel in channels], -1).round()
    levels = ((plane - low) / (high - low if high > low else 1) * 255).round().clip(0, 255)
    image = Image.fromarray(levels.astype(np.uint8))
    image.putpalette(colours.astype(np.uint8).tobytes())
    return np.asarray(image.convert("RGB"))


def overlay_heatmap(pixels: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """Blend the heat map `colours` over the greyscale image."""
    background = Image.fromarray(pixels).convert("L").convert("RGB")
    return np.asarray(Image.blend(background, Image.fromarray(colours), 0.6))


def amplify_difference(difference: np.ndarray) -> tuple[np.ndarray, int]:
    """Return `difference` amplified around mid grey, and the amplification factor."""
    factor = max(1, 127 // max(1, int(np.abs(difference).max())))
    return (128 + factor * difference.astype(np.int32)).clip(0, 255).astype(np.uint8), factor


def enhance_contrast(pixels: np.ndarray) -> np.ndarray:
    """Apply CLAHE to each channel, which makes a low-amplitude signal visible."""
    from skimage.exposure import equalize_adapthist

    channels = [equalize_adapthist(pixels[..., index], 16, clip_limit=0.2) for index in range(3)]
    return to_uint8(np.stack(channels, -1))
