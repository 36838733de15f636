"""Column names and cell parsers, shared by manifests, Parquet, npz, tar and score files."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import takewhile
from pathlib import Path

import numpy as np
import pandas as pd

from gengap.pipeline.common.errors import AmbiguousInputError, GengapError, format_truncated_list
from gengap.pipeline.common.labels import (
    FAKE,
    REAL,
    Label,
    is_nature_word,
    parse_class_label,
    parse_name,
)
from gengap.pipeline.readers import layouts

PATH_COLUMNS = (
    *("path", "filename", "image_path", "file", "file_name", "filepath", "file_path", "src"),
    *("image", "image_name"),
)
POSITIVE_LABEL_BY_COLUMN: dict[str, Label] = {  # the label that 1 means in each column
    **dict.fromkeys(("is_fake", "fake", "is_ai", "is_synthetic", "synthetic", "generated"), FAKE),
    **dict.fromkeys(("is_real", "real"), REAL),
}
# No tool gives its prediction one of these names.
TRUTH_COLUMNS = ("truth", "ground_truth", "true_label", "y_true", "correct_label", "gt_label")
CLASS_COLUMNS = ("target", "class")  # labels in some data sets, subjects in others
LABEL_COLUMNS = (*TRUTH_COLUMNS, "label_str", "label", *POSITIVE_LABEL_BY_COLUMN, *CLASS_COLUMNS)
GENERATOR_COLUMNS = ("typ", "generator")  # `real`, or the generator's name
SOURCE_COLUMNS = ("source", *GENERATOR_COLUMNS)
_BOOLEAN_WORDS = {"true": True, "yes": True, "false": False, "no": False}
_BINARY_NUMBER = re.compile(r"([01])([.,]0*)?(e[+-]?0+)?")  # also in float notation


def normalize_column_name(name: str) -> str:
    """Return `name` without case, spacing or quotes: `Image Path` becomes `image_path`."""
    return re.sub(r"[\s\-]+", "_", name.strip().strip("\"'").strip().casefold())


def find_column(table: pd.DataFrame, *names: str) -> pd.Series | None:
    """Return the first column of `table` whose normalized name is in `names`."""
    present = {normalize_column_name(name): name for name in table.columns}
    return next((table[present[name]] for name in names if name in present), None)


def find_label_columns(table: pd.DataFrame) -> list[str]:
    """Return the names of the label columns, in the order of `LABEL_COLUMNS`."""
    return [
        str(column.name)
        for name in LABEL_COLUMNS
        if (column := find_column(table, name)) is not None
        and (
            name not in CLASS_COLUMNS
            or parse_name_labels(column).notna().all()
            or parse_booleans(column).notna().all()
        )
    ]


def reject_rows(
    is_invalid: pd.Series, column: pd.Series, file: Path, expected: str, advice: str = ""
) -> None:
    """Raise an error that names the rows where `is_invalid` is true, if there are any."""
    if is_invalid.any():
        value = column[is_invalid].iloc[0]
        actual = f"holds '{value}'" if value else "is empty"
        raise GengapError(
            f"{file}, row {format_truncated_list(column.index[is_invalid])}: the column "
            f"'{column.name}' {actual}; expected {expected}. {advice}".rstrip()
        )


def map_unique(column: pd.Series, function: Callable[[str], object]) -> pd.Series:
    """Map `function` over `column`, calling it once for each distinct value."""
    codes, values = pd.factorize(column)
    results = np.array([function(value) for value in values], object)
    return pd.Series(results[codes], column.index, object, column.name)


def normalize_text(
    table: pd.DataFrame, path_columns: Collection[str], name_columns: Collection[str]
) -> pd.DataFrame:
    """Apply Unicode NFC outside `path_columns`, and unify spellings in `name_columns`.

    Values that differ only as `SDXL` and `sdxl` do get their most frequent spelling.
    """
    table = table.copy()
    for column in table.columns.difference(list(path_columns)):
        if not table[column].str.isascii().all():
            table[column] = table[column].str.normalize("NFC")
    for column in name_columns:
        spellings = table[column].value_counts().index
        keys = spellings.str.normalize("NFKC").str.casefold().str.rstrip(".")
        table[column] = table[column].map(spellings.to_series().groupby(keys).transform("first"))
    return table


def parse_paths(column: pd.Series, file: Path) -> pd.Series:
    """Return the paths with forward slashes and without a leading `./`."""
    is_invalid = (column == "") | column.str.contains("\n", regex=False)
    reject_rows(is_invalid, column, file, "an image path")
    return column.str.replace("\\", "/").str.removeprefix("./")


def parse_splits(column: pd.Series, file: Path) -> pd.Series:
    """Return train, valid or test for each cell, and None for an empty cell."""
    splits = map_unique(column, lambda value: parse_name(value).split)
    advice = f"If the column does not give the split, add --role {column.name}=slice."
    reject_rows(splits.isna() & (column != ""), column, file, "train, valid or test", advice)
    return splits


def parse_scopes(source: pd.Series) -> pd.Series:
    """Return the source names, with "" in place of `real` and `fake`."""
    return map_unique(source, lambda value: "" if value.casefold() in (REAL, FAKE) else value)


def parse_class_labels(column: pd.Series) -> pd.Series:
    """Return real, fake or None for each class name."""
    return map_unique(column, lambda value: parse_name(value).label or parse_class_label(value))


def parse_name_labels(column: pd.Series) -> pd.Series:
    """Return real, fake or None for each source or subject name. `human` gives None."""
    return map_unique(column, lambda value: parse_name(value).label)


def apply_class_names(column: pd.Series, class_names: Iterable[str]) -> pd.Series:
    """Replace class numbers by their names. Any other value, such as -1, becomes empty."""
    return column.map({str(number): name for number, name in enumerate(class_names)}).fillna("")


def parse_booleans(column: pd.Series) -> pd.Series:
    """Return True, False or None for each cell."""
    return map_unique(column, _parse_boolean)


def is_binary(column: pd.Series) -> bool:
    return all(_parse_boolean(value) is not None for value in column.unique() if value)


def _parse_boolean(value: str) -> bool | None:
    match = _BINARY_NUMBER.fullmatch(value := value.casefold())
    return match[1] == "1" if match else _BOOLEAN_WORDS.get(value)


def infer_source_labels(source: pd.Series | None, directory_labels: pd.Series) -> pd.Series:
    """Return the labels that the source names give, else `directory_labels`."""
    if source is None:
        return directory_labels
    labels = parse_name_labels(source)
    is_generator = normalize_column_name(str(source.name)) in (*GENERATOR_COLUMNS, "model")
    if not (labels == FAKE).any():
        labels = labels.mask(map_unique(source, is_nature_word).astype(bool))  # a subject
    if is_generator and (labels == REAL).any():
        labels = labels.mask(labels.isna() & (source != ""), FAKE)
    return labels.fillna(directory_labels)


def parse_label_column(
    column: pd.Series, file: Path, hints: pd.Series, one: Label | None
) -> pd.Series:
    """Return real or fake for each cell of a column of words, or of 0 and 1.

    The label that 1 means comes from the column's name, else from `one`, else from `hints`: the
    labels that other evidence gives to some of the rows.
    """
    words, booleans = parse_class_labels(column), parse_booleans(column)
    advice = f"If the column does not give the label, add --role {column.name}=slice."
    if words.notna().sum() >= booleans.notna().sum():
        reject_rows(words.isna(), column, file, "real or fake", advice)
        return words
    reject_rows(booleans.isna(), column, file, "0 or 1", advice)
    is_one = booleans.astype(bool)
    named_one = POSITIVE_LABEL_BY_COLUMN.get(normalize_column_name(str(column.name)))
    agreements = set(((hints == FAKE) == is_one)[hints.notna()])
    hinted_one = (FAKE if agreements.pop() else REAL) if len(agreements) == 1 else None
    if not named_one and one and hinted_one not in (one, None) and hints.nunique() > 1:
        raise AmbiguousInputError(
            f"{file}: --one says that 1 in '{column.name}' means {one}, but the directories or "
            f"sources of all those images say {hinted_one}. Use --one {hinted_one}."
        )
    if not (one := named_one or one or hinted_one):
        raise AmbiguousInputError(
            f"{file}: '{column.name}' holds only 0 and 1 (or true and false), and data sets differ "
            "in which is fake. Write real and fake, or say what 1 means: --one fake or --one real "
            '(in a study file, one = "fake").'
        )
    return (is_one == (one == FAKE)).map({True: FAKE, False: REAL}).astype(object)


def is_absolute(paths: pd.Series) -> pd.Series:
    return paths.str.match(r"/|~/|[A-Za-z]:/|\w+://")


def get_common_prefix(first: Sequence[str], second: Sequence[str]) -> list[str]:
    pairs = takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))
    return [part for part, _ in pairs]


def get_common_directories(paths: pd.Series) -> list[str]:
    return get_common_prefix(paths.min().split("/")[:-1], paths.max().split("/")[:-1])


def strip_directories(paths: pd.Series, directories: list[str]) -> pd.Series:
    return paths.str.slice(sum(len(directory) + 1 for directory in directories))


def strip_common_directory(paths: pd.Series) -> pd.Series:
    """Remove the directories that all paths share, which carry no information and may be private.

    If the last of them is the only label directory, it and its parent are kept.
    """
    common = get_common_directories(paths)
    stripped = strip_directories(paths, common)
    ends_in_label = common and parse_name(common[-1]).label
    if ends_in_label and resolve_directories(stripped)["label"].isna().all():
        return strip_directories(paths, common[:-2])
    return stripped


def resolve_directories(paths: pd.Series) -> pd.DataFrame:
    """Return the fields of `layouts.DirectoryInfo` for each path."""
    codes, directories = pd.factorize(paths.str.replace(r"/?[^/]*$", "", regex=True))
    parts = [tuple(filter(None, directory.split("/"))) for directory in directories]
    layout = layouts.parse_layout(Counter(dict(zip(parts, np.bincount(codes), strict=True))))
    table = pd.DataFrame([layout[path] for path in parts], dtype=object)
    return table.iloc[codes].set_axis(paths.index)
