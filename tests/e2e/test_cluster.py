"""A real Dask scheduler with two workers, on loopback."""

import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
from distributed import Client

from gengap import pipeline
from tests.helpers.browser import find_free_port, run_server
from tests.helpers.factories import write_images

STUDY_TOML = """
detectors = ["spectral", { name = "small-cnn", epochs = 12 }]
conditions = ["jpeg:75"]
seeds = 2
fooling = { images = 4, budgets = [4], steps = 2 }
[sources.photos]
path = "photos"
real = true
[sources.nearest]
generator = "nearest"
[sources.transposed]
generator = "transposed"
"""


def test_cluster_with_killed_worker_matches_local_results(tmp_path, monkeypatch, db):
    write_images("photos", 200)
    Path("s.toml").write_text(STUDY_TOML)
    pipeline.run("s.toml", db="local.duckdb")

    dask, port, shared_cache = [sys.executable, "-m", "dask"], find_free_port(), tmp_path / "shared"
    address = f"tcp://127.0.0.1:{port}"
    loopback_options = [
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
    ]
    with ExitStack() as stack:
        stack.enter_context(
            run_server([*dask, "scheduler", "--port", port, *loopback_options], port)
        )
        # The workers have no GENGAP_CACHE or GENGAP_DB of their own.
        environment = {
            name: value for name, value in os.environ.items() if not name.startswith("GENGAP")
        }
        command = [*dask, "worker", address, "--no-nanny", "--nthreads", "2", *loopback_options]
        workers = [
            subprocess.Popen(command, env=environment, cwd=tmp_path.parent) for _ in range(2)
        ]
        monkeypatch.setenv("GENGAP_CACHE", str(shared_cache))
        run = subprocess.Popen(
            [sys.executable, "-m", "gengap.cli", "run", "s.toml", "--scheduler", address]
        )
        for process in (*workers, run):
            stack.callback(process.wait)
            stack.callback(process.kill)
        while len(list(shared_cache.glob("models/*/*.npz"))) < 3:
            assert run.poll() is None
            time.sleep(0.02)
        assert len(list(shared_cache.glob("models/*/*.npz"))) < 8 and not db.exists()
        workers[0].kill()
        assert run.wait(240) == 0
        with Client(address) as client:
            counts = client.run(
                lambda: len(__import__("sys").modules["gengap.pipeline.runtime.workers"].run_cache)
            )
        assert list(counts.values()) == [0]  # the surviving worker released the run's models
    for table in ("scores", "metrics", "fooling", "training_curves"):
        sql = f"FROM {table} ORDER BY ALL"
        pd.testing.assert_frame_equal(
            pipeline.query(sql), pipeline.query(sql, db="local.duckdb"), check_exact=True
        )
    assert pipeline.query("FROM provenance")["device"].item() == "a Dask cluster"
