"""The Fooling page's attack on one image, with its controls."""

import numpy as np
import pandas as pd
import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from gengap.dashboard.figures import fooling
from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.registry import NoDataError
from gengap.dashboard.ui import attack_display, controls, display, image_picker, live_inference
from gengap.dashboard.ui.attack_display import IMAGE_SIDE, QUICK_ATTACK_SIDE, AttackSettings
from gengap.dashboard.ui.image_picker import SelectedImage
from gengap.pipeline.common.labels import FAKE, REAL
from gengap.pipeline.detectors.pretrained.released import RELEASED_NAMES
from gengap.pipeline.inference.predictor import DEFAULT_MODEL, Predictor
from gengap.pipeline.interpret.pixel_optimization import OptimizationOptions
from gengap.pipeline.interpret.targets import NotApplicableError

_ORIGINS = {
    "sample": "A sample photo",
    "example": "A stored example",
    "upload": "My own image",
    "noise": "Noise",
}
_EPSILONS = {0: "Unbounded"} | {epsilon: str(epsilon) for epsilon in (1, 2, 4, 8, 16)}
_RELEASED = "released"
_OTHER_CLASS = "Another class"


def render_single_attack(
    context: Context, control_row: DeltaGenerator, answer: display.AnswerSlot
) -> None:
    """Add the attack's controls to `control_row`, and render its result."""
    image_controls = control_row.container(horizontal=True, gap="xsmall", width="content")
    with control_row:
        epsilon = controls.select_one(fooling.EPSILON_TITLE, _EPSILONS, "budget", width=165)
        settings_menu = st.popover("More", icon=":material/tune:", help="The model and the attack")
    with settings_menu:
        row = _select_model(context)
    model_name = DEFAULT_MODEL if row is None else row["model"]
    # Loading a large model can start a download, so that waits for the start button.
    predictor = None if _is_large_model(row) else live_inference.load_predictor(context, row)
    with settings_menu:
        settings = _select_settings(predictor.classes if predictor else _list_classes(row), epsilon)
    image = _select_image(context, row, predictor, image_controls)
    if image is None:
        answer.render("Upload an image to attack.", [model_name])
        return
    try:
        if predictor:
            predictor.get_target(predictor.classes[0]).require_gradient()
        key = (image.digest, model_name, settings)
        is_quick = predictor and attack_display.is_quick(predictor, image)
        if not (is_quick or st.session_state.get("attack") == key):
            answer.render(
                "Run the attack to find a small change of this image that flips the prediction.",
                [model_name],
            )
            _render_start_button(image, key)
            return
        predictor = live_inference.load_predictor(context, row)
        attack = attack_display.run_attack(predictor, image, settings)
    except NotApplicableError as error:
        raise NoDataError(str(error)) from error
    answer.render(attack_display.describe_attack(attack), [model_name])
    attack_display.render_attack_images(attack)
    attack_display.render_attack_details(attack)
    display.render_caption(predictor.preprocessing_description)


def _is_large_model(row: pd.Series | None) -> bool:
    if row is None or row["method"] in RELEASED_NAMES:
        return True
    return bool(pd.notna(row["size"]) and row["size"] > QUICK_ATTACK_SIDE)


def _list_classes(row: pd.Series | None) -> list[str]:
    if row is not None and isinstance(row["classes"], np.ndarray):
        return row["classes"].tolist()
    return [REAL, FAKE]


def _render_start_button(image: SelectedImage, key: object) -> None:
    with st.container(horizontal=True, vertical_alignment="center"):
        display.render_image(image.decoded.pixels, IMAGE_SIDE, "Original")
        with st.container(width=360):
            st.button(
                "Run the attack",
                type="primary",
                on_click=lambda: st.session_state.update(attack=key),
            )
            display.render_caption(
                "With a large model or image, this can take a minute. Pretrained weights are "
                "downloaded on first use."
            )


def _select_model(context: Context) -> pd.Series | None:
    """Return a runnable model's row, or None for the default pretrained detector."""
    models = context.results.list_runnable_models(context.study)
    labels = {"study": "A model of this study", _RELEASED: DEFAULT_MODEL}
    if models.empty or controls.select_one("Against", labels, "against") == _RELEASED:
        return None
    # The default is the most easily fooled model, or else the one with the smallest input.
    by_id = models.sort_values("size", kind="stable").set_index("model", drop=False)
    ranked = fooling.rank_models(context) if fooling.has_attack_results(context) else []
    default = next(name for name in [*ranked, *by_id.index] if name in by_id.index)
    with controls.make_control_row():
        return context.get_model(controls.select_model(models, by_id.loc[default]))


def _select_settings(classes: list[str], epsilon: int) -> AttackSettings:
    defaults = AttackSettings()
    target_class = controls.select_one("Target class", [_OTHER_CLASS, *classes], "to")
    probability = controls.select_number(
        "Target probability", "confidence", defaults.target_probability, (0.5, 0.99, 0.01)
    )
    steps = controls.select_number(
        "Maximum steps", "steps", defaults.options.steps, (1, 2000, 50), st.number_input
    )
    options = OptimizationOptions(steps=steps, budget=epsilon or None)
    if not epsilon:
        l2_weight = controls.select_number(
            "L2 penalty", "pull", options.pull, (0.0, 100.0, 0.001), st.number_input, format="%g"
        )
        options = OptimizationOptions(steps=steps, pull=l2_weight)
    return AttackSettings(
        None if target_class == _OTHER_CLASS else target_class, probability, options
    )


def _select_image(
    context: Context, row: pd.Series | None, predictor: Predictor | None, container: DeltaGenerator
) -> SelectedImage | None:
    has_examples = image_picker.has_stored_examples(context)
    origins = {key: label for key, label in _ORIGINS.items() if has_examples or key != "example"}
    with container:
        origin = controls.select_one("Start from", origins, "start", width=150)
        if origin == "sample":
            side = IMAGE_SIDE if _is_large_model(row) else QUICK_ATTACK_SIDE
            return image_picker.select_sample(context, row, side)
        if origin == "example":
            location = image_picker.select_stored_example(context, row)
            return image_picker.load_test_image(context, location)[1]
        if origin == "noise":
            seed = controls.select_number(
                "Noise seed", "noise_seed", 0, (0, 10**6, 1), st.number_input, width=130
            )
            return attack_display.make_noise_image(predictor, seed)
    return next(iter(image_picker.select_uploads()), None)
