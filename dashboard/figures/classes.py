"""The confusion matrix, recall and precision of multiclass models."""

from collections.abc import Iterator

import pandas as pd

from gengap.dashboard.charts import colour_scales, primitives, style
from gengap.dashboard.charts.figure_types import Column, Columns, Figure, Table
from gengap.dashboard.figures.context import Context, ModelKey, get_model_key
from gengap.dashboard.figures.registry import Choices, filter_equal, register_figure, require_rows
from gengap.dashboard.figures.wording import get_condition_label, join_sentences
from gengap.pipeline.store import probes


def list_multiclass_models(context: Context) -> pd.DataFrame:
    return context.models.dropna(subset="classes")


def get_accuracy(context: Context, model: ModelKey) -> pd.DataFrame:
    """Return the model's accuracy under each condition."""
    rows = probes.get_class_accuracy(context.results, context.study)
    return filter_equal(rows, model=context.get_model(model)["model"])


def _get_confusion(context: Context, model: ModelKey, condition: str) -> pd.DataFrame:
    model_id = context.get_model(model)["model"]
    return require_rows(probes.get_class_confusion(context.results, model_id, condition))


def summarize_model(context: Context, model: ModelKey, condition: str) -> str:
    row = require_rows(filter_equal(get_accuracy(context, model), condition=condition)).iloc[0]
    errors = _get_confusion(context, model, condition).query("truth != predicted and count > 0")
    sentence = (
        f"{model[0]} has an accuracy of {style.format_with_interval(row, 'accuracy', '.1%')} over "
        f"{row['classes']} classes and {row['n']:,} test images; chance is "
        f"{1 / row['classes']:.0%}."
    )
    if errors.empty:
        return sentence
    worst = errors.loc[errors["share"].idxmax()]
    return (
        f"{sentence} Its most frequent error: {worst['share']:.0%} of {worst['truth']} is "
        f"predicted as {worst['predicted']}."
    )


def explain_false_positive_rate(context: Context, model: ModelKey, condition: str) -> str:
    """Explain why the share of real images attributed to a generator differs from the FPR."""
    row = context.get_model(model)
    generators = set(context.sources.query("not is_real")["source"]) & set(row["classes"])
    real_sources = set(row["classes"]) - generators
    counts = filter_equal(
        probes.get_class_flag_counts(context.results, row["model"]), condition=condition
    )
    counts = counts[counts["source"].isin(real_sources)]
    if counts.empty or not generators:
        return ""
    confusion = _get_confusion(context, model, condition)
    real_rows = confusion[confusion["truth"].isin(real_sources)]
    attributed_count = real_rows["count"][real_rows["predicted"].isin(generators)].sum()
    return (
        f"It attributes {attributed_count / real_rows['count'].sum():.1%} of real images to a "
        f"generator. As a binary detector its FPR is "
        f"{counts['flagged'].sum() / counts['n'].sum():.1%}, because it then flags an image only "
        f"if its {len(generators)} generators are on average more likely than real."
    )


def summarize_study(context: Context) -> str:
    """Describe the study's most accurate multiclass model; "" if it has none."""
    condition = context.conditions[0]
    rows = filter_equal(
        probes.get_class_accuracy(context.results, context.study), condition=condition
    )
    if rows.empty:
        return ""
    model = get_model_key(context.results.get_model(rows.loc[rows["accuracy"].idxmax(), "model"]))
    return join_sentences(
        summarize_model(context, model, condition),
        explain_false_positive_rate(context, model, condition),
    )


def _list_default_choices(context: Context) -> Iterator[Choices]:
    for _, row in list_multiclass_models(context).drop_duplicates("detector").iterrows():
        for condition in context.conditions:
            yield {"model": get_model_key(row), "condition": condition}


@register_figure("class_confusion", _list_default_choices)
def build_class_confusion_figure(context: Context, model: ModelKey, condition: str) -> Figure:
    rows, condition_label = (
        _get_confusion(context, model, condition),
        get_condition_label(condition),
    )
    cells = rows.rename(columns=lambda column: column.replace("share", "value")).assign(
        column=rows["predicted"], row=rows["truth"]
    )
    title = style.make_title("Confusion matrix", f"Share of each true class; {condition_label}")
    chart = primitives.build_heatmap(
        cells, ("Predicted class", "True class"), ".0%", colour_scales.HIGHER_IS_BETTER_RAMP, title
    )
    caption = (
        f"Confusion matrix, as shares of each true class ({condition_label}). "
        f"{summarize_model(context, model, condition)}"
    )
    return Figure(chart, rows, caption)


@register_figure("class_rates", _list_default_choices)
def build_class_rates_table(context: Context, model: ModelKey, condition: str) -> Table:
    rows = _get_confusion(context, model, condition)
    # Sources that are not among the model's classes do not count towards its precision.
    known_rows = rows[rows["truth"].isin(rows["predicted"])]
    predicted_counts = known_rows.groupby("predicted")["count"].sum()
    diagonal = rows.query("truth == predicted").sort_values("share", kind="stable")
    diagonal = diagonal.assign(
        precision=diagonal["count"] / diagonal["truth"].map(predicted_counts)
    )
    columns: Columns = {
        "truth": "class",
        "n": Column("n", ",.0f"),
        "share": Column("recall", ".1%", "max"),
        "precision": Column("precision", ".1%", "max"),
    }
    caption = (
        f"Recall and precision of {model[0]} by class ({get_condition_label(condition)}), "
        "sorted by recall, lowest first."
    )
    return Table("Classes", diagonal, columns, caption)
