"""Inspect: one image, a model's verdict on it, and the evidence for that verdict."""

import pandas as pd
import streamlit as st

from gengap.dashboard.figures import inspection
from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.registry import NoDataError, filter_equal
from gengap.dashboard.ui import (
    controls,
    display,
    image_picker,
    live_inference,
    output_display,
    verdict_display,
)
from gengap.dashboard.ui.image_picker import ImageLocation
from gengap.dashboard.ui.verdict_display import InspectedImage
from gengap.pipeline.inference.predictor import DEFAULT_MODEL
from gengap.pipeline.store import probes

EXPLANATIONS = {
    "Verdict": "An image is flagged if its score reaches the model's threshold. Not flagged does "
    "not mean real: models miss many fakes, above all from generators that they have not seen.",
    "Confidence": "The share of the predicted class among test images with such a score, with the "
    "classes weighted equally. It is omitted for an image that is unlike the test images.",
    "Outside this model's domain": "The image's content is unlike the training images, so there is "
    "no verdict. Only models with a frozen backbone can tell.",
    "Grad-CAM": "The regions that raise the score of a class. A large image is scored on crops, "
    "and the area between them stays dark.",
    "Sample photos": "They come with scikit-image. The demo study trains on patches of them.",
    "Mean saliency": "Bright is where a small change affects the score most. Over frequencies, "
    "coarse shapes are in the centre and fine detail is at the edges.",
}
ORIGINS = {
    "upload": "My own images",
    "sample": "A sample photo",
    "example": "A stored example",
    "mistake": "A stored mistake",
    "test": "Any test image",
}
PREDICTED_CLASS = "The verdict"


def select_origin(context: Context | None) -> str:
    origins, default = ["upload", "sample"], "upload"
    if context:
        is_runnable = len(context.results.list_runnable_models(context.study)) > 0
        if image_picker.has_stored_examples(context):
            origins += ["example", "mistake"]
            default = "example"
        elif not is_runnable and len(list_scored_models(context)):
            default = "test"
        origins.append("test")
    return controls.select_one("Look at", {key: ORIGINS[key] for key in origins}, "origin", default)


def list_scored_models(context: Context) -> pd.DataFrame:
    scored = context.results.list_scored_sources(context.study).query("has_scores")
    scored = filter_equal(scored, condition=context.conditions[0]) if len(scored) else scored
    return context.models[context.models["model"].isin(scored["model"])]


def select_models(context: Context | None, origin: str) -> list[pd.Series | None]:
    """Return the selected models' rows, with None for the default pretrained detector."""
    if context is None:
        return [None]
    runnable = context.results.list_runnable_models(context.study)
    names = runnable["model"].tolist()
    # A study's model knows only images like its own, so others go to the pretrained detector.
    default = [DEFAULT_MODEL]
    if origin not in ("upload", "sample"):
        scored_names = list_scored_models(context)["model"].tolist()
        first_models = runnable.drop_duplicates("detector")["model"].tolist()
        default = first_models[-1:] or scored_names[:1] or default
        names += scored_names
    selected = controls.select_many("Models", [DEFAULT_MODEL, *names], "models", default, width=350)
    return [
        None if name == DEFAULT_MODEL else context.results.get_model(name)
        for name in selected or default
    ]


def select_location(context: Context, row: pd.Series | None) -> ImageLocation:
    """Select a source and an image number; by default, the model's first test fake."""
    positions = pd.Series()
    if row is not None:
        scores = verdict_display.get_performance(context, row).scores
        fakes_first = scores.sort_values("is_real", kind="stable")
        positions = fakes_first.groupby("source", sort=False)["position"].first()
    default = next(iter(positions.index), None)
    source = controls.select_one("Source", context.sources["source"], "source", default)
    limits = (0, 2**31 - 1, 1)
    position = controls.select_number(
        "Image number", "image", int(positions.get(source, 0)), limits, st.number_input, width=130
    )
    return ImageLocation(source, position)


def inspect_test_image(
    context: Context, rows: list[pd.Series | None], location: ImageLocation
) -> list[InspectedImage]:
    """Run each model on the image. Without pixels or weights, use the model's stored score."""
    name, image = image_picker.load_test_image(context, location)
    runnable = set(context.results.list_runnable_models(context.study)["model"])
    results = []
    for row in rows:
        if image and (row is None or row["model"] in runnable):
            predictor = live_inference.load_predictor(context, row)
            results.append(verdict_display.inspect_image(predictor, image))
        elif row is not None:
            results.append(
                verdict_display.inspect_stored_score(context, row, *location, name, image)
            )
    if not results:
        raise NoDataError(
            f"The database has no pixels of {name}. Choose one of the study's models to see its "
            "stored score, or name the image's directory: `gengap dashboard --images DIR`."
        )
    return results


def render_upload_prompt(context: Context | None, row: pd.Series | None) -> None:
    """Offer the sample photos, beside the scores against which an image will be placed."""
    answer.render("Upload an image, or try a sample photo, to see its score and Grad-CAM.")
    sample_column, chart_column = st.columns([3, 7], gap="medium")
    with sample_column, st.container(horizontal=True, gap="xsmall"):
        for stem, label in image_picker.SAMPLE_LABELS.items():
            with st.container(width=140, gap="xxsmall"):
                display.render_image(image_picker.load_sample_photo(stem, 140).decoded.pixels, 140)
                verdict_display.render_shortcut(label, origin="sample", sample=stem)
    with chart_column:
        verdict_display.render_test_scores(context, row)
        if row is None:
            display.render_caption("The model's backbone is downloaded on first use.")


def inspect_uploads(context: Context | None, rows: list[pd.Series | None]) -> list[InspectedImage]:
    """Return the results for the selected upload, and list those of all uploads in `footer`."""
    images = image_picker.select_uploads(image_picker.MAX_UPLOAD_COUNT)
    if not images:
        render_upload_prompt(context, rows[0])
        return []
    predictors = [live_inference.load_predictor(context, row) for row in rows]
    results = [
        [verdict_display.inspect_image(predictor, image) for predictor in predictors]
        for image in images
    ]
    if len(images) == 1:
        return results[0]
    # File names are private, so this choice stays out of the URL.
    labels = [f"{index}. {image.name}" for index, image in enumerate(images, 1)]
    label = control_row.selectbox("File", labels, width=240)
    verdicts = [
        {
            "file": result.image_name,
            "model": result.model_name,
            "verdict": result.prediction.headline,
        }
        for image_results in results
        for result in image_results
    ]
    footer.dataframe(pd.DataFrame(verdicts), hide_index=True)
    return results[labels.index(label)]


def render_results(results: list[InspectedImage]) -> str | None:
    """Render each model's verdict, and return the class to explain; None for the predicted one."""
    class_name = None
    if predictor := next((result.predictor for result in results if result.predictor), None):
        with control_row:
            choice = controls.select_one("Explain", [PREDICTED_CLASS, *predictor.classes], "class")
        class_name = None if choice == PREDICTED_CLASS else choice
    for index, result in enumerate(results):
        slot = display.AnswerSlot(st.empty()) if index else answer
        slot.render(result.summary, [*result.badges, result.model_name if len(results) > 1 else ""])
        verdict_display.render_verdict(result, class_name)
    return class_name


def render_details(
    context: Context | None,
    results: list[InspectedImage],
    class_name: str | None,
    location: ImageLocation | None,
) -> None:
    """Render the tabs below the verdict. Only the open tab is computed."""
    scored = [result for result in results if not result.is_outside_domain]
    live = [result for result in scored if result.predictor]
    ranked = [
        result
        for result in scored
        if result.prediction.logit is not None and len(result.performance.scores)
    ]
    saliency_maps = pd.DataFrame()
    if context:
        saliency_maps = probes.get_saliency_maps(context.results, context.study, "frequencies")
    candidates = (
        ("robustness", "After JPEG and resizing", live),
        ("models", "All models", location),
        ("sources", "Scores by source", ranked),
        ("maps", "More maps", live),
        ("saliency", "Mean saliency of the study's models", len(saliency_maps)),
    )
    views = {key: label for key, label, is_available in candidates if is_available}
    if not views:
        return
    with controls.make_control_row():
        view = controls.select_view(views, "details")
        if view == "maps":
            use_loss = controls.select_one("Gradient of", ["score", "loss"], "gradient") == "loss"
        elif view == "saliency":
            detectors = saliency_maps["detector"]
            detector = controls.select_one("Detector", detectors, "detector", detectors.iloc[-1])
            kind = controls.select_one("Mean gradient over", ["frequencies", "pixels"], "over")
    if view == "saliency":
        display.render_figure("mean_saliency", detector=detector, kind=kind)
    elif view == "models":
        assert context and location
        output_display.render_output(inspection.build_model_scores_table(context, *location))
    else:
        for result in ranked if view == "sources" else live:
            if len(results) > 1:
                st.subheader(display.escape_markdown(result.model_name), anchor=False)
            if view == "sources":
                verdict_display.render_source_ranges(result)
            elif view == "maps":
                verdict_display.render_further_maps(result, class_name, use_loss)
            else:
                verdict_display.render_robustness(result)


context: Context | None = st.session_state.get("context")
answer = display.render_title("Is this image synthetic?", EXPLANATIONS)
control_row, main, footer = controls.make_control_row(), st.container(), st.container()
with control_row:
    origin = select_origin(context)
    rows = select_models(context, origin)

results: list[InspectedImage] = []
class_name = location = None
with main, display.open_section():
    if origin == "upload":
        results = inspect_uploads(context, rows)
    elif origin == "sample":
        with control_row:
            image = image_picker.select_sample(context, rows[0])
        results = [
            verdict_display.inspect_image(live_inference.load_predictor(context, row), image)
            for row in rows
        ]
    else:
        assert context
        with control_row:
            if origin == "test":
                location = select_location(context, rows[0])
            else:
                location = image_picker.select_stored_example(
                    context, rows[0], only_misclassified=origin == "mistake"
                )
        results = inspect_test_image(context, rows, location)
    if results:
        class_name = render_results(results)
with display.open_section():
    render_details(context, results, class_name, location if results else None)
