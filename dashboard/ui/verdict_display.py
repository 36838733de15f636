"""Renders one model's verdict on one image: the image, its Grad-CAM, the score and more maps."""

from dataclasses import dataclass
from pathlib import PurePosixPath

import pandas as pd
import streamlit as st

from gengap.dashboard.charts.figure_types import Figure, skip_schema_validation
from gengap.dashboard.figures import inspection
from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.registry import filter_equal, require_rows
from gengap.dashboard.ui import display, live_inference, output_display, url_state
from gengap.dashboard.ui.image_picker import SelectedImage
from gengap.pipeline.common.labels import FAKE, REAL
from gengap.pipeline.inference import predictions
from gengap.pipeline.inference.predictions import Prediction, Verdict
from gengap.pipeline.inference.predictor import DEFAULT_MODEL, Predictor, load_default_performance
from gengap.pipeline.inference.test_performance import HeldOutPerformance
from gengap.pipeline.interpret import heatmaps
from gengap.pipeline.interpret.heatmaps import Heatmap

_IMAGE_SIDE, _GRAD_CAM_SIDE, _MAP_SIDE = 232, 392, 256
_COLUMN_WIDTHS = (232, 392, 410)
_MAP_TITLES = {
    "saliency": "Saliency",
    "grad-cam": "Grad-CAM",
    "frequency": "Gradient by frequency",
    "spectrum": "Spectrum",
}
_NO_PIXELS_MESSAGE = (
    "The database has no pixels of this image. To see it, name its directory: "
    "`gengap dashboard --images DIR`."
)
_NO_WEIGHTS_MESSAGE = (
    "Grad-CAM needs this model's weights, which the database does not hold. `gengap run` stores "
    "them for the models that it trains."
)


@dataclass(frozen=True)
class InspectedImage:
    """One model's result for one image."""

    image_name: str
    model_name: str
    prediction: Prediction
    performance: HeldOutPerformance
    threshold: float
    true_class: str  # "" if unknown
    image: SelectedImage | None  # None without pixels
    predictor: Predictor | None  # None for a stored score

    @property
    def is_outside_domain(self) -> bool:
        return self.prediction.verdict is Verdict.OUTSIDE_DOMAIN

    @property
    def summary(self) -> str:
        prediction, path = self.prediction, PurePosixPath(self.image_name)
        # A row of an array or table has only a number, which means nothing without its file.
        file_name = path.name if path.suffix else self.image_name
        detail = "It gives no verdict." if self.is_outside_domain else ""
        return f"{file_name}: {prediction.headline}. {detail}{prediction.confidence_description}"

    @property
    def badges(self) -> list[str]:
        badges = []
        if self.true_class:
            outcome = "correct" if self.prediction.class_name == self.true_class else "wrong"
            suffix = "" if self.is_outside_domain else f", so the model is {outcome}"
            badges.append(f"true label: {self.true_class}{suffix}")
        return badges if self.predictor else [*badges, "stored score"]


def inspect_image(predictor: Predictor, image: SelectedImage) -> InspectedImage:
    with st.spinner("Running the model"):
        prediction = live_inference.get_or_compute(
            ("prediction", image.digest, predictor.name),
            lambda: predictions.predict_image(predictor, image.decoded),
        )
    true_class = image.source if predictor.scorer.is_multiclass else image.label
    return InspectedImage(
        image.name,
        predictor.name,
        prediction,
        predictor.performance,
        predictor.threshold,
        true_class,
        image,
        predictor,
    )


def get_performance(context: Context, row: pd.Series) -> HeldOutPerformance:
    return context.results.get_or_compute(
        ("test performance", row["model"]),
        lambda: HeldOutPerformance.from_database(context.results, row),
    )


def inspect_stored_score(
    context: Context,
    row: pd.Series,
    source: str,
    position: int,
    image_name: str,
    image: SelectedImage | None,
) -> InspectedImage:
    """Use a test image's stored logit, which needs neither pixels nor weights."""
    performance, threshold = get_performance(context, row), float(row["threshold"])
    [score] = require_rows(
        filter_equal(performance.scores, source=source, position=position),
        f"{row['model']} has no test score for image number {position} of {source}.",
    ).itertuples()
    prediction = predictions.interpret_test_logit(performance, score.logit, threshold)
    label = REAL if score.is_real else FAKE
    return InspectedImage(
        image_name, row["model"], prediction, performance, threshold, label, image, None
    )


def render_verdict(inspected: InspectedImage, class_name: str | None) -> None:
    """Render the image, the Grad-CAM of `class_name` or of the verdict, and the score."""
    image, predictor, prediction = inspected.image, inspected.predictor, inspected.prediction
    if image is None:
        notice_column, score_column = st.columns([_IMAGE_SIDE, sum(_COLUMN_WIDTHS[1:])])
        with notice_column:
            st.info(_NO_PIXELS_MESSAGE)
            for origin, label in (("upload", "Upload an image"), ("sample", "Try a sample photo")):
                render_shortcut(label, inspected.model_name, origin=origin, models=[DEFAULT_MODEL])
        with score_column:
            output_display.render_output(_build_score_figure(inspected))
    else:
        image_column, map_column, score_column = st.columns(_COLUMN_WIDTHS, gap="small")
        with image_column:
            display.render_image(image.decoded.pixels, _IMAGE_SIDE, "Image")
            if prediction.warnings and not inspected.is_outside_domain:
                st.warning(display.escape_markdown(" ".join(prediction.warnings)))
        if inspected.is_outside_domain:
            with map_column:
                st.warning(display.escape_markdown(" ".join(prediction.warnings)))
                label = "Use the general-purpose detector"
                render_shortcut(label, inspected.model_name, models=[DEFAULT_MODEL])
        else:
            with map_column:
                if predictor is None:
                    st.info(_NO_WEIGHTS_MESSAGE)
                else:
                    _render_main_map(predictor, image, _get_explained_class(inspected, class_name))
            with score_column:
                output_display.render_output(_build_score_figure(inspected))
    caption = f"{inspected.image_name}, by {inspected.model_name}"
    if not inspected.is_outside_domain:
        logit = "" if prediction.logit is None else f", logit {prediction.logit:+.2f}"
        caption += f"{logit}. {prediction.error_rate_description} {predictions.DISCLAIMER}"
    display.render_caption(caption)


def render_shortcut(label: str, key: str = "", **choices: object) -> None:
    """Render a button that selects `choices`. `key` distinguishes buttons with one label."""
    st.button(label, f"shortcut:{label}:{key}", on_click=lambda: url_state.select_values(**choices))


def _get_explained_class(inspected: InspectedImage, class_name: str | None) -> str:
    assert inspected.predictor
    if class_name is not None and class_name in inspected.predictor.classes:
        return class_name
    return inspected.prediction.class_name


def _render_main_map(predictor: Predictor, image: SelectedImage, class_name: str) -> None:
    """Render Grad-CAM, or saliency for a model without feature maps."""

    def compute_map() -> Heatmap:
        target, pixels = predictor.get_target(class_name), predictor.preprocess(image.decoded)
        heatmap = heatmaps.render_grad_cam(target, pixels)
        if heatmap.image is None:
            saliency = heatmaps.render_heatmaps(target, pixels)[0]
            if saliency.image is not None:
                heatmap = saliency._replace(caption=f"{saliency.caption} {heatmap.caption}")
        return heatmap.shrink_to_fit(_GRAD_CAM_SIDE)

    key = ("main map", image.digest, predictor.name, class_name)
    heatmap = live_inference.get_or_compute(key, compute_map)
    if heatmap.image is None:
        st.info(display.escape_markdown(heatmap.caption))
    else:
        title = f"{_MAP_TITLES[heatmap.name]}: bright is evidence for {class_name}"
        if heatmap.name == "saliency":
            title = f"Saliency: bright pixels affect the score of {class_name}"
        display.render_image(heatmap.image, _GRAD_CAM_SIDE, title, heatmap.caption)


def _build_score_figure(inspected: InspectedImage) -> Figure:
    predictor, image, logit = inspected.predictor, inspected.image, inspected.prediction.logit
    if logit is None:
        assert predictor and image
        [logits] = predictor.scorer.classify_batch(predictor.preprocess(image.decoded)[None])
        with skip_schema_validation():
            return inspection.build_class_scores_figure(predictor.scorer.classes, logits)
    with skip_schema_validation():
        scores = inspected.performance.scores
        return inspection.build_score_figure(scores, inspected.threshold, logit)


def render_test_scores(context: Context | None, row: pd.Series | None) -> None:
    """Render a model's test scores without loading it, which could start a download."""
    if context is None or row is None:
        performance, threshold = live_inference.get_or_compute(
            ("default performance",), load_default_performance
        )
    else:
        performance, threshold = get_performance(context, row), float(row["threshold"])
    if len(performance.scores):
        with skip_schema_validation():
            figure = inspection.build_score_figure(performance.scores, threshold, None)
        output_display.render_output(figure)
    display.render_caption(performance.describe_error_rates(threshold))


def render_robustness(inspected: InspectedImage) -> None:
    prediction = inspected.prediction
    with skip_schema_validation():
        figure = inspection.build_robustness_figure(prediction.robustness, prediction.class_name)
    output_display.render_output(figure)


def render_source_ranges(inspected: InspectedImage) -> None:
    performance, logit = inspected.performance, inspected.prediction.logit
    assert logit is not None
    ranges = performance.summarize_logits_by_source(logit)
    with skip_schema_validation():
        figure = inspection.build_source_ranges_figure(ranges, performance.scores, logit)
    output_display.render_output(figure)


def render_further_maps(inspected: InspectedImage, class_name: str | None, use_loss: bool) -> None:
    predictor, image = inspected.predictor, inspected.image
    assert predictor and image
    explained_class = _get_explained_class(inspected, class_name)

    def compute_maps() -> list[Heatmap]:
        pixels = predictor.preprocess(image.decoded)
        maps = heatmaps.render_heatmaps(
            predictor.get_target(explained_class), pixels, use_loss=use_loss
        )
        model_input = Heatmap("input", pixels, predictor.preprocessing_description)
        return [
            heatmap.shrink_to_fit(_MAP_SIDE)
            for heatmap in (model_input, *maps)
            if heatmap.name != "grad-cam" and heatmap.image is not None
        ]

    key = ("further maps", image.digest, predictor.name, explained_class, use_loss)
    with st.container(horizontal=True, gap="xsmall"):
        for heatmap in live_inference.get_or_compute(key, compute_maps):
            assert heatmap.image is not None
            title = _MAP_TITLES.get(heatmap.name, "The model's input")
            display.render_image(heatmap.image, _MAP_SIDE, title, heatmap.caption)
