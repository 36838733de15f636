"""Finding the images under a path, without interpreting them. Every command reads through this."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from gengap.pipeline.common import console
from gengap.pipeline.common.errors import format_truncated_list, pluralize
from gengap.pipeline.images.decode import SUFFIXES
from gengap.pipeline.readers import directories, registry, unpacked
from gengap.pipeline.readers.items import ImageTable, Item, UnreadableArchiveError
from gengap.pipeline.readers.layouts import PathParts

_COMPANION_SUFFIXES = (  # files that accompany images, and are skipped without a message
    *("", ".txt", ".md", ".csv", ".tsv", ".json", ".jsonl", ".toml", ".db", ".ini", ".duckdb"),
    ".lock",
)
_SHARD_NUMBER = re.compile(r"[-_](\d+-of-\d+|0\d{2,})\b.*")  # as in train-00000-of-00004
_MAX_NAMED_FILES = 3


class Archive(NamedTuple):
    table: ImageTable
    name_prefix: str  # what precedes a member's path in its item's name
    directories: list[PathParts]  # for each item, the directories that it counts as being in


@dataclass
class Scan:
    """One pass over `root`, a directory or an archive: `iter_files`, then `list_archives`."""

    root: Path
    is_quiet: bool = False
    manifests: list[Item] = field(default_factory=list)  # those outside archives
    _archive_files: list[tuple[PathParts, str, str]] = field(default_factory=list)
    _has_image_files: bool = False

    def iter_files(self) -> Iterator[tuple[PathParts, str, str]]:
        """Yield (directories, name, path) for each image file, in constant memory."""
        if not self.root.is_dir():
            return
        skipped_count, skipped_names = 0, list[str]()
        for parts, name, path in directories.walk_files(self.root):
            if name.lower().endswith(SUFFIXES):
                self._has_image_files = True
                yield parts, name, path
            elif registry.get_reader(name):
                self._archive_files.append((parts, name, path))
            elif directories.is_manifest_name(name):
                self.manifests.append(Item("/".join((*parts, name)), path))
            elif Path(name).suffix.lower() not in _COMPANION_SUFFIXES:
                skipped_count += 1
                skipped_names = [*skipped_names, name][:_MAX_NAMED_FILES]
        if skipped_count:
            rest = skipped_count - len(skipped_names)
            self._report(
                f"Skipped {pluralize(skipped_count, 'file')} of other types: "
                f"{', '.join(skipped_names)}{f' and {rest:,} more' if rest else ''}."
            )

    def list_archives(self) -> list[Archive]:
        """Return the archives' images, except those that are also unpacked under `root`."""
        if not self.root.is_dir():
            # A zip or tar stands for a directory, whose own name is not part of its items' names.
            is_directory = self.root.suffix.casefold() in registry.DIRECTORY_ARCHIVE_SUFFIXES
            prefix = "" if is_directory else f"{self.root.name}/"
            return [_place_members(table, (), prefix) for table in self._list_members(self.root)]
        archives, empty_names, errors = [], [], []
        for parts, name, path in self._archive_files:
            try:
                image_tables = self._list_members(Path(path))
            except UnreadableArchiveError as error:
                errors.append((name, error))
                continue
            if not image_tables:
                empty_names.append(name)
            for table in image_tables:
                stem = () if table.is_single_image else (_SHARD_NUMBER.sub("", Path(name).stem),)
                archives.append(_place_members(table, parts + stem, "/".join((*parts, name, ""))))
        for name, cause in errors:
            # A damaged zip beside image files is usually the download that they came from, and an
            # .npz without images holds derived data.
            if not (self._has_image_files or (archives and name.lower().endswith(".npz"))):
                raise cause
            self._report(f"Skipped: {cause}", "yellow")
        if empty_names:
            self._report(f"Skipped {format_truncated_list(empty_names)}: no images inside.")
        return self._drop_unpacked(archives) if archives and self._has_image_files else archives

    def _list_members(self, file: Path) -> list[ImageTable]:
        image_tables = registry.READERS[file.suffix.casefold()].list_members(file)
        for warning in (warning for table in image_tables for warning in table.warnings):
            self._report(warning, "yellow")
        return [table for table in image_tables if table.items]

    def _drop_unpacked(self, archives: list[Archive]) -> list[Archive]:
        image_files: dict[PathParts, dict[str, str]] = defaultdict(dict)
        for parts, name, path in directories.walk_files(self.root):
            if name.lower().endswith(SUFFIXES):
                image_files[parts][name] = path
        remaining = []
        for archive in archives:
            table = archive.table
            kept = unpacked.find_packed_only(table.items, archive.directories, image_files)
            if unpacked_count := len(table.items) - len(kept):
                self._report(
                    f"Skipped {pluralize(unpacked_count, 'image')} in {table.file.name}: also "
                    "unpacked here."
                )
                table.items = [table.items[index] for index in kept]
                table.cells = None if table.cells is None else table.cells.iloc[list(kept)]
            if kept:
                remaining.append(archive._replace(directories=list(kept.values())))
        return remaining

    def _report(self, message: str, style: str | None = None) -> None:
        if not self.is_quiet:
            console.print_message(message, style)


def _place_members(table: ImageTable, parts: PathParts, name_prefix: str) -> Archive:
    """Name the members by their path from the root, as if the archive were a directory."""
    member_directories = [
        parts if table.is_single_image else (*parts, *item.name.split("/")[:-1])
        for item in table.items
    ]
    for item in table.items:
        item.name = name_prefix + item.name
    return Archive(table, name_prefix, member_directories)
