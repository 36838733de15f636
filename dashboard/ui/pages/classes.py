"""Classes: the confusion matrix of a multiclass model, its saliency, and attacks on it."""

import pandas as pd
import streamlit as st

from gengap.dashboard.figures import classes
from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.registry import filter_equal
from gengap.dashboard.ui import controls, display, sidebar
from gengap.pipeline.store import probes

EXPLANATIONS = {
    "Confusion matrix": "Each row is a true class, and shows how its test images were predicted. "
    "The diagonal is the recall.",
    "Accuracy": "Pooled over the test images of the model's classes, with a 95% Wilson interval.",
    "Saliency": "The size of the class score's gradient at each pixel. Each map has its own scale.",
}
VIEWS = {"matrix": "Confusion matrix", "saliency": "Saliency", "attack": "Attack"}
MAX_EXAMPLE_COUNT, EXAMPLE_SIDE = 6, 168
MAX_SIDE_BY_SIDE_CLASS_COUNT = 9


def render_examples(context: Context, row: pd.Series, class_name: str, view: str) -> None:
    """Render the saliency of correctly classified images, or attacks on one and on noise."""
    # These import torch, which the confusion matrix does not need.
    from gengap.dashboard.ui import attack_display, image_picker, live_inference
    from gengap.pipeline.interpret import heatmaps

    predictor = live_inference.load_predictor(context, row)
    stored = probes.get_lossless_pictures(context.results, context.study)
    images = [
        image_picker.decode_test_image(
            context, class_name, example.position, example.image, bytes(example.picture)
        )
        for example in filter_equal(stored, source=class_name).itertuples()
    ]
    correct = [
        image for image in images if predictor.predict_target(image.decoded).name == class_name
    ]
    if view == "attack":
        other_classes = [name for name in predictor.scorer.classes if name != class_name]
        with control_row:
            target_class = controls.select_one("Target class", other_classes, "to")
        settings = attack_display.AttackSettings(target_class)
        for image in (*correct[:1], attack_display.make_noise_image(predictor, 0)):
            attack = attack_display.run_attack(predictor, image, settings)
            attack_display.render_attack_images(attack, 200)
            st.markdown(display.escape_markdown(attack_display.describe_attack(attack)))
        return
    with st.container(horizontal=True, gap="xsmall"):
        for image in correct[:MAX_EXAMPLE_COUNT]:
            with st.container(width=EXAMPLE_SIDE, gap="xxsmall"):
                pixels = predictor.preprocess(image.decoded)
                saliency = heatmaps.render_saliency(predictor.get_target(class_name), pixels)
                display.render_image(pixels, EXAMPLE_SIDE)
                display.render_image(saliency, EXAMPLE_SIDE)
    display.render_caption(
        "Correctly classified test images, above the saliency of their class."
        if correct
        else "The model classifies none of this class's stored images correctly."
    )


def render_model(context: Context, models: pd.DataFrame) -> None:
    with control_row:
        model = controls.select_model(models)
        row = context.get_model(model)
        condition = controls.select_condition(classes.get_accuracy(context, model)["condition"])
        is_runnable = row["model"] in set(
            context.results.list_runnable_models(context.study)["model"]
        )
        has_pixels = len(probes.get_lossless_pictures(context.results, context.study)) > 0
        view = controls.select_view(VIEWS, "classes") if is_runnable and has_pixels else "matrix"
    answer.render(classes.summarize_model(context, model, condition))
    if view != "matrix":
        with control_row:
            class_name = controls.select_one("Class", row["classes"].tolist(), "class")
        render_examples(context, row, class_name, view)
        return
    is_small = len(row["classes"]) <= MAX_SIDE_BY_SIDE_CLASS_COUNT
    containers = st.columns([5, 4], gap="medium") if is_small else [st.container(), st.container()]
    for name, container in zip(("class_confusion", "class_rates"), containers, strict=True):
        with container:
            display.render_figure(name, model=model, condition=condition)
    display.render_caption(classes.explain_false_positive_rate(context, model, condition))
    if is_runnable:
        for page, label in (("inspect", "Classify an image"), ("fooling", "Attack an image")):
            st.page_link(
                sidebar.get_page_path(page),
                label=label,
                icon=":material/arrow_forward:",
                query_params={"study": context.study}
                | ({"models": row["model"]} if page == "inspect" else {}),
            )


context = controls.get_context()
answer = display.render_title("Which class or generator is an image from?", EXPLANATIONS)
if len(models := classes.list_multiclass_models(context)):
    control_row = controls.make_control_row()
    render_model(context, models)
elif context.results.list_models()["classes"].notna().any():
    answer.render("This study has no multiclass model. These studies have one:")
    sidebar.render_study_links(context, "classes")
else:
    answer.render("This study has no multiclass model. `gengap run attribution` trains one.")
