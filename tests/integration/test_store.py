"""Failed writes, unusable files and unusual paths never damage the database."""

from contextlib import contextmanager
from pathlib import Path

import pytest

from gengap import pipeline
from gengap.pipeline import GengapError
from gengap.pipeline.store import database, derive, write
from gengap.pipeline.store.database import DatabaseWriteError
from tests.helpers.databases import execute_sql, import_study


def create_newer_format(path):
    import_study("old")
    execute_sql(path, "UPDATE gengap_format SET version = 99")


UNUSABLE = {
    "empty file": lambda path: path.touch(),
    "not a gengap database, or is damaged": lambda path: path.write_text("a,b\n" * 5000),
    "a DuckDB file, but not": lambda path: execute_sql(path, "CREATE TABLE mine AS SELECT 1"),
    "newer gengap": create_newer_format,
}


@pytest.mark.parametrize("message", UNUSABLE)
def test_an_unusable_database_is_rejected_and_unchanged(db, message):
    UNUSABLE[message](db)
    original_bytes = db.read_bytes()
    for operation in (
        pipeline.stored_studies,
        lambda: import_study("new"),
        lambda: pipeline.run("demo"),
        lambda: pipeline.remove("old"),
        lambda: pipeline.share("copy.duckdb"),
    ):
        with pytest.raises(GengapError, match=message):
            operation()
    assert db.read_bytes() == original_bytes and not Path("copy.duckdb").exists()


def test_a_missing_database_is_not_created_by_reading():
    for operation in (pipeline.stored_studies, lambda: pipeline.remove("x")):
        with pytest.raises(GengapError, match="no database"):
            operation()
    assert not list(Path().iterdir())


def test_a_failure_while_writing_changes_nothing(db, monkeypatch):
    import_study("first")
    original_bytes = db.read_bytes()
    monkeypatch.setattr(derive, "refresh_derived_tables", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        import_study("second")
    assert db.read_bytes() == original_bytes and not list(Path().glob(".*"))


def test_a_symlink_and_a_quote_in_the_path_are_supported(db):
    target = Path("it's here", "gengap.duckdb").resolve()
    db.symlink_to(target)
    import_study("first")
    assert db.is_symlink() and len(pipeline.query("FROM metrics", db=target)) == 1


def test_remove_deletes_every_row(stored):
    with pytest.raises(GengapError, match="Did you mean 'small'"):
        pipeline.remove("smal")
    pipeline.remove("small")
    tables = set(pipeline.query("FROM duckdb_tables()")["table_name"]) - {"gengap_format"}
    assert tables == {*write.STUDY_TABLES, *write.SOURCE_TABLES, *write.MODEL_TABLES}
    assert not any(len(pipeline.query(f"FROM {table}")) for table in tables)


def test_a_view_in_an_untrusted_file_cannot_read_local_files(stored, db):
    Path("secret.txt").write_text("secret")
    execute_sql(
        db, f"CREATE OR REPLACE VIEW metrics AS FROM read_text('{Path('secret.txt').resolve()}')"
    )
    with pytest.raises(GengapError, match=r"(?i)disabled|permission"):
        pipeline.query("FROM metrics")


@contextmanager
def limit_file_size(byte_count):
    """Make writes beyond `byte_count` fail with an OS error, as they do on a full disk."""
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_disk_is_reported_at_every_step_and_changes_nothing(db):
    import_study("first")
    original_bytes = db.read_bytes()
    # The limits fail the copy, the commit to the write-ahead log, and the checkpoint.
    size, row_count = len(original_bytes), len(original_bytes) // 8
    for limit, rows in ((size // 2, 1), (size, 2 * row_count), (size + 1, row_count // 2)):
        with (
            pytest.raises(DatabaseWriteError, match="is unchanged"),
            limit_file_size(limit),
            database.open_for_writing(db) as connection,
        ):
            connection.execute(f"CREATE TABLE large AS SELECT hash(range) FROM range({rows})")
        assert db.read_bytes() == original_bytes and not list(Path().glob(".*"))
    for limit in (1000, size // 2):
        with pytest.raises(DatabaseWriteError, match=r"copy\.duckdb"), limit_file_size(limit):
            pipeline.share("copy.duckdb")
        assert not Path("copy.duckdb").exists()


def test_a_question_mark_is_accepted_in_the_name_and_rejected_in_the_directory():
    path = Path("real or fake?.duckdb")
    import_study("first", db=path)
    import_study("second", db=path)
    pipeline.remove("first", db=path)
    assert pipeline.stored_studies(db=path)["study"].tolist() == ["second"]
    with pytest.raises(GengapError, match=r"contains '\?'"):
        import_study("first", db="why?/results.duckdb")
    assert not Path("why?").exists()
