"""Loads models and caches their results. It imports torch, so pages import it only when needed."""

from collections.abc import Callable, Hashable

import pandas as pd
import streamlit as st

from gengap.dashboard import server
from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.registry import NoDataError
from gengap.pipeline.common.errors import GengapError
from gengap.pipeline.inference.predictor import Predictor

_MAX_CACHED_RESULT_COUNT = 64  # in each browser session


def load_predictor(context: Context | None, row: pd.Series | None) -> Predictor:
    """Load the stored model in `row`, or the default pretrained detector if `row` is None."""
    try:
        if context is None or row is None:
            return _load_cached(None, None, None)
        return _load_cached(row["model"], str(context.results.path), context.results.signature)
    except GengapError as error:  # such as a backbone that cannot be downloaded
        raise NoDataError(str(error)) from error


@st.cache_resource(max_entries=8, show_spinner="Loading the model")
def _load_cached(name: str | None, db: str | None, database_signature: object) -> Predictor:
    return Predictor.load(name, db=db, trust=server.get_trusted_detectors())


def get_or_compute[Value](key: tuple[Hashable, ...], compute: Callable[[], Value]) -> Value:
    """Cache a result in this browser's session only, because it may show an upload."""
    cached = st.session_state.setdefault("inference_results", {})
    context = st.session_state.get("context")
    key = (context and context.results.signature, *key)
    if key not in cached:
        cached[key] = compute()
        for old_key in list(cached)[:-_MAX_CACHED_RESULT_COUNT]:
            del cached[old_key]
    return cached[key]
