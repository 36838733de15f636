"""Manifests: tables that list images. This module finds the files; `roles` interprets the rows."""

import io
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from gengap.pipeline.common.errors import GengapError
from gengap.pipeline.readers import columns, registry, roles, tables
from gengap.pipeline.readers.items import ImageTable, Item, UnreadableArchiveError

_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson")
_MAX_BASE_DEPTH = 2
_SAMPLE_SIZE = 20


def is_manifest(file: Path) -> bool:
    return tables.get_table_suffix(file) in _SUFFIXES


def read_manifest(manifest: Item, column_roles: Mapping[str, str]) -> ImageTable:
    """Return the rows of a manifest on disk or in an archive. Items are named as it names them."""
    file, content = Path(manifest.file), None
    if manifest.member:
        file, [data] = file / manifest.name, registry.read_encoded([(str(file), manifest.member)])
        if not isinstance(data, bytes):
            raise GengapError(f"{file}: {data}.")
        content = io.BytesIO(data)
    cells = tables.read_table(file, (*columns.PATH_COLUMNS, *column_roles), content)
    if (column := roles.find_path_column(cells, column_roles)) is None:
        raise GengapError(f"{file} has no column of image paths. Name one with --role COLUMN=path.")
    paths = columns.parse_paths(column, file)
    columns.reject_rows(paths.duplicated(), paths, file, "a path that is not listed already")
    locate = _locate_in_archive if manifest.member else _locate_on_disk
    return ImageTable(file, locate(manifest, file, paths.tolist()), cells)


def _locate_on_disk(manifest: Item, file: Path, paths: list[str]) -> list[Item]:
    """A path that is not on disk may be in an archive beside the manifest."""
    sample = _sample_paths(paths)
    is_complete = all(os.path.isfile(file.parent / path) for path in sample)
    members = {} if is_complete else _index_nearby_archives(file.parent)
    base = _find_base_directory(file, sample, members, file.parent)
    directory, items = os.path.join(file.parent, base), []
    for path in paths:
        location = os.path.join(directory, path)
        member = members.get(base + path)
        items.append(member if member and not os.path.isfile(location) else Item(path, location))
    return items


def _locate_in_archive(manifest: Item, file: Path, paths: list[str]) -> list[Item]:
    [table] = registry.READERS[Path(manifest.file).suffix.casefold()].list_members(
        Path(manifest.file)
    )
    prefix = manifest.name[: manifest.name.rfind("/") + 1]
    members = {
        item.name.removeprefix(prefix): item for item in table.items if item.name.startswith(prefix)
    }
    base = _find_base_directory(file, _sample_paths(paths), members, None)
    items = [
        members.get(base + path) or Item("", manifest.file, member=(prefix + base + path, 0))
        for path in paths
    ]
    for item, path in zip(items, paths, strict=True):
        item.name = base + path
    return items


def _index_nearby_archives(directory: Path) -> dict[str, Item]:
    """Return the members of archives in and just below `directory`, by their unpacked paths.

    `images.zip` may be unpacked in place or into `images/`, so each member has both paths.
    """
    in_place: list[tuple[str, Item]] = []
    in_subdirectory = {}
    for suffix in registry.DIRECTORY_ARCHIVE_SUFFIXES:
        for archive in sorted([*directory.glob(f"*{suffix}"), *directory.glob(f"*/*{suffix}")]):
            name = archive.relative_to(directory).as_posix()
            with suppress(UnreadableArchiveError):
                for item in registry.READERS[suffix].list_members(archive)[0].items:
                    in_place.append((name[: name.rfind("/") + 1] + item.name, item))
                    in_subdirectory[f"{name.removesuffix(suffix)}/{item.name}"] = item
                    item.name = f"{name}/{item.name}"
    is_unambiguous = len(dict(in_place)) == len(in_place)
    return in_subdirectory | (dict(in_place) if is_unambiguous else {})


def _sample_paths(paths: list[str]) -> list[str]:
    return paths[:: max(1, len(paths) // _SAMPLE_SIZE)]


def _find_base_directory(
    file: Path, sample: list[str], members: Mapping[str, Item], directory: Path | None
) -> str:
    """Return the directory that the paths are relative to: "" or a subdirectory such as `a/b/`.

    The candidates are the directories of `members` and, if it is given, those under `directory`.
    """

    def exists(base: str, path: str) -> bool:
        return base + path in members or bool(directory and os.path.isfile(directory / base / path))

    for depth in range(_MAX_BASE_DEPTH + 1):
        deep_names = (name.split("/") for name in members if name.count("/") >= depth)
        bases = {"".join(f"{part}/" for part in parts[:depth]) for parts in deep_names}
        if not depth:
            bases.add("")
        elif directory:
            subdirectories = directory.glob("*/" * depth)
            bases |= {f"{path.relative_to(directory).as_posix()}/" for path in subdirectories}
        counts = {base: sum(exists(base, path) for path in sample) for base in bases}
        if not (max_count := max(counts.values(), default=0)):
            continue
        best = [base for base, count in counts.items() if count == max_count]
        if len(best) > 1:  # as with train.csv beside train/ and test/, which both hold a 1.png
            best = [base for base in best if Path(base).name == tables.get_table_stem(file)]
        if len(best) != 1:
            raise GengapError(
                f"{file} lists '{sample[0]}', which is in several directories beside it. Write "
                "each path relative to the manifest's directory."
            )
        return best[0]
    raise GengapError(
        f"{file} lists images that do not exist, such as '{sample[0]}'. Paths are relative to the "
        "manifest's directory."
    )
