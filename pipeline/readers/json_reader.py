"""Tables in JSON and JSON Lines files."""

import json
import re
from pathlib import Path
from typing import IO, Any

import pandas as pd

from gengap.pipeline.common.errors import GengapError, format_truncated_list
from gengap.pipeline.images.decode import SUFFIXES

# Numbers stay text, exactly as they are written.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)
_NON_WHITESPACE = re.compile(r"\S")


def parse_json(stream: IO[bytes], file: Path) -> pd.DataFrame:
    """Return the table in a JSON document, or in a sequence of JSON objects."""
    text = stream.read().decode("utf-8-sig")
    documents, position = [], 0
    while start := _NON_WHITESPACE.search(text, position):
        document, position = _DECODER.raw_decode(text, start.start())
        documents.append(document)
    table = _find_table(documents[0], file) if len(documents) == 1 else None
    if table is None and (table := _find_table(documents, file)) is None:
        raise GengapError(f"{file} holds no table: expected records, columns or {{path: value}}.")
    return table.map(format_cell)


def format_cell(value: Any) -> str:
    """Return a JSON value as text. A missing value is empty."""
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        return f"[{', '.join(map(format_cell, value))}]"
    return "" if value is None or value != value else json.dumps(value, default=str)


def _find_table(value: Any, file: Path) -> pd.DataFrame | None:
    """Return `value` as a table, or else the only table that is nested in it."""
    if isinstance(value, list):
        is_records = value and all(isinstance(record, dict) for record in value)
        return pd.DataFrame(value, dtype=object) if is_records else None
    if not isinstance(value, dict) or not value:
        return None
    if all(key.casefold().endswith(SUFFIXES) for key in value):
        records = [
            {"path": path} | (cells if isinstance(cells, dict) else {"score": cells})
            for path, cells in value.items()
        ]
        return pd.DataFrame(records, dtype=object)
    if value.keys() - {"index"} == {"columns", "data"}:  # pandas' orient="split"
        return pd.DataFrame(value["data"], columns=value["columns"], dtype=object)
    nested = {
        key: table for key, item in value.items() if (table := _find_table(item, file)) is not None
    }
    if len(nested) > 1:
        raise GengapError(
            f"{file} holds several tables: {format_truncated_list(nested)}. Save one per file."
        )
    if nested:
        return nested.popitem()[1]
    # Columns are lists, or objects keyed by row number as pandas writes them by default.
    table_columns = {
        key: list(item.values()) if isinstance(item, dict) else item
        for key, item in value.items()
        if item and (isinstance(item, list) or (isinstance(item, dict) and "".join(item).isdigit()))
    }
    if len(table_columns) < 2 or len(set(map(len, table_columns.values()))) > 1:
        return None
    return pd.DataFrame(table_columns, dtype=object)
