"""Listing the images of a directory, a manifest or an archive, and grouping them into sources."""

import gc
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from gengap.pipeline.common import console
from gengap.pipeline.common.errors import (
    GengapError,
    format_truncated_list,
    format_unknown_name,
    pluralize,
)
from gengap.pipeline.common.labels import FAKE, REAL, SPLITS, Label, parse_label_prefix, parse_name
from gengap.pipeline.readers import (
    columns,
    huggingface,
    layouts,
    manifests,
    registry,
    resolver,
    tiny_imagenet,
)
from gengap.pipeline.readers.csv_reader import MissingHeaderError
from gengap.pipeline.readers.items import ImageTable, Item, ReadOptions
from gengap.pipeline.readers.layouts import PathParts
from gengap.pipeline.readers.roles import (
    find_path_column,
    interpret_class_column,
    normalize_roles,
    resolve_items,
)
from gengap.pipeline.readers.scan import Archive, Scan


@dataclass(frozen=True)
class ListedSource:
    items: list[Item]
    label: Label | None
    against: list[str]  # for fakes, the real sources that they are paired with; [] means all
    kind: str | None = None  # if a table gives all of the source's images the same one


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Repeated cycle searches over the growing list would take a third of the listing time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def resolve_path(target: str | os.PathLike[str]) -> Path:
    """Return the local path of `target`, downloading it first if it is a Hugging Face data set."""
    text = os.fspath(target)
    if text.startswith(huggingface.PREFIX):
        return huggingface.fetch_dataset(text)
    return Path(text).expanduser()


@_pause_garbage_collection()
def list_items(
    path: Path, one: Label | None = None, roles: Mapping[str, str] | None = None
) -> list[Item]:
    """Return the images at `path` with their labels, splits and scopes.

    Args:
        path: A directory, a manifest or an archive.
        one: The label that 1 means in a column of 0 and 1.
        roles: The role of each column whose name does not give the right one.
    """
    options = ReadOptions(one, normalize_roles(roles or {}))
    if not path.exists():
        raise GengapError(f"{path} does not exist.")
    if path.is_dir() or registry.get_reader(path):
        items, image_tables = _list_tree(path, options)
    elif manifests.is_manifest(path):
        image_tables = [_resolve_manifest(Item(path.name, str(path)), "", options)]
        items = image_tables[0].items
    else:
        raise GengapError(
            f"{path} is not a directory, a .csv manifest or an uncompressed archive "
            f"({', '.join(registry.READERS)})."
        )
    if not items:
        raise GengapError(f"{path} holds no images.")
    _validate_role_columns(options.roles, image_tables)
    return (
        tiny_imagenet.assign_classes(path, items) if tiny_imagenet.is_tiny_imagenet(path) else items
    )


def group_sources(items: list[Item]) -> dict[str, ListedSource]:
    """Group `items` by source: real sources first, then by name."""
    groups: dict[tuple[Label | None, str], list[Item]] = defaultdict(list)
    for item in items:
        groups[item.label, item.scope].append(item)
    names = layouts.assign_source_names(groups)
    reals = {scope: names[label, scope] for label, scope in groups if label == REAL}
    sources = {}
    for label, scope in sorted(groups, key=lambda key: (key[0] != REAL, names[key])):
        members = groups[label, scope]
        stated, kinds = (
            {item.metadata.get(column, "") for item in members if item.metadata} - {""}
            for column in ("against", "kind")
        )
        partners = (item.partner for item in members)
        against = [] if label == REAL else layouts.resolve_pairing(scope, stated, reals, partners)
        kind = kinds.pop() if len(kinds) == 1 else None
        sources[names[label, scope]] = ListedSource(members, label, against, kind)
    return sources


def infer_path_label(path: Path) -> Label | None:
    """Return the label that the name of `path` gives, in the context of its sibling directories."""
    path = path.resolve() if path.is_dir() else path
    name = path.name if path.is_dir() else path.stem
    if parse_name(name).is_name and not parse_label_prefix(name):
        return None  # real_* siblings say nothing about a directory that is named on its own
    names = {name, *(sibling.name for sibling in path.parent.glob("*/"))}
    return layouts.parse_layout(Counter((name,) for name in names))[name,].label


def _list_tree(root: Path, options: ReadOptions) -> tuple[list[Item], list[ImageTable]]:
    """Return the items of a directory or an archive, and the tables that describe them."""
    scan = Scan(root)
    files: dict[PathParts, list[tuple[str, str]]] = defaultdict(list)
    for parts, name, path in scan.iter_files():
        files[parts].append((name, path))
    archives = list(map(_add_embedded_directories, scan.list_archives()))
    image_counts = Counter({parts: len(names) for parts, names in files.items()})
    image_counts.update(parts for archive in archives for parts in archive.directories)
    layout = layouts.parse_layout(image_counts)

    items = []
    for parts, names in files.items():
        prefix = "".join(f"{part}/" for part in parts)
        label, split, scope, _, partner = layout[parts]
        items += [
            Item(prefix + name, path, label, split, scope, None, None, partner)
            for name, path in names
        ]
    if items and resolver.DIRECTORY_COLUMN in options.roles:
        directories = [parts for parts, names in files.items() for _ in names]
        _resolve_table(ImageTable(root, items), directories, layout, options)
    for archive in archives:
        _resolve_table(archive.table, archive.directories, layout, options)
        items += archive.table.items

    candidates = [(manifest, "") for manifest in scan.manifests]
    candidates += [(item, each.name_prefix) for each in archives for item in each.table.manifests]
    items, manifest_tables = _apply_manifests(_drop_stray_images(items), candidates, options)
    return items, [*(archive.table for archive in archives), *manifest_tables]


def _add_embedded_directories(archive: Archive) -> Archive:
    """Extend each member's directories with those in its `path` cell, as Parquet stores them."""
    cells = archive.table.cells
    if cells is None or (column := find_path_column(cells, {})) is None:
        return archive
    paths = _strip_private_directories(column.str.replace("\\", "/"))
    pairs = zip(archive.directories, paths, strict=True)
    return archive._replace(
        directories=[(*parts, *filter(None, path.split("/")[:-1])) for parts, path in pairs]
    )


def _strip_private_directories(paths: pd.Series) -> pd.Series:
    return columns.strip_common_directory(paths) if columns.is_absolute(paths).all() else paths


def _resolve_table(
    table: ImageTable,
    directories: list[PathParts],
    layout: Mapping[PathParts, layouts.DirectoryInfo],
    options: ReadOptions,
) -> None:
    if table.cells is None and resolver.DIRECTORY_COLUMN not in options.roles:
        # Without columns the directories are the only evidence, so no DataFrame is needed.
        for item, parts in zip(table.items, directories, strict=True):
            item.label, item.split, item.scope, _, item.partner = layout[parts]
        return
    index = None if table.cells is None else table.cells.index
    evidence = pd.DataFrame([layout[parts] for parts in directories], index, dtype=object)
    paths = pd.Series(["/".join((*parts, "")) for parts in directories], index)
    interpret_class_column(table, evidence["label"].notna().all(), options)
    resolve_items(table, paths, evidence, options)


def _apply_manifests(
    items: list[Item], candidates: list[tuple[Item, str]], options: ReadOptions
) -> tuple[list[Item], list[ImageTable]]:
    """Replace the items of each subtree that has unlabelled images by the rows of its manifests.

    `candidates` holds each manifest with the name prefix of the archive that it is in.
    """
    by_subtree = defaultdict(list)
    for manifest, archive_prefix in candidates:
        name = archive_prefix + manifest.name
        by_subtree[name[: name.rfind("/") + 1]].append(manifest)
    if not by_subtree:
        return items, []
    # A role refers to a column, so the user means the manifest to be read.
    needs_columns = bool(options.roles.keys() - {resolver.DIRECTORY_COLUMN})
    pending = {
        "".join(f"{part}/" for part in parts[:depth])
        for parts in {tuple(i.name.split("/")[:-1]) for i in items if needs_columns or not i.label}
        for depth in range(len(parts) + 1)
    }
    image_tables, used, unused = [], list[str](), []
    for subtree, group in sorted(by_subtree.items()):
        if (items and subtree not in pending) or subtree.startswith(tuple(used)):
            unused += [subtree + Path(manifest.name).name for manifest in group]
            continue
        try:
            image_tables += [_resolve_manifest(manifest, subtree, options) for manifest in group]
            used.append(subtree)
        except MissingHeaderError as error:
            if not subtree:
                raise
            console.print_message(f"Skipped: {error}")
    if unused:
        console.print_message(
            f"Skipped {format_truncated_list(unused)}: the images are labelled already. To use a "
            "manifest, name it in place of the directory."
        )
    if not used:
        return items, []
    rows, prefixes = [item for table in image_tables for item in table.items], tuple(used)
    replaced = {_get_location(item) for item in items if item.name.startswith(prefixes)}
    if unlisted := replaced - set(map(_get_location, rows)):
        console.print_message(
            f"Skipped {pluralize(len(unlisted), 'image')} that no manifest lists."
        )
    return [item for item in items if not item.name.startswith(prefixes)] + rows, image_tables


def _get_location(item: Item) -> registry.Locator:
    return os.path.normpath(item.file), item.member


def _resolve_manifest(manifest: Item, subtree: str, options: ReadOptions) -> ImageTable:
    """Read a manifest whose directory, relative to the listed root, is `subtree`."""
    table = manifests.read_manifest(manifest, options.roles)
    assert table.cells is not None
    paths = columns.parse_paths(find_path_column(table.cells, options.roles), table.file)
    names = subtree + _strip_private_directories(paths)
    for item, name in zip(table.items, names, strict=True):
        item.name = subtree + item.name if item.member else name
    paths = paths if columns.is_absolute(paths).any() else names
    resolve_items(table, paths, columns.resolve_directories(names), options)
    return table


def _validate_role_columns(roles: Mapping[str, str], image_tables: list[ImageTable]) -> None:
    names = {name for table in image_tables if table.cells is not None for name in table.cells}
    keys = set(map(columns.normalize_column_name, names))
    for key, role in roles.items():
        is_directory = key == resolver.DIRECTORY_COLUMN and role in ("source", "group", "ignore")
        if key not in keys and not is_directory:
            raise GengapError(f"--role: {format_unknown_name('column', key, sorted(names))}")


def _drop_stray_images(items: list[Item]) -> list[Item]:
    """Drop images, such as a teaser, that are beside the label or generator directories."""
    counts = Counter((item.label, item.scope) for item in items)
    labels = {label for label, _ in counts}
    has_generators = any(label == FAKE and scope for label, scope in counts)
    strays = []
    if None in labels and len(labels) > 1:
        strays += [item for item in items if not item.label and "/" not in item.name]
    if has_generators and 0 < counts[FAKE, ""] < len(SPLITS):
        strays += [item for item in items if (item.label, item.scope) == (FAKE, "")]
    if not strays:
        return items
    names = format_truncated_list(item.name for item in strays)
    console.print_message(f"Skipped {names}: outside the source directories.")
    stray_ids = set(map(id, strays))
    return [item for item in items if id(item) not in stray_ids]
