"""The studies `lab` and `demo`."""

import json
import urllib.error
from pathlib import Path

import numpy as np
import pytest
import torchvision.datasets

from gengap import pipeline
from gengap.pipeline import GengapError
from gengap.pipeline.images import decode
from gengap.pipeline.readers import datasets
from tests.helpers.factories import ROOT

GENERATORS = ("nearest", "bilinear", "transposed")


def assert_attack_evades(model, data_directory):
    manifest = pipeline.dump("lab", "dump", data=data_directory)
    files = "dump/" + manifest.query("source == 'bilinear' and condition == 'clean'")["path"]
    scores = pipeline.score(files, model=model)
    flagged_files = scores["path"][scores["flagged"]]
    attacks = pipeline.fool(flagged_files, model=model, to="real", out="out", budget=8)
    assert len(attacks) >= 900 and attacks["largest_change"].max() <= 8
    assert pipeline.score("out", model=model)["flagged"].mean() <= 0.05


def test_lab_matches_its_published_values_and_its_cnn_can_be_fooled(data_set):
    published = json.loads((ROOT / "tests/data/lab_published.json").read_text())
    data_directory = data_set("cifar10_lab.npz").parent
    metrics = pipeline.run("lab", data=data_directory)
    cells = metrics.set_index(["detector", "trained_on", "tested_on", "condition"])
    assert set(metrics["n_real"]) == set(metrics["n_fake"]) == {1000}
    for train in GENERATORS:
        for detector, prefix, tolerance in (("spectral", "lr", 0.002), ("small-cnn", "cnn", 0.03)):
            aucs = {
                f"{prefix}_{train}_{test}": cells["auc"][detector, train, test, "clean"]
                for test in GENERATORS
            }
            aucs[f"{prefix}_jpeg_auc_{train}"] = cells["auc"][detector, train, train, "jpeg:75"]
            assert aucs == pytest.approx({key: published[key] for key in aucs}, abs=tolerance)
        rates = {
            f"lr_flag_{train}_{test}": cells["tpr"]["spectral", train, test, "clean"]
            for test in GENERATORS
        }
        for prefix, condition in (("lr", "clean"), ("lr_jpeg", "jpeg:75")):
            for rate in ("tpr", "fpr"):
                rates[f"{prefix}_{rate}_{train}"] = cells[rate]["spectral", train, train, condition]
        assert rates == pytest.approx({key: published[key] for key in rates}, abs=0.01)
        # The CNN's other rates at probability 0.5 vary with floating-point rounding.
        assert cells["tpr"]["small-cnn", train, train, "clean"] >= 0.9
    assert_attack_evades("lab/small-cnn/bilinear", data_directory)
    last_ring = pipeline.query("SELECT mean FROM spectra WHERE ring = 16 AND condition = 'clean'")
    assert sorted(last_ring["mean"]) == pytest.approx([-2.609, -2.027, -0.875, 0.209], abs=0.002)


def test_lab_exercise_with_training_images_at_jpeg_quality_75(data_set):
    metrics = pipeline.run(
        "lab",
        detectors="spectral?jpeg=1&jpeg_quality=75",
        train_on="nearest",
        conditions="clean",
        data=data_set("cifar10_lab.npz").parent,
    )
    assert metrics.set_index("tested_on")["auc"]["bilinear"] == pytest.approx(0.434, abs=0.002)


def test_missing_lab_sample_is_drawn_from_the_download(monkeypatch, tmp_path):
    class IndexDataset:
        def __init__(self, root, train, download):
            self.data = np.arange(50_000 if train else 10_000)

    monkeypatch.setattr(torchvision.datasets, "CIFAR10", IndexDataset)
    with np.load(datasets.build_cifar10_lab(tmp_path / "new")) as sample:
        assert {split: (len(rows), *rows[:3]) for split, rows in sample.items()} == {
            "train": (6000, 13223, 10334, 9137),
            "valid": (2000, 48257, 11557, 43736),
            "test": (2000, 2629, 4302, 4291),
        }


def test_failed_lab_download_suggests_demo(monkeypatch, tmp_path):
    def fail_download(*_, **__):
        raise urllib.error.URLError("no route")

    monkeypatch.setattr(torchvision.datasets, "CIFAR10", fail_download)
    with pytest.raises(GengapError, match=r"could not be downloaded.*no route.*gengap demo"):
        pipeline.run("lab", data=tmp_path)


def test_demo_patches_do_not_overlap():
    tiles = [
        tile.tobytes()
        for path in datasets.list_sample_photos()
        for tile in datasets._extract_tiles(decode.read_image(path).pixels)
    ]
    with np.load(datasets.build_sample_patches(Path())) as file:
        patches = [patch.tobytes() for split in file.values() for patch in split]
    assert 3400 < len(patches) == len(set(patches)) and set(patches) <= set(tiles)
    unique_values = np.arange(70 * 100 * 3).reshape(70, 100, 3)
    assert len(np.unique(datasets._extract_tiles(unique_values))) == 6 * 32 * 32 * 3
