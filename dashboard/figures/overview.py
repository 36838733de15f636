"""A study's leaderboard, its one-sentence answer, and where each detector does worst."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import pandas as pd

from gengap.dashboard.charts import cell_charts, style
from gengap.dashboard.charts.figure_types import Column, Columns, Figure, Table
from gengap.dashboard.charts.leaderboard import build_leaderboard_chart, get_leaderboard_height
from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.explore import sort_cells
from gengap.dashboard.figures.filters import NO_FILTERS, Filters
from gengap.dashboard.figures.registry import Choices, NoDataError, register_figure, require_rows
from gengap.dashboard.figures.wording import (
    EXPOSURE_LABELS,
    LABEL_SEPARATOR,
    MIN_HEADLINE_IMAGE_COUNT,
    REAL_EXPOSURE_LABELS,
    format_percent,
    get_condition_label,
)
from gengap.pipeline.common.errors import format_truncated_list, pluralize
from gengap.pipeline.images.conditions import MATCHED
from gengap.pipeline.store import comparisons
from gengap.pipeline.store.grouping import Grouping
from gengap.pipeline.store.leaderboard import get_known_sources
from gengap.pipeline.store.pooled_metrics import DEFAULT_ROC_FPR, compute_pooled_metrics

_MAX_FAMILY_COUNT = 16
_NO_SCORES = "No model of this study scores these test images as real or fake."
_NO_COMMON_IMAGES = "The detectors have no test images in common, so they are not ranked."


def compute_leaderboard(
    context: Context, condition: str, filters: Filters = NO_FILTERS
) -> pd.DataFrame:
    """Return a row for each detector and exposure, on the images that all compared ones scored.

    Detectors are sorted by their AUC on unseen generators; those without one come last.
    """
    rows = _compute_metrics(context, condition, filters)
    require_rows(rows, _NO_SCORES)
    is_seen = rows["exposure"] == "seen"
    best_first = rows.assign(is_seen=is_seen, lacks_auc=rows["auc"].isna()).sort_values(
        ["lacks_auc", "is_seen", "auc"], ascending=[True, True, False], kind="stable"
    )
    ranks = {name: rank for rank, name in enumerate(best_first["detector"].unique())}
    ranked = best_first.sort_values("detector", key=lambda names: names.map(ranks), kind="stable")
    return ranked[rows.columns].reset_index(drop=True)


def summarize_leader(
    context: Context, condition: str | None = None, filters: Filters = NO_FILTERS
) -> tuple[str, list[str]]:
    """Return the study's answer in one sentence, and badges for the facts that qualify it."""
    condition = condition or context.conditions[0]
    try:
        rows = compute_leaderboard(context, condition, filters)
    except NoDataError as error:
        return str(error), []
    leader = rows.iloc[0]
    operating_point = filters.describe_operating_point(context)
    rates = " and ".join(
        f"{name.upper()} {leader[name]:.1%}" for name in ("tpr", "fpr") if pd.notna(leader[name])
    )
    badges = _list_badges(context, condition, leader)
    if pd.isna(leader["auc"]):
        if leader["n_fake"] == 0 and not context.sources["is_real"].all() and len(rows) > 1:
            return _NO_COMMON_IMAGES, []
        reason = "An AUC needs both real and fake images."
        return f"At {operating_point}, {leader['detector']} has {rates}. {reason}", badges
    is_seen = rows["exposure"] == "seen"
    rivals = rows[(is_seen == is_seen.iloc[0]) & rows["auc"].notna()]
    verb = "reaches"
    if (rival_count := rivals["detector"].nunique()) > 1:
        is_tied = rivals["auc"].iloc[1] == leader["auc"]
        verb = f"{'ties for first of' if is_tied else 'leads'} {rival_count} detectors with"
    exposure = "" if leader["exposure"] == "unknown" else f"{leader['exposure']} "
    generators = pluralize(int(leader["n_generators"]), f"{exposure}generator")
    sentence = f"On {generators}, {leader['detector']} {verb} AUC {leader['auc']:.3f}"
    return (
        f"{sentence}; at {operating_point} it has {rates}." if rates else f"{sentence}."
    ), badges


def _list_headline_choices(context: Context) -> Iterator[Choices]:
    yield {"condition": context.conditions[0]}


def _list_leaderboard_choices(context: Context) -> Iterator[Choices]:
    for metric in ("auc", "tpr_at_fpr"):
        yield {"condition": context.conditions[0], "metric": metric}


@register_figure("leaderboard", _list_leaderboard_choices)
def build_leaderboard_figure(
    context: Context,
    condition: str,
    metric: Literal["auc", "tpr_at_fpr"] = "auc",
    filters: Filters = NO_FILTERS,
) -> Figure:
    rows = compute_leaderboard(context, condition, filters).dropna(subset=metric)
    require_rows(rows, "A ranking needs real and fake images that every detector scored.")
    is_auc = metric == "auc"
    title = "AUC" if is_auc else _get_tpr_label(filters)
    chart = build_leaderboard_chart(
        rows, metric, title, ".3f" if is_auc else ".1%", from_zero=not is_auc
    )
    subtitle = f"{get_condition_label(condition)}; pooled over images, with 95% intervals"
    height = get_leaderboard_height(rows["detector"].nunique())
    columns = ["detector", "exposure", "real_exposure", "n_fake", "n_real"]
    data = rows[[*columns, metric, f"{metric}_low", f"{metric}_high"]]
    caption = f"{title} of each detector. {subtitle}."
    if not is_auc:
        caption += " The TPR is read off the test ROC curve."
    return Figure(style.set_title_and_size(chart, title, subtitle, height), data, caption)


@register_figure("leaderboard_table", _list_headline_choices)
def build_leaderboard_table(
    context: Context, condition: str, filters: Filters = NO_FILTERS
) -> Table:
    rows = compute_leaderboard(context, condition, filters)
    known_sources = get_known_sources(context.results, context.study)
    speeds = context.models.groupby("detector")["images_per_second"].median()
    rows = rows.assign(
        generators=rows["exposure"].map(EXPOSURE_LABELS),
        reals=rows["real_exposure"].map(EXPOSURE_LABELS | {"mixed": "Partly seen"}),
        speed=rows["detector"].map(speeds),
        known_source_count=[len(known_sources.get(name, ())) for name in rows["detector"]],
    )
    # Seen and unseen rows are different tests, so no column has one best value.
    is_one_test = rows["exposure"].eq("seen").nunique() == 1
    best: Literal["max"] | None = "max" if is_one_test else None
    has_training_data = (rows["exposure"] != "unknown").any()
    columns: Columns = {
        "detector": "Detector",
        **({"generators": "Generators", "reals": "Real sources"} if has_training_data else {}),
        "auc": Column("AUC", ".3f", best),
        "tpr_at_fpr": Column(_get_tpr_label(filters), ".1%", best),
        "tpr": Column("TPR", ".1%"),
        "fpr": Column("FPR", ".1%"),
        "precision": Column("Precision", ".1%"),
        "n_fake": Column("Fakes", ",.0f"),
        "n_real": Column("Real images", ",.0f"),
        **(
            {"known_source_count": Column("Sources known in training", ",.0f")}
            if known_sources
            else {}
        ),
        **({"speed": Column("Images/s", ",.1f")} if rows["speed"].gt(0).any() else {}),
    }
    caption = (
        f"Detectors on the test images that all of them scored ({get_condition_label(condition)}), "
        f"pooled over images. TPR, FPR and precision are at "
        f"{filters.describe_operating_point(context)}. Brackets give 95% intervals."
    )
    return Table("Leaderboard", rows, columns, caption)


@register_figure("families", _list_headline_choices)
def build_families_figure(
    context: Context, condition: str, filters: Filters = NO_FILTERS
) -> Figure:
    """Build the heatmap of each detector's AUC on the generator families that are hardest."""
    rows = _compute_metrics(context, condition, filters, "kind").dropna(subset="auc")
    require_rows(rows, "An AUC needs both real and fake images.")
    leaderboard = compute_leaderboard(context, condition, filters)
    rows = leaderboard[["detector", "exposure"]].merge(rows)
    cells = rows.rename(columns=lambda name: name.replace("auc", "value")).assign(
        row=_label_series(rows), column=rows["kind"], n=rows[["n_fake", "n_real"]].min(axis=1)
    )
    leader_cells = sort_cells(cells[cells["row"] == cells["row"].iloc[0]], "auc", ["column"])
    families = list(dict.fromkeys([*leader_cells["column"], *cells["column"]]))
    cells = sort_cells(cells[cells["column"].isin(families[:_MAX_FAMILY_COUNT])], "auc", [])
    cells["column"] = pd.Categorical(cells["column"].astype(str), families, ordered=True)
    fakes = context.sources.query("not is_real")
    noun = "generator family" if fakes["kind"].nunique() < len(fakes) else "generator"
    subtitle = f"{get_condition_label(condition)}; pooled over images; the leader's worst first"
    if len(families) > _MAX_FAMILY_COUNT:
        subtitle += f", {_MAX_FAMILY_COUNT} of {len(families)}"
    if (cells["n"] < MIN_HEADLINE_IMAGE_COUNT).any():
        subtitle += f"; faint: under {MIN_HEADLINE_IMAGE_COUNT} images"
    title = f"AUC by {noun}"
    chart = cell_charts.build_cell_heatmap(
        cells,
        "auc",
        (noun.capitalize(), "Detector"),
        style.make_title(title, subtitle),
        MIN_HEADLINE_IMAGE_COUNT,
    )
    columns = ["detector", "exposure", "kind", "auc", "auc_low", "auc_high", "n_fake", "n_real"]
    return Figure(chart, rows[columns], f"{title}. {subtitle}.")


@register_figure("worst_sources", _list_headline_choices)
def build_worst_sources_table(
    context: Context, condition: str, filters: Filters = NO_FILTERS
) -> Table:
    """Build the table of each detector's lowest-AUC generator and highest-FPR real source."""
    series = compute_leaderboard(context, condition, filters).drop_duplicates("detector")
    rows = _compute_metrics(context, condition, filters, "source")
    keys = ["detector", "exposure"]
    is_fake = rows["n_fake"] > 0
    generators = rows[is_fake & (rows["n_fake"] >= MIN_HEADLINE_IMAGE_COUNT)].dropna(subset="auc")
    generators = generators.sort_values("auc", kind="stable").drop_duplicates(keys)
    reals = rows[~is_fake & (rows["n_real"] >= MIN_HEADLINE_IMAGE_COUNT) & (rows["fpr"] > 0)]
    reals = reals.sort_values("fpr", ascending=False, kind="stable").drop_duplicates(keys)
    if generators.empty and reals.empty:
        raise NoDataError(f"No source has {MIN_HEADLINE_IMAGE_COUNT} test images or more.")
    generator_columns = [*keys, "source", "auc", "auc_low", "auc_high", "tpr", "n_fake"]
    real_columns = [*keys, "source", "real_exposure", "fpr", "fpr_low", "fpr_high", "n_real"]
    table = (
        series[keys]
        .merge(generators[generator_columns].rename(columns={"source": "generator"}), "left")
        .merge(reals[real_columns].rename(columns={"source": "real_source"}), "left")
    )
    table["generator"] = _append_exposure(table["generator"], table["exposure"])
    table["real_source"] = _append_exposure(table["real_source"], table["real_exposure"])
    columns: Columns = {
        "detector": "Detector",
        "generator": "Worst generator",
        "auc": Column("AUC", ".3f"),
        "tpr": Column("TPR", ".1%"),
        "n_fake": Column("Fakes", ",.0f"),
        "real_source": "Worst real source",
        "fpr": Column("FPR", ".1%"),
        "n_real": Column("Real images", ",.0f"),
    }
    caption = (
        "Each detector's generator with the lowest AUC and real source with the highest FPR, "
        f"among sources with at least {MIN_HEADLINE_IMAGE_COUNT} test images "
        f"({get_condition_label(condition)}). Rates are at "
        f"{filters.describe_operating_point(context)}."
    )
    return Table("Worst sources", table, columns, caption)


def _compute_metrics(context: Context, condition: str, filters: Filters, *by: str) -> pd.DataFrame:
    selection = filters.to_selection(context, condition)
    grouping = Grouping(by, common_images=True)
    roc_fpr = filters.false_alarms or DEFAULT_ROC_FPR
    rows = compute_pooled_metrics(context.results, selection, grouping, roc_fpr)
    if rows.empty and not by and len(context.models):
        unrestricted = replace(grouping, common_images=False)
        if len(compute_pooled_metrics(context.results, selection, unrestricted, roc_fpr)):
            raise NoDataError(_NO_COMMON_IMAGES)
    return rows


def _list_badges(context: Context, condition: str, leader: pd.Series) -> list[str]:
    badges = [REAL_EXPOSURE_LABELS.get(leader["real_exposure"], "")]
    if leader["exposure"] == "unknown":
        known = get_known_sources(context.results, context.study).get(leader["detector"])
        badges = [
            f"known training overlap: {len(known)} of {len(context.sources)} sources"
            if known
            else REAL_EXPOSURE_LABELS["unknown"]
        ]
    badges.append(f"n = {leader['n_fake']:,} fake, {leader['n_real']:,} real")
    if 0 < min(leader["n_fake"], leader["n_real"]) < MIN_HEADLINE_IMAGE_COUNT:
        badges.append("small sample")
    if condition == MATCHED and (
        unmatched := comparisons.list_unmatched_detectors(context.results, context.study)
    ):
        badges.append(f"{format_truncated_list(unmatched)}: original images")
    return list(filter(None, badges))


def _get_tpr_label(filters: Filters) -> str:
    return f"TPR at {format_percent(filters.false_alarms or DEFAULT_ROC_FPR)} FPR"


def _label_series(rows: pd.DataFrame) -> pd.Series:
    if rows["exposure"].nunique() == 1:
        return rows["detector"]
    return _append_exposure(rows["detector"], rows["exposure"])


def _append_exposure(names: pd.Series, exposures: pd.Series) -> pd.Series:
    labels = [
        ""
        if pd.isna(name)
        else LABEL_SEPARATOR.join([name, exposure])
        if exposure in ("seen", "unseen")
        else name
        for name, exposure in zip(names, exposures.fillna(""), strict=True)
    ]
    return pd.Series(labels, names.index, str)
