"""Opening the database file, and atomic writes that are safe against readers and crashes."""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
from filelock import FileLock

from gengap.pipeline.common.errors import GengapError
from gengap.pipeline.common.labels import escape_filename
from gengap.pipeline.store import migrations
from gengap.pipeline.store.migrations import FORMAT_VERSION

Connection = duckdb.DuckDBPyConnection

_READ_ONLY = "TYPE duckdb, READ_ONLY"
_READ_WRITE = "TYPE duckdb"
# Small blocks suit many small tables; the older storage version is for readers on DuckDB 1.
_NEW_FILE = "TYPE duckdb, BLOCK_SIZE 32768, STORAGE_VERSION 'v1.2.0'"
_LOCK_ERROR_MARKERS = ("conflict", "another process", "already attached")
_REPLACE_ATTEMPT_COUNT = 50
_REPLACE_RETRY_SECONDS = 0.1


class NoResultsError(GengapError):
    """The database does not exist, or has no study."""


class DatabaseWriteError(GengapError):
    """A write failed, for example on a full disk. The database is unchanged."""


@contextmanager
def open_for_reading(path: Path, thread_count: int | None = None) -> Iterator[Connection]:
    """Open `path` read-only. An older schema is presented as the current one, in memory."""
    with _open_unmigrated(path, thread_count) as connection:
        _upgrade_schema(connection, path, migrations.overlay_schema)
        yield connection


@contextmanager
def open_for_writing(path: Path) -> Iterator[Connection]:
    """Open a copy of `path` under a lock, and replace `path` with it if the block succeeds.

    DuckDB leaves deleted rows in the file's bytes, so the copy is rewritten if the block deletes
    a study.
    """
    with _translate_write_errors(path), _create_lock(path), replace_atomically(path) as draft_path:
        original_signature = _copy_database(path, draft_path) if path.exists() else None
        draft = (
            _attach(draft_path, _READ_WRITE) if original_signature else create_database(draft_path)
        )
        with draft as connection:
            _upgrade_schema(connection, path, migrations.migrate_schema)
            study_row_ids = _get_study_row_ids(connection)
            yield connection
            deleted_row_ids = study_row_ids - _get_study_row_ids(connection)
            connection.execute("CHECKPOINT")
        if deleted_row_ids:
            _compact_database(draft_path)
        if original_signature:
            with _open_unmigrated(path):
                if (
                    _get_wal_path(path).exists()
                    or get_database_signature(path) != original_signature
                ):
                    raise _build_in_use_error(path)


@contextmanager
def create_database(path: Path) -> Iterator[Connection]:
    """Create an empty database at `path`, which `replace_atomically` provides."""
    with _attach(path, _NEW_FILE) as connection:
        connection.begin()
        migrations.create_schema(connection)
        connection.commit()
        yield connection


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, whose file replaces `path` if the block succeeds."""
    _validate_output_path(path)
    if not path.exists() and _get_wal_path(path).exists():
        raise GengapError(
            f"{_get_wal_path(path)} is the write-ahead log of another database, and DuckDB would "
            f"replay it into {path}. Move or delete it."
        )
    draft_directory = path.with_name(f".{path.name.replace('?', '%3F')}.writing")
    shutil.rmtree(draft_directory, ignore_errors=True)  # may remain from a killed process
    try:
        with _translate_write_errors(path):
            draft_directory.mkdir(parents=True)
            draft_path = draft_directory / "draft.duckdb"
            yield draft_path
            with draft_path.open("r+b") as file:
                os.fsync(file.fileno())
            _replace_with_retry(draft_path, path)
    finally:
        shutil.rmtree(draft_directory, ignore_errors=True)


def check_writable(path: Path) -> None:
    """Raise before any long computation if results cannot be written to `path`."""
    _validate_output_path(path)
    if path.exists():
        with _open_unmigrated(path):
            pass
    directory = next(parent for parent in path.parents if parent.exists())
    for target in (directory, path) if path.exists() else (directory,):
        if not os.access(target, os.W_OK):
            raise GengapError(f"There is no permission to write {target}. Choose another --db.")


def get_database_signature(path: Path) -> tuple[int, ...]:
    """Return (inode, modification time, size), which changes with every write."""
    status = path.stat()
    return status.st_ino, status.st_mtime_ns, status.st_size


@contextmanager
def _open_unmigrated(path: Path, thread_count: int | None = None) -> Iterator[Connection]:
    if not path.exists():
        raise NoResultsError(f"There is no database at {path}. `gengap demo` creates one.")
    with _attach(path, _READ_ONLY, thread_count) as connection:
        _validate_format(connection, path)
        yield connection


def _copy_database(path: Path, draft_path: Path) -> tuple[int, ...]:
    """Copy `path` to `draft_path`, and return the signature of the version that was copied."""
    with _open_unmigrated(path):  # validates the format before the checkpoint modifies the file
        pass
    if _get_wal_path(path).exists():  # left by another writer that crashed
        with _attach(path, _READ_WRITE) as connection:
            connection.execute("CHECKPOINT")
    with _open_unmigrated(path):  # the read lock blocks other writers during the copy
        signature = get_database_signature(path)
        shutil.copy(path, draft_path)
    return signature


def _upgrade_schema(
    connection: Connection, path: Path, upgrade: Callable[[Connection], None]
) -> None:
    try:
        if not migrations.is_current(connection):
            upgrade(connection)
    except (duckdb.ProgrammingError, duckdb.DataError, duckdb.IntegrityError) as error:
        raise GengapError(
            f"{path} cannot be migrated to format {FORMAT_VERSION}, and is unchanged. Its tables "
            f"may have been altered outside gengap. DuckDB reports: {error}"
        ) from error


def _get_study_row_ids(connection: Connection) -> set[tuple]:
    """Return row ids, not names, because a replaced study keeps its name."""
    return set(connection.execute("SELECT rowid FROM studies").fetchall())


def _compact_database(path: Path) -> None:
    """Replace `path` with a new file that has only its live rows."""
    compacted_path = path.with_name("compacted.duckdb")
    with _attach(path, _READ_ONLY, copy_path=compacted_path) as connection:
        connection.execute("COPY FROM DATABASE results TO compacted; CHECKPOINT compacted")
    shutil.copymode(path, compacted_path)
    compacted_path.replace(path)


@contextmanager
def _translate_write_errors(path: Path) -> Iterator[None]:
    # DuckDB reports a full disk as an I/O, transaction or fatal error, depending on the step.
    try:
        yield
    except (OSError, duckdb.OperationalError, duckdb.FatalException) as error:
        raise DatabaseWriteError(
            f"Cannot write {path}, which is unchanged: {error}. A write needs free disk space for "
            "a second copy of the database."
        ) from error


@contextmanager
def _attach(
    path: Path, options: str, thread_count: int | None = None, copy_path: Path | None = None
) -> Iterator[Connection]:
    """Attach `path` as `results` and, if given, a new file at `copy_path` as `compacted`."""
    # Attaching to a new in-memory database always reads the current file; `duckdb.connect(path)`
    # may return a cached instance of a replaced one.
    config: dict = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    if thread_count:
        config["threads"] = thread_count
    with duckdb.connect(config=config) as connection:
        try:
            connection.execute(f"ATTACH {_quote_path(path)} AS results ({options})")
        except duckdb.Error as error:
            if options == _NEW_FILE:  # a write error, which the caller translates
                raise
            raise _build_open_error(path, error) from error
        if copy_path:
            connection.execute(f"ATTACH {_quote_path(copy_path)} AS compacted ({_NEW_FILE})")
        # An untrusted file can contain views and macros that read local files.
        connection.execute(
            """USE results; SET enable_progress_bar = false; SET enable_external_access = false;
               SET lock_configuration = true"""
        )
        yield connection


def _quote_path(path: Path) -> str:
    _validate_encoding(path)
    return "'" + str(path).replace("'", "''") + "'"


def _validate_encoding(path: Path) -> None:
    if (escaped_path := escape_filename(str(path))) != str(path):
        raise GengapError(
            f"DuckDB cannot open {escaped_path}, whose path is not UTF-8. Choose another --db."
        )


def _validate_output_path(path: Path) -> None:
    _validate_encoding(path)
    if "?" in str(path.parent):  # its write-ahead log would be in a directory that does not exist
        raise GengapError(
            f"DuckDB cannot write to {path.parent}, because the directory's path contains '?'. "
            f"Choose another directory for {path.name}."
        )


def _build_open_error(path: Path, error: duckdb.Error) -> GengapError:
    if any(marker in str(error).casefold() for marker in _LOCK_ERROR_MARKERS):
        return _build_in_use_error(path)
    if path.is_dir():
        return GengapError(f"{path} is a directory, not a database.")
    if path.exists() and path.stat().st_size == 0:
        return GengapError(
            f"{path} is an empty file, not a database. Delete it, or use another --db."
        )
    return GengapError(f"{path} is not a gengap database, or is damaged. DuckDB reports: {error}")


def _build_in_use_error(path: Path) -> GengapError:
    return GengapError(
        f"Another program has {path} open for writing. Close it there, or connect with "
        "read_only=True, and try again. Finished work is cached."
    )


def _validate_format(connection: Connection, path: Path) -> None:
    try:
        [(version,)] = connection.execute("SELECT max(version)::INT FROM gengap_format").fetchall()
    except duckdb.Error as error:
        raise GengapError(
            f"{path} is a DuckDB file, but not a gengap database. Use another --db."
        ) from error
    if (version or 0) > FORMAT_VERSION:
        raise GengapError(
            f"{path} has format {version}, from a newer gengap; this one reads formats up to "
            f"{FORMAT_VERSION}. Upgrade gengap to open it."
        )


def _create_lock(path: Path) -> FileLock:
    path.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(f"{path}.lock")


def _get_wal_path(path: Path) -> Path:
    """Return DuckDB's write-ahead log path. DuckDB treats the text from a '?' as a URL query."""
    prefix, separator, query = str(path).partition("?")
    return Path(f"{prefix}.wal{separator}{query}")


def _replace_with_retry(draft_path: Path, path: Path) -> None:
    for remaining_attempts in reversed(range(_REPLACE_ATTEMPT_COUNT)):
        try:
            return os.replace(draft_path, path)
        except PermissionError:  # raised on Windows while a reader has the file open
            if not remaining_attempts:
                raise
            time.sleep(_REPLACE_RETRY_SECONDS)
    return None
