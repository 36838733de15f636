"""A built-in generator: a function from real photos to fakes, whose outputs are cached."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from gengap.pipeline.common import cache
from gengap.pipeline.images.cropping import to_float, to_tensor
from gengap.pipeline.images.decode import DecodedImage
from gengap.pipeline.images.image_set import ImageSet, to_uint8


@dataclass(frozen=True)
class Generator:
    function: Callable[..., Tensor]  # maps N x 3 x H x W photos in [0, 1] to N fakes
    optional_library: str | None = None  # which `function` imports; also the name of the extra
    images_per_cache_entry: int = 2000  # an interrupted run loses at most this many
    batch_pixels: int = 1 << 17
    args: Mapping[str, Any] = field(default_factory=dict)  # keyword arguments of `function`
    details: str = ""  # appended to the docstring of `function` in `description`

    @property
    def description(self) -> str:
        return " ".join(f"{self.function.__doc__ or ''} {self.details}".split())

    def generate_images(
        self, photos: ImageSet, device: torch.device, *, rounded: bool, label: str
    ) -> ImageSet:
        """Return one fake for each photo, as uint8 if `rounded`. `label` names the progress bar."""

        def iter_fakes(subset: ImageSet) -> Iterator[DecodedImage]:
            for batch in subset.iter_batches(self.batch_pixels):
                with torch.no_grad():
                    fakes = self.function(to_float(to_tensor(batch).to(device)), **self.args)
                yield from to_decoded_images(fakes, rounded=rounded)

        libraries = [self.optional_library] if self.optional_library else []
        source_hashes = (
            cache.hash_module_source(self.function.__module__, "torch", *libraries),
            cache.hash_module_source(__name__),
        )
        key = [self.function.__name__, self.args, rounded, device.type, source_hashes]
        return photos.derive(
            key, iter_fakes, label, parallel=False, images_per_pack=self.images_per_cache_entry
        )


def to_decoded_images(fakes: Tensor, *, rounded: bool) -> list[DecodedImage]:
    """Clamp N x 3 x H x W `fakes` to [0, 1], and convert them to uint8 if `rounded`."""
    pixels = fakes.clamp(0, 1).permute(0, 2, 3, 1).cpu().numpy()
    return list(map(DecodedImage, to_uint8(pixels) if rounded else pixels))
