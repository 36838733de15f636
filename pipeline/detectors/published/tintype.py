"""Tintype's photo network: the calibrated mean logit of a ViT-S/16 over six views.

The authors' program adds an early exit, a JPEG rule and a second model, which are not run here.
"""

from pathlib import Path
from typing import Any

import torch
from torch import nn

from gengap.pipeline.detectors.base import Cropper
from gengap.pipeline.detectors.pretrained import weights
from gengap.pipeline.detectors.pretrained.network import PretrainedOptions
from gengap.pipeline.detectors.published.base import GitHubFile, Publication, PublishedMethod
from gengap.pipeline.detectors.published.tintype_views import TintypeViews

# The calibration of the default profile, in models/tintype.json at the pinned commit.
_LOGIT_SCALE, _LOGIT_BIAS = 0.76889694, -0.8412322


class TintypeOptions(PretrainedOptions):
    size: None = None  # the views are fixed
    weights: str | None = None  # the path of another checkpoint of the same network


class TintypeMethod(PublishedMethod[TintypeOptions]):
    options_type = TintypeOptions
    publication = Publication(
        "the Tintype project",
        "https://github.com/cheesejaguar/tintype",
        "CC BY-NC-SA 4.0, which forbids commercial use",
        "about 1,200 generators up to 2026, and photos of COCO, ImageNet, LAION, Pexels and others",
    )
    checkpoint = GitHubFile(
        "cheesejaguar/tintype",
        "fd0f7af9daae2935231b142c17506f2da0fec3ec",
        "models/tintype.safetensors",
        "1df7e3e9eeb6f24d7230c85a6786c9a4bdaacb8e",
    )

    def build_cropper(self, options: TintypeOptions) -> Cropper:
        return TintypeViews()

    def build_network(self, options: TintypeOptions, checkpoint_path: Path) -> nn.Module:
        import timm

        network: Any = timm.create_model("vit_small_patch16_224", num_classes=1)
        weights.load_state_dict(network, weights.read_state_dict(checkpoint_path), checkpoint_path)
        with torch.no_grad():  # the calibration is affine, so it commutes with the mean of views
            network.head.weight.mul_(_LOGIT_SCALE)
            network.head.bias.mul_(_LOGIT_SCALE).add_(_LOGIT_BIAS)
        return network
