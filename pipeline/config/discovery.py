"""Resolving the argument of `run` (a built-in name, a study file or images) to a Study."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gengap.pipeline.common import console
from gengap.pipeline.common.errors import (
    AmbiguousInputError,
    GengapError,
    SettingsError,
    format_truncated_list,
    format_unknown_name,
    pluralize,
)
from gengap.pipeline.common.labels import FAKE, REAL, Label, escape_filename
from gengap.pipeline.common.paths import PathLike
from gengap.pipeline.common.validation import validate_settings
from gengap.pipeline.config import study as studies
from gengap.pipeline.config.study import AUTO, SourceSettings, Study
from gengap.pipeline.readers import class_directories, huggingface, listing
from gengap.pipeline.readers.datasets import DATASETS
from gengap.pipeline.readers.items import Item

DIRECTORY_CONDITIONS = ["clean", "jpeg:75"]
BUILT_IN_PREFIX = "built-in:"

Roles = Mapping[str, str]  # column name to role


@dataclass
class ListingCache:
    """Caches image listings, so that a path shared by several sources is listed once."""

    _items: dict[tuple[Path, Label | None, frozenset], list[Item]] = field(default_factory=dict)
    _classes: dict[Path, tuple[dict[str, list[Item]], list[Item]]] = field(default_factory=dict)
    _datasets: dict[str, Path] = field(default_factory=dict)

    def resolve_source_path(self, source: SourceSettings, data_directory: Path) -> Path:
        """Return the path of a source's images. A built-in data set is created if missing."""
        if source.dataset is None:
            return Path(source.path or "")
        if source.dataset not in self._datasets:
            self._datasets[source.dataset] = DATASETS[source.dataset](data_directory)
        return self._datasets[source.dataset]

    def list_items(self, path: Path, one: Label | None, roles: Roles | None = None) -> list[Item]:
        key = path, one, frozenset((roles or {}).items())
        if key not in self._items:
            self._items[key] = listing.list_items(path, one, roles)
        return self._items[key]

    def list_classes(self, path: Path) -> tuple[dict[str, list[Item]], list[Item]]:
        if path not in self._classes:
            self._classes[path] = class_directories.group_by_class(
                path, self.list_items(path, None)
            )
        return self._classes[path]

    def clear(self) -> None:
        self._items.clear()
        self._classes.clear()


@dataclass(frozen=True)
class LocatedStudy:
    name: str
    study: Study
    module_directory: Path  # searched for the user's detector modules


def locate_study(
    target: PathLike | Mapping[str, Any],
    data_directory: Path,
    one: Label | None,
    listings: ListingCache,
    roles: Roles | None = None,
) -> LocatedStudy:
    """Resolve `target` to a study. `one` and `roles` describe the columns of a path of images."""
    if isinstance(target, Mapping):
        _reject_roles(roles)
        study = studies.parse_study(target, Path.cwd(), data_directory, "The study")
        return LocatedStudy(
            "study",
            _expand_class_directories(study, "The study", data_directory, listings),
            Path.cwd(),
        )
    if isinstance(target, str) and (name := _find_built_in_name(target, data_directory)):
        _reject_roles(roles)
        return LocatedStudy(
            name,
            _load_study_file(studies.BUILT_IN_STUDIES[name], data_directory, listings),
            Path.cwd(),
        )
    path = listing.resolve_path(target)
    if not path.exists():
        if path.suffix or len(path.parts) > 1:
            raise GengapError(f"{path} does not exist.")
        hint = format_unknown_name("study", str(target), studies.BUILT_IN_STUDIES)
        raise GengapError(f"{hint} No file or directory has that name either.")
    name, path = derive_study_name(target), path.absolute()
    if path.is_file() and path.suffix.casefold() == ".toml":
        _reject_roles(roles)
        return LocatedStudy(name, _load_study_file(path, data_directory, listings), path.parent)
    return LocatedStudy(name, _infer_study(path, one, dict(roles or {}), listings), Path.cwd())


def _reject_roles(roles: Roles | None) -> None:
    if roles:
        raise SettingsError(
            "--role applies to a path of images. In a study file, add "
            'roles = { COLUMN = "ROLE" } to the source\'s table.'
        )


def derive_study_name(target: PathLike) -> str:
    """Return the default study name for a directory, a file or a Hugging Face data set."""
    if str(target).startswith(huggingface.PREFIX):
        return huggingface.get_dataset_name(str(target))
    path = Path(target).expanduser()
    return escape_filename(path.resolve().name if path.is_dir() else path.stem)


def _find_built_in_name(target: str, data_directory: Path) -> str | None:
    name = target.removeprefix(BUILT_IN_PREFIX)
    if name not in studies.BUILT_IN_STUDIES:
        return None
    if (
        name == target
        and Path(name).exists()
        and Path(name).resolve() != (data_directory / name).resolve()
    ):
        raise AmbiguousInputError(
            f"'{name}' names a built-in study, and also a path in this directory. Write ./{name} "
            f"for yours, or {BUILT_IN_PREFIX}{name}."
        )
    return name


def _load_study_file(file: Path, data_directory: Path, listings: ListingCache) -> Study:
    return _expand_class_directories(
        studies.read_study(file, data_directory), file, data_directory, listings
    )


def _expand_class_directories(
    study: Study, location: object, data_directory: Path, listings: ListingCache
) -> Study:
    """Replace `class_folders` with one real source for each class directory."""
    if study.class_folders is None:
        return study
    if not (path := Path(study.class_folders)).exists():
        raise GengapError(f"class_folders: {format_missing_path(path, data_directory)}")
    classes, unclassified_items = listings.list_classes(path)
    if unclassified_items:
        names = format_truncated_list(item.name for item in unclassified_items)
        count = pluralize(len(unclassified_items), "image")
        console.print_message(f"Skipped {count} outside the class directories: {names}.")
    class_sources = {
        name: {"path": str(path), "class_folder": name, "real": True} for name in classes
    }
    settings = study.model_dump()
    return validate_settings(
        Study,
        settings | {"class_folders": None, "sources": class_sources | settings["sources"]},
        location,
    )


def format_missing_path(path: Path, data_directory: Path) -> str:
    if path.is_relative_to(data_directory):
        return f"{path} does not exist. Put the data set there, or name its parent with --data."
    return f"{path} does not exist."


def _infer_study(path: Path, one: Label | None, roles: Roles, listings: ListingCache) -> Study:
    listed_sources = listing.group_sources(listings.list_items(path, one, roles))
    if problem := _find_label_problem(listed_sources):
        raise AmbiguousInputError(
            f"{problem}\nSave this as study.toml, complete it, and run that file instead:\n\n"
            + _format_study_template(path, listed_sources, one, roles)
        )
    reals = [name for name, source in listed_sources.items() if source.label == REAL]
    against = {name: s.against or reals for name, s in listed_sources.items() if s.label == FAKE}
    paired = {real for real_names in against.values() for real in real_names}
    sources = {
        name: {
            "path": str(path),
            "pick": name,
            "one": one,
            "roles": roles,
            "real": source.label == REAL,
            "against": against.get(name),
            "kind": source.kind,
            "test_only": source.label == REAL and name not in paired,
        }
        for name, source in listed_sources.items()
    }
    return validate_settings(
        Study, {"conditions": DIRECTORY_CONDITIONS, "train_on": AUTO, "sources": sources}, path
    )


def _find_label_problem(listed_sources: dict[str, listing.ListedSource]) -> str | None:
    labels = {source.label for source in listed_sources.values()}
    if None in labels:
        names = format_truncated_list(
            name for name, source in listed_sources.items() if source.label is None
        )
        return f"Nothing says whether these are real or fake: {names}."
    if labels != {REAL, FAKE}:
        present, missing = (REAL, FAKE) if REAL in labels else (FAKE, REAL)
        return f"All of the images are {present}; a study needs {missing} ones too."
    return None


def _format_study_template(
    path: Path, listed_sources: dict[str, listing.ListedSource], one: Label | None, roles: Roles
) -> str:
    """Return a study file for the listed sources, with blanks for the unknown labels."""

    def quote(value: object) -> str:
        return json.dumps(str(value), ensure_ascii=False)

    reals = [name for name, source in listed_sources.items() if source.label == REAL]
    lines = [f"conditions = {json.dumps(DIRECTORY_CONDITIONS)}"]
    for name, source in listed_sources.items():
        lines += ["", f"[sources.{quote(name)}]  # {pluralize(len(source.items), 'image')}"]
        lines += [f"path = {quote(path)}", f"pick = {quote(name)}"]
        lines += [f"one = {quote(one)}"] if one else []
        lines += [f"roles.{quote(column)} = {quote(role)}" for column, role in roles.items()]
        if source.label is None:
            lines.append("real =     # write true or false")
        elif source.label == REAL:
            lines.append("real = true")
        elif source.against:
            lines.append(f"against = [{', '.join(map(quote, source.against))}]")
    if not reals:
        lines += ["", "# If none of these is real, add photos:", "# [sources.photos]"]
        lines += ['# path = "path/to/photos"', "# real = true"]
    elif len(reals) == len(listed_sources):
        lines += ["", "[sources.bilinear]  # fakes made from the photos; or give a path"]
        lines += ['generator = "bilinear"', f"from = {quote(reals[0])}"]
    return "\n".join(lines)
