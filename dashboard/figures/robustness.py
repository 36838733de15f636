"""Pooled and per-source results against the severity of a condition."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import altair as alt
import pandas as pd

from gengap.dashboard.charts import cell_charts, primitives, style
from gengap.dashboard.charts.cell_charts import MAX_LINE_COUNT
from gengap.dashboard.charts.figure_types import Column, Columns, Figure, Table
from gengap.dashboard.charts.style import METRICS, Chart, Palette
from gengap.dashboard.figures.context import Context, describe_model
from gengap.dashboard.figures.filters import NO_FILTERS, Filters
from gengap.dashboard.figures.generalisation import list_worst_cell_choices
from gengap.dashboard.figures.registry import (
    Choices,
    NoDataError,
    filter_equal,
    register_figure,
    require_rows,
)
from gengap.dashboard.figures.wording import (
    MIN_HEADLINE_IMAGE_COUNT,
    REAL_EXPOSURE_LABELS,
    get_condition_label,
)
from gengap.pipeline.common.errors import format_truncated_list, pluralize
from gengap.pipeline.images.conditions import MATCHED
from gengap.pipeline.stats.aggregation import UNKNOWN
from gengap.pipeline.store import comparisons, robustness, training_sets
from gengap.pipeline.store.grouping import Grouping, list_series
from gengap.pipeline.store.pooled_metrics import compute_pooled_metrics
from gengap.pipeline.store.robustness import MATCHING_FAMILY, OTHER_FAMILY

PooledMetric = Literal["auc", "tpr", "fpr", "accuracy", "balanced_accuracy"]

_FAMILY_LABELS = {
    MATCHING_FAMILY: "Format matching",
    "Noise, in levels": "Noise, in steps of 1/255",
}
_CHART_HEIGHT = 320
_MAX_HEATMAP_ROW_COUNT = 14
_MAX_UNSLANTED_CHARACTER_COUNT = 76  # of all condition labels together
_NO_RESULTS = "These filters select no results under these conditions."


def list_families(context: Context) -> dict[str, str]:
    """Map each family of the study's conditions to its label."""
    return {
        family: get_condition_label(conditions[1])
        if family == OTHER_FAMILY and len(conditions) == 2
        else _FAMILY_LABELS.get(family, family)
        for family, conditions in robustness.group_conditions(context.conditions).items()
    }


def list_exposures(context: Context, filters: Filters) -> list[str]:
    """Return those of seen and unseen that the selected detectors have results for.

    Seen comes first, because it separates the effect of a condition from that of a new generator.
    """
    selection = replace(filters.to_selection(context), exposure=None)
    exposures = context.results.get_or_compute(
        ("detector exposures", context.study, selection.detectors),
        lambda: {s.keys["exposure"] for s in list_series(context.results, selection, "detector")},
    )
    return [exposure for exposure in ("seen", "unseen") if exposure in exposures]


def summarize_robustness(
    context: Context, family: str, trained_on: str | None = None, filters: Filters = NO_FILTERS
) -> tuple[str, list[str]]:
    """Return the answer in one sentence, and badges for the facts that qualify it."""
    try:
        _, ranking = _compute_detector_metrics(context, family, trained_on, filters)
    except NoDataError as error:
        return str(error), []
    best = ranking.iloc[0]
    changes = [
        f"{METRICS[name].title} from {best[f'baseline_{name}']:{METRICS[name].format}} to "
        f"{best[name]:{METRICS[name].format}}"
        for name in ("tpr", "fpr", "auc")
        if pd.notna(best[name]) and (name != "auc" or pd.isna(best["tpr"]))
    ]
    if not changes:
        return "This database keeps no rates at this threshold under these conditions.", []
    rival_count = int(ranking["is_complete"].sum())
    rank = f" has the best worst case of {rival_count} detectors" if rival_count > 1 else ""
    sentence = (
        f"{best['detector']}{rank}: under {get_condition_label(best['condition'])}, its pooled "
        f"{' and '.join(changes).replace(' from ', ' goes from ', 1)}."
    )
    badges = [
        filters.describe_operating_point(context),
        _describe_generators(best),
        REAL_EXPOSURE_LABELS.get(best["real_exposure"], ""),
        f"n = {best['n_fake']:,} fake, {best['n_real']:,} real",
    ]
    if any(0 < best[name] < MIN_HEADLINE_IMAGE_COUNT for name in ("n_fake", "n_real")):
        badges.append("small sample")
    unmatched = comparisons.list_unmatched_detectors(context.results, context.study)
    if unmatched and MATCHED in _list_conditions(context, family):
        badges.append(f"{format_truncated_list(unmatched)}: not format-matched")
    return sentence, list(dict.fromkeys(filter(None, badges)))


def _list_family_choices(context: Context) -> Iterator[Choices]:
    return ({"family": family} for family in robustness.group_conditions(context.conditions))


def _list_rate_choices(context: Context) -> Iterator[Choices]:
    for choices in _list_family_choices(context):
        yield from (choices | {"metric": metric} for metric in ("tpr", "fpr"))


@register_figure("robustness_by_detector", _list_rate_choices)
def build_robustness_figure(
    context: Context,
    family: str,
    metric: PooledMetric = "tpr",
    trained_on: str | None = None,
    filters: Filters = NO_FILTERS,
) -> Figure:
    """Build one line for each detector. Without `trained_on`, its widest training sets are used."""
    rows, ranking = _compute_detector_metrics(context, family, trained_on, filters)
    title = METRICS[metric].title
    rows = require_rows(rows.dropna(subset=metric), f"These results have no {title}.")
    rows = rows[rows["detector"].isin(ranking["detector"][:MAX_LINE_COUNT])]
    counts = {"tpr": rows["n_fake"], "fpr": rows["n_real"]}
    points = rows.assign(n=counts.get(metric, rows["n_fake"] + rows["n_real"]))
    chart = _build_lines(context, points, "detector", metric, family, context.detector_palette)
    exposure = next((name for name in rows["exposure"] if name != "unknown"), None)
    subtitle = f"Pooled over {'real ' if metric == 'fpr' else ''}images"
    if exposure and metric != "fpr":
        subtitle += f" of {exposure} generators"
    if metric != "auc":
        subtitle += f", at {filters.describe_operating_point(context)}"
    subtitle += "; 95% intervals"
    if len(ranking) > MAX_LINE_COUNT:
        subtitle += f"; the {MAX_LINE_COUNT} best of {len(ranking)} detectors"
    columns = ["detector", "exposure", "real_exposure", "condition", "n_fake", "n_real"]
    detectors = describe_model({"detector": "each detector", "trained_on": trained_on or UNKNOWN})
    return Figure(
        style.set_title_and_size(chart, title, subtitle, _CHART_HEIGHT),
        rows[[*columns, metric, f"{metric}_low", f"{metric}_high"]],
        f"{title} of {detectors}, as real and fake test images are altered alike. {subtitle}.",
    )


@register_figure("degradation", _list_family_choices)
def build_degradation_table(
    context: Context, family: str, trained_on: str | None = None, filters: Filters = NO_FILTERS
) -> Table:
    _, ranking = _compute_detector_metrics(context, family, trained_on, filters)
    first_degraded = ranking["degrades_at"].map(get_condition_label, na_action="ignore")
    has_rates = ranking[["tpr", "fpr"]].notna().any(axis=1)
    rows = ranking.assign(
        degrades_at=first_degraded.astype(object).fillna(
            has_rates.map({True: "none", False: "n/a"})
        ),
        condition=ranking["condition"].map(get_condition_label),
    )
    columns: Columns = {
        "detector": "Detector",
        "degrades_at": "Degrades at",
        "condition": "Worst condition",
        "baseline_tpr": Column("TPR before", ".1%"),
        "tpr": Column("TPR after", ".1%"),
        "baseline_fpr": Column("FPR before", ".1%"),
        "fpr": Column("FPR after", ".1%"),
        "n_fake": Column("Fakes", ",.0f"),
        "n_real": Column("Real images", ",.0f"),
    }
    caption = (
        f"Pooled rates at {filters.describe_operating_point(context)}, before and after each "
        f"detector's worst condition ({_describe_generators(ranking.iloc[0]) or 'real images'}). A "
        f"detector degrades where its TPR falls by {100 * robustness.MIN_TPR_DROP:g} points or its "
        f"FPR rises by {100 * robustness.MIN_FPR_RISE:g}, beyond the 95% interval."
    )
    return Table("Degradation", rows, columns, caption)


def _list_training_set_choices(context: Context) -> Iterator[Choices]:
    cells = training_sets.get_ranked_cells(context.results, context.study)
    if cells["detector"].nunique() > 1:
        trained_on = training_sets.find_most_common_training_set(cells)
        for choices in _list_family_choices(context):
            yield {"trained_on": trained_on, **choices, "metric": "auc"}


@register_figure("worn_detectors", _list_training_set_choices)
def build_training_set_figure(
    context: Context,
    trained_on: str,
    family: str,
    metric: PooledMetric,
    filters: Filters = NO_FILTERS,
) -> Figure:
    return build_robustness_figure(context, family, metric, trained_on, filters)


def _list_model_choices(context: Context) -> Iterator[Choices]:
    for cell in list_worst_cell_choices(context):
        for choices in _list_family_choices(context):
            yield {"detector": cell["model"][0], "trained_on": cell["model"][1], **choices}


@register_figure("worn_auc", _list_model_choices)
def build_source_auc_figure(
    context: Context, detector: str, trained_on: str, family: str, filters: Filters = NO_FILTERS
) -> Figure:
    rows = _compute_source_metrics(context, detector, trained_on, family, filters)
    rows = _select_values(rows, "auc", "n_fake")
    chart = _build_source_chart(context, rows, "auc", family, "AUC by generator", "")
    model = describe_model({"detector": detector, "trained_on": trained_on})
    caption = f"AUC of {model} on each generator, as real and fake images are altered alike."
    return Figure(chart, _get_source_data(rows, "auc"), caption)


@register_figure("worn_flags", _list_model_choices)
def build_source_rates_figure(
    context: Context,
    detector: str,
    trained_on: str,
    family: str,
    rate: Literal["tpr", "fpr"] | None = None,
    filters: Filters = NO_FILTERS,
) -> Figure:
    """Build each generator's TPR, each real source's FPR or, without `rate`, both."""
    rows = _compute_source_metrics(context, detector, trained_on, family, filters)
    is_real = rows["n_fake"] == 0
    parts = {
        "fpr": _select_values(rows[is_real], "fpr", "n_real"),
        "tpr": _select_values(rows[~is_real], "tpr", "n_fake"),
    }
    rows = parts[rate] if rate else pd.concat(parts.values())
    titles = {"tpr": "TPR by generator", "fpr": "FPR by real source"}
    title = titles[rate] if rate else " and ".join(titles.values())
    operating_point = f" at {filters.describe_operating_point(context)}"
    chart = _build_source_chart(context, rows, rate or "tpr", family, title, operating_point)
    model = describe_model({"detector": detector, "trained_on": trained_on})
    caption = f"{title}, for {model}{operating_point}, as the test images are altered."
    return Figure(chart, _get_source_data(rows, "rate"), caption)


def _list_conditions(context: Context, family: str) -> list[str]:
    families = robustness.group_conditions(context.conditions)
    if family == OTHER_FAMILY and families and family not in families:
        return list(dict.fromkeys(name for names in families.values() for name in names))
    if family not in families:
        raise NoDataError(f"This study has no conditions of the family '{family}'.")
    return families[family]


def _compute_detector_metrics(
    context: Context, family: str, trained_on: str | None, filters: Filters
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the pooled metrics by detector and condition, and `summarize_degradation` of them."""
    conditions = _list_conditions(context, family)
    if filters.exposure is None:
        exposure = next(iter(list_exposures(context, filters)), None)
        filters = filters.model_copy(update={"exposure": exposure})
    selection = filters.to_selection(context, *conditions)
    if trained_on:
        names = {trained_on, UNKNOWN}.intersection(context.models["trained_on"])
        selection = replace(selection, trained_on=tuple(sorted(names)))
    selection = robustness.restrict_to_common_sources(context.results, selection)
    rows = compute_pooled_metrics(context.results, selection, Grouping(common_images=True))
    if rows.empty:  # the detectors scored different images
        rows = compute_pooled_metrics(context.results, selection, Grouping())
    rows = require_rows(rows, _NO_RESULTS).drop_duplicates(["detector", "condition"])
    return rows, require_rows(robustness.summarize_degradation(rows, conditions), _NO_RESULTS)


def _compute_source_metrics(
    context: Context, detector: str, trained_on: str, family: str, filters: Filters
) -> pd.DataFrame:
    require_rows(filter_equal(context.models, detector=detector, trained_on=trained_on))
    selection = replace(
        filters.to_selection(context, *_list_conditions(context, family)),
        detectors=(detector,),
        trained_on=(trained_on,),
    )
    rows = compute_pooled_metrics(context.results, selection, Grouping(("source",)))
    # The seen and the unseen series each repeat the real sources.
    return rows.drop_duplicates(["source", "condition"])


def _select_values(rows: pd.DataFrame, metric: str, count_column: str) -> pd.DataFrame:
    values = {f"value{suffix}": rows[f"{metric}{suffix}"] for suffix in ("", "_low", "_high")}
    return rows.assign(n=rows[count_column], **values).dropna(subset="value")


def _get_source_data(rows: pd.DataFrame, value_name: str) -> pd.DataFrame:
    data = rows[["source", "condition", "n", "value", "value_low", "value_high"]]
    return data.rename(columns=lambda name: name.replace("value", value_name))


def _build_source_chart(
    context: Context, rows: pd.DataFrame, metric: str, family: str, title: str, qualifier: str
) -> Chart:
    """Build lines for a few sources, or else a heatmap of the sources that change most."""
    if rows["condition"].nunique() < 2:
        raise NoDataError(_NO_RESULTS)
    source_count = rows["source"].nunique()
    if source_count <= MAX_LINE_COUNT:
        points = _get_source_data(rows, metric)
        has_real_sources = metric == "tpr" and (rows["n_fake"] == 0).any()
        axis_title = "TPR or FPR" if has_real_sources else None
        chart = _build_lines(context, points, "source", metric, family, context.palette, axis_title)
        subtitle = f"{style.format_sample_size(rows['n'])}{qualifier}; 95% intervals"
        return style.set_title_and_size(chart, title, subtitle, _CHART_HEIGHT)
    by_source = rows.groupby("source", sort=False)
    order = pd.DataFrame(
        {
            "is_large": by_source["n"].min() >= MIN_HEADLINE_IMAGE_COUNT,
            "change": by_source["value"].max() - by_source["value"].min(),
        }
    ).sort_values(["is_large", "change"], ascending=False, kind="stable")
    sources = order.index[:_MAX_HEATMAP_ROW_COUNT]
    rows = rows[rows["source"].isin(sources)]
    labels = [get_condition_label(name) for name in _list_conditions(context, family)]
    cells = rows.assign(
        row=pd.Categorical(rows["source"], sources, ordered=True),
        column=pd.Categorical(rows["condition"].map(get_condition_label), labels, ordered=True),
    )
    subtitle = f"{len(sources)} of {source_count} sources{qualifier}, largest change first"
    if (cells["n"] < MIN_HEADLINE_IMAGE_COUNT).any():
        subtitle += f"; faint: under {MIN_HEADLINE_IMAGE_COUNT} images"
    heading = style.make_title(title, subtitle)
    return cell_charts.build_cell_heatmap(
        cells, metric, ("Condition", "Source"), heading, MIN_HEADLINE_IMAGE_COUNT
    )


def _build_lines(
    context: Context,
    rows: pd.DataFrame,
    series: str,
    metric: str,
    family: str,
    palette: Palette,
    axis_title: str | None = None,
) -> Chart:
    labels = [get_condition_label(name) for name in _list_conditions(context, family)]
    is_crowded = len(labels) * max(map(len, labels)) > _MAX_UNSLANTED_CHARACTER_COUNT
    x = alt.X(
        "condition:O",
        title=None,
        scale=alt.Scale(domain=labels),
        axis=alt.Axis(labelAngle=-30 if is_crowded else 0, labelLimit=style.MAX_LABEL_WIDTH),
    )
    number_format = METRICS[metric].format
    # The minimum spans keep a negligible change from filling the plot.
    if metric == "fpr":
        domain = [0, max(0.05, *rows["fpr_high"].fillna(rows["fpr"]))]
    else:
        domain = [min(0.5, *rows[f"{metric}_low"].fillna(rows[metric])), 1]
    scale = alt.Scale(domain=domain, nice=True)
    axis = alt.Axis(format="~%" if "%" in number_format else "~g", tickCount=5)
    y = alt.Y(f"{metric}:Q", title=axis_title or METRICS[metric].title, scale=scale, axis=axis)
    points = rows[[series, "n", metric, f"{metric}_low", f"{metric}_high"]].assign(
        condition=rows["condition"].map(get_condition_label)
    )
    # Unrelated conditions have no order, so a line through them would suggest a trend.
    is_ordered = family != OTHER_FAMILY or len(labels) == 2
    chart = primitives.build_lines(points, series, x, y, metric, number_format, palette, is_ordered)
    if metric == "auc":
        return style.layer_charts(chart, style.make_reference_line("y", 0.5))
    return chart


def _describe_generators(row: pd.Series) -> str:
    exposure = "" if row["exposure"] == "unknown" else f"{row['exposure']} "
    count = int(row["n_generators"])
    return pluralize(count, f"{exposure}generator") if count else ""
