"""Figures and tables as files."""

import csv
import io
import json
import re
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from PIL import Image
from typer.testing import CliRunner

from gengap import dashboard, pipeline
from gengap.cli.main import app
from gengap.dashboard import export
from gengap.dashboard.exporting import bundle, contents
from gengap.dashboard.exporting.selection import Pin, Selection
from gengap.pipeline import GengapError
from gengap.pipeline.store import results as results_module
from gengap.pipeline.store.results import Results
from tests.helpers.exports import (
    ParsedPage,
    compile_floats,
    read_directory,
    run_program,
    store_paper_study,
    write_selection,
)
from tests.helpers.factories import write_real_and_fake
from tests.helpers.scored_studies import compute_reference_metrics

SPECIAL_NAMES = ["=1+1", "<b>x</b>", "![a](b)", "a_b & 5%", "../x", r"[\input{y}] #~^$|*"]
MATRIX_PIN = {
    "exhibit": "matrix",
    "study": "s",
    "choices": {"detector": "base", "metric": "auc", "condition": "web"},
}


def test_default_export_is_small_complete_and_repeatable(stored):
    written = export("first", study="small")
    results_module._get_cached_value.cache_clear()
    assert CliRunner().invoke(app, ["export", "--out", "second"]).exit_code == 0
    assert read_directory("first") == read_directory("second")
    assert 40 < len(written) == len(read_directory("first")) <= 60
    pdfs = sorted(Path("first").rglob("*.pdf"))
    for pdf in pdfs:
        assert len(run_program("pdftotext", pdf, "-").split()) > 5, pdf
        png = Image.open(pdf.with_suffix(".png"))
        assert round(png.info["dpi"][0]) == 300 and np.asarray(png.convert("L")).std() > 10
        assert len(pd.read_csv(pdf.with_suffix(".csv")))
    floats = sorted(Path("first").rglob("*.tex"))
    assert "nearest" in compile_floats(floats, "first")
    report = ParsedPage(Path("first/report.html").read_text())
    assert all(file.stem in report.text for file in floats)
    assert all(link.startswith("#") for link in report.links)
    assert "with 2 seeds (3 epochs, batches of 128" in report.text


def test_small_study_exports_each_detectors_tpr_matrix(db):
    store_paper_study(db)
    export("out", format="csv")
    expected = compute_reference_metrics().set_index(["detector", "trained_on", "tested_on"])["tpr"]
    exported = pd.concat(map(pd.read_csv, Path("out").rglob("matrix-*-tpr-clean-*.csv")))
    assert exported.set_index(expected.index.names)["tpr"].to_dict() == pytest.approx(
        expected.to_dict()
    )


def test_all_adds_files_and_keeps_the_names_of_the_default_export(db):
    store_paper_study(db)
    arguments = ["export", "--out", "all", "--all", "--format", "CSV, md"]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    export("default", format=["csv", "md"])
    everything, default = read_directory("all"), read_directory("default")
    assert default.items() < everything.items()
    assert {file.suffix for file in everything} == {".csv", ".md", ".html"}


def test_default_export_stops_at_the_file_limit(db, monkeypatch):
    store_paper_study(db)
    monkeypatch.setattr(contents, "MAX_FILE_COUNT", 12)
    assert 8 < len(export("out")) <= 12


def test_file_names_and_labels_are_those_of_earlier_releases(db):
    store_paper_study(db)
    cut_pin = MATRIX_PIN | {"layout": {"columns": ["gan"]}}
    export("out", selection=write_selection(MATRIX_PIN, cut_pin), format="tex")
    stems = ["matrix-base-auc-web-21d84d", "matrix-base-auc-web-d3e422"]
    assert set(read_directory("out/s")) == {
        Path(f"{stem}.{suffix}") for stem in stems for suffix in ("tex", "pdf")
    }
    assert rf"\label{{fig:s-{stems[0]}}}" in Path(f"out/s/{stems[0]}.tex").read_text()


@pytest.mark.parametrize(
    ("preset", "inches"), [("one-column", 3.3), ("two-columns", 6.9), ("slide", 12)]
)
def test_preset_sets_the_printed_width(stored, preset, inches):
    export(
        "out", selection=write_selection({"exhibit": "balance", "study": "small"}, preset=preset)
    )
    points = float(
        re.search(r"Page size: +([\d.]+)", run_program("pdfinfo", "out/small/balance.pdf"))[1]
    )
    assert points / 72 == pytest.approx(inches, abs=0.02)
    assert Image.open("out/small/balance.png").width == pytest.approx(300 * inches, abs=5)
    svg_texts = ElementTree.parse("out/small/balance.svg").iterfind(".//{*}text")
    pdf_text = "".join(run_program("pdftotext", "-raw", "out/small/balance.pdf", "-").split())
    assert all("".join(node.text.split()) in pdf_text for node in svg_texts)


def test_user_names_stay_text_in_every_format():
    rows = [("real", "real", index / 10) for index in range(5)]
    rows += [(name, "fake", index / 7) for name in SPECIAL_NAMES for index in range(5)]
    pd.DataFrame(rows, columns=["source", "label", "logit"]).rename_axis("path").to_csv("s.csv")
    pipeline.import_scores("s.csv", name="../x", detector="=2+2")
    before = set(Path().resolve().parent.iterdir()) | set(Path().iterdir())
    written = [Path(file) for file in export("out", format="csv,md,svg,tex")["file"]]
    assert set(Path().resolve().parent.iterdir()) | set(Path().iterdir()) == before | {Path("out")}
    assert all(re.fullmatch(r"out(/[a-z0-9_-]+)+(\.[a-z]+)+", file.as_posix()) for file in written)
    for file in Path("out").rglob("*.csv"):
        cells = {cell for row in csv.reader(io.StringIO(file.read_text())) for cell in row}
        assert not any(cell.startswith("=") for cell in cells), file

    [table], [chart] = Path("out").rglob("sources.md"), Path("out").rglob("families-*.svg")
    page = ParsedPage(MarkdownIt("commonmark").enable("table").render(table.read_text()))
    report = ParsedPage(Path("out/report.html").read_text())
    svg_text = "".join(ElementTree.parse(chart).getroot().itertext())
    for name in SPECIAL_NAMES:
        assert name in page.text and name in report.text and name in svg_text
    assert not {"b", "img", "a", "em"} & page.tags and "b" not in report.tags
    printed = compile_floats(sorted(Path("out").rglob("*.tex")), "out")
    assert all(
        part in printed for part in ("=1+1", "<b>x</b>", "![a](b)", "& 5%", "../x", "input{y}")
    )


def test_selection_is_rebuilt_from_a_new_run_under_the_same_names(db):
    choices = {
        "model": ["spectral", "fake", 0],
        "condition": "clean",
        "rule": ["false-alarms", 0.2],
    }
    pin = {"exhibit": "flagged", "study": "set", "choices": choices}
    pipeline.run(write_real_and_fake("set", 40), detectors=["spectral"])
    export("before", selection=write_selection(pin))
    pipeline.run(write_real_and_fake("set", 80), detectors=["spectral"], seeds=2, replace=True)
    export("after", selection="pins.json")
    assert read_directory("before").keys() == read_directory("after").keys()
    before, after = (
        pd.read_csv(next(Path(name).rglob("*.csv")))["n"].sum() for name in ("before", "after")
    )
    assert after == pipeline.query("SELECT sum(n_test) FROM sources").iloc[0, 0] > before
    with Results(db) as results:
        archive = zipfile.ZipFile(
            io.BytesIO(bundle.create_archive(results, Selection(pins=[Pin(**pin)])))
        )
    files = {Path(name): archive.read(name) for name in archive.namelist()}
    assert json.loads(files.pop(Path("selection.json")))["pins"] == [pin]
    assert files == read_directory("after")


def test_invalid_pin_is_named_and_nothing_is_written(db):
    store_paper_study(db)
    choices = MATRIX_PIN["choices"]
    for change, message in [
        ({"exhibit": "matrx"}, "Pin 2 .* Did you mean 'matrix'"),
        ({"study": "gone"}, "Unknown study 'gone'"),
        ({"choices": choices | {"condition": "jpeg:5"}}, "Unknown condition"),
        ({"choices": choices | {"metric": "1; DROP"}}, "metric: Input should be"),
        ({"choices": {}}, "detector: Missing"),
        ({"colour": "red"}, "Unknown key 'colour'"),
        ({"layout": {"columns": ["ddmp"]}}, "Did you mean 'ddpm'"),
        ({"layout": {"x_range": [0, 1]}}, "no numeric x axis"),
        ({"layout": {"x_range": [1, 0]}}, "x_range: expected a minimum"),
        ({"layout": {"file_name": "../x"}}, "file_name: expected"),
        ({"layout": {"title": "Another"}}, "Pin 2 has the file name of an earlier pin"),
    ]:
        with pytest.raises(GengapError, match=message):
            export("out", selection=write_selection(MATRIX_PIN, MATRIX_PIN | change))
    with pytest.raises(GengapError, match="Did you mean 'png'"):
        export("out", format="pdf,pngg")
    assert not Path("out").exists()


def test_figure_and_table_are_available_by_name(db):
    store_paper_study(db)
    chart = dashboard.figure("matrix", "s", detector="base", style={"names": {"base": "Baseline"}})
    assert "Baseline" in " ".join(chart.to_dict()["title"]["text"])
    expected = compute_reference_metrics().query("detector == 'base'")["auc"]
    assert sorted(dashboard.table("matrix", "s", detector="base")["auc"]) == pytest.approx(
        sorted(expected)
    )
    with pytest.raises(GengapError, match="Did you mean 'detector'"):
        dashboard.figure("matrix", "s", detecter="base")
