"""Reading checkpoints in their common layouts, without executing code from them."""

import argparse
import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from gengap.pipeline.common.errors import GengapError, format_truncated_list, pluralize

_WRAPPER_KEYS = ("state_dict", "model_state_dict", "model", "net", "network", "module")
_KEY_PREFIXES = ("module.", "_orig_mod.", "model.", "net.")  # DataParallel, compile, Lightning
_NUMPY_SCALAR: Any = np.float64(0).__reduce__()[0]
# Plain data that training scripts save with the weights: their arguments and their best score.
_SAFE_GLOBALS: list[Any] = [
    argparse.Namespace,
    _NUMPY_SCALAR,
    (_NUMPY_SCALAR, "numpy.core.multiarray.scalar"),
    np.dtype,
    *(type(np.dtype(name)) for name in ("float32", "float64", "int32", "int64")),
]


def resolve_file(name: str, directory: Path) -> Path:
    path = directory / Path(name).expanduser()
    if not path.is_file():
        raise GengapError(f"There is no file {path}.")
    return path


def hash_files(*paths: Path) -> str:
    """Return a digest of the files' contents, in order."""
    hasher = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            hasher.update(hashlib.file_digest(file, "sha256").digest())
    return hasher.hexdigest()[:32]


def read_state_dict(path: Path) -> dict[str, Tensor]:
    """Read a safetensors or torch checkpoint. The state dict may be nested under _WRAPPER_KEYS."""
    try:
        with torch.serialization.safe_globals(_SAFE_GLOBALS):
            content = (
                safetensors.torch.load_file(path)
                if _is_safetensors(path)
                else torch.load(path, map_location="cpu", weights_only=True)
            )
    except MemoryError:
        raise
    except Exception as error:  # a damaged pickle can raise almost any exception
        if match := re.search(r"GLOBAL (\S+)", str(error)):
            cause = f"it holds a {match[1]}, and loading that could run code"
        elif "TorchScript" in str(error):
            cause = "it is a TorchScript program"
        else:
            cause = "it is damaged, or not a checkpoint"
        raise GengapError(
            f"{path} cannot be read: {cause}. Save only the weights, with "
            "torch.save(model.state_dict(), FILE)."
        ) from error
    while isinstance(content, Mapping) and not _is_state_dict(content):
        nested = map(content.get, _WRAPPER_KEYS)
        content = next((value for value in nested if isinstance(value, Mapping)), None)
    if not isinstance(content, Mapping):
        raise GengapError(
            f"{path} holds no weights, either at the top level or under {', '.join(_WRAPPER_KEYS)}."
        )
    return dict(content)


def load_state_dict(network: nn.Module, state: Mapping[str, Tensor], origin: object) -> None:
    """Load `state` strictly, after removing _KEY_PREFIXES. `origin` names it in errors."""
    expected_keys = _get_required_keys(network.state_dict())
    while (keys := _get_required_keys(state)) != expected_keys:
        prefixes = (text for text in _KEY_PREFIXES if all(key.startswith(text) for key in state))
        if (prefix := next(prefixes, None)) is None or not state:
            mismatches = {"lacks": expected_keys - keys, "has an extra": keys - expected_keys}
            problems = [
                f"{verb} {pluralize(len(names), 'weight')} ({format_truncated_list(sorted(names))})"
                for verb, names in mismatches.items()
                if names
            ]
            raise GengapError(f"{origin} does not fit the network: it {', and '.join(problems)}.")
        state = {key.removeprefix(prefix): value for key, value in state.items()}
    try:
        network.load_state_dict(dict(state))
    except RuntimeError as error:
        cause = str(error).splitlines()[1].strip()
        raise GengapError(f"{origin} does not fit the network: {cause}") from error


def _is_safetensors(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(9)[8:] == b"{"  # an 8-byte length, then the JSON header


def _is_state_dict(content: Mapping[Any, Any]) -> bool:
    return bool(content) and all(
        isinstance(key, str) and isinstance(value, Tensor) for key, value in content.items()
    )


def _get_required_keys(state: Mapping[str, Tensor]) -> set[str]:
    """Omit `num_batches_tracked`: older checkpoints lack it, and inference does not use it."""
    return {key for key in state if not key.endswith("num_batches_tracked")}
