"""The base class of published detectors: pinned download, licence notice and preprocessing."""

import contextlib
import hashlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, ClassVar

from torch import nn

from gengap.pipeline.common import console, paths
from gengap.pipeline.common.errors import GengapError
from gengap.pipeline.detectors.base import Cropper, DetectorOptions, Scorer
from gengap.pipeline.detectors.methods import Method, ResolvedOptions
from gengap.pipeline.detectors.pretrained import weights
from gengap.pipeline.detectors.pretrained.network import NetworkOptions, PretrainedNetwork
from gengap.pipeline.runtime import downloads


@dataclass(frozen=True)
class Publication:
    authors: str
    url: str
    licence: str  # of the weights
    training_data: str


@dataclass(frozen=True)
class GitHubFile:
    repository: str
    commit: str
    file: str
    blob_hash: str  # git's hash of the content


class PublishedOptions(NetworkOptions):
    weights: str | None = None  # the path of another checkpoint of the same network


class PublishedNetwork(PretrainedNetwork):
    libraries = ("timm", "torchvision")


class PublishedMethod[OptionsT: DetectorOptions](Method):
    options_type: type[OptionsT]  # has a `weights` field
    scorer_type: type[PublishedNetwork] = PublishedNetwork
    publication: ClassVar[Publication]
    checkpoint: ClassVar[GitHubFile]

    def download_checkpoint(self, options: OptionsT) -> Path:
        return downloads.download_github_file(**asdict(self.checkpoint))

    def build_cropper(self, options: OptionsT) -> Cropper:
        """Return the authors' preprocessing, with `options` applied."""
        raise NotImplementedError

    def build_network(self, options: OptionsT, checkpoint_path: Path) -> nn.Module:
        raise NotImplementedError

    def get_metadata(self) -> Mapping[str, str]:
        return asdict(self.publication)

    def resolve_options(
        self, detector_options: Mapping[str, Any], study_options: Mapping[str, Any], directory: Path
    ) -> ResolvedOptions:
        validated = self.validate_options(detector_options)
        assert isinstance(validated, self.options_type)
        self.build_cropper(validated)  # rejects invalid options before any download
        digest = weights.hash_files(self._resolve_checkpoint(validated, directory))
        self._print_licence_once()
        return ResolvedOptions(validated, digest)

    def build_scorer(self, resolved: ResolvedOptions, directory: Path) -> Scorer:
        options = resolved.options
        assert isinstance(options, self.options_type)
        network = self.build_network(options, self._resolve_checkpoint(options, directory))
        return self.scorer_type(self.build_cropper(options), network)

    def _resolve_checkpoint(self, options: OptionsT, directory: Path) -> Path:
        if file := options.model_dump()["weights"]:
            return weights.resolve_file(file, directory)
        return self.download_checkpoint(options)

    def _print_licence_once(self) -> None:
        marker_path = paths.get_cache_directory() / "weights" / f"{type(self).__name__}.licence"
        if marker_path.exists():
            return
        publication = self.publication
        notice = (
            f"{self.name} is by {publication.authors} ({publication.url}). Licence of its weights: "
            f"{publication.licence}. Trained on: {publication.training_data}."
        )
        console.print_message(notice)
        with contextlib.suppress(OSError):  # with a read-only cache, the notice repeats
            marker_path.parent.mkdir(parents=True, exist_ok=True)
            marker_path.write_text(notice, encoding="utf-8")


def verify_sha256(path: Path, expected_digest: str) -> None:
    with path.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256").hexdigest()
    if digest != expected_digest:
        raise GengapError(
            f"{path} has SHA-256 {digest}, but its authors published {expected_digest}. Delete "
            f"{path.resolve()} to download it again."
        )
