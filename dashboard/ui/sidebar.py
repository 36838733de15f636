"""The pages, and the menu that links to them."""

from collections.abc import Callable

import streamlit as st
from streamlit.navigation.page import Page

from gengap.dashboard.figures.context import Context
from gengap.dashboard.ui import display
from gengap.pipeline.store import availability

# Menu heading: {page module: icon}
PAGE_GROUPS = {
    "Results": {
        "overview": "home",
        "generalisation": "grid_on",
        "compare": "leaderboard",
        "explore": "pivot_table_chart",
        "classes": "category",
    },
    "Deployment": {"thresholds": "tune", "robustness": "compress", "fooling": "masks"},
    "Interpretation": {
        "spectra": "graphic_eq",
        "inspect": "search",
        "hidden_channel": "visibility_off",
    },
    "Study": {"data": "photo_library", "training": "trending_down", "report": "description"},
}
# On a phone the sidebar covers the page, and Streamlit closes it only after its own menu's links.
_CLOSE_ON_CLICK_SCRIPT = """<script>document.onclick = event => {
    if (innerWidth <= 768 && event.target.closest(".st-key-menu a"))
        document.querySelector("[data-testid=stSidebarCollapseButton] button").click()
}</script>"""
_ICONS = {name: icon for pages in PAGE_GROUPS.values() for name, icon in pages.items()}


def get_page_path(name: str) -> str:
    return f"ui/pages/{name}.py"


def create_pages() -> dict[str, Page]:
    return {
        name: st.Page(
            get_page_path(name),
            title=name.replace("_", " ").capitalize(),
            icon=f":material/{icon}:",
        )
        for name, icon in _ICONS.items()
    }


def list_empty_pages(context: Context) -> set[str]:
    """Return the pages for which the study has no results."""
    available = availability.get_available_results(context.results, context.study)
    has_runnable_model = len(context.results.list_runnable_models(context.study)) > 0
    has_results = {
        "generalisation": available["cells"],
        "compare": available["cells"],
        "classes": available["classes"],
        "thresholds": available["scores"],
        "robustness": available["cells"] and len(context.conditions) > 1,
        "fooling": available["attacks"] or has_runnable_model,
        "spectra": available["spectra"],
        "hidden_channel": available["channels"],
        "training": available["epochs"],
        "explore": available["cells"],
    }
    return {name for name in has_results if not has_results[name]}


def render_study_links(
    context: Context, page: str, include: Callable[[Context], bool] = lambda _: True
) -> None:
    """Link to `page` in each other study that has results for it and passes `include`."""
    with st.container(horizontal=True):
        for study in context.results.list_studies()["study"]:
            other = Context(context.results, study)
            is_filled = page == "overview" or page not in list_empty_pages(other)
            if is_filled and study != context.study and include(other):
                st.page_link(
                    get_page_path(page),
                    label=display.escape_markdown(study),
                    icon=":material/arrow_forward:",
                    query_params={"study": study},
                )


def render_menu(pages: dict[str, Page], context: Context | None) -> None:
    """Render our own menu, because Streamlit's would leave the study out of its links."""
    empty_pages = list_empty_pages(context) if context else pages.keys() - {"inspect"}
    with st.sidebar.container(key="menu", gap="xsmall"):
        for heading, names in PAGE_GROUPS.items():
            st.caption(heading)
            for name in names:
                st.page_link(
                    pages[name],
                    label=f"*{pages[name].title}*" if name in empty_pages else None,
                    query_params={"study": context.study} if context else None,
                    width="stretch",
                )
    st.sidebar.html(_CLOSE_ON_CLICK_SCRIPT, unsafe_allow_javascript=True)
