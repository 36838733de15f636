"""Images and their columns in .npz files."""

from pathlib import Path

import numpy as np
import pytest

from gengap.pipeline.common.errors import AmbiguousInputError
from gengap.pipeline.readers import listing
from tests.helpers.factories import load_patches, write_images, write_tree
from tests.helpers.listings import read_pixels, summarize_sources

LABELS = np.array([0, 1, 1, 1, 1])
EXPECTED = {"real": ("real", 1), "fake": ("fake", 4)}


def test_rows_are_read_in_any_order_and_again_after_a_change():
    for start in (0, 10):
        np.savez_compressed("set.npz", real=load_patches()[start : start + 10])
        items = listing.list_items(Path("set.npz"))
        for rows in ([7, 9], [2, 0, 2]):
            expected = load_patches()[start:][rows]
            assert np.array_equal(read_pixels(items[row] for row in rows), expected)


@pytest.mark.parametrize(
    "arrays",
    [
        {"pred_labels": 1 - LABELS, "labels": LABELS},
        {"y_pred": 1 - LABELS, "y_true": LABELS},
        {"labels": LABELS[:, None]},
        {"y": LABELS.astype(float)},
        {"masks": np.zeros((5, 32, 32), np.uint8), "labels": LABELS},
        {"overlays": np.zeros((5, 32, 32, 3), np.float32), "labels": LABELS},
    ],
    ids=lambda arrays: " ".join(arrays),
)
def test_only_the_label_array_gives_labels(arrays):
    np.savez("set.npz", images=load_patches()[:5], **arrays)
    assert summarize_sources("set.npz", "fake") == EXPECTED


def test_each_split_has_its_own_label_array():
    images = load_patches()[:5]
    np.savez("set.npz", x_train=images, y_train=LABELS, x_test=images, y_test=1 - LABELS)
    items = listing.list_items(Path("set.npz"), "fake")
    assert [item.split for item in items if item.label == "fake"] == ["train"] * 4 + ["test"]


def test_label_array_is_checked_against_the_directory():
    Path("set/fake").mkdir(parents=True)
    np.savez("set/fake/adm.npz", images=load_patches()[:5], labels=np.arange(5))
    assert summarize_sources("set") == {"adm": ("fake", 5)}
    np.savez("set/fake/adm.npz", images=load_patches()[:5], labels=LABELS)
    with pytest.raises(AmbiguousInputError, match="--role label=ignore"):
        summarize_sources("set", "fake")


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1)], ids=["HWC", "CHW"])
def test_three_dimensional_colour_array_is_one_image(axes):
    write_images("set/real", 2)
    Path("set/fake").mkdir()
    for name, patch in zip(("cat", "dog"), load_patches()[2:], strict=False):
        np.savez(f"set/fake/{name}.npz", pixels=patch.transpose(axes))
    assert summarize_sources("set") == {"real": ("real", 2), "fake": ("fake", 2)}
    assert np.array_equal(read_pixels(listing.list_items(Path("set"))), load_patches()[:4])


@pytest.mark.parametrize("key", ["features", "arr_0"])
@pytest.mark.parametrize("shape", [(6, 64), (6, 8, 8), (6, 16, 7, 7)])
def test_feature_file_beside_images_is_skipped(capsys, key, shape):
    np.savez(write_tree("set", ["real", "fake"], 3) / "features.npz", **{key: np.zeros(shape)})
    assert summarize_sources("set") == {"real": ("real", 3), "fake": ("fake", 3)}
    assert "features.npz" in capsys.readouterr().err
