"""Times whole processes in alternation, so that varying machine load affects each equally."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

GENGAP = (sys.executable, "-m", "gengap.cli")


class ProcessCost(NamedTuple):
    seconds: float
    megabytes: float  # the peak resident memory of the largest process
    output: str


def measure_process(command: Sequence[object], work_directory: Path) -> ProcessCost:
    """Run a command with its cache and database in `work_directory`."""
    environment = {
        "GENGAP_CACHE": str(work_directory / "cache"),
        "GENGAP_DB": str(work_directory / "results.duckdb"),
    }
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)), env=os.environ | environment, stdout=output, stderr=errors
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        errors.seek(0)
        if status:
            sys.exit(errors.read())
        return ProcessCost(seconds, usage.ru_maxrss / 1024, output.read())


def run_alternating(
    candidates: dict[str, Callable[[Path], float]], round_count: int
) -> dict[str, float]:
    """Print and return each candidate's median. Each round has a new work directory."""
    seconds_by_name: dict[str, list[float]] = {name: [] for name in candidates}
    for _ in range(round_count):
        with tempfile.TemporaryDirectory() as work_directory:
            for name, candidate in candidates.items():
                seconds_by_name[name].append(candidate(Path(work_directory)))
    for name, values in seconds_by_name.items():
        print(
            f"{name:34} {statistics.median(values):8.3f}  ({min(values):.3f} to {max(values):.3f})"
        )
    return {name: statistics.median(values) for name, values in seconds_by_name.items()}


def time_call(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def get_directory_size(directory: Path) -> int:
    return sum(file.stat().st_size for file in directory.rglob("*") if file.is_file())


def link_wild_sample(directory: Path, file_count: int) -> int:
    """Link files from across `wild` into real/ and fake/, read each once, and return the bytes."""
    from gengap.pipeline.common import paths

    files = sorted((paths.get_data_directory() / "wild").glob("*/*/*"))
    total_bytes = 0
    for index in range(file_count):
        file = files[index * len(files) // file_count]
        link = directory / file.parts[-3] / f"{file.parent.name}-{file.name}"
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(file)
        total_bytes += len(file.read_bytes())
    return total_bytes
