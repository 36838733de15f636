"""The cached jobs of a CycleGAN source: training, probing and generating fakes."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np
import torch

from gengap.pipeline.common import cache
from gengap.pipeline.generators import cyclegan
from gengap.pipeline.generators.cyclegan import CycleGAN, CycleGanOptions
from gengap.pipeline.images import flat_colour, rendering
from gengap.pipeline.images.centre_crop import JPEG_BLOCK_SIZE, crop_centre
from gengap.pipeline.images.decode import DecodedImage
from gengap.pipeline.images.image_set import ImageSet, to_uint8
from gengap.pipeline.interpret.hidden_channel import probes
from gengap.pipeline.runtime import devices
from gengap.pipeline.store.records import Channel

_MAX_PROBE_IMAGES, _MAX_PROBE_CROP_SIZE = 128, 128
_EXAMPLE_COUNT = 3


class _ProbeInputs(NamedTuple):
    photos: np.ndarray
    true_maps: np.ndarray | None  # None unless file names and sizes pair maps with photos
    unrelated_maps: np.ndarray


@dataclass(frozen=True)
class CycleGanJob:
    """The images, by split, and the options of one CycleGAN."""

    photos: Mapping[str, ImageSet]
    maps: Mapping[str, ImageSet] | None  # None: flat-colour versions of other photos
    options: CycleGanOptions

    @property
    def cache_key(self) -> list[Any]:
        domains = [self.photos, *([self.maps] if self.maps else [])]
        return [self.options.model_dump(), [domain["train"].content_digest for domain in domains]]

    def train_and_probe(self, source: str, device_name: str) -> Channel:
        """Train the CycleGAN, and probe each weight snapshot on test photos."""
        device = devices.select_device(device_name)
        source_hashes = (
            cache.hash_module_source(cyclegan.__name__, "torch"),
            cache.hash_module_source(flat_colour.__name__),
        )
        training_key = cache.compute_digest(self.cache_key, source_hashes, device.type)
        with devices.limit_to_one_thread():
            train = partial(self._train, training_key, device)
            training_entry = cache.get_or_compute("cyclegans", training_key, train)
            curve = cache.decode_json(training_entry.pop("metadata"))["curve"]
            snapshots = {int(step): weights.tobytes() for step, weights in training_entry.items()}
            inputs = self._load_probe_inputs()
            probe_key = cache.compute_digest(
                *snapshots.values(),
                *(None if images is None else images.tobytes() for images in inputs),
                source_hashes,
                cache.hash_module_source(probes.__name__, "torch"),
            )
            probe = partial(_probe_snapshots, snapshots, inputs)
            probe_entry = cache.get_or_compute("probes", probe_key, probe)
        loss_rows = [
            {"step": point["step"], "probe": name, "value": point[name]}
            for point in curve
            for name in cyclegan.LOSS_NAMES
        ]
        rows = cache.decode_json(probe_entry["rows"])["rows"] + loss_rows
        weights = snapshots[max(snapshots)]
        return Channel(source, weights, self.options.model_dump(), rows, _encode_examples(inputs))

    def build_record_from_weights(self, source: str, weights: bytes) -> Channel:
        """Return the record of a stored CycleGAN, without training or probing it again."""
        examples = _encode_examples(self._load_probe_inputs())
        return Channel(source, weights, self.options.model_dump(), [], examples)

    def _train(self, key: str, device: torch.device) -> cache.Arrays:
        photos = self.photos["train"]
        if self.maps:
            maps = self.maps["train"]
        else:
            maps = flat_colour.apply_to_set(photos[1::2] if len(photos) > 1 else photos)
            photos = photos[::2]
        with cache.reserve_checkpoint_path(key) as path:
            snapshots, curve = cyclegan.train_cyclegan(photos, maps, self.options, device, path)
        arrays = {str(step): np.frombuffer(snapshots[step], np.uint8) for step in sorted(snapshots)}
        return {**arrays, "metadata": cache.encode_json({"curve": curve})}

    def _load_probe_inputs(self) -> _ProbeInputs:
        photo_set = _subsample_evenly(self.photos["test"])
        photos = _crop_centres(photo_set)
        if not self.maps:
            true_maps = np.stack([flat_colour.flatten_colours(photo) for photo in photos])
        else:
            map_set, photo_keys = self.maps["test"], _list_pairing_keys(photo_set)
            map_indices = {key: index for index, key in enumerate(_list_pairing_keys(map_set))}
            if len(map_indices) < len(map_set) or not set(photo_keys) <= map_indices.keys():
                return _ProbeInputs(photos, None, _crop_centres(_subsample_evenly(map_set)))
            true_maps = _crop_centres(map_set[[map_indices[key] for key in photo_keys]])
        return _ProbeInputs(photos, true_maps, np.roll(true_maps, 1, 0))


def generate_fakes(weights: bytes, photos: ImageSet, *, reconstruct: bool, label: str) -> ImageSet:
    """Return the maps F(x) of `photos`, or the reconstructions G(F(x)) if `reconstruct`."""
    hashes = [cache.hash_module_source(module.__name__, "torch") for module in (cyclegan, probes)]
    cache_key = [cache.compute_digest(weights), reconstruct, hashes]
    iter_fakes = partial(_iter_fakes, weights, reconstruct)
    return photos.derive(cache_key, iter_fakes, label, parallel=False)


def _iter_fakes(weights: bytes, reconstruct: bool, photos: ImageSet) -> Iterator[DecodedImage]:
    model = CycleGAN.from_weights(weights)
    for batch in photos.iter_batches():
        maps = probes.generate_maps(model, batch)
        fakes = to_uint8(probes.reconstruct_photos(model, maps)) if reconstruct else maps[..., :3]
        yield from map(DecodedImage, fakes)


def _probe_snapshots(snapshots: dict[int, bytes], inputs: _ProbeInputs) -> cache.Arrays:
    rows = [
        {"step": step, **row}
        for step, weights in snapshots.items()
        for row in probes.run_probes(
            CycleGAN.from_weights(weights), *inputs, sweep=step == max(snapshots)
        )
    ]
    return {"rows": cache.encode_json({"rows": rows})}


def _list_pairing_keys(images: ImageSet) -> list[tuple[str, int, int]]:
    rows = images.rows[["name", "height", "width"]].tolist()
    return [(PurePosixPath(name).stem.casefold(), height, width) for name, height, width in rows]


def _subsample_evenly(images: ImageSet) -> ImageSet:
    return images[:: math.ceil(len(images) / _MAX_PROBE_IMAGES)]


def _crop_centres(images: ImageSet) -> np.ndarray:
    side = min(_MAX_PROBE_CROP_SIZE, int(images.short_sides.min()))
    return np.stack([crop_centre(to_uint8(pixels), side, JPEG_BLOCK_SIZE) for pixels in images])


def _encode_examples(inputs: _ProbeInputs) -> list[dict[str, bytes | None]]:
    """Return a few examples as PNG files. Small images are tiled into a mosaic, to be visible."""
    photos, true_maps, unrelated_maps = inputs
    image_count = min(len(photos), len(unrelated_maps))
    grid_size = max(1, min(_MAX_PROBE_CROP_SIZE // photos.shape[1], math.isqrt(image_count)))
    tile_count = grid_size**2

    def encode_mosaic(images: np.ndarray, index: int) -> bytes:
        rows = np.split(images[index * tile_count : (index + 1) * tile_count], grid_size)
        return rendering.encode_png(np.vstack([np.hstack(list(row)) for row in rows]))

    return [
        {
            "photo": encode_mosaic(photos, index),
            "true_map": None if true_maps is None else encode_mosaic(true_maps, index),
            "other_map": encode_mosaic(unrelated_maps, index),
        }
        for index in range(min(_EXAMPLE_COUNT, image_count // tile_count))
    ]
