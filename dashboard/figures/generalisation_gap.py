"""Detectors by generator or family, pooled over images: the generalisation gap and a heatmap."""

from collections.abc import Iterator
from typing import Literal

import pandas as pd

from gengap.dashboard.charts import cell_charts, dot_plots, scores, style
from gengap.dashboard.charts.figure_types import Figure
from gengap.dashboard.charts.style import METRICS, MetricName, Palette
from gengap.dashboard.figures import generalisation, overview
from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.explore import sort_cells
from gengap.dashboard.figures.filters import NO_FILTERS, Filters
from gengap.dashboard.figures.generalisation import NO_SCORES_MESSAGE, describe_metric
from gengap.dashboard.figures.registry import (
    Choices,
    NoDataError,
    filter_equal,
    register_figure,
    require_rows,
)
from gengap.dashboard.figures.wording import (
    LABEL_SEPARATOR,
    MIN_HEADLINE_IMAGE_COUNT,
    REAL_EXPOSURE_LABELS,
    get_condition_label,
    join_sentences,
)
from gengap.pipeline.common.errors import pluralize
from gengap.pipeline.images.conditions import MATCHED
from gengap.pipeline.store import comparisons, histograms, leaderboard, training_sets
from gengap.pipeline.store.grouping import Grouping, iter_groups
from gengap.pipeline.store.pooled_metrics import EXTRA_METRIC_NAMES, compute_pooled_metrics

Level = Literal["kind", "source"]
LEVEL_TITLES: dict[Level, str] = {"kind": "Generator family", "source": "Generator"}
MAX_ROW_COUNT = 15  # of a chart with `worst_only`
KNOWN_SOURCE_MARK = " †"
_SAME_SUBJECTS = "same subjects"
_GAP_ROW_HEIGHTS, _PREFERRED_GAP_HEIGHT = (24, 56), 360
_SUFFIXES = ("", "_low", "_high")


def has_families(context: Context) -> bool:
    fakes = context.sources.query("not is_real")
    return 1 < fakes["kind"].nunique() < len(fakes)


def list_leave_one_out_detectors(context: Context) -> list[str]:
    """Return the detectors with several multi-generator models that omit different generators."""
    cells = training_sets.get_ranked_cells(context.results, context.study, context.conditions[0])
    held_out = cells[(cells["sources"] > 1) & ~cells["seen"].fillna(True).astype(bool)]
    held_out = held_out.drop_duplicates(["detector", "trained_on", "tested_on"])
    return [
        str(detector)
        for detector, rows in held_out.groupby("detector", sort=False)
        if rows["trained_on"].nunique() > 1 and rows["tested_on"].is_unique
    ]


def compute_cells(
    context: Context, metric: str, condition: str, level: Level | None, filters: Filters
) -> pd.DataFrame:
    """Return `value` for each detector, exposure and `row`: a generator, a family or all fakes."""
    rows = compute_pooled_metrics(
        context.results,
        filters.to_selection(context, condition),
        Grouping((level,) if level else (), common_images=True),
        include_extra=metric in EXTRA_METRIC_NAMES,
    )
    name = "tpr_at_fpr" if metric == "tpr_at_1pct_fpr" else metric
    rows = rows[rows["n_fake"] > 0].dropna(subset=name)
    counts = {"tpr": rows["n_fake"], "fpr": rows["n_real"]}
    return rows.assign(
        row=rows[level] if level else "",
        n=counts.get(metric, rows[["n_fake", "n_real"]].min(axis=1)),
        **{f"value{suffix}": rows[name + suffix] for suffix in _SUFFIXES},
    )


def compute_heatmap_cells(
    context: Context, metric: str, condition: str, level: Level, filters: Filters
) -> pd.DataFrame:
    """Return the cells of the heatmap, with the leader's column and its worst rows first.

    A generator with real images of the same subjects has a second row, with that `real_source`.
    """
    cells = compute_cells(context, metric, condition, level, filters).assign(real_source="")
    require_rows(cells, _explain_missing_metric(metric))
    series = overview.compute_leaderboard(context, condition, filters)[["detector", "exposure"]]
    first_series = series.merge(cells).iloc[0]
    leader_cells = filter_equal(cells, **first_series[["detector", "exposure"]]).assign(column="")
    names = dict.fromkeys([*sort_cells(leader_cells, metric, ["row"])["row"], *cells["row"]])
    pairs = leaderboard.get_same_subject_pairs(context.results, context.study)
    parts, row_labels = [cells], []
    for name in names:
        row_labels.append(name)
        real = pairs.get(name) if level == "source" else None
        if real and real in (filters.real_sources or [real]):
            row_labels.append(LABEL_SEPARATOR.join([name, _SAME_SUBJECTS]))
            pair_filters = narrow_filters(filters, level, name, real)
            pair_cells = compute_cells(context, metric, condition, level, pair_filters)
            parts.append(pair_cells.assign(row=row_labels[-1], real_source=real))
    cells = series.merge(pd.concat(parts))
    columns = cells["detector"]
    if cells["exposure"].nunique() > 1:
        labels = columns + LABEL_SEPARATOR + cells["exposure"]
        columns = labels.where(cells["exposure"] != "unknown", columns)
    return cells.assign(
        row=pd.Categorical(cells["row"], row_labels, ordered=True),
        column=pd.Categorical(columns, columns.unique(), ordered=True),
        is_known_source=_find_known_sources(context, cells, level),
    ).sort_values(["row", "column"], ignore_index=True)


def compute_gaps(
    context: Context, detector: str, metric: str, condition: str, level: Level, filters: Filters
) -> pd.DataFrame:
    """Return `unseen`, `seen` and `gap` (unseen minus seen) for each `row`, the worst first."""
    filters = filters.model_copy(update={"exposure": None})
    cells = filter_equal(
        compute_cells(context, metric, condition, level, filters), detector=detector
    )
    unseen, seen = (filter_equal(cells, exposure=name) for name in ("unseen", "seen"))
    require_rows(unseen, f"{detector} has no such result on an unseen generator.")
    order = sort_cells(unseen.assign(column=""), metric, ["row"])[["row", "n"]].astype({"row": str})
    gaps = order.set_index("row")
    for exposure, rows in (("unseen", unseen), ("seen", seen)):
        renames = {f"value{suffix}": exposure + suffix for suffix in _SUFFIXES}
        renames |= {"n_fake": f"n_{exposure}", "real_exposure": f"{exposure}_real_exposure"}
        gaps = gaps.join(rows.set_index("row")[list(renames)].rename(columns=renames))
    return gaps.assign(gap=gaps["unseen"] - gaps["seen"]).reset_index()


def narrow_filters(filters: Filters, level: Level, name: str, real_source: str = "") -> Filters:
    """Return `filters` for only the generator or family `name`."""
    update = {"generators": [name], "families": []} if level == "source" else {}
    if level == "kind":
        update = {"generators": [], "families": [name]}
    return filters.model_copy(
        update=update | ({"real_sources": [real_source]} if real_source else {})
    )


def select_cell_filters(
    context: Context, filters: Filters, level: Level, cell: pd.Series
) -> Filters:
    """Return the filters that select the images of one row of `compute_heatmap_cells`."""
    if level == "source" or not filters.generators:
        return narrow_filters(filters, level, cell[level], cell["real_source"])
    family = narrow_filters(filters, level, cell[level]).list_generators(context)
    generators = [name for name in filters.list_generators(context) if name in family]
    return filters.model_copy(update={"generators": generators, "families": []})


def summarize_detector(
    context: Context, detector: str, metric: str, condition: str, level: Level, filters: Filters
) -> tuple[str, list[str]]:
    """Return one sentence on how `detector` generalises, and badges that qualify it."""
    overall = filter_equal(
        compute_cells(context, metric, condition, None, filters), detector=detector
    )
    if overall.empty:
        return _explain_missing_metric(metric), []
    number_format, first = METRICS[metric].format, overall.iloc[0]
    values = [
        f"{row.value:{number_format}} on "
        + pluralize(row.n_generators, f"{row.exposure} generator".removeprefix("unknown "))
        for row in overall.itertuples()
    ]
    sentence = f"{detector}: {describe_metric(context, metric, filters)} is {' and '.join(values)}"
    cells = compute_cells(context, metric, condition, level, filters)
    cells = filter_equal(cells, detector=detector, exposure=first["exposure"])
    cells = cells[cells["n"] >= MIN_HEADLINE_IMAGE_COUNT]
    if len(cells) > 1:
        worst = cells.sort_values("value", ascending=METRICS[metric].higher_is_better).iloc[0]
        noun = f"{first['exposure']} {'family' if level == 'kind' else 'generator'}"
        noun = noun.removeprefix("unknown ")
        sentence += f"; its worst {noun} is {worst['row']} ({worst['value']:{number_format}})"
    badge = REAL_EXPOSURE_LABELS.get(first["real_exposure"], "")
    if overall["real_exposure"].nunique() > 1:
        badge = f"{first['exposure']}: {badge}"
    is_small = first["n"] < MIN_HEADLINE_IMAGE_COUNT
    is_unmatched = condition == MATCHED and detector in comparisons.list_unmatched_detectors(
        context.results, context.study
    )
    badges = [badge, "small sample" if is_small else ""]
    return f"{sentence}.", [*badges, f"{detector}: original images" if is_unmatched else ""]


def _list_gap_choices(context: Context) -> Iterator[Choices]:
    level = "kind" if has_families(context) else "source"
    for detector in list_leave_one_out_detectors(context):
        yield {
            "detector": detector,
            "metric": "auc",
            "condition": context.conditions[0],
            "level": level,
        }


@register_figure("generalisation_gap", _list_gap_choices)
def build_gap_figure(
    context: Context,
    detector: str,
    metric: MetricName,
    condition: str,
    level: Level = "source",
    worst_only: bool = False,
    filters: Filters = NO_FILTERS,
) -> Figure:
    all_gaps = compute_gaps(context, detector, metric, condition, level, filters)
    gaps = all_gaps.head(MAX_ROW_COUNT) if worst_only else all_gaps
    chart = dot_plots.build_gap_chart(gaps, metric, LEVEL_TITLES[level], MIN_HEADLINE_IMAGE_COUNT)
    row_height = min(
        max(_PREFERRED_GAP_HEIGHT // len(gaps), _GAP_ROW_HEIGHTS[0]), _GAP_ROW_HEIGHTS[1]
    )
    metric_text = describe_metric(context, metric, filters)
    scope = _describe_rows(gaps, all_gaps, condition)
    subtitle = f"{metric_text}, with unseen minus seen at the right; {scope}"
    caption = join_sentences(
        f"{metric_text} of {detector} on each {LEVEL_TITLES[level].lower()}, unseen and seen in "
        f"training ({get_condition_label(condition)}), pooled over images, with 95% intervals. "
        "Numbers give unseen minus seen.",
        "Unseen results use held-out real sources."
        if (gaps["unseen_real_exposure"] == "unseen").all()
        else "",
    )
    title = f"Generalisation gap of {detector}"
    chart = style.set_title_and_size(chart, title, subtitle, row_height * len(gaps))
    return Figure(chart, gaps.rename(columns={"row": level}).assign(detector=detector), caption)


def _list_heatmap_choices(context: Context) -> Iterator[Choices]:
    if context.cells["seen"].isna().any():
        yield {"metric": "auc", "condition": context.conditions[0]}


@register_figure("generator_heatmap", _list_heatmap_choices)
def build_generator_heatmap(
    context: Context,
    metric: MetricName,
    condition: str,
    level: Level = "source",
    worst_only: bool = False,
    filters: Filters = NO_FILTERS,
) -> Figure:
    all_cells = compute_heatmap_cells(context, metric, condition, level, filters)
    row_labels = all_cells["row"].unique()[: MAX_ROW_COUNT if worst_only else None]
    cells = all_cells[all_cells["row"].isin(row_labels)]
    title = f"{describe_metric(context, metric, filters)} by {LEVEL_TITLES[level].lower()}"
    subtitle = _describe_rows(cells, all_cells, condition).replace("worst", "the leader's worst", 1)
    if cells["is_known_source"].any():
        subtitle += f";{KNOWN_SOURCE_MARK} known to be in training"
    if (cells["real_source"] != "").any():
        subtitle += f"; {_SAME_SUBJECTS}: against real images of those subjects only"
    chart = cell_charts.build_cell_heatmap(
        cells.assign(mark=cells["is_known_source"].map({True: KNOWN_SOURCE_MARK, False: ""})),
        metric,
        ("Detector", LEVEL_TITLES[level]),
        style.make_title(title, subtitle),
        MIN_HEADLINE_IMAGE_COUNT,
    )
    columns = ["detector", "exposure", level, "real_source", "is_known_source", "n_fake", "n_real"]
    data = cells[columns].assign(**{metric + end: cells[f"value{end}"] for end in _SUFFIXES})
    return Figure(chart, data, f"{title}. {subtitle}.")


@register_figure("pooled_scores", lambda _: [])
def build_pooled_scores_figure(
    context: Context, detector: str, condition: str, filters: Filters = NO_FILTERS
) -> Figure:
    """Build the score histograms of the first seed, with unseen and seen fakes apart."""
    selection = filters.to_selection(context, condition)
    groups = [
        group
        for group in iter_groups(context.results, selection, Grouping(common_images=True))
        if group.keys["detector"] == detector and group.replicates[0].fakes
    ]
    if not groups:
        raise NoDataError(NO_SCORES_MESSAGE)
    first = groups[0].replicates[0]
    parts = {"Real images": first.reals}
    for group in groups:
        name = f"Fakes, {group.keys['exposure']}".removesuffix(", unknown")
        parts[name] = group.replicates[0].fakes
    bins = histograms.bin_samples(parts)
    thresholds = {
        generalisation.get_threshold_logit(context, model, filters)
        for model in {part.model for group in groups for part in group.replicates[0].fakes}
    }
    colours = {"Real images": style.NEUTRAL_COLOUR, "Fakes, seen": style.ORANGE}
    palette = Palette({name: colours.get(name, style.BLUE) for name in parts})
    # Models with different thresholds have no common line to draw.
    threshold = thresholds.pop() if len(thresholds) == 1 else float("inf")
    chart = scores.build_histograms(bins, threshold, palette)
    if threshold == float("inf"):
        chart.title = style.make_title("Scores", "Each model has its own threshold")
    return Figure(chart, bins, f"Scores of {detector} ({get_condition_label(condition)}).")


def _find_known_sources(context: Context, cells: pd.DataFrame, level: Level) -> list[bool]:
    """Return whether each cell has a generator that its detector is known to have trained on."""
    labels = context.sources.set_index("source", drop=False)[level]
    known = {
        (detector, labels.get(source))
        for detector, sources in leaderboard.get_known_sources(
            context.results, context.study
        ).items()
        for source in sources
    }
    return [pair in known for pair in zip(cells["detector"], cells[level], strict=True)]


def _describe_rows(shown: pd.DataFrame, available: pd.DataFrame, condition: str) -> str:
    shown_count, available_count = shown["row"].nunique(), available["row"].nunique()
    order = (
        "worst first"
        if shown_count == available_count
        else f"worst {shown_count} of {available_count}"
    )
    text = f"{get_condition_label(condition)}; pooled over images; {order}"
    if (shown["n"] < MIN_HEADLINE_IMAGE_COUNT).any():
        text += f"; faint: under {MIN_HEADLINE_IMAGE_COUNT} images"
    return text


def _explain_missing_metric(metric: str) -> str:
    return (
        f"{METRICS[metric].title} cannot be computed here: no selected result has the real and "
        "fake images, or the per-image scores, that it needs."
    )
