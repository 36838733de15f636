"""Figures and tables as a directory or a zip archive, with the report that shows them."""

import io
import zipfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd

from gengap.dashboard.exporting import contents, presets, report
from gengap.dashboard.exporting.export_item import FIGURE_FORMATS, TABLE_FORMATS, ExportItem
from gengap.dashboard.exporting.presets import Preset
from gengap.dashboard.exporting.selection import (
    MAX_SELECTION_BYTES,
    Pin,
    Selection,
    parse_selection,
)
from gengap.dashboard.figures.context import Context
from gengap.dashboard.styling.display_style import NO_STYLE, DisplayStyle, StyleSource, load_style
from gengap.pipeline.common import cache, console, paths
from gengap.pipeline.common.errors import GengapError, format_unknown_name, pluralize
from gengap.pipeline.common.paths import PathLike
from gengap.pipeline.runtime import workers
from gengap.pipeline.store.database import NoResultsError
from gengap.pipeline.store.results import Results

ALL_FORMATS = tuple(FIGURE_FORMATS | TABLE_FORMATS)


def export(
    out: PathLike,
    *,
    study: str | Collection[str] = (),
    selection: PathLike | None = None,
    preset: str | None = None,
    all: bool = False,
    format: str | Collection[str] = (),
    style: StyleSource = None,
    db: PathLike | None = None,
) -> pd.DataFrame:
    """Write an interactive report.html, and its figures and tables as files.

    Args:
        out: The output directory. Files of the same name are replaced; others are kept.
        study: The studies to export; all by default. With `selection`, the one study that
            replaces the study of every pin.
        selection: A selection.json from the Report page. Only its pins are exported.
        preset: "one-column", "two-columns" (the default) or "slide".
        all: Write every figure and table, not only the report's.
        format: File suffixes, such as "pdf,png". The default is pdf, png, csv and tex, or every
            format with `all` or `selection`.
        style: A TOML file of display names, order and colours, or a mapping with the same keys.
        db: The results database.

    Returns:
        One row for each file written, with the columns `file` and `bytes`.

    Raises:
        GengapError: If an argument is invalid or a pin cannot be built. Nothing is written then.
    """
    output_directory = Path(out).expanduser()
    studies = [study] if isinstance(study, str) else list(dict.fromkeys(study))
    suffixes = _parse_formats(format) or (
        ALL_FORMATS if all or selection else contents.DEFAULT_FORMATS
    )
    display_style = load_style(style)
    if all and selection:
        raise GengapError("--all and --selection exclude each other; expected only one of them.")
    with Results(paths.get_database_path(db), repeatable=True) as results:
        if selection is None:
            page_size = presets.get_preset(preset or presets.DEFAULT_PRESET)
            items, report_items = [], []
            for name in studies or _list_study_names(results):
                results.get_study(name)
                context = Context(results, name)
                report_items += (
                    main_items := contents.build_main_items(context, display_style, page_size)
                )
                items += contents.build_all_items(context, display_style) if all else main_items
        else:
            saved = _read_selection(selection, studies)
            page_size = presets.get_preset(preset or saved.preset)
            items = report_items = _build_pinned_items(results, saved.pins, display_style)
        html = report.render_report(results, report_items, display_style)
    rows = []
    for name, content in _iter_files(items, html, page_size, suffixes):
        with cache.open_atomic(output_directory / name) as file:
            file.write(content)
        rows.append({"file": str(output_directory / name), "bytes": len(content)})
    report_path = output_directory / report.REPORT_FILE_NAME
    console.print_message(f"Wrote {pluralize(len(rows), 'file')}. Start with {report_path}.")
    return pd.DataFrame(rows)


def create_archive(results: Results, selection: Selection, style: DisplayStyle = NO_STYLE) -> bytes:
    """Return a zip archive of the pins' files, the report, the selection and the style."""
    items = _build_pinned_items(results, selection.pins, style)
    html = report.render_report(results, items, style)
    files = dict(_iter_files(items, html, presets.get_preset(selection.preset), ALL_FORMATS))
    files["selection.json"] = selection.to_json()
    if not style.is_empty:
        files["style.toml"] = style.to_toml().encode()
    return create_zip(files.items())


def create_zip(files: Iterable[tuple[str, bytes]]) -> bytes:
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in files:
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _parse_formats(formats: str | Collection[str]) -> tuple[str, ...]:
    text = formats if isinstance(formats, str) else ",".join(formats)
    suffixes = [suffix.lstrip(".") for suffix in text.lower().replace(",", " ").split()]
    for suffix in suffixes:
        if suffix not in ALL_FORMATS:
            raise GengapError(format_unknown_name("format", suffix, ALL_FORMATS))
    return (*suffixes, "pdf") if "tex" in suffixes else tuple(suffixes)  # a float includes its PDF


def _list_study_names(results: Results) -> list[str]:
    if not (names := sorted(results.list_studies()["study"])):
        raise NoResultsError("The database holds no study yet. `gengap demo` adds one.")
    return names


def _read_selection(path: PathLike, studies: list[str]) -> Selection:
    if len(studies) > 1:
        raise GengapError(f"With a selection, --study takes one study, got {len(studies)}.")
    with Path(path).expanduser().open("rb") as file:
        selection = parse_selection(file.read(MAX_SELECTION_BYTES + 1), path)
    pins = [
        pin.model_copy(update={"study": studies[0]} if studies else {}) for pin in selection.pins
    ]
    return selection.model_copy(update={"pins": pins})


def _build_pinned_items(
    results: Results, pins: Sequence[Pin], style: DisplayStyle
) -> list[ExportItem]:
    items: dict[str, ExportItem] = {}
    for number, pin in enumerate(pins, 1):
        try:
            item = ExportItem.from_request(results, pin, style)
        except GengapError as error:
            raise GengapError(f"Pin {number} cannot be drawn: {error}") from error
        if items.setdefault(item.path.casefold(), item).pin != pin:
            raise GengapError(f"Pin {number} has the file name of an earlier pin: {item.path}.")
    return list(items.values())


def _iter_files(
    items: list[ExportItem], html: str, preset: Preset, suffixes: Collection[str]
) -> Iterator[tuple[str, bytes]]:
    """Yield each file's name and content. This does not read the database."""
    with (
        ThreadPoolExecutor(workers.get_worker_count()) as executor,
        console.show_progress("Exporting", len(items)) as advance,
    ):
        for files in executor.map(
            lambda item: item.encode_files(preset, item.path, suffixes), items
        ):
            yield from files.items()
            advance(1)
    yield report.REPORT_FILE_NAME, html.encode()
