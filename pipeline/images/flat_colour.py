"""Flat-colour versions of photos: a substitute for maps, which have far less detail."""

from collections.abc import Iterator

import numpy as np

from gengap.pipeline.common import cache
from gengap.pipeline.images import conditions
from gengap.pipeline.images.decode import DecodedImage
from gengap.pipeline.images.image_set import ImageSet, to_uint8

_COLOURS = np.array([(170, 198, 224), (196, 218, 190), (228, 222, 206), (244, 242, 238)], np.uint8)
_BRIGHTNESS_THRESHOLDS = (50, 110, 170)  # between consecutive colours


def flatten_colours(pixels: np.ndarray) -> np.ndarray:
    brightness = conditions.apply_blur(to_uint8(pixels), 2).mean(2)
    return _COLOURS[np.digitize(brightness, _BRIGHTNESS_THRESHOLDS)]


def apply_to_set(images: ImageSet) -> ImageSet:
    return images.derive(cache.hash_module_source(__name__, "scipy"), _flatten_all, "Flattening")


def _flatten_all(images: ImageSet) -> Iterator[DecodedImage]:
    return (DecodedImage(flatten_colours(pixels)) for pixels in images)
