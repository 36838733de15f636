"""The success rate of PGD on flagged fakes, and its transfer to other models.

The stored column and the figure choice `budget` are epsilon, in steps of 1/255.
"""

from collections.abc import Iterator

import altair as alt
import numpy as np
import pandas as pd

from gengap.dashboard.charts import colour_scales, primitives, style
from gengap.dashboard.charts.figure_types import Column, Columns, Figure, Table
from gengap.dashboard.charts.style import BLUE, Palette, set_title_and_size
from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.registry import Choices, filter_equal, register_figure, require_rows
from gengap.dashboard.figures.wording import LABEL_SEPARATOR, MIN_HEADLINE_IMAGE_COUNT
from gengap.pipeline.stats.probabilities import to_logit, to_probability
from gengap.pipeline.store import probes

EPSILON_TITLE = "Epsilon, in steps of 1/255"
MAX_LINE_COUNT = 8
_MAX_MARKED_STEP_COUNT = 40


def has_attack_results(context: Context) -> bool:
    return not probes.get_fooling_rates(context.results, context.study).empty


def get_attack_results(context: Context) -> pd.DataFrame:
    """Return the success rates, with labels of the attacked model (`name`) and the `judge`."""
    rows = require_rows(
        probes.get_fooling_rates(context.results, context.study),
        "This study attacked no model. Add fooling = true to its file and repeat `gengap run`.",
    )
    has_several_seeds, labels = context.models["seed"].nunique() > 1, {}
    for model in context.models.itertuples():
        seed = [f"seed {model.seed}"] if has_several_seeds else []
        training_set = context.training_set_labels[model.trained_on]
        labels[model.model] = LABEL_SEPARATOR.join([model.detector, training_set, *seed])
    return rows.assign(name=rows["model"].map(labels), judge=rows["target"].map(labels))


def get_white_box_results(context: Context) -> pd.DataFrame:
    return get_attack_results(context).query("model == target")


def rank_models(context: Context) -> list[str]:
    """Return the attacked models, the most easily fooled first."""
    rates = get_white_box_results(context).pivot(index="model", columns="budget", values="share")
    rates = rates.reindex(get_white_box_results(context)["model"].unique())
    return rates.sort_values(list(rates), ascending=False, kind="stable").index.tolist()


def list_epsilons(context: Context) -> list[int]:
    return sorted(set(get_attack_results(context)["budget"].tolist()) - {0})


def summarize_success(context: Context) -> tuple[str, list[str]]:
    """Return a sentence and badges on the white-box attacks at the largest epsilon."""
    epsilon = list_epsilons(context)[-1]
    rows, badges = _select_headline_rows(
        filter_equal(get_white_box_results(context), budget=epsilon)
    )
    if rows.empty:
        return "No model flagged a test fake, so there was nothing to attack.", []
    scope = ", depending on the model" if len(rows) > 1 else ""
    return (
        f"With epsilon {epsilon}/255, PGD makes {_format_range(rows['share'])} of flagged fakes "
        f"pass as real{scope}; after JPEG 75, {_format_range(rows['after_jpeg'])} pass."
    ), badges


def summarize_transfer(context: Context, epsilon: int) -> tuple[str, list[str]]:
    rows, badges = _select_headline_rows(
        filter_equal(get_attack_results(context), budget=epsilon).query("model != target")
    )
    if rows.empty:
        return "No fake was flagged by two models, so transfer cannot be measured.", []
    return (
        f"With epsilon {epsilon}/255, an attack on one model also fools another on "
        f"{_format_range(rows['share'])} of fakes, depending on the pair."
    ), badges


def _select_headline_rows(rows: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Drop small samples, unless all are small. Also return badges that give the sample size."""
    rows = rows[rows["n"] > 0]
    if rows.empty:
        return rows, []
    if (is_large := rows["n"] >= MIN_HEADLINE_IMAGE_COUNT).any():
        return rows[is_large], [style.format_sample_size(rows["n"][is_large])]
    return rows, [f"small sample: {style.format_sample_size(rows['n'])}"]


def _format_range(rates: pd.Series) -> str:
    return " to ".join(dict.fromkeys(f"{rate:.0%}" for rate in (rates.min(), rates.max())))


def _list_jpeg_choices(_: Context) -> Iterator[Choices]:
    return ({"after_jpeg": after_jpeg} for after_jpeg in (False, True))


@register_figure("fooled", _list_jpeg_choices)
def build_fooled_figure(context: Context, after_jpeg: bool, models: tuple[str, ...] = ()) -> Figure:
    """`models` are model ids; by default, the most easily fooled ones."""
    field = "after_jpeg" if after_jpeg else "share"
    all_rows, ranked_models = get_white_box_results(context), rank_models(context)
    rows = require_rows(all_rows[all_rows["model"].isin(models or ranked_models[:MAX_LINE_COUNT])])
    rows = rows[["name", "budget", "n", field, f"{field}_low", f"{field}_high"]]
    x = alt.X("budget:O", title=EPSILON_TITLE, axis=alt.Axis(labelAngle=0))
    y = style.make_rate_axis("Flagged fakes that now pass as real", alt.Y, f"{field}:Q")
    palette = Palette.from_names(all_rows["name"])
    chart = primitives.build_lines(rows, "name", x, y, field, ".1%", palette)
    variant = "after JPEG 75" if after_jpeg else "saved as PNG"
    subtitle = f"Detector{LABEL_SEPARATOR}training set; 95% intervals"
    caption = (
        f"The share of each model's flagged test fakes that pass as real after PGD, {variant}, "
        "at the model's own threshold. Epsilon 0 is no attack."
    )
    if not models and len(ranked_models) > MAX_LINE_COUNT:
        caption += f" These are the {MAX_LINE_COUNT} most easily fooled of {len(ranked_models)}."
    chart = set_title_and_size(chart, f"Attack success, {variant}", subtitle, 300)
    return Figure(chart, rows, caption)


@register_figure("transfer", lambda context: [{"budget": list_epsilons(context)[-1]}])
def build_transfer_figure(context: Context, budget: int) -> Figure:
    rows = require_rows(filter_equal(get_attack_results(context), budget=budget))
    cells = rows.rename(columns=lambda column: column.replace("share", "value")).assign(
        column=rows["judge"], row=rows["name"]
    )
    title = style.make_title(
        f"Transfer at epsilon {budget}/255", "Share that pass, of the fakes that both models flag"
    )
    chart = primitives.build_heatmap(
        cells, ("Evaluated on", "Attacked"), ".0%", colour_scales.LOWER_IS_BETTER_RAMP, title
    )
    caption = (
        "Of the fakes that both models flag, the share that pass the column's model after PGD with "
        f"epsilon {budget}/255 against the row's model."
    )
    columns = ["model", "target", "budget", "n", "share", "share_low", "share_high"]
    return Figure(chart, rows[columns], caption)


@register_figure("attack_results")
def build_attack_results_table(context: Context) -> Table:
    columns: Columns = {
        "name": "model",
        "budget": Column("epsilon, in 1/255", ".0f"),
        "n": Column("n", ",.0f"),
        "share": Column("fooled", ".1%"),
        "after_jpeg": Column("pass after JPEG 75", ".1%"),
    }
    caption = (
        "The share of flagged test fakes that pass as real after PGD. Epsilon 0 shows what JPEG "
        "does without an attack."
    )
    return Table("Fooling", get_white_box_results(context), columns, caption)


def build_trace_figure(log_odds: np.ndarray, target_probability: float, class_name: str) -> Figure:
    """Show the log odds of `class_name` at each step of one attack."""
    rows = pd.DataFrame({"step": range(len(log_odds)), "log_odds": log_odds})
    rows["probability"] = to_probability(log_odds)
    line = (
        alt.Chart(rows)
        .mark_line(color=BLUE, point=len(rows) < _MAX_MARKED_STEP_COUNT)
        .encode(
            x=alt.X("step:Q", title="Step", axis=alt.Axis(format="d", tickMinStep=1, tickCount=6)),
            y=alt.Y("log_odds:Q", title="Log odds", axis=alt.Axis(tickCount=5)),
            tooltip=style.make_tooltips("step:Q", alt.Tooltip("probability:Q", format=".2%")),
        )
    )
    chart = set_title_and_size(
        style.layer_charts(line, style.make_reference_line("y", to_logit(target_probability))),
        f"Log odds of {class_name} during the attack",
        f"The dashed line is the target probability, {target_probability:.0%}",
        160,
    )
    return Figure(chart, rows, f"The model's log odds of {class_name} at each step of the attack.")
