"""The job scheduler. A job runs in this process, in a local worker, or on a Dask cluster."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from gengap.pipeline.common import console
from gengap.pipeline.common.errors import FormattedTracebackError, GengapError, JobError


class RemoteCluster(NamedTuple):
    executor: Executor
    worker_count: int


active_cluster: ContextVar[RemoteCluster | None] = ContextVar("active_cluster", default=None)
# Objects that a process reuses between the jobs of one run, such as loaded models.
run_cache: dict[str, Any] = {}
_is_worker = False


def can_fork() -> bool:
    """Return whether workers can be forked. Spawning is too slow, and only Linux forks safely."""
    return sys.platform == "linux" and not multiprocessing.current_process().daemon


def get_worker_count() -> int:
    """Return the number of jobs that can run in parallel."""
    cluster = active_cluster.get()
    return cluster.worker_count if cluster else get_thread_count()


def get_thread_count() -> int:
    """Return the number of threads that this process may use: 1 in a local worker."""
    if _is_worker:
        return 1
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


@contextmanager
def _open_executor(worker_count: int) -> Iterator[Executor]:
    """Yield the cluster's executor, else a process pool, else a thread pool.

    Local workers exit when the block ends or when this process dies.
    """
    if cluster := active_cluster.get():
        yield cluster.executor
        return
    executor: Executor = (
        ProcessPoolExecutor(worker_count, multiprocessing.get_context("fork"), _initialize_worker)
        if can_fork()
        else ThreadPoolExecutor(worker_count)
    )
    unrelated_children = set(multiprocessing.active_children())
    try:
        yield executor
    except BaseException:
        for worker in set(multiprocessing.active_children()) - unrelated_children:
            worker.kill()
        raise
    finally:
        executor.shutdown(cancel_futures=True)


def capture_error[Result](job: Callable[[], Result]) -> Result | GengapError:
    """Call `job` and return its result or its error, so that a failure does not stop other jobs."""
    try:
        return job()
    except GengapError as error:
        return error
    except Exception as error:
        return _wrap_exception(error)


def unwrap_outcome[Result](outcome: Result | GengapError) -> Result:
    """Return a job's result, or raise its error."""
    if isinstance(outcome, GengapError):
        raise outcome
    return outcome


def run_jobs[Result](
    jobs: Sequence[Callable[[], Result]],
    label: str,
    run_in_worker: Sequence[bool],
    extra_workers: int = 0,
) -> Iterator[Result | GengapError]:
    """Yield each job's result or error, in order.

    Args:
        jobs: The jobs. Those that run in a worker must be picklable.
        label: The label of the progress bar.
        run_in_worker: One flag for each job. The other jobs run in this process, concurrently.
        extra_workers: Workers beyond the core count. With a few long jobs, they keep cores from
            being idle during the last job.
    """
    if not jobs:
        return
    worker_jobs = [job for job, in_worker in zip(jobs, run_in_worker, strict=True) if in_worker]
    with (
        submit_jobs(worker_jobs, get_worker_count() + extra_workers) as worker_outcomes,
        console.show_progress(label, len(jobs)) as advance,
    ):
        local_outcomes = {}
        if worker_jobs:
            local_outcomes = {
                index: capture_error(job)
                for index, job in enumerate(jobs)
                if not run_in_worker[index]
            }
        for index, job in enumerate(jobs):
            yield (
                next(worker_outcomes)
                if run_in_worker[index]
                else local_outcomes.pop(index)
                if worker_jobs
                else capture_error(job)
            )
            advance(1)


def run_jobs_in_threads[Result](
    jobs: Sequence[Callable[[], Result]], label: str, thread_count: int
) -> Iterator[Result | GengapError]:
    """Yield each job's result or error, in order. For jobs that share this process's GPU."""
    executor = ThreadPoolExecutor(thread_count)
    try:
        with console.show_progress(label, len(jobs)) as advance:
            for outcome in executor.map(capture_error, jobs):
                yield outcome
                advance(1)
    finally:
        executor.shutdown(cancel_futures=True)


@contextmanager
def submit_jobs[Result](
    jobs: Sequence[Callable[[], Result]], worker_count: int
) -> Iterator[Iterator[Result | GengapError]]:
    """Submit `jobs` to workers without blocking, and yield an iterator over their outcomes."""

    def iter_outcomes() -> Iterator[Result | GengapError]:
        for job, future in zip(jobs, futures, strict=True):
            if not (error := future.exception()):
                yield future.result()
            elif not isinstance(error, BrokenExecutor):
                yield _wrap_exception(error)
            elif len(jobs) == 1:
                yield JobError(
                    "The worker process terminated unexpectedly, possibly out of memory."
                )
            else:  # one killed worker breaks the whole pool, so retry each job in its own pool
                with submit_jobs([job], 1) as retried:
                    yield from retried

    with _open_executor(max(1, min(len(jobs), worker_count))) as executor:
        futures = [executor.submit(capture_error, job) for job in jobs]
        yield iter_outcomes()


def _wrap_exception(error: BaseException) -> JobError:
    wrapped = JobError(f"{type(error).__name__}: {error}")
    wrapped.__cause__ = FormattedTracebackError(error)
    return wrapped


def _initialize_worker() -> None:
    global _is_worker
    _is_worker = True
    console.stderr_console.quiet = True
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")  # for later imports
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # its thread pool does not survive a fork
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)
