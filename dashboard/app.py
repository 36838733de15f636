"""The dashboard's entry: `streamlit run dashboard/app.py`, or `gengap dashboard`."""

from pathlib import Path

import streamlit as st

from gengap.dashboard.ui import display, page_header, pin_store, sidebar, url_state
from gengap.dashboard.ui.database_session import AutoClosingResults, DatabaseReplacedError
from gengap.pipeline.common import paths
from gengap.pipeline.common.errors import GengapError
from gengap.pipeline.store.database import NoResultsError

# An inline SVG: the browser would fetch a named icon from the internet.
ICON = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 2 2">'
    '<path d="M0 0h2v2H0z" fill="#2166AC"/>'
    '<path d="M1 0h1v1H1z" fill="#B2182B"/><path d="M0 1h1v1H0z" fill="#EF8A62"/></svg>'
)

st.set_page_config("gengap", ICON, "wide", 210)
css = (Path(__file__).parent / "ui/style.css").read_text(encoding="utf-8")
st.html(f"<style>{css}</style>")
pages = sidebar.create_pages()
page = st.navigation(list(pages.values()), position="hidden")
url_state.read_url(page.title)
st.session_state["exports"] = 0
notice = st.empty()
try:
    with AutoClosingResults(paths.get_database_path()) as results:
        context, empty_reason = None, ""
        try:
            context = page_header.select_study(results)
        except NoResultsError as error:
            empty_reason = str(error)
        st.session_state["context"] = context
        sidebar.render_menu(pages, context)
        st.sidebar.html(pin_store.get_cookie_script(), unsafe_allow_javascript=True)
        with st.container():
            page_header.render_demo_status(is_database_empty=context is None)
        if context or page.title == "Inspect":
            with display.open_section():
                page.run()
        else:
            st.title("No results yet")
            st.info(display.escape_markdown(empty_reason))
            st.page_link(pages["inspect"], label="Judge an image")
except DatabaseReplacedError:
    st.rerun()
except GengapError as error:
    st.error(display.escape_markdown(error))
if unavailable := url_state.describe_unavailable_values():
    notice.warning(display.escape_markdown(unavailable))
url_state.write_url()
