"""Overview: the leaderboard, where each detector does worst, and what the study is."""

import json

import streamlit as st

from gengap.dashboard.figures import overview
from gengap.dashboard.figures.context import Context
from gengap.dashboard.ui import controls, display, filter_bar, sidebar
from gengap.pipeline.store import queries

EXPLANATIONS = {
    "AUC": "The probability that a fake scores higher than a real image: 1 is perfect, 0.5 is "
    "chance.",
    "TPR and FPR": "The shares of fakes and of real images that are flagged. TPR at a fixed FPR is "
    "read off the test ROC curve; choose a target FPR in the threshold menu to change it.",
    "Seen and unseen": "Whether a generator was in the model's training set. In a leave-one-out "
    "study, each unseen generator and each unseen real source is scored by the model that held it "
    "out.",
    "Conditions": "Recompressed images are shrunk to 768 pixels and saved as JPEG 60. "
    "Format-matched images are saved alike in both classes, so the format cannot reveal the label.",
    "Pooled": "Every test image counts equally. Detectors are ranked on the images that all of "
    "them scored, and seeds are averaged.",
}
VIEWS = {"leaderboard": "Leaderboard", "table": "Table", "study": "About the study"}
MAX_EXAMPLE_SOURCE_COUNT = 12


def render_study_description(context: Context) -> None:
    study = context.results.get_study(context.study)
    st.subheader(display.escape_markdown(study["title"]), anchor=False)
    if study["notes"]:
        st.markdown(display.escape_markdown(study["notes"]))
    examples = queries.get_example_pictures(context.results, context.study, 5)
    descriptions = context.sources.set_index("source")["description"]
    by_source = list(examples.groupby("source", sort=False)["picture"])[:MAX_EXAMPLE_SOURCE_COUNT]
    for (source, thumbnails), column in zip(by_source, display.iter_columns(2), strict=False):
        with column.container(gap=None):
            name, description = map(display.escape_markdown, (source, descriptions[source]))
            st.caption(f"**{name}** {description}")
            display.render_image_strip(thumbnails, 64)
    display.render_figure("studies")
    with st.expander("How this study was made"):
        for run in context.results.list_runs(context.study).itertuples():
            duration = f", in {run.seconds:.0f} s" if run.seconds > 0 else ""
            device = f" on {run.device}{duration}" if isinstance(run.device, str) else ""
            st.text(f"gengap {run.command}, finished {run.finished_utc} UTC{device}")
            settings = {"versions": json.loads(run.versions), **json.loads(run.settings)}
            st.json(settings, expanded=False)


context = controls.get_context()
answer = display.render_title("Which detector works best on new generators?", EXPLANATIONS)
with controls.make_control_row():
    condition = controls.select_condition()
    filters = filter_bar.render_filter_bar(context)
    view = controls.select_view(VIEWS, "overview")
answer.render(*overview.summarize_leader(context, condition, filters))
choices = {"condition": condition, "filters": filters}

if context.models["classes"].notna().any():
    st.page_link(
        sidebar.get_page_path("classes"),
        label="This study has a multiclass model",
        icon=":material/arrow_forward:",
    )
if view == "study":
    render_study_description(context)
elif view == "table":
    with display.open_section():
        display.render_captioned_figure("leaderboard_table", **choices)
elif context.cells["auc"].notna().any():
    display.render_figure_grid(
        display.make_request("leaderboard", **choices, metric=metric)
        for metric in ("auc", "tpr_at_fpr")
    )
    with display.open_section():
        display.render_figure("families", **choices)
    with display.open_section("Where does each detector do worst?"):
        display.render_figure("worst_sources", **choices)
else:
    with display.open_section():
        display.render_figure("leaderboard_table", **choices)
if len(context.results.list_studies()) > 1:
    st.header("Other studies", anchor=False)
    sidebar.render_study_links(context, "overview")
