"""The interactive report: one HTML file that works offline and holds only aggregates."""

import base64
import functools
import gzip
import json
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any

import jinja2
import vl_convert

from gengap.dashboard.charts.figure_types import Table
from gengap.dashboard.charts.live_threshold import SLIDER_CSS
from gengap.dashboard.exporting import report_panels, report_text
from gengap.dashboard.exporting.export_item import ExportItem
from gengap.dashboard.exporting.report_panels import Panel
from gengap.dashboard.exporting.table_cells import PrintedTable
from gengap.dashboard.figures import CHAPTERS
from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.registry import FIGURES
from gengap.dashboard.styling.display_style import DisplayStyle
from gengap.dashboard.styling.edited_output import resolve_style
from gengap.pipeline.store.results import Results

REPORT_FILE_NAME = "report.html"
MAX_REPORT_BYTES = 5_000_000
_MAX_COLUMN_COUNT = 9  # a wider table is transposed if that makes it narrower
_CHAPTER_TITLES = {module.__name__: title for title, module in CHAPTERS.items()}
_FIGURES_WITH_FILE_NAMES = frozenset({"audit", "unreadable"})


@dataclass
class _Entry:
    """A table or a chart."""

    path: str = ""  # of its files, if it has any
    table: PrintedTable | None = None
    panel: Panel = field(default_factory=Panel)


def render_report(results: Results, items: list[ExportItem], style: DisplayStyle) -> str:
    """Return the report on the studies of `items`.

    If it would exceed MAX_REPORT_BYTES, selectors lose their least important options.
    """
    items_by_study: dict[str, list[ExportItem]] = {}
    for item in items:
        assert item.pin
        items_by_study.setdefault(item.pin.study, []).append(item)
    studies: list[dict[str, Any]] = []
    panels: list[Panel] = []
    for name, study_items in items_by_study.items():
        context = Context(results, name)
        study_style = resolve_style(style, context)
        chapters = _group_into_chapters(context, study_items, study_style)
        text = report_text.describe_study(context)
        studies.append(
            {"name": name, "text": text, "chapters": chapters, "rename": study_style.rename_text}
        )
        panels += [
            entry.panel for entries in chapters.values() for entry in entries if not entry.table
        ]
    while True:
        html = _load_template().render(studies=studies, charts=_compress_panels(panels))
        max_count = max((len(panel.variants) for panel in panels), default=1)
        if len(html.encode()) < MAX_REPORT_BYTES or max_count == 1:
            return html
        for panel in panels:
            del panel.variants[max_count // 2 :]


def _group_into_chapters(
    context: Context, items: list[ExportItem], style: DisplayStyle
) -> dict[str, list[_Entry]]:
    """The first item's chapter opens the report, and the two interactive charts follow it."""
    chapters: dict[str, list[_Entry]] = {}
    for item in filter(_is_aggregate, items):
        assert item.pin
        title = _CHAPTER_TITLES[FIGURES[item.pin.exhibit].module]
        chapters.setdefault(title, []).append(_create_entry(item))
    interactive = {
        "Move the threshold": report_panels.build_threshold_panel(context, style),
        "The matrix by metric and condition": report_panels.build_matrix_panel(context, style),
    }
    pairs = list(chapters.items())
    pairs[1:1] = [
        (title, [_Entry(panel=panel)]) for title, panel in interactive.items() if panel.variants
    ]
    return dict(pairs)


def _is_aggregate(item: ExportItem) -> bool:
    """Return whether `item` is free of the file names and pixels that `gengap share` removes."""
    assert item.pin
    if isinstance(item.output, Table):
        return item.pin.exhibit not in _FIGURES_WITH_FILE_NAMES and "image" not in item.output.shown
    has_images = any("url" in frame for frame in item.output.frames.values())
    return item.pin.exhibit == "mean_spectra" or not has_images


def _create_entry(item: ExportItem) -> _Entry:
    if not isinstance(item.output, Table):
        return _Entry(item.path, panel=Panel(variants=[report_panels.build_variant(item)]))
    table = item.printed_table
    if table.can_transpose and len(table.labels) > max(_MAX_COLUMN_COUNT, len(table.rows) + 1):
        table = table.transpose()
    return _Entry(item.path, table)


def _compress_panels(panels: list[Panel]) -> str:
    values = [
        {
            "selectors": panel.selectors,
            "variants": [variant._asdict() for variant in panel.variants],
        }
        for panel in panels
    ]
    data = json.dumps(values, separators=(",", ":"), allow_nan=False).encode()
    return base64.b64encode(gzip.compress(data, 6, mtime=0)).decode()


@functools.cache
def _load_template() -> jinja2.Template:
    source = files(__package__).joinpath(REPORT_FILE_NAME).read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, trim_blocks=True)
    template.globals = {
        **template.globals,
        "vega_bundle": vl_convert.javascript_bundle(),  # type: ignore[call-arg]
        "slider_css": SLIDER_CSS,
    }
    return template
