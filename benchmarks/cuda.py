"""`gengap score` and `gengap run` on a GPU, against a DataLoader loop with 16 workers and bfloat16.

Whole processes are timed, with an empty cache, on generated 1,024-pixel JPEG files.
Usage: python benchmarks/cuda.py [IMAGE_COUNT] [ROUND_COUNT]
"""

import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from timing import GENGAP, measure_process, run_alternating

REPOSITORY = "timm/resnet18.a1_in1k"
BASELINE_SCRIPT = f"""
import sys, timm, torch, torchvision
model = timm.create_model("hf-hub:{REPOSITORY}", pretrained=True).cuda().eval()
transform = timm.data.create_transform(**timm.data.resolve_data_config(model=model))
images = torchvision.datasets.ImageFolder(sys.argv[1], transform)
with torch.no_grad(), torch.autocast("cuda", torch.bfloat16):
    for batch, _ in torch.utils.data.DataLoader(images, 64, num_workers=16, pin_memory=True):
        print(*model(batch.cuda(non_blocking=True))[:, 0].tolist(), sep="\\n")
"""


def write_image(directory: Path, index: int) -> None:
    pixels = np.random.default_rng(index).integers(256, size=(128, 128, 3), dtype=np.uint8)
    path = directory / ("real", "fake")[index % 2] / f"{index}.jpg"
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).resize((1024, 1024), Image.Resampling.BICUBIC).save(path, quality=90)


def time_command(command: tuple[str, ...], work_directory: Path) -> float:
    with tempfile.TemporaryDirectory(dir=work_directory) as empty_directory:
        return measure_process(command, Path(empty_directory)).seconds


def main(image_count: int = 4000, round_count: int = 3) -> None:
    with tempfile.TemporaryDirectory() as directory, ThreadPoolExecutor() as threads:
        list(threads.map(partial(write_image, Path(directory)), range(image_count)))
        model = f"hf:{REPOSITORY}?fake=0"
        commands = {
            "DataLoader loop": (sys.executable, "-c", BASELINE_SCRIPT, directory),
            "gengap score": (*GENGAP, "score", directory, "--model", model),
            "gengap run": (*GENGAP, "run", directory, "--detectors", model),
        }
        candidates = {name: partial(time_command, command) for name, command in commands.items()}
        baseline, score, run = run_alternating(candidates, round_count).values()
    print(f"score: {baseline / score:.2f}x; run: {baseline / run:.2f}x")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
