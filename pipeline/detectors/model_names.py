"""Parses the command-line form of a model: `method?option=value&option=value`."""

import re
import tomllib
from typing import Any

from gengap.pipeline.common.errors import GengapError

_PRETRAINED_NAME = re.compile(r"(hf|onnx|released):.*|[\w.]+:[\w.]+(\?.*)?", re.DOTALL)
_CHECKPOINT_SUFFIXES = (".pth", ".pt", ".ckpt", ".safetensors")


def is_pretrained_name(name: str) -> bool:
    """Return whether `name` loads without a database. A stored id has a slash before any `?`."""
    if _PRETRAINED_NAME.fullmatch(name):
        return True
    if name.endswith(".onnx"):
        raise GengapError(f"An ONNX file needs a prefix: onnx:{name}.")
    if name.endswith(_CHECKPOINT_SUFFIXES):
        raise GengapError(
            f"{name} holds weights but no network definition. Name the module that loads them: "
            f"'my_module:MyDetector?weights={name}'."
        )
    return False


def parse_model_name(name: str) -> tuple[str, dict[str, Any]]:
    """Return the method and the options in `name`. A repeated key gives a list."""
    method, _, query = name.partition("?")
    values_by_key: dict[str, list[Any]] = {}
    for option in filter(None, query.split("&")):
        key, separator, text = option.partition("=")
        if not separator:
            raise GengapError(f"In {name}, '{option}' needs a value, as in {option}=1.")
        values_by_key.setdefault(key, []).append(_parse_value(text))
    return method, {
        key: values[0] if len(values) == 1 else values for key, values in values_by_key.items()
    }


def _parse_value(text: str) -> Any:
    """Parse `text` as a TOML value, or return it as a string if it is not one."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text
