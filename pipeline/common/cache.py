"""The on-disk cache. An entry's key is a digest of the settings, data and code that produce it."""

import hashlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import BinaryIO

import numpy as np

from gengap.pipeline.common import paths

Arrays = dict[str, np.ndarray]

_PACKAGE = "gengap.pipeline"
_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_IMPORT_PATTERN = re.compile(rf"^\s*from ({_PACKAGE}[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_ENTRY_NAME_PATTERN = re.compile(r"[0-9a-f]{32}\b")
# Modules that affect messages, paths and scheduling, but never a result.
_UNHASHED_MODULES = {
    f"{_PACKAGE}.{name}"
    for name in (
        "common.cache",
        "common.errors",
        "common.paths",
        "common.console",
        "runtime.workers",
    )
}
_HASHED_LIBRARIES = (
    "torch",
    "torchvision",
    "numpy",
    "scipy",
    "pillow",
    "scikit-learn",
    "scikit-image",
    "timm",
    "transformers",
)
KINDS = (
    "images",
    "crops",
    "datasets",
    "duplicates",
    "spectra",
    "features",
    "models",
    "weights",
    "checkpoints",
    "scores",
    "saliency",
    "cyclegans",
    "probes",
    "clusters",
)


def compute_digest(*parts: object) -> str:
    """Return a stable 32-digit hex digest of bytes and JSON-serialisable values."""
    hasher = hashlib.sha256()
    for part in parts:
        data = part if isinstance(part, bytes) else json.dumps(part, sort_keys=True).encode()
        hasher.update(len(data).to_bytes(8))
        hasher.update(data)
    return hasher.hexdigest()[:32]


@cache
def get_library_version(library: str) -> str:
    return metadata.version(library)


@cache
def hash_module_source(module: str, *libraries: str) -> str:
    """Hash a module, its transitive gengap imports, and the versions of `libraries`.

    The result is only for cache keys. A seed must not depend on it, because it changes with any
    comment.
    """
    sources: dict[str, bytes] = {}
    pending = [module]
    while pending:
        name = pending.pop()
        if name in sources or name in _UNHASHED_MODULES or not (file := _find_source_file(name)):
            continue
        sources[name] = file.read_bytes()
        for parent, names in _IMPORT_PATTERN.findall(sources[name].decode()):
            for child in re.findall(r"(\w+)(?: as \w+)?", names):
                submodule = f"{parent}.{child}"
                pending.append(submodule if _find_source_file(submodule) else parent)
    versions = [get_library_version(library) for library in ("numpy", *libraries)]
    return compute_digest(versions, *(sources[name] for name in sorted(sources)))


@cache
def _find_source_file(module: str) -> Path | None:
    path = _PACKAGE_DIRECTORY.joinpath(*module.split(".")[2:])
    candidates = (path.with_suffix(".py"), path / "__init__.py")
    is_internal = module.startswith(f"{_PACKAGE}.")
    return next(filter(Path.is_file, candidates), None) if is_internal else None


@cache
def hash_pipeline_source() -> str:
    """Hash all source files of the pipeline, and the library versions that can affect a result."""
    files = sorted(
        file for pattern in ("*.py", "*.sql") for file in _PACKAGE_DIRECTORY.rglob(pattern)
    )
    return compute_digest(
        [get_library_version(name) for name in _HASHED_LIBRARIES],
        *(file.read_bytes() for file in files),
    )


def get_entry_path(kind: str, key: str) -> Path:
    assert kind in KINDS
    return paths.get_cache_directory() / kind / key[:2] / f"{key}.npz"


def load_entry(path: Path) -> Arrays | None:
    """Return the arrays of an entry, or None if it is missing or fails its checksums."""
    try:
        with path.open("rb") as stream, np.load(stream) as file:
            return dict(file)
    except MemoryError:
        raise
    except Exception:  # a corrupt header can raise almost any exception type
        return None


def save_entry(path: Path, arrays: Arrays) -> None:
    with open_atomic(path) as file:
        np.savez(file, allow_pickle=False, **arrays)


def get_or_compute(kind: str, key: str, compute: Callable[[], Arrays]) -> Arrays:
    path = get_entry_path(kind, key)
    arrays = load_entry(path)
    if arrays is None:
        arrays = compute()
        save_entry(path, arrays)
    return arrays


@contextmanager
def reserve_checkpoint_path(key: str) -> Iterator[Path]:
    """Yield the path for a job's checkpoint, and delete the file only if the block succeeds."""
    path = get_entry_path("checkpoints", key)
    yield path
    path.unlink(missing_ok=True)


def measure_size(kind: str) -> tuple[int, int]:
    """Return the file count and the total size in bytes of the entries of `kind`."""
    files = [
        file
        for directory in _list_entry_directories(kind)
        for file in directory.rglob("*")
        if file.is_file()
    ]
    return len(files), sum(file.stat().st_size for file in files)


def clear_entries(kind: str) -> None:
    for directory in _list_entry_directories(kind):
        shutil.rmtree(directory)


def _list_entry_directories(kind: str) -> list[Path]:
    """List only directories that the cache created: GENGAP_CACHE may contain user files too."""
    directories = (paths.get_cache_directory() / kind).glob("[0-9a-f][0-9a-f]")
    return [
        path
        for path in directories
        if all(_ENTRY_NAME_PATTERN.match(file.name) for file in path.iterdir())
    ]


@contextmanager
def open_atomic(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary file for writing, and rename it to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f"{path.name}.{uuid.uuid4().hex}.partial")
    try:
        with temporary_path.open("wb", buffering=1 << 18) as file:
            yield file
        os.replace(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)


def decode_json(array: np.ndarray) -> dict:
    return json.loads(array.tobytes())


def encode_json(value: dict) -> np.ndarray:
    """Encode `value` as a uint8 array, so that it can be stored in an entry with other arrays."""
    return np.frombuffer(json.dumps(value).encode(), np.uint8)
