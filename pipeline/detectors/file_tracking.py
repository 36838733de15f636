"""Recording the data files that a user's code reads, such as its configuration or weights."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from gengap.pipeline.common.cache import compute_digest
from gengap.pipeline.detectors.pretrained.weights import hash_files

_SYSTEM_DIRECTORIES = ("/proc", "/sys", "/dev", "/etc", "/usr", sys.prefix, sys.base_prefix)
_LIBRARY_DIRECTORY_NAMES = ("site-packages", "dist-packages", "__pycache__")


@dataclass
class OpenedFiles:
    read_paths: set[Path] = field(default_factory=set)
    written_paths: set[Path] = field(default_factory=set)

    def compute_digest(self, directory: Path) -> str | None:
        """Return a digest of the contents of the input files, or None if there are none.

        A file that was also written is a log or a cache, and no input.
        """
        paths = self.read_paths - self.written_paths
        digests = sorted({hash_files(path) for path in paths if _is_user_data(path, directory)})
        return compute_digest(digests) if digests else None


_opened_files: ContextVar[OpenedFiles | None] = ContextVar("opened_files", default=None)


@contextmanager
def track_opened_files() -> Iterator[OpenedFiles]:
    """Record the files that Python code opens in this thread. Native libraries are not seen."""
    _install_audit_hook()
    opened_files = OpenedFiles()
    with _opened_files.set(opened_files):
        yield opened_files


@cache
def _install_audit_hook() -> None:
    """Install the hook once, on first use: an audit hook cannot be removed."""
    sys.addaudithook(_record_open_event)


def _record_open_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or (opened_files := _opened_files.get()) is None:
        return
    file, _, flags = arguments
    if isinstance(file, str | bytes | os.PathLike):  # not a file descriptor
        is_write = flags & (os.O_WRONLY | os.O_RDWR)
        paths = opened_files.written_paths if is_write else opened_files.read_paths
        paths.add(Path(os.path.abspath(os.fsdecode(file))))


def _is_user_data(path: Path, directory: Path) -> bool:
    """Exclude source code, and the files of libraries and of the system.

    A library reads its files, and its caches in hidden directories, on first use only. They would
    make the digest depend on what the process did before.
    """
    if path.suffix in (".py", ".pyc") or not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    is_in_project = path.is_relative_to(directory := directory.absolute())
    parents = (path.relative_to(directory) if is_in_project else path).parent.parts
    if any(name.startswith(".") or name in _LIBRARY_DIRECTORY_NAMES for name in parents):
        return False
    return not any(
        path.is_relative_to(root) and not (is_in_project and directory.is_relative_to(root))
        for root in _SYSTEM_DIRECTORIES
    )
