"""A browser's pins, preset and style. They survive a reload, and all its tabs share them."""

import os
import re
import secrets
from dataclasses import dataclass, field

import streamlit as st

from gengap.dashboard import server
from gengap.dashboard.exporting import presets
from gengap.dashboard.exporting.export_item import get_file_path
from gengap.dashboard.exporting.selection import Pin
from gengap.dashboard.styling.display_style import NO_STYLE, DisplayStyle, load_style
from gengap.dashboard.styling.edited_output import resolve_style

_COOKIE_NAME = "gengap_board"


@dataclass
class PinStore:
    pins: list[Pin] = field(default_factory=list)
    preset: str = presets.DEFAULT_PRESET
    style: DisplayStyle = NO_STYLE

    def save_pin(self, pin: Pin, replaced: Pin | None = None) -> None:
        """Add `pin`. It takes the position of `replaced`, or of a pin with the same file path."""
        path = get_file_path(pin).casefold()
        pins = [
            pin if old == replaced or get_file_path(old).casefold() == path else old
            for old in self.pins
        ]
        self.pins[:] = {get_file_path(each): each for each in [*pins, pin]}.values()


def get_pin_store() -> PinStore:
    return _get_store(_get_token())


def get_page_style() -> DisplayStyle:
    """Return this browser's style, resolved for the study on the page."""
    style, context = get_pin_store().style, st.session_state.get("context")
    return resolve_style(style, context) if context else style


def get_cookie_script() -> str:
    """Return a script that stores the token in a cookie, which a reload sends back."""
    cookie = f"{_COOKIE_NAME}={_get_token()}; path=/; samesite=strict"
    return f'<script>document.cookie = "{cookie}"</script>'


def _get_token() -> str:
    if "store_token" not in st.session_state:
        cookie = str(st.context.cookies.get(_COOKIE_NAME))
        is_valid = re.fullmatch("[0-9a-f]{32}", cookie)
        st.session_state["store_token"] = cookie if is_valid else secrets.token_hex(16)
    return st.session_state["store_token"]


@st.cache_resource(max_entries=1000, show_spinner=False)
def _get_store(token: str) -> PinStore:
    return PinStore(style=load_style(os.environ.get(server.STYLE) or None))
