"""Packs: cache entries that index many images and store the raw pixels of the small ones."""

import hashlib
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np

from gengap.pipeline.common import cache
from gengap.pipeline.images.decode import (
    STORED,
    VARIANT_DECODINGS,
    DecodedImage,
    Decoding,
    UnreadableImageError,
)
from gengap.pipeline.runtime import workers

# The pixel digest under each of the other decodings; 0 where it gives the same pixels.
VARIANT_DIGEST_FIELDS: dict[Decoding, str] = {
    decoding: f"{decoding}_digest" for decoding in VARIANT_DECODINGS
}
METADATA_FIELDS = [
    ("height", "i4"),
    ("width", "i4"),
    ("unrounded", "?"),  # float32 from 0 to 1 instead of uint8
    ("bytes", "i8"),  # the size of the file
    ("transposed", "?"),  # the decoding STORED swaps height and width
    ("digest", "u8"),
    *((field, "u8") for field in VARIANT_DIGEST_FIELDS.values()),
]
INDEX_DTYPE = np.dtype(
    [
        ("packed", "?"),  # the pixel file holds the image, followed by each variant that differs
        ("offset", "i8"),  # in the pixel file; if not packed, the index among the task's images
        ("encoding", "i4"),  # an index into `Pack.encodings`
        *METADATA_FIELDS,
    ]
)
MAX_PIXELS_IN_MEMORY = 1 << 24  # decoded at once, in one process
# For less work than this, starting worker processes costs more than it saves.
_MIN_PARALLEL_SECONDS = 0.25


@dataclass(frozen=True)
class PackTask:
    """The inputs of one pack. It must be picklable to run in a worker."""

    cache_path: Path
    load_images: Callable[[], Iterable[DecodedImage | UnreadableImageError]]
    estimated_seconds: float = 0.0  # 0 keeps the task in this process
    max_packed_area: float = math.inf  # the pixels of larger images are not stored
    # Receives the larger images with their digests while they are in memory.
    on_unpacked: Callable[[list[tuple[DecodedImage, int]]], None] | None = None


@dataclass(frozen=True)
class Pack:
    pixel_path: Path
    index: np.ndarray  # of INDEX_DTYPE; one row for each readable image
    encodings: list[list[str]]  # the distinct pairs of compression and JPEG settings
    errors: dict[int, str]  # by index among all of the task's images


def build_packs(tasks: Sequence[PackTask], label: str) -> list[Pack]:
    """Return the pack of each task, writing those that are not in the cache."""
    task_by_path = {task.cache_path: task for task in tasks}
    packs = {path: pack for path in task_by_path if (pack := _load_pack(path))}
    missing = [task for path, task in task_by_path.items() if path not in packs]
    missing.sort(key=lambda task: -task.estimated_seconds)  # so that no long task starts last
    use_workers = (
        len(missing) > 1
        and sum(task.estimated_seconds for task in missing) > _MIN_PARALLEL_SECONDS
        and workers.get_worker_count() > 1
    )
    jobs = [partial(_write_pack, task) for task in missing]
    outcomes = workers.run_jobs(jobs, label, [use_workers] * len(jobs))
    for task, outcome in zip(missing, outcomes, strict=True):
        packs[task.cache_path] = workers.unwrap_outcome(outcome)
    return [packs[task.cache_path] for task in tasks]


def compute_pixel_digest(pixels: np.ndarray) -> int:
    return _hash_pixels(np.ascontiguousarray(pixels).data, pixels.shape[1])


def compute_metadata(image: DecodedImage, digest: int) -> tuple:
    """Return the values of METADATA_FIELDS for an image whose pixel digest is `digest`."""
    height, width, _ = image.pixels.shape
    variant_digests = [0] * len(VARIANT_DECODINGS)
    for index, decoding in enumerate(VARIANT_DECODINGS):
        if decoding in image.variants:
            variant_digest = compute_pixel_digest(image.with_decoding(decoding).pixels)
            variant_digests[index] = 0 if variant_digest == digest else variant_digest
    is_transposed = STORED in image.variants and image.variants[STORED].width != width
    is_float = image.pixels.dtype == np.float32
    return height, width, is_float, image.file_size, is_transposed, digest, *variant_digests


def _write_pack(task: PackTask) -> Pack:
    rows, errors, unpacked = [], {}, []
    encodings: dict[tuple[str, str], int] = {}
    offset = unpacked_area = 0
    pixel_path = task.cache_path.with_suffix(".pixels")
    with cache.open_atomic(pixel_path) as file:
        for index, image in enumerate(task.load_images()):
            if isinstance(image, UnreadableImageError):
                errors[index] = str(image)
                continue
            data = np.ascontiguousarray(image.pixels).data
            height, width, _ = image.pixels.shape
            digest, is_packed = _hash_pixels(data, width), height * width <= task.max_packed_area
            encoding = encodings.setdefault((image.compression, image.jpeg), len(encodings))
            metadata = compute_metadata(image, digest)
            rows.append((is_packed, offset if is_packed else index, encoding, *metadata))
            if is_packed:
                offset += file.write(data)
                variant_digests = metadata[-len(VARIANT_DECODINGS) :]
                for decoding in compress(VARIANT_DECODINGS, variant_digests):
                    offset += file.write(image.with_decoding(decoding).pixels.tobytes())
            elif task.on_unpacked:
                unpacked.append((image, digest))
                if (unpacked_area := unpacked_area + height * width) >= MAX_PIXELS_IN_MEMORY:
                    task.on_unpacked(unpacked)
                    unpacked, unpacked_area = [], 0
    if task.on_unpacked and unpacked:
        task.on_unpacked(unpacked)
    pack = Pack(pixel_path, np.array(rows, INDEX_DTYPE), [list(pair) for pair in encodings], errors)
    header = {
        "encodings": pack.encodings,
        "errors": errors,
        "signature": _get_file_signature(pixel_path),
    }
    cache.save_entry(task.cache_path, {"index": pack.index, "header": cache.encode_json(header)})
    return pack


def _load_pack(path: Path) -> Pack | None:
    """Return None if the pack is missing or damaged."""
    pixel_path = path.with_suffix(".pixels")
    if not (arrays := cache.load_entry(path)) or not pixel_path.is_file():
        return None
    header = cache.decode_json(arrays["header"])
    is_unmodified = header["signature"] == _get_file_signature(pixel_path)
    if not is_unmodified and not _verify_digests(pixel_path, arrays["index"]):
        return None
    errors = {int(index): reason for index, reason in header["errors"].items()}
    return Pack(pixel_path, arrays["index"], header["encodings"], errors)


def _get_file_signature(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]


def _hash_pixels(data: bytes | memoryview, width: int) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:8]) ^ width


def _verify_digests(pixel_path: Path, index: np.ndarray) -> bool:
    with pixel_path.open("rb") as file:
        for row in index[index["packed"]]:
            height, width = int(row["height"]), int(row["width"])
            byte_count = height * width * (12 if row["unrounded"] else 3)
            expected = [(row["digest"], width)] + [
                (row[field], height if decoding == STORED and row["transposed"] else width)
                for decoding, field in VARIANT_DIGEST_FIELDS.items()
                if row[field]
            ]
            for digest, row_length in expected:
                if _hash_pixels(file.read(byte_count), row_length) != int(digest):
                    return False
    return True
