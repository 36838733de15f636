"""Training: the curves of several runs in one plot, then one run in detail."""

import streamlit as st

from gengap.dashboard.charts.cell_charts import MAX_LINE_COUNT
from gengap.dashboard.charts.training_charts import CURVE_TITLES, SPLIT_LABELS
from gengap.dashboard.figures import training
from gengap.dashboard.figures.context import Context, get_model_key
from gengap.dashboard.figures.filters import Filters
from gengap.dashboard.figures.registry import filter_equal
from gengap.dashboard.ui import controls, display, sidebar, url_state

EXPLANATIONS = {
    "Run": "A detector with one training set. Its line is the mean, and its band the range, of the "
    "seeds that reached each epoch.",
    "Training and validation": "gengap measures training metrics while the weights change, and "
    "validation metrics after each epoch, on the training generators only. An imported log keeps "
    "its own definitions.",
    "Test": "From a score file with an epoch column: pooled over all test images, at threshold "
    "0.5, with a class-balanced loss.",
    "Your own runs": "`gengap import LOG --into STUDY --curves-for MODEL` stores a training log in "
    "CSV, JSON or JSON Lines.",
}
VIEWS = {"runs": "Compare runs", "run": "One run"}
ALL_SPLITS = "all"


def select_runs(context: Context) -> list[training.Run]:
    runs = {"/".join(run): run for run in training.list_runs(context)}
    selected: list[str] = []
    if len(runs) > 1:
        with st.popover("Runs", icon=":material/checklist:", key="training-runs"):
            selected = controls.select_many(
                f"Up to {MAX_LINE_COUNT} of {len(runs)} runs",
                {key: training.format_run_label(context, run) for key, run in runs.items()},
                "runs",
                placeholder="Those with several epochs",
                width=420,
            )
    filters = Filters(detectors=url_state.get_requested_values("detectors"))
    selected_runs = [runs[key] for key in selected[:MAX_LINE_COUNT]]
    return selected_runs or training.list_default_runs(context, filters)


def select_splits(splits: list[str]) -> list[str]:
    if len(splits) < 2:
        return splits
    options = {split: SPLIT_LABELS[split] for split in splits} | {ALL_SPLITS: "All splits"}
    split = controls.select_one("Split", options, "split")
    return splits if split == ALL_SPLITS else [split]


def select_metrics(metrics: list[str]) -> list[str]:
    """Return the first of `metrics`, and the user's choice among the others."""
    if len(metrics) < 3:
        return metrics
    options = {metric: CURVE_TITLES[metric] for metric in metrics[1:]}
    return [metrics[0], controls.select_one("Second chart", options, "curve")]


def render_results(context: Context, answer: display.AnswerSlot) -> None:
    with controls.make_control_row():
        # A link that names a detector, and no view, opens that detector's run.
        if "detector" in st.query_params and "training" not in st.query_params:
            url_state.persist_values(training="run")
        view = controls.select_view(VIEWS, "training")
        if view == "runs":
            runs = select_runs(context)
            epochs = training.get_epochs(context, runs)
            splits = select_splits(training.list_splits(epochs))
            epochs = epochs[epochs["split"].isin(splits)]
        else:
            epochs = training.get_epochs(context)
            epochs = controls.select_training_set(epochs, epochs.loc[epochs["epoch"].idxmax()])
            runs, splits = [get_model_key(epochs.iloc[0])[:2]], []
        metrics = select_metrics(training.list_metrics(epochs))
    answer.render(*training.summarize_runs(context, runs, splits))
    if view == "runs":
        display.render_figure_grid(
            display.make_request("training_runs", field=metric, runs=runs, splits=splits)
            for metric in metrics
        )
        return
    [(detector, trained_on)] = runs
    display.render_figure_grid(
        display.make_request(
            "training_curve", detector=detector, trained_on=trained_on, field=metric
        )
        for metric in metrics
    )
    model = filter_equal(context.models, detector=detector, trained_on=trained_on).iloc[0]
    if model["method"] != "imported":
        reliability_column, settings_column = st.columns(2, gap="medium")
        with reliability_column, display.open_section():
            display.render_figure("reliability", model=get_model_key(model))
        with settings_column:
            seconds = model["train_seconds"]
            duration = f" Training took {seconds:.1f} s." if seconds > 0 else ""
            st.markdown("**Settings**")
            display.render_caption(training.describe_input(model) + duration)
            st.json(model["options"])


context = controls.get_context()
answer = display.render_title("How did training go?", EXPLANATIONS)
if training.list_runs(context):
    render_results(context, answer)
else:
    answer.render("This study has no training curves.")
    st.caption("Store a training log with `gengap import LOG --into STUDY --curves-for MODEL`.")
    sidebar.render_study_links(context, "training")
