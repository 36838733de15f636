"""scout's features: the frozen encoder's activations for the central square of an image."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import islice

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gengap.pipeline.common import cache
from gengap.pipeline.detectors.backbones import FeatureExtractor
from gengap.pipeline.detectors.base import CLIP_MEAN, CLIP_STD
from gengap.pipeline.detectors.scout import edits
from gengap.pipeline.detectors.scout.encoder import INPUT_SIZE, Encoder
from gengap.pipeline.images.centre_crop import compute_centre_offset
from gengap.pipeline.images.cropping import Framing, to_float, to_tensor
from gengap.pipeline.images.image_set import ImageSet, to_uint8
from gengap.pipeline.runtime import devices, downloads

BACKBONE = "timm/vit_base_patch16_clip_224.openai"
REVISION = "977e3dd0ec55ab8da155f2fbeb6b5f54948b6e3d"
CHECKPOINT = "open_clip_model.safetensors"
_BATCH_SIZE = 4


class CentralSquare(Framing):
    """Crops before resizing, because distortion would reveal the aspect ratio of the file."""

    def extract_crops(self, pixels: Tensor) -> Tensor:
        height, width = pixels.shape[2:]
        side = min(height, width)
        top, left = compute_centre_offset(height, side), compute_centre_offset(width, side)
        square = to_float(pixels[:, :, top : top + side, left : left + side])
        return F.interpolate(square, self.size, mode="bicubic", antialias=True)[:, None]


FRAMING = CentralSquare("resize", INPUT_SIZE)


@lru_cache(maxsize=2)
def _load_encoder(device: torch.device, dtype: torch.dtype) -> Encoder:
    checkpoint_path = downloads.download_first_available(BACKBONE, REVISION, CHECKPOINT)
    return Encoder(checkpoint_path).to(device, dtype)


class ScoutFeatureExtractor(FeatureExtractor):
    """Maps squares with values in [0, 1] to features. A process has one shared encoder."""

    def __init__(self, allows_bfloat16: bool) -> None:
        super().__init__()
        self._allows_bfloat16 = allows_bfloat16
        self.encoder = _load_encoder(torch.device("cpu"), torch.float32)
        self.std: Tensor
        for name, values in (("mean", CLIP_MEAN), ("std", CLIP_STD)):
            self.register_buffer(name, torch.tensor(values).view(3, 1, 1), persistent=False)
        self.cache_key = [cache.hash_module_source(__name__, "torch", "pillow")]

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> ScoutFeatureExtractor:
        """Replace the shared encoder in `to`, because moving it would affect other models."""
        moved = fn(self.mean)
        self.encoder = _load_encoder(moved.device, moved.dtype)
        return super()._apply(fn, recurse)

    @property
    def uses_bfloat16(self) -> bool:
        """Whether features that need no gradient are computed in bfloat16."""
        return self._allows_bfloat16 and devices.supports_bfloat16(self.mean.device)

    def forward(self, squares: Tensor, bfloat16: bool = False) -> Tensor:
        return self.encoder((squares - self.mean) / self.std, bfloat16)

    def encode_frozen(self, squares: Tensor) -> Tensor:
        """Return the features at the precision for inference without gradients."""
        return self(squares, self.uses_bfloat16)

    def extract_features(self, images: ImageSet, copy_index: int | None = None) -> Tensor:
        """Return the cached features of `images`, or of their edited copies `copy_index`."""
        settings = [copy_index, self.uses_bfloat16]
        return self.get_or_compute_features(
            images, settings, lambda uncached: self._iter_features(uncached, copy_index)
        )

    def _iter_features(self, images: ImageSet, copy_index: int | None) -> Iterator[Tensor]:
        def extract_square(pixels: np.ndarray) -> Tensor:
            if copy_index is not None:
                pixels = edits.create_edited_copy(to_uint8(pixels), copy_index)
            return FRAMING.extract_crops(to_tensor(pixels[None]).to(self.mean.device))[0]

        squares = map(extract_square, images)
        while batch := list(islice(squares, _BATCH_SIZE)):
            yield self.encode_frozen(torch.cat(batch))
