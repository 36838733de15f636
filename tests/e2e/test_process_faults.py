"""Runs in a subprocess: kills, full disks, concurrent runs and the cache command."""

import resource
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from gengap import pipeline
from gengap.pipeline.common import cache
from tests.helpers.factories import (
    load_patches,
    run_cli,
    save_image,
)
from tests.helpers.study_files import write_study


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("GENGAP_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_killed_run_leaves_database_unchanged_and_resumes(stored, db, cache_directory):
    file, before = write_study(), db.read_bytes()
    for stage in (
        cache_directory / "images",
        cache_directory / "models",
        cache_directory / "scores",
        Path(".results.duckdb.writing"),
    ):
        process = subprocess.Popen(
            [sys.executable, "-m", "gengap.cli", "run", file], stderr=subprocess.DEVNULL
        )
        while not stage.exists():
            assert process.poll() is None
            time.sleep(0.002)
        process.kill()
        process.wait()
        assert db.read_bytes() == before, stage
    finished = {entry: entry.stat().st_mtime_ns for entry in cache_directory.glob("models/*/*.npz")}
    assert len(pipeline.run(file)) == len(finished) == 2
    assert finished == {entry: entry.stat().st_mtime_ns for entry in finished}
    assert set(pipeline.stored_studies()["study"]) == {"s", "small"}


@pytest.mark.parametrize("max_bytes", [50_000, 1_000_000], ids=["cache", "database"])
def test_full_disk_leaves_database_unchanged_and_run_resumes(stored, db, max_bytes):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, max_bytes))

    file, before = write_study(), db.read_bytes()
    completed = run_cli("run", file, preexec_fn=limit_file_size)
    assert (
        completed.returncode == 1
        and "too large" in completed.stderr
        and "Traceback" not in completed.stderr
    )
    assert db.read_bytes() == before and not list(Path().rglob("*.partial"))
    assert len(pipeline.run(file)) == 2


def test_concurrent_runs_store_both_studies():
    file = write_study()
    with ThreadPoolExecutor(2) as threads:
        completed = list(threads.map(lambda name: run_cli("run", file, "--name", name), "ab"))
    assert [process.returncode for process in completed] == [0, 0]
    one, other = (
        part["logit"].tolist()
        for _, part in pipeline.query("FROM scores ORDER BY ALL").groupby("study")
    )
    assert one == other


def test_identical_run_is_skipped_without_importing_torch():
    pipeline.run(write_study())
    code = "import sys, gengap.pipeline as p; print(len(p.run('s.toml')), 'torch' in sys.modules)"
    completed = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert completed.stdout.split() == ["2", "False"]


def test_cache_command_reports_size_and_keeps_user_files(cache_directory):
    pipeline.run(write_study('["spectral"]'))
    size = sum(file.stat().st_size for file in cache_directory.rglob("*") if file.is_file())
    user_files = [
        save_image(cache_directory / name, load_patches()[0])
        for name in ("a.png", "images/b.png", "features/01/c.png")
    ]
    assert f"{size / 1e6:.1f} MB in {cache_directory}" in run_cli("cache").stdout
    assert pipeline.clear_cache(["scores"])["files"].item() and cache.measure_size("models")[0]
    assert run_cli("cache", "--clear").returncode == 0
    assert sorted(filter(Path.is_file, cache_directory.rglob("*"))) == sorted(user_files)
