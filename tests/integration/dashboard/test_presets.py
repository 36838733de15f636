"""Figures and tables fit the preset that they are exported for."""

import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from gengap import dashboard, pipeline
from gengap.dashboard.charts import compact_grid, primitives, style
from gengap.dashboard.charts.figure_types import Column, Figure, Table
from gengap.dashboard.exporting import latex, markdown, presets
from gengap.dashboard.exporting.export_item import ExportItem
from gengap.dashboard.exporting.table_cells import PrintedTable
from gengap.pipeline.common.csv_writer import encode_csv
from tests.helpers.exports import (
    build_item,
    compile_floats,
    list_svg_texts,
    run_program,
    write_selection,
)
from tests.helpers.scored_studies import SimulatedModel, store_simulated_study

ONE_COLUMN, TWO_COLUMNS = presets.get_preset("one-column"), presets.get_preset("two-columns")
MATRIX = {"detector": "probe", "metric": "auc", "condition": "clean"}
GENERATORS = [f"generator-{index}" for index in range(13)]


@pytest.fixture(scope="module")
def large_db(tmp_path_factory):
    """One detector with 20 training sets, tested on 13 generators."""
    db = tmp_path_factory.mktemp("large") / "results.duckdb"
    shifts = dict.fromkeys(["real", *GENERATORS], 0)
    models = [
        SimulatedModel("probe", f"all-but-long-kind-{index}", [GENERATORS[index % 13]], shifts)
        for index in range(20)
    ]
    store_simulated_study(db, models, n=9)
    return db


def assert_fits(drawing):
    """Assert that the drawing fits its preset, with no text under 6 points."""
    svg = drawing.encode("svg").decode()
    width, height = map(float, re.search(r'width="([\d.]+)pt" height="([\d.]+)pt"', svg).groups())
    scale = width / float(re.search(r'viewBox="0 0 ([\d.]+)', svg)[1])
    assert width <= 72 * drawing.preset.width_inches + 0.01
    assert height <= 72 * drawing.preset.max_height_inches + 0.01
    assert scale * min(map(float, re.findall(r'font-size="([\d.]+)px"', svg))) >= 5.995


def test_matrix_of_20_by_13_prints_every_value_in_one_column(large_db):
    [drawing] = build_item(large_db, "matrix", MATRIX).create_drawings(ONE_COLUMN)
    assert_fits(drawing)
    texts, aucs = list_svg_texts(drawing), pipeline.query("FROM metrics", db=large_db)["auc"]
    values = sorted(float(text) for text in texts if re.fullmatch(r"\.\d+|1\.0+", text))
    assert values == pytest.approx(sorted(aucs), abs=0.005) and len(values) == 260
    assert set(GENERATORS) <= set(texts)


@pytest.mark.parametrize(
    ("preset", "detail"), [("two-columns", "fit"), ("slide", "fit"), ("one-column", "all")]
)
def test_matrix_parts_fit_and_hold_each_cell_once(large_db, preset, detail):
    item = build_item(large_db, "matrix", MATRIX, detail=detail)
    drawings = item.create_drawings(presets.get_preset(preset))
    assert (len(drawings) > 1) == (detail == "all")
    assert_fits(drawings[0])
    cells = [
        (row, column) for each in drawings for row in each.part.rows for column in each.part.columns
    ]
    assert len(cells) == len(set(cells)) == len(item.output.data)


def test_image_grid_is_split_to_fit():
    index = pd.MultiIndex.from_product(
        [GENERATORS, list(map(str, range(30)))], names=["column", "row"]
    )
    planes = index.to_frame(index=False).assign(plane=lambda rows: [np.eye(2)] * len(rows))
    chart = primitives.build_image_grid(planes, 60, (0, 1), "Level", style.make_title("Images"))
    drawings = ExportItem(Figure(chart, planes, "Images.")).create_drawings(ONE_COLUMN)
    assert len(drawings) > 1
    for drawing in drawings:
        assert_fits(drawing)
    assert set(GENERATORS) <= {text for drawing in drawings for text in list_svg_texts(drawing)}


def test_svg_states_each_text_width_for_viewers_without_the_font(large_db):
    [drawing] = build_item(large_db, "matrix", MATRIX).create_drawings(ONE_COLUMN)
    nodes = list(ElementTree.fromstring(drawing.encode("svg")).iterfind(".//{*}text"))
    assert all(node.get("textLength") and len(node) == 0 for node in nodes)
    label = next(node for node in nodes if node.text == "generator-10")
    assert float(label.get("textLength")) == pytest.approx(57.3, abs=0.2)  # Arial at 10 pixels


def test_abbreviated_values_never_round_a_rate_to_zero():
    rates, aucs = pd.Series([0, 0.004, 0.857, 1, np.nan]), pd.Series([0.857, 1, 12.5])
    assert compact_grid.format_values(rates, ".1%", 1) == [".0", ".4", "85.7", "100", "n/a"]
    assert compact_grid.format_values(rates, ".1%", 2) == ["0", ".4", "86", "100", "n/a"]
    assert compact_grid.format_values(aucs, ".3f", 2) == [".86", "1.0", "12.50"]


def test_floats_name_their_model_and_fit_one_column_with_captions(large_db):
    model = {"model": ["probe", "all-but-long-kind-3", 0], "tested_on": GENERATORS[0]}
    choices = {
        "leaderboard_table": {"condition": "clean"},
        "matrix": MATRIX,
        "methods_table": {"condition": "clean"},
        "roc": model | {"condition": "clean"},
    }
    pins = [{"exhibit": name, "study": "s", "choices": choices[name]} for name in choices]
    dashboard.export(
        "out", selection=write_selection(*pins), preset="one-column", format="tex", db=large_db
    )
    [roc], floats = Path("out").rglob("roc-*.pdf"), sorted(Path("out").rglob("*.tex"))
    assert "probe, trained on all" in run_program("pdftotext", roc, "-")
    compile_floats(floats, "out", inches=3.3)
    log = Path("paper.log").read_text()
    assert "Float too large" not in log and "Overfull" not in log
    labels = re.findall(r"\\newlabel{(.*?)}", Path("paper.aux").read_text())
    assert labels == [
        f"{kind}:s-{file.stem}" for kind, file in zip(("tab", "fig") * 2, floats, strict=True)
    ]


def test_best_value_is_bold_with_its_interval_and_ties_share_it():
    rows = pd.DataFrame({"name": [*"abc"], "auc": [0.9001, 0.9004, 0.2], "loss": [2, 1, np.nan]})
    rows = rows.assign(auc_low=rows["auc"] - 0.1, auc_high=rows["auc"] + 0.05, n=7)
    columns = {
        "name": "name",
        "auc": Column("AUC", ".1%", "max"),
        "n": Column("n", ".0f", csv_only=True),
        "loss": Column("loss", ".1f", "min", csv_label="log loss"),
    }
    table = Table("T", rows, columns, "Caption.")
    printed = PrintedTable.from_table(table)
    expected_row = r"b & \textbf{90.0\%} {\scriptsize (80.0\% to 95.0\%)} & \textbf{1.0} \\"
    assert expected_row in latex.format_table(printed, TWO_COLUMNS, "fit", "t")
    assert "| a | **90.0%** (80.0% to 95.0%) | 2.0 |" in markdown.format_table(printed)
    assert "| c | 20.0% (10.0% to 25.0%) | n/a |" in markdown.format_table(printed)
    assert encode_csv(table.data).startswith(b"name,AUC,AUC low,AUC high,n,log loss\na,0.9001,")


def test_wide_table_of_few_rows_is_transposed_into_one_float():
    rows, columns = pd.DataFrame({"name": ["ours", "theirs"]}), {"name": "detector"}
    for index in range(13):
        rows[f"a{index}"], rows[f"a{index}_sd"], rows[f"b{index}"] = (
            [93.1, 80],
            [0.4, np.nan],
            [70, 98.2],
        )
        columns[f"a{index}"] = Column(f"generator {index}", ".1f", "max")
        columns[f"b{index}"] = Column(f"AP {index}", ".1f", "max", joined=True)
    table = PrintedTable.from_table(Table("T", rows, columns, "Acc / AP."))
    assert "| ours | **93.1** ± 0.4 / 70.0 |" in markdown.format_table(table)
    Path("t.tex").write_text(source := latex.format_table(table, ONE_COLUMN, "fit", "t"))
    assert source.count(r"\begin{table}") == 1 and "best per row" in source
    text = compile_floats([Path("t.tex")], inches=3.3)
    assert re.search(r"generator 12 +93.1 ± 0.4/70.0 +80.0/98.2", text)


def test_large_latex_table_is_split_into_legible_parts():
    values = {
        f"c{index}{suffix}": 0.111 * index for index in range(9) for suffix in ("", "_low", "_high")
    }
    rows = pd.DataFrame({"name": [f"row{index}" for index in range(40)], **values})
    columns = {"name": "name", **{f"c{index}": Column(f"g{index}", ".3f") for index in range(9)}}
    table = PrintedTable.from_table(Table("", rows, columns, "Large."))
    Path("t.tex").write_text(latex.format_table(table, TWO_COLUMNS, "all", "t"))
    text = compile_floats([Path("t.tex")])
    assert "Float too large" not in Path("paper.log").read_text()
    assert "Part 1 of" in text and text.count("0.888") == 3 * 40
    boxes = re.findall(
        r'yMin="([\d.]+)"[^>]*yMax="([\d.]+)">row',
        run_program("pdftotext", "-bbox", "paper.pdf", "-"),
    )
    assert min(float(bottom) - float(top) for top, bottom in boxes) > 5.5
