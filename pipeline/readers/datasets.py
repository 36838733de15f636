"""Built-in data sets. Each function builds or downloads one, and returns an .npz or a manifest."""

import socket
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from gengap.pipeline.common import cache, console
from gengap.pipeline.common.errors import DownloadError
from gengap.pipeline.images import decode
from gengap.pipeline.readers import wild

# The photographs in scikit-image's wheel that state they are CC0 or in the public domain.
SAMPLE_PHOTO_NAMES = (
    *("astronaut.png", "brick.png", "camera.png", "cell.png", "chelsea.png", "clock_motion.png"),
    *("coffee.png", "coins.png", "grass.png", "gravel.png", "hubble_deep_field.jpg", "ihc.png"),
    *("microaneurysms.png", "retina.jpg", "rocket.jpg", "text.png"),
)
_PATCH_SIZE = 32
_MIN_PATCH_STD = 5  # in 8-bit levels; flatter patches look the same after any generator


def list_sample_photos() -> list[Path]:
    spec = find_spec("skimage")
    assert spec and spec.origin
    return [Path(spec.origin).parent / "data" / name for name in SAMPLE_PHOTO_NAMES]


def build_sample_patches(data: Path) -> Path:
    """Cut the sample photos into disjoint patches, so that no two splits share a pixel."""
    key = cache.compute_digest(cache.hash_module_source(__name__, "scikit-image", "pillow"))
    file = cache.get_entry_path("datasets", key).with_suffix("") / "sample_patches.npz"
    if cache.load_entry(file) is None:
        patches = np.concatenate(
            [_extract_tiles(decode.read_image(photo).pixels) for photo in list_sample_photos()]
        )
        patches = patches[patches.std(axis=(1, 2)).mean(axis=1) >= _MIN_PATCH_STD]
        # The legacy generator's stream is frozen, so every NumPy version draws the same splits.
        patches = patches[np.random.RandomState(0).permutation(len(patches))]
        held_out_count = len(patches) // 5
        test, valid, train = np.split(patches, [held_out_count, 2 * held_out_count])
        cache.save_entry(file, {"train": train, "valid": valid, "test": test})
    return file


def build_cifar10_lab(data: Path) -> Path:
    file = data / "cifar10_lab.npz"
    if not file.exists():
        cache.save_entry(file, draw_lab_sample(*_download_cifar10(file)))
    return file


def draw_lab_sample(train: np.ndarray, test: np.ndarray) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    train_indices = rng.choice(len(train), 6000, replace=False)
    test_indices = rng.choice(len(test), 2000, replace=False)
    valid_indices = rng.choice(
        np.setdiff1d(np.arange(len(train)), train_indices), 2000, replace=False
    )
    return {
        "train": train[train_indices],
        "valid": train[valid_indices],
        "test": test[test_indices],
    }


def _download_cifar10(file: Path) -> tuple[np.ndarray, np.ndarray]:
    from torchvision.datasets import CIFAR10

    console.print_message(f"{file} is missing. Downloading CIFAR-10 (170 MB) to build it.")
    previous_timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(30)  # torchvision sets none, and a silent network would hang it
    try:
        train, test = (
            CIFAR10(file.parent, is_train, download=True).data for is_train in (True, False)
        )
    except (OSError, RuntimeError) as error:
        raise DownloadError(
            f"CIFAR-10 could not be downloaded ({error}). Check the network, or put {file.name} "
            f"in {file.parent}. `gengap demo` needs no download."
        ) from error
    finally:
        socket.setdefaulttimeout(previous_timeout)
    return train, test


def _extract_tiles(photo: np.ndarray) -> np.ndarray:
    row_count, column_count = photo.shape[0] // _PATCH_SIZE, photo.shape[1] // _PATCH_SIZE
    grid = photo[: row_count * _PATCH_SIZE, : column_count * _PATCH_SIZE].reshape(
        row_count, _PATCH_SIZE, column_count, _PATCH_SIZE, 3
    )
    return grid.swapaxes(1, 2).reshape(-1, _PATCH_SIZE, _PATCH_SIZE, 3)


DATASETS: dict[str, Callable[[Path], Path]] = {
    "sample-patches": build_sample_patches,
    "cifar10-lab": build_cifar10_lab,
    "wild": wild.fetch_manifest,
    "benchmark": wild.fetch_benchmark_manifest,
}
