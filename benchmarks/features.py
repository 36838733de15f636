"""Each command as a whole process, on small and on large inputs, in one pass from an empty cache.

The 512-pixel set is built like GenImage: JPEG real images against PNG fakes.
Usage: python benchmarks/features.py
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from timing import GENGAP, measure_process

from gengap import pipeline
from gengap.pipeline.common import paths
from gengap.pipeline.readers.datasets import list_sample_photos

rng, photos = np.random.default_rng(0), [Image.open(f).convert("RGB") for f in list_sample_photos()]
TRACER, CNN = ("--model", "cifake/tracer/sd14"), ("--model", "demo/small-cnn/bilinear")


def make_collage(side: int) -> Image.Image:
    image, half = Image.new("RGB", (side, side)), side // 2
    for corner in ((0, 0), (0, half), (half, 0), (half, half)):
        photo = photos[rng.integers(len(photos))].rotate(rng.uniform(0, 360))
        image.paste(photo.resize((half, half)), corner)
    return image


with tempfile.TemporaryDirectory() as directory:
    work_directory, small_images = Path(directory), paths.get_data_directory() / "cifake" / "test"
    shutil.copy(Path(__file__).parents[1] / "results.duckdb", work_directory / "results.duckdb")
    for name in ("set/real", "set/fake", "huge"):
        (work_directory / name).mkdir(parents=True)
    for index in range(500):
        make_collage(512).save(work_directory / f"set/real/r{index}.jpg", quality=95)
        make_collage(256).resize((512, 512)).save(
            work_directory / f"set/fake/f{index}.png", compress_level=1
        )
    for index in range(4):
        make_collage(4896).save(work_directory / f"huge/{index}.jpg", quality=92)
    rows = {"label": np.repeat(["real", "fake"], 500_000), "logit": rng.normal(size=1_000_000)}
    pd.DataFrame(rows).rename_axis("path").to_csv(work_directory / "scores.csv")
    small_file, large_file = next(small_images.rglob("*.jpg")), work_directory / "huge/0.jpg"
    for title, command in {
        "score, one 32-pixel file": ("score", small_file, *TRACER),
        "score, 20,000 of them": ("score", small_images, *TRACER),
        "score, four of 24 megapixels": ("score", work_directory / "huge", *TRACER),
        "explain, 32 pixels": ("explain", small_file, *TRACER, "--out", work_directory / "maps"),
        "explain, 24 megapixels": (
            "explain",
            large_file,
            *TRACER,
            "--out",
            work_directory / "maps",
        ),
        "fool, from noise": (
            "fool",
            "--noise",
            *CNN,
            "--to",
            "real",
            "--out",
            work_directory / "a.png",
        ),
        "audit, 1,000 of 512 pixels": ("audit", work_directory / "set"),
        "run, the same, after the audit": ("run", work_directory / "set"),
        "evaluate, 10,000 of 32 pixels": ("evaluate", small_images / "FAKE", "--study", "demo"),
        "import, a million scores": ("import", work_directory / "scores.csv"),
        "export, lab": ("export", "--study", "lab", "--out", work_directory / "paper"),
        "export, zoo": ("export", "--study", "zoo", "--out", work_directory / "paper"),
    }.items():
        cost = measure_process((*GENGAP, *command), work_directory)
        print(f"{title:32} {cost.seconds:6.1f} s {cost.megabytes:6.0f} MB", flush=True)
    [model] = pipeline.stored_models("set", db=work_directory / "results.duckdb").itertuples()
    print(f"tracer trained for {model.train_seconds:.0f} s; {model.images_per_second:.0f} images/s")
