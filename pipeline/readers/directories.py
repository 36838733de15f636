"""Walking a directory tree in sorted order, without hidden files and symbolic link cycles."""

import heapq
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile

from gengap.pipeline.common.errors import GengapError
from gengap.pipeline.common.labels import escape_filename, parse_name
from gengap.pipeline.readers.layouts import PathParts

_SYSTEM_DIRECTORIES = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")
_MANIFEST_STEMS = ("manifest", "metadata", "metainfo", "labels")
_MAX_NAMES_IN_MEMORY = 20_000
_FILE, _DIRECTORY = "0", "1"  # sort key prefixes: files come first

DETECTED_MANIFEST_SUFFIXES = (".csv", ".tsv", ".jsonl")


def is_visible(name: str) -> bool:
    return not name.startswith(".") and name not in _SYSTEM_DIRECTORIES


def is_manifest_name(name: str) -> bool:
    """Return whether a file among the images is named like a manifest of them."""
    stem, suffix = os.path.splitext(name.rpartition("/")[2].casefold())
    is_named = stem in _MANIFEST_STEMS or parse_name(stem).split is not None
    return is_named and suffix in DETECTED_MANIFEST_SUFFIXES


def normalize_entry_name(entry_name: str) -> str | None:
    """Return the relative path of a zip or tar entry, or None if it is hidden."""
    # Windows' own archiver has written backslashes.
    name = escape_filename(entry_name).replace("\\", "/").removeprefix("./").lstrip("/")
    return name if all(map(is_visible, name.split("/"))) else None


def walk_files(root: Path) -> Iterator[tuple[PathParts, str, str]]:
    """Yield (directories below `root`, name, path) for each file, in constant memory."""

    def visit(ancestors: list[str], parts: PathParts) -> Iterator[tuple[PathParts, str, str]]:
        prefix = os.path.join(ancestors[-1], "")
        for key in _sort_externally(_iter_sort_keys(ancestors[-1])):
            name, path = escape_filename(key[1:]), prefix + key[1:]
            if key[0] == _FILE:
                yield parts, name, path
            elif not _is_link_cycle(path, ancestors):
                yield from visit([*ancestors, path], (*parts, name))

    return visit([str(root)], ())


def _iter_sort_keys(directory: str) -> Iterator[str]:
    """Skip hidden entries, pipes and devices. A broken link is a file, reported as unreadable."""
    try:
        with os.scandir(directory) as entries:
            for entry in entries:
                if not is_visible(entry.name):
                    continue
                if entry.is_symlink():  # DirEntry.is_dir raises on a link to itself
                    yield (_DIRECTORY if os.path.isdir(entry) else _FILE) + entry.name
                elif entry.is_file():
                    yield _FILE + entry.name
                elif entry.is_dir():
                    yield _DIRECTORY + entry.name
    except OSError as error:
        raise GengapError(f"Cannot list {directory}: {error.strerror}.") from error


def _is_link_cycle(directory: str, ancestors: Iterable[str]) -> bool:
    """Return whether `directory` links to one of its `ancestors` or to a parent of one."""
    if not os.path.islink(directory):
        return False
    target = os.path.realpath(directory)
    return any(Path(ancestor).resolve().is_relative_to(target) for ancestor in ancestors)


def _sort_externally(keys: Iterator[str]) -> Iterator[str]:
    """Yield `keys` in order, spilling sorted runs to temporary files if there are many."""
    with ExitStack() as stack:
        spilled_runs = []
        while len(run := sorted(islice(keys, _MAX_NAMES_IN_MEMORY))) == _MAX_NAMES_IN_MEMORY:
            file = stack.enter_context(TemporaryFile("w+"))
            file.writelines(f"{json.dumps(key)}\n" for key in run)
            file.seek(0)
            spilled_runs.append(map(json.loads, file))
        yield from heapq.merge(run, *spilled_runs)
