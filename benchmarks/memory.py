"""Peak memory, time and cache of a training run, on some images and on ten times as many.

Usage: python benchmarks/memory.py [cifake|wild [DETECTORS]]
"""

import sys
import tempfile
from pathlib import Path

from timing import GENGAP, get_directory_size, link_wild_sample, measure_process

from gengap.pipeline.common import paths


def link_cifake(directory, step):
    root = paths.get_data_directory() / "cifake"
    for file in sorted(root.rglob("*.jpg"))[::step]:
        link = directory / file.relative_to(root)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(file)


def link_wild(directory, step):
    link_wild_sample(directory, 1000 // step)


link_images = {"cifake": link_cifake, "wild": link_wild}[
    sys.argv[1] if len(sys.argv) > 1 else "cifake"
]
detectors = sys.argv[2] if len(sys.argv) > 2 else "spectral,small-cnn"
costs = []
for step in (10, 1):
    with tempfile.TemporaryDirectory() as directory:
        work_directory = Path(directory)
        link_images(work_directory / "images", step)
        costs.append(
            measure_process(
                (*GENGAP, "run", work_directory / "images", "--detectors", detectors),
                work_directory,
            )
        )
        cache_ratio = get_directory_size(work_directory / "cache") / get_directory_size(
            work_directory / "images"
        )
        image_count = len(list((work_directory / "images").rglob("*.*")))
    print(
        f"{image_count:7,} images: {costs[-1].seconds:6.1f} s, {costs[-1].megabytes:5.0f} MB, "
        f"a cache of {cache_ratio:.0%} of the files' bytes"
    )
small_cost, large_cost = costs
print(
    f"{large_cost.seconds / small_cost.seconds:.1f}x the time, "
    f"{large_cost.megabytes / small_cost.megabytes:.2f}x the memory"
)
