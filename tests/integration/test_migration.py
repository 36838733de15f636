"""Databases of released formats open completely, and are migrated by the first write."""

import gzip
from pathlib import Path

import duckdb
import pytest

from gengap import pipeline
from gengap.pipeline.images.matching_transform import MatchingTransform
from gengap.pipeline.store import database, migrations, write
from tests.helpers.factories import ROOT

TABLES = (*write.STUDY_TABLES, *write.SOURCE_TABLES, *write.MODEL_TABLES)
TABLES_WITHOUT_FORMAT_1_ROWS = ("stored_intervals", "stored_duplicates")
FORMAT_2_TABLES = [table for table in TABLES if table != "stored_duplicates"]


@pytest.fixture
def old_db(db):
    db.write_bytes(gzip.decompress((ROOT / "tests/data/format-1.duckdb.gz").read_bytes()))
    with duckdb.connect(db) as connection:
        connection.execute(
            """CREATE TABLE mine (x INT PRIMARY KEY); INSERT INTO mine VALUES (7);
               CREATE VIEW best AS SELECT max(auc) AS auc FROM metrics;
               ALTER TABLE models ADD "my note" VARCHAR DEFAULT 'good'"""
        )
    return db


def load_tables(path):
    with database.open_for_reading(path) as connection:
        return {
            table: connection.execute(f"FROM {table} ORDER BY ALL").df()
            for table in (*TABLES, "metrics", "images", "mine", "best")
        }


def test_reading_changes_nothing_and_equals_the_migrated_file(old_db):
    original_bytes = old_db.read_bytes()
    overlaid = load_tables(old_db)
    assert old_db.read_bytes() == original_bytes and list(Path().iterdir()) == [Path(old_db.name)]
    assert overlaid["images"]["group"].isna().all() and set(overlaid["models"]["my note"]) == {
        "good"
    }
    assert {tuple(reals) for reals in overlaid["models"]["saw_reals"].dropna()} == {("photos",)}

    with database.open_for_writing(old_db):
        pass
    with duckdb.connect(old_db, read_only=True) as connection:
        assert connection.sql("SELECT version FROM gengap_format").fetchall() == [(2,)]
    for table, rows in load_tables(old_db).items():
        assert rows.to_csv() == overlaid[table].to_csv(), table
        assert len(rows) or table in TABLES_WITHOUT_FORMAT_1_ROWS, table


def test_a_new_column_table_or_view_needs_no_migration_code(old_db, monkeypatch):
    schema = migrations._SCHEMA.replace(
        "stored_fitted (", "stored_fitted (added INTEGER DEFAULT 3, "
    )
    schema += "CREATE TABLE later (x INT);\nCREATE VIEW newer AS SELECT added FROM stored_fitted;"
    monkeypatch.setattr(migrations, "_SCHEMA", schema)
    for open_database in (database.open_for_reading, database.open_for_writing):
        with open_database(old_db) as connection:
            assert set(connection.execute("FROM newer UNION FROM later").fetchall()) == {(3,)}


def test_a_view_in_an_old_file_cannot_read_local_files(old_db):
    secret = Path("secret.txt").resolve()
    secret.write_text("secret")
    with duckdb.connect(old_db) as connection:
        connection.execute(f"CREATE VIEW peek AS FROM read_text('{secret}')")
    with pytest.raises(pipeline.GengapError, match=r"(?i)disabled|permission"):
        pipeline.query("FROM peek")


def test_the_matching_transform_is_reconstructed(old_db):
    lossless = "lossless images saved once as JPEG with the other class's settings"
    with duckdb.connect(old_db) as connection:
        for source, note in (("photos", "cropped to 30 x 20"), ("nearest", lossless)):
            connection.execute(
                "UPDATE sources SET matching = 'matched', matching_note = ? WHERE source = ?",
                [note, source],
            )
        connection.execute(
            """UPDATE stored_images SET jpeg = '2;' || position % 2
               WHERE source_key IN (SELECT source_key FROM sources WHERE source = 'photos')"""
        )
    for open_database in (database.open_for_reading, database.open_for_writing):
        with open_database(old_db) as connection:
            [(text,)] = connection.execute(
                "SELECT DISTINCT treatment FROM models WHERE list_contains(saw, 'cycle')"
            ).fetchall()
        transform = MatchingTransform.from_json(text)
        assert (set(transform.donors), transform.crop, transform.blunt) == (
            {"2;0", "2;1"},
            (20, 30),
            False,
        )


def test_an_old_file_that_was_altered_externally_is_rejected_and_unchanged(old_db):
    with duckdb.connect(old_db) as connection:
        connection.execute("ALTER TABLE models ALTER saw TYPE INT USING 1")
    original_bytes = old_db.read_bytes()
    for open_database in (database.open_for_reading, database.open_for_writing):
        with pytest.raises(pipeline.GengapError, match="cannot be migrated"), open_database(old_db):
            pass
    assert old_db.read_bytes() == original_bytes


def test_a_released_file_of_format_2_keeps_every_stored_value(db):
    db.write_bytes(gzip.decompress((ROOT / "tests/data/format-2.duckdb.gz").read_bytes()))
    with duckdb.connect(db, read_only=True) as connection:
        expected = {
            table: connection.sql(f"FROM {table} ORDER BY ALL").df() for table in FORMAT_2_TABLES
        }
    for open_database in (database.open_for_reading, database.open_for_writing):
        with open_database(db) as connection:
            for table, rows in expected.items():
                actual = connection.sql(f"FROM {table} ORDER BY ALL").df()
                assert actual[rows.columns].to_csv() == rows.to_csv(), table
