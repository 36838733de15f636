"""`released:NAME`: a detector with its authors' weights and preprocessing."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors

from gengap.pipeline.common.errors import GengapError, format_unknown_name
from gengap.pipeline.detectors.base import Detector, Scorer
from gengap.pipeline.detectors.methods import BuiltInMethod, Method, ResolvedOptions
from gengap.pipeline.detectors.pretrained import weights
from gengap.pipeline.detectors.pretrained.network import PretrainedOptions
from gengap.pipeline.detectors.published import clip_heads, commfor, npr, safe, tintype

PUBLISHED_METHODS: dict[str, type[Method]] = {
    "npr": npr.NPRMethod,
    "safe": safe.SAFEMethod,
    "univfd": clip_heads.UniversalFakeDetectMethod,
    "rine": clip_heads.RINEMethod,
    "commfor": commfor.CommunityForensicsMethod,
    "tintype": tintype.TintypeMethod,
}
RELEASED_NAMES = tuple(f"released:{name}" for name in ("scout", *PUBLISHED_METHODS))
PACKAGED_WEIGHTS_DIRECTORY = Path(__file__).parent


def get_released_method(name: str, built_in: Mapping[str, type[Detector]]) -> Method:
    full_name = f"released:{name}"
    if name in PUBLISHED_METHODS:
        return PUBLISHED_METHODS[name](full_name)
    if name in built_in and (PACKAGED_WEIGHTS_DIRECTORY / f"{name}.safetensors").is_file():
        return PackagedMethod(full_name, BuiltInMethod(name, built_in[name]))
    choices = [choice for choice in RELEASED_NAMES if choice != full_name]
    raise GengapError(format_unknown_name("released model", full_name, choices))


class PackagedMethod(Method):
    """A built-in method whose trained weights are package data."""

    options_type = PretrainedOptions

    def __init__(self, name: str, built_in: BuiltInMethod) -> None:
        super().__init__(name)
        self._built_in, self.scorer_type = built_in, built_in.scorer_type
        self._weights_path = PACKAGED_WEIGHTS_DIRECTORY / f"{built_in.name}.safetensors"

    def get_metadata(self) -> Mapping[str, str]:
        with safetensors.safe_open(self._weights_path, "np") as file:
            return file.metadata()

    def resolve_options(
        self, detector_options: Mapping[str, Any], study_options: Mapping[str, Any], directory: Path
    ) -> ResolvedOptions:
        validated = self.validate_options(detector_options)
        if validated.size:
            raise GengapError(f"{self.name} was trained at its own size; remove the option size.")
        return ResolvedOptions(validated, weights.hash_files(self._weights_path))

    def build_scorer(self, resolved: ResolvedOptions, directory: Path) -> Scorer:
        options = self._built_in.validate_options(json.loads(self.get_metadata()["options"]))
        detector = self._built_in.scorer_type(options)
        detector.load_weights(self._weights_path.read_bytes())
        return detector
