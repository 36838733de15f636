"""The state of the filter bar, as figures receive it and pins store it."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.wording import format_percent
from gengap.pipeline.commands.compute_metrics import resolve_operating_point
from gengap.pipeline.common.errors import GengapError, format_unknown_name
from gengap.pipeline.common.validation import Settings
from gengap.pipeline.stats.probabilities import to_probability
from gengap.pipeline.store.rates import FprTarget
from gengap.pipeline.store.selection import ScoreSelection

OpenUnitInterval = Annotated[float, Field(gt=0, lt=1)]


class Filters(Settings):
    """An empty list selects everything. Without an operating point, each model uses its own."""

    detectors: list[str] = []
    generators: list[str] = []
    families: list[str] = []  # selected in addition to `generators`
    real_sources: list[str] = []
    exposure: Literal["seen", "unseen"] | None = None
    threshold: OpenUnitInterval | None = None  # a probability
    false_alarms: OpenUnitInterval | None = None  # a target FPR
    set_on: list[str] = []  # the real sources that set the threshold for `false_alarms`
    logit: Annotated[float, Field(allow_inf_nan=False)] | None = None  # from a point.json

    @model_validator(mode="after")
    def _validate_one_operating_point(self) -> Self:
        if sum(value is not None for value in (self.threshold, self.false_alarms, self.logit)) > 1:
            raise ValueError("expected at most one of threshold, false_alarms and logit")
        return self

    @property
    def operating_point(self) -> float | FprTarget | None:
        if self.false_alarms is not None:
            return FprTarget(self.false_alarms, tuple(self.set_on))
        return resolve_operating_point(self.threshold, None) if self.logit is None else self.logit

    def list_generators(self, context: Context) -> list[str]:
        """Return the selected generators, in the study's order."""
        fakes = context.sources.query("not is_real")
        for noun, names, column in (
            ("generator", self.generators, "source"),
            ("generator family", self.families, "kind"),
        ):
            if unknown := sorted(set(names) - set(fakes[column])):
                raise GengapError(format_unknown_name(noun, unknown[0], fakes[column].unique()))
        if self.generators or self.families:
            fakes = fakes[fakes["source"].isin(self.generators) | fakes["kind"].isin(self.families)]
        return fakes["source"].tolist()

    def to_selection(self, context: Context, *conditions: str) -> ScoreSelection:
        """Return the scores to compute from. Without `conditions`, all are selected."""
        generators = self.list_generators(context) if self.generators or self.families else []
        sources = (*generators, *self.real_sources)
        return ScoreSelection(
            context.study,
            conditions,
            tuple(self.detectors),
            exposure=self.exposure,
            where=(("source", sources),) if sources else (),
            operating_point=self.operating_point,
        )

    def describe_operating_point(self, context: Context) -> str:
        """Return a phrase that can follow "at", such as "threshold 0.5"."""
        if self.false_alarms is not None:
            return f"a target FPR of {format_percent(self.false_alarms)}"
        if self.logit is not None:
            return f"threshold {to_probability(self.logit):.3g}"
        if self.threshold is not None:
            return f"threshold {self.threshold:g}"
        logits = context.models["threshold"].unique()
        if len(logits) == 1:
            return f"threshold {to_probability(float(logits[0])):.3g}"
        return "each model's own threshold"


NO_FILTERS = Filters()
