"""Images inside Parquet files, as Hugging Face stores them: encoded bytes in one column."""

import json
import os
from bisect import bisect_right
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import accumulate
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from gengap.pipeline.common.errors import GengapError, format_truncated_list
from gengap.pipeline.images.decode import UnreadableImageError
from gengap.pipeline.readers import columns, file_handles, tables
from gengap.pipeline.readers.columns import normalize_column_name
from gengap.pipeline.readers.items import ImageTable, Item

_IMAGE_COLUMNS = ("image", "image_data", "img")
_COMMUNITY_FORENSICS_COLUMNS = {"image_data", "model_name", "label"}
_BATCH_ROWS = 32


def list_members(file: Path) -> list[ImageTable]:
    with _translate_errors(file), file.open("rb") as stream:
        parquet = pq.ParquetFile(stream)
        image_column = _find_image_column(parquet.schema_arrow, file)
        if image_column is None or not parquet.metadata.num_rows:
            return []
        tables.validate_parquet_size(parquet.metadata, file)
        cells = _read_scalar_columns(parquet, image_column, file)
    class_names = _get_class_names(parquet.schema_arrow)
    for column in class_names.keys() & set(cells.columns) - {"label"}:
        cells[column] = columns.apply_class_names(cells[column], class_names[column])
    if {image_column, *cells} >= _COMMUNITY_FORENSICS_COLUMNS:
        renames = {"label": "is_fake"} if columns.is_binary(cells["label"]) else {}
        cells = cells.rename(
            columns=renames | ({} if "source" in cells else {"model_name": "source"})
        )
    names = [str(row) for row in range(len(cells))]
    if (paths := columns.find_column(cells, *columns.PATH_COLUMNS)) is not None:
        file_names = paths.str.replace(r".*[/\\]", "", regex=True)
        if file_names.is_unique and (file_names != "").all():
            names = file_names.tolist()
    items = [Item(name, str(file), member=(image_column, row)) for row, name in enumerate(names)]
    return [ImageTable(file, items, cells, class_names.get("label", ()))]


def read_members(
    file: str, part: str, rows: Sequence[int]
) -> Iterator[bytes | UnreadableImageError]:
    with _translate_errors(file):
        cursor = _open_cursor(file, part, file_handles.get_handle_key(file))
        for row in rows:
            yield cursor.read_cell(row) or UnreadableImageError("the row holds no bytes")


class _ColumnCursor:
    """Reads forward through a column. A row group can only be read from its start."""

    _group_index: int
    _remaining_batches: Iterator[pa.RecordBatch]  # of the current row group
    _batch: pa.Array
    _batch_start: int  # the row of the batch's first cell

    def __init__(self, file: str, column: str) -> None:
        # With a buffer, a row group of gigabytes is read a page at a time.
        source = pa.OSFile(os.fsencode(file))
        self._file = pq.ParquetFile(source, buffer_size=1 << 20, pre_buffer=False)
        groups = map(self._file.metadata.row_group, range(self._file.num_row_groups))
        self._group_starts = list(accumulate((group.num_rows for group in groups), initial=0))
        self._column = column
        self._batch_rows = tables.get_batch_rows(self._file.metadata, _BATCH_ROWS)
        self._seek_group(0)

    def read_cell(self, row: int) -> bytes | None:
        group_index = bisect_right(self._group_starts, row) - 1
        if group_index != self._group_index or row < self._batch_start:
            self._seek_group(group_index)
        while row >= self._batch_start + len(self._batch):
            batch = next(self._remaining_batches).column(0)
            self._batch_start, self._batch = self._batch_start + len(self._batch), batch
        cell = self._batch[row - self._batch_start].as_py()
        return cell["bytes"] if isinstance(cell, dict) else cell

    def _seek_group(self, group_index: int) -> None:
        self._group_index, self._batch_start = group_index, self._group_starts[group_index]
        self._batch = pa.array([])
        self._remaining_batches = self._file.iter_batches(
            self._batch_rows, [group_index], [self._column], use_threads=False
        )


@lru_cache(maxsize=2)
def _open_cursor(file: str, column: str, handle_key: Hashable) -> _ColumnCursor:
    return _ColumnCursor(file, column)


@contextmanager
def _translate_errors(file: str | Path) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        _open_cursor.cache_clear()
        raise GengapError(f"{file} is not a readable Parquet file: {error}") from error


def _read_scalar_columns(parquet: pq.ParquetFile, image_column: str, file: Path) -> pd.DataFrame:
    """The `path` field of the image column is read too, unless a column has that name."""
    names = [
        field.name
        for field in parquet.schema_arrow
        if not (pa.types.is_nested(field.type) or tables.is_binary_type(field.type))
    ]
    if "path" not in map(normalize_column_name, names):
        names.append(f"{image_column}.path")
    cells = tables.read_parquet_columns(parquet, names, file)
    return cells.rename(columns={f"{image_column}.path": "path"}).rename(
        columns=normalize_column_name
    )


def _find_image_column(schema: pa.Schema, file: Path) -> str | None:
    names = [field.name for field in schema if tables.is_binary_type(field.type)]
    names = [name for name in names if normalize_column_name(name) in _IMAGE_COLUMNS] or names
    if len(names) > 1:
        raise GengapError(
            f"{file} has several columns that could hold its images: "
            f"{format_truncated_list(names)}. Name the one to read `image`."
        )
    return names[0] if names else None


def _get_class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """Return the names of each Hugging Face ClassLabel column."""
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    return {
        normalize_column_name(column): feature["names"]
        for column, feature in metadata.get("info", {}).get("features", {}).items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    }
