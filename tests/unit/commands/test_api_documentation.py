"""Every public function documents its parameters, its return value and its errors."""

import inspect
import re

import pytest

from gengap import pipeline

FUNCTION_NAMES = [name for name in pipeline.__all__ if name[0].islower()]


def get_section(docstring, title):
    match = re.search(rf"(?m)^{title}:\n((?:    .*\n?)+)", docstring)
    return match[1] if match else ""


@pytest.mark.parametrize("name", FUNCTION_NAMES)
def test_public_function_is_documented(name):
    function = getattr(pipeline, name)
    docstring, signature = inspect.getdoc(function), inspect.signature(function)
    documented = re.findall(r"(?m)^    \**(\w+): \S", get_section(docstring, "Args"))
    assert sorted(documented) == sorted(signature.parameters)
    assert bool(get_section(docstring, "Returns")) == (signature.return_annotation is not None)
    assert "Error: " in get_section(docstring, "Raises")
