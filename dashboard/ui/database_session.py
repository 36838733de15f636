"""The database as pages read it: the connection closes when it is idle."""

from pathlib import Path
from threading import RLock, Timer
from typing import Any

import pandas as pd

from gengap.pipeline.store import database
from gengap.pipeline.store.results import Results

_IDLE_SECONDS = 0.5  # a writer's timeout is five seconds


class DatabaseReplacedError(Exception):
    """The database file was replaced between two queries, so their results are inconsistent."""


class AutoClosingResults(Results):
    """Closes the file while a page computes, because Windows cannot replace an open file."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._lock, self._timer = RLock(), Timer(0, self.__exit__)

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._timer.cancel()
            super().__exit__()

    def fetch(self, sql: str, **parameters: Any) -> pd.DataFrame:
        with self._lock:
            self._timer.cancel()
            try:
                if self._connection is None and self._is_file_replaced():
                    raise DatabaseReplacedError
                return super().fetch(sql, **parameters)
            finally:
                self._timer = Timer(_IDLE_SECONDS, self.__exit__)
                self._timer.daemon = True
                self._timer.start()

    def _is_file_replaced(self) -> bool:
        return self.path.exists() and database.get_database_signature(self.path) != self.signature
