"""CSV output that is safe to open in a spreadsheet."""

import io

import pandas as pd
import pytest

from gengap.pipeline.common.csv_writer import encode_csv, write_csv


@pytest.mark.parametrize("dtype", ["str", "object", "category"])
def test_text_that_starts_a_formula_is_escaped(dtype):
    table = pd.DataFrame({"path": ["-a.png", "b.png"], "=name": ["=1+1", None]}, dtype=dtype)
    assert encode_csv(table) == b"path,'=name\n./-a.png,'=1+1\nb.png,\n"
    assert table.iloc[0].tolist() == ["-a.png", "=1+1"]


def test_appended_rows_keep_negative_numbers_and_integers():
    file = io.StringIO()
    write_csv(pd.DataFrame([[-1.5, 3], [None, None]], dtype=object), file, header=False)
    assert file.getvalue() == "-1.5,3\n,\n"
