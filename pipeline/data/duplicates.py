"""Exact and near-duplicate images, found by locality-sensitive hashing of thumbnails."""

import math
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F

from gengap.pipeline.common import cache
from gengap.pipeline.images import per_image_cache
from gengap.pipeline.images.cropping import to_tensor
from gengap.pipeline.images.image_set import ImageSet
from gengap.pipeline.images.spectra import to_greyscale

_THUMBNAIL_SIZE = 16
_HASH_TABLE_COUNT = 8
_NEIGHBOUR_COUNT = 3  # of each image within a hash bucket
_MIN_GRADIENT_CORRELATION = 0.98
_MAX_MEAN_DIFFERENCE = 4  # in grey levels
_BATCH_SIZE = 2048


def find_near_duplicate_pairs(images: ImageSet) -> np.ndarray:
    """Return the index pairs of images that differ only as a resized or recompressed copy does.

    Of several identical images, only the first appears in a pair.
    """
    key = cache.compute_digest(images.content_digest, cache.hash_module_source(__name__, "torch"))
    return cache.get_or_compute("duplicates", key, partial(_search_pairs, images))["pairs"]


def compute_thumbnails(images: ImageSet) -> np.ndarray:
    """Return greyscale uint8 thumbnails of shape (image_count, 16, 16)."""

    def resize_images(uncached: ImageSet) -> np.ndarray:
        batches = (
            F.interpolate(to_tensor(batch), _THUMBNAIL_SIZE, mode="bilinear", antialias=True)
            for batch in uncached.iter_batches()
        )
        grey_batches = [to_greyscale(batch.float()).round().to(torch.uint8) for batch in batches]
        return torch.cat(grey_batches).numpy()

    source_hash = cache.hash_module_source(__name__, "torch")
    return per_image_cache.get_or_compute_rows("duplicates", source_hash, images, resize_images)


def find_connected_components(node_count: int, pairs: np.ndarray) -> np.ndarray:
    """Return, for each node, the lowest node index that the edges in `pairs` connect it with."""
    if not len(pairs):
        return np.arange(node_count)
    from scipy.sparse import coo_array, csgraph

    graph = coo_array((np.ones(len(pairs), bool), pairs.T), (node_count, node_count))
    return find_first_occurrences(csgraph.connected_components(graph, directed=False)[1])


def find_first_occurrences(keys: np.ndarray) -> np.ndarray:
    """Return, for each key, the index of its first occurrence."""
    _, first_indices, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return first_indices[inverse]


def _search_pairs(images: ImageSet) -> cache.Arrays:
    distinct_indices = np.unique(find_first_occurrences(images.rows["digest"]))
    thumbnails = compute_thumbnails(images[distinct_indices])

    # Similar thumbnails lie on the same side of most random hyperplanes, so sorting by those
    # sides makes them neighbours.
    bit_count = int(math.log2(len(distinct_indices) + 1)) + 4
    feature_count = _compute_gradients(thumbnails[:1]).shape[1]
    planes = np.random.RandomState(0).randn(feature_count, _HASH_TABLE_COUNT * bit_count)
    planes = planes.astype(np.float32)
    hashes = np.concatenate(
        [
            (_compute_gradients(batch) @ planes > 0).reshape(-1, _HASH_TABLE_COUNT, bit_count)
            @ (1 << np.arange(bit_count))
            for batch in _split_batches(thumbnails)
        ]
    )
    candidates = []
    for table_hashes in hashes.T:
        order = np.argsort(table_hashes, kind="stable")
        for offset in range(1, _NEIGHBOUR_COUNT + 1):
            first, second = order[:-offset], order[offset:]
            collides = table_hashes[first] == table_hashes[second]
            candidates.append(np.column_stack([first[collides], second[collides]]))
    confirmed = [
        pairs[_are_near_duplicates(thumbnails[pairs])]
        for pairs in _split_batches(np.unique(np.concatenate(candidates), axis=0))
    ]
    return {"pairs": distinct_indices[np.concatenate(confirmed)]}


def _split_batches(array: np.ndarray) -> list[np.ndarray]:
    return np.split(array, range(_BATCH_SIZE, len(array), _BATCH_SIZE))


def _compute_gradients(thumbnails: np.ndarray, cell_size: int = 2) -> np.ndarray:
    """Return unit vectors of the differences between adjacent cells. A linear ramp gives zero."""
    side = _THUMBNAIL_SIZE // cell_size
    cells = thumbnails.reshape(-1, side, cell_size, side, cell_size).sum((2, 4), np.float32)
    differences = [np.diff(cells, axis=axis).reshape(-1, side * (side - 1)) for axis in (1, 2)]
    gradients = np.hstack([values - values.mean(1, keepdims=True) for values in differences])
    return gradients / (np.linalg.norm(gradients, axis=1, keepdims=True) + 1)


def _are_near_duplicates(thumbnail_pairs: np.ndarray) -> np.ndarray:
    first, second = thumbnail_pairs[:, 0], thumbnail_pairs[:, 1]
    correlation = (_compute_gradients(first, 1) * _compute_gradients(second, 1)).sum(1)
    difference = np.abs(first.astype(np.int16) - second).mean((1, 2))
    return (correlation >= _MIN_GRADIENT_CORRELATION) & (difference <= _MAX_MEAN_DIFFERENCE)
