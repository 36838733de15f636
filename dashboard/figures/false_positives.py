"""Each detector's FPR on each real source, by whether that source was in its training set."""

from collections.abc import Iterator

import pandas as pd

from gengap.dashboard.charts import cell_charts, style
from gengap.dashboard.charts.figure_types import Column, Columns, Figure, Table
from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.explore import sort_cells
from gengap.dashboard.figures.filters import NO_FILTERS, Filters
from gengap.dashboard.figures.generalisation_gap import KNOWN_SOURCE_MARK, MAX_ROW_COUNT
from gengap.dashboard.figures.registry import Choices, register_figure, require_rows
from gengap.dashboard.figures.wording import (
    LABEL_SEPARATOR,
    MIN_HEADLINE_IMAGE_COUNT,
    get_condition_label,
)
from gengap.pipeline.store import comparisons, leaderboard

_TRAINING_LABELS = {
    "unseen": "not in training",
    "mixed": "in some training sets",
    "seen": "in training",
    "unknown": "training data unknown",
}


def has_fpr_by_source(context: Context) -> bool:
    """With one real source and any fake source, each cell already has the only FPR."""
    return bool(context.sources["is_real"].sum() > 1 or context.cells.empty)


def compute_fpr_cells(context: Context, condition: str, filters: Filters) -> pd.DataFrame:
    """Return a heatmap cell for each real source and series, with held-out sources first.

    Rows are sorted by the first column, which has the detector with the lowest worst FPR among
    those with the least exposure to the real sources.
    """
    selection = filters.to_selection(context, condition)
    rows = comparisons.compute_fpr_by_source(context.results, selection)
    require_rows(rows, "No selected model scored real images under this condition.")
    known_sources = leaderboard.get_known_sources(context.results, context.study)
    is_known = [row.source in known_sources.get(row.detector, ()) for row in rows.itertuples()]
    training = rows["real_exposure"].map(_TRAINING_LABELS)
    labels = rows["detector"] + LABEL_SEPARATOR + rows["real_exposure"]
    cells = rows.assign(
        **{f"value{suffix}": rows[f"fpr{suffix}"] for suffix in ("", "_low", "_high")},
        training=training.mask(pd.Series(is_known, rows.index), _TRAINING_LABELS["seen"]),
        mark=[KNOWN_SOURCE_MARK if known else "" for known in is_known],
        row=rows["source"],
        column=labels.where(rows["real_exposure"] != "unknown", rows["detector"]),
        n=rows["n_real"],
        n_fake=0,
    )
    sort_keys = cells.assign(
        exposure_rank=cells["real_exposure"].map(list(_TRAINING_LABELS).index),
        worst_fpr=cells.groupby("column")["fpr"].transform("max"),
    )
    cells = cells.loc[sort_keys.sort_values(["exposure_rank", "worst_fpr"], kind="stable").index]
    first_column = cells[cells["column"] == cells["column"].iloc[0]]
    names = dict.fromkeys([*sort_cells(first_column, "fpr", ["row"])["row"], *cells["row"]])
    return cells.assign(
        row=pd.Categorical(cells["row"], list(names), ordered=True),
        column=pd.Categorical(cells["column"], cells["column"].unique(), ordered=True),
    ).sort_values(["column", "row"], ignore_index=True)


def summarize_worst_source(
    context: Context, condition: str, filters: Filters
) -> tuple[str, list[str]]:
    """Return one sentence on the first column's worst real source, and its badges."""
    worst = compute_fpr_cells(context, condition, filters).iloc[0]
    sentence = (
        f"{worst['detector']}: the highest FPR at {filters.describe_operating_point(context)} is "
        f"{worst['fpr']:.1%}, on {worst['source']}."
    )
    is_small = worst["n_real"] < MIN_HEADLINE_IMAGE_COUNT
    return sentence, [
        worst["training"],
        f"n = {worst['n_real']:,}",
        "small sample" if is_small else "",
    ]


def _list_default_choices(context: Context) -> Iterator[Choices]:
    if has_fpr_by_source(context):
        yield {"condition": context.conditions[0]}


@register_figure("false_alarms", _list_default_choices)
def build_fpr_figure(
    context: Context, condition: str, worst_only: bool = False, filters: Filters = NO_FILTERS
) -> Figure:
    cells = compute_fpr_cells(context, condition, filters)
    title = f"FPR by real source at {filters.describe_operating_point(context)}"
    notes = [get_condition_label(condition)]
    if worst_only and (source_count := cells["row"].nunique()) > MAX_ROW_COUNT:
        cells = cells[cells["row"].cat.codes < MAX_ROW_COUNT]
        notes.append(f"the first column's worst {MAX_ROW_COUNT} of {source_count}")
    if (cells["real_exposure"] != "unknown").any():
        notes.append("seen: the source was in training")
    else:
        notes.append(_TRAINING_LABELS["unknown"])
    if (cells["mark"] != "").any():
        notes.append(f"{KNOWN_SOURCE_MARK.strip()} known to be in training")
    if (cells["n"] < MIN_HEADLINE_IMAGE_COUNT).any():
        notes.append(f"faint: under {MIN_HEADLINE_IMAGE_COUNT} images")
    subtitle = "; ".join(notes)
    chart = cell_charts.build_cell_heatmap(
        cells,
        "fpr",
        ("Detector", "Real source"),
        style.make_title(title, subtitle),
        MIN_HEADLINE_IMAGE_COUNT,
    )
    data = cells[["detector", "source", "training", "fpr", "fpr_low", "fpr_high", "n_real"]]
    return Figure(chart, data, f"{title}. {subtitle}.")


@register_figure("false_alarm_table", _list_default_choices)
def build_fpr_table(context: Context, condition: str, filters: Filters = NO_FILTERS) -> Table:
    columns: Columns = {
        "detector": "Detector",
        "source": "Real source",
        "training": "Training",
        "fpr": Column("FPR", ".1%"),
        "n_real": Column("Real images", ",.0f"),
    }
    caption = (
        f"False positive rate (FPR) on each real source at "
        f"{filters.describe_operating_point(context)} ({get_condition_label(condition)})."
    )
    return Table(
        "FPR by real source", compute_fpr_cells(context, condition, filters), columns, caption
    )
