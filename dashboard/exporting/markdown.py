"""A table as Markdown, with the user's text escaped."""

import re

from gengap.dashboard.exporting.table_cells import Cell, PrintedTable


def format_table(table: PrintedTable) -> str:
    rows = [
        [_escape(label) for label in table.labels],
        ["--:" if is_numeric else ":--" for is_numeric in table.is_numeric],
        *(list(map(_format_cell, row)) for row in table.rows),
    ]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows) + f"\n{_escape(table.caption)}\n"


def _format_cell(cell: Cell) -> str:
    return cell.format_text("**{}**", _escape) + (cell.interval and f" ({cell.interval})")


def _escape(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&!$~#@]|:(?=\S)|(?<=www)\.", r"\\\g<0>", " ".join(text.split()))
