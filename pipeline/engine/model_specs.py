"""A detector's method with its options validated and resolved."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gengap.pipeline import detectors
from gengap.pipeline.common import cache
from gengap.pipeline.common.errors import SettingsError, format_unknown_name
from gengap.pipeline.config.study import DetectorSettings, Study
from gengap.pipeline.data.sources import Source
from gengap.pipeline.detectors import custom, model_names
from gengap.pipeline.detectors.base import Detector, DetectorOptions, Scorer
from gengap.pipeline.detectors.methods import ResolvedOptions
from gengap.pipeline.images.image_set import ImageSet


@dataclass(frozen=True)
class ModelSpec:
    """Everything that another process needs to build a model.

    `user_code_digest` and `loaded_digest` are `ResolvedOptions.external_digest` and `load_key`.
    """

    method: str
    options: DetectorOptions
    module_directory: Path
    user_code_digest: str = ""
    loaded_digest: str = ""
    # Identifies the scores that this run cached, which need no verification.
    run_id: str = field(default_factory=lambda: uuid.uuid4().hex, compare=False)

    @property
    def scorer_class(self) -> type[Scorer]:
        return detectors.get_method(self.method).get_scorer_type(self.options)

    @property
    def is_trainable(self) -> bool:
        return detectors.get_method(self.method).is_trainable(self.options)

    @property
    def trained_on(self) -> list[str] | None:
        """The fake sources that the user declares a pretrained model was trained on."""
        return getattr(self.options, "trained_on", None)

    @property
    def digest(self) -> str:
        # A weights file is identified by its content, through `user_code_digest`, not its path.
        options = self.options.model_dump(exclude_defaults=True, exclude={"weights"})
        return cache.compute_digest(self.method, options, self.user_code_digest)

    @property
    def runs_user_code(self) -> bool:
        return isinstance(self.options, custom.CustomOptions)

    @property
    def shares_features(self) -> bool:
        return self.scorer_class.shares_features

    @property
    def is_multiclass(self) -> bool:
        return self.scorer_class.is_multiclass

    @property
    def has_fake_class(self) -> bool:
        options = self.options.model_dump()
        return not self.is_multiclass or options["real_classes"] < len(options["classes"])

    @property
    def metadata(self) -> Mapping[str, str]:
        """The metadata stored in a released weights file."""
        return detectors.get_method(self.method).get_metadata()

    @property
    def threshold(self) -> float:
        return float(self.metadata.get("threshold", 0))

    def with_classes(self, sources: list[Source]) -> ModelSpec:
        """Return a copy whose classes are `sources`, if the detector is multiclass."""
        if not self.is_multiclass:
            return self
        real_count = sum(source.settings.real for source in sources)
        changes = {"classes": [source.name for source in sources], "real_classes": real_count}
        return replace(self, options=self.options.model_copy(update=changes))

    def with_input_size(self, image_sets: list[ImageSet]) -> ModelSpec:
        """Return a copy with the options that depend on image size resolved for `image_sets`."""
        return replace(
            self, options=detectors.get_method(self.method).resolve_size(self.options, image_sets)
        )

    def build_scorer(self) -> Scorer:
        resolved = ResolvedOptions(self.options, self.user_code_digest, self.loaded_digest)
        return detectors.get_method(self.method).build_scorer(resolved, self.module_directory)

    def build_untrained_detector(self) -> Detector:
        detector = self.build_scorer()
        assert isinstance(detector, Detector)
        return detector


def resolve_specs(study: Study, module_directory: Path) -> dict[str, ModelSpec]:
    """Resolve each detector's options. Precedence: the detector's, the study's, the defaults."""
    study_options = study.model_dump(include={"size", "framing"}, exclude_none=True)
    specs = {
        detector.name: resolve_spec(detector, study_options, module_directory)
        for detector in study.detectors
    }
    for detector, spec in specs.items():
        if unknown_names := sorted(set(spec.trained_on or ()) - set(study.fake_names)):
            problem = format_unknown_name("fake source", unknown_names[0], study.fake_names)
            raise SettingsError(f"Detector {detector}: {problem}")
    return specs


def resolve_spec(
    detector: DetectorSettings, study_options: Mapping[str, Any], module_directory: Path
) -> ModelSpec:
    name, inline_options = model_names.parse_model_name(detector.method)
    resolved = detectors.get_method(name).resolve_options(
        inline_options | (detector.model_extra or {}), study_options, module_directory
    )
    return ModelSpec(
        name, resolved.options, module_directory, resolved.external_digest, resolved.load_key
    )


def normalize_detector_entry(entry: object) -> str | dict[str, Any]:
    """Convert an entry of `detectors` to study-file form. An object is registered in memory."""
    if isinstance(entry, str):
        return entry
    table: dict[str, Any] = dict(entry) if isinstance(entry, Mapping) else {"method": entry}
    if isinstance(table.get("weights"), Path):
        table["weights"] = str(table["weights"])
    method = table.get("method", "")
    if isinstance(method, str):
        return table
    if not callable(method):
        raise SettingsError(
            "A detector is a name, a dict of options, a torch module or a callable, "
            f"not {method!r}."
        )
    name = table.get("name") or getattr(method, "__name__", type(method).__name__).strip("<>")
    return table | {"name": name, "method": custom.register_object(name, method)}
