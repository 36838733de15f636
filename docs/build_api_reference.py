"""Write api.md from the docstrings of the public functions. Run it with `make docs`."""

import inspect
import re
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path

from gengap import dashboard, pipeline

PAGE_PATH = Path(__file__).with_name("api.md")
INTRODUCTION = """\
<!-- Generated from the docstrings by `make docs`. Do not edit. -->

# Python API

`from gengap import dashboard, pipeline`. The [notebook](python-api.ipynb) has examples."""
_SECTION_PATTERN = re.compile(r"(?m)^(Args|Returns|Raises):\n((?:    .*\n?)+)")
_LINE_WIDTH = 120
_SHARED_PARAMETERS = ("db", "data", "device")  # they mean the same everywhere, and are listed once


def build_page() -> str:
    functions = {
        f"{module.__name__.removeprefix('gengap.')}.{name}": getattr(module, name)
        for module in (pipeline, dashboard)
        for name in module.__all__
        if name[0].islower()
    }
    descriptions = dict(_parse_parameters(pipeline.run))
    shared = [(name, descriptions[name]) for name in _SHARED_PARAMETERS]
    blocks = [INTRODUCTION, "## Shared parameters", _format_list(shared)]
    for name, function in functions.items():
        blocks += _iter_function_blocks(name, function)
    return "\n\n".join(filter(None, blocks)) + "\n"


def _iter_function_blocks(name: str, function: Callable) -> Iterator[str]:
    docstring = inspect.getdoc(function) or ""
    yield f"## {name}"
    yield f"```\n{_wrap(name + _format_signature(function), '    ')}\n```"
    yield _SECTION_PATTERN.sub("", docstring).strip()
    yield _format_list(
        [one for one in _parse_parameters(function) if one[0] not in _SHARED_PARAMETERS]
    )
    for title, text in _SECTION_PATTERN.findall(docstring):
        if title != "Args":
            yield _wrap(f"**{title}:** {text}")


def _parse_parameters(function: Callable) -> list[tuple[str, str]]:
    section = dict(_SECTION_PATTERN.findall(inspect.getdoc(function) or "")).get("Args", "")
    entries = re.findall(r"(?m)^    (\**\w+): (.*(?:\n        .*)*)", section)
    return [(name, " ".join(description.split())) for name, description in entries]


def _format_signature(function: Callable) -> str:
    """Return the parameters and their defaults, without type annotations."""
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([one.replace(annotation=one.empty) for one in parameters]))


def _format_list(parameters: list[tuple[str, str]]) -> str:
    return "\n".join(_wrap(f"- `{name}`: {description}", "  ") for name, description in parameters)


def _wrap(text: str, indent: str = "") -> str:
    one_line = " ".join(text.split())
    return textwrap.fill(one_line, _LINE_WIDTH, subsequent_indent=indent, break_on_hyphens=False)


if __name__ == "__main__":
    PAGE_PATH.write_text(build_page(), "utf-8")
