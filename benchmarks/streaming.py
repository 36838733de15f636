"""Pretrained detectors on full-size files: `gengap run` against a two-worker torchvision loop.

The loop makes a pass over the files for each model and condition. gengap also audits the files,
takes their spectra, and writes the database. Times are of whole processes, in seconds.
Usage: python benchmarks/streaming.py [FILES [ROUNDS [MODELS]]]. The files are spread evenly over
`wild`. One model is tested on clean files, and several under four conditions.
"""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

from timing import GENGAP, get_directory_size, link_wild_sample, measure_process, run_alternating

CONDITIONS = ["clean", "jpeg:75", "webp:75", "resize:0.5"]
MODEL_MODULE = """
import torch
from torch import nn


class Light(nn.Sequential):
    size, framing, trained = 224, "resize", True

    def __init__(self, seed):
        torch.manual_seed(seed)
        super().__init__(
            *(nn.Conv2d(3, 16, 4, 4), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.ReLU()),
            *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 1)),
        )
"""
BASELINE_SCRIPT = """
import io, sys, torch, torchvision
from PIL import Image
from torchvision import transforms
from light import Light

def apply_condition(image, condition):
    name, _, strength = condition.partition(":")
    if name == "resize":
        small = [round(side * float(strength)) for side in image.size]
        return image.resize(small, Image.BICUBIC).resize(image.size, Image.BICUBIC)
    if strength:
        image.save(file := io.BytesIO(), name, quality=int(strength))
        return Image.open(file)
    return image

for seed in range(int(sys.argv[1])):
    model = Light(seed).eval()
    for condition in sys.argv[2].split(","):
        steps = [lambda image: apply_condition(image, condition), transforms.Resize((224, 224))]
        images = torchvision.datasets.ImageFolder(
            "images", transforms.Compose([*steps, transforms.ToTensor()]), is_valid_file=bool
        )
        with torch.no_grad():
            loader = torch.utils.data.DataLoader(
                images, 32, num_workers=2, multiprocessing_context="fork"
            )
            print(len(torch.cat([model(batch) for batch, _ in loader])))
"""
file_count = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
round_count = int(sys.argv[2]) if len(sys.argv) > 2 else 3
model_counts = [int(sys.argv[3])] if len(sys.argv) > 3 else [1, 3]
cache_sizes = []


def time_baseline(model_count, conditions, work_directory):
    return measure_process(
        (sys.executable, "-c", BASELINE_SCRIPT, model_count, ",".join(conditions)), work_directory
    ).seconds


def time_gengap(model_count, conditions, work_directory):
    tables = [
        f'{{ name = "m{seed}", method = "light:Light", args = {{ seed = {seed} }} }}'
        for seed in range(model_count)
    ]
    sources = '[sources.real]\npath = "images"\nreal = true\n[sources.fake]\npath = "images"'
    Path("study.toml").write_text(
        f"detectors = [{', '.join(tables)}]\nconditions = {conditions}\nmatch = false\n{sources}"
    )
    seconds = measure_process((*GENGAP, "run", "study.toml"), work_directory).seconds
    cache_sizes.append(get_directory_size(work_directory / "cache"))
    return seconds


with tempfile.TemporaryDirectory() as directory:
    os.chdir(directory)
    Path("light.py").write_text(MODEL_MODULE)
    file_bytes = link_wild_sample(Path("images"), file_count)
    for workload in ((n, CONDITIONS if n > 1 else CONDITIONS[:1]) for n in model_counts):
        baseline_seconds, gengap_seconds = run_alternating(
            {
                "torchvision loop": partial(time_baseline, *workload),
                "gengap": partial(time_gengap, *workload),
            },
            round_count,
        ).values()
        print(
            f"{workload[0]} models under {len(workload[1])} conditions: "
            f"{baseline_seconds / gengap_seconds:.2f}x; the cache is "
            f"{cache_sizes[-1] / file_bytes:.1%} of the files' {file_bytes / 1e6:,.0f} MB"
        )
