"""The HTML report's contents, and the Report page."""

import json
import shutil
from pathlib import Path

import pytest

from gengap import dashboard, pipeline
from gengap.dashboard.exporting import methods, report
from gengap.dashboard.exporting.selection import Pin
from gengap.dashboard.figures.context import Context
from gengap.dashboard.styling.layout import Layout
from gengap.dashboard.ui import pin_store
from gengap.pipeline.store.results import Results
from tests.helpers.exports import ParsedPage, store_paper_study, write_selection
from tests.helpers.factories import write_images
from tests.helpers.pages import assert_page_renders, get_page_text

MATRIX = {"detector": "base", "metric": "auc", "condition": "clean"}


@pytest.fixture
def store(monkeypatch):
    store = pin_store.PinStore()
    monkeypatch.setattr(pin_store, "get_pin_store", lambda: store)
    return store


def export_report(**options):
    dashboard.export("out", format="txt", **options)
    return ParsedPage(Path("out/report.html").read_text())


def test_report_opens_on_the_leaderboard_and_lists_the_worst_sources(db):
    store_paper_study(db)
    page = export_report(style={"names": {"ours_v2": "Ours"}})
    assert "Ours leads 2 detectors" in page.text and "Worst generator" in page.text
    assert "ours_v2" not in page.charts_json
    panels = json.loads(page.charts_json)
    assert panels[0]["variants"][0]["spec"]["title"]["text"] == ["AUC"]
    assert ["base", "TPR", "Recompressed (web)"] in [
        variant["options"] for panel in panels for variant in panel["variants"]
    ]


def test_report_drops_selector_options_to_stay_under_the_size_limit(db, monkeypatch):
    store_paper_study(db)
    complete = json.loads(export_report().charts_json)
    monkeypatch.setattr(report, "MAX_REPORT_BYTES", Path("out/report.html").stat().st_size - 1000)
    reduced = json.loads(export_report().charts_json)
    assert Path("out/report.html").stat().st_size < report.MAX_REPORT_BYTES
    assert [panel["variants"][0] for panel in reduced] == [
        panel["variants"][0] for panel in complete
    ]


def test_report_holds_no_file_names_or_pixels():
    write_images("set/real", 40, stem="holiday")
    [first, *_] = write_images("set/fake", 40, start=40, stem="holiday")
    shutil.copy(first, "set/real/holiday-copy.png")
    Path("set/real/holiday-empty.png").touch()
    pipeline.run("set", detectors=["spectral"])
    assert (
        pipeline.query("FROM audit WHERE severity = 'problem'")["message"]
        .str.contains("holiday")
        .any()
    )
    model = {"model": ["spectral", "fake", 0], "condition": "clean"}
    choices = {
        "audit": {},
        "unreadable": {},
        "threshold_errors": model | {"rule": ["probability", 1e-9], "error_type": "false-alarms"},
        "mean_saliency": {"detector": "spectral", "kind": "pixels"},
    }
    pins = [{"exhibit": name, "study": "set", "choices": choices[name]} for name in choices]
    for page in (export_report(), export_report(selection=write_selection(*pins))):
        assert "holiday" not in page.text + page.charts_json
        assert "data:image" not in page.charts_json


def test_methods_name_each_setting_that_affects_a_result(db):
    write_images("set/real", 40)
    write_images("set/fake", 40, start=40)
    Path("s.toml").write_text(
        'detectors = [{ name = "small-cnn", epochs = 1, jpeg = 0.5 }]\n'
        "limit = { train = 12, valid = 3, test = 5 }\n"
        '[sources.real]\npath = "set/real"\nreal = true\n[sources.fake]\npath = "set/fake"\n'
    )
    pipeline.run("s.toml")
    with Results(db) as results:
        text = " ".join(methods.list_paragraphs(Context(results, "s")))
    assert "limited to 12 train, 3 valid and 5 test images" in text
    assert "JPEG on 50% of crops" in text and "blur" not in text


def test_report_page_gives_the_methods_of_the_pinned_study(stored, db, store):
    store_paper_study(db)
    store.pins.append(Pin(exhibit="sources", study="s"))
    app = assert_page_renders("report", study="small", report="methods")
    assert [header.value for header in app.header] == ["Methods of s"]
    assert "flux" in get_page_text(app) and "nearest" not in get_page_text(app)


def test_report_page_draws_a_pin_with_its_edits(db, store):
    store_paper_study(db)
    layout = Layout(columns=["gan", "ddpm"], caption="Two generators.")
    store.pins.append(Pin(exhibit="matrix", study="s", choices=MATRIX, layout=layout))
    app = assert_page_renders("report")
    [chart] = app.get("vega_lite_chart")
    assert "ddpm" in chart.proto.spec and "flux" not in chart.proto.spec
    assert "Two generators." in get_page_text(app)


def test_saving_an_edited_pin_keeps_its_position():
    first, second = (Pin(exhibit=name, study="s") for name in ("sources", "balance"))
    store = pin_store.PinStore([first, second])
    store.save_pin(retitled := first.model_copy(update={"layout": Layout(title="New")}))
    assert store.pins == [retitled, second]
    store.save_pin(renamed := first.model_copy(update={"layout": Layout(file_name="x")}), retitled)
    assert store.pins == [renamed, second]
