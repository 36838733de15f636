"""One figure or table by its name, for a notebook."""

import inspect
from typing import Any

import altair as alt
import pandas as pd

from gengap.dashboard.charts.figure_types import Figure
from gengap.dashboard.exporting import presets
from gengap.dashboard.exporting.export_item import ExportItem
from gengap.dashboard.exporting.figure_files import Drawing
from gengap.dashboard.figures.context import Context, get_model_key
from gengap.dashboard.figures.registry import FIGURES, FigureRequest
from gengap.dashboard.styling.display_style import StyleSource, load_style
from gengap.pipeline.common import paths
from gengap.pipeline.common.errors import GengapError, format_unknown_name
from gengap.pipeline.common.paths import PathLike
from gengap.pipeline.store.results import Results


def figure(
    name: str, study: str, *, style: StyleSource = None, db: PathLike | None = None, **choices: Any
) -> Any:
    """Return a figure as an Altair chart that holds its data, such as `figure("matrix", "lab")`.

    Args:
        name: The figure's name: the start of its exported file name, with `_` for `-`.
        study: The study's name.
        style: A TOML file of display names, order and colours, or a mapping with the same keys.
        db: The results database.
        **choices: The figure's choices, such as `detector` and `metric`. `model` takes a model's
            id. A choice that is left out defaults to the first that `export` uses.

    Raises:
        GengapError: If a name or choice is unknown, or `name` is that of a table.
    """
    item = _build_item(name, study, style, db, choices)
    if not isinstance(item.output, Figure):
        raise GengapError(f"'{name}' is a table. `table` returns it as a DataFrame.")
    preset = presets.get_preset(presets.DEFAULT_PRESET)
    return alt.Chart.from_dict(Drawing(item.output, preset, item.model_note).spec)


def table(
    name: str, study: str, *, style: StyleSource = None, db: PathLike | None = None, **choices: Any
) -> pd.DataFrame:
    """Return a table, or the numbers behind a figure, as the rows of its CSV file.

    Args:
        name: The name of a table or a figure.
        study: The study's name.
        style: As for `figure`.
        db: The results database.
        **choices: As for `figure`.

    Raises:
        GengapError: If a name or choice is unknown.
    """
    return _build_item(name, study, style, db, choices).output.data.copy()


def _build_item(
    name: str, study: str, style: StyleSource, db: PathLike | None, choices: dict[str, Any]
) -> ExportItem:
    if name not in FIGURES:
        raise GengapError(format_unknown_name("figure or table", name, FIGURES))
    parameters = list(inspect.signature(FIGURES[name].build).parameters)[1:]
    for key in choices:
        if key not in parameters:
            raise GengapError(f"{name}: {format_unknown_name('choice', key, parameters)}")
    with Results(paths.get_database_path(db)) as results:
        results.get_study(study)
        if isinstance(choices.get("model"), str):
            choices["model"] = get_model_key(results.get_model(choices["model"]))
        closest_defaults = max(
            FIGURES[name].list_default_choices(Context(results, study)),
            key=lambda defaults: sum(defaults.get(key) == choices[key] for key in choices),
            default={},
        )
        request = FigureRequest(exhibit=name, study=study, choices=closest_defaults | choices)
        return ExportItem.from_request(results, request, load_style(style))
