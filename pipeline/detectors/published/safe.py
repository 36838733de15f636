"""SAFE (Li et al. 2025): two ResNet-50 stages on the diagonal wavelet band of a centre crop."""

from pathlib import Path

import numpy as np
import torch.nn.functional as F
from torch import Tensor, nn

from gengap.pipeline.detectors import npr
from gengap.pipeline.detectors.base import Cropper
from gengap.pipeline.detectors.batch_norm_folding import fold_batch_norms
from gengap.pipeline.detectors.pretrained import weights
from gengap.pipeline.detectors.pretrained.preprocessing import Preprocessing
from gengap.pipeline.detectors.published.base import (
    GitHubFile,
    Publication,
    PublishedMethod,
    PublishedOptions,
)


class SAFENetwork(nn.Module):
    def __init__(self, checkpoint_path: Path) -> None:
        super().__init__()
        self.features, self.head = npr.build_stages(), nn.Linear(512, 2)
        modules = nn.ModuleDict({**dict(self.features.named_children()), "fc1": self.head})
        weights.load_state_dict(modules, weights.read_state_dict(checkpoint_path), checkpoint_path)
        fold_batch_norms(self.features.eval())

    def forward(self, crops: Tensor) -> Tensor:
        band = F.interpolate(compute_diagonal_band(crops), crops.shape[2:], mode="bilinear")
        real_logits, fake_logits = self.head(self.features(band).mean((2, 3))).split(1, 1)
        return fake_logits - real_logits


def compute_diagonal_band(crops: Tensor) -> Tensor:
    """Return the diagonal detail of one level of the bior1.3 wavelet, with symmetric borders.

    Its high-pass filter is Haar's with two zeros on each side, which only widen the border.
    """
    for dim in (2, 3):
        length = crops.shape[dim]
        indices = np.pad(np.arange(length), (2, 2 + length % 2), "symmetric")
        padded = crops.movedim(dim, 0)[indices.tolist()]
        crops = (padded[0::2] - padded[1::2]).movedim(0, dim)
    return crops / 2


class SAFEMethod(PublishedMethod[PublishedOptions]):
    options_type = PublishedOptions
    publication = Publication(
        "Li et al. 2025",
        "https://github.com/Ouxiang-Li/SAFE",
        "Apache-2.0",
        "ProGAN images and LSUN photos of four classes",
    )
    checkpoint = GitHubFile(
        "Ouxiang-Li/SAFE",
        "4e998724651b227def64f5be0cd60c0aa1552c35",
        "checkpoint/checkpoint-best.pth",
        "21e7aceb520a44ffcdf09234aae8f02b5986f80a",
    )

    def build_cropper(self, options: PublishedOptions) -> Cropper:
        return options.apply_to(Preprocessing("centre", 256, resizer="pillow"))

    def build_network(self, options: PublishedOptions, checkpoint_path: Path) -> nn.Module:
        return SAFENetwork(checkpoint_path)
