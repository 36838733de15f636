"""Paths, PIL images and arrays as a stream of pixels, for scoring without the pixel cache."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, count, groupby, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from gengap.pipeline.common.errors import GengapError
from gengap.pipeline.common.labels import escape_filename
from gengap.pipeline.common.paths import PathLike
from gengap.pipeline.images import decode
from gengap.pipeline.images.decode import DecodedImage, UnreadableImageError
from gengap.pipeline.images.image_set import to_uint8
from gengap.pipeline.readers import huggingface, manifests, registry
from gengap.pipeline.readers.items import Item
from gengap.pipeline.readers.scan import Scan
from gengap.pipeline.runtime import workers

ImageInput = PathLike | Image.Image | np.ndarray
ImageInputs = ImageInput | Iterable[ImageInput]

_WINDOW_BYTES_PER_THREAD = 2 << 20  # of encoded files that are decoded concurrently
_MAX_WINDOW_FILES = 256
_MAX_THREADS = 16
_MIN_THREADED_FILE_BYTES = 20_000  # smaller files spend their decoding time holding the GIL
_MAX_BATCH_PIXELS = 1 << 20
_MAX_BATCH_IMAGES = 128


class LazyImage(NamedTuple):
    name: str
    size: int  # approximate, in bytes
    read: Callable[[], DecodedImage]


class ReadResult[Prepared](NamedTuple):
    name: str
    image: Prepared | None
    error: str = ""  # why `image` is None


def iter_images(inputs: ImageInputs) -> Iterator[LazyImage]:
    """Yield each image in order. A directory, a manifest or an archive yields all of its images."""
    numbers = count()
    for value in _as_iterable(inputs):
        if isinstance(value, str | os.PathLike):
            yield from _iter_path_images(Path(value))
        elif isinstance(value, Image.Image):
            name = os.fsdecode(getattr(value, "filename", "")) or f"image {next(numbers)}"
            yield _convert_pil_image(escape_filename(name), value)
        elif isinstance(value, np.ndarray):
            for pixels in value if value.ndim == 4 else [value]:
                yield _convert_pil_image(f"image {next(numbers)}", _convert_array(pixels))
        else:
            raise GengapError(
                f"An image is a path, a PIL image or a NumPy array, not {type(value).__name__}."
            )


def iter_item_images(items: Iterable[Item]) -> Iterator[LazyImage]:
    """Yield the images of `items`. Archive members are read here, and files on the first use."""
    for archive, group in groupby(items, lambda item: item.member and item.file):
        if not archive:
            for item in group:
                read = partial(decode.read_image, item.file)
                yield LazyImage(item.name, _get_file_size(item.file), read)
            continue
        members = list(group)
        contents = registry.read_encoded((item.file, item.member) for item in members)
        for item, content in zip(members, contents, strict=True):
            size = len(content) if isinstance(content, bytes) else 0
            size = content.pixels.size if isinstance(content, DecodedImage) else size
            yield LazyImage(item.name, size, partial(registry.decode_content, content))


def count_images(inputs: ImageInputs) -> int | None:
    """Return the number of images, or None if counting would exhaust an iterator.

    Raises:
        GengapError: If a directory, a manifest or an archive is unreadable or holds no images.
    """
    if not isinstance(values := _as_iterable(inputs), Sequence | np.ndarray):
        return None
    image_count = 0
    for value in values:
        if isinstance(value, str | os.PathLike):
            image_count += sum(1 for _ in _iter_items(Path(value), is_quiet=True))
        else:
            image_count += len(value) if isinstance(value, np.ndarray) and value.ndim == 4 else 1
    return image_count


def read_windows[Prepared](
    images: Iterable[LazyImage], prepare: Callable[[DecodedImage], Prepared]
) -> Iterator[list[ReadResult[Prepared]]]:
    """Yield the prepared images a window at a time. Large files are read one window ahead."""

    def read_image(image: LazyImage) -> ReadResult[Prepared]:
        try:
            return ReadResult(image.name, prepare(image.read()))
        except UnreadableImageError as error:
            return ReadResult(image.name, None, str(error))

    thread_count = min(workers.get_worker_count(), _MAX_THREADS)
    executor = ThreadPoolExecutor(thread_count)
    try:
        pending_windows = (
            (executor.map if size >= _MIN_THREADED_FILE_BYTES * len(window) else map)(
                read_image, window
            )
            for window, size in _split_windows(images, thread_count * _WINDOW_BYTES_PER_THREAD)
        )
        # Taking the next window from `pending_windows` submits it to the executor.
        for current, _ in pairwise(chain(pending_windows, [iter(())])):
            yield list(current)
    finally:
        executor.shutdown(cancel_futures=True)


def batch_by_shape(shapes: dict[int, tuple[int, ...]]) -> Iterator[list[int]]:
    """Yield the keys of `shapes` in batches of one shape, each small enough for a forward pass."""
    keys_by_shape: dict[tuple[int, ...], list[int]] = {}
    for key, shape in shapes.items():
        keys_by_shape.setdefault(shape, []).append(key)
    for (height, width, *_), keys in keys_by_shape.items():
        batch_size = max(1, min(_MAX_BATCH_IMAGES, _MAX_BATCH_PIXELS // (height * width)))
        yield from (keys[start : start + batch_size] for start in range(0, len(keys), batch_size))


def _as_iterable(inputs: ImageInputs) -> Iterable[ImageInput]:
    is_pixels = isinstance(inputs, np.ndarray) and inputs.dtype.kind not in "OU"
    if is_pixels or isinstance(inputs, str | os.PathLike) or not isinstance(inputs, Iterable):
        return [inputs]  # type: ignore[list-item]
    return inputs


def _iter_path_images(path: Path) -> Iterator[LazyImage]:
    """A path that cannot be listed becomes an unreadable image, so that the stream continues."""
    try:
        yield from iter_item_images(_iter_items(path, is_quiet=False))
    except GengapError as error:
        read = partial(registry.decode_content, UnreadableImageError(str(error)))
        yield LazyImage(escape_filename(str(path)), 0, read)


def _iter_items(path: Path, is_quiet: bool) -> Iterator[Item]:
    """Yield the images at `path`, named by their path from the working directory."""
    if str(path).startswith(huggingface.PREFIX):
        path = huggingface.fetch_dataset(str(path))
    items: Iterator[Item]
    if os.path.isdir(path) or (registry.get_reader(path) and os.path.isfile(path)):
        items = _iter_scanned_items(scan := Scan(path, is_quiet))
        if (first := next(items, None)) is not None:
            items = chain([first], items)
        else:  # the directory may hold only a manifest of images elsewhere
            items = chain.from_iterable(_iter_manifest_items(Path(m.file)) for m in scan.manifests)
    elif manifests.is_manifest(path) and os.path.isfile(path):
        items = _iter_manifest_items(path)
    else:
        items = iter([Item(escape_filename(str(path)), str(path))])
    if (first := next(items, None)) is None:
        raise GengapError(f"{escape_filename(str(path))} holds no images.")
    yield from chain([first], items)


def _iter_scanned_items(scan: Scan) -> Iterator[Item]:
    yield from (Item(escape_filename(path), path) for *_, path in scan.iter_files())
    for archive in scan.list_archives():
        for item in archive.table.items:
            inner_path = item.name.removeprefix(archive.name_prefix)
            item.name = f"{escape_filename(item.file)}/{inner_path}"
            yield item


def _iter_manifest_items(path: Path) -> Iterator[Item]:
    for item in manifests.read_manifest(Item(path.name, str(path)), {}).items:
        item.name = escape_filename(
            str(path.parent / item.name if item.member else Path(item.file))
        )
        yield item


def _get_file_size(path: str) -> int:
    try:
        return os.path.getsize(path)
    except OSError, ValueError:
        return 0  # reading the file reports the cause


def _convert_pil_image(name: str, image: Image.Image) -> LazyImage:
    """Convert eagerly: a generator may close `image` when it is asked for the next one."""
    try:
        decoded = decode.convert_pil_image(image)
    except UnreadableImageError as error:
        raise GengapError(f"{name}: {error}.") from error
    return LazyImage(name, decoded.pixels.size // 3, lambda: decoded)


def _convert_array(pixels: np.ndarray) -> Image.Image:
    if not pixels.size or pixels.ndim < 2 or pixels.shape[2:] not in ((), (1,), (3,), (4,)):
        raise GengapError(
            f"An array of shape {pixels.shape} is not an image. Expected height x width x 3 in RGB "
            "order (or grey, or RGBA), or a stack of those."
        )
    is_unit_range = pixels.dtype.kind == "f" and pixels.min() >= 0 and pixels.max() <= 1
    if pixels.dtype != np.uint8 and not is_unit_range:
        raise GengapError(
            f"An image array must hold uint8, or floats from 0 to 1. This one holds {pixels.dtype} "
            f"from {pixels.min()} to {pixels.max()}."
        )
    return Image.fromarray(to_uint8(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels).copy())


def _split_windows(
    images: Iterable[LazyImage], max_bytes: int
) -> Iterator[tuple[list[LazyImage], int]]:
    window, size = [], 0
    for image in images:
        window.append(image)
        size += image.size
        if size >= max_bytes or len(window) == _MAX_WINDOW_FILES:
            yield window, size
            window, size = [], 0
    if window:
        yield window, size
