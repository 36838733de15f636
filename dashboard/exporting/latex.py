"""Tables and figures as LaTeX floats that fit a preset."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import chain, product
from typing import NamedTuple

from gengap.dashboard.charts.text_metrics import measure_max_width, wrap_text
from gengap.dashboard.exporting.presets import POINTS_PER_INCH, PRESETS, Preset
from gengap.dashboard.exporting.table_cells import Cell, PrintedTable
from gengap.dashboard.styling.layout import Detail
from gengap.pipeline.common.errors import pluralize

_ESCAPES = str.maketrans(
    {
        **{char: rf"\{char}" for char in "&%$#_{}"},
        **{char: f"{{{char}}}" for char in "[]*`"},  # these are special after \\ or !
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        # pdfLaTeX has no definition for these.
        "\N{MINUS SIGN}": "$-$",
        "≤": r"$\leq$",
        "≥": r"$\geq$",
        "Δ": r"$\Delta$",
    }
)
_ONE_COLUMN_POINTS = PRESETS["one-column"].width_inches * POINTS_PER_INCH
_STACKED_ROW_GAP_POINTS = 2
_BOLD_WIDTH_FACTOR = 1.1
_MIN_TABLE_SCALE = 0.9  # applies at the smallest font size, and leaves text above 6 points
_MAX_CAPTION_LENGTH = 250  # characters for which a preset's height leaves space
_CAPTION_CHARACTER_POINTS, _CAPTION_LINE_POINTS = 4.6, 12


def reserve_caption_height(caption: str, preset: Preset) -> Preset:
    """Return `preset` with its height reduced by the extra lines of a long caption."""
    extra_points = max(0, len(caption) - _MAX_CAPTION_LENGTH) * _CAPTION_CHARACTER_POINTS
    line_count = math.ceil(extra_points / (preset.width_inches * POINTS_PER_INCH))
    height = preset.max_height_inches - line_count * _CAPTION_LINE_POINTS / POINTS_PER_INCH
    return replace(preset, max_height_inches=max(height, preset.max_height_inches / 2))


def format_table(table: PrintedTable, preset: Preset, detail: Detail, label: str) -> str:
    layout = _choose_layout(table, preset, detail)
    lines = [r"% Needs \usepackage{booktabs} and \usepackage{graphicx}."]
    for number, (columns, rows) in enumerate(layout.parts, 1):
        caption = _format_caption(layout.table.caption, f"tab:{label}", number, len(layout.parts))
        width = sum(layout.column_widths[index] for index in columns) * _MIN_TABLE_SCALE
        body = [*caption, r"\smallskip", *layout.format_tabular(columns, rows)]
        lines += _format_float("table", preset, width, body)
    return "\n".join(lines) + "\n"


def fit_table(table: PrintedTable, preset: Preset, detail: Detail) -> tuple[PrintedTable, str]:
    """Return the table as `format_table` prints it, and a sentence on how it was fitted."""
    layout = _choose_layout(table, preset, detail)
    clauses = [
        f"LaTeX sets {pluralize(len(layout.parts), 'float')} in {layout.font_size}-point text"
    ]
    if layout.table.is_transposed:
        clauses.append("with rows and columns swapped")
    if table.has_intervals and not layout.table.has_intervals:
        clauses.append("without its intervals")
    return layout.table, f"{', '.join(clauses)}."


def format_figure(widths: dict[str, float], caption: str, preset: Preset, label: str) -> str:
    """Return a float for each PDF. `widths` maps file names to widths in points."""
    lines = [r"% Needs \usepackage{graphicx}."]
    for number, (file_name, width) in enumerate(widths.items(), 1):
        body = _limit_to_line_width([rf"\includegraphics{{{file_name}}}"])
        body += _format_caption(caption, f"fig:{label}", number, len(widths))
        lines += _format_float("figure", preset, width, body)
    return "\n".join(lines) + "\n"


class _Header(NamedTuple):
    lines: list[str]
    is_rotated: bool
    column_width: float


@dataclass(frozen=True)
class _TableLayout:
    table: PrintedTable
    preset: Preset
    font_size: int
    is_stacked: bool  # intervals and joined values go below the first value
    wrap_ems: int  # the width at which text wraps
    rotates_headers: bool  # of numeric columns

    @property
    def measured_font_size(self) -> float:
        """Computer Modern's small sizes are wider than their nominal size."""
        return self.font_size * (1 + 0.05 * max(0, 9 - self.font_size))

    @property
    def is_smallest(self) -> bool:
        return self.font_size == self.preset.table_font_sizes[-1]

    @property
    def padding(self) -> float:
        return 2.0 if self.is_smallest else 0.45 * self.font_size

    def format_lines(self, cell: Cell, column: int, *, as_latex: bool = False) -> list[str]:
        """Return the cell's lines as plain text for measuring, or as LaTeX."""
        if not self.table.is_numeric[column]:
            size = self.measured_font_size
            lines = wrap_text(cell.format_text(), self.wrap_ems * size, size)
            return list(map(_escape, lines)) if as_latex else lines
        return _format_numeric_lines(cell, self.is_stacked, as_latex=as_latex)

    def measure_column(self, column: int) -> tuple[float, list[int]]:
        """Return the width of the column's widest cell, and each cell's line count."""
        if self.table.is_numeric[column]:
            ems, line_counts = _measure_numeric_column(self.table, column, self.is_stacked)
            return ems * self.measured_font_size, line_counts
        cells = [self.format_lines(row[column], column) for row in self.table.rows]
        return measure_max_width(chain(*cells), self.measured_font_size), list(map(len, cells))

    @cached_property
    def headers(self) -> list[_Header]:
        headers, size = [], self.measured_font_size
        for column, label in enumerate(self.table.labels):
            width = self.measure_column(column)[0]
            if self.rotates_headers and self.table.is_numeric[column]:
                headers.append(_Header([label], True, max(width, size)))
            else:
                word_width = min(measure_max_width(label.split(), size), self.wrap_ems * size)
                lines = wrap_text(label, max(width, word_width), size)
                headers.append(_Header(lines, False, max(width, measure_max_width(lines, size))))
        return headers

    @cached_property
    def column_widths(self) -> list[float]:
        return [header.column_width + 2 * self.padding for header in self.headers]

    @cached_property
    def parts(self) -> list[tuple[list[int], list[int]]]:
        """The column and row indices of each float. Every float repeats the key columns."""
        key_count, widths = self.table.key_column_count, self.column_widths
        max_width = self.preset.width_inches * POINTS_PER_INCH + 2 * self.padding
        if self.is_smallest:
            max_width /= _MIN_TABLE_SCALE
        column_chunks = [
            [*range(key_count), *(key_count + index for index in chunk)]
            for chunk in _split_indices(widths[key_count:], max_width - sum(widths[:key_count]))
        ]
        line_points = 1.2 * self.font_size
        row_gap = _STACKED_ROW_GAP_POINTS / line_points if self.is_stacked else 0
        by_column = (self.measure_column(column)[1] for column in range(len(widths)))
        line_counts = [max(counts) + row_gap for counts in zip(*by_column, strict=True)]
        max_inches = reserve_caption_height(self.table.caption, self.preset).max_height_inches
        max_line_count = max_inches * POINTS_PER_INCH / line_points - 10  # header and caption
        return list(product(column_chunks, _split_indices(line_counts, max_line_count)))

    def format_tabular(self, columns: list[int], rows: list[int]) -> list[str]:
        alignments = {column: "r" if self.table.is_numeric[column] else "l" for column in columns}
        header_cells = [
            rf"\rotatebox{{90}}{{{_escape(self.headers[column].lines[0])}}}"
            if self.headers[column].is_rotated
            else _stack_lines(list(map(_escape, self.headers[column].lines)), alignment, "b")
            for column, alignment in alignments.items()
        ]
        body_cells = [
            [
                _stack_lines(
                    self.format_lines(self.table.rows[row][column], column, as_latex=True),
                    alignment,
                    "t",
                )
                for column, alignment in alignments.items()
            ]
            for row in rows
        ]
        row_end = rf" \\ \addlinespace[{_STACKED_ROW_GAP_POINTS}pt]" if self.is_stacked else r" \\"
        header, *body = (" & ".join(cells) + row_end for cells in (header_cells, *body_cells))
        used_width = sum(self.column_widths[column] for column in columns)
        spare_width = max(0, self.preset.width_inches * POINTS_PER_INCH - used_width)
        padding = min(0.6 * self.font_size, self.padding + spare_width / (2 * len(columns)))
        tabular = [
            rf"\begin{{tabular}}{{@{{}}{''.join(alignments.values())}@{{}}}}",
            *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
            r"\end{tabular}",
        ]
        return [
            rf"\fontsize{{{self.font_size}}}{{{1.2 * self.font_size:.1f}}}\selectfont",
            rf"\setlength{{\tabcolsep}}{{{padding:.1f}pt}}",
            *_limit_to_line_width(tabular),
        ]


def _format_numeric_lines(cell: Cell, is_stacked: bool, *, as_latex: bool = False) -> list[str]:
    markup = (r"\textbf{{{}}}", _escape_number, r"$\pm$") if as_latex else ()
    first, *rest = (Cell((value,)).format_text(*markup) for value in cell.values)
    lines = [first, *(f"/{value}" for value in rest)]
    if cell.interval:
        lines.append(
            rf" {{\scriptsize ({_escape_number(cell.interval)})}}"
            if as_latex
            else f" ({cell.interval})"
        )
    return lines if is_stacked else ["".join(lines)]


@lru_cache(maxsize=2048)
def _measure_numeric_column(
    table: PrintedTable, column: int, is_stacked: bool
) -> tuple[float, list[int]]:
    """Return the width in ems and the line counts, which all font sizes of a table share."""
    width, line_counts = 0.0, []
    for cell in (row[column] for row in table.rows):
        lines = _format_numeric_lines(cell, is_stacked)
        factor = _BOLD_WIDTH_FACTOR if any(value.is_best for value in cell.values) else 1
        width = max(width, measure_max_width(lines, factor))
        line_counts.append(len(lines))
    return width, line_counts


def _choose_layout(table: PrintedTable, preset: Preset, detail: Detail) -> _TableLayout:
    """Return the layout with the fewest floats, and of those the most complete and largest."""
    variants = [table]
    # A table whose caption discusses its intervals keeps them.
    if table.has_intervals and detail != "all" and "interval" not in table.drop_intervals().caption:
        variants.append(table.drop_intervals())
    if table.can_transpose:
        variants = [each for variant in variants for each in (variant, variant.transpose())]
    header_options = ((False, 22), (False, 9), (True, 9), (True, 6))
    layouts = []
    for variant, (rotates_headers, wrap_ems), font_size, is_stacked in product(
        variants, header_options, preset.table_font_sizes, (False, True)
    ):
        layouts.append(
            _TableLayout(variant, preset, font_size, is_stacked, wrap_ems, rotates_headers)
        )
        if len(layouts[-1].parts) == 1:
            break
    return min(layouts, key=lambda layout: len(layout.parts))


def _split_indices(sizes: Sequence[float], max_total: float) -> Iterator[list[int]]:
    """Yield chunks of consecutive indices whose sizes add up to at most `max_total`."""
    chunk: list[int] = []
    total = 0.0
    for index, size in enumerate(sizes):
        if chunk and total + size > max_total:
            yield chunk
            chunk, total = [], 0
        chunk.append(index)
        total += size
    yield chunk


def _format_float(environment: str, preset: Preset, width: float, body: list[str]) -> list[str]:
    if preset == PRESETS["two-columns"] and width > _ONE_COLUMN_POINTS:
        environment += "*"
    return [rf"\begin{{{environment}}}", r"\centering", *body, rf"\end{{{environment}}}"]


def _format_caption(caption: str, label: str, part_number: int, part_count: int) -> list[str]:
    if part_count > 1:
        caption += f" Part {part_number} of {part_count}."
    if part_number > 1:
        label += f"-{part_number}"
    breakable = re.sub(r"([+/]|\\_)(?=\S)", r"\1\\allowbreak{}", _escape(caption))
    return [rf"\caption{{{breakable}}}", rf"\label{{{label}}}"]


def _limit_to_line_width(body: list[str]) -> list[str]:
    """Scale `body` down in a document whose lines are shorter than the preset's."""
    resize = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
    return [resize, *body[:-1], body[-1] + "}"]


def _stack_lines(lines: list[str], alignment: str, anchor: str) -> str:
    if len(lines) == 1:
        return lines[0]
    body = r"\\".join(lines)
    return rf"\begin{{tabular}}[{anchor}]{{@{{}}{alignment}@{{}}}}{body}\end{{tabular}}"


def _escape(text: str) -> str:
    return re.sub("-(?=-)", "-{}", " ".join(text.split()).translate(_ESCAPES))


def _escape_number(text: str) -> str:
    return _escape(re.sub(r"(?<!e)-(?=\d)", "\N{MINUS SIGN}", text))
