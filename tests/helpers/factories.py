"""Small data sets for tests, cut from the photographs that scikit-image bundles."""

import os
import subprocess
import sys
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from gengap.pipeline.readers import datasets, loading
from gengap.pipeline.readers.items import Item

ROOT = Path(__file__).parents[2]
SMALL_STUDY_TOML = """
title = "Small"
detectors = ["spectral", { name = "small-cnn", epochs = 3 }]
conditions = ["clean", "jpeg:75"]
seeds = 2
fooling = { images = 8, budgets = [2, 8], steps = 4 }

[sources.photos]
path = "photos"
real = true

[sources.nearest]
generator = "nearest"

[sources.transposed]
generator = "transposed"
"""


def require_or_skip(condition, reason):
    """Skip the test unless `condition` holds. In CI, fail it instead."""
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@cache
def load_patches():
    with np.load(datasets.build_sample_patches(Path())) as file:
        return np.concatenate(list(file.values()))


def pixelate(pixels):
    return pixels[::2, ::2].repeat(2, 0).repeat(2, 1)


def make_mosaic(start, row_count, column_count):
    tiles = load_patches()[start : start + row_count * column_count].reshape(
        row_count, column_count, 32, 32, 3
    )
    return tiles.swapaxes(1, 2).reshape(row_count * 32, column_count * 32, 3)


def save_image(path, pixels, **options):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


def write_images(directory, count, start=0, suffix=".png", alter=None, stem="", **options):
    return [
        save_image(
            Path(directory, f"{stem}{start + offset}{suffix}"),
            alter(patch) if alter else patch,
            **options,
        )
        for offset, patch in enumerate(load_patches()[start : start + count])
    ]


def write_tree(root, directories, count=8):
    """Write distinct images to each of these directories."""
    for index, directory in enumerate(directories):
        write_images(Path(root, directory), count, start=index * count)
    return Path(root)


def write_real_and_fake(root, count=40):
    write_images(Path(root, "real"), count)
    write_images(Path(root, "fake"), count, start=count, alter=pixelate)
    return Path(root)


def load_image_set(files):
    return loading.load_images(
        [Item(file.name, str(file.resolve())) for file in files], "test"
    ).images


def run_cli(*arguments, **options):
    command = [sys.executable, "-m", "gengap.cli", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


@contextmanager
def hold_database_open(path, read_only, sql="SELECT 1"):
    """Hold the database open in another process, which is killed on exit."""
    script = f"import duckdb; c = duckdb.connect({str(path)!r}, {read_only}); c.execute({sql!r})"
    script += "; input('ready\\n')"
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", script], stdin=pipe, stdout=pipe) as process:
        assert process.stdout.readline()
        try:
            yield
        finally:
            process.kill()
