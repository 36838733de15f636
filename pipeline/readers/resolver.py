"""The one place that decides each image's label, split and source from columns and directories.

Precedence, highest first (docs/layouts.md has the full table):

1. A column that the user gave a role with `--role`. It is not checked against anything.
2. A column with a known name.
3. The directories, as `layouts.parse_layout` interprets them.

Where 2 and 3 contradict each other on the label, or on train against test, the functions raise
`AmbiguousInputError`. A `layout` parameter is a table from `columns.resolve_directories`.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import pandas as pd

from gengap.pipeline.common.errors import AmbiguousInputError, format_truncated_list
from gengap.pipeline.common.labels import FAKE, REAL, Label, parse_name
from gengap.pipeline.readers import columns
from gengap.pipeline.readers.columns import normalize_column_name

DIRECTORY_COLUMN = "folder"  # in --role, each image's directory, unless a column has this name
_NON_SPLIT_COLUMNS = frozenset(
    [*columns.PATH_COLUMNS, *columns.SOURCE_COLUMNS, *columns.LABEL_COLUMNS, "trained_on"]
)
_MOUNT_PREFIX = r"(?:[A-Za-z]:)?/(?:home/|Users/)?"  # the parent of a mount point or a home


def select_source_column(table: pd.DataFrame, file: Path, roles: Mapping[str, str]) -> str | None:
    """Return the name of the source column. `roles` maps normalized column names to roles."""
    names = {normalize_column_name(name): name for name in table.columns}
    if named := [names[key] for key, role in roles.items() if role == "source" and key in names]:
        return str(named[0])
    if roles.get(DIRECTORY_COLUMN) == "source":
        return None
    candidates = [names[key] for key in columns.SOURCE_COLUMNS if key in names.keys() - roles]
    candidates = [name for name in candidates if (table[name] != "").any()] or candidates[:1]
    for other in candidates[1:]:
        if not table[other].str.casefold().equals(table[candidates[0]].str.casefold()):
            raise AmbiguousInputError(
                f"{file}: either '{candidates[0]}' or '{other}' could be the source. Add --role "
                f"{candidates[0]}=source or --role {other}=source."
            )
    if not candidates:
        return None
    _reject_merged_cells(table[candidates[0]], file)
    return str(candidates[0])


def select_split_column(table: pd.DataFrame, roles: Mapping[str, str]) -> str | None:
    """Return the name of the split column. `roles` maps normalized column names to roles.

    Without one named `split`, it is the first that holds only split words, of two or more splits.
    """
    names = {normalize_column_name(name): str(name) for name in table.columns}
    if named := [names[key] for key, role in roles.items() if role == "split" and key in names]:
        return named[0]
    if "split" in names:
        return None if "split" in roles else names["split"]
    for key, name in names.items():
        if key in roles or key in _NON_SPLIT_COLUMNS or table.empty:
            continue
        if parse_name(key.removeprefix("is_")).split and _is_varying_flag(table[name]):
            raise AmbiguousInputError(
                f"The column '{name}' may give the split. Replace it with a column named split "
                f"that holds train, valid or test, or add --role {name}=slice."
            )
        if parse_name(table[name].iloc[0]).split:  # checked first, to skip large columns
            splits = {parse_name(value).split for value in table[name].unique()}
            if None not in splits and len(splits) > 1:
                return name
    return None


def resolve_labels(
    label_columns: Sequence[pd.Series],
    source: pd.Series | None,
    layout: pd.DataFrame,
    file: Path,
    one: Label | None,
    trusted: Collection[str] = (),
) -> pd.Series:
    """Return real, fake or None for each row.

    Args:
        label_columns: The label columns, in order of precedence.
        source: The source column, whose values may be `real` or `fake`.
        layout: The directory evidence for each row.
        file: The table's path, for error messages.
        one: The label that 1 means in a column of 0 and 1.
        trusted: The names of the columns that the user gave a role.
    """
    directory_labels = layout["label"].mask(layout["is_weak_label"].astype(bool))
    hints = directory_labels.fillna(columns.infer_source_labels(source, layout["label"]))
    for column in label_columns:
        if column.name in trusted or _get_key(column) in columns.TRUTH_COLUMNS:
            return columns.parse_label_column(column, file, hints, one)
    evidence = {"the paths": directory_labels}
    if source is not None:
        source_labels = columns.map_unique(source, _parse_strong_label)
        if not label_columns:
            if source.name not in trusted:
                _reject_conflict(source, source_labels, evidence, file, "source")
            return source_labels.fillna(hints)
        evidence[f"'{source.name}'"] = source_labels
    if not label_columns:
        return hints
    first, *others = label_columns
    labels = columns.parse_label_column(first, file, hints, one)
    for other in others:
        if (other_labels := _parse_secondary_labels(other, labels)) is not None:
            evidence[f"'{other.name}'"] = other_labels
    _reject_conflict(first, labels, evidence, file, "truth")
    return labels


def resolve_splits(
    column: pd.Series | None,
    layout: pd.DataFrame,
    file: Path,
    trusted: Collection[str] = (),
    file_split: str | None = None,
) -> pd.Series:
    """Return train, valid, test or None for each row.

    It comes from `column`, else from `file_split`, which the table's name gives, else from the
    directories: a table such as val.csv often lists images in train/.
    """
    if file_split:
        stated = pd.Series("", layout.index) if column is None else column
        layout = layout.assign(split=layout["split"].where(stated != "", file_split))
    if column is None:
        return layout["split"]
    splits = columns.parse_splits(column, file)
    if column.name not in trusted:
        # A validation split is routinely taken from train/ or test/, so it contradicts neither.
        evidence = {"the paths": layout["split"].mask(layout["split"] == "valid")}
        _reject_conflict(column, splits.mask(splits == "valid"), evidence, file, "split")
    return splits.fillna(layout["split"])


def resolve_sources(
    source: pd.Series | None,
    layout: pd.DataFrame,
    paths: pd.Series,
    labels: pd.Series,
    directory_role: str | None = None,
) -> pd.DataFrame:
    """Return the `scope` of each row, and the `partner` that its directory layout gives it.

    `directory_role` is the role that the user gave to `folder`.
    """
    partners = None
    if source is not None:
        scopes = columns.parse_scopes(source)
    elif directory_role == "source":
        scopes = get_nearest_directories(paths)
    elif directory_role:
        scopes = pd.Series("", paths.index)
    else:
        scopes = _resolve_directory_scopes(paths, layout, labels)
        # A layout that labels only some of the images cannot pair them.
        partners = layout["partner"] if layout["label"].notna().all() else None
    return pd.DataFrame({"scope": scopes, "partner": partners}, dtype=object)


def get_nearest_directories(paths: pd.Series) -> pd.Series:
    """Return the innermost directory of each path that is neither a label nor a split."""

    def find_nearest(directory: str) -> str:
        parsed = ((name, parse_name(name)) for name in reversed(directory.split("/")))
        return next((name for name, value in parsed if not (value.label or value.split)), "")

    return columns.map_unique(paths.str.replace(r"/?[^/]*$", "", regex=True), find_nearest)


def _reject_merged_cells(source: pd.Series, file: Path) -> None:
    """Raise if `source` looks like merged cells, which a spreadsheet saves in their first row."""
    is_filled = source != ""
    is_isolated = is_filled & ~is_filled.shift(-1, fill_value=True)
    names = source[is_filled]
    is_text_table = not {".csv", ".tsv", ".txt"}.isdisjoint(map(str.casefold, file.suffixes))
    if is_text_table and len(names) > 1 and names.is_unique and is_isolated.equals(is_filled):
        raise AmbiguousInputError(
            f"{file}, row {format_truncated_list(names.index)}: each name in '{source.name}' "
            "occurs once and is followed by empty cells, as a spreadsheet saves merged cells. "
            f"Fill in every row, or add --role {source.name}=source to read it as it is."
        )


def _is_varying_flag(column: pd.Series) -> bool:
    return columns.is_binary(column) and column.nunique() > 1


def _get_key(column: pd.Series) -> str:
    return normalize_column_name(str(column.name))


def _parse_strong_label(name: str) -> Label | None:
    parsed = parse_name(name)
    return None if parsed.is_weak_label else parsed.label


def _parse_secondary_labels(column: pd.Series, labels: pd.Series) -> pd.Series | None:
    """Return the labels of a further label column, or None if it holds other values."""
    if (words := columns.parse_class_labels(column)).notna().all():
        return words
    booleans = columns.parse_booleans(column)
    if booleans.isna().any() or _get_key(column) in columns.CLASS_COLUMNS:
        return None
    is_one = booleans.astype(bool)
    closer_one = FAKE if (is_one == (labels == FAKE)).mean() >= 0.5 else REAL
    one = columns.POSITIVE_LABEL_BY_COLUMN.get(_get_key(column), closer_one)
    return (is_one == (one == FAKE)).map({True: FAKE, False: REAL})


def _reject_conflict(
    column: pd.Series, values: pd.Series, evidence: Mapping[str, pd.Series], file: Path, role: str
) -> None:
    """Raise if `values`, parsed from `column`, differ from any `evidence` where both are known."""
    for origin, other in evidence.items():
        if (differs := values.notna() & other.notna() & (values != other)).any():
            raise AmbiguousInputError(
                f"{file}, row {format_truncated_list(column.index[differs])}: '{column.name}' says "
                f"{values[differs].iloc[0]}, against {origin} ({other[differs].iloc[0]}). If the "
                f"column is right, add --role {column.name}={role}; if not, --role "
                f"{column.name}=ignore."
            )


def _resolve_directory_scopes(
    paths: pd.Series, layout: pd.DataFrame, labels: pd.Series
) -> pd.Series:
    """Return the scope that the directories give each row, now that its label is known."""
    scopes = layout["scope"].copy()
    common = "".join(f"{directory}/" for directory in columns.get_common_directories(paths))
    if re.fullmatch(f"{_MOUNT_PREFIX}|", common) and columns.is_absolute(paths).any():
        # The images are on different disks or in different homes, whose names are not sources.
        paths = paths.str.replace(f"^{_MOUNT_PREFIX}[^/]+/", "", regex=True)
        for rows in paths.groupby(labels.fillna("")).indices.values():
            directories = columns.get_common_directories(paths.iloc[rows])
            last = next((name for name in reversed(directories) if parse_name(name).is_name), "")
            relative = columns.strip_directories(paths.iloc[rows], directories)
            inner = columns.resolve_directories(relative)["scope"]
            scopes.iloc[rows] = inner.replace("", last).to_numpy()
        return scopes
    is_fake = labels == FAKE
    fake_scopes = set(scopes[is_fake])
    if len(fake_scopes) != 1 or fake_scopes & set(scopes[~is_fake]) or layout["label"].any():
        return scopes
    # One directory holds all of the fakes and nothing else, so it is equivalent to fake/.
    relabelled = paths.copy()
    for label, rows in paths.groupby(labels.fillna(REAL)).indices.items():
        directories = columns.get_common_directories(paths.iloc[rows])
        relative = columns.strip_directories(paths.iloc[rows], directories)
        relabelled.iloc[rows] = (f"{label}/" + relative).to_numpy()
    inner = columns.resolve_directories(relabelled)["scope"]
    return scopes.mask(is_fake & (inner != ""), inner)
