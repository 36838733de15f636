"""Importing a user's modules from their current source, regardless of earlier imports."""

import importlib
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from threading import RLock
from types import CodeType, ModuleType

_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
_lock = RLock()
_loaded_modules: dict[str, ModuleType] = {}  # what earlier loads left in `sys.modules`


class _SourceOnlyLoader(SourceFileLoader):
    """Ignores .pyc files, which miss an edit that keeps the size and the second of the mtime."""

    source = b""

    def get_code(self, fullname: str) -> CodeType:
        self.source = self.get_data(self.path)
        return self.source_to_code(self.source, self.path)


class _UserModuleFinder:
    """A meta path finder that gives the user's modules a `_SourceOnlyLoader`."""

    def __init__(self) -> None:
        self.loaders: dict[str, _SourceOnlyLoader] = {}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        specs = (
            other.find_spec(name, path, target) for other in sys.meta_path if other is not self
        )
        spec = next(filter(None, specs), None)
        if spec and type(spec.loader) is SourceFileLoader and _is_user_module(name, spec.origin):
            spec.loader = self.loaders[name] = _SourceOnlyLoader(name, spec.loader.path)
        return spec


@dataclass
class UserModules:
    """The user's modules that one load imported."""

    directory: Path
    modules: dict[str, ModuleType] = field(default_factory=dict)
    sources: dict[str, tuple[Path, bytes]] = field(default_factory=dict)  # the executed source

    @contextmanager
    def activate(self, module_name: str) -> Iterator[None]:
        """Within the block, imports search `directory` first and see no other load's modules."""
        with _lock:
            finder = _UserModuleFinder()
            sys.path.insert(0, str(self.directory))
            importlib.invalidate_caches()
            stale_names = _find_stale_modules(module_name, self.directory)
            evicted = {name: sys.modules.pop(name) for name in stale_names}
            previous_names = set(sys.modules)
            sys.modules.update(self.modules)
            sys.meta_path.insert(0, finder)
            try:
                yield
            finally:
                sys.meta_path.remove(finder)
                sys.path.remove(str(self.directory))
                for name in set(sys.modules) - previous_names:
                    if _is_user_module(name, _get_module_path(sys.modules[name])):
                        self.modules[name] = sys.modules[name]
                    if loader := finder.loaders.get(name):
                        self.sources[name] = Path(loader.path), loader.source
                # Restore the modules that the caller imported: its objects still refer to them.
                for name, module in evicted.items():
                    if name not in self.modules or _loaded_modules.get(name) is not module:
                        sys.modules[name] = module
                _loaded_modules.update(self.modules)


def _find_stale_modules(module_name: str, directory: Path) -> list[str]:
    """Return the imported modules that may have been edited or come from another directory."""
    user_paths = {
        name: Path(path)
        for name, module in list(sys.modules.items())
        if (path := _get_module_path(module)) and _is_user_module(name, path)
    }
    roots = [directory]
    if top_path := user_paths.get(_get_top_package(module_name)):
        roots.append(top_path.parents[1] if top_path.name == "__init__.py" else top_path.parent)
    packages = {
        _get_top_package(name)
        for name, path in user_paths.items()
        if name in _loaded_modules
        or any(path.is_relative_to(root) for root in roots)
        or PathFinder.find_spec(_get_top_package(name), [str(directory)])
    }
    # An extension module cannot be imported twice.
    packages -= {
        _get_top_package(name)
        for name, path in user_paths.items()
        if path.suffix in (".so", ".pyd")
    }
    return [name for name in user_paths if _get_top_package(name) in packages]


def _get_top_package(module_name: str) -> str:
    return module_name.partition(".")[0]


def _get_module_path(module: object) -> str | None:
    """Return its file, or a namespace package's directory, without triggering a lazy import."""
    try:
        attributes = object.__getattribute__(module, "__dict__")
    except AttributeError:
        return None
    if isinstance(file := attributes.get("__file__"), str):
        return file if Path(file).is_absolute() else None
    # `_path` is the cached value; iterating over `__path__` recomputes it, which can fail.
    return next(iter(getattr(attributes.get("__path__"), "_path", ())), None)


def _is_user_module(name: str, path: str | None) -> bool:
    if path is None or _get_top_package(name) in ("gengap", "__main__", "__mp_main__"):
        return False
    is_installed = "site-packages" in path or "dist-packages" in path
    return not is_installed and not path.startswith(str(_STANDARD_LIBRARY))
