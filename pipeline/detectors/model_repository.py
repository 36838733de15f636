"""Loading timm and transformers models from the hub or a directory, without remote code."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import nn

from gengap.pipeline.common.errors import GengapError
from gengap.pipeline.detectors.pretrained import weights
from gengap.pipeline.runtime import downloads

_SHARD_INDEX = "model.safetensors.index.json"
_WEIGHT_FILES = (
    "model.safetensors",
    _SHARD_INDEX,
    "open_clip_model.safetensors",
    "pytorch_model.bin",
)
# Configuration keys that can make a library download code or open other weights.
_UNSAFE_KEYS = (
    *("auto_map", "attn_implementation", "experts_implementation", "quantization_config"),
    *("transformers_weights", "use_pretrained_backbone", "backbone", "backbone_kwargs"),
)
_UNSAFE_TIMM_ARGUMENT_PREFIXES = ("pretrained", "checkpoint", "cache_dir")


@dataclass(frozen=True)
class ModelRepository:
    """A repository on the hub or, if `directory` is set, on this machine."""

    name: str
    revision: str | None = None
    directory: Path | None = None

    def find_file(self, *names: str) -> Path:
        """Return the local path of the first of `names` that the repository has."""
        if self.directory is None:
            return downloads.download_first_available(self.name, self.commit, *names)
        for name in names:
            if (self.directory / name).is_file():
                return self.directory / name
        raise downloads.MissingFileError(f"{self.directory} has no {' or '.join(names)}.")

    def read_json(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads(self.find_file(name).read_bytes()))
        except (ValueError, TypeError) as error:
            raise GengapError(f"{self.name}: {name} is not a JSON object: {error}") from error

    @cached_property
    def commit(self) -> str | None:
        if self.directory:
            return None
        return downloads.download_hub_files(self.name, self.revision, "config.json").name

    @cached_property
    def config(self) -> dict[str, Any]:
        return _remove_unsafe_keys(self.read_json("config.json"))

    @property
    def is_timm(self) -> bool:
        return "architecture" in self.config

    @cached_property
    def processor_file(self) -> Path:
        """The file that configures the image processor, in transformers' order of precedence."""
        # Offline, a file that the repository lacks raises a download error.
        with suppress(GengapError):
            if "image_processor" in self.read_json("processor_config.json"):
                return self.find_file("processor_config.json")
        return self.find_file("preprocessor_config.json")

    def read_processor_config(self) -> dict[str, Any]:
        config = self.read_json(self.processor_file.name)
        return _remove_unsafe_keys(config.get("image_processor", config))

    def find_weight_files(self) -> list[Path]:
        if (path := self.find_file(*_WEIGHT_FILES)).name != _SHARD_INDEX:
            return [path]
        shard_names = set(self.read_json(_SHARD_INDEX)["weight_map"].values())
        if any(Path(name).name != name for name in shard_names):
            raise GengapError(f"{self.name} refers to weights outside its own directory.")
        return [self.find_file(name) for name in sorted(shard_names)]

    def read_state_dict(self) -> dict[str, torch.Tensor]:
        state: dict[str, torch.Tensor] = {}
        for path in self.find_weight_files():
            state |= weights.read_state_dict(path)
        return state

    def load_timm_model(self) -> Any:
        """Build the model with timm's own loader, which also converts the checkpoint's layout."""
        import timm

        architecture = self.config["architecture"]
        if not timm.is_model(architecture) or ":" in architecture:
            raise GengapError(f"timm has no architecture '{architecture}'.")
        model_args = self.config.get("model_args") or {}
        if any(key.startswith(_UNSAFE_TIMM_ARGUMENT_PREFIXES) for key in model_args):
            raise GengapError(f"{self.name} asks timm to load other weights.")
        overlay = {"source": None, "state_dict": self.read_state_dict()}
        with _write_config_directory({"config.json": self.config}) as directory:
            try:
                network: Any = timm.create_model(
                    f"local-dir:{directory}", pretrained=True, pretrained_cfg_overlay=overlay
                )
            except (TypeError, ValueError, RuntimeError) as error:
                raise GengapError(f"timm cannot load {self.name}: {error}") from error
        network.pretrained_cfg.pop("state_dict", None)  # a second copy of the weights
        return network.eval()

    def load_transformers_model(self, mapping_name: str) -> tuple[nn.Module, set[str]]:
        """Return the model of a mapping such as MODEL_MAPPING, and its missing weight keys."""
        import transformers

        raw_config = dict(self.config)
        model_type, mapping = (
            raw_config.pop("model_type", None),
            getattr(transformers, mapping_name),
        )
        config_types = transformers.CONFIG_MAPPING
        if model_type not in config_types or config_types[model_type] not in mapping:
            raise GengapError(
                f"{self.name} has model_type = {model_type}, which timm and transformers do not "
                "implement for this task, and gengap runs no code from a repository."
            )
        state, config = self.read_state_dict(), config_types[model_type].from_dict(raw_config)
        candidates = mapping[type(config)]
        candidates = candidates if isinstance(candidates, tuple | list) else [candidates]
        architectures = raw_config.get("architectures") or ()
        model_class = next(
            (candidate for candidate in candidates if candidate.__name__ in architectures),
            candidates[0],
        )
        logging, verbosity = transformers.logging, transformers.logging.get_verbosity()
        logging.disable_progress_bar()
        logging.set_verbosity_error()  # the caller decides whether missing keys are an error
        try:
            network, loading_info = model_class.from_pretrained(
                None, config=config, state_dict=state, dtype=torch.float32, output_loading_info=True
            )
        except (RuntimeError, ValueError) as error:
            raise GengapError(f"{self.name} cannot be loaded: {error}") from error
        finally:
            logging.set_verbosity(verbosity)
        return network.eval(), set(loading_info["missing_keys"])

    def load_image_processor(self) -> Any:
        from transformers import AutoImageProcessor

        files = {
            "preprocessor_config.json": self.read_processor_config(),
            "config.json": self.config,
        }
        with _write_config_directory(files) as directory:
            try:
                return AutoImageProcessor.from_pretrained(directory, trust_remote_code=False)
            except (OSError, ValueError) as error:
                raise GengapError(f"{self.name} has no usable image processor: {error}") from error


@contextmanager
def _write_config_directory(config_by_name: dict[str, dict[str, Any]]) -> Iterator[str]:
    """Yield a temporary directory, so that a library reads only the sanitised configurations."""
    with tempfile.TemporaryDirectory() as directory:
        for name, config in config_by_name.items():
            Path(directory, name).write_text(json.dumps(config), encoding="utf-8")
        yield directory


def _remove_unsafe_keys(config: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _remove_unsafe_keys(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not key.startswith("_") and key not in _UNSAFE_KEYS
    }
