"""Detectors ranked by pooled AUC, by their worst generator's AUC, or by TPR."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import altair as alt
import pandas as pd

from gengap.dashboard.charts import dot_plots, primitives, style
from gengap.dashboard.charts.figure_types import Column, Columns, Figure, Table
from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.filters import NO_FILTERS, Filters, OpenUnitInterval
from gengap.dashboard.figures.registry import Choices, NoDataError, register_figure, require_rows
from gengap.dashboard.figures.wording import (
    EXPOSURE_LABELS,
    LABEL_SEPARATOR,
    MIN_HEADLINE_IMAGE_COUNT,
    get_condition_label,
    join_sentences,
)
from gengap.pipeline.common.errors import format_truncated_list, pluralize
from gengap.pipeline.stats import thresholds
from gengap.pipeline.store import training_sets
from gengap.pipeline.store.grouping import Grouping, get_thresholds
from gengap.pipeline.store.pooled_metrics import compute_pooled_metrics
from gengap.pipeline.store.selection import ScoreSelection

# The values of these three types are choices in selection.json.
Novelty = Literal["generator", "kind", "any"]  # what must be unseen in training
TrainingSetFilter = Literal["any", "one", "several"]  # the number of training generators
Order = Literal["auc", "worst", "caught"]

DEFAULT_TARGET_FPR = 0.01
NO_AUC_MESSAGE = "A ranking needs real and fake images that every detector scored."
_SORT_COLUMNS = {"auc": "auc", "worst": "worst_auc", "caught": "tpr"}
_SERIES_FIELDS = ["detector", "exposure"]


@dataclass(frozen=True)
class Ranking:
    """The choices that the figures `ranking`, `caught` and `leaders` share."""

    context: Context
    condition: str
    novelty: Novelty
    sets: TrainingSetFilter
    by: Order
    filters: Filters

    @property
    def operating_point(self) -> str:
        return self.filters.describe_operating_point(self.context)

    def compute_rows(self) -> pd.DataFrame:
        """Return the leaderboard's rows with each one's worst generator, best and unseen first."""
        results, selection = self.context.results, self._select_scores()
        # The AUC needs no threshold, so it is also given for a model that has none for a target.
        stored = replace(selection, operating_point=None)
        rows = compute_pooled_metrics(results, stored, Grouping(common_images=True))
        rows = require_rows(rows.dropna(subset="auc"), self._explain_no_rows())
        rates = compute_pooled_metrics(results, selection, Grouping(common_images=True))
        rate_columns = [name + end for name in ("tpr", "fpr") for end in ("", "_low", "_high")]
        auc_columns = ["auc", "auc_low", "auc_high"]
        count_columns = ["n_generators", "n_fake", "n_real", "real_exposure"]
        rows = rows[[*_SERIES_FIELDS, *auc_columns, *count_columns]]
        rows = rows.merge(rates[[*_SERIES_FIELDS, *rate_columns]], "left")
        cells = compute_pooled_metrics(results, stored, Grouping(("source",), common_images=True))
        cells = cells.assign(is_small=cells["n_fake"] < MIN_HEADLINE_IMAGE_COUNT).dropna(
            subset="auc"
        )
        worst = cells.sort_values(["is_small", "auc"], kind="stable").drop_duplicates(
            _SERIES_FIELDS
        )
        worst = worst.set_index(_SERIES_FIELDS)[["source", *auc_columns]].add_prefix("worst_")
        rows = rows.join(worst, on=_SERIES_FIELDS)
        rows = rows.sort_values(_SORT_COLUMNS[self.by], ascending=False, kind="stable")
        rows = rows.sort_values("exposure", key=lambda names: names == "seen", kind="stable")
        labels = rows["detector"]
        if rows["exposure"].nunique() > 1:
            labels = (labels + LABEL_SEPARATOR + rows["exposure"]).where(
                rows["exposure"] != "unknown", labels
            )
        return rows.assign(row=labels).reset_index(drop=True)

    def describe_scope(self, rows: pd.DataFrame) -> str:
        """Describe the generators of `rows`, claiming only what is known of the training sets."""
        exposures, scope = set(rows["exposure"]), "all generators"
        if {"seen", "unseen"} <= exposures:
            scope = "seen and unseen generators"
        elif "unseen" in exposures:
            scope = "unseen generator families" if self.novelty == "kind" else "unseen generators"
        elif "seen" in exposures:
            scope = "seen generators"
        set_sizes = {"any": "", "one": ", trained on one", "several": ", trained on several"}
        return f"{scope}{set_sizes[self.sets]} ({get_condition_label(self.condition)})"

    def describe_omissions(self, rows: pd.DataFrame) -> str:
        detectors = self.filters.detectors or self.context.cells["detector"].unique()
        omitted = [name for name in detectors if name not in set(rows["detector"])]
        return join_sentences(
            f"Without such a result: {format_truncated_list(omitted)}." if omitted else "",
            describe_unknown_training(rows),
        )

    def describe_threshold_sample(self) -> str:
        """Return a warning if too few real images set the threshold for a target FPR, or ""."""
        if (target_fpr := self.filters.false_alarms) is None:
            return ""
        fitted = get_thresholds(self.context.results, self._select_scores()).values()
        counts = [int(one.fit.effective_count) for one in fitted if one.fit]
        if counts and min(counts) < (required_count := thresholds.get_min_real_count(target_fpr)):
            images = pluralize(min(counts), "independent real image")
            return f"A threshold was set on {images}; the target needs {required_count:,}."
        return ""

    def _select_scores(self) -> ScoreSelection:
        selection = apply_novelty(
            self.filters.to_selection(self.context, self.condition), self.novelty
        )
        if self.sets == "any":
            return selection
        sizes = training_sets.describe_training_sets(self.context.results, self.context.study)[
            "sources"
        ]
        is_selected = sizes > 1 if self.sets == "several" else sizes == 1
        if not is_selected.any():
            count = "several generators" if self.sets == "several" else "exactly one generator"
            raise NoDataError(f"No model of this study is known to have trained on {count}.")
        return replace(selection, models=tuple(sizes.index[is_selected]))

    def _explain_no_rows(self) -> str:
        if self.novelty == "any" or self.context.cells["auc"].isna().all():
            return NO_AUC_MESSAGE
        noun = "generator family" if self.novelty == "kind" else "generator"
        return (
            f"These models have no common result on an unseen {noun}. `gengap evaluate` tests the "
            "stored models on a new generator."
        )


def apply_novelty(selection: ScoreSelection, novelty: Novelty) -> ScoreSelection:
    if novelty == "any":
        return selection
    return replace(selection, exposure="unseen", exclude_seen_families=novelty == "kind")


def get_default_novelty(context: Context, condition: str) -> Novelty:
    cells = training_sets.get_ranked_cells(context.results, context.study, condition)
    return "any" if cells.dropna(subset="auc")["seen"].fillna(False).all() else "generator"


def describe_unknown_training(rows: pd.DataFrame) -> str:
    names = rows["detector"][rows["exposure"] == "unknown"].unique()
    return f"The training data of {format_truncated_list(names)} is unknown." if len(names) else ""


def _list_default_choices(context: Context) -> Iterator[Choices]:
    headline = context.conditions[0]
    novelties = [get_default_novelty(context, headline)]
    if context.sources.query("not is_real")["kind"].duplicated().any():
        novelties.append("kind")
    for novelty in novelties:
        yield {"condition": headline, "novelty": novelty, "sets": "any", "by": "auc"}


def _apply_target(filters: Filters, target: float | None, reals: Sequence[str]) -> Filters:
    """`target` applies only if `filters` has no operating point. None keeps each model's own."""
    if target is None or filters.operating_point is not None:
        return filters
    return filters.model_copy(update={"false_alarms": target, "set_on": list(reals)})


@register_figure("ranking", _list_default_choices)
def build_ranking_figure(
    context: Context,
    condition: str,
    novelty: Novelty,
    sets: TrainingSetFilter,
    by: Order,
    target: OpenUnitInterval | None = DEFAULT_TARGET_FPR,
    reals: Sequence[str] = (),
    filters: Filters = NO_FILTERS,
) -> Figure:
    ranking = Ranking(context, condition, novelty, sets, by, _apply_target(filters, target, reals))
    rows = ranking.compute_rows()
    scope, labels = ranking.describe_scope(rows), {"worst_auc": "Worst generator", "auc": "Pooled"}
    chart = dot_plots.build_auc_pairs_chart(
        rows, "row", labels, "AUC", f"On {scope}; 95% intervals"
    )
    caption = join_sentences(
        f"AUC on {scope}, pooled over images and on each detector's worst generator, with 95% "
        "intervals.",
        ranking.describe_omissions(rows),
    )
    return Figure(chart, rows.drop(columns="row"), caption)


@register_figure("caught", _list_default_choices)
def build_tpr_figure(
    context: Context,
    condition: str,
    novelty: Novelty,
    sets: TrainingSetFilter,
    by: Order,
    target: OpenUnitInterval | None = DEFAULT_TARGET_FPR,
    reals: Sequence[str] = (),
    filters: Filters = NO_FILTERS,
) -> Figure:
    ranking = Ranking(context, condition, novelty, sets, by, _apply_target(filters, target, reals))
    rows = require_rows(
        ranking.compute_rows().dropna(subset="tpr"),
        f"The TPR at {ranking.operating_point} needs per-image scores, which this copy lacks.",
    )
    title = f"TPR at {ranking.operating_point}"
    labels = [f"{row.tpr:.1%} (FPR {row.fpr:.1%})" for row in rows.itertuples()]
    chart = primitives.build_rate_bars(
        rows.assign(label=labels), "row", "tpr", alt.ColorValue(style.BLUE)
    )
    chart = style.set_title_and_size(
        chart, title, "Pooled over images; 95% intervals", 34 * len(rows)
    )
    caption = join_sentences(
        f"{title} on {ranking.describe_scope(rows)}, pooled over images, with 95% intervals and "
        "the FPR on the test images.",
        ranking.describe_threshold_sample(),
    )
    return Figure(chart, rows.drop(columns="row"), caption)


@register_figure("leaders", _list_default_choices)
def build_leaders_table(
    context: Context,
    condition: str,
    novelty: Novelty,
    sets: TrainingSetFilter,
    by: Order,
    target: OpenUnitInterval | None = DEFAULT_TARGET_FPR,
    reals: Sequence[str] = (),
    filters: Filters = NO_FILTERS,
) -> Table:
    ranking = Ranking(context, condition, novelty, sets, by, _apply_target(filters, target, reals))
    rows = ranking.compute_rows()
    timings = context.models.groupby("detector")[["train_seconds", "images_per_second"]].median()
    rows = rows.join(timings, on="detector").assign(
        generators=rows["exposure"].map(EXPOSURE_LABELS)
    )
    is_one_test = rows["exposure"].eq("seen").nunique() == 1
    columns: Columns = {
        "detector": "Detector",
        **({"generators": "Generators"} if rows["exposure"].nunique() > 1 else {}),
        "auc": Column("AUC", ".3f", "max" if is_one_test else None),
        "worst_auc": Column("Worst AUC", ".3f", "max" if is_one_test else None),
        "tpr": Column("TPR", ".1%"),
        "fpr": Column("FPR", ".1%"),
        "train_seconds": Column("Training, s", ".1f"),
        "images_per_second": Column("Images/s", ",.0f"),
        "n_fake": Column("Fakes", ",.0f"),
        "worst_source": "Worst generator",
    }
    caption = join_sentences(
        f"Detectors on {ranking.describe_scope(rows)}, pooled over images. TPR and FPR are at "
        f"{ranking.operating_point}.",
        ranking.describe_threshold_sample(),
        ranking.describe_omissions(rows),
    )
    return Table("Detectors", rows, columns, caption)
