"""Reads test images from the directories that `gengap dashboard --images` allows.

The database only suggests file names. No path outside those directories is ever accessed.
"""

import os
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from gengap.dashboard import server
from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.registry import filter_equal, require_rows
from gengap.pipeline.common.errors import GengapError
from gengap.pipeline.images import rendering
from gengap.pipeline.images.decode import DecodedImage
from gengap.pipeline.readers import registry
from gengap.pipeline.readers.items import Member
from gengap.pipeline.store import misclassifications


class TestImage(NamedTuple):
    name: str
    data: bytes | None  # None if neither the file nor an exact copy is available
    is_real: bool


def load_image(context: Context, source: str, position: int) -> TestImage:
    """Load a test image from its file, or else from an exact copy in the database."""
    rows = misclassifications.get_image(context.results, context.study, source, position)
    [row] = require_rows(rows, f"{source} has no image number {position}.").itertuples()
    if data := read_original_file(context, row):
        return TestImage(row.image, data, row.is_real)
    [stored] = misclassifications.load_pictures(context.results, rows)
    return TestImage(row.image, stored if stored and is_exact(stored) else None, row.is_real)


def is_exact(picture: bytes) -> bool:
    """Return whether a stored picture is a lossless copy (PNG) rather than a JPEG thumbnail."""
    return picture.startswith(b"\x89PNG")


def read_original_file(context: Context, row: Any) -> bytes | None:
    """Return the only file named `row.image` whose size is `row.bytes`, if that is known."""
    roots = server.get_image_directories()
    if not roots:
        return None
    source = filter_equal(context.sources, source=row.source).iloc[0]
    _, run_settings = context.results.get_run_settings(source)
    source_settings = run_settings.get("study", {}).get("sources", {}).get(row.source, {})
    if pd.notna(source["generator"]) or source_settings.get("half"):
        return None  # a derived image has the name of the file that it was made from

    def read_matching_files(paths: Iterable[Path]) -> set[bytes]:
        locators = (locator for path in paths if (locator := _find_locator(roots, path)))
        contents = set()
        for content in registry.read_encoded(locators):
            if isinstance(content, DecodedImage):  # from an array, which has no encoded bytes
                contents.add(rendering.encode_png(content.pixels, 1))
            elif isinstance(content, bytes) and (pd.isna(row.bytes) or len(content) == row.bytes):
                contents.add(content)
        return contents

    recorded_path = Path(source_settings.get("path") or "")  # a directory, or a manifest in one
    contents = read_matching_files(
        directory / row.image for directory in (recorded_path, recorded_path.parent)
    ) or read_matching_files(
        path for root in roots for path in _iter_relocated_paths(root, row.source, Path(row.image))
    )
    return contents.pop() if len(contents) == 1 else None


def _iter_relocated_paths(root: Path, source: str, name: Path) -> Iterator[Path]:
    """Yield the paths below `root` to try for a file that has moved since the run."""
    yield root / name
    yield root / source / name
    if root.name in name.parts:  # as in a score file from another machine
        yield root.joinpath(*name.parts[name.parts.index(root.name) + 1 :])


def _find_locator(roots: list[Path], path: Path) -> registry.Locator | None:
    """Locate a file, or an archive member such as `set.zip/real/1.png`."""
    if file := _resolve_allowed_file(roots, path):
        return str(file), None
    for parent in path.parents:
        if (file := _resolve_allowed_file(roots, parent)) and registry.get_reader(file):
            members = _list_members(file, file.stat().st_mtime_ns)
            member = members.get(path.relative_to(parent).as_posix())
            return (str(file), member) if member else None
    return None


@lru_cache(maxsize=16)
def _list_members(file: Path, mtime_ns: int) -> dict[str, Member | None]:
    """Return an archive's members by name. `mtime_ns` is only part of the cache key."""
    try:
        tables = registry.READERS[file.suffix.casefold()].list_members(file)
    except GengapError:
        return {}
    return {item.name: item.member for table in tables for item in table.items}


def _resolve_allowed_file(roots: list[Path], path: Path) -> Path | None:
    """Return the resolved `path` if it is a file below one of `roots`."""

    def is_allowed(candidate: Path) -> bool:
        return any(candidate.is_relative_to(root) for root in roots)

    # The lexical check comes first, because resolving a network path would contact its host.
    if is_allowed(normalized := Path(os.path.normpath(path))) and os.path.isfile(normalized):
        return file if is_allowed(file := normalized.resolve()) else None
    return None
