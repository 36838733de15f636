"""Opens the test's database as the figures see it."""

from contextlib import contextmanager

from gengap.dashboard.figures.context import Context
from gengap.pipeline.store.results import Results


@contextmanager
def open_context(db, study="s"):
    with Results(db) as results:
        yield Context(results, study)
