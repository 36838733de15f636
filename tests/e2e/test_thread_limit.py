"""The thread limit, in a fresh interpreter."""

import os
import subprocess
import sys

LATE_IMPORT_SCRIPT = """
import torch, threadpoolctl
from gengap.pipeline.runtime import devices
def get_thread_counts():
    return {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
before = len(threadpoolctl.threadpool_info())
torch.set_num_threads(2)
with devices.limit_to_one_thread():
    import scipy.linalg
    print(len(threadpoolctl.threadpool_info()) > before, end=" ")
    print(get_thread_counts(), torch.get_num_threads())
print(get_thread_counts(), torch.get_num_threads())
"""


def test_thread_limit_applies_to_library_imported_inside_block():
    environment = os.environ | {"OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "2"}
    output = subprocess.check_output(
        [sys.executable, "-c", LATE_IMPORT_SCRIPT], env=environment, text=True
    )
    assert output.splitlines() == ["True {1} 1", "{2} 2"]
