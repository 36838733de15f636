"""Robustness: each detector's pooled rates against the severity of a condition."""

import streamlit as st

from gengap.dashboard.figures import robustness
from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.filters import Filters
from gengap.dashboard.ui import controls, display, filter_bar, sidebar
from gengap.pipeline.store.rates import to_name_list
from gengap.pipeline.store.robustness import MIN_FPR_RISE, MIN_TPR_DROP

EXPLANATIONS = {
    "Conditions": "Each is applied to real and fake test images alike, from mild to harsh. The "
    "models and their thresholds do not change.",
    "TPR and FPR": "The shares of fakes and of real images that are flagged, pooled over images "
    "and averaged over seeds. If the AUC holds while they change, another threshold can help.",
    "Seen and unseen": "Whether a generator was in training. Seen generators show the effect of "
    "the condition alone.",
    "Worst case": "The condition under which a detector's balanced accuracy is lowest.",
    "Degrades at": "The mildest condition under which the pooled TPR falls by "
    f"{100 * MIN_TPR_DROP:g} points or the pooled FPR rises by {100 * MIN_FPR_RISE:g}, "
    "beyond its 95% interval.",
    "Trained on": "By default a detector is represented by its models with the most training "
    "generators.",
}
VIEWS = {"detectors": "TPR and FPR", "auc": "AUC", "sources": "By source"}
EXPOSURES = {"seen": "Seen", "unseen": "Unseen"}
WIDEST_SETS = "(widest)"


def select_exposure(context: Context, filters: Filters) -> Filters:
    exposures = {name: EXPOSURES[name] for name in robustness.list_exposures(context, filters)}
    if len(exposures) < 2:
        return filters
    exposure = controls.select_one("Generators", exposures, "exposure")
    return filters.model_copy(update={"exposure": exposure})


def select_trained_on(context: Context) -> str | None:
    if context.models["trained_on"].nunique() < 2:
        return None
    options = {WIDEST_SETS: "Most generators", **context.training_set_labels}
    trained_on = controls.select_one("Trained on", options, "trained_on", width=160)
    return None if trained_on == WIDEST_SETS else trained_on


def render_results(context: Context, answer: display.AnswerSlot) -> None:
    families = robustness.list_families(context)
    with controls.make_control_row():
        view = controls.select_view(VIEWS, "lines")
        family = next(iter(families))
        if len(families) > 1:
            family = controls.select_one("Conditions", families, "conditions_of", width=185)
        filters = filter_bar.render_filter_bar(context, detectors=view != "sources", exposure=False)
        if view == "sources":
            widest = context.models["saw"].map(lambda saw: len(to_name_list(saw))).idxmax()
            model = controls.select_training_set(context.models, context.models.loc[widest]).iloc[0]
            trained_on = model["trained_on"]
            answer_filters = filters.model_copy(update={"detectors": [model["detector"]]})
        else:
            answer_filters = filters = select_exposure(context, filters)
            trained_on = select_trained_on(context)
    answer.render(*robustness.summarize_robustness(context, family, trained_on, answer_filters))
    choices = {"family": family, "filters": filters}
    if trained_on:
        choices["trained_on"] = trained_on
    if view == "sources":
        choices["detector"] = model["detector"]
        display.render_figure_grid(
            [
                *(display.make_request("worn_flags", **choices, rate=r) for r in ("tpr", "fpr")),
                display.make_request("worn_auc", **choices),
            ]
        )
        return
    display.render_figure_grid(
        display.make_request("robustness_by_detector", **choices, metric=metric)
        for metric in (("auc", "balanced_accuracy") if view == "auc" else ("tpr", "fpr"))
    )
    with display.open_section("Where does each detector degrade?"):
        display.render_captioned_figure("degradation", **choices)


context = controls.get_context()
answer = display.render_title("Which detector survives compression and other edits?", EXPLANATIONS)
if len(context.conditions) > 1 and len(context.models):
    render_results(context, answer)
else:
    answer.render("This study has no results on altered images.")
    st.caption(
        'Add a condition such as "jpeg:75" to its file and repeat `gengap run`, or import scores '
        "with a `condition` column."
    )
    sidebar.render_study_links(context, "robustness")
