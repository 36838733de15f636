"""What every page shares: the study selector, and the status of a running demo."""

import streamlit as st

from gengap.dashboard import server
from gengap.dashboard.figures.context import Context
from gengap.dashboard.ui import controls, url_state
from gengap.pipeline.config.study import BUILT_IN_STUDIES
from gengap.pipeline.store import availability
from gengap.pipeline.store.database import NoResultsError
from gengap.pipeline.store.results import Results

_FEATURED_STUDIES = ("benchmark", "wild")  # in order of preference
_DEMO_STUDY = "demo"


def get_default_study(results: Results) -> str:
    """Return the newest study. The demo and shipped studies never displace a featured one."""
    names = results.list_studies()["study"].tolist()
    featured = next((name for name in _FEATURED_STUDIES if name in names), None)
    if featured is None:
        return names[0]
    shipped = availability.list_shared_studies(results) & BUILT_IN_STUDIES.keys()
    skipped = {_DEMO_STUDY, *shipped} - {featured}
    return next(name for name in names if name not in skipped)


def select_study(results: Results) -> Context:
    """Render the study selector in the sidebar."""
    names = results.list_studies()["study"]
    if names.empty:
        raise NoResultsError("The database holds no study yet. `gengap demo` adds one.")
    with st.sidebar:
        name = controls.select_one(
            "Study", names, "study", get_default_study(results), width="stretch"
        )
    url_state.persist_values(study=name)  # a run that finishes later must not replace it
    return Context(results, name)


def render_demo_status(*, is_database_empty: bool) -> None:
    """Show the progress of the run that `gengap demo` started."""
    if server.demo and (server.demo.poll() is None or server.demo.returncode):
        _poll_demo(is_database_empty)


@st.fragment(run_every=3)
def _poll_demo(is_database_empty: bool) -> None:
    assert server.demo
    if server.demo.poll() is None:
        st.caption(":material/hourglass_top: The demo study is running, for a minute or two.")
    elif server.demo.returncode:
        st.warning("The demo study failed. The terminal says why.")
    elif is_database_empty or st.button("The demo study has finished. Open it", type="primary"):
        url_state.select_values(study=_DEMO_STUDY)
        st.rerun()
