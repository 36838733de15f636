"""The transform that removes differences of compression and size between real and fake images."""

import json
from dataclasses import asdict, dataclass

import numpy as np

from gengap.pipeline.common import cache
from gengap.pipeline.images import conditions
from gengap.pipeline.images.centre_crop import JPEG_MCU_SIZE, compute_centre_offset
from gengap.pipeline.images.decode import LOSSLESS, DecodedImage, parse_jpeg_settings
from gengap.pipeline.images.image_set import ImageSet, to_uint8
from gengap.pipeline.images.pixel_cache import compute_pixel_digest

_SHIFT = 3
_RECOMPRESSION_QUALITY = 50


@dataclass(frozen=True)
class MatchingTransform:
    """The result depends on an image's pixels and compression, never on its label.

    The field names are stored in `models.treatment` and are part of model digests.
    """

    donors: tuple[str, ...] = ()  # JPEG settings for lossless images, repeated by frequency
    crop: tuple[int, int] | None = None  # the maximum height and width
    blunt: bool = False  # shift off the JPEG grid and recompress, if both classes are lossy
    square: bool = False

    @classmethod
    def from_json(cls, text: object) -> MatchingTransform:
        """Parse `models.treatment`, which is NULL for the identity transform."""
        if not isinstance(text, str):
            return cls()
        fields = json.loads(text)
        settings, crop = fields.pop("settings"), fields.pop("crop")
        donors = tuple(settings[index] for index in fields.pop("donors"))
        return cls(donors, tuple(crop) if crop else None, **fields)

    def to_json(self) -> str | None:
        if not self:
            return None
        settings = list(dict.fromkeys(self.donors))
        donors = [settings.index(donor) for donor in self.donors]
        return json.dumps(asdict(self) | {"settings": settings, "donors": donors})

    @property
    def shift(self) -> int:
        """The distance in pixels by which the image is moved up and to the left."""
        return _SHIFT if self.blunt else 0

    def __bool__(self) -> bool:
        return bool(self.donors or self.crop or self.blunt or self.square)

    def __call__(self, image: DecodedImage) -> DecodedImage:
        if self.donors and image.compression == LOSSLESS:
            subsampling, tables = parse_jpeg_settings(
                self.choose_donor(compute_pixel_digest(image.pixels))
            )
            image = conditions.encode_and_decode(
                image.pixels, "JPEG", qtables=tables, subsampling=subsampling
            )
        top, left, height, width = self.compute_window(*image.pixels.shape[:2])
        pixels = image.pixels[top : top + height, left : left + width]
        if not self.blunt:
            return image.with_pixels(np.ascontiguousarray(pixels))
        padded = np.pad(to_uint8(pixels), ((0, _SHIFT), (0, _SHIFT), (0, 0)), "reflect")
        return conditions.encode_and_decode(
            padded[_SHIFT:, _SHIFT:], "JPEG", quality=_RECOMPRESSION_QUALITY
        )

    def apply(self, images: ImageSet) -> ImageSet:
        """Return a lazy set. Unchanged images keep their digests, and so their cached scores."""
        changed = self.blunt | self._get_compression_mask(images) | self._get_crop_mask(images)
        if not changed.any():
            return images
        cache_key = [self.to_json(), cache.hash_module_source(__name__, "pillow")]
        rows = images.map(cache_key, self, self.compute_size).rows
        rows[~changed] = images.rows[~changed]
        return ImageSet(rows)

    def restrict_to(self, images: ImageSet) -> MatchingTransform:
        """Return a transform with only the steps that change at least one of `images`."""
        needs_crop = bool(self._get_crop_mask(images).any())
        return MatchingTransform(
            self.donors if self._get_compression_mask(images).any() else (),
            self.crop if needs_crop else None,
            self.blunt,
            self.square and needs_crop,
        )

    def _get_compression_mask(self, images: ImageSet) -> np.ndarray:
        return (images.rows["compression"] == LOSSLESS) & bool(self.donors)

    def _get_crop_mask(self, images: ImageSet) -> np.ndarray:
        height, width = images.rows["height"], images.rows["width"]
        max_height, max_width = self.crop or (np.inf, np.inf)
        return (height > max_height) | (width > max_width) | (self.square & (height != width))

    def choose_donor(self, digest: int) -> str:
        return self.donors[int(digest) % len(self.donors)]

    def compute_size(self, height: int, width: int) -> tuple[int, int]:
        if self.crop:
            height, width = min(height, self.crop[0]), min(width, self.crop[1])
        return (min(height, width),) * 2 if self.square else (height, width)

    def compute_window(self, height: int, width: int) -> tuple[int, int, int, int]:
        """Return the (top, left, height, width) of the crop of an image of this size."""
        crop_height, crop_width = self.compute_size(height, width)
        top = compute_centre_offset(height, crop_height, JPEG_MCU_SIZE)
        left = compute_centre_offset(width, crop_width, JPEG_MCU_SIZE)
        return top, left, crop_height, crop_width

    def describe(self) -> str:
        steps = []
        if self.donors:
            steps.append("lossless images saved once as JPEG with the other class's settings")
        if self.square:
            limit = f" of at most {self.crop[0]} pixels" if self.crop else ""
            steps.append(f"cropped to a square{limit}")
        elif self.crop:
            steps.append(f"cropped to {self.crop[1]} x {self.crop[0]}")
        if self.blunt:
            steps.append(f"shifted {_SHIFT} pixels and saved as JPEG {_RECOMPRESSION_QUALITY}")
        return "; ".join(steps)
