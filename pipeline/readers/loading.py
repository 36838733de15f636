"""Decoding listed images once, shard by shard, into the cache of their metadata and digests."""

import math
import os
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import chain, groupby, islice, pairwise

import numpy as np

from gengap.pipeline.common import cache
from gengap.pipeline.common.errors import GengapError
from gengap.pipeline.images import pixel_cache
from gengap.pipeline.images.decode import DecodedImage, UnreadableImageError
from gengap.pipeline.images.image_set import ImageSet
from gengap.pipeline.readers import registry
from gengap.pipeline.readers.items import Item
from gengap.pipeline.runtime import workers

ImageCallback = Callable[[ImageSet], None]
_SHARD_BYTES = 16 << 20  # mean size of a shard's files
_FILE_OVERHEAD_BYTES = 4096  # decoding this many bytes takes as long as opening a file
_DECODED_BYTES_PER_SECOND = 80e6
_MAX_CACHED_AREA = 128 * 128  # up to this area, opening a file costs more than storing its pixels
_CACHED_BYTES = 4 << 30  # once the image cache is this large, no more pixels of files are added
_DECODED_SIZE_FACTOR = 3  # of small images, relative to their files


@dataclass(frozen=True)
class LoadResult:
    items: list[Item]  # the readable items, in the order of `images`
    images: ImageSet
    unreadable: list[tuple[str, str]]  # (name, reason)


@dataclass(frozen=True, eq=False)
class _ShardReader:
    """Decodes the images of one shard from their files."""

    locators: list[registry.Locator]
    signatures: np.ndarray
    half: str | None

    def __iter__(self) -> Iterator[DecodedImage | UnreadableImageError]:
        for image in registry.read_decoded(self.locators):
            yield image if isinstance(image, UnreadableImageError) else self._crop_half(image)

    def read(self, offsets: list[int]) -> Iterator[DecodedImage]:
        locators = [self.locators[offset] for offset in offsets]
        files = [file for file, _ in locators]
        signatures = zip(files, iter_file_signatures(files), self.signatures[offsets], strict=True)
        for file, actual, expected in signatures:
            if actual != tuple(expected):
                raise GengapError(f"{file} changed during the run. Run it again.")
        contents = registry.read_encoded(locators)
        thread_count = min(len(offsets), workers.get_thread_count())
        with ThreadPoolExecutor(thread_count) as executor:
            while batch := list(islice(contents, thread_count)):
                yield from (executor.map if thread_count > 1 else map)(self._decode, batch)

    def _decode(self, content: registry.Content) -> DecodedImage:
        return self._crop_half(registry.decode_content(content))

    def _crop_half(self, image: DecodedImage) -> DecodedImage:
        """Return one of two pictures that are stored side by side, as in the pix2pix data sets."""
        if not self.half:
            return image
        width = max(1, image.pixels.shape[1] // 2)
        pixels = image.pixels[:, :width] if self.half == "left" else image.pixels[:, -width:]
        return DecodedImage(np.ascontiguousarray(pixels), image.compression, image.jpeg)


def load_images(
    items: Sequence[Item],
    source_name: str,
    half: str | None = None,
    callback: ImageCallback | None = None,
) -> LoadResult:
    """Decode `items`. `callback` gets the newly decoded images whose pixels are not cached."""
    # A file that failed without the HEIC extra must be decoded again once it is installed.
    has_heif = find_spec("pillow_heif") is not None
    decoder_key = cache.hash_module_source(__name__, "pillow"), has_heif, half
    free_bytes = _CACHED_BYTES - cache.measure_size("images")[1]
    shards, tasks = [], []
    for shard_items, signatures, work_bytes in _split_shards(items):
        reader = _ShardReader([(item.file, item.member) for item in shard_items], signatures, half)
        shard_id = cache.compute_digest(
            os.fsencode("\0".join(item.file for item in shard_items)),
            [item.member for item in shard_items if item.member],
        )
        max_area: float = _MAX_CACHED_AREA if free_bytes > 0 else 0
        if _get_array_key(shard_items[0]):
            max_area = math.inf  # a compressed array has no random access, so it is always cached
        key = cache.compute_digest(shard_id, signatures.tobytes(), decoder_key)
        if not (entry := cache.get_entry_path("images", key)).exists():
            free_bytes -= _DECODED_SIZE_FACTOR * work_bytes
        on_decoded = partial(_invoke_callback, callback, shard_id) if callback else None
        seconds = work_bytes / _DECODED_BYTES_PER_SECOND
        shards.append((shard_items, shard_id, reader))
        tasks.append(pixel_cache.PackTask(entry, reader.__iter__, seconds, max_area, on_decoded))
    readable, unreadable, image_sets = [], [], []
    packs = pixel_cache.build_packs(tasks, f"Reading {source_name}")
    for (shard_items, shard_id, reader), pack in zip(shards, packs, strict=True):
        readable += [item for index, item in enumerate(shard_items) if index not in pack.errors]
        unreadable += [(shard_items[index].name, reason) for index, reason in pack.errors.items()]
        image_sets.append(ImageSet.from_pack(pack, shard_id, reader))
    images = ImageSet.concatenate(image_sets)
    images.rows["name"] = [item.name for item in readable]
    return LoadResult(readable, images, unreadable)


def _split_shards(items: Sequence[Item]) -> Iterator[tuple[list[Item], np.ndarray, int]]:
    """Yield each shard's items, their file signatures, and its decoding work in bytes.

    The hash of an image's name decides whether a shard ends there, so a new file changes one shard.
    """
    for array_key, group in groupby(items, _get_array_key):
        run = list(group)
        image_counts = Counter(item.file for item in run)
        values = chain.from_iterable(iter_file_signatures(list(image_counts)))
        signatures = np.fromiter(values, np.int64).reshape(-1, 3)
        sizes = signatures[:, 0] // list(image_counts.values()) + _FILE_OVERHEAD_BYTES
        if len(image_counts) < len(run):
            index_by_file = {file: index for index, file in enumerate(image_counts)}
            file_indices = [index_by_file[item.file] for item in run]
            signatures, sizes = signatures[file_indices], sizes[file_indices]
        checksums = np.fromiter((zlib.crc32(item.name.encode()) for item in run), np.uint32)
        uniform = checksums * np.uint32(2654435761) / 2**32  # decorrelates similar names
        ends = [] if array_key else (np.flatnonzero(uniform < sizes / _SHARD_BYTES) + 1).tolist()
        for start, end in pairwise(sorted({0, *ends, len(run)})):
            work_bytes = 0 if array_key else int(sizes[start:end].sum())
            yield run[start:end], signatures[start:end], work_bytes


def _get_array_key(item: Item) -> tuple[str, str] | None:
    """Return (file, array name) if `item` is a row of an .npz array."""
    is_npz = item.member and item.file.casefold().endswith(".npz")
    return (item.file, item.member[0]) if item.member and is_npz else None


def _invoke_callback(
    callback: ImageCallback, shard_id: str, images: list[tuple[DecodedImage, int]]
) -> None:
    callback(ImageSet.from_decoded(images, shard_id))


def iter_file_signatures(files: list[str]) -> Iterator[tuple[int, int, int]]:
    """Yield each file's (size, mtime, ctime). The ctime reveals an edit that restores the mtime."""
    directory: str | None = None
    descriptor: int | None = None
    try:
        for file in files:
            parent, slash, name = file.rpartition("/")
            try:
                # A lookup relative to an open directory saves the kernel most of its path walk.
                if parent != directory and os.stat in os.supports_dir_fd:
                    new_descriptor = os.open(parent + slash or ".", os.O_RDONLY)
                    previous, descriptor, directory = descriptor, new_descriptor, parent
                    if previous is not None:
                        os.close(previous)
                status = os.stat(file if descriptor is None else name, dir_fd=descriptor)
                yield status.st_size, status.st_mtime_ns, status.st_ctime_ns
            except OSError:
                yield 0, 0, 0
    finally:
        if descriptor is not None:
            os.close(descriptor)
