"""`score`: its inputs, batching and memory use."""

import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from gengap import pipeline
from gengap.pipeline import GengapError
from gengap.pipeline.commands.score import load_batch_scorer
from tests.helpers.factories import (
    load_patches,
    make_mosaic,
    save_image,
    write_images,
    write_real_and_fake,
)
from tests.helpers.spectral_study import SPECTRAL_MODEL, copy_spectral_study


@pytest.fixture
def spectral_study(tmp_path_factory, db):
    copy_spectral_study(tmp_path_factory, db)


def test_pil_images_and_arrays_score_like_their_files(spectral_study):
    files, pixels = write_images("in", 3), load_patches()[:3]
    expected = pipeline.score(files, model=SPECTRAL_MODEL)["logit"].to_numpy()

    def iter_open_images():
        for file in files:
            with Image.open(file) as image:
                yield image

    mixed = [files[0], Image.fromarray(pixels[1]), pixels[2]]
    for images in (
        pixels,
        pixels / 255,
        iter_open_images(),
        mixed,
        np.array(list(map(str, files))),
    ):
        scores = pipeline.score(images, model=SPECTRAL_MODEL)
        assert scores["logit"].to_numpy() == pytest.approx(expected, abs=1e-4)
    assert pipeline.score(pixels[0], model=SPECTRAL_MODEL)["path"].tolist() == ["image 0"]


def test_threshold_is_a_probability(spectral_study):
    scores = pipeline.score(load_patches()[:40], model=SPECTRAL_MODEL)
    median = float(scores["probability"].median())
    assert (
        pipeline.score(load_patches()[:40], model=SPECTRAL_MODEL, threshold=median)["flagged"].sum()
        == 20
    )
    with pytest.raises(GengapError, match="between 0 and 1"):
        pipeline.score(load_patches()[0], model=SPECTRAL_MODEL, threshold=2.5)


def test_memory_does_not_grow_with_the_file_count(spectral_study):
    batch_scorer = load_batch_scorer(SPECTRAL_MODEL, None, None)
    file = str(save_image("a.jpg", load_patches()[0]))

    def measure_peak(count):
        tracemalloc.start()
        for _ in batch_scorer.iter_rows(file for _ in range(count)):
            pass
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    baseline = measure_peak(1000)
    assert (
        measure_peak(4000) < baseline + 100_000
    )  # the 3,000 further rows alone would take 600,000


def test_manifests_and_archives_score_like_their_files(spectral_study, capsys):
    files = write_images("in", 3)
    expected = pipeline.score(files, model=SPECTRAL_MODEL)["logit"].tolist()
    pd.DataFrame({"path": files}).to_csv("list.csv", index=False)
    Path("packed").mkdir()
    Path("packed/clip.mp4").touch()
    with zipfile.ZipFile("packed/images.zip", "w") as archive:
        for file in files:
            archive.write(file)
    np.savez("images.npz", images=load_patches()[:3])
    for path in ("list.csv", "packed/images.zip", "images.npz", "packed"):
        logits = pipeline.score(path, model=SPECTRAL_MODEL)["logit"].tolist()
        assert logits == pytest.approx(expected, abs=1e-4), path
    assert "clip.mp4" in capsys.readouterr().err


def test_images_of_different_sizes_share_a_forward_pass():
    batch_sizes = []

    class Network(torch.nn.Module):
        def forward(self, inputs):
            batch_sizes.append(len(inputs))
            return 8 * inputs.mean((1, 2, 3)) - 4

    model = {"method": Network(), "train": False, "size": 32, "framing": "resize"}
    images = [make_mosaic(10 * index, 1 + index % 2, 1 + index) for index in range(5)]
    batch_scorer = load_batch_scorer(model, None, None)
    expected = [next(batch_scorer.iter_rows(image))[0][1] for image in images]
    batch_sizes.clear()
    [rows] = batch_scorer.iter_rows(images)
    assert batch_sizes == [5] and [row[1] for row in rows] == pytest.approx(expected, abs=1e-5)


def test_multiclass_network_runs_once_per_batch():
    detector = {"method": "convnet", "epochs": 1}
    pipeline.run(write_real_and_fake("set", 20), detectors=[detector])
    batch_scorer = load_batch_scorer(pipeline.stored_models()["model"].item(), None, None)
    network, calls = batch_scorer.predictor.scorer, []
    network.features.register_forward_hook(lambda *_: calls.append(1))
    [rows] = batch_scorer.iter_rows(load_patches()[:4])
    assert len(calls) == 1
    logits, classes = (
        network.score_batch(load_patches()[:4]),
        network.classify_batch(load_patches()[:4]),
    )
    assert [row[1] for row in rows] == pytest.approx(logits, abs=1e-5)
    assert [row[5] for row in rows] == [network.classes[index] for index in classes.argmax(1)]
