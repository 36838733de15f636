"""One figure or table as files: their stable names, and their contents."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from gengap.dashboard.charts.figure_types import Figure, Table
from gengap.dashboard.exporting import figure_files, latex, markdown
from gengap.dashboard.exporting.presets import Preset
from gengap.dashboard.exporting.selection import Pin
from gengap.dashboard.exporting.table_cells import PrintedTable
from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.registry import FigureRequest, Output
from gengap.dashboard.figures.wording import get_condition_label
from gengap.dashboard.styling import edited_output
from gengap.dashboard.styling.display_style import NO_STYLE, DisplayStyle
from gengap.dashboard.styling.layout import Layout
from gengap.pipeline.common import cache
from gengap.pipeline.common.csv_writer import encode_csv
from gengap.pipeline.common.filenames import make_safe_filename, slugify
from gengap.pipeline.stats.aggregation import UNKNOWN
from gengap.pipeline.store.results import Results

# File suffix: label
IMAGE_FORMATS = {"pdf": "PDF", "svg": "SVG", "png": "PNG", "vl.json": "Vega-Lite"}
FIGURE_FORMATS = IMAGE_FORMATS | {"csv": "CSV", "tex": "LaTeX", "txt": "Caption"}
TABLE_FORMATS = {"csv": "CSV", "md": "Markdown", "tex": "LaTeX"}


@dataclass(frozen=True)
class ExportItem:
    output: Output  # with the style and the layout applied
    pin: Pin | None = None  # None for a figure of an uploaded image
    model_note: str = ""  # the model and the condition, where the title does not name them
    layout: Layout = field(default_factory=Layout)

    @classmethod
    def from_request(
        cls, results: Results, request: FigureRequest, style: DisplayStyle = NO_STYLE
    ) -> ExportItem:
        """Build the item. Raises GengapError if the database cannot fulfil `request`."""
        pin, context = Pin.from_request(request), Context(results, request.study)
        output = edited_output.recompute_subset(results, pin, pin.layout)
        style = edited_output.resolve_style(style, context)
        note = (
            _describe_choices(context, pin.choices, output) if pin.layout.subtitle is None else ""
        )
        edited = edited_output.apply_edits(output, pin.layout, style, pin.exhibit)
        return cls(edited, pin, style.rename_text(note), pin.layout)

    @property
    def formats(self) -> dict[str, str]:
        return TABLE_FORMATS if isinstance(self.output, Table) else FIGURE_FORMATS

    @property
    def stem(self) -> str:
        return get_file_stem(self.pin) if self.pin else self.layout.file_name or "figure"

    @property
    def path(self) -> str:
        """The path within an export, without a suffix."""
        return get_file_path(self.pin) if self.pin else self.stem

    @cached_property
    def printed_table(self) -> PrintedTable:
        assert isinstance(self.output, Table)
        table = PrintedTable.from_table(self.output, explains_notation=self.layout.caption is None)
        return table.drop_intervals() if self.layout.detail == "values" else table

    def create_drawings(self, preset: Preset) -> list[figure_files.Drawing]:
        assert isinstance(self.output, Figure)
        preset = latex.reserve_caption_height(self.output.caption, preset)
        return figure_files.create_drawings(
            self.output, preset, self.layout.detail, self.model_note
        )

    def count_files(self, preset: Preset, suffixes: Collection[str]) -> int:
        part_count = len(self.create_drawings(preset)) if isinstance(self.output, Figure) else 1
        return sum(
            part_count if suffix in IMAGE_FORMATS else 1
            for suffix in self.formats
            if suffix in suffixes
        )

    def encode_files(
        self, preset: Preset, path: str, suffixes: Collection[str]
    ) -> dict[str, bytes]:
        """Return the contents by file name. Further parts of a split figure end in -2, -3, ..."""
        files: dict[str, bytes] = {}
        drawings, label = {}, self.path.replace("/", "-")
        if isinstance(self.output, Figure):
            for number, drawing in enumerate(self.create_drawings(preset), 1):
                drawings[path if number == 1 else f"{path}-{number}"] = drawing
        for suffix in (suffix for suffix in self.formats if suffix in suffixes):
            if suffix in IMAGE_FORMATS:
                files |= {
                    f"{name}.{suffix}": part.encode(suffix) for name, part in drawings.items()
                }
                continue
            if suffix == "csv":
                content = encode_csv(self.output.data)
            elif suffix == "md":
                content = markdown.format_table(self.printed_table).encode()
            elif suffix == "txt":
                content = f"{self.output.caption}\n".encode()
            elif drawings:
                widths = {f"{name}.pdf": part.size_points[0] for name, part in drawings.items()}
                content = latex.format_figure(widths, self.output.caption, preset, label).encode()
            else:
                content = latex.format_table(
                    self.printed_table, preset, self.layout.detail, label
                ).encode()
            files[f"{path}.{suffix}"] = content
        return files


def get_file_stem(pin: Pin) -> str:
    """Return the user's file name, or a readable one with a digest of the choices and edits."""
    if pin.layout.file_name:
        return pin.layout.file_name
    choices = pin.choices
    stem = slugify("-".join([pin.exhibit.replace("_", "-"), *_flatten_values(choices)]))
    if edits := pin.layout.get_digest_fields():
        choices = choices | {"layout": edits}
    return f"{stem}-{cache.compute_digest(choices)[:6]}" if choices else stem


def get_file_path(pin: Pin) -> str:
    return f"{make_safe_filename(pin.study)}/{get_file_stem(pin)}"


def _flatten_values(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list | tuple):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _flatten_values(child)
    else:
        yield str(value)


def _describe_choices(context: Context, choices: dict[str, Any], output: Output) -> str:
    """Name the model and the condition, except what the figure's title already says."""
    stated = set()
    if isinstance(output, Figure):
        stated = {
            output.title,
            *re.split("[,;] ", output.subtitle),
            *(output.grid.rows if output.grid else ()),
        }
    return ", ".join(
        prefix + name
        for prefix, name in _iter_choice_names(context, choices, stated)
        if name not in stated
    )


def _iter_choice_names(
    context: Context, choices: dict[str, Any], stated: set[str]
) -> Iterator[tuple[str, str]]:
    """Yield (prefix, name) for each choice that a reader needs."""
    model = choices.get("model") or ()
    choices = dict(zip(("detector", "trained_on", "seed"), model, strict=False)) | choices
    for key in ("first", "second"):
        if side := choices.get(key):
            yield f"{key}: ", side if isinstance(side, str) else side[0]
    if detector := choices.get("detector"):
        yield "", detector
    if isinstance(trained_on := choices.get("trained_on"), str) and trained_on != UNKNOWN:
        yield "trained on ", context.training_set_labels.get(trained_on, trained_on)
    if choices.get("seed") is not None and context.models["seed"].nunique() > 1:
        yield "seed ", str(choices["seed"])
    if generator := choices.get("tested_on"):
        yield "tested on ", generator
    if (condition := choices.get("condition")) and condition not in stated:
        yield "", get_condition_label(condition)
