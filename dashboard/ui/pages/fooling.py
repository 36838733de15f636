"""Fooling: the success rate of adversarial attacks, and a live attack on one image."""

import streamlit as st

from gengap.dashboard.figures import fooling
from gengap.dashboard.figures.context import Context
from gengap.dashboard.ui import controls, display, sidebar, url_state

EXPLANATIONS = {
    "PGD": "Projected gradient descent: an attack that follows the model's gradient, and changes "
    "each pixel value by at most epsilon. Epsilon 0 is no attack, and shows what JPEG does alone.",
    "Attack success": "The share of a model's flagged test fakes that fall below its own threshold "
    "after the attack, evaluated on 8-bit images.",
    "Transfer": "Whether an image made against one model also passes another. A cell is n/a if no "
    "fake was flagged by both.",
    "One image": "An unbounded attack is gradient descent with an L2 penalty. Its probabilities "
    "are the model's raw outputs, which are not calibrated.",
}
VIEWS = {"rates": "Success", "transfer": "Transfer", "table": "Table", "image": "One image"}
SINGLE_ATTACK_KEYS = ("start", "budget", "against")


def select_plotted_models(context: Context) -> dict[str, list[str]]:
    """Return the figure choice `models`, unless the default is selected."""
    ranked = fooling.rank_models(context)
    if len(ranked) <= fooling.MAX_LINE_COUNT:
        return {}
    with st.popover("Models"):
        models = controls.select_many(
            f"By default, the {fooling.MAX_LINE_COUNT} most easily fooled",
            ranked,
            "attacked",
            width=480,
        )
    return {"models": models} if models else {}


context = controls.get_context()
answer = display.render_title("How easily is a detector fooled?", EXPLANATIONS)
has_results = fooling.has_attack_results(context)
control_row, view = controls.make_control_row(), "image"
if has_results:
    is_attack_link = any(map(url_state.get_requested_values, SINGLE_ATTACK_KEYS))
    if is_attack_link and not url_state.get_requested_values("fooling"):
        url_state.persist_values(fooling="image")
    views = {
        key: label
        for key, label in VIEWS.items()
        if key != "transfer" or len(fooling.rank_models(context)) > 1
    }
    with control_row:
        view = controls.select_view(views, "fooling")

if view == "image":
    from gengap.dashboard.ui import single_attack  # imports torch

    with display.open_section():
        single_attack.render_single_attack(context, control_row, answer)
elif view == "transfer":
    epsilons = fooling.list_epsilons(context)
    with control_row:
        epsilon = controls.select_one(fooling.EPSILON_TITLE, epsilons, "transfer", epsilons[-1])
    answer.render(*fooling.summarize_transfer(context, epsilon))
    display.render_figure("transfer", budget=epsilon)
elif view == "table":
    answer.render(*fooling.summarize_success(context))
    display.render_captioned_figure("attack_results")
else:
    answer.render(*fooling.summarize_success(context))
    with control_row:
        choices = select_plotted_models(context)
    display.render_figure_grid(
        display.make_request("fooled", after_jpeg=after_jpeg, **choices)
        for after_jpeg in (False, True)
    )

if not has_results:
    display.render_caption(
        "This study has no attack success rates; fooling = true in a study file measures them."
    )
    sidebar.render_study_links(context, "fooling", fooling.has_attack_results)
