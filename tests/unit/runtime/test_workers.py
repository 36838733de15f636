"""The job scheduler."""

import os
import signal
import time
import traceback
from functools import partial

import pytest

from gengap.pipeline.common.errors import JobError, UnknownNameError
from gengap.pipeline.runtime import workers


def kill_own_process():
    os.kill(os.getpid(), signal.SIGKILL)


def test_killed_worker_fails_only_its_own_job():
    with workers.submit_jobs([partial(time.sleep, 0.3), kill_own_process, int], 3) as results:
        slow, killed, quick = results
    assert (slow, quick) == (None, 0) and "terminated unexpectedly" in str(killed)


def divide_by_zero():
    return 1 / 0


def look_up_unknown_name():
    raise UnknownNameError("device", "gpu", ["cpu"])


@pytest.mark.parametrize("in_worker", [True, False])
@pytest.mark.parametrize(
    ("job", "error_type"), [(divide_by_zero, JobError), (look_up_unknown_name, UnknownNameError)]
)
def test_job_error_keeps_its_type_and_traceback(job, error_type, in_worker):
    [error] = workers.run_jobs([job], "Testing", [in_worker])
    assert type(error) is error_type and "\n" not in str(error)
    assert f"in {job.__name__}" in "".join(traceback.format_exception(error))
