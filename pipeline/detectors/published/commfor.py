"""Community Forensics (Park and Owens 2025): a ViT-S/16 trained on thousands of generators."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from gengap.pipeline.common.errors import GengapError
from gengap.pipeline.detectors.base import IMAGENET_MEAN, IMAGENET_STD, Cropper
from gengap.pipeline.detectors.methods import ResolvedOptions
from gengap.pipeline.detectors.pretrained import weights
from gengap.pipeline.detectors.pretrained.preprocessing import Preprocessing
from gengap.pipeline.detectors.published.base import (
    Publication,
    PublishedMethod,
    PublishedOptions,
    verify_sha256,
)
from gengap.pipeline.runtime import downloads


class Variant(NamedTuple):
    short_side: int  # before the centre crop
    commit: str
    sha256: str


VARIANTS = {  # by input size
    384: Variant(
        440,
        "6076002bf0d9dd37537f965ee2f06f826c333b61",
        "b89f36275f3bf5e2b040eee36597a8f19db051bff9a473a9cf7b2466284fb387",
    ),
    224: Variant(
        256,
        "26afc31e6b40c312c3fd42c05a758be62446215b",
        "a6cc439d5a6d2dfadd60c77d27a2838ad55b34e601ecd30f46ad97266d6ac4e0",
    ),
}


class CommunityForensicsOptions(PublishedOptions):
    revision: str | None = None  # by default, the commit in VARIANTS

    @property
    def input_size(self) -> int:
        return self.size or 384


class CommunityForensicsMethod(PublishedMethod[CommunityForensicsOptions]):
    options_type = CommunityForensicsOptions
    publication = Publication(
        "Park and Owens 2025",
        "https://github.com/JeongsooP/Community-Forensics",
        "MIT",
        "the Community Forensics set of thousands of generators, and photos of public data sets",
    )

    def resolve_options(
        self, detector_options: Mapping[str, Any], study_options: Mapping[str, Any], directory: Path
    ) -> ResolvedOptions:
        resolved = super().resolve_options(detector_options, study_options, directory)
        validated = resolved.options
        assert isinstance(validated, CommunityForensicsOptions)
        if validated.weights:
            return resolved
        commit = self.download_checkpoint(validated).parent.name
        return resolved._replace(options=validated.model_copy(update={"revision": commit}))

    def download_checkpoint(self, options: CommunityForensicsOptions) -> Path:
        variant = VARIANTS[options.input_size]
        path = downloads.download_first_available(
            f"OwensLab/commfor-model-{options.input_size}",
            options.revision or variant.commit,
            "model.safetensors",
        )
        if path.parent.name == variant.commit:
            verify_sha256(path, variant.sha256)
        return path

    def build_cropper(self, options: CommunityForensicsOptions) -> Cropper:
        size = options.input_size
        if size not in VARIANTS or options.framing == "whole":
            raise GengapError(f"{self.name} takes squares of 384 pixels, or of 224 with size=224.")
        short_side = VARIANTS[size].short_side
        return options.apply_to(
            Preprocessing(
                "centre", size, short_side, "bilinear", "pillow", IMAGENET_MEAN, IMAGENET_STD
            )
        )

    def build_network(self, options: CommunityForensicsOptions, checkpoint_path: Path) -> nn.Module:
        import timm

        network = nn.Sequential()
        network.vit = timm.create_model(f"vit_small_patch16_{options.input_size}", num_classes=1)
        weights.load_state_dict(network, weights.read_state_dict(checkpoint_path), checkpoint_path)
        return network
