"""Reading every pixel of a data set: gengap against ImageFolder with a 2-worker DataLoader.

Both list the directory and return tensors: floats, as is usual, or bytes, which is the loader at
its fastest. Times are in seconds, without imports.
Usage: python benchmarks/reading.py [DIRECTORY [ROUNDS]]
The default is CIFAKE in the data directory.
"""

import sys
from functools import partial
from pathlib import Path

from timing import measure_process, run_alternating

from gengap.pipeline.common import paths

BASELINE_SCRIPT = """
import sys, time, torch, torchvision
start, total = time.perf_counter(), 0
convert = getattr(torchvision.transforms, "ToTensor" if sys.argv[2] == "floats" else "PILToTensor")
images = torchvision.datasets.ImageFolder(sys.argv[1], convert())
loader = torch.utils.data.DataLoader(images, 256, num_workers=2, multiprocessing_context="fork")
for batch, _ in loader:
    total += len(batch)
print(time.perf_counter() - start, total)
"""
GENGAP_SCRIPT = """
import sys, time, pathlib
from gengap.pipeline.images import cropping
from gengap.pipeline.readers import listing, loading
start, total = time.perf_counter(), 0
items = listing.list_items(pathlib.Path(sys.argv[1]))
for batch in loading.load_images(items, "").images.iter_batches():
    tensor = cropping.to_tensor(batch)
    total += len(cropping.to_float(tensor) if sys.argv[2] == "floats" else tensor)
print(time.perf_counter() - start, total)
"""

directory = sys.argv[1] if len(sys.argv) > 1 else paths.get_data_directory() / "cifake"
counts = set()
for file in Path(directory).rglob("*.*"):  # so that neither side pays for the first read from disk
    file.is_file() and file.read_bytes()


def time_script(script, dtype_name, work_directory):
    elapsed, count = measure_process(
        (sys.executable, "-c", script, directory, dtype_name), work_directory
    ).output.split()
    counts.add(int(count))
    return float(elapsed)


for dtype_name in ("floats", "bytes"):
    baseline_seconds, cold_seconds, warm_seconds = run_alternating(
        {
            "ImageFolder": partial(time_script, BASELINE_SCRIPT, dtype_name),
            "gengap, empty cache": partial(time_script, GENGAP_SCRIPT, dtype_name),
            "gengap, from the cache": partial(time_script, GENGAP_SCRIPT, dtype_name),
        },
        int(sys.argv[2]) if len(sys.argv) > 2 else 3,
    ).values()
    [count] = counts
    print(
        f"{count:,} images as {dtype_name}: {baseline_seconds / cold_seconds:.1f}x, and "
        f"{baseline_seconds / warm_seconds:.1f}x from the cache"
    )
