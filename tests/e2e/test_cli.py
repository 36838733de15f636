"""The command line in its own process."""

import csv
import io
import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from gengap import pipeline
from gengap.pipeline.common import csv_writer
from tests.helpers.factories import ROOT, load_patches, run_cli, save_image
from tests.helpers.spectral_study import SPECTRAL_MODEL, copy_spectral_study


def list_imported_packages(code):
    probe = f"import sys\n{code}\nprint(*{{name.split('.')[0] for name in sys.modules}})"
    process = subprocess.run(
        [sys.executable, "-c", probe], capture_output=True, text=True, check=True
    )
    return set(process.stdout.split())


def build_import_statements(package):
    files = (ROOT / package.replace(".", "/")).glob("[!_]*.py")
    return "\n".join(f"import gengap.{package}.{file.stem}" for file in files)


@pytest.mark.parametrize(
    ("code", "banned"),
    [
        (
            "from gengap.cli.main import app; app(['run', '--help'], standalone_mode=False)",
            {"torch", "pandas", "streamlit"},
        ),
        (
            build_import_statements("pipeline.store")
            + "\n"
            + build_import_statements("dashboard.exporting"),
            {"torch", "streamlit"},
        ),
        (build_import_statements("pipeline.detectors"), {"duckdb", "streamlit"}),
        ("import gengap.dashboard.ui.controls, gengap.dashboard.ui.display", {"torch"}),
    ],
    ids=["help", "store and figures", "training", "pages"],
)
def test_layer_does_not_import_heavy_libraries(code, banned):
    assert not list_imported_packages(code) & banned


def test_imports_are_layered_and_only_store_and_readers_use_duckdb():
    for package, banned in (
        ("pipeline", "gengap.(cli|dashboard)"),
        ("dashboard", "gengap.cli"),
        ("cli", "$^"),
    ):
        for file in (ROOT / package).rglob("*.py"):
            duckdb_pattern = "" if file.parent.name in ("store", "readers") else "|duckdb"
            assert not re.search(
                rf"(?m)^\s*(from|import) ({banned}{duckdb_pattern})", file.read_text()
            ), file


def test_list_share_and_remove(tmp_path_factory, db):
    copy_spectral_study(tmp_path_factory, db)
    assert SPECTRAL_MODEL in run_cli("list").stdout
    assert run_cli("share", "--out", "copy.duckdb").returncode == 0
    assert run_cli("remove", "set").returncode == 0
    assert "no study" in run_cli("list").stderr
    assert SPECTRAL_MODEL in run_cli("list", "--db", "copy.duckdb").stdout


def test_score_writes_a_row_per_file_and_escapes_formulas(tmp_path_factory, db):
    copy_spectral_study(tmp_path_factory, db)
    save_image("=1+1.png", load_patches()[0])
    Path("empty.png").touch()
    process = run_cli("score", "=1+1.png", "empty.png", "absent.png", "--model", SPECTRAL_MODEL)
    scored, empty, absent = csv.DictReader(process.stdout.splitlines())
    assert list(scored) == ["path", "logit", "probability", "flagged", "error"]
    assert scored["path"] == "./=1+1.png" and scored["flagged"] == str(float(scored["logit"]) >= 0)
    assert (empty["logit"], empty["flagged"], empty["error"]) == ("", "", "the file is empty")
    assert "No such file" in absent["error"] and "2 of 3" in process.stderr


def test_command_that_imported_timm_exits_without_warnings():
    code = "import timm; from gengap.cli.main import main; main()"
    process = subprocess.run([sys.executable, "-c", code, "cache"], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")


def test_paths_on_stdin_are_scored_before_the_input_ends(tmp_path_factory, db):
    copy_spectral_study(tmp_path_factory, db)
    files = [save_image(name, load_patches()[0]) for name in ("=été, 1.png", "b.png")]
    command = [sys.executable, "-m", "gengap.cli", "score", "-", "--model", SPECTRAL_MODEL]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(os.fsencode(files[0]) + b"\r\n\n")
        process.stdin.flush()
        first_lines = process.stdout.readline() + process.stdout.readline()
        last_lines, _ = process.communicate(b"absent.png\nb.png")
    assert process.returncode == 0
    scores = pipeline.score([files[0], "absent.png", files[1]], model=SPECTRAL_MODEL)
    printed, expected = (
        pd.read_csv(io.BytesIO(text))
        for text in (first_lines + last_lines, csv_writer.encode_csv(scores))
    )
    pd.testing.assert_frame_equal(printed, expected, atol=1e-4)
    assert printed["path"][0] == "./=été, 1.png"
