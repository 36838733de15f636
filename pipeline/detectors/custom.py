"""A user's detector: a torch module or a callable, named as `my_module:name` or passed in."""

import copy
import importlib
import inspect
import os
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial, reduce
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from gengap.pipeline.common import cache
from gengap.pipeline.common.errors import GengapError
from gengap.pipeline.detectors import file_tracking, user_modules
from gengap.pipeline.detectors.base import DetectorOptions, Scorer, use_seed
from gengap.pipeline.detectors.methods import Method, ResolvedOptions
from gengap.pipeline.detectors.pretrained import black_box, modules, probing, weights
from gengap.pipeline.detectors.pretrained.outputs import OutputMapping, OutputOptions
from gengap.pipeline.detectors.pretrained.preprocessing import (
    DEFAULT_SIZE,
    FramingMode,
    Preprocessing,
    PreprocessingOptions,
    declare_omitted_if_none,
    describe_normalization,
    normalize,
)
from gengap.pipeline.detectors.training.loop import TrainedDetector, TrainingOptions
from gengap.pipeline.images.cropping import choose_crop_size
from gengap.pipeline.images.image_set import ImageSet

OBJECT_PREFIX = "object"
_FIXED_FUNCTION_OPTIONS = {"framing": "whole", "train": False, "black_box": True}
_FUNCTION_OPTIONS = ("args", "trained_on", "match", "decoding", *OutputOptions.model_fields)
_PRETRAINED_OPTIONS = ("short_side", "interpolation", "resizer", "decoding")
_SMALL_PROBE_SIDE = 32


class CustomOptions(OutputOptions, PreprocessingOptions, TrainingOptions):
    framing: FramingMode = "crop"  # type: ignore[assignment]
    args: dict[str, Any] = {}
    weights: str | None = None
    train: bool | None = None
    trained_on: list[str] | None = None
    precision: Literal["auto", "float32"] = "float32"
    # `resolve_options` sets these two.
    black_box: bool = False  # the detector is a function, not a module
    files_digest: str | None = declare_omitted_if_none()  # of the data files that its code reads

    def build_preprocessing(self) -> Preprocessing:
        """Return a pretrained module's preprocessing. It never depends on a study's images."""
        return self.apply_to(Preprocessing(shrinks_crops=self.framing == "crop" and not self.size))


class CustomDetector(TrainedDetector):
    """A user's module that gengap trains."""

    options: CustomOptions

    def __init__(self, options: CustomOptions, model: nn.Module) -> None:
        super().__init__(options)
        self.model = model

    @property
    def preprocessing(self) -> str:
        normalization = describe_normalization(self.options.mean, self.options.std)
        return f"{super().preprocessing}; {normalization}"

    def score_crops(self, crops: Tensor) -> Tensor:
        # The user's model may call `view`, which fails on channels-last memory.
        inputs = normalize(crops, self.options.mean, self.options.std).contiguous()
        outputs = modules.call_module(self.model, inputs)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs[:, 1] - outputs[:, 0]


class _LoadedCode(NamedTuple):
    factory: Callable[[], Any]  # returns a new module, or the scoring function
    sources: list[bytes]  # the source code that the model's digest covers
    key: str  # changes with any imported source file of the user


# By `_LoadedCode.key`, so that a run keeps the code that it started with if that is then edited.
_loaded_code: dict[str, _LoadedCode] = {}
_registered_objects: dict[str, Any] = {}


def register_object(name: str, detector: Any) -> str:
    """Keep a module or callable of this process, and return the method name that refers to it."""
    method = f"{OBJECT_PREFIX}:{name}".replace("?", "")
    _registered_objects[method] = detector
    return method


class ImportedMethod(Method):
    options_type = CustomOptions
    tracks_files = True

    def is_local(self, options: Mapping[str, Any]) -> bool:
        return True

    def is_trainable(self, options: DetectorOptions) -> bool:
        return bool(_as_custom(options).train)

    def get_scorer_type(self, options: DetectorOptions) -> type[Scorer]:
        if _as_custom(options).black_box:
            return black_box.BlackBoxScorer
        return CustomDetector if self.is_trainable(options) else modules.PretrainedModule

    def resolve_options(
        self, detector_options: Mapping[str, Any], study_options: Mapping[str, Any], directory: Path
    ) -> ResolvedOptions:
        options = _as_custom(self.validate_options(detector_options))
        with use_seed(0), file_tracking.track_opened_files() as opened_files:
            code, detector = self.load_code(options, directory)
            if isinstance(detector, nn.Module):
                detected, state = self._inspect_module(detector, options, directory)
                merged = {
                    **study_options,
                    **detected,
                    **detector_options,
                    "train": detected["train"],
                }
                options = _as_custom(self.validate_options(merged))
                if options.train:
                    self._validate_training_options(options)
                else:
                    options = _probe_pretrained_module(detector, options)
            else:
                options, state = self._inspect_function(detector, options)
        _loaded_code[code.key] = code
        if options.weights:  # `state` covers it, in any file format
            path = weights.resolve_file(options.weights, directory)
            opened_files.read_paths.discard(Path(os.path.abspath(path)))
        files_digest = opened_files.compute_digest(directory) if self.tracks_files else None
        options = options.model_copy(update={"files_digest": files_digest})
        return ResolvedOptions(options, cache.compute_digest(*code.sources, *state), code.key)

    def restore_options(
        self, stored_options: Mapping[str, Any], directory: Path
    ) -> ResolvedOptions:
        stored = dict(stored_options)
        if not stored.get("train"):
            # Format 1 had no `resizer` and resized floats. A stored scale is never inferred again.
            stored = {"resizer": "float", **stored, "scale": stored.get("scale") or "logit"}
        resolved = super().restore_options(stored, directory)
        if stored.get("files_digest") not in (None, _as_custom(resolved.options).files_digest):
            raise GengapError(
                f"A file that {self.name} reads has changed since the model was stored. Run the "
                "study again."
            )
        return resolved

    def resolve_size(self, options: DetectorOptions, image_sets: list[ImageSet]) -> DetectorOptions:
        framing, is_trainable = _as_custom(options).framing, self.is_trainable(options)
        if options.size or (not is_trainable and framing in ("whole", "crop")):
            return options
        fits_images = is_trainable and image_sets
        size = choose_crop_size(image_sets, DEFAULT_SIZE) if fits_images else DEFAULT_SIZE
        return options.model_copy(update={"size": size})

    def build_scorer(self, resolved: ResolvedOptions, directory: Path) -> Scorer:
        options = _as_custom(resolved.options)
        if resolved.load_key not in _loaded_code:  # in a worker of a cluster
            with use_seed(0):
                code, _ = self.load_code(options, directory)
            if code.key != resolved.load_key:
                raise GengapError(f"{self.name} changed during the run. Run the study again.")
            _loaded_code[code.key] = code
        with self._wrap_errors():
            detector = _loaded_code[resolved.load_key].factory()
        if options.black_box:
            return black_box.BlackBoxScorer(detector, options, options.decoding)
        self._load_weights(detector, options, directory)
        if options.train:
            return CustomDetector(options, detector)
        return modules.PretrainedModule(options.build_preprocessing(), detector, options)

    def load_code(self, options: CustomOptions, directory: Path) -> tuple[_LoadedCode, Any]:
        """Import the user's module. Return the loaded code and one detector that it created."""
        module_name, _, attribute = self.name.partition(":")
        imports = user_modules.UserModules(directory)
        with self._wrap_errors(), imports.activate(module_name):
            module = importlib.import_module(module_name)
            factory = _make_factory(reduce(getattr, attribute.split("."), module), options.args)
            detector = factory()

        def create_detector() -> Any:
            with imports.activate(module_name):  # a constructor may import modules too
                return factory()

        executed = dict(imports.sources)
        if module_name not in executed and (file := getattr(module, "__file__", None)):
            executed[module_name] = Path(file), Path(file).read_bytes()  # an installed module
        project_sources = [
            source
            for name, (path, source) in sorted(executed.items())
            if name == module_name or path.is_relative_to(directory)
        ]
        all_sources = (executed[name][1] for name in sorted(executed))
        key = cache.compute_digest(self.name, options.args, *all_sources)
        return _LoadedCode(create_detector, project_sources, key), detector

    def is_trained(self, module: nn.Module) -> bool:
        return bool(getattr(module, "trained", False))

    @contextmanager
    def _wrap_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise GengapError(f"Cannot load {self.name}: {cause}") from error

    def _load_weights(self, module: nn.Module, options: CustomOptions, directory: Path) -> None:
        if options.weights:
            path = weights.resolve_file(options.weights, directory)
            weights.load_state_dict(module, weights.read_state_dict(path), path)

    def _inspect_module(
        self, module: nn.Module, options: CustomOptions, directory: Path
    ) -> tuple[dict[str, Any], list[Any]]:
        """Return the options that follow from the module, and the bytes of its weights."""
        self._load_weights(module, options, directory)
        state = [
            value.cpu().reshape(-1).contiguous().view(torch.uint8).numpy().tobytes()
            for value in module.state_dict().values()
        ]
        can_learn = any(parameter.requires_grad for parameter in module.parameters())
        if options.train and not can_learn:
            raise GengapError(f"{self.name} has train = true, but no trainable parameter.")
        is_pretrained = options.weights is not None or self.is_trained(module) or not can_learn
        detected = {
            key: getattr(module, key) for key in ("size", "framing") if hasattr(module, key)
        }
        detected["train"] = not is_pretrained if options.train is None else options.train
        return detected, state

    def _inspect_function(
        self, function: black_box.ScoreFunction, options: CustomOptions
    ) -> tuple[CustomOptions, list[Any]]:
        """Return the resolved options, and the probe logits, which stand in for its weights."""
        overrides = options.model_dump(exclude_defaults=True, exclude={"black_box", "files_digest"})
        for key, value in sorted(overrides.items()):
            if key not in _FUNCTION_OPTIONS and value != _FIXED_FUNCTION_OPTIONS.get(key):
                raise GengapError(
                    f"{self.name} is a function of a whole PIL image, so it takes no `{key}`."
                )
        compute_scores, images = (
            partial(black_box.call_function, function),
            probing.make_probe_images(),
        )
        try:
            scores = compute_scores(torch.cat([images, images[:1]]))
        except GengapError as error:
            raise GengapError(f"{self.name}: {error}") from error
        scale = options.scale or probing.infer_output_scale(self.name, scores, compute_scores)
        logits = OutputMapping((0,), (), scale)(scores).tolist()
        is_deterministic = logits.pop() == logits[0]
        options = options.model_copy(update={**_FIXED_FUNCTION_OPTIONS, "scale": scale})
        return options, [f"{logit:.3g}" for logit in logits] if is_deterministic else []

    def _validate_training_options(self, options: CustomOptions) -> None:
        keys = (*_PRETRAINED_OPTIONS, *OutputOptions.model_fields)
        invalid = [f"`{key}`" for key in keys if getattr(options, key) is not None]
        if options.framing in ("centre", "whole"):
            invalid.append(f'framing = "{options.framing}"')
        if invalid:
            raise GengapError(
                f"{invalid[0]} is for pretrained detectors, but gengap would train {self.name}. "
                "If it is trained already, give it `weights`, or `train = false`."
            )


class InMemoryMethod(ImportedMethod):
    """An object that the caller passed in, as in a notebook."""

    tracks_files = False  # it is not reloaded, so a file that it reads once would appear only once

    def is_local(self, options: Mapping[str, Any]) -> bool:
        return options.get("weights") is not None

    def is_trained(self, module: nn.Module) -> bool:
        return super().is_trained(module) or not module.training

    def load_code(self, options: CustomOptions, directory: Path) -> tuple[_LoadedCode, Any]:
        if self.name not in _registered_objects:
            raise GengapError(
                f"{self.name} was given as a Python object, which only that process holds. To use "
                "it elsewhere, put it in a file and name it as my_module:name."
            )
        target = _registered_objects[self.name]
        with self._wrap_errors():
            factory = _make_factory(target, options.args)
            # An object's dependencies are unknown, so a random key disables the score cache.
            return _LoadedCode(factory, [_get_source(target)], uuid.uuid4().hex), factory()


def _as_custom(options: DetectorOptions) -> CustomOptions:
    assert isinstance(options, CustomOptions)
    return options


def _probe_pretrained_module(module: nn.Module, options: CustomOptions) -> CustomOptions:
    """Return `options` with the `size` and `scale` that calls on a probe image reveal."""
    preprocessing = options.build_preprocessing()
    probe = partial(modules.probe_module, module, preprocessing)
    side = preprocessing.size
    if preprocessing.shrinks_crops:
        if probe(_SMALL_PROBE_SIDE) is not None:
            side = _SMALL_PROBE_SIDE
        elif probe(side) is not None:  # it needs a larger input, so small images are padded
            options = options.model_copy(update={"size": side})
    # This call also opens the files that `forward` reads, so it is made even if `scale` is given.
    if (outputs := probe(side, requires_grad=not options.scale)) is None:
        return options
    return options.model_copy(
        update={"scale": options.scale or modules.detect_output_scale(outputs)}
    )


def _make_factory(target: Any, args: dict[str, Any]) -> Callable[[], Any]:
    """A class, or a function that needs no image, is a factory. Anything else is the detector."""
    if isinstance(target, nn.Module):
        if args:
            raise TypeError("it is a module instance, and takes no args")
        return partial(copy.deepcopy, target)
    if not isinstance(target, type):
        try:
            inspect.signature(target).bind(**args)
        except TypeError:
            function = partial(target, **args)
            return lambda: function
    cached_function = None

    def create_detector() -> Any:
        # Each model needs its own module, but one function, which may be large, serves all.
        nonlocal cached_function
        detector = target(**args) if cached_function is None else cached_function
        if not callable(detector):
            raise TypeError(
                f"it returns a {type(detector).__name__}, not a torch module or a callable"
            )
        if not isinstance(detector, nn.Module):
            cached_function = detector
        return detector

    return create_detector


def _get_source(target: Any) -> bytes:
    """Return the source of an object or of its class, or its name if the source is unavailable."""
    definition = target if inspect.isroutine(target) or isinstance(target, type) else type(target)
    layers = repr(target) if isinstance(target, nn.Module) else ""
    try:
        return (inspect.getsource(definition) + layers).encode()
    except OSError, TypeError:
        return (definition.__qualname__ + layers).encode()
