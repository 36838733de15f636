"""The role of each column that describes images, and applying `resolver` to a table's items."""

from collections.abc import Mapping

import pandas as pd

from gengap.pipeline.common import console
from gengap.pipeline.common.errors import AmbiguousInputError, GengapError, format_unknown_name
from gengap.pipeline.common.labels import FAKE, REAL, is_nature_word, parse_name
from gengap.pipeline.readers import columns, resolver, tables
from gengap.pipeline.readers.columns import normalize_column_name
from gengap.pipeline.readers.items import ImageTable, ReadOptions

_METADATA_ROLES = ("group", "kind", "against")
ROLES = ("path", "truth", "source", "split", *_METADATA_ROLES, "slice", "ignore")
_CONSUMED_COLUMNS = frozenset(
    {*columns.PATH_COLUMNS, *columns.LABEL_COLUMNS, *columns.SOURCE_COLUMNS, "split"} - {"class"}
)


def normalize_roles(roles: Mapping[str, str]) -> dict[str, str]:
    """Validate the user's `--role` values, and key them by normalized column name."""
    normalized: dict[str, str] = {}
    for column, role in roles.items():
        if (key := normalize_column_name(role)) not in ROLES:
            raise GengapError(f"--role {column}={role}: {format_unknown_name('role', role, ROLES)}")
        if key not in ("slice", "ignore") and key in normalized.values():
            raise GengapError(f"--role {column}={role}: only one column can be the {key}.")
        normalized[normalize_column_name(column)] = key
    return normalized


def find_path_column(cells: pd.DataFrame, roles: Mapping[str, str]) -> pd.Series | None:
    return _find_role(cells, roles, "path", *columns.PATH_COLUMNS)


def resolve_items(
    table: ImageTable, paths: pd.Series, layout: pd.DataFrame, options: ReadOptions
) -> None:
    """Set the label, split, scope, partner and metadata of each of `table.items`.

    `layout` is the directory evidence of `paths`; both have the index of `table.cells`.
    """
    cells = pd.DataFrame(index=paths.index) if table.cells is None else table.cells
    file, roles = table.file, options.roles
    named = [name for name in cells if normalize_column_name(name) in roles]
    source_name = resolver.select_source_column(cells, file, roles)
    kind = _find_role(cells, roles, "kind", "kind")
    name_columns = [name for name in (source_name, getattr(kind, "name", None)) if name]
    cells = columns.normalize_text(cells, (), name_columns)
    source = None if source_name is None else cells[source_name]
    if (truth := _find_role(cells, roles, "truth")) is not None:
        label_columns = [_parse_named_truth(truth, table, options)]
    else:
        label_columns = [cells[n] for n in columns.find_label_columns(cells.drop(columns=named))]
    labels = resolver.resolve_labels(label_columns, source, layout, file, options.one, named)
    if labels.isna().any():
        _explain_class_numbers(cells.drop(columns=named), table, options)
    split_name = resolver.select_split_column(cells, roles)
    split_column = None if split_name is None else cells[split_name]
    file_split = parse_name(tables.get_table_stem(file)).split
    splits = resolver.resolve_splits(split_column, layout, file, named, file_split)
    has_directory_column = columns.find_column(cells, resolver.DIRECTORY_COLUMN) is not None
    directory_role = None if has_directory_column else roles.get(resolver.DIRECTORY_COLUMN)
    resolved = resolver.resolve_sources(source, layout, paths, labels, directory_role)
    resolved = resolved.assign(label=labels, split=splits).astype(object)
    metadata = _select_metadata(cells, roles)
    if directory_role == "group":
        metadata["group"] = resolver.get_nearest_directories(paths)
    records = metadata.to_dict("records") or [None] * len(cells)
    rows = resolved.where(resolved.notna(), None).itertuples(index=False, name=None)
    for item, row, record in zip(table.items, rows, records, strict=True):
        item.scope, item.partner, item.label, item.split = row
        item.metadata = record


def interpret_class_column(table: ImageTable, is_labelled: bool, options: ReadOptions) -> None:
    """Rename an archive's `label` column if its classes are generators or subjects.

    Classification data sets use that name for any class. `is_labelled` says whether the
    directories label the archive's images.
    """
    cells = table.cells
    if cells is None or "label" not in cells:
        return
    names = pd.Series(table.class_names, dtype="str")
    has_two_unknown_names = len(names) == 2 and columns.parse_class_labels(names).isna().any()
    if options.one and has_two_unknown_names and not is_labelled:
        return  # --one says which of the two class numbers is fake
    if len(names):
        cells = table.cells = cells.assign(label=columns.apply_class_names(cells["label"], names))
    if "label" in options.roles:
        return
    if (cells["label"] == "").all():  # a test split may withhold its labels
        table.cells = cells.drop(columns="label")
        return
    classes = names if len(names) else pd.Series(cells["label"][cells["label"] != ""].unique())
    has_real_class = any(
        parse_name(name).label == REAL and not is_nature_word(name) for name in classes
    )
    labels = columns.parse_class_labels(classes)
    # `nature` and `human` are subjects, unless another class is fake.
    could_be_subjects = (is_labelled or len(classes) > 1) and not has_real_class
    are_labels = labels.notna().all() and (FAKE in set(labels) or not could_be_subjects)
    if are_labels or columns.is_binary(classes):
        return
    are_sources = has_real_class or (len(classes) == 2 and not is_labelled)
    has_source_column = columns.find_column(cells, *columns.SOURCE_COLUMNS) is not None
    name = "generator" if are_sources and not has_source_column else "label_name"
    table.cells = cells.rename(columns={"label": name})


def _find_role(
    cells: pd.DataFrame, roles: Mapping[str, str], role: str, *default_names: str
) -> pd.Series | None:
    """Return the column that the user gave `role`, else one with a default name and no role."""
    named = [key for key, value in roles.items() if value == role]
    return columns.find_column(cells, *named, *(key for key in default_names if key not in roles))


def _parse_named_truth(column: pd.Series, table: ImageTable, options: ReadOptions) -> pd.Series:
    """With `--one fake`, a column of class numbers means that 0 is real and the rest are fake."""
    if options.one == "fake" and not table.class_names and column.str.fullmatch(r"\d+").all():
        return column.mask(column.str.strip("0") != "", "1")
    return column


def _explain_class_numbers(cells: pd.DataFrame, table: ImageTable, options: ReadOptions) -> None:
    """Name the column of class numbers that might label the unlabelled images."""
    column = columns.find_column(cells, *columns.CLASS_COLUMNS, "label_name")
    if column is None or not column.str.fullmatch(r"\d+").all():
        return
    name = "label" if column.name == "label_name" else column.name
    message = (
        f"{table.file}: '{name}' holds class numbers other than 0 and 1, so it gives no labels. If "
        f"0 is real and every other class is fake, add --role {name}=truth --one fake."
    )
    if options.one:
        raise AmbiguousInputError(message)
    if table.items[0].member is None:  # an archive may be one of thousands of shards
        console.print_message(message)


def _select_metadata(cells: pd.DataFrame, roles: Mapping[str, str]) -> pd.DataFrame:
    """Return the group, kind and against columns under those names, and the slice columns."""
    metadata = {}
    for name in cells:
        key = normalize_column_name(name)
        role = roles.get(key)
        if role in _METADATA_ROLES:
            metadata[role] = cells[name]
        elif role == "slice":
            is_reserved = key in _CONSUMED_COLUMNS or key in _METADATA_ROLES
            metadata[f"{key}_2" if is_reserved else key] = cells[name]
        elif role is None and key not in _CONSUMED_COLUMNS:
            metadata.setdefault(key, cells[name])
    return pd.DataFrame(metadata, cells.index)
