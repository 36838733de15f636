"""Images inside .npz files, streamed so that an array never has to fit in memory."""

import math
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import pandas as pd

from gengap.pipeline.common.errors import format_truncated_list
from gengap.pipeline.common.labels import parse_name, tokenize_name
from gengap.pipeline.images.decode import MAX_PIXELS, DecodedImage
from gengap.pipeline.readers import tables, zip_archives
from gengap.pipeline.readers.items import ImageTable, Item, UnreadableArchiveError

_CHANNEL_COUNTS = (1, 3)
_IMAGE_WORDS = frozenset(["image", "images", "img", "imgs", "x"])
_NON_IMAGE_WORDS = frozenset(
    ["mask", "masks", "depth", "feature", "features", "embedding", "embeddings", "latents"]
)
_COLUMN_WORDS = {  # array names are often plural
    **{f"{word}s": word for word in ("label", "target", "source", "generator", "group", "split")},
    "y": "label",
}


class _ArrayHeader(NamedTuple):
    shape: tuple[int, ...]
    is_fortran_order: bool
    dtype: np.dtype

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The shape with a leading image axis: H x W x 3 and 3 x H x W are single images."""
        is_single = len(self.shape) == 3 and (self.shape[2] in (1, 3, 4) or self.shape[0] == 3)
        return (1, *self.shape) if is_single else self.shape

    @property
    def is_colour(self) -> bool:
        return len(shape := self.batch_shape) == 4 and 3 in (shape[1], shape[3])


def list_members(file: Path) -> list[ImageTable]:
    """Each array of images is a directory. An array with a value for each image is a column."""
    headers = {}
    with _open_npz(file) as archive:
        for name in archive.namelist():
            with archive.open(name) as member:
                headers[name.removesuffix(".npy")] = _read_header(member)
    candidates = [key for key, header in headers.items() if len(header.shape) in (3, 4)]
    keys = _select_image_arrays(candidates, headers)
    image_tables = []
    for key in keys:
        _validate_image_array(file, key, headers[key])
        image_count = headers[key].batch_shape[0]
        items = [Item(f"{key}/{row}", str(file), member=(key, row)) for row in range(image_count)]
        cells = _read_columns(file, headers, key)
        is_single_image = len(keys) == 1 and headers[key].shape != headers[key].batch_shape
        image_tables.append(ImageTable(file, items, cells, is_single_image=is_single_image))
    if keys and (names := format_truncated_list(key for key in candidates if key not in keys)):
        image_tables[0].warnings.append(f"Skipped arrays in {file} that are not images: {names}.")
    return image_tables


def read_members(file: str, part: str, rows: Sequence[int]) -> Iterator[DecodedImage]:
    with _open_npz(file) as archive:
        stream, image_shape, data_offset = _open_array(archive, part)
        for row in rows:
            stream.seek(data_offset + row * math.prod(image_shape))
            data = stream.read(math.prod(image_shape))
            pixels = np.atleast_3d(np.frombuffer(data, np.uint8).reshape(image_shape))
            if pixels.shape[2] not in _CHANNEL_COUNTS:
                pixels = pixels.transpose(1, 2, 0)
            yield DecodedImage(pixels if pixels.shape[2] == 3 else pixels.repeat(3, 2))


def _select_image_arrays(candidates: list[str], headers: dict[str, _ArrayHeader]) -> list[str]:
    """Return the keys of the image arrays, without masks and other maps that accompany them."""
    keys = [key for key in candidates if _NON_IMAGE_WORDS.isdisjoint(tokenize_name(key))]
    if any(headers[key].is_colour for key in keys):
        keys = [key for key in keys if headers[key].is_colour or parse_name(key).label]
    proper_names = [key for key in keys if parse_name(key).is_name]
    if any(
        _IMAGE_WORDS.intersection(tokenize_name(key)) and not parse_name(key).label
        for key in set(keys) - set(proper_names)
    ):
        keys = [key for key in keys if key not in proper_names]  # `images` has all of the images
    return keys


def _validate_image_array(file: Path, key: str, header: _ArrayHeader) -> None:
    shape = header.batch_shape
    has_channels = len(shape) == 3 or shape[3] in _CHANNEL_COUNTS or shape[1] in _CHANNEL_COUNTS
    is_uint8 = header.dtype == np.uint8 and not header.is_fortran_order
    if not (is_uint8 and has_channels and math.prod(shape[1:]) <= 3 * MAX_PIXELS):
        raise UnreadableArchiveError(
            f"{file}: the array '{key}' is {header.dtype} of shape {header.shape}. Images must be "
            "uint8 in C order, N x height x width x 3."
        )


def _read_columns(
    file: Path, headers: dict[str, _ArrayHeader], image_key: str
) -> pd.DataFrame | None:
    """Return the arrays that describe `image_key`: `y_train` is the `label` of `x_train`."""
    image_count = headers[image_key].batch_shape[0]
    shapes = [(image_count,), (image_count, 1), *([()] if image_count == 1 else [])]
    cells = {}
    for key, (shape, _, dtype) in headers.items():
        is_small = image_count * dtype.itemsize <= tables.MAX_TABLE_BYTES
        is_column = shape in shapes and dtype.kind in "biufSU" and is_small
        if is_column and _get_splits(key) == _get_splits(image_key):
            words = [word for word in tokenize_name(key) if not parse_name(word).split]
            name = key if key == "y_true" else "_".join(_COLUMN_WORDS.get(w, w) for w in words)
            with _open_npz(file) as archive, archive.open(f"{key}.npy") as member:
                cells[name or key] = np.lib.format.read_array(member).reshape(-1).astype(str)
    return tables.convert_to_text(pd.DataFrame(cells), file) if cells and image_count else None


def _get_splits(key: str) -> set[str | None]:
    return {parse_name(word).split for word in tokenize_name(key)} - {None}


@lru_cache(maxsize=16)
def _open_array(archive: zipfile.ZipFile, key: str) -> tuple[IO[bytes], tuple[int, ...], int]:
    """Return a cached stream, so that the next shard does not decompress from the first row."""
    stream = archive.open(f"{key}.npy")
    return stream, _read_header(stream).batch_shape[1:], stream.tell()


@contextmanager
def _open_npz(file: str | Path) -> Iterator[zipfile.ZipFile]:
    try:
        yield zip_archives.open_zip(file)
    except (*zip_archives.CORRUPTION_ERRORS, UnreadableArchiveError) as error:
        cause = error.__cause__ or error
        raise UnreadableArchiveError(f"{file} is not a readable .npz file: {cause}") from error


def _read_header(member: IO[bytes]) -> _ArrayHeader:
    if np.lib.format.read_magic(member) == (1, 0):
        return _ArrayHeader(*np.lib.format.read_array_header_1_0(member))
    return _ArrayHeader(*np.lib.format.read_array_header_2_0(member))
