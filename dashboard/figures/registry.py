"""The registry of figures and tables. Each is a function of a study and of some choices."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pydantic import ConfigDict, ValidationError, validate_call

from gengap.dashboard.charts.figure_types import Figure, Table, skip_schema_validation
from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.wording import join_sentences
from gengap.pipeline.common.errors import GengapError, format_unknown_name
from gengap.pipeline.common.validation import Settings
from gengap.pipeline.images.conditions import MATCHED
from gengap.pipeline.store import comparisons
from gengap.pipeline.store.results import Results

Choices = dict[str, Any]
Output = Figure | Table
ChoiceLister = Callable[[Context], Iterable[Choices]]


class NoDataError(GengapError):
    """The study has no data for this figure. The message says how to produce some."""


class FigureRequest(Settings):
    """One figure or table with its choices. The field names are keys in selection.json."""

    exhibit: str
    study: str
    choices: Choices = {}


@dataclass(frozen=True)
class RegisteredFigure:
    build: Callable[..., Output]
    list_default_choices: ChoiceLister  # one set of choices for each file of a full export
    module: str


FIGURES: dict[str, RegisteredFigure] = {}


def register_figure[Builder: Callable[..., Output]](
    name: str, list_default_choices: ChoiceLister = lambda _: [{}]
) -> Callable[[Builder], Builder]:
    """Register a builder. `name` is public: it starts the file name and the LaTeX label."""

    def register(build: Builder) -> Builder:
        assert name not in FIGURES
        config = ConfigDict(arbitrary_types_allowed=True, defer_build=True)
        validated = validate_call(config=config)(build)
        FIGURES[name] = RegisteredFigure(validated, list_default_choices, build.__module__)
        return build

    return register


def build_output(results: Results, request: FigureRequest) -> Output:
    """Return the requested figure or table, built once for each version of the database."""
    choices_json = json.dumps(request.choices, sort_keys=True)
    output = results.get_or_compute(
        ("figure", request.exhibit, request.study, choices_json),
        lambda: _build_or_explain(Context(results, request.study), request),
    )
    if isinstance(output, str):
        raise NoDataError(output)
    return output


def require_rows(
    rows: pd.DataFrame, message: str = "The study has no such results."
) -> pd.DataFrame:
    """Return `rows`, or raise NoDataError with `message` if there are none."""
    if rows.empty:
        raise NoDataError(message)
    return rows


def filter_equal(rows: pd.DataFrame, **values: Any) -> pd.DataFrame:
    mask = np.ones(len(rows), bool)
    for column, value in values.items():
        mask = mask & (rows[column].to_numpy() == value)
    return rows[mask]


def _build_or_explain(context: Context, request: FigureRequest) -> Output | str:
    """Return the output, or the message of a NoDataError so that it is cached too."""
    name, choices = request.exhibit, request.choices
    if name not in FIGURES:
        raise GengapError(format_unknown_name("figure or table", name, FIGURES))
    _validate_names(context, choices)
    try:
        with skip_schema_validation():
            output = FIGURES[name].build(context, **choices)
    except NoDataError as error:
        return str(error)
    except ValidationError as error:
        detail = error.errors()[0]
        raise GengapError(f"{name}, {detail['loc'][0]}: {detail['msg']}.") from error
    if choices.get("condition") == MATCHED and _has_unmatched_detector(context, choices, output):
        note = comparisons.format_unmatched_note(context.results, context.study)
        output.caption = join_sentences(output.caption, note)
    return output


def _has_unmatched_detector(context: Context, choices: Choices, output: Output) -> bool:
    rows = output.rows if isinstance(output, Table) else output.data
    model_detectors = [choices[key][0] for key in ("model", "first", "second") if key in choices]
    detectors = {choices.get("detector"), *model_detectors, *rows.get("detector", ())}
    unmatched = comparisons.list_unmatched_detectors(context.results, context.study)
    return not detectors.isdisjoint(unmatched)


def _validate_names(context: Context, choices: Choices) -> None:
    context.results.get_study(context.study)
    name_listers: dict[str, Callable[[], Iterable[str]]] = {
        "condition": lambda: context.conditions,
        "detector": lambda: context.models["detector"],
        "trained_on": lambda: context.models["trained_on"],
        "tested_on": lambda: context.sources["source"],
    }
    for key in name_listers.keys() & choices.keys():
        if choices[key] not in (names := list(name_listers[key]())):
            raise GengapError(format_unknown_name(key, str(choices[key]), names))
