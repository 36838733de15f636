"""Writing CSV in which a spreadsheet does not evaluate user-supplied text as a formula."""

import io
from typing import TextIO

import pandas as pd

_FORMULA_PREFIXES = tuple("=+-@\t\r")


def write_csv(table: pd.DataFrame, file: TextIO, *, header: bool = True) -> None:
    """Write `table` without its index, and flush `file`.

    Text that would start a formula gets a leading quote. In the column `path` it gets `./`
    instead, so that the path stays valid. Pass `header=False` to append rows to a table.
    """
    escaped = table.set_axis([_escape_formula(name, "'") for name in table.columns], axis=1)
    for index, (name, column) in enumerate(table.items()):
        if not pd.api.types.is_numeric_dtype(column):
            prefix = "./" if name == "path" else "'"
            cells = [_escape_formula(cell, prefix) for cell in column.tolist()]
            escaped.isetitem(index, pd.Series(cells, table.index, object))
    escaped.to_csv(file, header=header, index=False, lineterminator="\n")
    file.flush()


def encode_csv(table: pd.DataFrame) -> bytes:
    """Return the output of `write_csv` as UTF-8."""
    write_csv(table, buffer := io.StringIO())
    return buffer.getvalue().encode()


def _escape_formula(cell: object, prefix: str) -> object:
    return prefix + cell if isinstance(cell, str) and cell.startswith(_FORMULA_PREFIXES) else cell
