"""How augmentation and more training generators change the AUC."""

from collections.abc import Iterator

from gengap.dashboard.charts.dot_plots import build_auc_pairs_chart
from gengap.dashboard.charts.figure_types import Figure
from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.registry import Choices, NoDataError, register_figure, require_rows
from gengap.dashboard.figures.wording import LABEL_SEPARATOR, get_condition_label
from gengap.pipeline.common.errors import pluralize
from gengap.pipeline.store import comparisons, training_sets


def list_augmented_detectors(context: Context) -> list[str]:
    return list(comparisons.find_augmentation_baselines(context.models))


def has_mixed_training_set_sizes(context: Context) -> bool:
    """Return whether a detector has unseen results of single- and of multi-generator models."""
    cells = training_sets.get_ranked_cells(context.results, context.study, context.conditions[0])
    unseen = cells[~cells["seen"].fillna(True).astype(bool)]
    return bool(((unseen["sources"] > 1).groupby(unseen["detector"]).nunique() > 1).any())


def _list_augmentation_choices(context: Context) -> Iterator[Choices]:
    for detector in list_augmented_detectors(context):
        yield {"detector": detector}


@register_figure("augmentation", _list_augmentation_choices)
def build_augmentation_figure(context: Context, detector: str) -> Figure:
    if (baseline := comparisons.find_augmentation_baselines(context.models).get(detector)) is None:
        raise NoDataError(
            "This needs a detector that the study lists twice, once with jpeg = 0.5 or blur = 0.5."
        )
    rows = require_rows(
        comparisons.compute_augmentation_effect(context.results, context.study, detector, baseline),
        f"{detector} and {baseline} have no cell in common.",
    )
    labels = rows["group"] + LABEL_SEPARATOR + rows["condition"].map(get_condition_label)
    subtitle = f"Means over at least {pluralize(rows['cells'].min(), 'cell')}; 95% intervals"
    chart = build_auc_pairs_chart(
        rows.assign(row=labels).sort_values("group", kind="stable"),
        "row",
        {"before": "Without augmentation", "after": "With augmentation"},
        detector,
        subtitle,
    )
    caption = f"AUC of {detector} and of {baseline}, which is not augmented. {subtitle}."
    return Figure(chart, rows, caption)


@register_figure("variety", lambda context: [{"condition": context.conditions[0]}])
def build_variety_figure(context: Context, condition: str) -> Figure:
    rows = require_rows(
        comparisons.compute_diversity_effects(context.results, context.study, condition),
        'This needs three or more generators and train_on = ["each", "leave-one-out"].',
    )
    subtitle = f"Means over at least {pluralize(rows['cells'].min(), 'cell')}; 95% intervals"
    labels = {"before": "Trained on one generator", "after": "Trained on several"}
    chart = build_auc_pairs_chart(rows, "detector", labels, "AUC on unseen generators", subtitle)
    caption = (
        f"AUC on a held-out generator ({get_condition_label(condition)}), of models trained on "
        f"each other generator and on all of them together. {subtitle}."
    )
    return Figure(chart, rows, caption)
