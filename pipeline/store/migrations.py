"""Migrating a database with another schema to schema.sql.

Tables and columns are matched by name. Adding a table or a column, or changing a view or a macro,
therefore needs no code here. Renaming a column or changing its type would.
"""

import hashlib
import re
from pathlib import Path
from typing import NamedTuple

from duckdb import DuckDBPyConnection as Connection

FORMAT_VERSION = 2
_SCHEMA = Path(__file__).with_name("schema.sql").read_text(encoding="utf-8")
_SCHEMA_DIGEST = hashlib.sha256(_SCHEMA.encode()).hexdigest()[:16]


class _Column(NamedTuple):
    type: str
    default: str | None


def create_schema(connection: Connection) -> None:
    """Create the missing tables and types in the current database; replace views and macros."""
    sql = re.sub(r"(?m)^CREATE (TABLE|TYPE) ", r"CREATE \1 IF NOT EXISTS ", _SCHEMA)
    connection.execute(re.sub(r"(?m)^CREATE (VIEW|MACRO) ", r"CREATE OR REPLACE \1 ", sql))
    connection.execute("DELETE FROM gengap_format")
    connection.execute(f"INSERT INTO gengap_format VALUES ({FORMAT_VERSION}, '{_SCHEMA_DIGEST}')")


def is_current(connection: Connection) -> bool:
    return connection.execute("FROM results.main.gengap_format").fetchall() == [
        (FORMAT_VERSION, _SCHEMA_DIGEST)
    ]


def overlay_schema(connection: Connection) -> None:
    """Present the attached read-only file as migrated, through in-memory views.

    Only the small tables are copied. The user's own tables stay on the search path.
    """
    stored, expected = _describe_tables(connection, "results"), _create_in_memory(connection)
    statements = []
    for table in (expected.keys() & stored.keys()) - {"gengap_format"}:
        columns = ", ".join(
            _quote_identifier(name)
            if name in stored[table]
            else f"({column.default or 'NULL'})::{column.type} AS {_quote_identifier(name)}"
            for name, column in (expected[table] | stored[table]).items()
        )
        kind = "VIEW" if table.startswith("stored_") else "TABLE"
        statements.append(
            f"""DROP TABLE memory.{table};
                CREATE {kind} memory.{table} AS SELECT {columns} FROM results.main.{table}"""
        )
    connection.execute(";".join([*statements, "SET search_path = 'memory.main,results.main'"]))
    _backfill_columns(connection, stored)


def migrate_schema(connection: Connection) -> None:
    """Migrate the attached file in place, keeping the tables and columns that its user added."""
    stored, expected = _describe_tables(connection, "results"), _create_in_memory(connection)
    outdated_tables = [t for t in expected if t in stored and list(stored[t]) != list(expected[t])]
    connection.execute("USE results")
    for table in outdated_tables:
        connection.execute(f"CREATE TEMP TABLE old_{table} AS FROM {table}; DROP TABLE {table}")
    create_schema(connection)
    for table in outdated_tables:
        for name, column in stored[table].items():
            if name not in expected[table]:
                connection.execute(
                    f"ALTER TABLE {table} ADD {_quote_identifier(name)} {column.type}"
                )
        if table != "gengap_format":
            connection.execute(f"INSERT INTO {table} BY NAME FROM old_{table}")
        connection.execute(f"DROP TABLE old_{table}")
    _backfill_columns(connection, stored)


def _create_in_memory(connection: Connection) -> dict[str, dict[str, _Column]]:
    connection.execute("USE memory")
    create_schema(connection)
    return _describe_tables(connection, "memory")


def _describe_tables(connection: Connection, database: str) -> dict[str, dict[str, _Column]]:
    rows = connection.execute(
        f"""SELECT table_name, column_name, data_type, column_default FROM duckdb_columns()
            SEMI JOIN duckdb_tables() USING (database_name, schema_name, table_name)
            WHERE database_name = '{database}' AND schema_name = 'main' ORDER BY column_index"""
    ).fetchall()
    tables: dict[str, dict[str, _Column]] = {}
    for table, name, *column in rows:
        tables.setdefault(table, {})[name] = _Column(*column)
    return tables


def _backfill_columns(connection: Connection, stored: dict[str, dict[str, _Column]]) -> None:
    if "saw_reals" not in stored["models"]:
        from gengap.pipeline.store import format_1  # slow: it imports the image libraries

        format_1.backfill_models(connection)


def _quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
