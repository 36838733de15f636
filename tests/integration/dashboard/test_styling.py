"""Styles and edits, as applied to figures, tables and pages."""

import json
import re
from pathlib import Path

import pytest

from gengap.dashboard import server
from gengap.dashboard.exporting import presets
from gengap.dashboard.styling import restyle, spec_tree, subset
from gengap.dashboard.styling.display_style import load_style, parse_style
from gengap.dashboard.ui.style_editor import apply_row_edits
from gengap.pipeline import GengapError
from tests.helpers.exports import build_item, list_svg_texts, store_paper_study
from tests.helpers.pages import assert_page_renders, get_page_text
from tests.helpers.scored_studies import compute_reference_metrics

PRESET = presets.get_preset("two-columns")
STYLE = {
    "order": ["flux", "base"],
    "names": {"ours_v2": "Ours", "gan": "StyleGAN", "clean": "Uncompressed"},
    "colours": {"ours_v2": "teal"},
}
CLEAN = {"condition": "clean"}
MATRIX = CLEAN | {"detector": "ours_v2", "metric": "auc"}


@pytest.fixture(scope="module")
def paper_db(tmp_path_factory):
    store_paper_study(db := tmp_path_factory.mktemp("paper") / "results.duckdb")
    return db


@pytest.fixture(autouse=True)
def _use_paper_db(paper_db, db, monkeypatch):
    monkeypatch.setenv("GENGAP_DB", str(paper_db))


def get_colours(item):
    scale = next(spec_tree.iter_channels(item.output.full_spec, ["color"]))["scale"]
    return dict(zip(scale["domain"], scale["range"], strict=True))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("gan · unseen", "G · unseen"),
        ("gan+ddpm, tested on gan.", "G+gan, tested on G."),
        ("progan, gan-2, gan.png and gan/1", "progan, gan-2, gan.png and gan/1"),
        ("fake", "SDXL"),
        ("12 fake images", "12 fake images"),
        ("blur:1 and blur:1.5", r"Blur \1 and blur:1.5"),
    ],
)
def test_only_whole_names_are_renamed_and_only_once(text, expected):
    names = {"gan": "G", "ddpm": "gan", "fake": "SDXL", "blur:1": r"Blur \1"}
    assert load_style({"names": names}).rename_text(text) == expected


def test_two_names_with_one_display_name_stay_distinct():
    style = load_style({"names": {"a": "X", "b": "X"}})
    assert style.rename_labels(["a", "b", "c"]) == {"a": "X (a)", "b": "X (b)", "c": "c"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"[names", "not valid TOML"),
        (b"[colors]\na = 'red'", "Did you mean 'colours'"),
        (b"[colours]\na = 'redd'", "colours.a: expected a colour"),
        (b"[names]\na = 3", "names.a"),
    ],
)
def test_invalid_style_file_names_the_cause(content, message):
    with pytest.raises(GengapError, match=message):
        parse_style(content, "style.toml")


def test_editor_changes_survive_a_round_trip_through_toml():
    edits = {"gan": {"display_name": ""}, "jpeg:75": {"display_name": 'Q "75"', "position": 1}}
    style = apply_row_edits(load_style(STYLE), edits)
    assert style.order == ["jpeg:75", "flux", "base"] and "gan" not in style.names
    assert parse_style(style.to_toml().encode(), "style.toml").model_dump() == style.model_dump()


@pytest.mark.parametrize(
    ("name", "choices"),
    [("matrix", MATRIX), ("roc_curves", CLEAN), ("families", CLEAN), ("methods_table", CLEAN)],
)
def test_style_replaces_stored_names_in_every_format(paper_db, name, choices):
    item = build_item(paper_db, name, choices, style=STYLE)
    for content in item.encode_files(PRESET, "file", ["svg", "csv", "md", "txt"]).values():
        assert not re.search(r"ours\\?_v2|\bgan\b|Original images", content.decode())
    assert "Ours" in item.output.data.to_csv()
    assert item.path == build_item(paper_db, name, choices).path


def test_style_sets_order_and_colour_but_leaves_rankings(paper_db):
    matrix = build_item(paper_db, "matrix", MATRIX, style=STYLE)
    assert matrix.output.grid.columns == ["flux", "StyleGAN", "ddpm"]
    table = subset.list_labels(build_item(paper_db, "methods_table", CLEAN, style=STYLE).output)
    assert table["rows"][0].startswith("base") and table["columns"][0] == "flux"
    ranking = subset.list_labels(build_item(paper_db, "leaderboard", CLEAN, style=STYLE).output)
    assert ranking["rows"] == ["Ours", "base"]
    default, styled = (
        get_colours(build_item(paper_db, "roc_curves", CLEAN, style=style))
        for style in (None, STYLE)
    )
    assert list(styled.values()) == [list(default.values())[1], "#008080"]


def test_click_on_a_renamed_chart_reports_stored_names(paper_db):
    figure = build_item(paper_db, "families", CLEAN).output
    renamed = restyle.apply_names(figure, load_style(STYLE), is_clickable=True)
    [cells], x = renamed.frames.values(), next(spec_tree.iter_channels(renamed.full_spec, ["x"]))
    assert renamed.full_spec["params"][0]["select"]["fields"] == ["row", "column"]
    assert "gan" in set(cells["column"])
    assert "StyleGAN" in x["scale"]["domain"] and set(cells[x["field"]]) == set(
        x["scale"]["domain"]
    )


def test_pages_use_the_style_that_the_dashboard_was_started_with(monkeypatch):
    Path("style.toml").write_text(load_style(STYLE).to_toml())
    monkeypatch.setenv(server.STYLE, "style.toml")
    app = assert_page_renders("overview")
    assert "Ours leads" in get_page_text(app) and "ours_v2" not in get_page_text(app)
    assert "Uncompressed" in app.selectbox(key="choice:condition").options
    assert "Ours" in app.get("vega_lite_chart")[0].proto.spec
    assert_page_renders("report", report="style")


def test_table_subset_has_the_mean_of_its_own_generators(paper_db):
    choices = CLEAN | {"trained_on": "gan", "metrics": ["auc"]}
    columns = ["flux", "ddpm", "Mean, unseen"]
    item = build_item(paper_db, "methods_table", choices, columns=[*columns, "Mean, seen"])
    assert item.printed_table.labels[-3:] == columns
    for row in item.printed_table.rows:
        first, second, mean = (float(cell.values[0].text) for cell in row[-3:])
        assert mean == pytest.approx((first + second) / 2, abs=0.1)
    single = build_item(paper_db, "methods_table", choices, columns=["flux", "Mean, unseen"])
    assert all(row[-1] == row[-2] for row in single.printed_table.rows)
    recomputed = build_item(
        paper_db, "methods_table", choices | {"filters": {"generators": ["ddpm", "flux"]}}
    )
    assert item.output.caption == recomputed.output.caption


def test_matrix_subset_is_all_that_is_drawn_and_written(paper_db):
    # The row `gan` is a training set, so choosing it must not filter the generators.
    item = build_item(
        paper_db, "matrix", MATRIX, rows=["gan"], columns=["flux", "ddpm"], detail="values"
    )
    expected = compute_reference_metrics().query(
        "detector == 'ours_v2' and trained_on == 'gan' and tested_on != 'gan'"
    )["auc"]
    [drawing] = item.create_drawings(PRESET)
    values = {text for text in list_svg_texts(drawing) if re.fullmatch(r"\d\.\d{3}", text)}
    assert values == {f"{auc:.3f}" for auc in expected}
    assert sorted(item.output.data["auc"]) == pytest.approx(sorted(expected))


def test_series_range_and_texts_of_a_line_chart_are_edited(paper_db):
    whole = build_item(paper_db, "roc_curves", CLEAN)
    [label] = [label for label in subset.list_labels(whole.output)["series"] if "base" in label]
    texts = {"title": "Low FPR", "subtitle": "", "caption": "My 5% caption.", "file_name": "roc"}
    item = build_item(paper_db, "roc_curves", CLEAN, series=[label], x_range=[0, 0.05], **texts)
    files = item.encode_files(PRESET, item.stem, ["vl.json", "svg", "csv", "tex"])
    assert all(b"ours_v2" not in content for content in files.values())
    assert list(get_colours(item).values()) == [get_colours(whole)[label]]
    assert b">Low FPR<" in files["roc.svg"] and b">4%<" in files["roc.svg"].replace(b".0%", b"%")
    assert json.loads(files["roc.vl.json"])["title"]["subtitle"] == []
    assert rb"\caption{My 5\% caption.}" in files["roc.tex"] and b"{fig:s-roc}" in files["roc.tex"]


def test_series_that_no_filter_selects_is_removed_from_chart_and_csv(paper_db):
    item = build_item(paper_db, "leaderboard", CLEAN, series=["Unseen generators"])
    assert set(item.output.data["exposure"]) == {"unseen"}
    assert "Seen generators" not in list_svg_texts(item.create_drawings(PRESET)[0])
