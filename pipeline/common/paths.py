"""The paths of the database, the data directory and the cache directory."""

import os
from pathlib import Path

import platformdirs

PathLike = str | os.PathLike[str]


def get_database_path(override: PathLike | None = None) -> Path:
    return _resolve_path(override, "GENGAP_DB", "results.duckdb")


def get_data_directory(override: PathLike | None = None) -> Path:
    return _resolve_path(override, "GENGAP_DATA", platformdirs.user_data_dir("gengap"))


def get_cache_directory() -> Path:
    return _resolve_path(None, "GENGAP_CACHE", platformdirs.user_cache_dir("gengap"))


def _resolve_path(override: PathLike | None, variable: str, default: str) -> Path:
    """Resolve `override`, else the environment variable `variable`, else `default`."""
    return Path(override or os.environ.get(variable) or default).expanduser().resolve()
