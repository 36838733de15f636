"""What holds for every registered figure. The shipped database supplies data, but no number."""

import contextlib
import inspect
import shutil

import altair as alt
import pytest

from gengap import pipeline
from gengap.dashboard.charts.figure_types import Figure
from gengap.dashboard.exporting import presets
from gengap.dashboard.exporting.export_item import ExportItem
from gengap.dashboard.exporting.figure_files import Drawing
from gengap.dashboard.exporting.selection import Pin
from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.registry import FIGURES, NoDataError
from gengap.dashboard.styling import edited_output, subset
from gengap.dashboard.styling.display_style import NO_STYLE
from gengap.dashboard.styling.layout import Layout
from gengap.pipeline.store.results import Results
from tests.helpers.factories import ROOT, write_real_and_fake
from tests.helpers.sliced_study import import_sliced_study

MAX_CAPTION_WORD_COUNT = 60
STUDIES = ("demo", "lab-extended", "attribution", "hidden-channel", "faces", "zoo", "wild")
# For the figures that have no default choices.
CHOICES = {
    "model": ["spectral", "nearest", 0],
    "detector": "spectral",
    "condition": "clean",
    "conditions": ["clean"],
    "rule": ["probability", 0.5],
    "base_rate": 0.01,
    "tested_on": "bilinear",
    "sources": ["bilinear"],
    "mistakes": None,
    "error_type": "misses",
    "metric": "auc",
    "rows": "detector",
    "columns": "tested_on",
    "row": "spectral · unseen",
    "column": "bilinear",
    "filters": {"condition": ["clean"]},
    "other": "demo",
    "by": "detector",
}


def iter_choices(context, name):
    yield from FIGURES[name].list_default_choices(context)
    _, *parameters = inspect.signature(FIGURES[name].build).parameters.values()
    required = {each.name for each in parameters if each.default is each.empty}
    if (context.study == "demo" or not required) and required <= CHOICES.keys():
        yield {key: CHOICES[key] for key in required}


def iter_items(studies, name):
    for context in studies:
        with contextlib.suppress(NoDataError):
            for choices in iter_choices(context, name):
                pin = Pin(exhibit=name, study=context.study, choices=choices)
                with contextlib.suppress(NoDataError):
                    yield ExportItem.from_request(context.results, pin)


@pytest.fixture(scope="module")
def items(tmp_path_factory):
    import_sliced_study(db := tmp_path_factory.mktemp("sliced") / "results.duckdb")
    images = write_real_and_fake(db.with_name("duplicated"), 20)
    shutil.copy(images / "real/0.png", images / "real/copy.png")
    pipeline.run(images, detectors=["spectral"], db=db)
    with Results(ROOT / "results.duckdb") as shipped, Results(db) as built:
        studies = [Context(shipped, study) for study in STUDIES]
        studies[1:1] = Context(built, "sliced"), Context(built, "duplicated")
        return {name: next(iter_items(studies, name), None) for name in FIGURES}


def test_every_figure_is_covered(items):
    assert not [name for name, item in items.items() if item is None]


def test_every_caption_has_at_most_60_words(items):
    captions = {
        name: item.output.caption if isinstance(item.output, Figure) else item.printed_table.caption
        for name, item in items.items()
        if item
    }
    word_counts = {name: len(caption.split()) for name, caption in captions.items()}
    assert not {name: n for name, n in word_counts.items() if not 0 < n <= MAX_CAPTION_WORD_COUNT}


def test_every_chart_is_valid_vega_lite_after_edits(items):
    for name, item in items.items():
        if item and isinstance(item.output, Figure):
            labels = {key: values[:1] for key, values in subset.list_labels(item.output).items()}
            ranges = {f"{axis}_range": [0.1, 0.9] for axis in subset.list_numeric_axes(item.output)}
            edited = edited_output.apply_edits(item.output, Layout(**labels, **ranges), NO_STYLE)
            assert subset.list_labels(edited) == labels, name
            spec = Drawing(edited, presets.get_preset("slide")).spec
            chart_types = {
                "layer": alt.LayerChart,
                "hconcat": alt.HConcatChart,
                "vconcat": alt.VConcatChart,
                "facet": alt.FacetChart,
            }
            chart_type = next((chart_types[key] for key in chart_types if key in spec), alt.Chart)
            chart_type.validate(spec | {"datasets": {}})
