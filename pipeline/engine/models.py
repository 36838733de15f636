"""Loading a fitted or pretrained model, from the database or by name."""

import json
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import pandas as pd
import torch

from gengap.pipeline import detectors
from gengap.pipeline.common import cache, paths
from gengap.pipeline.common.errors import GengapError, UntrustedModelError
from gengap.pipeline.common.paths import PathLike
from gengap.pipeline.common.validation import validate_settings
from gengap.pipeline.config.study import DetectorSettings
from gengap.pipeline.detectors import model_names
from gengap.pipeline.detectors.base import Scorer, use_seed
from gengap.pipeline.engine import model_specs
from gengap.pipeline.engine.model_specs import ModelSpec
from gengap.pipeline.images.decode import DISPLAY, Decoding
from gengap.pipeline.images.matching_transform import MatchingTransform
from gengap.pipeline.runtime import devices
from gengap.pipeline.stats.aggregation import UNKNOWN
from gengap.pipeline.store import digests
from gengap.pipeline.store.records import ModelName
from gengap.pipeline.store.results import Results


@dataclass(eq=False)
class Model:
    """A scorer with its weights. Its module is built only when a score is not in the cache."""

    name: ModelName
    spec: ModelSpec
    weights: bytes | None  # None for a pretrained model, which loads its weights itself
    device: torch.device
    transform: MatchingTransform = field(default_factory=MatchingTransform)
    row: pd.Series | None = None  # the row in the `models` table, for a stored model

    @cached_property
    def detector(self) -> Scorer:
        with use_seed(0):
            if self.weights is None:
                scorer = self.spec.build_scorer()
            else:
                scorer = detector = self.spec.build_untrained_detector()
                detector.load_weights(self.weights)
        return scorer.to(self.device).eval().requires_grad_(False)

    @cached_property
    def cache_key(self) -> str:
        """Unlike `digest`, this also changes with gengap's source and the library versions."""
        return cache.compute_digest(compute_spec_key(self.spec, self.device), self.weights)

    @cached_property
    def digest(self) -> str:
        """A digest of the weights and the preprocessing, which is the same on every machine."""
        if self.row is not None:
            return digests.compute_row_digest(self.row, self.weights)
        options = self.spec.options.model_dump(exclude_defaults=True)
        return digests.compute_model_digest(
            self.spec.method,
            options,
            self.spec.user_code_digest,
            self.weights,
            self.transform.to_json(),
        )

    @property
    def decoding(self) -> Decoding:
        """The scorer's decoding. A trainable model is not built to get it."""
        return DISPLAY if self.spec.is_trainable else self.detector.decoding

    @property
    def id(self) -> str:
        """The name that `load_model` accepts."""
        return self.name.detector if self.row is None else self.row["model"]

    @property
    def threshold(self) -> float:
        """The lowest logit that is classified as fake."""
        return self.spec.threshold if self.row is None else float(self.row["threshold"])

    @property
    def metadata(self) -> Mapping[str, str]:
        return self.spec.metadata


def load_model(
    name: object,
    *,
    db: PathLike | None = None,
    device: str | torch.device = "auto",
    trust: Collection[str] = (),
) -> Model:
    """Load a stored model by id, or a pretrained one from a name, an options dict or an object."""
    torch_device = devices.select_device(str(device))
    if isinstance(name, str) and needs_database(name):
        with Results(paths.get_database_path(db)) as results:
            return load_stored_model(results, results.get_model(name), torch_device, trust)
    entry = model_specs.normalize_detector_entry(name)
    table = {"method": entry} if isinstance(entry, str) else entry
    detector = validate_settings(DetectorSettings, table, "Model")
    spec = model_specs.resolve_spec(detector, {}, Path.cwd())
    if spec.is_trainable:
        raise GengapError(
            f"{detector.name} has yet to be trained: `gengap run` does that. If it is trained "
            "already, give it the option `weights`, or `train = false`."
        )
    transform = MatchingTransform.from_json(spec.metadata.get("treatment"))
    return Model(
        ModelName(detector.name, UNKNOWN, 0),
        spec.with_input_size([]),
        None,
        torch_device,
        transform,
    )


def needs_database(name: str) -> bool:
    return not model_names.is_pretrained_name(name)


def needs_trust(name: str) -> bool:
    """Return whether loading `name` would run the user's code or open a local model file."""
    if needs_database(name):
        return False  # `load_stored_model` does its own check
    method, options = model_names.parse_model_name(name)
    return detectors.get_method(method).is_local(options)


def is_trusted(method: str, trust: Collection[str]) -> bool:
    """Return whether `trust` lists `method`. A single string is one method, not a collection."""
    return method == trust if isinstance(trust, str) else method in trust


def load_stored_model(
    results: Results, row: pd.Series, device: torch.device, trust: Collection[str]
) -> Model:
    """Load the model in `row`. A method that is local code or a file must be in `trust`."""
    model, name = row["model"], row["method"]
    if name == "imported":
        raise GengapError(f"{model} has imported scores only, so it cannot score other images.")
    method, options, module_directory = (
        detectors.get_method(name),
        json.loads(row["options"]),
        Path.cwd(),
    )
    if method.is_local(options) and not is_trusted(name, trust):
        raise UntrustedModelError(
            f"{model} loads {name} from this machine, and a database alone never makes gengap run "
            f"code or open a model file. If it is yours, run from its directory and add "
            f"--trust {name}."
        )
    resolved = method.restore_options(options, module_directory)
    if resolved.external_digest != row["own_code"]:
        raise GengapError(f"{name} has changed since {model} was stored. Run the study again.")
    spec = ModelSpec(
        name, resolved.options, module_directory, resolved.external_digest, resolved.load_key
    )
    weights = results.load_weights(row) if spec.is_trainable else None
    if spec.is_trainable and weights is None:
        raise GengapError(f"The database holds no weights for {model}. Run its study again.")
    return Model(
        get_model_name(row),
        spec,
        weights,
        device,
        MatchingTransform.from_json(row["treatment"]),
        row,
    )


def get_model_name(row: pd.Series) -> ModelName:
    return ModelName(row["detector"], row["trained_on"], int(row["seed"]))


def read_clock(scorer: Scorer) -> float:
    """Return seconds on a clock that also counts the original cost of cached features."""
    return time.perf_counter() + scorer.saved_seconds


def compute_spec_key(spec: ModelSpec, device: torch.device) -> str:
    """Return a cache key that covers the options, the source code and the device type."""
    scorer_class = spec.scorer_class
    # A scorer depends on the libraries of its base classes too.
    libraries = {name for base in scorer_class.__mro__ for name in vars(base).get("libraries", ())}
    scorer_hash = cache.hash_module_source(
        scorer_class.__module__, "torch", "pillow", *sorted(libraries)
    )
    loader_hash = cache.hash_module_source(type(detectors.get_method(spec.method)).__module__)
    return cache.compute_digest(
        spec.digest, spec.loaded_digest, scorer_hash, loader_hash, device.type
    )
