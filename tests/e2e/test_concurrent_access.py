"""The database stays consistent while other processes read or write it."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from gengap import pipeline
from gengap.pipeline import GengapError
from tests.helpers.databases import build_score_table, execute_sql, import_study
from tests.helpers.factories import hold_database_open, run_cli


def test_a_reader_never_blocks_a_write_and_users_tables_survive(db):
    import_study("first")
    execute_sql(db, "CREATE TABLE mine AS SELECT 7 AS x")
    with hold_database_open(db, read_only=True):
        import_study("second")
        pipeline.remove("first")
    assert pipeline.stored_studies()["study"].tolist() == ["second"]
    assert pipeline.query("FROM mine")["x"].item() == 7


def test_another_writer_is_reported_and_its_write_ahead_log_is_applied(db):
    import_study("first")
    with (
        hold_database_open(db, False, "CREATE TABLE mine AS SELECT 7 AS x"),
        pytest.raises(GengapError, match="open for writing"),
    ):
        import_study("second")
    assert Path(f"{db}.wal").exists()
    import_study("second")
    assert pipeline.query("FROM mine")["x"].item() == 7 and not Path(f"{db}.wal").exists()


def test_concurrent_imports_store_every_study():
    build_score_table().to_csv("scores.csv", index=False)
    with ThreadPoolExecutor(3) as threads:
        processes = list(
            threads.map(lambda name: run_cli("import", "scores.csv", "--name", name), "abc")
        )
    assert [process.returncode for process in processes] == [0, 0, 0]
    assert sorted(pipeline.stored_studies()["study"]) == ["a", "b", "c"]
