"""Data: shortcuts and class balance, then the sources, duplicates, findings and test images."""

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from gengap.dashboard.figures import data
from gengap.dashboard.figures.context import Context
from gengap.dashboard.ui import controls, display, image_gallery, url_state
from gengap.pipeline.store import duplicates, queries

EXPLANATIONS = {
    "Shortcut": "A property of the files, such as their format, that separates real from fake: a "
    "significant AUC above 0.6. A detector can learn it in place of the generator's trace. Bytes "
    "per pixel depend on the content too, so they are only reported.",
    "Format-matched": "Both classes are saved and cropped alike, to remove the shortcuts.",
    "Duplicates": "A training image that duplicates a validation or test image is excluded, unless "
    "the study sets deduplicate = false.",
    "Class balance": "gengap's training weights both classes equally, whatever their sizes.",
}
ALL_SOURCES, ALL_RELATIONS = "All sources", "all"
# URL value: (label, whether the images are misclassified)
VERDICTS = {"All": ("All", None), "Mistakes": ("Errors", True), "Right": ("Correct", False)}
IMAGE_LIST_KEYS = {"verdicts", "at_page", "gallery", "scores"}


def list_views(context: Context) -> dict[str, str]:
    findings = queries.get_audit_findings(context.results, context.study)
    pair_count = len(duplicates.list_duplicate_pairs(context.results, context.study))
    views = {"summary": "Summary"}
    if pair_count or findings["kind"].str.contains("duplicates").any():
        views["duplicates"] = f"Duplicates ({pair_count:,})" if pair_count else "Duplicates"
    if len(findings):
        views["findings"] = f"Findings ({len(findings):,})"
    if context.results.list_scored_sources(context.study)["has_scores"].any():
        views["images"] = "Test images"
    return views


def render_summary(context: Context) -> None:
    findings = queries.get_audit_findings(context.results, context.study)
    names = ["shortcuts", "balance"] if findings["auc"].notna().any() else ["balance"]
    display.render_figure_grid(map(display.make_request, names), len(names))
    if note := data.describe_matching(context):
        with display.open_section("What was done about the shortcuts?"):
            st.markdown(display.escape_markdown(note))
            display.render_figure("matching_effect")
    with display.open_section("Sources"):
        display.render_figure("sources")


def render_duplicates(context: Context, control_row: DeltaGenerator) -> None:
    pairs = duplicates.list_duplicate_pairs(context.results, context.study)
    if pairs.empty:
        findings = queries.get_audit_findings(context.results, context.study)
        for message in findings["message"][findings["kind"].str.contains("duplicates")]:
            st.markdown(display.escape_markdown(message))
        st.caption("This study was stored without the list. Repeat `gengap run` to add it.")
        return
    counts = pairs["relation"].value_counts(sort=False)
    options = {name: f"{name.capitalize()} ({count:,})" for name, count in counts.items()}
    relation = ALL_RELATIONS
    if len(options) > 1:
        with control_row:
            relation = controls.select_one("Pairs", {ALL_RELATIONS: "All", **options}, "pairs")
    choices = {} if relation == ALL_RELATIONS else {"relation": relation}
    display.render_captioned_figure("duplicates", **choices)


def render_findings(context: Context) -> None:
    display.render_figure("audit")
    if context.sources["n_unreadable"].any():
        with display.open_section("Unreadable files"):
            display.render_figure("unreadable")


def render_images(context: Context, control_row: DeltaGenerator) -> None:
    with control_row:
        model, condition = controls.select_scored_model()
    sources = context.sources["source"].tolist()
    with st.container(horizontal=True, gap="medium"):
        source = controls.select_one("Source", [ALL_SOURCES, *sources], "gallery")
        labels = {key: label for key, (label, _) in VERDICTS.items()}
        verdict = controls.select_one("Show", labels, "verdicts", widget=st.radio, horizontal=True)
        probabilities = controls.select_number(
            "Probability of fake", "scores", (0.0, 1.0), (0.0, 1.0, 0.01), width=260
        )
    image_gallery.render_image_list(
        model=model,
        condition=condition,
        sources=sources if source == ALL_SOURCES else [source],
        mistakes=VERDICTS[verdict][1],
        between=probabilities,
    )


context = controls.get_context()
answer = display.render_title("Can this data be trusted?", EXPLANATIONS)
answer.render(data.summarize_audit(context), data.list_audit_badges(context))
# A link that selects images, and no view, opens the list of images.
if "data" not in st.query_params and not IMAGE_LIST_KEYS.isdisjoint(st.query_params):
    url_state.persist_values(data="images")
with (control_row := controls.make_control_row()):
    view = controls.select_view(list_views(context), "data")
if view == "summary":
    render_summary(context)
elif view == "duplicates":
    render_duplicates(context, control_row)
elif view == "findings":
    render_findings(context)
else:
    render_images(context, control_row)
