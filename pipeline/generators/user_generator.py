"""A generator that a study names as `my_module:function`."""

import importlib
import inspect
from collections.abc import Mapping
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gengap.pipeline.common import console
from gengap.pipeline.common.errors import GengapError
from gengap.pipeline.detectors.base import use_seed
from gengap.pipeline.detectors.user_modules import UserModules
from gengap.pipeline.generators.base import to_decoded_images
from gengap.pipeline.images.cropping import to_float, to_tensor
from gengap.pipeline.images.decode import DecodedImage
from gengap.pipeline.images.image_set import ImageSet
from gengap.pipeline.images.pixel_cache import compute_pixel_digest

_BATCH_PIXELS = 1 << 17
_IMAGES_PER_PACK = 500
# An upsampling layer can overshoot [0, 1] by this much. Beyond it, the scale is wrong.
_MIN_OUTPUT, _MAX_OUTPUT = -0.5, 4.0


class UserGenerator:
    """Imports the function `name` from `directory`, and calls it with the keywords `args`.

    The function runs in every run: no cache key could cover the weights, configuration files and
    environment that it may read. Its outputs are stored under their own pixel digests, so the
    models and scores of unchanged fakes still come from the cache.
    """

    def __init__(self, name: str, args: Mapping[str, Any], directory: Path) -> None:
        self._name, self._args, self._modules = name, args, UserModules(directory)
        self._module_name, _, attribute = name.partition(":")
        try:
            with use_seed(0), self._modules.activate(self._module_name):
                self._function = attrgetter(attribute)(importlib.import_module(self._module_name))
        except Exception as error:
            raise GengapError(f"Cannot load {name}: {type(error).__name__}: {error}") from error
        if not callable(self._function) or isinstance(self._function, type):
            raise GengapError(
                f"{name} is {self._function!r}; expected a function from photos to fakes, or an "
                "instance of a torch module."
            )

    @property
    def description(self) -> str:
        """The first paragraph of the function's docstring."""
        docstring = inspect.getdoc(self._function) if inspect.isroutine(self._function) else None
        return " ".join((docstring or f"The output of {self._name}.").split("\n\n")[0].split())

    def generate_images(self, photos: ImageSet, *, rounded: bool, label: str) -> ImageSet:
        """Return one fake for each photo, as uint8 if `rounded`. `label` names the progress bar."""
        packs = []
        with console.show_progress(label, len(photos)) as advance:
            for indices in photos.split_indices(_IMAGES_PER_PACK):
                subset, fakes = photos[indices], []
                with self._modules.activate(self._module_name):  # the function may import too
                    for batch in subset.iter_batches(_BATCH_PIXELS):
                        fakes += to_decoded_images(self._generate_batch(batch), rounded=rounded)
                        advance(len(batch))
                packs.append(_store_fakes(subset, fakes, label))
        return ImageSet.concatenate(packs)

    def _generate_batch(self, batch: np.ndarray) -> Tensor:
        # A contiguous copy, because the function may call `view` or modify its input.
        photos = to_float(to_tensor(batch)).clone(memory_format=torch.contiguous_format)
        try:
            with use_seed(compute_pixel_digest(batch[0])), torch.no_grad():
                output = self._function(photos, **self._args)
        except Exception as error:
            raise GengapError(f"{self._name} raised {type(error).__name__}: {error}") from error
        return self._validate_output(output, len(batch))

    def _validate_output(self, output: object, image_count: int) -> Tensor:
        expected = f"expected a float tensor of shape ({image_count}, 3, height, width)"
        if not isinstance(output, Tensor):
            raise GengapError(f"{self._name} returned {type(output).__name__}; {expected}.")
        has_image_shape = output.ndim == 4 and output.shape[:2] == (image_count, 3)
        if not (has_image_shape and output.numel() and output.is_floating_point()):
            raise GengapError(
                f"{self._name} returned {output.dtype} of shape {tuple(output.shape)}; {expected}."
            )
        fakes = output.detach().float()
        lowest, highest = map(float, fakes.aminmax())
        if not _MIN_OUTPUT <= lowest <= highest <= _MAX_OUTPUT:  # also false for NaN
            raise GengapError(
                f"{self._name} returned values from {lowest:.3g} to {highest:.3g}; expected 0 to "
                "1. Rescale or clamp its output."
            )
        return fakes


def _store_fakes(photos: ImageSet, fakes: list[DecodedImage], label: str) -> ImageSet:
    """Write `fakes` to the pixel cache, under the names of `photos`."""
    key = [compute_pixel_digest(fake.pixels) for fake in fakes]
    # `derive` may split `photos` again, so each part looks up its own fakes.
    fakes_by_photo = dict(zip(_list_photo_keys(photos), fakes, strict=True))

    def select_fakes(part: ImageSet) -> list[DecodedImage]:
        return [fakes_by_photo[photo_key] for photo_key in _list_photo_keys(part)]

    return photos.derive(key, select_fakes, label, parallel=False)


def _list_photo_keys(photos: ImageSet) -> list[tuple[str, int]]:
    return photos.rows[["name", "digest"]].tolist()
