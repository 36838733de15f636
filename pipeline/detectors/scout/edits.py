"""Random training augmentations. Both classes get the same ones, so none predicts the label."""

import zlib

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps

from gengap.pipeline.images import conditions

_FILTERS = (Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS)


def create_edited_copy(pixels: np.ndarray, copy_index: int) -> np.ndarray:
    """Return a random square crop: rescaled, and with some probability edited and compressed."""
    # Seeded by the image, so that every model gets the same copy and can share its features.
    rng = np.random.default_rng([zlib.crc32(pixels.tobytes()), copy_index])
    image = _crop_random_square(pixels, rng)
    if rng.random() < 0.5:
        image = ImageOps.mirror(image)
    if rng.random() < 0.6:
        image = EDITS[rng.integers(len(EDITS))](image, rng)
    compress = (None, conditions.compress_webp, *[conditions.compress_jpeg] * 3)[rng.integers(5)]
    return compress(np.asarray(image), rng.uniform(45, 96)) if compress else np.asarray(image)


def _crop_random_square(pixels: np.ndarray, rng: Generator) -> Image.Image:
    """The scale is random, because the size of JPEG blocks would reveal the file's resolution."""
    height, width = pixels.shape[:2]
    side = max(1, round(min(height, width) * rng.uniform(0.55, 1)))
    top, left = rng.integers(height - side + 1), rng.integers(width - side + 1)
    image = Image.fromarray(pixels[top : top + side, left : left + side])
    return _resize_square(image, min(side, 160 * 6 ** rng.random()), rng)


def _resize_square(image: Image.Image, side: float, rng: Generator) -> Image.Image:
    return image.resize((max(1, round(side)),) * 2, _FILTERS[rng.integers(len(_FILTERS))])


def denoise(image: Image.Image, rng: Generator) -> Image.Image:
    """Smooth away weak detail and keep the edges."""
    levels = np.asarray(image, np.float32)
    smooth = np.asarray(image.filter(ImageFilter.GaussianBlur(rng.uniform(1, 3))), np.float32)
    energy = np.square(levels - smooth).mean(2, keepdims=True)
    detail_weight = energy / (energy + rng.uniform(5, 20) ** 2)
    return Image.fromarray((smooth + detail_weight * (levels - smooth)).round().astype(np.uint8))


def enlarge(image: Image.Image, rng: Generator) -> Image.Image:
    small = _resize_square(image, min(image.width, rng.uniform(128, 384)), rng)
    return _resize_square(small, small.width * rng.uniform(1.5, 3), rng)


def grade_colours(image: Image.Image, rng: Generator) -> Image.Image:
    image = image.filter(ImageFilter.UnsharpMask(rng.uniform(1, 4), int(rng.integers(30, 180))))
    image = ImageEnhance.Color(image).enhance(rng.uniform(0.6, 1.7))
    image = ImageEnhance.Contrast(image).enhance(rng.uniform(0.85, 1.35))
    curves = np.linspace(0, 1, 256) ** (rng.uniform(0.8, 1.25) * rng.uniform(0.9, 1.1, (3, 1)))
    return image.point((255 * curves).round().astype(int).ravel().tolist())


def shrink_to_thumbnail(image: Image.Image, rng: Generator) -> Image.Image:
    return _resize_square(image, min(image.width, rng.uniform(96, 224)), rng)


def add_letterbox(image: Image.Image, rng: Generator) -> Image.Image:
    bar = round(image.width * rng.uniform(0.05, 0.22))
    bar_width, bar_height = rng.permutation([bar, 0]).tolist()
    inner = ImageOps.crop(image, (bar_width, bar_height))
    return ImageOps.expand(
        inner, (bar_width, bar_height), "black" if rng.random() < 0.7 else "white"
    )


def embed_in_screenshot(image: Image.Image, rng: Generator) -> Image.Image:
    """Return the image pasted on a page, among bars and lines of text."""
    side = int(rng.integers(500, 900))
    background, foreground = ((250, 40), (25, 220))[rng.integers(2)]
    page = Image.new("RGB", (side, side), (background,) * 3)
    draw = ImageDraw.Draw(page)
    draw.rectangle((0, 0, side, rng.uniform(20, 80)), tuple(rng.integers(256, size=3).tolist()))
    for top in range(90, side, int(rng.integers(18, 60))):
        words = "".join(rng.choice(list("etaoinshrdlu   "), rng.integers(10, 90)))
        draw.text((20, top), words, (foreground,) * 3, font_size=15)
    inner = _resize_square(image, side * rng.uniform(0.55, 0.9), rng)
    left, top = rng.integers(side - inner.width + 1, size=2).tolist()
    page.paste(inner, (left, top))
    return page


def add_grain(image: Image.Image, rng: Generator) -> Image.Image:
    return Image.fromarray(conditions.add_noise(np.asarray(image), rng.uniform(1, 8)))


EDITS = (
    denoise,
    enlarge,
    grade_colours,
    shrink_to_thumbnail,
    add_letterbox,
    embed_in_screenshot,
    add_grain,
)
