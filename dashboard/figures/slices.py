"""One model's results for each source and each value of one image dimension."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from gengap.dashboard.charts import colour_scales, primitives, style
from gengap.dashboard.charts.figure_types import Column, Columns, Figure, Table
from gengap.dashboard.figures.context import Context, ModelKey, describe_model
from gengap.dashboard.figures.filters import OpenUnitInterval
from gengap.dashboard.figures.generalisation import list_worst_cell_choices
from gengap.dashboard.figures.pivot_data import MAX_VALUE_COUNT, list_values
from gengap.dashboard.figures.registry import Choices, NoDataError, register_figure, require_rows
from gengap.dashboard.figures.wording import get_condition_label
from gengap.pipeline.stats.probabilities import to_logit
from gengap.pipeline.store import dimensions
from gengap.pipeline.store.grouping import Grouping
from gengap.pipeline.store.pooled_metrics import compute_pooled_metrics
from gengap.pipeline.store.selection import ScoreSelection


def _list_default_slicings(context: Context) -> Iterator[Choices]:
    for column in dimensions.list_dimensions(context.results, context.study):
        if column not in (*dimensions.SOURCE_DIMENSIONS, *dimensions.FILE_PROPERTIES):
            for cell in list_worst_cell_choices(context):
                model, condition = cell["model"], cell["condition"]
                yield {"model": model, "condition": condition, "column": column, "threshold": 0.5}


@register_figure("slice_flags", _list_default_slicings)
def build_slice_flags_figure(
    context: Context, model: ModelKey, condition: str, column: str, threshold: OpenUnitInterval
) -> Figure:
    rows, caption = _compute_slices(context, model, condition, column, threshold)
    horizontal, vertical = sorted(("source", "slice"), key=lambda side: rows[side].nunique())
    cells = rows.rename(columns=lambda name: name.replace("rate", "value"))
    chart = primitives.build_heatmap(
        cells.assign(row=rows[vertical], column=rows[horizontal]),
        ("source", column) if horizontal == "source" else (column, "source"),
        ".1%",
        colour_scales.HIGHER_IS_BETTER_RAMP,
        style.make_title("Share of images flagged", "TPR for generators, FPR for real sources"),
    )
    return Figure(chart, rows, f"The share of images flagged by {caption}")


@register_figure("slice_table", _list_default_slicings)
def build_slice_table(
    context: Context, model: ModelKey, condition: str, column: str, threshold: OpenUnitInterval
) -> Table:
    rows, caption = _compute_slices(context, model, condition, column, threshold)
    columns: Columns = {
        "source": "source",
        "slice": column,
        "n": Column("n", ",.0f"),
        "rate": Column("flagged", ".1%"),
        "auc": Column("AUC", ".3f"),
        "against": "AUC against",
    }
    return Table("Slices", rows, columns, f"The results of {caption}")


def _compute_slices(
    context: Context, model: ModelKey, condition: str, column: str, threshold: float
) -> tuple[pd.DataFrame, str]:
    if (value_count := len(list_values(context, column))) > MAX_VALUE_COUNT:
        raise NoDataError(f"'{column}' has {value_count:,} values; the limit is {MAX_VALUE_COUNT}.")
    model_row = context.get_model(model)
    selection = ScoreSelection(
        context.study,
        (condition,),
        models=(model_row["model"],),
        operating_point=to_logit(threshold),
    )
    grouping = Grouping(("source", column), "model")
    metrics = require_rows(
        compute_pooled_metrics(context.results, selection, grouping),
        "The database has no per-image scores of this model under this condition.",
    )
    against_all = compute_pooled_metrics(
        context.results, selection, replace(grouping, narrow_reals=False)
    )
    has_own_reals = (metrics["n_real"] > 0) & (metrics["n_real"] != against_all["n_real"])
    aucs = {
        name: metrics[name].where(has_own_reals, against_all[name])
        for name in ("auc", "auc_low", "auc_high")
    }
    is_fake = metrics["n_fake"] > 0
    rows = pd.DataFrame(
        {
            "source": metrics["source"],
            "slice": metrics[column].astype(str),
            "n": metrics["n_fake"].where(is_fake, metrics["n_real"]),
            **{
                "rate" + end: metrics["tpr" + end].where(is_fake, metrics["fpr" + end])
                for end in ("", "_low", "_high")
            },
            **aucs,
            "against": has_own_reals.map({True: "the same slice", False: "all real images"}).where(
                aucs["auc"].notna()
            ),
        }
    )
    scope = f"{get_condition_label(condition)}, threshold {threshold:g}"
    return rows, f"{describe_model(model_row)}, by source and {column} ({scope})."
