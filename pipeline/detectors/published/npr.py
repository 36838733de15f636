"""NPR (Tan et al. 2024): two ResNet-50 stages on the differences of neighbouring pixels."""

from pathlib import Path

from torch import nn

from gengap.pipeline.detectors.base import IMAGENET_MEAN, IMAGENET_STD, Cropper
from gengap.pipeline.detectors.pretrained.full_size_npr import FullSizeNPR
from gengap.pipeline.detectors.pretrained.preprocessing import Preprocessing
from gengap.pipeline.detectors.published.base import (
    GitHubFile,
    Publication,
    PublishedMethod,
    PublishedOptions,
)


class NPRMethod(PublishedMethod[PublishedOptions]):
    options_type = PublishedOptions
    publication = Publication(
        "Tan et al. 2024",
        "https://github.com/chuangchuangtan/NPR-DeepfakeDetection",
        "none stated",
        "ProGAN images and LSUN photos of four classes",
    )
    checkpoint = GitHubFile(
        "chuangchuangtan/NPR-DeepfakeDetection",
        "73cde1ced21291bfb504a2add2b53fbe99c4f433",
        "model_epoch_last_3090.pth",
        "f3efe21a3cb98da75b50451c3891ad0d2fa9fb2b",
    )

    def build_cropper(self, options: PublishedOptions) -> Cropper:
        size = 224 if options.framing == "centre" else 256
        return options.apply_to(
            Preprocessing("whole", size, resizer="pillow", mean=IMAGENET_MEAN, std=IMAGENET_STD)
        )

    def build_network(self, options: PublishedOptions, checkpoint_path: Path) -> nn.Module:
        return FullSizeNPR(checkpoint_path)
