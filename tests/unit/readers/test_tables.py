"""CSV, JSON and Parquet tables as text, and their size limits."""

import gzip
import json
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest

from gengap.pipeline.common.errors import GengapError, InputLimitError
from gengap.pipeline.readers import csv_reader, tables

COLUMNS = {"path": ["a.png", "b.png"], "score": [0.25, 7]}
RECORDS = [{"path": "a.png", "score": 0.25}, {"path": "b.png", "score": 7}]


def read_text(name, text):
    content = text.encode()
    Path(name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    return tables.read_table(Path(name), ["path"])


@pytest.mark.parametrize(
    "document",
    [
        RECORDS,
        COLUMNS,
        {"items": COLUMNS},
        {"model": "x", "tags": ["a"], "output": {"results": RECORDS}},
        {"a.png": 0.25, "b.png": 7},
        {"a.png": {"score": 0.25}, "b.png": {"score": 7}},
        {name: dict(enumerate(values)) for name, values in COLUMNS.items()},
        {"columns": ["path", "score"], "data": [["a.png", 0.25], ["b.png", 7]]},
    ],
)
def test_json_shapes_give_the_same_table(document):
    table = read_text("t.json", json.dumps(document, indent=1))
    assert table.to_dict("list") == {"path": ["a.png", "b.png"], "score": ["0.25", "7"]}


def test_json_lines_keep_numbers_as_written():
    table = read_text(
        "t.jsonl", '{"path": "a", "x": 1.10, "y": [1, 2]}\n\n{"path": "b", "y": true}'
    )
    assert table.to_dict("list") == {"path": ["a", "b"], "x": ["1.10", ""], "y": ["[1, 2]", "true"]}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.json", json.dumps({"val": RECORDS, "test": RECORDS}), "several tables: val, test"),
        ("t.json", "[1, 2]", "holds no table"),
        ("t.json", "[" * 100_000, "not a well-formed table"),
        ("t.csv", "path,x\na,1\nb,1,2\n", "row 3 has more cells"),
        ("t.csv", "Title\npath,x\na,1\nb,1,,,2\n", "row 4 has more cells"),
        ("t.csv", 'Title\npath,x\n\n"a,1\nb,2\n', "quote in row 4"),
        ("t.csv", "path,Path\na,b\n", "two columns"),
        ("t.csv", "", "no header row"),
    ],
    ids=lambda value: value[:30],
)
def test_malformed_table_names_the_cause(name, text, message):
    with pytest.raises(GengapError, match=message):
        read_text(name, text)


def test_csv_cells_stay_text_with_spreadsheet_row_numbers():
    table = read_text("t.csv", 'Title\r\n\r\npath;x\r\n007; NA\r\n;\r\npath;x\r\n"a;b";1,5\r\n')
    assert table.to_dict("index") == {4: {"path": "007", "x": "NA"}, 7: {"path": "a;b", "x": "1,5"}}


def test_parquet_cells_become_text():
    pd.DataFrame({"path": ["a"], "logits": [[0.5, 2.0]], "image": [b"\xff"]}).to_parquet(
        "t.parquet"
    )
    table = tables.read_table(Path("t.parquet"), [])
    assert table.to_dict("list") == {"path": ["a"], "logits": ["[0.5, 2.0]"]}


@pytest.mark.parametrize(
    ("module", "limit", "message"),
    [
        (tables, "MAX_TABLE_BYTES", "MiB, uncompressed"),
        (tables, "MAX_ROW_COUNT", "50 rows"),
        (csv_reader, "MAX_CELL_COUNT", "50 cells"),
    ],
)
def test_table_over_a_limit_is_refused(monkeypatch, module, limit, message):
    monkeypatch.setattr(module, limit, 50)
    with pytest.raises(InputLimitError, match=message):
        read_text("t.csv.gz", "path,x\n" + "a,1\n" * 100)


def test_parquet_column_that_repeats_a_large_cell_is_refused(monkeypatch):
    monkeypatch.setattr(tables, "_MAX_EXPANDING_CHUNK_BYTES", 250_000)
    monkeypatch.setattr(tables, "MAX_TABLE_BYTES", 1_000_000)
    pd.DataFrame({"path": ["a" * 100_000] * 20}).to_parquet("t.parquet", compression="zstd")
    assert tables.get_batch_rows(pq.read_metadata("t.parquet"), 256) == 2
    with pytest.raises(InputLimitError, match="uncompressed"):
        tables.read_table(Path("t.parquet"), [])


def test_overlong_line_is_refused():
    with pytest.raises(InputLimitError, match="line over the limit"):
        read_text("t.csv.gz", "path,x\n" + "a" * (3 << 20))
