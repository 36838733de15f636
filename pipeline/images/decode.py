"""The image decoder: the bytes of any supported file to 8-bit RGB pixels."""

import io
import os
import warnings
import zlib
from collections.abc import Mapping
from functools import cache, lru_cache
from importlib.util import find_spec
from typing import Literal, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, JpegImagePlugin, UnidentifiedImageError

from gengap.pipeline.common.errors import GengapError
from gengap.pipeline.images.colour import convert_to_rgb, render_as_srgb

# Which of a file's metadata is applied to its pixels.
Decoding = Literal["display", "upright", "stored"]
DISPLAY: Decoding = "display"  # as a viewer: orientation, colour profile, alpha and bit depth
UPRIGHT: Decoding = "upright"  # `ImageOps.exif_transpose(Image.open(file)).convert("RGB")`
STORED: Decoding = "stored"  # `Image.open(file).convert("RGB")`
VARIANT_DECODINGS = (UPRIGHT, STORED)
DECODINGS = (DISPLAY, *VARIANT_DECODINGS)

MAX_PIXELS = 100_000_000
MAX_BYTES = 1 << 30
FILE_TOO_LARGE_MESSAGE = f"the file is over the limit of {MAX_BYTES >> 30} GiB"
LOSSLESS = "lossless"
SUFFIXES = (
    *(".jpg", ".png", ".jpeg", ".jpe", ".jfif", ".mpo", ".webp", ".avif", ".gif"),
    *(".tif", ".tiff", ".bmp", ".ppm", ".pgm", ".heic", ".heif"),
)
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "TIFF", "BMP", "PPM")
_HEIF_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif1")
_PNG_CHANNEL_COUNTS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # by colour type
_SMALL_FILE_BYTES = 1 << 16
_OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_TOO_MANY_PIXELS_MESSAGE = f"over the limit of {MAX_PIXELS // 1_000_000} megapixels"


class UnreadableImageError(GengapError):
    """A file cannot be decoded. The message is the reason only, without the file name."""


class DecodedImage(NamedTuple):
    pixels: np.ndarray  # height x width x 3, under the decoding DISPLAY
    compression: str = LOSSLESS  # or the name of the lossy format
    jpeg: str = ""  # subsampling and quantisation tables; see `format_jpeg_settings`
    file_size: int = 0  # in bytes
    # The same file under the other decodings, where those may give other pixels. They are converted
    # to arrays only on request.
    variants: Mapping[Decoding, Image.Image] = {}

    def with_pixels(self, pixels: np.ndarray) -> DecodedImage:
        """Return an image with other pixels and the same file metadata."""
        return DecodedImage(pixels, self.compression, self.jpeg, self.file_size)

    def with_decoding(self, decoding: Decoding) -> DecodedImage:
        """Return the image with the pixels of `decoding`, and without variants."""
        if decoding not in self.variants:
            return self.with_pixels(self.pixels)
        return self.with_pixels(np.asarray(convert_to_rgb(self.variants[decoding])))


def read_image(path: str | os.PathLike[str]) -> DecodedImage:
    return decode_image(read_file_bytes(path))


def read_file_bytes(path: str | os.PathLike[str]) -> bytes:
    try:
        descriptor = os.open(path, _OPEN_FLAGS)
        try:
            # A small file takes one system call, which matters for a million files.
            if len(data := os.read(descriptor, _SMALL_FILE_BYTES)) == _SMALL_FILE_BYTES:
                if os.fstat(descriptor).st_size > MAX_BYTES:
                    raise UnreadableImageError(FILE_TOO_LARGE_MESSAGE)
                with open(descriptor, "rb", closefd=False) as file:
                    data += file.read()
        finally:
            os.close(descriptor)
    except OSError as error:
        raise UnreadableImageError(f"cannot be opened: {error.strerror}") from error
    return data


def decode_image(data: bytes) -> DecodedImage:
    if not data:
        raise UnreadableImageError("the file is empty")
    try:
        return _decode_small_jpeg(data) or _decode_with_pillow(data)
    except UnreadableImageError, MemoryError:
        raise
    except Exception as error:  # Pillow's plugins raise many exception types on a damaged file
        raise UnreadableImageError(_describe_error(error, data)) from error


def convert_pil_image(image: Image.Image) -> DecodedImage:
    """Convert an image that the caller owns. The result holds no reference to `image`."""
    try:
        # Only the bytes of a WebP file tell whether it is lossless.
        path = getattr(image, "filename", "") if image.format == "WEBP" else ""
        compression, jpeg = _detect_compression(image, read_file_bytes(path) if path else b"")
        decoded = _apply_metadata(image, compression, jpeg, file_size=0)
    except UnreadableImageError, MemoryError:
        raise
    except Exception as error:
        raise UnreadableImageError(_describe_error(error, b"")) from error
    return decoded._replace(
        variants={name: variant.copy() for name, variant in decoded.variants.items()}
    )


def format_jpeg_settings(image: JpegImagePlugin.JpegImageFile) -> str:
    """Return the chroma subsampling and the quantisation tables as one comparable string."""
    tables = [",".join(map(str, table)) for _, table in sorted(image.quantization.items())]
    return ";".join([str(JpegImagePlugin.get_sampling(image)), *tables])


def parse_jpeg_settings(settings: str) -> tuple[int, list[list[int]]]:
    """Return the subsampling and the tables of a `format_jpeg_settings` string."""
    subsampling, *tables = settings.split(";")
    return int(subsampling), [[int(step) for step in table.split(",")] for table in tables]


def _describe_error(error: Exception, data: bytes) -> str:
    if isinstance(error, Image.DecompressionBombError):
        return _TOO_MANY_PIXELS_MESSAGE
    if not isinstance(error, UnidentifiedImageError):
        return f"damaged or cut short: {error}"
    if data[4:].startswith(_HEIF_BRANDS) and "HEIF" not in _get_formats():
        return "HEIC needs the `heic` extra (pillow-heif)"
    return "not an image in a supported format"


@cache
def _get_formats() -> tuple[str, ...]:
    if find_spec("pillow_heif") is None:
        return _FORMATS
    import pillow_heif

    pillow_heif.register_heif_opener()
    return (*_FORMATS, "HEIF")


def _open_image(data: bytes) -> ImageFile.ImageFile:
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        image = Image.open(io.BytesIO(data), formats=_get_formats())
    if image.width * image.height > MAX_PIXELS:
        raise UnreadableImageError(
            f"{image.width} x {image.height} pixels is {_TOO_MANY_PIXELS_MESSAGE}"
        )
    return image


def _decode_with_pillow(data: bytes) -> DecodedImage:
    image = _open_image(data)
    decoded = _apply_metadata(image, *_detect_compression(image, data), len(data))
    if image.format == "PNG":
        _validate_png_row_count(image, data)
    return decoded


def _validate_png_row_count(image: Image.Image, data: bytes) -> None:
    """Refuse a PNG whose valid zlib stream ends early: Pillow leaves the missing rows zero."""
    width, height = image.size
    last_rows = np.asarray(image.crop((0, max(0, height - 2), width, height)))
    if all(row.any() for row in last_rows):  # two rows, because interlacing skips every other one
        return
    bits_per_pixel = data[24] * _PNG_CHANNEL_COUNTS[data[25]]
    missing_bytes = height * (1 + (width * bits_per_pixel + 7) // 8)  # at least, if interlaced
    decompressor, offset = zlib.decompressobj(), 8
    while offset < len(data) and missing_bytes > 0:
        length = int.from_bytes(data[offset : offset + 4])
        if data[offset + 4 : offset + 8] == b"IDAT":
            chunk = data[offset + 8 : offset + 8 + length]
            missing_bytes -= len(decompressor.decompress(chunk, missing_bytes))
        offset += length + 12
    if missing_bytes > 0:
        raise UnreadableImageError(f"damaged or cut short: it has fewer than {height} rows of data")


def _apply_metadata(
    stored: Image.Image, compression: str, jpeg: str, file_size: int
) -> DecodedImage:
    stored.load()  # a PNG's EXIF chunk can follow its pixels
    upright = ImageOps.exif_transpose(stored) if _has_orientation(stored) else stored
    variants: dict[Decoding, Image.Image] = {}
    if (rendered := render_as_srgb(upright)) is not None:
        variants = {UPRIGHT: upright, STORED: stored}
    elif upright is not stored:
        variants = {STORED: stored}
    pixels = np.asarray(rendered or convert_to_rgb(upright))
    return DecodedImage(pixels, compression, jpeg, file_size, variants)


def _has_orientation(image: Image.Image) -> bool:
    return image.getexif().get(ExifTags.Base.Orientation, 1) != 1


def _detect_compression(image: Image.Image, data: bytes) -> tuple[str, str]:
    """Return the `compression` and `jpeg` fields of a `DecodedImage`."""
    if isinstance(image, JpegImagePlugin.JpegImageFile):
        return "JPEG", format_jpeg_settings(image)
    if image.format in ("AVIF", "HEIF") or (image.format == "WEBP" and b"VP8L" not in data):
        return image.format, ""
    return "JPEG in TIFF" if "jpeg" in str(image.info.get("compression")) else LOSSLESS, ""


def _decode_small_jpeg(data: bytes) -> DecodedImage | None:
    """Decode a small RGB JPEG without metadata to apply. Return None for any other file.

    Parsing the header is most of the cost of a small file. A data set has few distinct headers, so
    each is parsed once.
    """
    if len(data) >= _SMALL_FILE_BYTES or not data.startswith(b"\xff\xd8"):
        return None
    header = _extract_jpeg_header(data[: data.find(b"\xff\xda") + 14])
    if not (parsed := _parse_plain_jpeg_header(header)):
        return None
    (width, height), settings = parsed
    buffer = Image.frombytes("RGB", (width, height), data, "jpeg", "RGB", "").tobytes()
    pixels = np.ndarray((height, width, 3), np.uint8, buffer)
    return DecodedImage(pixels, "JPEG", settings, len(data))


@lru_cache(maxsize=16)
def _extract_jpeg_header(prefix: bytes) -> bytes:
    """Return the segments up to the first scan, without the Huffman tables, which vary by file."""
    segments, offset = [prefix[:2]], 2
    while offset + 4 <= len(prefix) and prefix[offset] == 0xFF:
        marker = prefix[offset + 1]
        end = offset + 2 + int.from_bytes(prefix[offset + 2 : offset + 4])
        if marker != 0xC4:
            segments.append(prefix[offset:end])
        if marker == 0xDA and end <= len(prefix):
            return b"".join(segments)
        offset = end
    return b""


@lru_cache(maxsize=256)
def _parse_plain_jpeg_header(header: bytes) -> tuple[tuple[int, int], str] | None:
    """Return (width, height) and the JPEG settings, or None if the file needs the full decoder."""
    if not header or b"MPF\0" in header:
        return None
    image = _open_image(header)
    if image.mode != "RGB" or _has_orientation(image) or image.info.get("icc_profile"):
        return None
    assert isinstance(image, JpegImagePlugin.JpegImageFile)
    return image.size, format_jpeg_settings(image)
