"""One file of an import, and the role of each of its columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import pandas as pd

from gengap.pipeline.common import console
from gengap.pipeline.common.errors import (
    GengapError,
    SettingsError,
    format_truncated_list,
    format_unknown_name,
)
from gengap.pipeline.common.labels import REAL, Label, escape_filename
from gengap.pipeline.readers import columns, resolver, tables
from gengap.pipeline.readers.columns import normalize_column_name
from gengap.pipeline.readers.resolver import DIRECTORY_COLUMN
from gengap.pipeline.score_import import score_columns
from gengap.pipeline.stats.score_scales import Scale

# The column names that imply each role, in order of precedence.
_COLUMNS_BY_ROLE = {
    "path": (*columns.PATH_COLUMNS, "img_path", "image_id", "id", "img", "name"),
    "directory": ("dir", "directory", "dirname", DIRECTORY_COLUMN),
    **{role: (role,) for role in ("group", "kind", "against", "condition", "trained_on")},
    "detector": ("detector", "model"),
    "seed": ("seed",),
}
ROLES = (
    *_COLUMNS_BY_ROLE,
    "epoch",
    "source",
    "split",
    "truth",
    "score",
    "top_class",
    "slice",
    "ignore",
)
_REPEATABLE_ROLES = ("score", "slice", "ignore")
_PREDICTION_COLUMNS = ("flagged", "verdict", "predicted", "predicted_label", "pred_label")
_ROW_NUMBER_COLUMNS = ("index", "unnamed:_0", "__index_level_0__")
_HEADER_COLUMNS = (
    *_COLUMNS_BY_ROLE["path"],
    *columns.TRUTH_COLUMNS,
    *("label", "logit", "probability", "score"),
)


@dataclass(frozen=True)
class ImportOptions:
    """The arguments of `import_scores` that say how to read the files."""

    columns: Sequence[str] = ()
    roles: Mapping[str, str] = field(default_factory=dict)
    scale: Scale | None = None
    larger: Label | None = None
    one: Label | None = None
    skip_missing: bool = False
    describes_images: bool = True  # false if a stored study gives their labels and sources

    @cached_property
    def explicit_roles(self) -> dict[str, str]:
        """The roles given by `columns` and `roles`, by normalized column name."""
        for column, role in self.roles.items():
            if normalize_column_name(role) not in ROLES:
                reason = format_unknown_name("role", role, ROLES)
                raise SettingsError(f"--role {column}={role}: {reason}")
        roles = {**dict.fromkeys(self.columns, "score"), **self.roles}
        return {
            normalize_column_name(column): normalize_column_name(role)
            for column, role in roles.items()
        }


@dataclass
class ScoreTable:
    """A score file or a manifest. One without a `score` column is a manifest."""

    file: Path
    cells: pd.DataFrame  # as text, indexed by row number
    roles: dict[str, str]  # by column; "label" until it is resolved as the truth or a prediction
    explicit_columns: set[str]  # those whose role the user gave
    notes: dict[str, str] = field(default_factory=dict)  # by column, printed beside the role

    def list_columns(self, *roles: str) -> list[str]:
        return [column for column, role in self.roles.items() if role in roles]

    def list_inferred_columns(self, *roles: str) -> list[str]:
        """Return the columns with one of `roles` that the user gave no role."""
        return [name for name in self.list_columns(*roles) if name not in self.explicit_columns]

    def get_column(self, role: str) -> pd.Series | None:
        return next((self.cells[column] for column in self.list_columns(role)), None)

    def get_values(self, role: str, default: str = "") -> pd.Series:
        """Return the column with `role`, with `default` for empty cells or a missing column."""
        if (column := self.get_column(role)) is None:
            return pd.Series(default, self.cells.index)
        return column.replace("", default)

    def set_role(self, column: str, role: str, note: str = "") -> None:
        self.roles[column], self.notes[column] = role, note

    def set_score_columns(self, names: Sequence[str]) -> None:
        """Make `names` the scores, and ignore the other outputs of the detector."""
        for column in self.list_inferred_columns("slice"):
            if normalize_column_name(column) in _PREDICTION_COLUMNS:
                self.set_role(column, "ignore", "a prediction")
            elif score_columns.parse_score_name(column).is_generic:
                self.set_role(column, "ignore", "another column holds the score")
        for column in names:
            self.set_role(column, "score")

    def find_score_columns(self) -> list[str]:
        """Return the columns that are the scores if this is a score file."""
        candidates = [
            column
            for column in self.list_inferred_columns("slice")
            if normalize_column_name(column) not in _PREDICTION_COLUMNS
        ]
        return score_columns.find_score_columns(self.cells[candidates])

    @cached_property
    def paths(self) -> pd.Series:
        paths = columns.parse_paths(self.cells[self.list_columns("path")[0]], self.file)
        if (directories := self.get_column("directory")) is None:
            return paths
        directories = directories.str.replace("\\", "/").str.rstrip("/")
        return paths.where(directories == "", directories + "/" + paths).str.removeprefix("./")


def open_table(file_or_frame: Path | pd.DataFrame, options: ImportOptions) -> ScoreTable:
    """Read a table, and infer every role but `score` from the column names."""
    if isinstance(file_or_frame, pd.DataFrame):
        cells = tables.convert_to_text(file_or_frame, file := Path("scores"))
    else:
        cells = tables.read_table(file_or_frame, (*_HEADER_COLUMNS, *options.explicit_roles))
        file = Path(escape_filename(str(file_or_frame)))
    names = {normalize_column_name(name): name for name in cells.columns}
    explicit = {names[key]: role for key, role in options.explicit_roles.items() if key in names}
    table = ScoreTable(file, cells, dict.fromkeys(cells.columns, "slice") | explicit, set(explicit))
    for role in set(explicit.values()) - set(_REPEATABLE_ROLES):
        if len(rivals := table.list_columns(role)) > 1:
            raise SettingsError(
                f"Only one column can be the {role}: {format_truncated_list(rivals)}."
            )
    _infer_roles(table, {key: name for key, name in names.items() if name not in explicit}, options)
    table.cells = columns.normalize_text(
        cells, table.list_columns("path", "directory"), table.list_columns("source", "kind")
    )
    return table


def has_score_column(file: Path, roles: Mapping[str, str] | None = None) -> bool:
    """Return whether a column's name, or `roles`, marks the table in `file` as a score file."""
    options = ImportOptions(roles=roles or {})
    cells = tables.read_table(file, (*_HEADER_COLUMNS, *options.explicit_roles))
    for column in cells.columns:
        role = options.explicit_roles.get(normalize_column_name(column))
        is_generic = score_columns.parse_score_name(column).is_generic
        is_continuous = is_generic and not columns.is_binary(cells[column])
        if role == "score" or (
            not role and is_continuous and score_columns.is_numeric(cells[column])
        ):
            return True
    return False


def print_roles(score_tables: Sequence[ScoreTable]) -> None:
    """Print every column's role, once for all the files with the same roles."""
    files_by_rows: dict[tuple, list[str]] = {}
    for table in score_tables:
        rows = tuple((name, role, table.notes.get(name, "")) for name, role in table.roles.items())
        files_by_rows.setdefault(rows, []).append(table.file.name)
    for rows, files in files_by_rows.items():
        console.print_table((f"column of {format_truncated_list(files)}", "role", ""), rows)
    console.print_message("--role COLUMN=ROLE changes a role.")


def _infer_roles(table: ScoreTable, names: dict[str, str], options: ImportOptions) -> None:
    """Set the roles of the columns in `names`, which maps normalized names to actual ones."""
    cells = table.cells
    taken_roles = {*table.roles.values(), options.explicit_roles.get(DIRECTORY_COLUMN)}
    for role, role_names in _COLUMNS_BY_ROLE.items():
        column = next((names[name] for name in role_names if name in names), None)
        if column and role not in taken_roles:
            table.set_role(column, role)
    unassigned = cells[table.list_columns("slice", "split")]
    if split := resolver.select_split_column(unassigned, options.explicit_roles):
        table.set_role(split, "split")
    if not table.list_columns("path"):
        raise GengapError(
            f"{table.file} has no column for the images' paths, among "
            f"{format_truncated_list(cells.columns, 12)}. Name one with --role COLUMN=path."
        )
    for column in table.list_inferred_columns("directory"):
        if cells[table.list_columns("path")[0]].str.contains(r"[/\\]").any():
            table.set_role(column, "slice")  # the paths include their directories
    if options.describes_images:
        source = resolver.select_source_column(cells, table.file, options.explicit_roles)
    else:
        source = next((names[name] for name in columns.SOURCE_COLUMNS if name in names), None)
    if not source and "model" in names and (cells[names["model"]].str.casefold() == REAL).any():
        source = names["model"]
    if source:
        table.set_role(source, "source")
    for key in names.keys() & _ROW_NUMBER_COLUMNS:
        table.set_role(names[key], "ignore", "row numbers")
    for column in columns.find_label_columns(cells[list(names.values())]):
        is_generic = score_columns.parse_score_name(column).is_generic
        if not (is_generic and score_columns.is_fractional(cells[column])):  # `fake` may be either
            table.set_role(column, "label")
