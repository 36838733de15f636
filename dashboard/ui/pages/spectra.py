"""Spectra: mean real against mean fake, then chosen sources and a spectral model's weights."""

import math

import streamlit as st

from gengap.dashboard.charts.cell_charts import MAX_LINE_COUNT
from gengap.dashboard.figures import spectra
from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.filters import Filters
from gengap.dashboard.ui import controls, display, filter_bar, sidebar
from gengap.pipeline.store.spectra import get_ring_spectra, get_ring_weights

EXPLANATIONS = {
    "Spectrum": "The log magnitude of an image's Fourier transform, averaged over rings of equal "
    "spatial frequency. Coarse structure is on the left and the finest detail on the right.",
    "Trace": "The largest difference between a generator's mean spectrum and that of its real "
    "images. Traces of opposite sign cancel in the mean of all fakes, so check single sources too.",
    "2-D spectra": "Bright spots and dark lines that the real images lack come from the generator, "
    "usually from its upsampling.",
    "Weights": "What a linear model on the spectrum has learnt, averaged over seeds.",
}
VIEWS = {"mean": "Real and fake", "sources": "By source", "planes": "2-D", "weights": "Weights"}


def select_sources(context: Context, condition: str, filters: Filters) -> list[str]:
    with st.popover("Sources", icon=":material/checklist:", key="spectrum-sources"):
        sources = controls.select_many(
            f"Up to {MAX_LINE_COUNT} sources",
            spectra.list_sources(context, filters),
            "spectra_of",
            placeholder="Those with the largest traces",
            width=360,
        )
    return sources[:MAX_LINE_COUNT] or spectra.list_default_sources(context, condition, filters)


def render_descriptions(context: Context, sources: list[str]) -> None:
    descriptions = context.sources.set_index("source")["description"][sources].dropna()
    lines = [
        f"**{display.escape_markdown(source)}** {display.escape_markdown(description)}"
        for source, description in descriptions[descriptions != ""].items()
    ]
    if lines:
        st.caption("  \n".join(lines))


def render_results(context: Context, answer: display.AnswerSlot, conditions: set[str]) -> None:
    weights = get_ring_weights(context.results, context.study)
    views = {key: label for key, label in VIEWS.items() if key != "weights" or len(weights)}
    with controls.make_control_row():
        view = controls.select_view(views, "spectra")
        condition = controls.select_condition(conditions)
        filters = filter_bar.render_filter_bar(
            context, operating_point=False, detectors=False, exposure=False
        )
        if view == "weights":
            model = controls.select_training_set(weights).iloc[0]
        elif view != "mean":
            sources = select_sources(context, condition, filters)
    answer.render(*spectra.summarize_spectra(context, condition, filters))
    if view == "weights":
        display.render_figure("ring_weights", **model[["detector", "trained_on"]])
    elif view == "mean":
        display.render_figure_grid(
            display.make_request(name, condition=condition, filters=filters)
            for name in ("class_spectra", "class_difference")
        )
    elif view == "sources":
        display.render_figure_grid(
            display.make_request(name, condition=condition, sources=sources, filters=filters)
            for name in ("ring_spectra", "ring_differences")
        )
        render_descriptions(context, sources)
    else:
        for part in range(1, math.ceil(len(sources) / spectra.GRID_COLUMN_COUNT) + 1):
            display.render_figure("mean_spectra", condition=condition, part=part, sources=sources)
        render_descriptions(context, sources)


context = controls.get_context()
answer = display.render_title("What trace do generators leave in the spectrum?", EXPLANATIONS)
if conditions := set(get_ring_spectra(context.results, context.study)["condition"]):
    render_results(context, answer, conditions)
else:
    answer.render(spectra.NO_IMAGES)
    sidebar.render_study_links(context, "spectra")
