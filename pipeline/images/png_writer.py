"""Writing PNG files that record their producer, so that a command overwrites only its own."""

import os
from pathlib import Path

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from gengap.pipeline.common import cache
from gengap.pipeline.common.errors import GengapError

_PRODUCER_KEY = "Software"


def validate_output_path(path: Path, producer: str) -> None:
    """Refuse an existing path, unless it is a PNG that was written with this `producer`."""
    if os.path.lexists(path) and _read_producer(path) != producer:
        raise GengapError(
            f"{path} would be overwritten, and it is not an earlier result of this command. "
            "Choose another --out, or remove that file."
        )


def write_png(path: Path, pixels: np.ndarray, producer: str, compress_level: int) -> None:
    validate_output_path(path, producer)
    text = PngInfo()
    text.add_text(_PRODUCER_KEY, producer)
    with cache.open_atomic(path) as stream:
        Image.fromarray(pixels).save(stream, "PNG", compress_level=compress_level, pnginfo=text)


def _read_producer(path: Path) -> str | None:
    try:
        with Image.open(path, formats=["PNG"]) as image:
            return image.info.get(_PRODUCER_KEY)
    except OSError, ValueError, Image.DecompressionBombError:
        return None
