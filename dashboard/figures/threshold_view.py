"""A model, or a detector's models together, at the thresholds that a rule gives them."""

import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Literal, NamedTuple

import pandas as pd
from pydantic import Field, FiniteFloat

from gengap.dashboard.figures.context import Context, get_model_key
from gengap.dashboard.figures.filters import NO_FILTERS, Filters, OpenUnitInterval
from gengap.dashboard.figures.registry import Choices, NoDataError, require_rows
from gengap.dashboard.figures.wording import format_percent, get_condition_label
from gengap.pipeline.common.errors import format_truncated_list, pluralize
from gengap.pipeline.stats import pooling
from gengap.pipeline.stats.pooling import Interval
from gengap.pipeline.stats.probabilities import to_logit, to_probability
from gengap.pipeline.store import grouping, training_sets
from gengap.pipeline.store.costs import CostModel
from gengap.pipeline.store.grouping import Grouping, Level, ScoreGroup
from gengap.pipeline.store.pooled_metrics import compute_pooled_metrics
from gengap.pipeline.store.rates import DecisionThreshold, FprTarget
from gengap.pipeline.store.selection import Exposure, ScoreSelection

CostParameters = tuple[OpenUnitInterval, Annotated[float, Field(gt=0)]]  # as in CostModel
# The first value is the URL's `by`. A target FPR may name the real sources that set it.
ThresholdRule = (
    tuple[Literal["probability", "false-alarms"], OpenUnitInterval]
    | tuple[Literal["false-alarms"], OpenUnitInterval, list[str]]
    | tuple[Literal["cost"], CostParameters]
    | tuple[Literal["file"], FiniteFloat]  # a logit
)
DEFAULT_RULE: ThresholdRule = ("probability", 0.5)
DEFAULT_COST_MODEL = CostModel(0.05, 10)
INFINITE_THRESHOLD_LABELS = {math.inf: "flag nothing", -math.inf: "flag everything"}
_NO_SCORES = (
    "This model has no per-image scores for these sources under this condition. If the database is "
    "a slim copy, `gengap run` restores them."
)


class SeriesKey(NamedTuple):
    """A `ModelKey`, optionally narrowed to the generators of one `exposure`.

    Without `trained_on`, it is the detector's series for that exposure, as on the leaderboard.
    """

    detector: str
    trained_on: str | None
    seed: int | None
    exposure: Exposure | None = None


@dataclass(frozen=True)
class ThresholdView:
    context: Context
    model: SeriesKey
    condition: str
    rule: ThresholdRule
    filters: Filters = NO_FILTERS  # only its generators, families and real sources apply

    @cached_property
    def series(self) -> SeriesKey:
        return SeriesKey(*self.model)

    @property
    def level(self) -> Level:
        return "detector" if self.series.exposure else "model"

    @cached_property
    def selection(self) -> ScoreSelection:
        return replace(
            self.filters.to_selection(self.context, self.condition),
            detectors=(self.series.detector,),
            models=get_model_ids(self.context, self.series),
            exposure=None if self.series.exposure == "unknown" else self.series.exposure,
            operating_point=_to_operating_point(self.rule),
        )

    @cached_property
    def group(self) -> ScoreGroup:
        """The thresholded scores of all selected sources."""
        self._validate_thresholds()
        for group in grouping.iter_groups(
            self.context.results, self.selection, Grouping((), self.level)
        ):
            if group.keys.get("exposure") == self.series.exposure:
                return group
        raise NoDataError(_NO_SCORES)

    @cached_property
    def thresholds(self) -> dict[str, DecisionThreshold]:
        """The threshold of each model that contributes scores."""
        fitted = grouping.get_thresholds(self.context.results, self.selection)
        return {
            part.model: fitted[part.model]
            for replicate in self.group.replicates
            for part in (*replicate.fakes, *replicate.reals)
        }

    @property
    def has_one_threshold(self) -> bool:
        return len({threshold.logit for threshold in self.thresholds.values()}) == 1

    @property
    def median_logit(self) -> float:
        return statistics.median_low(threshold.logit for threshold in self.thresholds.values())

    def compute_metrics(self, *by: str, base_rate: float | None = None) -> pd.DataFrame:
        """Return the pooled metrics. With `base_rate`, the precision is for that share of fakes."""
        _ = self.group  # raises if there are no per-image scores
        rows = self.filter_rows(
            compute_pooled_metrics(self.context.results, self.selection, Grouping(by, self.level))
        )
        return rows if base_rate is None else assign_precision(rows, base_rate)

    def filter_rows(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Keep this series' rows: a selection by exposure also passes unknown training data."""
        if self.series.exposure:
            rows = rows[rows["exposure"] == self.series.exposure]
        return rows.reset_index(drop=True)

    def compute_source_rates(self) -> pd.DataFrame:
        """Return each source's `rate` of flagged images: generators, then real, the worst first."""
        rows = self.compute_metrics("source")
        is_real = rows["n_fake"] == 0
        rates = {
            "rate" + end: rows["fpr" + end].where(is_real, rows["tpr" + end])
            for end in ("", "_low", "_high")
        }
        counts = rows["n_real"].where(is_real, rows["n_fake"])
        table = rows[["source"]].assign(
            is_real=is_real,
            n=counts,
            flagged=(counts * rates["rate"]).round(3),
            **rates,
            real_exposure=rows["real_exposure"].where(is_real),
        )
        order = table.assign(quality=table["rate"].where(~is_real, -table["rate"])).sort_values(
            ["is_real", "quality", "n"], ascending=[True, True, False]
        )
        return table.loc[order.index].reset_index(drop=True)

    def compute_generator_metrics(self, base_rate: float | None = None) -> pd.DataFrame:
        """Return each generator's metrics against its paired real sources."""
        rows = self.compute_metrics("source", base_rate=base_rate).query("n_fake > 0")
        return require_rows(rows, "This needs a generator. `gengap evaluate` adds one.")

    def describe_threshold(self) -> str:
        """Return a phrase that can follow "at", such as "threshold 0.5"."""
        match self.rule:
            case ("probability", probability):
                return f"threshold {probability}"
            case ("file", logit):
                return f"logit {logit:g}"
            case ("false-alarms", float(target_fpr), *_):
                return f"a target FPR of {format_percent(target_fpr)}"
        return "the least-cost threshold"

    def format_fitted_threshold(self) -> str:
        """Return the threshold's value, such as "threshold 0.87"; for several, their median."""
        logit = self.median_logit
        if logit in INFINITE_THRESHOLD_LABELS:
            return INFINITE_THRESHOLD_LABELS[logit]
        prefix = "" if self.has_one_threshold else "median "
        probability = to_probability(logit)
        is_extreme = not 0.001 < probability < 0.999
        return prefix + (f"logit {logit:.3g}" if is_extreme else f"threshold {probability:.3g}")

    def describe_series(self) -> str:
        detector, trained_on, _, exposure = self.series
        name = detector
        if (self.context.models["detector"] == detector).sum() > 1 and trained_on is not None:
            name += f" trained on {self.context.training_set_labels[trained_on]}"
        return f"{name} on {exposure} generators" if exposure in ("seen", "unseen") else name

    def describe(self) -> str:
        """Return the series, threshold and condition, for a caption."""
        condition = get_condition_label(self.condition)
        return f"{self.describe_series()}, at {self.describe_threshold()} ({condition})"

    def _validate_thresholds(self) -> None:
        models = self.context.models.query("detector == @self.series.detector")["model"]
        fitted = grouping.get_thresholds(self.context.results, self.selection)
        if not fitted.keys().isdisjoint(self.selection.models or models):
            return
        if isinstance(target := self.selection.operating_point, FprTarget):
            raise NoDataError(
                "A threshold for a target FPR is set on real images, and this model has no scores "
                f"for {format_truncated_list(target.sources) or 'any'} under "
                f"{self.context.conditions[0]}."
            )
        raise NoDataError(
            "The least-cost threshold is set on validation scores of real and fake images, and "
            "this model has none. Use a target FPR, or give `gengap import` a split column with "
            "some rows marked valid."
        )


def get_model_ids(context: Context, series: SeriesKey) -> tuple[str, ...]:
    """Return the id of the one model that `series` names, or nothing for a whole detector."""
    if series.trained_on is None:
        return ()
    return (context.get_model((series.detector, series.trained_on, series.seed or 0))["model"],)


def list_exposures(context: Context, series: SeriesKey) -> list[Exposure]:
    """Return the exposures for which `series` has results, unseen first."""
    selection = ScoreSelection(
        context.study, detectors=(series.detector,), models=get_model_ids(context, series)
    )

    def list_series_exposures() -> list[Exposure]:
        all_series = grouping.list_series(context.results, selection, "detector")
        return [one.keys["exposure"] for one in all_series]

    return context.results.get_or_compute(("series exposures", selection), list_series_exposures)


def assign_precision(rows: pd.DataFrame, base_rate: float | pd.Series) -> pd.DataFrame:
    """Replace the precision columns of pooled metrics with those at `base_rate`."""
    rows = rows.assign(base_rate=base_rate)
    ends = ("", "_low", "_high")
    precisions = [
        pooling.compute_precision(
            Interval(*(row["tpr" + end] for end in ends)),
            Interval(*(row["fpr" + end] for end in ends)),
            row["base_rate"],
        )
        for row in rows.to_dict("records")
    ]
    rows[["precision" + end for end in ends]] = precisions
    return rows


def format_image_counts(row: pd.Series) -> str:
    return (
        f"{pluralize(int(row['n_fake']), 'fake')} and {pluralize(int(row['n_real']), 'real image')}"
    )


def list_model_choices(context: Context, **choices: object) -> Iterator[Choices]:
    """Yield the default choices for each detector's model that has its lowest AUC."""
    cells = training_sets.get_ranked_cells(context.results, context.study, context.conditions[0])
    worst_cells = cells.sort_values("auc", kind="stable").drop_duplicates("detector").sort_index()
    for cell in worst_cells.to_dict("records"):
        model = get_model_key(cell)
        yield {"model": model, "condition": cell["condition"], "rule": DEFAULT_RULE, **choices}


def _to_operating_point(rule: ThresholdRule) -> float | FprTarget | CostModel:
    if rule[0] == "cost":
        return CostModel(*rule[1])
    if rule[0] == "file":
        return float(rule[1])
    if rule[0] == "probability":
        return to_logit(rule[1])
    return FprTarget(rule[1], tuple(rule[2]) if len(rule) == 3 else ())
