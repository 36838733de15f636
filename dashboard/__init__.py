"""The Streamlit dashboard over a results database, and its figures as files or in a notebook."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gengap.dashboard.exporting.bundle import export
    from gengap.dashboard.exporting.notebook_api import figure, table

_MODULE_NAMES = {"export": "bundle", "figure": "notebook_api", "table": "notebook_api"}
__all__ = ["export", "figure", "table"]


def __getattr__(name: str) -> Any:
    if name not in _MODULE_NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.exporting.{_MODULE_NAMES[name]}"), name)
