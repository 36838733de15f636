"""CSV files as spreadsheets save them: any separator, a title above the header, empty rows."""

import io
import re
from collections.abc import Collection
from pathlib import Path
from typing import IO

import pandas as pd

from gengap.pipeline.common.errors import GengapError, InputLimitError, format_truncated_list
from gengap.pipeline.images.decode import SUFFIXES
from gengap.pipeline.readers import columns
from gengap.pipeline.readers.columns import normalize_column_name

MAX_CELL_COUNT = 100_000_000
_SEPARATORS = ",;\t|"
_HEADER_SEARCH_LINES = 50
_CHUNK_ROWS = 100_000  # pandas holds one chunk as Python strings


class MissingHeaderError(GengapError):
    """No line of a text file names a known column or starts with an image path."""


def parse_csv(
    stream: IO[bytes], file: Path, known_columns: Collection[str], line_count: int
) -> pd.DataFrame:
    """Return every cell as stripped text, indexed by the row number that a spreadsheet shows.

    The header is the first line that names the most `known_columns`. Without one, the first
    column must hold image paths.
    """
    text = io.TextIOWrapper(stream, encoding="utf-8-sig")
    lines = [text.readline() for _ in range(_HEADER_SEARCH_LINES)]
    start, separator, has_header = _find_first_row(lines, known_columns, file)
    width = lines[start].count(separator) + 2  # one spare column detects unquoted separators
    if width * line_count > MAX_CELL_COUNT:
        raise InputLimitError(f"{file} is over the limit of {MAX_CELL_COUNT:,} cells.")
    text.seek(0)
    for _ in range(start):
        text.readline()
    cells = _read_cells(text, separator, width, start + 1, file)
    cells = cells[(cells != "").any(axis=1)]
    header = cells.iloc[0] if has_header else _name_columns(cells.iloc[:, :-1])
    rows = cells[(cells != header).any(axis=1)] if has_header else cells  # drops repeated headers
    names = header[header != ""]
    if len(overflowing := rows.index[(rows.iloc[:, names.index[-1] + 1 :] != "").any(axis=1)]):
        raise _make_overflow_error(file, format_truncated_list(overflowing), separator)
    return rows[names.index].set_axis(list(names), axis=1)


def _find_first_row(
    lines: list[str], known_columns: Collection[str], file: Path
) -> tuple[int, str, bool]:
    """Return the index of the table's first line, its separator, and whether it is a header."""
    best_count, best = 0, (0, "", True)
    for index, line in enumerate(lines):
        separators = sorted(_SEPARATORS, key=line.count, reverse=True)
        for separator in separators:
            keys = set(map(normalize_column_name, line.split(separator)))
            count = len(keys.intersection(known_columns))
            if count > best_count and not any(key.endswith(SUFFIXES) for key in keys):
                best_count, best = count, (index, separator, True)
    if best_count:
        return best
    for index, line in enumerate(lines):
        for separator in (*sorted(_SEPARATORS, key=line.count, reverse=True), " "):
            if normalize_column_name(line.split(separator)[0]).endswith(SUFFIXES):
                # A line above with as many cells is a header with unknown names, not a title.
                width = line.count(separator)
                if width and index and lines[index - 1].count(separator) == width:
                    return index - 1, separator, True
                return index, separator, False
    raise MissingHeaderError(
        f"{file} has no header row with a column named "
        f"{format_truncated_list(known_columns, max_count=5)}. Name the column of image paths with "
        "--role COLUMN=path."
    )


def _read_cells(
    text: IO[str], separator: str, width: int, first_row: int, file: Path
) -> pd.DataFrame:
    try:
        chunks = pd.read_csv(
            text,
            sep=separator,
            names=range(width),
            index_col=False,
            dtype="str",
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            chunksize=_CHUNK_ROWS,
        )
        cells = pd.concat(chunk.apply(lambda cells: cells.str.strip(" \t\xa0")) for chunk in chunks)
    except pd.errors.ParserError as error:
        if match := re.search(r"EOF inside string starting at row (\d+)", str(error)):
            row = first_row + int(match[1])
            raise GengapError(f"{file}: a quote in row {row} is never closed.") from error
        if match := re.search(r"fields in line (\d+)", str(error)):
            raise _make_overflow_error(file, first_row + int(match[1]) - 1, separator) from error
        raise GengapError(f"{file} is not a well-formed table: {error}") from error
    return cells.set_axis(range(first_row, first_row + len(cells)))


def _name_columns(cells: pd.DataFrame) -> pd.Series:
    """Name the columns of a list without a header: `path`, `label` if only one fits, `column_N`."""
    names = ["path", *(f"column_{number}" for number in range(2, cells.shape[1] + 1))]
    label_indices = [
        index
        for index, column in cells.iloc[:, 1:].items()
        if columns.parse_booleans(column).notna().all()
        or columns.parse_class_labels(column).notna().all()
    ]
    if len(label_indices) == 1:
        names[label_indices[0]] = "label"
    return pd.Series(names)


def _make_overflow_error(file: Path, rows: object, separator: str) -> GengapError:
    return GengapError(
        f"{file}: row {rows} has more cells than the header. Put quotes around any value that "
        f"contains '{separator}'."
    )
