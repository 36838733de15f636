"""A `Method` resolves a detector's options and builds its scorer."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from gengap.pipeline.common.validation import validate_settings
from gengap.pipeline.detectors.base import Detector, DetectorOptions, Scorer
from gengap.pipeline.images.cropping import choose_crop_size
from gengap.pipeline.images.image_set import ImageSet

_UNLIMITED_SIZE = 1 << 16


class ResolvedOptions(NamedTuple):
    options: DetectorOptions
    external_digest: str = ""  # of the code and weights that come from outside gengap
    load_key: str = ""  # identifies one load of the user's code, for the cache; it is not stored


class Method:
    """Base class. The defaults suit a pretrained model, which ignores the study's options.

    A `directory` parameter is where the user's modules and relative paths are looked up.
    """

    options_type: type[DetectorOptions]
    scorer_type: type[Scorer]

    def __init__(self, name: str) -> None:
        self.name = name

    def validate_options(self, options: Mapping[str, Any]) -> DetectorOptions:
        return validate_settings(self.options_type, options, f"Detector {self.name}")

    def resolve_options(
        self, detector_options: Mapping[str, Any], study_options: Mapping[str, Any], directory: Path
    ) -> ResolvedOptions:
        """Merge the detector's options over the study's, and fill in those left unset."""
        raise NotImplementedError

    def restore_options(
        self, stored_options: Mapping[str, Any], directory: Path
    ) -> ResolvedOptions:
        """Resolve the options of a stored model without changing their values."""
        if stored_options.get("resizer") != "float":
            return self.resolve_options(stored_options, {}, directory)
        # The option no longer accepts this value, but a stored model keeps its scores.
        resolved = self.resolve_options({**stored_options, "resizer": None}, {}, directory)
        return resolved._replace(options=resolved.options.model_copy(update={"resizer": "float"}))

    def build_scorer(self, resolved: ResolvedOptions, directory: Path) -> Scorer:
        raise NotImplementedError

    def get_scorer_type(self, options: DetectorOptions) -> type[Scorer]:
        return self.scorer_type

    def is_trainable(self, options: DetectorOptions) -> bool:
        return False

    def resolve_size(self, options: DetectorOptions, image_sets: list[ImageSet]) -> DetectorOptions:
        """Return `options` with the values that depend on the sizes of the training images."""
        return options

    def is_local(self, options: Mapping[str, Any]) -> bool:
        """Return whether building would run local code or open a local model file."""
        return options.get("weights") is not None

    def get_metadata(self) -> Mapping[str, str]:
        """Return the metadata in the weights file of a released model."""
        return {}


class BuiltInMethod(Method):
    """A detector of `DETECTORS`, which gengap trains."""

    scorer_type: type[Detector]

    def __init__(self, name: str, detector_type: type[Detector]) -> None:
        super().__init__(name)
        self.scorer_type, self.options_type = detector_type, detector_type.options_type

    def resolve_options(
        self, detector_options: Mapping[str, Any], study_options: Mapping[str, Any], directory: Path
    ) -> ResolvedOptions:
        options = self.validate_options({**study_options, **detector_options})
        return ResolvedOptions(options.model_copy(update=self.scorer_type.pin_options(options)))

    def restore_options(
        self, stored_options: Mapping[str, Any], directory: Path
    ) -> ResolvedOptions:
        return ResolvedOptions(self.validate_options(stored_options))

    def build_scorer(self, resolved: ResolvedOptions, directory: Path) -> Scorer:
        return self.scorer_type(resolved.options)

    def is_trainable(self, options: DetectorOptions) -> bool:
        return True

    def resolve_size(self, options: DetectorOptions, image_sets: list[ImageSet]) -> DetectorOptions:
        size = options.size or choose_crop_size(image_sets, self.scorer_type.max_default_size)
        options = options.model_copy(update={"size": size})
        image_side = choose_crop_size(image_sets, _UNLIMITED_SIZE)
        return options.model_copy(update=self.scorer_type.derive_size_options(options, image_side))
