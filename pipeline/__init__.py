"""gengap's Python API. Each function does what the command of its name does.

The names load on first use, so that importing this package does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gengap.pipeline.common.errors import GengapError

if TYPE_CHECKING:
    from gengap.pipeline.commands.audit import audit
    from gengap.pipeline.commands.calibrate import calibrate
    from gengap.pipeline.commands.catalog import (
        cache_size,
        clear_cache,
        query,
        remove,
        share,
        stored_models,
        stored_studies,
    )
    from gengap.pipeline.commands.compare import compare
    from gengap.pipeline.commands.compute_metrics import compute_metrics
    from gengap.pipeline.commands.dump import dump
    from gengap.pipeline.commands.evaluate import evaluate
    from gengap.pipeline.commands.explain import explain
    from gengap.pipeline.commands.fool import fool
    from gengap.pipeline.commands.import_scores import import_scores
    from gengap.pipeline.commands.run import run
    from gengap.pipeline.commands.score import score
    from gengap.pipeline.config.study import new

_COMMANDS_WITH_OWN_MODULE = (
    "audit",
    "calibrate",
    "compare",
    "compute_metrics",
    "dump",
    "evaluate",
    "explain",
    "fool",
    "import_scores",
    "run",
    "score",
)
_CATALOG_FUNCTIONS = ("cache_size", "clear_cache", "query", "remove", "share")
_MODULE_BY_NAME = {
    **{name: f"commands.{name}" for name in _COMMANDS_WITH_OWN_MODULE},
    **dict.fromkeys((*_CATALOG_FUNCTIONS, "stored_models", "stored_studies"), "commands.catalog"),
    "new": "config.study",
}
__all__ = [
    "GengapError",
    "audit",
    "cache_size",
    "calibrate",
    "clear_cache",
    "compare",
    "compute_metrics",
    "dump",
    "evaluate",
    "explain",
    "fool",
    "import_scores",
    "new",
    "query",
    "remove",
    "run",
    "score",
    "share",
    "stored_models",
    "stored_studies",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)
