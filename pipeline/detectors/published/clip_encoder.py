"""CLIP's ViT-L/14 image encoder, whose cached features serve every detector built on it."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import batched
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn

from gengap.pipeline.common import cache
from gengap.pipeline.detectors.backbones import FeatureExtractor
from gengap.pipeline.detectors.base import Cropper
from gengap.pipeline.detectors.published.base import verify_sha256
from gengap.pipeline.images.cropping import to_tensor
from gengap.pipeline.images.image_set import ImageSet
from gengap.pipeline.runtime import downloads

REPOSITORY = "timm/vit_large_patch14_clip_224.openai"
REVISION = "18d0535469bb561bf468d76c1d73aa35156c922b"
CHECKPOINT = "open_clip_model.safetensors"
_SHA256 = "9ce2e8a8ebfff3793d7d375ad6d3c35cb9aebf3de7ace0fc7308accab7cd207e"
INPUT_SIZE, BLOCK_COUNT, TOKEN_WIDTH, EMBEDDING_WIDTH = 224, 24, 1024, 768
_BATCH_SIZE = 4


@lru_cache(maxsize=1)
def load_transformer(device: torch.device, dtype: torch.dtype) -> nn.Module:
    import timm
    from timm.models.vision_transformer import checkpoint_filter_fn

    path = downloads.download_first_available(REPOSITORY, REVISION, CHECKPOINT)
    verify_sha256(path, _SHA256)
    with torch.device("meta"):  # skips the random initialisation of 300 million weights
        transformer: Any = timm.create_model(
            "vit_large_patch14_clip_quickgelu_224", num_classes=EMBEDDING_WIDTH
        )
    with safe_open(path, "pt") as file:
        names = [name for name in file.keys() if name.startswith("visual.")]  # noqa: SIM118
        state = {name: file.get_tensor(name) for name in names}
    transformer.load_state_dict(checkpoint_filter_fn(state, transformer), assign=True)
    return transformer.requires_grad_(False).eval().to(device, dtype)


class ClipEncoder(FeatureExtractor):
    """Maps normalised crops to feature vectors, which `split_features` takes apart."""

    def __init__(self) -> None:
        super().__init__()
        self.transformer: Any = load_transformer(torch.device("cpu"), torch.float32)
        self.register_buffer("mean", torch.zeros(()), persistent=False)  # tracks the device
        self.cache_key = [cache.hash_module_source(__name__, "torch", "timm", "pillow")]

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> ClipEncoder:
        """Replace the shared transformer in `to`, because moving it would affect other models."""
        moved = fn(self.mean)
        self.transformer = load_transformer(moved.device, moved.dtype)
        return super()._apply(fn, recurse)

    def forward(self, crops: Tensor) -> Tensor:
        transformer = self.transformer
        tokens = transformer.norm_pre(transformer._pos_embed(transformer.patch_embed(crops)))
        class_tokens = []
        for block in transformer.blocks:
            tokens = tokens + block.attn(block.norm1(tokens))
            normalized = block.norm2(tokens)
            class_tokens.append(normalized[:, 0].clone())  # a view would keep all tokens alive
            tokens = tokens + block.mlp(normalized)
        embeddings = transformer.head(transformer.norm(tokens[:, 0]))
        return torch.cat([*class_tokens, embeddings], 1)

    def extract_features(self, images: ImageSet, cropper: Cropper) -> Tensor:
        """Return the cached features of `images`. `cropper` must give one crop per image."""
        return self.get_or_compute_features(
            images, repr(cropper), partial(self._iter_features, cropper)
        )

    def _iter_features(self, cropper: Cropper, images: ImageSet) -> Iterator[Tensor]:
        crops = (cropper.extract_crops(to_tensor(pixels[None]))[0] for pixels in images)
        for batch in batched(crops, _BATCH_SIZE, strict=False):
            yield self(torch.cat(batch).to(self.mean.device))


def split_features(features: Tensor) -> tuple[Tensor, Tensor]:
    """Return the class token at each block's MLP input (N x blocks x width), and the embedding."""
    class_tokens, embeddings = features.split([BLOCK_COUNT * TOKEN_WIDTH, EMBEDDING_WIDTH], 1)
    return class_tokens.unflatten(1, (BLOCK_COUNT, TOKEN_WIDTH)), embeddings
