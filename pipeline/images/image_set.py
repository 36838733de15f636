"""A lazy set of images: the location, metadata and pending transforms of each, without pixels."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby, islice, pairwise
from operator import attrgetter, itemgetter
from typing import Protocol

import numpy as np

from gengap.pipeline.common import cache
from gengap.pipeline.images import pixel_cache
from gengap.pipeline.images.decode import DISPLAY, LOSSLESS, STORED, DecodedImage, Decoding
from gengap.pipeline.images.pixel_cache import METADATA_FIELDS, VARIANT_DIGEST_FIELDS

ROW_DTYPE = np.dtype(
    [
        ("name", "O"),
        ("origin", "O"),  # an ImageReader or, if packed, the path of a pack's pixel file
        ("offset", "i8"),  # within the origin
        ("packed", "?"),  # a pack holds exactly these pixels
        ("shard", "O"),  # identifies the images that were read together; see `per_image_cache`
        ("compression", "O"),
        ("jpeg", "O"),
        *METADATA_FIELDS,
    ]
)
ImageTransform = Callable[[DecodedImage], DecodedImage]
_IMAGES_PER_PACK = 2000
_MIN_FULL_SIZE_AREA = 1 << 17  # pixels: about 360 x 360
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class ImageReader(Protocol):
    def read(self, offsets: list[int]) -> Iterable[DecodedImage]: ...


@dataclass(frozen=True, eq=False)
class ImageSet:
    rows: np.ndarray  # of ROW_DTYPE

    @classmethod
    def from_pack(
        cls, pack: pixel_cache.Pack, shard: str, unpacked: ImageReader | None = None
    ) -> ImageSet:
        """Return a pack's images, without names. `unpacked` reads those that it only indexes."""
        rows = np.zeros(len(pack.index), ROW_DTYPE)
        for field in ("packed", "offset", *dict(METADATA_FIELDS)):
            rows[field] = pack.index[field]
        origins = np.array([unpacked, str(pack.pixel_path)], object)
        rows["origin"] = origins[rows["packed"].astype(int)]
        rows["shard"] = np.array([shard], object)
        encodings = np.array(pack.encodings, object).reshape(-1, 2)
        rows["compression"], rows["jpeg"] = encodings[pack.index["encoding"]].T
        return cls(rows)

    @classmethod
    def from_decoded(cls, images: Sequence[tuple[DecodedImage, int]], shard: str) -> ImageSet:
        """Return a set of images in memory, given as (image, pixel digest)."""
        reader = MemoizedReader(cls.concatenate([]), dict(enumerate(image for image, _ in images)))
        rows = [
            (
                *("", reader, index, False, shard, image.compression, image.jpeg),
                *pixel_cache.compute_metadata(image, digest),
            )
            for index, (image, digest) in enumerate(images)
        ]
        return cls(np.array(rows, ROW_DTYPE))

    @classmethod
    def concatenate(cls, sets: Iterable[ImageSet]) -> ImageSet:
        return cls(np.concatenate([np.empty(0, ROW_DTYPE), *(images.rows for images in sets)]))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, selection: slice | np.ndarray | list[int]) -> ImageSet:
        return ImageSet(self.rows[selection])

    def __iter__(self) -> Iterator[np.ndarray]:
        for batch in self.iter_batches():
            yield from batch

    @cached_property
    def content_digest(self) -> str:
        """A digest of the pixels of all images, in order."""
        return cache.compute_digest(self.rows["digest"].tobytes())

    @property
    def short_sides(self) -> np.ndarray:
        return np.minimum(self.rows["height"], self.rows["width"])

    @property
    def areas(self) -> np.ndarray:
        return self.rows["height"].astype(np.int64) * self.rows["width"]

    @property
    def is_packed(self) -> bool:
        return bool(self.rows["packed"].all())

    @property
    def is_full_size(self) -> bool:
        """Whether the mean area is too large to decode the images repeatedly."""
        return bool(self.areas.sum() > _MIN_FULL_SIZE_AREA * len(self))

    def select_bands(self, tops: np.ndarray, height: int) -> ImageSet:
        """Return `height` rows of each packed image from `tops`, so that a crop reads less."""
        assert self.is_packed
        rows = self.rows.copy()
        rows["offset"] += tops.astype(np.int64) * rows["width"] * np.where(rows["unrounded"], 12, 3)
        rows["height"] = np.minimum(rows["height"], height)
        return ImageSet(rows)

    def iter_decoded(self) -> Iterator[DecodedImage]:
        """Yield the images in order, with the metadata of their files."""
        readers = np.where(self.rows["packed"], np.array(None), self.rows["origin"])
        for start, stop in _find_runs(readers):
            part = self[start:stop]
            if readers[start] is None:
                columns = (part.rows[field].tolist() for field in ("compression", "jpeg", "bytes"))
                yield from map(DecodedImage, part, *columns, strict=True)
            else:
                yield from readers[start].read(part.rows["offset"].tolist())

    def iter_batches(self, max_pixels: int = 1 << 17) -> Iterator[np.ndarray]:
        """Yield the images in order, as N x H x W x 3 arrays of up to `max_pixels` or one image."""
        if not self.is_packed:
            yield from _stack_batches((image.pixels for image in self.iter_decoded()), max_pixels)
            return
        shapes = np.column_stack([self.rows[field] for field in ("height", "width", "unrounded")])
        for run_start, run_stop in _find_runs(shapes):
            height, width, is_float = shapes[run_start].tolist()
            batch_size = max(1, max_pixels // (height * width))
            for start in range(run_start, run_stop, batch_size):
                rows = self.rows[start : min(start + batch_size, run_stop)]
                batch = np.empty((len(rows), height, width, 3), "f4" if is_float else "u1")
                _read_packed_pixels(batch, rows["origin"], rows["offset"])
                yield batch

    def split_indices(self, image_count: int) -> list[np.ndarray]:
        """Return consecutive index ranges of about `image_count` images, or fewer large ones."""
        weights = np.maximum(self.areas / pixel_cache.MAX_PIXELS_IN_MEMORY, 1 / image_count)
        boundaries = np.flatnonzero(np.diff(np.floor(np.cumsum(weights) - weights / 2))) + 1
        return np.split(np.arange(len(self)), boundaries) if len(self) else []

    def memoize(self) -> ImageSet:
        """Return a set that decodes each distinct image on first use and keeps it in memory."""
        if self.is_packed:
            return self
        keys, has_variants = self._compute_identities(), np.zeros(len(self), bool)
        for field in VARIANT_DIGEST_FIELDS.values():
            keys = keys * _HASH_MULTIPLIER + self.rows[field]
            has_variants |= self.rows[field] != 0
        # An image that is read from a pack has no variants, so such rows stay packed.
        indices = np.flatnonzero(~(has_variants & self.rows["packed"]))
        _, first, inverse = np.unique(keys[indices], return_index=True, return_inverse=True)
        rows = self.rows.copy()
        rows[indices] = self[indices]._redirect(MemoizedReader(self, {}), indices[first[inverse]])
        return ImageSet(rows)

    def with_decoding(self, decoding: Decoding) -> ImageSet:
        """Return the images under `decoding`. Call this before any transform.

        An image whose pixels are the same keeps its origin and its digest, and so its cached rows.
        """
        rows = self.rows.copy()
        if decoding != DISPLAY and (differs := rows[VARIANT_DIGEST_FIELDS[decoding]] != 0).any():
            unpacked = differs & ~rows["packed"]
            select = partial(DecodedImage.with_decoding, decoding=decoding)
            reader = _TransformingReader(self, select)
            rows[unpacked] = self[unpacked]._redirect(reader, np.flatnonzero(unpacked))
            for variant, field in VARIANT_DIGEST_FIELDS.items():
                rows["offset"] += 3 * self.areas * (differs & rows["packed"] & (rows[field] != 0))
                if variant == decoding:
                    rows["digest"][differs] = rows[field][differs]
                    break
            if decoding == STORED:
                swap = rows["transposed"]
                rows["height"][swap], rows["width"][swap] = (
                    rows["width"][swap],
                    rows["height"][swap],
                )
        return ImageSet(_clear_variants(rows))

    def map(
        self,
        cache_key: object,
        transform: ImageTransform,
        compute_size: Callable[[int, int], tuple[int, int]],
    ) -> ImageSet:
        """Return a set that applies `transform` on each read.

        `cache_key` identifies the transform, and `compute_size` gives its output (height, width).
        """
        rows = self._redirect(_TransformingReader(self, transform), np.arange(len(self)))
        rows["unrounded"] = False
        transform_digest = np.uint64(int(cache.compute_digest(cache_key)[:16], 16))
        rows["digest"] = (self._compute_identities() ^ transform_digest) * _HASH_MULTIPLIER
        input_sizes = rows[["height", "width"]].tolist()
        output_sizes = {size: compute_size(*size) for size in set(input_sizes)}
        sizes = np.reshape([output_sizes[size] for size in input_sizes], (-1, 2))
        rows["height"], rows["width"] = sizes.T
        return ImageSet(_clear_variants(rows))

    def derive(
        self,
        cache_key: object,
        generate: Callable[[ImageSet], Iterable[DecodedImage]],
        label: str,
        *,
        parallel: bool = True,
        images_per_pack: int = _IMAGES_PER_PACK,
        kind: str = "images",
    ) -> ImageSet:
        """Return one generated image for each image, cached in packs so that the job can resume."""
        tasks, source_digest = [], cache.hash_module_source(__name__)
        for part in (self[indices] for indices in self.split_indices(images_per_pack)):
            encodings = [part.rows[field].tolist() for field in ("compression", "jpeg")]
            key = cache.compute_digest(cache_key, part.content_digest, encodings, source_digest)
            seconds = 1e-4 * len(part) + 2e-8 * part.areas.sum() if parallel else 0
            path = cache.get_entry_path(kind, key)
            tasks.append(pixel_cache.PackTask(path, partial(generate, part), seconds))
        derived = ImageSet.concatenate(
            ImageSet.from_pack(pack, pack.pixel_path.stem)
            for pack in pixel_cache.build_packs(tasks, label)
        )
        derived.rows["name"] = self.rows["name"]
        return derived

    def __reduce__(self) -> tuple:
        """Pickle a subset of a transformed set without the other rows of its input."""
        rows = self.rows.copy()
        for reader in set(rows["origin"][~rows["packed"]]):
            if isinstance(reader, _TransformingReader):
                indices = np.flatnonzero(rows["origin"] == reader)
                inputs = reader.images[rows["offset"][indices]]
                rows["origin"][indices] = _TransformingReader(inputs, reader.transform)
                rows["offset"][indices] = np.arange(len(indices))
        return ImageSet, (rows,)

    def _compute_identities(self) -> np.ndarray:
        """Combine digest and compression, since matching treats lossless files differently."""
        return self.rows["digest"] ^ (self.rows["compression"] == LOSSLESS)

    def _redirect(self, reader: ImageReader, offsets: np.ndarray) -> np.ndarray:
        """Return a copy of the rows whose pixels come from `reader`."""
        rows = self.rows.copy()
        rows["origin"], rows["offset"], rows["packed"] = reader, offsets, False
        return rows


@dataclass(eq=False)
class MemoizedReader:
    images: ImageSet
    decoded_images: dict[int, DecodedImage]
    decode_seconds: float = 0.0  # excluded from the timing of a model

    def read(self, offsets: list[int]) -> Iterator[DecodedImage]:
        start = time.perf_counter()
        if missing := sorted(set(offsets) - self.decoded_images.keys()):
            images = self.images[missing].iter_decoded()
            self.decoded_images.update(zip(missing, images, strict=True))
        self.decode_seconds += time.perf_counter() - start
        return (self.decoded_images[offset] for offset in offsets)


@dataclass(frozen=True, eq=False)
class _TransformingReader:
    images: ImageSet
    transform: ImageTransform

    def read(self, offsets: list[int]) -> Iterator[DecodedImage]:
        for image in map(self.transform, self.images[offsets].iter_decoded()):
            yield image.with_pixels(to_uint8(image.pixels))


def to_uint8(pixels: np.ndarray) -> np.ndarray:
    """Round floats from 0 to 1 to 8 bits, as saving them to a file would."""
    return pixels if pixels.dtype == np.uint8 else (pixels * 255).round().astype(np.uint8)


def _clear_variants(rows: np.ndarray) -> np.ndarray:
    for field in ("transposed", *VARIANT_DIGEST_FIELDS.values()):
        rows[field] = 0
    return rows


def _find_runs(values: np.ndarray) -> list[tuple[int, int]]:
    """Return the (start, stop) indices of each run of equal rows."""
    if not len(values):
        return []
    table = values.reshape(len(values), -1)
    starts = np.flatnonzero((table[1:] != table[:-1]).any(1)) + 1
    return list(pairwise([0, *starts.tolist(), len(values)]))


def _stack_batches(images: Iterable[np.ndarray], max_pixels: int) -> Iterator[np.ndarray]:
    for ((height, width, _), _), run in groupby(images, attrgetter("shape", "dtype")):
        while batch := list(islice(run, max(1, max_pixels // (height * width)))):
            yield np.stack(batch)


def _read_packed_pixels(batch: np.ndarray, paths: np.ndarray, offsets: np.ndarray) -> None:
    """Fill `batch`, with one read for each run of images that are adjacent in a pack."""
    # A memory map is avoided because its pages would count towards the process's resident memory.
    has_gap = (paths[1:] != paths[:-1]) | (offsets[1:] - offsets[:-1] != batch[0].nbytes)
    ranges = pairwise([0, *(np.flatnonzero(has_gap) + 1).tolist(), len(batch)])
    reads = sorted((paths[start], offsets[start], start, stop) for start, stop in ranges)
    for path, file_reads in groupby(reads, itemgetter(0)):
        with open(path, "rb", buffering=0) as file:
            for _, offset, start, stop in file_reads:
                file.seek(offset)
                if file.readinto(batch[start:stop].data) != batch[start:stop].nbytes:
                    raise OSError(f"The cache file {path} changed during the run.")
