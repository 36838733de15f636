"""Hidden channel: whether a CycleGAN hides the source photo in the map that it generates."""

import streamlit as st

from gengap.dashboard.figures import hidden_channel
from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.registry import filter_equal, require_rows
from gengap.dashboard.ui import controls, display, sidebar
from gengap.pipeline.store import probes

EXPLANATIONS = {
    "The hidden channel": "A CycleGAN turns a photo into a map, and is trained to rebuild the "
    "photo from that map. Chu et al. 2017 found that it hides the photo's detail in a faint, "
    "high-frequency signal, which slight noise or JPEG destroys.",
    "Errors and changes": "Mean absolute differences of pixel values from 0 to 1. Faint noise is "
    "white noise of 3/255. A model that hides nothing in the map's colours barely reacts to it.",
    "Bundled photos": "The CycleGAN runs on their centre. It may have trained on parts of them, or "
    "on nothing like them.",
}
VIEWS = {
    "reconstruction": "Reconstruction",
    "signal": "The signal",
    "findings": "Findings",
    "detection": "Detection",
    "training": "Training",
}
DEDICATED_STUDY = "hidden-channel"

selected = controls.get_context()
answer = display.render_title("Does a CycleGAN hide the photo in its map?", EXPLANATIONS)
channels = require_rows(probes.list_channels(selected.results), hidden_channel.NO_CYCLEGAN_MESSAGE)
studies = channels["study"].tolist()
study = next(name for name in (selected.study, DEDICATED_STUDY, studies[-1]) if name in studies)
context = Context(selected.results, study)
source_keys = filter_equal(channels, study=study).set_index("source")["source_key"]

control_row = controls.make_control_row()
with control_row:
    view = controls.select_view(VIEWS, "channel")
    source = source_keys.index[0]
    if len(source_keys) > 1:
        source = controls.select_one("CycleGAN", source_keys.index, "cyclegan")
summarize = (
    hidden_channel.summarize_findings if view == "findings" else hidden_channel.summarize_cyclegan
)
origin = f"from the study {study}: {selected.study} has no CycleGAN"
answer.render(summarize(context, source), [origin] if study != selected.study else [])

if view in ("reconstruction", "signal"):
    from gengap.dashboard.ui import channel_display  # imports torch

    with display.open_section():
        example = channel_display.select_example(context, int(source_keys[source]), control_row)
        if view == "signal":
            channel_display.render_hidden_signal(example)
        else:
            image_column, chart_column = st.columns([38, 62], gap="small")
            with image_column:
                channel_display.render_reconstruction(example, chart_column)
            with chart_column:
                display.render_figure("amplitude", context)
elif view == "findings":
    display.render_figure("claims", context, source=source)
    display.render_figure_grid(
        display.make_request(name, context)
        for name in ("amplitude", "correlation", "compression", "steering")
    )
elif view == "detection":
    with display.open_section():
        display.render_caption(display.render_figure("detected", context).caption)
    display.render_caption(display.render_figure("cyclegans", context).caption)
else:
    requests = (
        display.make_request("cycle_training", context, loss=loss)
        for loss in hidden_channel.LOSS_TITLES
    )
    display.render_figure_grid(requests, 3)

linked_study = DEDICATED_STUDY if DEDICATED_STUDY in studies else study
if linked_study != selected.study:
    control_row.page_link(
        sidebar.get_page_path("hidden_channel"),
        label=display.escape_markdown(f"Open the study {linked_study}"),
        icon=":material/arrow_forward:",
        query_params={"study": linked_study},
    )
if DEDICATED_STUDY not in studies:
    display.render_caption("`gengap run hidden-channel` trains three CycleGANs on real maps.")
