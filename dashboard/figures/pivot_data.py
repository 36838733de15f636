"""Any metric by any two dimensions. It selects and labels; `store.pooled_metrics` computes."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import pandas as pd

from gengap.dashboard.charts.style import METRICS
from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.filters import Filters
from gengap.dashboard.figures.registry import NoDataError, require_rows
from gengap.dashboard.figures.wording import LABEL_SEPARATOR, get_condition_label
from gengap.pipeline.commands.compute_metrics import resolve_operating_point
from gengap.pipeline.common.errors import GengapError, format_unknown_name
from gengap.pipeline.store import dimensions, group_images
from gengap.pipeline.store.grouping import Grouping
from gengap.pipeline.store.pooled_metrics import EXTRA_METRIC_NAMES, compute_pooled_metrics
from gengap.pipeline.store.rates import FprTarget
from gengap.pipeline.store.selection import ScoreSelection

DimensionFilters = dict[str, list[str]]  # dimension: accepted values; an empty list accepts all

THRESHOLD_METRICS = ("tpr", "fpr", "precision", "accuracy", "balanced_accuracy", "f1")
DEFAULT_THRESHOLDS = ("0.01", "0.05", "0.1", "0.3", "0.5", "0.7", "0.9", "0.95", "0.99")
MAX_VALUE_COUNT = 500  # of a dimension on an axis
# The dimensions that every study has, with their labels. A manifest's columns come after these.
RESULT_DIMENSIONS = {
    "detector": "Detector",
    "tested_on": "Generator",
    "kind": "Generator family",
    "real_source": "Real source",
    "exposure": "Seen or unseen",
    "condition": "Condition",
    "threshold": "Threshold",
    "trained_on": "Training set",
    "seed": "Seed",
    "study": "Study",
}
# A value is never averaged over these. One that varies and is on no axis joins the row labels.
_NEVER_AVERAGED = ("study", "detector", "exposure", "condition", "threshold")
_SOURCE_COLUMNS = {"tested_on": "source", "real_source": "source"}
_TARGET_SUFFIXES = ("% false alarms", "% FPR", "%")


class _Slice(NamedTuple):
    """One call of the pooled computation, and the dimension values that it stands for."""

    selection: ScoreSelection
    labels: dict[str, str]


@dataclass(frozen=True)
class Pivot:
    context: Context
    metric: str
    rows: str
    columns: str
    dimension_filters: DimensionFilters
    filters: Filters

    @property
    def axes(self) -> list[str]:
        return list(dict.fromkeys([self.rows, self.columns]))

    def compute_cells(self) -> pd.DataFrame:
        """Return a row for each cell: its dimensions, `row`, `column`, `value` and the counts."""
        cache_key = "pivot", self.context.study, self.metric, *self.axes
        return self.context.results.get_or_compute(
            (*cache_key, repr(self.dimension_filters), repr(self.filters)), self._compute_cells
        )

    def list_scores(self, row: str, column: str) -> tuple[str, pd.DataFrame]:
        """Return the study of one cell, and the per-image scores that its value is made of."""
        cells = self.compute_cells()
        matching = cells[(cells["row"] == row) & (cells["column"] == column)]
        cell = require_rows(matching, "This row and column have no cell.").iloc[0]
        keys = {name: cell[name] for name in ("detector", "exposure", "condition")}
        keys |= {_SOURCE_COLUMNS.get(name, name): cell[name] for name in self._list_image_axes()}
        selection = next(
            part.selection
            for part in self._iter_slices()
            if all(cell[name] == label for name, label in part.labels.items())
        )
        grouping = self._get_grouping()
        scores = self.context.results.get_or_compute(
            ("cell scores", selection, grouping, *keys.items()),
            lambda: group_images.list_group_scores(self.context.results, selection, grouping, keys),
        )
        return selection.study, scores

    def is_ordered(self, axis: str) -> bool:
        if axis in RESULT_DIMENSIONS:
            return axis == "threshold"
        return dimensions.load_dimension(self.context.results, self.context.study, axis).is_ordered

    def _compute_cells(self) -> pd.DataFrame:
        self._validate_axes()
        stored_name = "tpr_at_fpr" if self.metric == "tpr_at_1pct_fpr" else self.metric
        tables = [
            compute_pooled_metrics(
                self.context.results,
                part.selection,
                self._get_grouping(),
                include_extra=self.metric in EXTRA_METRIC_NAMES,
            ).assign(**part.labels)
            for part in self._iter_slices()
        ]
        no_match = "No test image passes these filters."
        cells = require_rows(
            pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(), no_match
        )
        for axis in _SOURCE_COLUMNS.keys() & self.axes:
            cells = cells.rename(columns={"source": axis})
        if "real_source" in self.axes:
            cells = cells[cells["n_fake"] == 0]
        elif {"tested_on", "kind"} & {*self.axes}:
            cells = cells[cells["n_fake"] > 0]
        if exposures := self.dimension_filters.get("exposure"):
            cells = cells[cells["exposure"].isin(exposures)]
        cells = require_rows(cells.dropna(subset=stored_name), self._explain_missing_metric())
        folded = [
            name for name in _NEVER_AVERAGED if name not in self.axes and cells[name].nunique() > 1
        ]
        row_names, column_names = [self.rows, *folded], [self.columns]
        if self.columns == "detector" and "exposure" in folded:
            row_names.remove("exposure")
            column_names.append("exposure")
        counts = {"tpr": cells["n_fake"], "fpr": cells["n_real"]}
        cells = cells.assign(
            row=_format_labels(cells, row_names),
            column=_format_labels(cells, column_names),
            n=counts.get(self.metric, cells[["n_fake", "n_real"]].min(axis=1)),
            **{f"value{end}": cells[stored_name + end] for end in ("", "_low", "_high")},
        )
        names = [*dict.fromkeys([*self.axes, *_NEVER_AVERAGED]), "row", "column"]
        names += ["value", "value_low", "value_high", "n", "n_real", "n_fake", "real_exposure"]
        ordered_axes = [axis for axis in self._list_image_axes() if self.is_ordered(axis)]
        return cells[names].sort_values(ordered_axes, kind="stable", ignore_index=True)

    def _validate_axes(self) -> None:
        if {*self.axes} == _SOURCE_COLUMNS.keys():
            raise NoDataError("An image has one source. Choose generators or real sources.")
        known = list_pivot_dimensions(self.context)
        for name in (*self.axes, *self.dimension_filters):
            if name not in known:
                raise GengapError(format_unknown_name("dimension", name, known))
        for axis in set(self.axes) - RESULT_DIMENSIONS.keys():
            if (value_count := len(list_values(self.context, axis))) > MAX_VALUE_COUNT:
                raise NoDataError(
                    f"'{axis}' has {value_count:,} values; an axis takes up to {MAX_VALUE_COUNT}."
                )

    def _explain_missing_metric(self) -> str:
        if "real_source" in self.axes:
            return "A real source has only an FPR. Choose that metric."
        return (
            f"{METRICS[self.metric].title} cannot be computed here: no cell has the real and fake "
            "images, or the per-image scores, that it needs."
        )

    def _list_image_axes(self) -> list[str]:
        return [
            axis
            for axis in self.axes
            if axis in (*_SOURCE_COLUMNS, "kind") or axis not in RESULT_DIMENSIONS
        ]

    def _get_grouping(self) -> Grouping:
        by = tuple(_SOURCE_COLUMNS.get(axis, axis) for axis in self._list_image_axes())
        return Grouping(by, common_images="detector" in self.axes)

    def _iter_slices(self) -> Iterator[_Slice]:
        results = self.context.results
        default_studies = (
            results.list_studies()["study"] if "study" in self.axes else [self.context.study]
        )
        for study in self.dimension_filters.get("study") or default_studies:
            context = Context(results, results.get_study(study)["study"])
            if (selection := self._select_scores(context)) is None:
                continue
            for (labels, models), (threshold, point) in itertools.product(
                self._list_model_groups(context), self._list_operating_points()
            ):
                yield _Slice(
                    replace(selection, models=models, operating_point=point),
                    labels | {"study": study, "threshold": threshold},
                )

    def _select_scores(self, context: Context) -> ScoreSelection | None:
        """Return None if the study has none of the values that some filter accepts."""
        filters = self.filters
        if context.study != self.context.study:  # the filter bar offers this study's sources only
            filters = filters.model_copy(
                update={"generators": [], "families": [], "real_sources": []}
            )
        requested = {name: values for name, values in self.dimension_filters.items() if values}
        if filters.detectors:
            requested.setdefault("detector", filters.detectors)
        known = list_pivot_dimensions(context)
        if not {*requested, *self.axes} <= known.keys():
            return None
        accepted: dict[str, tuple[str, ...]] = {}
        for name in requested.keys() - {"study", "threshold", "exposure"}:
            study_values = set(list_values(context, name))
            accepted[name] = tuple(value for value in requested[name] if value in study_values)
            if not accepted[name]:
                return None
        selection = filters.to_selection(context, *accepted.get("condition", ()))
        where = [
            (_SOURCE_COLUMNS.get(name, name), values)
            for name, values in sorted(accepted.items())
            if name not in ("detector", "condition", "trained_on", "seed")
        ]
        return replace(
            selection, detectors=accepted.get("detector", ()), where=(*selection.where, *where)
        )

    def _list_model_groups(self, context: Context) -> list[tuple[dict[str, str], tuple[str, ...]]]:
        """Return the models of each training set and seed that an axis or a filter names."""
        models = context.models.astype({"seed": str})
        for name in ("trained_on", "seed"):
            if values := self.dimension_filters.get(name):
                models = models[models[name].isin(values)]
        if axes := [name for name in ("trained_on", "seed") if name in self.axes]:
            return [
                (dict(zip(axes, labels, strict=True)), tuple(group["model"]))
                for labels, group in models.groupby(axes, sort=False)
            ]
        is_unfiltered = len(models) == len(context.models)
        return [({}, () if is_unfiltered else tuple(models["model"]))] if len(models) else []

    def _list_operating_points(self) -> list[tuple[str, float | FprTarget | None]]:
        if self.metric not in THRESHOLD_METRICS:
            return [("any", None)]
        texts = self.dimension_filters.get("threshold")
        if not texts and "threshold" not in self.axes:
            label = self.filters.describe_operating_point(self.context).removeprefix("threshold ")
            return [(label, self.filters.operating_point)]
        return [
            (text, _parse_threshold(text)) for text in dict.fromkeys(texts or DEFAULT_THRESHOLDS)
        ]


def list_pivot_dimensions(context: Context) -> dict[str, str]:
    """Map each dimension of the study to its label."""
    image_dimensions = dimensions.list_dimensions(context.results, context.study)
    return RESULT_DIMENSIONS | {
        name: name for name in image_dimensions if name not in dimensions.SOURCE_DIMENSIONS
    }


def list_values(context: Context, dimension: str) -> list[str]:
    """Return the values of a dimension that a filter can accept."""
    sources = context.sources
    values: Sequence[object] | pd.Series
    if dimension in ("detector", "trained_on", "seed"):
        values = context.models[dimension]
    elif dimension in ("tested_on", "kind"):
        values = sources["source" if dimension == "tested_on" else "kind"][~sources["is_real"]]
    elif dimension == "real_source":
        values = sources["source"][sources["is_real"]]
    elif dimension == "condition":
        values = context.conditions
    elif dimension == "study":
        values = context.results.list_studies()["study"]
    else:
        values = dimensions.load_dimension(context.results, context.study, dimension).labels
    return list(dict.fromkeys(map(str, values)))


def _parse_threshold(text: str) -> float | FprTarget | None:
    """Parse a probability such as "0.9", or a target FPR such as "1%"."""
    suffix = next((suffix for suffix in _TARGET_SUFFIXES if text.endswith(suffix)), "")
    try:
        number = float(text.removesuffix(suffix))
        return resolve_operating_point(*((None, number / 100) if suffix else (number, None)))
    except (ValueError, GengapError) as error:
        raise NoDataError(
            f"'{text}' is not a threshold. Give a probability between 0 and 1, such as 0.9, or a "
            "target FPR between 0% and 100%, such as 1%."
        ) from error


def _format_labels(cells: pd.DataFrame, names: Sequence[str]) -> list[str]:
    parts = [
        cells[name].astype(str).map(get_condition_label)
        if name == "condition"
        else cells[name].astype(str)
        for name in names
    ]
    return [LABEL_SEPARATOR.join(labels) for labels in zip(*parts, strict=True)]
