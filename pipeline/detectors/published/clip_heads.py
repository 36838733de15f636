"""UniversalFakeDetect (Ojha et al. 2023) and RINE (Koutlis and Papadopoulos 2024).

Both are heads on the same frozen encoder and the same crop, so they share one pass per image.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from gengap.pipeline.common.errors import GengapError
from gengap.pipeline.detectors.base import CLIP_MEAN, CLIP_STD, Cropper, to_finite_array
from gengap.pipeline.detectors.pretrained import weights
from gengap.pipeline.detectors.pretrained.preprocessing import Preprocessing
from gengap.pipeline.detectors.published import clip_encoder
from gengap.pipeline.detectors.published.base import (
    GitHubFile,
    Publication,
    PublishedMethod,
    PublishedNetwork,
    PublishedOptions,
)
from gengap.pipeline.images.image_set import ImageSet

_RINE_WIDTH = 1024


class ClipScorer(PublishedNetwork):
    """`network` is the head, which maps the encoder's features to one logit."""

    shares_features = True

    def __init__(self, framing: Cropper, network: Callable[[Tensor], Tensor]) -> None:
        super().__init__(framing, network)
        self.encoder = clip_encoder.ClipEncoder()

    @property
    def saved_seconds(self) -> float:
        return self.encoder.saved_seconds

    def score_crops(self, crops: Tensor) -> Tensor:
        return self.network(self.encoder(crops))[:, 0]

    @torch.no_grad()
    def score_images(
        self, images: ImageSet, advance: Callable[[int], None] | None = None
    ) -> np.ndarray:
        if not len(images):
            return np.empty(0, np.float32)
        logits = self.network(self.encoder.extract_features(images, self.framing))[:, 0]
        if advance:
            advance(len(images))
        return to_finite_array(logits)


class UniversalFakeDetectHead(nn.Linear):
    def __init__(self) -> None:
        super().__init__(clip_encoder.EMBEDDING_WIDTH, 1)

    def forward(self, features: Tensor) -> Tensor:
        _, embeddings = clip_encoder.split_features(features)
        return super().forward(embeddings)


class RINEHead(nn.Module):
    """A learned weighted sum of all blocks' projected class tokens, then an MLP.

    The attribute names and layer indices are the checkpoint's. Identities replace its dropouts.
    """

    def __init__(self) -> None:
        super().__init__()
        self.alpha = nn.Parameter(torch.zeros(1, clip_encoder.BLOCK_COUNT, _RINE_WIDTH))
        self.proj1 = nn.Sequential(nn.Identity(), *_build_two_layers(clip_encoder.TOKEN_WIDTH))
        self.proj2 = nn.Sequential(nn.Identity(), *_build_two_layers(_RINE_WIDTH))
        self.head = nn.Sequential(*_build_two_layers(_RINE_WIDTH), nn.Linear(_RINE_WIDTH, 1))

    def forward(self, features: Tensor) -> Tensor:
        class_tokens, _ = clip_encoder.split_features(features)
        pooled = (self.alpha.softmax(1) * self.proj1(class_tokens)).sum(1)
        return self.head(self.proj2(pooled))


def _build_two_layers(input_width: int) -> list[nn.Module]:
    return [
        module
        for width in (input_width, _RINE_WIDTH)
        for module in (nn.Linear(width, _RINE_WIDTH), nn.ReLU(), nn.Identity())
    ]


class ClipMethod(PublishedMethod[PublishedOptions]):
    options_type = PublishedOptions
    scorer_type = ClipScorer
    head_type: Callable[[], nn.Module]

    def build_cropper(self, options: PublishedOptions) -> Cropper:
        size = clip_encoder.INPUT_SIZE
        preprocessing = options.apply_to(
            Preprocessing("centre", size, resizer="pillow", mean=CLIP_MEAN, std=CLIP_STD)
        )
        if preprocessing.size != size or preprocessing.mode not in ("centre", "resize"):
            raise GengapError(
                f'{self.name} takes one square of {size} pixels: framing "centre" or "resize".'
            )
        return preprocessing

    def build_network(self, options: PublishedOptions, checkpoint_path: Path) -> nn.Module:
        head = self.head_type()
        weights.load_state_dict(head, weights.read_state_dict(checkpoint_path), checkpoint_path)
        return head


class UniversalFakeDetectMethod(ClipMethod):
    head_type = UniversalFakeDetectHead
    publication = Publication(
        "Ojha et al. 2023",
        "https://github.com/WisconsinAIVision/UniversalFakeDetect",
        "MIT",
        "ProGAN images and LSUN photos",
    )
    checkpoint = GitHubFile(
        "WisconsinAIVision/UniversalFakeDetect",
        "030495aea3300a8b54c0ec37ec7fe1dd7e63c619",
        "pretrained_weights/fc_weights.pth",
        "2a8efc8e238bf5a491e4fd5999655ed5eb3bbb72",
    )


class RINEMethod(ClipMethod):
    head_type = RINEHead
    publication = Publication(
        "Koutlis and Papadopoulos 2024",
        "https://github.com/mever-team/rine",
        "Apache-2.0",
        "ProGAN images and LSUN photos of four classes",
    )
    checkpoint = GitHubFile(
        "mever-team/rine",
        "9b7fd5857cc205d0412be6aeee0d7611b95bd620",
        "ckpt/model_4class_trainable.pth",
        "bf5cd4053b5eaf64a0bd52cdb6bd0dbd9a8bc457",
    )
