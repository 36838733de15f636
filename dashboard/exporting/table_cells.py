"""A table's cells and caption as the text that every format prints."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import pandas as pd

from gengap.dashboard.charts.figure_types import Table


class Value(NamedTuple):
    text: str
    is_best: bool = False
    deviation: str = ""  # the standard deviation over seeds


class Cell(NamedTuple):
    values: tuple[Value, ...]  # more than one where columns are joined
    interval: str = ""

    def format_text(
        self, bold_pattern: str = "{}", escape: Callable[[str], str] = str, sign: str = "±"
    ) -> str:
        """Return text such as `93.1 ± 0.4 / 98.2`. `bold_pattern` formats a best value."""
        return " / ".join(
            (bold_pattern if value.is_best else "{}").format(escape(value.text))
            + (value.deviation and f" {sign} {escape(value.deviation)}")
            for value in self.values
        )


@dataclass(frozen=True, eq=False)  # hashed by identity, as a cache key
class PrintedTable:
    keys: list[str]  # of each column's first value in `Table.rows`
    labels: list[str]
    is_numeric: list[bool]
    rows: list[list[Cell]]
    key_column_count: int
    description: str
    explains_notation: bool = True  # false for a caption that the user wrote
    is_transposed: bool = False

    @classmethod
    def from_table(cls, table: Table, *, explains_notation: bool = True) -> PrintedTable:
        columns: dict[str, list[Cell]] = {}
        for key, *joined_keys in table.list_column_groups():
            columns[key] = _format_cells(table, key)
            for joined_key in (name for name in joined_keys if not table.shown[name].csv_only):
                pairs = zip(columns[key], _format_cells(table, joined_key), strict=True)
                columns[key] = [Cell(left.values + right.values) for left, right in pairs]
        return cls(
            list(columns),
            [table.shown[key].label for key in columns],
            [bool(table.shown[key].format) for key in columns],
            [list(row) for row in zip(*columns.values(), strict=True)],
            table.key_column_count,
            table.caption,
            explains_notation,
        )

    @property
    def has_intervals(self) -> bool:
        return any(cell.interval for row in self.rows for cell in row)

    @property
    def caption(self) -> str:
        """The description, followed by the notation that it does not explain itself."""
        sentences = [self.description]
        if self.explains_notation:
            if self.has_intervals and not re.search("(?i)brackets", self.description):
                sentences.append("Brackets: 95% intervals.")
            if any(value.is_best for row in self.rows for cell in row for value in cell.values):
                sentences.append(f"Bold: best per {'row' if self.is_transposed else 'column'}.")
        return " ".join(sentences)

    @property
    def can_transpose(self) -> bool:
        return all(self.is_numeric[self.key_column_count :])

    def transpose(self) -> PrintedTable:
        rows = [
            [Cell((Value(self.labels[index]),)), *(row[index] for row in self.rows)]
            for index in range(self.key_column_count, len(self.labels))
        ]
        key_cells = (row[: self.key_column_count] for row in self.rows)
        labels = ["", *(", ".join(cell.format_text() for cell in cells) for cells in key_cells)]
        is_numeric = [False, *(True for _ in self.rows)]
        return PrintedTable(
            labels, labels, is_numeric, rows, 1, self.description, self.explains_notation, True
        )

    def drop_intervals(self) -> PrintedTable:
        """Return the table without intervals, and without the sentence that describes them."""
        description = self.description
        if self.explains_notation:
            description = re.sub(r" Brackets[^.]*intervals\.", "", description)
        rows = [[Cell(cell.values) for cell in row] for row in self.rows]
        return replace(self, rows=rows, description=description)


def _format_cells(table: Table, key: str) -> list[Cell]:
    """The best value is found by its printed text, so values that print alike are all bold."""
    column, values = table.shown[key], table.rows[key]

    def format_companion(suffix: str) -> list[str]:
        companions = table.rows.get(key + suffix, [None] * len(values))
        return ["" if pd.isna(value) else table.format_value(key, value) for value in companions]

    is_ranked = column.best and values.count() > 1
    best_text = table.format_value(key, values.agg(column.best)) if is_ranked else None
    texts = [table.format_value(key, value) for value in values]
    return [
        Cell((Value(text, text == best_text, deviation),), low and f"{low} to {high}")
        for text, deviation, low, high in zip(
            texts, *map(format_companion, ("_sd", "_low", "_high")), strict=True
        )
    ]
