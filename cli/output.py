"""JSON output and error reporting that several commands share."""

import json
import os
import traceback
from contextvars import ContextVar
from typing import TYPE_CHECKING

from gengap.pipeline import GengapError
from gengap.pipeline.common import console

if TYPE_CHECKING:
    import pandas as pd

show_tracebacks = ContextVar("show_tracebacks", default=False)


def print_json(key: str, table: pd.DataFrame) -> None:
    """Print `{key: [one object per row]}` to standard output."""
    rows = json.loads(table.to_json(orient="records", double_precision=15))
    print(json.dumps({key: rows}, indent=2))


def report_error(error: GengapError | OSError) -> None:
    """Print the message of an expected error; with `--debug`, its traceback first."""
    if show_tracebacks.get():
        traceback.print_exception(error)  # includes the notes that hold a worker's traceback
    message = str(error)
    if isinstance(error, OSError) and error.strerror:
        message = error.strerror + (f": {os.fsdecode(error.filename)}" if error.filename else "")
    console.print_message(f"Error: {message}", "red")
