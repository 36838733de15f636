"""The table of methods: detectors and training sets as rows, generators and means as columns."""

from collections.abc import Iterator, Sequence
from typing import Annotated

import pandas as pd
from pydantic import Field

from gengap.dashboard.charts import style
from gengap.dashboard.charts.figure_types import Column, Table
from gengap.dashboard.charts.style import METRICS, MetricName
from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.filters import NO_FILTERS, Filters
from gengap.dashboard.figures.generalisation import NO_CELLS_MESSAGE, describe_real_exposure
from gengap.dashboard.figures.registry import Choices, register_figure, require_rows
from gengap.dashboard.figures.wording import LABEL_SEPARATOR, get_condition_label, join_sentences
from gengap.pipeline.common.errors import pluralize
from gengap.pipeline.stats.aggregation import UNKNOWN
from gengap.pipeline.store import cell_metrics, comparisons, training_sets
from gengap.pipeline.store.input_sizes import find_reduced_input_sizes
from gengap.pipeline.store.methods_table import (
    HELD_OUT,
    MODEL_FIELDS,
    MethodsTable,
    tabulate_methods,
)

HELD_OUT_LABEL = "Generator held out"
_MEAN_LABELS = {"unseen": "Mean, unseen", "seen": "Mean, seen", "unknown": "Mean"}
_MAX_COLUMNS_BEFORE_MEANS = 8  # with more generators the means come first, so that they are visible


def _list_default_choices(context: Context) -> Iterator[Choices]:
    for condition in comparisons.get_reported_conditions(context.results, context.study):
        cells = training_sets.get_ranked_cells(context.results, context.study, condition)
        if cells.empty:
            continue
        trained_on = training_sets.find_most_common_training_set(cells)
        if len(training_sets.filter_by_training_set(cells, trained_on)) < len(cells):
            yield {"condition": condition, "all_models": True}
        yield {"condition": condition, "trained_on": trained_on}
        if cells["trained_on"][~cells["seen"].fillna(True)].nunique() > 1:
            yield {"condition": condition}


@register_figure("methods_table", _list_default_choices)
def build_methods_table(
    context: Context,
    condition: str,
    trained_on: str | None = None,
    metrics: Annotated[Sequence[MetricName], Field(min_length=1)] | None = None,
    all_models: bool = False,
    filters: Filters = NO_FILTERS,
) -> Table:
    """Build the table for the training set `trained_on`, or for every one with `all_models`.

    With neither, each column comes from the models that have not seen its generator.
    """
    is_held_out = trained_on is None and not all_models
    if is_held_out:
        filters = filters.model_copy(update={"exposure": "unseen"})
    selection = filters.to_selection(context, condition)
    cells = cell_metrics.select_cells(context.results, selection)
    if trained_on is not None:
        cells = training_sets.filter_by_training_set(cells, trained_on)
    require_rows(cells, NO_CELLS_MESSAGE)
    table = tabulate_methods(context.results, cells, metrics, selection, held_out=is_held_out)
    require_rows(
        table.by_generator.dropna(subset="value"), "These metrics need real and fake images."
    )
    rows = _list_models(context, table)
    columns: dict[str, Column | str] = {"method": "Detector", "training_set": "Trained on"}
    values: dict[str, pd.Series] = {}
    for key, label, entries in _iter_columns(context, table):
        for metric, metric_entries in entries.groupby("metric", sort=False):
            info, name = METRICS[str(metric)], f"{key}_{metric}"
            scale, number_format = (1, info.format) if metric == "log_loss" else (100, ".1f")
            by_model = metric_entries.set_index(MODEL_FIELDS)
            values |= {name: scale * by_model["value"], f"{name}_sd": scale * by_model["sd"]}
            best = info.best if by_model["is_comparable"].all() else None
            is_joined, csv_label = metric != table.metrics[0], f"{label}: {info.title}"
            columns[name] = Column(label, number_format, best, is_joined, csv_label)
        counts = entries.drop_duplicates(MODEL_FIELDS).set_index(MODEL_FIELDS)
        for count in counts.columns.intersection(["n_fake", "n_real"]):
            values[f"{key}_{count}"] = counts[count]
            columns[f"{key}_{count}"] = Column(f"{label}: {count}", ",.0f", csv_only=True)
    title = " / ".join(METRICS[metric].title for metric in table.metrics)
    has_reduced_size = (rows["method"] != rows["detector"]).any()
    caption = join_sentences(
        f"{title} in percent" + (", except log loss" if "log_loss" in table.metrics else ""),
        f"({get_condition_label(condition)}), at {filters.describe_operating_point(context)}.",
        _describe_sample(table, describe_real_exposure(context, cells["model"], filters)),
        "± is the standard deviation over seeds." if table.by_generator["sd"].notna().any() else "",
        "Sizes mark reduced input resolution." if has_reduced_size else "",
    )
    return Table(title, rows.join(pd.DataFrame(values), on=MODEL_FIELDS), columns, caption)


def _list_models(context: Context, table: MethodsTable) -> pd.DataFrame:
    """Return the table's rows grouped by training set, with their labels."""
    rows = table.by_generator[MODEL_FIELDS].drop_duplicates()
    detector_order = context.models["detector"].unique().tolist()
    set_labels = context.training_set_labels | {HELD_OUT: HELD_OUT_LABEL}
    rows = rows.sort_values("detector", key=lambda names: names.map(detector_order.index))
    set_order = list(set_labels)
    rows = rows.sort_values(
        "trained_on", key=lambda names: names.map(set_order.index), kind="stable"
    )
    sizes = find_reduced_input_sizes(context.results, context.study)
    return rows.assign(
        method=[
            f"{name}{LABEL_SEPARATOR}{sizes[name]} px" if name in sizes else name
            for name in rows["detector"]
        ],
        training_set=rows["trained_on"].map(set_labels | {UNKNOWN: "Unknown"}),
    ).reset_index(drop=True)


def _iter_columns(context: Context, table: MethodsTable) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Yield the key, the label and the entries of each printed column."""
    by_generator = dict(list(table.by_generator.groupby("tested_on")))
    names = [name for name in context.sources["source"] if name in by_generator]
    generators = [(f"c{index}", name, by_generator[name]) for index, name in enumerate(names)]
    means = [
        (f"mean_{exposure}", _MEAN_LABELS[str(exposure)], entries)
        for exposure, entries in table.means.groupby("exposure", sort=False)
    ]
    yield from means + generators if len(names) > _MAX_COLUMNS_BEFORE_MEANS else generators + means


def _describe_sample(table: MethodsTable, real_exposure: str) -> str:
    entries, common = table.by_generator, table.common_cells
    fake_counts, real_counts = (
        style.format_sample_size(entries[name]).removeprefix("n = ")
        for name in ("n_fake", "n_real")
    )
    generator_count, averaged_count = (
        entries["tested_on"].nunique(),
        common.rows["tested_on"].nunique(),
    )
    means = f"Means are over {pluralize(generator_count, 'generator')}."
    if common.disjoint_fields:
        means = "The rows share no test images, so there is no mean."
    elif averaged_count < generator_count:
        means = (
            f"Means are over {averaged_count} of {generator_count} generators, common to all rows."
        )
    elif table.means["exposure"].nunique() > 1:
        means = f"Means are over {generator_count} generators, seen and unseen apart."
    return f"Per cell: {fake_counts} fakes, {real_counts} real images ({real_exposure}). {means}"
