"""What the dashboard opens on, what it says of a study, and how long it holds the file."""

import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from gengap import pipeline
from gengap.dashboard import server
from gengap.dashboard.figures.context import Context
from gengap.dashboard.ui import page_header, sidebar
from gengap.dashboard.ui.database_session import AutoClosingResults, DatabaseReplacedError
from gengap.pipeline.store.results import Results
from tests.helpers.factories import hold_database_open
from tests.helpers.pages import get_page_text, visit_page


def import_study(name):
    Path("s.csv").write_text("path,label,logit\na,real,-1\nb,fake,1\n")
    pipeline.import_scores("s.csv", name=name)


def test_default_study_is_the_featured_one_until_the_user_stores_a_newer_one(db):
    for name, expected in (
        ("old", "old"),
        ("wild", "wild"),
        ("demo", "wild"),
        ("benchmark", "benchmark"),
        ("mine", "mine"),
    ):
        import_study(name)
        with Results(db) as results:
            assert page_header.get_default_study(results) == expected


def test_pages_without_results_are_listed_as_empty(db, stored):
    import_study("scores")
    with Results(db) as results:
        assert sidebar.list_empty_pages(Context(results, "small")) == {"classes", "hidden_channel"}
        assert sidebar.list_empty_pages(Context(results, "scores")) == {
            *("classes", "hidden_channel", "robustness", "fooling", "spectra", "training")
        }


def test_a_slim_copy_shows_its_stored_metrics_and_no_notice_about_weights(db, stored):
    expected = get_page_text(visit_page(condition="jpeg:75"))
    pipeline.share("slim.duckdb", slim=["small"])
    shutil.move("slim.duckdb", db)
    text = get_page_text(visit_page(condition="jpeg:75"))
    assert text == expected
    assert "weights" not in text


def test_the_database_is_closed_while_a_page_computes(db):
    import_study("first")
    with AutoClosingResults(db) as results:
        assert len(results.fetch("FROM studies")) == 1
        time.sleep(1)
        with hold_database_open(
            db, read_only=False
        ):  # DuckDB refuses a writer while a reader has the file
            pass
        import_study("second")
        with pytest.raises(DatabaseReplacedError):
            results.fetch("FROM studies")


def test_the_demo_study_is_announced_while_it_runs_and_if_it_fails(db, monkeypatch):
    run = SimpleNamespace(returncode=None, poll=lambda: run.returncode)
    monkeypatch.setattr(server, "demo", run)
    import_study("shipped")
    app = visit_page("training")
    assert "demo study is running" in get_page_text(app) and app.title
    run.returncode = 1
    assert "demo study failed" in get_page_text(app.run())
