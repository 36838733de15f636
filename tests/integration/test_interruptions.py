"""Signals and non-UTF-8 paths never end in a traceback."""

import os
import signal
import threading
from pathlib import Path

import pandas as pd
import pytest

from gengap import pipeline
from gengap.cli import main
from gengap.pipeline.store.results import Results

SCORES = pd.DataFrame({"path": ["a", "b"], "label": ["real", "fake"], "logit": [-1, 1]})
LATIN_1_NAME = os.fsdecode(b"caf\xe9")


def test_sigint_during_a_query_exits_with_130(monkeypatch, request, db):
    # A process that a shell starts in the background ignores the signal.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous_handler))
    pipeline.import_scores(SCORES)

    def run_long_query():
        threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
        # With more threads, DuckDB may notice the signal only when the query is done.
        with Results(db, repeatable=True) as results:
            results.fetch("SELECT sum(hash(i)) FROM range(10_000_000_000) t(i)")

    monkeypatch.setattr(main, "app", run_long_query)
    for tuning in ("_keep_freed_memory", "gc.set_threshold", "gc.freeze"):
        monkeypatch.setattr(f"gengap.cli.main.{tuning}", lambda *_: None)
    with pytest.raises(SystemExit, match="130"):
        main.main()


def test_non_utf8_name_is_accepted_for_a_score_file_but_not_a_database():
    Path(LATIN_1_NAME).mkdir()
    SCORES.to_csv(file := Path(LATIN_1_NAME, f"{LATIN_1_NAME}.csv"))
    assert pipeline.import_scores(file)["study"].item() == r"caf\xe9"
    with pytest.raises(pipeline.GengapError, match=r"not UTF-8\. Choose another --db"):
        pipeline.import_scores(file, db=Path(LATIN_1_NAME, "results.duckdb"))
