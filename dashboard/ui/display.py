"""Renders text, figures and images on a page. The user's text is always escaped."""

import json
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import streamlit as st
from pydantic import BaseModel
from streamlit.delta_generator import DeltaGenerator

from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.registry import FigureRequest, NoDataError, Output, build_output
from gengap.dashboard.ui import controls, pin_store
from gengap.dashboard.ui.output_display import render_output
from gengap.pipeline.images import decode, rendering

_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~]")
# Streamlit makes emoji, icons, arrows and links out of text even after Markdown has been parsed.
_REWRITTEN = re.compile(r":(?=[\w+/-]+:|//)|www(?=\.)|@|[<>-](?=[-=>])|~(?==)", re.IGNORECASE)
_COMMAND = re.compile(r"(`gengap [\w .-]*`)")
_THUMBNAIL_SIDE = 96


def escape_markdown(text: object) -> str:
    """Return Markdown that shows exactly `text`. Only a quoted gengap command is set as code."""
    parts = _COMMAND.split(" ".join(str(text).split()))
    parts[::2] = [
        _PUNCTUATION.sub(r"\\\g<0>", _REWRITTEN.sub("\\g<0>\N{WORD JOINER}", part))
        for part in parts[::2]
    ]
    return "".join(parts)


def format_styled_text(text: str) -> str:
    """Return `escape_markdown(text)`, with display names in place of stored names."""
    return escape_markdown(pin_store.get_page_style().rename_text(text))


@dataclass(frozen=True)
class AnswerSlot:
    """The line under a page's title. It is filled once the controls below it have been read."""

    placeholder: DeltaGenerator

    def render(self, sentence: str, badges: Iterable[str] = ()) -> None:
        """Show the answer, and a short badge for each fact that changes its meaning."""
        markup = [f":gray-badge[{format_styled_text(badge)}]" for badge in badges if badge]
        text = " ".join([format_styled_text(sentence), *markup])
        self.placeholder.markdown(f"##### {text}", anchors=False)


def render_title(question: str, explanations: Mapping[str, str] | None = None) -> AnswerSlot:
    """Render the title, with one popover that defines terms and methods (term: explanation)."""
    with st.container(horizontal=True, horizontal_alignment="distribute", key="title"):
        st.title(question, anchor=False, width="content")
        if explanations:
            with st.popover("How to read this", icon=":material/help:", type="tertiary"):
                entries = (
                    f"**{escape_markdown(term)}.** {escape_markdown(explanation)}"
                    for term, explanation in explanations.items()
                )
                st.markdown("\n\n".join(entries), width=560)
    return AnswerSlot(st.empty())


def render_answer(text: str, container: Any = st) -> None:
    AnswerSlot(container).render(text)


def render_caption(text: str) -> None:
    st.caption(format_styled_text(text))


@contextmanager
def open_section(heading: str = "") -> Iterator[None]:
    """Open a part of a page. On NoDataError it shows the message, and the page continues."""
    if heading:
        st.header(format_styled_text(heading), anchor=False)
    try:
        yield
    except NoDataError as error:
        st.info(escape_markdown(error))


def scroll_to_container(key: str) -> None:
    """Scroll to the container with this `key`, which must be a plain identifier."""
    # The attribute differs in each call, because Streamlit does not run the same script twice.
    script = f'setTimeout(() => document.querySelector(".st-key-{key}").scrollIntoView(), 100)'
    st.html(
        f"<style>.st-key-{key} {{scroll-margin-top: 4rem}}</style>"
        f'<script data-call="{time.monotonic_ns()}">{script}</script>',
        unsafe_allow_javascript=True,
    )


def make_request(name: str, context: Context | None = None, /, **choices: Any) -> FigureRequest:
    """Convert `choices` to JSON. Default `Filters` are omitted, so file names stay stable."""

    def to_json_value(value: Any) -> Any:
        is_model = isinstance(value, BaseModel)
        return value.model_dump(exclude_defaults=True) if is_model else value.item()

    json_choices = json.loads(json.dumps(choices, default=to_json_value))
    for key, value in choices.items():
        if isinstance(value, BaseModel) and not json_choices[key]:
            del json_choices[key]
    study = (context or controls.get_context()).study
    return FigureRequest(exhibit=name, study=study, choices=json_choices)


def render_request(request: FigureRequest, **chart_options: Any) -> Output:
    output = build_output(controls.get_context().results, request)
    render_output(output, request, **chart_options)
    return output


def render_figure(name: str, context: Context | None = None, /, **choices: Any) -> Output:
    return render_request(make_request(name, context, **choices))


def render_captioned_figure(name: str, /, **choices: Any) -> None:
    render_caption(render_figure(name, **choices).caption)


def render_figure_grid(requests: Iterable[FigureRequest], column_count: int = 2) -> None:
    """Render figures side by side. One without data shows the reason in its column."""
    for request, column in zip(requests, iter_columns(column_count), strict=False):
        with column, open_section():
            render_request(request)


def iter_columns(column_count: int) -> Iterator[DeltaGenerator]:
    while True:
        yield from st.columns(column_count, gap="medium")


def render_image(pixels: np.ndarray, side: int, title: str = "", caption: str = "") -> None:
    with st.container(width=side, gap="xxsmall"):
        if title:
            st.markdown(f"**{escape_markdown(title)}**")
        st.image(_encode_resized(pixels, side), output_format="PNG")
        if caption:
            render_caption(caption)


@st.cache_data(max_entries=2000, show_spinner=False)
def resize_encoded_image(data: bytes, side: int) -> bytes | None:
    """Return a PNG of the image at `side` pixels, or None if `data` cannot be decoded."""
    try:
        return _encode_resized(decode.decode_image(data).pixels, side)
    except decode.UnreadableImageError:
        return None


def render_image_strip(
    encoded_images: Iterable[bytes], side: int = _THUMBNAIL_SIDE, captions: list[str] | None = None
) -> None:
    """Render images in a row as one element, because many elements are slow to send."""
    resized = [resize_encoded_image(bytes(data), side) for data in encoded_images]
    if None in resized:
        st.caption("A stored image is damaged.")
    elif resized:
        st.image([data for data in resized if data], captions, width=side, output_format="PNG")


def _encode_resized(pixels: np.ndarray, side: int) -> bytes:
    return rendering.encode_png(rendering.resize_for_display(pixels, side), 1)
