"""`gengap run lab` against the same experiment written plainly, in seconds.

Usage: python benchmarks/lab.py [ROUNDS]
"""

import sys
from pathlib import Path

from timing import GENGAP, measure_process, run_alternating

from gengap.pipeline.common import paths
from gengap.pipeline.config.study import BUILT_IN_STUDIES
from gengap.pipeline.readers.datasets import build_cifar10_lab

baseline_command = (
    sys.executable,
    Path(__file__).with_name("lab_plain.py"),
    build_cifar10_lab(paths.get_data_directory()),
)


def time_added_condition(work_directory: Path) -> float:
    (work_directory / "lab.toml").write_text(
        BUILT_IN_STUDIES["lab"].read_text().replace('"jpeg:75"', '"jpeg:75", "jpeg:50"')
    )
    return measure_process((*GENGAP, "run", work_directory / "lab.toml"), work_directory).seconds


baseline_seconds, first_seconds, repeat_seconds, added_seconds = run_alternating(
    {
        "plain script": lambda work_directory: (
            measure_process(baseline_command, work_directory).seconds
        ),
        "gengap, empty cache": lambda work_directory: (
            measure_process((*GENGAP, "run", "lab"), work_directory).seconds
        ),
        "gengap, again": lambda work_directory: (
            measure_process((*GENGAP, "run", "lab"), work_directory).seconds
        ),
        "gengap, one condition added": time_added_condition,
    },
    int(sys.argv[1]) if len(sys.argv) > 1 else 5,
).values()
print(f"{baseline_seconds / first_seconds:.2f}x as fast as the plain script")
print(
    f"Against the first run: {first_seconds / repeat_seconds:.1f}x again, "
    f"{first_seconds / added_seconds:.1f}x with a condition"
)
