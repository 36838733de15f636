"""Running jobs on a Dask cluster that shares the data and cache directories with the client."""

import os
import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from gengap.pipeline.common import cache, console
from gengap.pipeline.common.errors import GengapError, pluralize
from gengap.pipeline.runtime import workers

_CONNECT_TIMEOUT_SECONDS = 20
_job_lock = threading.Lock()  # torch's seed and thread count are global to a process
_current_marker: Path | None = None  # in a worker: the run that `workers.run_cache` belongs to


@contextmanager
def connect_cluster(address: str | None) -> Iterator[None]:
    """Send jobs to the Dask scheduler at `address` inside the block. None keeps them local."""
    if address is None:
        yield
        return
    if find_spec("distributed") is None:
        raise GengapError('--scheduler needs Dask: pip install ".[dask]".')
    from distributed import Client

    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise GengapError(f"Cannot connect to a Dask scheduler at {address}: {error}") from error
    # The marker file identifies the run, and lets a worker check its cache directory and version.
    marker = cache.get_entry_path("clusters", uuid.uuid4().hex)
    with client:
        if not client.nthreads():
            console.print_message(f"Waiting for a worker to join {address}.")
            client.wait_for_workers(1)
        worker_count = len(client.nthreads())
        console.print_message(f"Sending jobs to {pluralize(worker_count, 'worker')} at {address}.")
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.write_text(cache.hash_pipeline_source())
        cluster = workers.RemoteCluster(_DaskExecutor(client, marker), max(2, worker_count))
        token = workers.active_cluster.set(cluster)
        try:
            client.submit(_run_on_worker, marker, int, pure=False).result()  # fail early
            yield
        finally:
            workers.active_cluster.reset(token)
            marker.unlink(missing_ok=True)
            if client.status == "running":
                with suppress(OSError):  # a lost connection must not hide the run's outcome
                    client.run(_release_run_cache, marker, on_error="ignore")


class _DaskExecutor(Executor):
    def __init__(self, client: Any, marker: Path) -> None:
        self._executor, self._marker = client.get_executor(pure=False), marker

    def submit(self, job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future:
        # A closure, because Dask would search the arguments for nested tasks.
        return self._executor.submit(_run_on_worker, self._marker, lambda: job(*args, **kwargs))


def _run_on_worker(marker: Path, job: Callable[[], Any]) -> Any:
    global _current_marker
    cache_directory = marker.parents[2]
    if not marker.is_file():
        raise GengapError(
            f"A worker cannot access {cache_directory}. Put GENGAP_CACHE on a shared file system."
        )
    if marker.read_text() != cache.hash_pipeline_source():
        raise GengapError("A worker has another version of gengap or of its libraries.")
    with _job_lock:
        if marker != _current_marker:  # a client that was killed did not release its models
            workers.run_cache.clear()
            _current_marker = marker
        os.environ["GENGAP_CACHE"], console.stderr_console.quiet = str(cache_directory), True
        return job()


def _release_run_cache(marker: Path) -> None:
    if marker == _current_marker:
        workers.run_cache.clear()
