"""Paging through test images, the most wrongly scored first."""

import math
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import pandas as pd
import streamlit as st

from gengap.dashboard import server
from gengap.dashboard.charts.figure_types import Table
from gengap.dashboard.figures.context import Context, ModelKey
from gengap.dashboard.figures.images import make_image_filter
from gengap.dashboard.figures.registry import FIGURES, FigureRequest, build_output
from gengap.dashboard.ui import controls, display, image_files, output_display, url_state
from gengap.dashboard.ui.database_session import AutoClosingResults
from gengap.pipeline.common.csv_writer import encode_csv
from gengap.pipeline.store import misclassifications

_PAGE_SIZE, _THUMBNAIL_SIDE = 16, 112
_ALL_SOURCES = "All sources"
# URL value: (label, whether the images are real)
_ERROR_TYPES = {"misses": ("False negatives", False), "false-alarms": ("False positives", True)}


def render_misclassified_images(
    model: ModelKey, condition: str, sources: list[str], threshold: float | None = None
) -> None:
    """List the errors on `sources`, at the logit `threshold` or at the model's own."""
    context = controls.get_context()
    choices: dict[str, Any] = {"model": model, "condition": condition, "mistakes": True}
    if threshold is not None:
        choices["threshold"] = threshold
    counts = misclassifications.count_images(
        context.results, make_image_filter(context, sources=sources, **choices)
    )
    is_real = context.sources.set_index("source")["is_real"][sources]
    counts_by_type = {key: counts[is_real == real] for key, (_, real) in _ERROR_TYPES.items()}
    labels = {
        key: f"{_ERROR_TYPES[key][0]} ({type_counts.sum():,})"
        for key, type_counts in counts_by_type.items()
        if len(type_counts)
    }
    with controls.make_control_row():
        default = next((key for key in labels if counts_by_type[key].sum()), None)
        error_type = controls.select_one(
            "Errors", labels, "mistakes", default, st.radio, horizontal=True
        )
        names = counts_by_type[error_type].index.tolist()
        if len(names) > 1:
            source = controls.select_one("Source", [_ALL_SOURCES, *names], "mistakes_from")
            names = names if source == _ALL_SOURCES else [source]
    render_image_list(sources=names, **choices)


def render_image_list(**choices: Any) -> None:
    """Page through the table `images` with these choices."""
    context = controls.get_context()
    counts = misclassifications.count_images(context.results, make_image_filter(context, **choices))
    render_image_pages(display.make_request("images", **choices), int(counts.sum()))


def render_image_pages(request: FigureRequest, image_count: int) -> None:
    """Page through a table of images whose builder takes `most` and `skip`."""
    context = controls.get_context()
    if not image_count:
        st.info("There is no such test image.")
        return
    if st.session_state.setdefault("image_list", request) != request:
        st.session_state["image_list"] = request
        url_state.reset_value("at_page")
    with controls.make_control_row():
        page, page_count = 1, math.ceil(image_count / _PAGE_SIZE)
        if page_count > 1:
            label, limits = f"Page, of {page_count:,}", (1, page_count, 1)
            page = controls.select_number(label, "at_page", 1, limits, st.number_input, width=150)
        st.download_button(
            f"All {image_count:,} as CSV",
            partial(_encode_all_images, context.results.path, request, image_count),
            "images.csv",
            on_click="ignore",
            icon=":material/download:",
        )
    paging = {"most": _PAGE_SIZE, "skip": (page - 1) * _PAGE_SIZE}
    page_request = request.model_copy(update={"choices": request.choices | paging})
    table = build_output(context.results, page_request)
    assert isinstance(table, Table)
    _render_thumbnails(Context(context.results, table.rows["study"].iloc[0]), table.rows)
    output_display.render_output(table, page_request)


def _encode_all_images(path: Path, request: FigureRequest, image_count: int) -> bytes:
    # A download runs later, on another thread, so it opens the database itself.
    with AutoClosingResults(path) as results:
        context = Context(results, request.study)
        table = FIGURES[request.exhibit].build(context, **request.choices, most=image_count)
        return encode_csv(table.data)


def _render_thumbnails(context: Context, images: pd.DataFrame) -> None:
    thumbnails, captions = [], []
    stored_thumbnails = misclassifications.load_pictures(context.results, images)
    for row, stored in zip(images.itertuples(), stored_thumbnails, strict=True):
        original = image_files.read_original_file(context, row)
        from_file = original and display.resize_encoded_image(original, _THUMBNAIL_SIDE)
        if not (thumbnail := from_file or stored):
            continue
        outcome = ":red[wrong]" if row.mistake else "correct"
        caption = f"**{row.rank:,}** · {row.logit:+.1f}, {outcome}"
        if from_file or image_files.is_exact(thumbnail):
            image_query = {"models": row.model, "source": row.source, "image": row.position}
            query = urlencode({"study": context.study, "origin": "test", **image_query})
            caption += f"  \n[Inspect](inspect?{query})"
        thumbnails.append(thumbnail)
        captions.append(caption)
    display.render_image_strip(thumbnails, _THUMBNAIL_SIDE, captions)
    display.render_caption(_describe_thumbnails(len(thumbnails), len(images)))


def _describe_thumbnails(shown_count: int, listed_count: int) -> str:
    sentences = []
    missing_count = listed_count - shown_count
    if shown_count:
        sentences.append("Each image has its rank and logit, and is shown before any condition.")
    if missing_count and server.get_image_directories():
        sentences.append(
            f"{missing_count} of these {listed_count} are not shown: no readable file below the "
            "directories of --images has their name and size."
        )
    elif missing_count:
        sentences.append(
            f"The database has no thumbnail of {missing_count} of these {listed_count}. To see "
            "your own files, name their directory: `gengap dashboard --images DIR`."
        )
    return " ".join(sentences)
