"""`hf:OWNER/NAME` and `hf:./DIRECTORY`: an image classifier of transformers or timm."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from gengap.pipeline.common.errors import GengapError, format_truncated_list
from gengap.pipeline.detectors.methods import Method, ResolvedOptions
from gengap.pipeline.detectors.model_repository import ModelRepository
from gengap.pipeline.detectors.pretrained import outputs, weights
from gengap.pipeline.detectors.pretrained.network import ClassifierOptions, PretrainedClassifier
from gengap.pipeline.detectors.pretrained.preprocessing import (
    LibraryPreprocessing,
    Preprocessing,
    PreprocessingOptions,
    describe_normalization,
    to_pil_images,
)
from gengap.pipeline.images.decode import UPRIGHT

_PROBE_COLOURS = [(0, 0, 0), (255, 0, 0), (0, 255, 0), (0, 0, 255)]


class HuggingFaceOptions(ClassifierOptions):
    revision: str | None = None


class HuggingFaceClassifier(PretrainedClassifier):
    libraries = ("timm", "torchvision", "transformers")


class _LibraryModel(NamedTuple):
    network: nn.Module
    preprocessing: LibraryPreprocessing
    defaults: Preprocessing  # the steps of `preprocessing` that the option `framing` keeps


class HuggingFaceMethod(Method):
    options_type = HuggingFaceOptions
    scorer_type = HuggingFaceClassifier

    def is_local(self, options: Mapping[str, Any]) -> bool:
        """Decide by the name only, so that a directory can never shadow a repository."""
        location = self._location
        return location.startswith((".", "~", "/", "\\")) or Path(location).is_absolute()

    def resolve_options(
        self, detector_options: Mapping[str, Any], study_options: Mapping[str, Any], directory: Path
    ) -> ResolvedOptions:
        options = self.validate_options(detector_options)
        assert isinstance(options, HuggingFaceOptions)
        framing_fields = PreprocessingOptions.model_fields.keys() - {"decoding"}
        overrides = options.model_dump(include=framing_fields, exclude_none=True)
        if overrides and not options.framing:
            raise GengapError(
                f"{self.name} has its own preprocessing. To replace it, give `framing` as well "
                f"as `{min(overrides)}`."
            )
        repository = self._open_repository(options, directory)
        try:
            labels = _read_labels(repository)
        except GengapError as error:
            if self.is_local(detector_options) or not (directory / self._location).is_dir():
                raise
            raise GengapError(f"For the directory, write hf:./{self._location}. {error}") from error
        if not (options.fake or options.real):
            options = options.model_copy(
                update=outputs.infer_classes_from_labels(labels, self.name)
            )
        outputs.OutputMapping.from_options(options, labels)  # validates `fake` and `real`
        files = [repository.find_file("config.json")]
        if not repository.is_timm:
            files.append(repository.processor_file)
        return ResolvedOptions(
            options.model_copy(update={"revision": repository.commit}),
            weights.hash_files(*files, *repository.find_weight_files()),
        )

    def build_scorer(self, resolved: ResolvedOptions, directory: Path) -> HuggingFaceClassifier:
        options = resolved.options
        assert isinstance(options, HuggingFaceOptions)
        repository = self._open_repository(options, directory)
        model = (_load_timm if repository.is_timm else _load_transformers)(repository)
        preprocessing = (
            options.apply_to(model.defaults)
            if options.framing
            else replace(model.preprocessing, decoding=options.decoding or model.defaults.decoding)
        )
        model.network.to(memory_format=torch.channels_last)
        return HuggingFaceClassifier(
            preprocessing, model.network, _read_labels(repository), options
        )

    @property
    def _location(self) -> str:
        return self.name.partition(":")[2]

    def _open_repository(self, options: HuggingFaceOptions, directory: Path) -> ModelRepository:
        if not self.is_local({}):
            return ModelRepository(self._location, options.revision)
        if not (path := directory / Path(self._location).expanduser()).is_dir():
            raise GengapError(f"There is no directory {path}.")
        return ModelRepository(self._location, directory=path)


class _LogitsAdapter(nn.Module):
    """Gives a transformers classifier a tensor-to-tensor signature."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: Tensor) -> Tensor:
        return self.model(pixel_values=inputs).logits


def _read_labels(repository: ModelRepository) -> list[str]:
    config = repository.config
    if names := config.get("label_names"):
        return [str(name) for name in (names.values() if isinstance(names, dict) else names)]
    if label_by_index := config.get("id2label"):
        return [str(label_by_index[index]) for index in sorted(label_by_index, key=int)]
    return outputs.make_numbered_labels(config.get("num_classes", config.get("num_labels", 2)))


def _load_timm(repository: ModelRepository) -> _LibraryModel:
    from timm.data import create_transform, resolve_model_data_config

    network = repository.load_timm_model()
    config = resolve_model_data_config(network)
    transform, size = create_transform(**config), config["input_size"][1]
    resized_sides = {"squash": "both sides", "border": "the long side"}.get(
        config["crop_mode"], "the short side"
    )
    preprocessing = LibraryPreprocessing(
        size,
        lambda pixels: torch.stack([transform(image) for image in to_pil_images(pixels)]),
        transform,
        f"{resized_sides} resized to {math.floor(size / config['crop_pct'])} "
        f"({config['interpolation']}, pillow), then the central {size} x {size} pixels; "
        f"{describe_normalization(config['mean'], config['std'])}",
    )
    defaults = Preprocessing(size=size, mean=config["mean"], std=config["std"])
    return _LibraryModel(network, preprocessing, defaults)


def _load_transformers(repository: ModelRepository) -> _LibraryModel:
    network, missing = repository.load_transformers_model("MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING")
    if missing:
        raise GengapError(
            f"{repository.name} is not a trained classifier: it lacks "
            f"{format_truncated_list(sorted(missing))}."
        )
    processor = repository.load_image_processor()

    def transform(pixels: Tensor) -> Tensor:
        inputs = processor(list(pixels), input_data_format="channels_first", return_tensors="pt")
        if "pixel_values" not in inputs or inputs["pixel_values"].ndim != 4:
            raise GengapError(
                f"{repository.name} is not supported: its {type(processor).__name__} returns "
                f"patches or tokens ({', '.join(inputs)}) instead of an image. Wrap the model and "
                "its processor in a function of a PIL image, and name that as my_module:function."
            )
        return inputs["pixel_values"]

    constant_images = torch.tensor(_PROBE_COLOURS).byte()[:, :, None, None].repeat(1, 1, 256, 256)
    defaults = _measure_colour_steps(transform(constant_images))
    config = processor.to_dict()
    steps = [f"{type(processor).__name__} with size {_format_size(config.get('size'))}"]
    if config.get("crop_pct"):
        steps.append(f"crop_pct {config['crop_pct']:g}")
    if config.get("do_center_crop"):
        steps.append(f"central crop {_format_size(config.get('crop_size'))}")
    colour_steps = describe_normalization(defaults.mean, defaults.std, defaults.channel_order)
    preprocessing = LibraryPreprocessing(
        defaults.size,
        transform,
        lambda pixels: transform(pixels * 255),
        f"{', '.join(steps)}; {colour_steps}",
    )
    return _LibraryModel(_LogitsAdapter(network), preprocessing, defaults)


def _measure_colour_steps(inputs: Tensor) -> Preprocessing:
    """Derive a processor's net colour transform from its outputs for _PROBE_COLOURS.

    Rescaling, offsets, repeated normalisation and channel flips compose to one channel order, mean
    and std. Measuring those needs no knowledge of each processor's own settings.
    """
    colours = inputs[:, :, inputs.shape[2] // 2, inputs.shape[3] // 2].double()
    offset, gains = colours[0], colours[1:] - colours[0]  # gains[input channel, output channel]
    gain, channel_order = gains.max(0)
    return Preprocessing(
        size=inputs.shape[2],
        mean=(0 - offset / gain).tolist(),
        std=(1 / gain).tolist(),
        channel_order=tuple(channel_order.tolist()),
        decoding=UPRIGHT,  # as `transformers.image_utils.load_image`
    )


def _format_size(size: Any) -> str:
    lengths = {key: value for key, value in dict(size or {}).items() if value}
    if "height" in lengths:
        return f"{lengths['width']} x {lengths['height']}"
    return ", ".join(f"{value} ({key.replace('_', ' ')})" for key, value in lengths.items())
