"""Reading a CSV, JSON or Parquet table, optionally gzipped, with every cell as text."""

import gzip
import zlib
from collections.abc import Collection
from contextlib import nullcontext
from pathlib import Path
from typing import IO, cast

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from gengap.pipeline.common.errors import GengapError, InputLimitError
from gengap.pipeline.readers import csv_reader, json_reader
from gengap.pipeline.readers.columns import normalize_column_name

MAX_TABLE_BYTES = 1 << 30  # after decompression
MAX_ROW_COUNT = 10_000_000
_MAX_JSON_BYTES = 256 << 20  # parsed JSON takes about ten times the memory of its text
_CHUNK_BYTES = 1 << 20  # a CSV line of twice this length is always refused
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_PARQUET_BATCH_ROWS = 256
# Parquet metadata has no size for a single cell. Encoded images barely compress, so a column chunk
# that is this large and expands by this factor is refused in place of an oversized cell.
_MAX_EXPANDING_CHUNK_BYTES, _MAX_EXPANSION_FACTOR = 256 << 20, 10


def get_table_stem(file: Path) -> str:
    return _strip_gzip_suffix(file).stem


def get_table_suffix(file: Path) -> str:
    return _strip_gzip_suffix(file).suffix.casefold()


def read_table(
    file: Path, known_columns: Collection[str], content: IO[bytes] | None = None
) -> pd.DataFrame:
    """Return the table in `file`, indexed by row number.

    Args:
        file: The table's path, whose suffix gives the format.
        known_columns: Normalized column names, by which the header of a CSV file is found.
        content: The file's bytes, if it is inside an archive.
    """
    suffix = get_table_suffix(file)
    try:
        with nullcontext(content) if content else file.open("rb") as raw:
            is_gzipped = _strip_gzip_suffix(file) != file
            stream = cast("IO[bytes]", gzip.open(raw)) if is_gzipped else raw  # noqa: SIM115
            if suffix == ".parquet":
                return _read_parquet(stream, file)
            line_count = _validate_text_size(stream, file, is_json=suffix in _JSON_SUFFIXES)
            if suffix in _JSON_SUFFIXES:
                return convert_to_text(json_reader.parse_json(stream, file), file)
            table = csv_reader.parse_csv(stream, file, known_columns, line_count)
    except UnicodeDecodeError as error:
        raise GengapError(f"{file} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except MemoryError as error:
        raise InputLimitError(f"{file} does not fit in the available memory.") from error
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise GengapError(f"Cannot read {file}: {cause}.") from error
    except (ValueError, RecursionError, pa.ArrowException) as error:
        raise GengapError(f"{file} is not a well-formed table: {error}") from error
    _validate_shape(table, file)
    return table


def convert_to_text(frame: pd.DataFrame, file: Path) -> pd.DataFrame:
    """Return `frame` as stripped text, with rows numbered from 1. A named index is a column."""
    if any(frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    frame = frame.set_axis(range(1, len(frame) + 1)).rename(columns=str)
    _validate_shape(frame, file)
    cells = {name: frame[name].astype("str").fillna("").str.strip() for name in frame}
    return pd.DataFrame(cells, frame.index)


def validate_parquet_size(metadata: pq.FileMetaData, file: Path) -> None:
    """Refuse, from the metadata alone, a file whose cells would exhaust the memory."""
    if metadata.num_rows > MAX_ROW_COUNT:
        raise InputLimitError(f"{file} is over the limit of {MAX_ROW_COUNT:,} rows.")
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for chunk in map(group.column, range(group.num_columns)):
            size = chunk.total_uncompressed_size
            expands = size > _MAX_EXPANSION_FACTOR * chunk.total_compressed_size
            if size > _MAX_EXPANDING_CHUNK_BYTES * (1 if expands else max(1, group.num_rows)):
                raise InputLimitError(
                    f"{file}: the column '{chunk.path_in_schema}' expands to {size >> 20:,} MiB in "
                    f"a row group of {group.num_rows:,}. The limit is "
                    f"{_MAX_EXPANDING_CHUNK_BYTES >> 20} MiB for a cell, and for a row group that "
                    f"is compressed more than {_MAX_EXPANSION_FACTOR}-fold."
                )


def get_batch_rows(metadata: pq.FileMetaData, max_rows: int) -> int:
    """Return a batch size that is safe if every row repeats one large dictionary-encoded cell."""
    sizes = [
        chunk.total_uncompressed_size
        for group in map(metadata.row_group, range(metadata.num_row_groups))
        for chunk in map(group.column, range(group.num_columns))
        if chunk.total_uncompressed_size > _MAX_EXPANSION_FACTOR**2 * chunk.total_compressed_size
    ]
    return max(1, min(max_rows, _MAX_EXPANDING_CHUNK_BYTES // max(sizes, default=1)))


def read_parquet_columns(parquet: pq.ParquetFile, names: list[str], file: Path) -> pd.DataFrame:
    """Return the columns `names` as text, with the fields of a struct as `column.field`."""
    batches, byte_count = [], 0
    # In batches, because a dictionary-encoded column can be far larger than its metadata says.
    batch_rows = get_batch_rows(parquet.metadata, _PARQUET_BATCH_ROWS)
    for batch in parquet.iter_batches(batch_rows, columns=names, use_threads=False):
        batches.append(batch)
        if (byte_count := byte_count + batch.nbytes) > MAX_TABLE_BYTES:
            raise _make_size_error(file, MAX_TABLE_BYTES)
    table = pa.Table.from_batches(batches).flatten() if batches else pa.table({})
    frame = table.to_pandas(integer_object_nulls=True, ignore_metadata=True)
    for field in table.schema:
        if pa.types.is_nested(field.type):
            frame[field.name] = list(map(json_reader.format_cell, table[field.name].to_pylist()))
    return convert_to_text(frame.reindex(range(parquet.metadata.num_rows)), file)


def is_binary_type(data_type: pa.DataType) -> bool:
    """Return whether a column holds bytes, plain or in Hugging Face's {bytes, path} struct."""
    if pa.types.is_struct(data_type):
        return data_type.get_field_index("bytes") >= 0
    return data_type in (pa.binary(), pa.large_binary(), pa.binary_view())


def _read_parquet(stream: IO[bytes], file: Path) -> pd.DataFrame:
    parquet = pq.ParquetFile(stream)
    validate_parquet_size(parquet.metadata, file)
    names = [field.name for field in parquet.schema_arrow if not is_binary_type(field.type)]
    return read_parquet_columns(parquet, names, file)


def _validate_text_size(stream: IO[bytes], file: Path, is_json: bool) -> int:
    """Check the limits in constant memory, rewind `stream`, and return its line count."""
    max_bytes = _MAX_JSON_BYTES if is_json else MAX_TABLE_BYTES
    byte_count = line_count = 0
    while chunk := stream.read(_CHUNK_BYTES):
        line_ends = chunk.count(b"\n") or chunk.count(b"\r")
        byte_count, line_count = byte_count + len(chunk), line_count + line_ends
        if byte_count > max_bytes:
            raise _make_size_error(file, max_bytes)
        if line_count > MAX_ROW_COUNT:
            raise InputLimitError(f"{file} is over the limit of {MAX_ROW_COUNT:,} rows.")
        if not (is_json or line_ends) and len(chunk) == _CHUNK_BYTES:
            raise InputLimitError(f"{file} has a line over the limit of {_CHUNK_BYTES >> 20} MiB.")
    stream.seek(0)
    return line_count


def _make_size_error(file: Path, max_bytes: int) -> InputLimitError:
    return InputLimitError(f"{file} is over the limit of {max_bytes >> 20:,} MiB, uncompressed.")


def _validate_shape(table: pd.DataFrame, file: Path) -> None:
    keys = pd.Index(map(normalize_column_name, table.columns))
    if keys.has_duplicates:
        name = table.columns[keys.duplicated().argmax()]
        raise GengapError(f"{file} has two columns named '{name}'.")
    if not len(table):
        raise GengapError(f"{file} has a header but no rows.")


def _strip_gzip_suffix(file: Path) -> Path:
    return file.with_suffix("") if file.suffix.casefold() == ".gz" else file
