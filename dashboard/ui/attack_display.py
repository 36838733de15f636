"""Runs an attack on one image and renders its result."""

from functools import partial
from typing import NamedTuple

import numpy as np
import streamlit as st
from torch import Tensor

from gengap.dashboard.charts.figure_types import skip_schema_validation
from gengap.dashboard.figures.fooling import build_trace_figure
from gengap.dashboard.ui import display, live_inference, output_display
from gengap.dashboard.ui.image_picker import SelectedImage
from gengap.pipeline.common.errors import pluralize
from gengap.pipeline.images import rendering
from gengap.pipeline.images.decode import DecodedImage
from gengap.pipeline.inference.predictor import Predictor
from gengap.pipeline.interpret import attacks, heatmaps
from gengap.pipeline.interpret.attacks import FoolingResult
from gengap.pipeline.interpret.pixel_optimization import OptimizationOptions

IMAGE_SIDE = 256
QUICK_ATTACK_SIDE = 128  # up to this size of image and model input, an attack starts at once


class AttackSettings(NamedTuple):
    target_class: str | None = None  # None is the first class that the model does not predict
    target_probability: float = 0.9
    options: OptimizationOptions = OptimizationOptions()


class Attack(NamedTuple):
    result: FoolingResult
    original_class: str
    target_class: str
    target_probability: float


def make_noise_image(predictor: Predictor | None, seed: int) -> SelectedImage:
    side = predictor.scorer.framing.size if predictor else IMAGE_SIDE
    pixels = attacks.generate_noise_image(side, seed)
    return SelectedImage("noise", f"noise {seed}", DecodedImage(pixels))


def is_quick(predictor: Predictor, image: SelectedImage) -> bool:
    pixel_count = max(image.decoded.pixels.size // 3, predictor.scorer.framing.size**2)
    return pixel_count <= QUICK_ATTACK_SIDE**2 and not predictor.scorer.shares_features


def run_attack(predictor: Predictor, image: SelectedImage, settings: AttackSettings) -> Attack:
    """Attack `image` under a progress bar, or return the cached result."""
    progress_slot, max_step_count = st.empty(), settings.options.steps

    def show_progress(step: int, losses: Tensor) -> None:
        [log_odds] = attacks.convert_losses_to_log_odds(losses.cpu().numpy())
        text = f"Step {step} of at most {max_step_count}: log odds {log_odds:+.1f}"
        progress_slot.progress(step / max_step_count, text)

    def compute_attack() -> Attack:
        original_class = predictor.predict_target(image.decoded).name
        target_class = settings.target_class or next(
            name for name in predictor.classes if name != original_class
        )
        [result] = attacks.fool_images(
            predictor.get_target(target_class),
            [image.decoded],
            settings.target_probability,
            settings.options,
            show_progress,
        )
        return Attack(result, original_class, target_class, settings.target_probability)

    key = ("attack", image.digest, predictor.name, settings)
    attack = live_inference.get_or_compute(key, compute_attack)
    progress_slot.empty()
    return attack


def describe_attack(attack: Attack) -> str:
    result, steps = attack.result, pluralize(len(attack.result.trace) - 1, "step")
    if result.already:
        outcome = f"The model already predicts {attack.target_class}"
    elif not result.fooled:
        outcome = f"Not fooled in {steps}"
    elif result.reached:
        outcome = f"Fooled in {steps}"
    else:
        outcome = f"Fooled in {steps}, though short of {attack.target_probability:.0%}"
    return (
        f"{outcome}: its probability of {attack.target_class} goes from "
        f"{result.confidence_before:.0%} to {result.confidence:.0%}, and no pixel changes by more "
        f"than {result.to_summary_row()['largest_change']}/255."
    )


def render_attack_images(attack: Attack, side: int = IMAGE_SIDE) -> None:
    result = attack.result
    difference, factor = rendering.amplify_difference(result.difference)
    [spectrum] = heatmaps.render_spectra([result.difference.astype(np.float32) / 255])
    outcome = f"Predicted as {attack.target_class}."
    if result.fooled:
        effect = "survives" if result.fooled_after_jpeg else "does not survive"
        outcome += f" That {effect} JPEG 75 (probability {result.confidence_after_jpeg:.0%})."
    elif not result.already:
        outcome = f"Still not predicted as {attack.target_class}."
    rms_change = result.to_summary_row()["rms_change"]
    with st.container(horizontal=True, gap="xsmall"):
        for pixels, title, caption in (
            (result.original, "Original", f"Predicted as {attack.original_class}."),
            (difference, f"Perturbation, amplified {factor}x", f"RMS {rms_change:.2f}/255."),
            (result.pixels, "Attacked" if result.reached else "Best attempt", outcome),
            (spectrum, "Spectrum of the perturbation", "High frequencies are at the edges."),
        ):
            display.render_image(pixels, side, title, caption)


def render_attack_details(attack: Attack) -> None:
    st.download_button(
        "Download the result",
        partial(rendering.encode_png, attack.result.pixels),
        "fooling.png",
        "image/png",
        on_click="ignore",
        icon=":material/download:",
    )
    with skip_schema_validation():
        figure = build_trace_figure(
            attack.result.trace, attack.target_probability, attack.target_class
        )
    output_display.render_output(figure)
