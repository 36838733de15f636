"""Full-size files are decoded once in each pass, and their pixels are not cached."""

import threading
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
import torch

from gengap import pipeline
from gengap.pipeline import GengapError
from gengap.pipeline.common import cache
from gengap.pipeline.config.discovery import ListingCache, locate_study
from gengap.pipeline.data import preparation
from gengap.pipeline.detectors.small_cnn import SmallCNN
from gengap.pipeline.engine import model_handles
from gengap.pipeline.images import decode, per_image_cache, pixel_cache
from gengap.pipeline.images.image_set import ImageSet
from gengap.pipeline.runtime import devices, workers
from tests.helpers.factories import (
    make_mosaic,
    pixelate,
    save_image,
    write_real_and_fake,
)


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("GENGAP_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def decode_counts(monkeypatch):
    """The number of times that each PNG file is decoded. Workers are disabled."""
    counts, decode_image = Counter(), decode.decode_image

    def count_and_decode(data):
        counts[data] += data.startswith(b"\x89PNG")
        return decode_image(data)

    monkeypatch.setattr(workers, "can_fork", lambda: False)
    monkeypatch.setattr(decode, "decode_image", count_and_decode)
    return counts


def write_full_size_images(count=12):
    for index in range(2 * count):
        photo = make_mosaic(37 * index, 12, 12)
        label = ("real", "fake")[index % 2]
        save_image(
            f"set/{label}/{index}.png", pixelate(photo) if index % 2 else photo, compress_level=1
        )
    return sum(file.stat().st_size for file in Path("set").rglob("*.png"))


def measure_cache_bytes():
    return pipeline.cache_size().query("kind != 'datasets'")["bytes"].sum()


class Roughness(torch.nn.Module):
    size, framing = 64, "resize"

    def __init__(self, gain):
        super().__init__()
        self.register_buffer("gain", torch.tensor(gain))

    def forward(self, pixels):
        return self.gain * pixels.diff().abs().mean((1, 2, 3))


PRETRAINED = [{"name": f"m{gain}", "method": Roughness(float(gain))} for gain in (1, 2, 3)]


def test_pretrained_models_share_one_decode_and_cache_no_pixels(decode_counts, monkeypatch):
    file_bytes = write_full_size_images()
    monkeypatch.setattr(
        "gengap.pipeline.engine.example_images.collect_example_images", lambda *_: []
    )
    monkeypatch.setattr("gengap.pipeline.runtime.devices.can_fork_for_device", lambda _: True)
    metrics = pipeline.run("set", detectors=PRETRAINED, conditions=["jpeg:75", "web", "crop:64"])
    assert len(metrics) == 3 * 4 and set(metrics["n_fake"]) == set(metrics["n_real"]) == {12}
    assert set(decode_counts.values()) - {0} == {1}
    assert (
        measure_cache_bytes() < 0.15 * file_bytes
    )  # high for files this small: a spectrum takes 4 KB


def test_interrupted_evaluation_resumes_by_shard(monkeypatch):
    write_full_size_images(6)
    monkeypatch.setattr("gengap.pipeline.engine.model_handles.can_use_workers", lambda _: False)
    monkeypatch.setattr(pixel_cache, "MAX_PIXELS_IN_MEMORY", 2 * 384**2)
    monkeypatch.setattr(per_image_cache, "_MIN_SAMPLE_SIZE", 1)
    Path("mine.py").write_text(
        "from tests.helpers import factories\ndef score(image): return factories.score(image)"
    )
    scored_sizes, interrupt_at = [], 8

    def score(image):
        if len(scored_sizes) == interrupt_at:
            raise KeyboardInterrupt
        if image.size == (384, 384):  # loading calls it on a probe image
            scored_sizes.append(image.size)
        return 0.25

    monkeypatch.setattr("tests.helpers.factories.score", score, raising=False)
    with pytest.raises(KeyboardInterrupt):
        pipeline.run("set", detectors="mine:score", conditions="clean")
    scored_sizes, interrupt_at = [], None
    assert pipeline.run("set", detectors="mine:score", conditions="clean")["n_real"].item() == 6
    # 4 images are new. The 8 cached scores are of a user's code, so 1 of each 2 is verified.
    assert len(scored_sizes) == 4 + 4


def test_training_caches_crops_instead_of_decoding_each_epoch(decode_counts):
    file_bytes = write_full_size_images()
    pipeline.run("set", detectors=[{"name": "small-cnn", "epochs": 12}])
    assert max(decode_counts.values()) <= 4  # metadata, crops, test, example
    assert (
        0 < cache.measure_size("crops")[1] < file_bytes / 2
        and cache.measure_size("images")[1] < file_bytes / 100
    )
    stored = pipeline.query("FROM scores WHERE condition = 'clean'").set_index("image")["logit"]
    scored = pipeline.score([f"set/{name}" for name in stored.index], model="set/small-cnn/fake")
    assert scored["logit"].to_numpy() == pytest.approx(stored.to_numpy(), abs=1e-4)


def test_default_detector_depends_on_image_size():
    write_full_size_images(4)
    for path, detector in (("set", "scout"), (write_real_and_fake("small", 8), "tracer")):
        study = locate_study(Path(path), Path(), None, ListingCache()).study
        resolved = preparation.prepare_study(study, Path(), "cpu", ListingCache(), {}).study
        assert [settings.name for settings in resolved.detectors] == [detector]


def test_evaluate_stores_the_other_models_when_one_fails(stored, monkeypatch):
    for index in range(10):
        save_image(f"new/{index}.png", pixelate(make_mosaic(700 + index, 1, 1)))
    monkeypatch.setattr(SmallCNN, "score_crops", lambda *_: 1 / 0)
    with pytest.raises(GengapError, match="small-cnn trained on nearest, seed 0: ZeroDivision"):
        pipeline.evaluate("new", study="small")
    tested = pipeline.query("SELECT DISTINCT detector FROM metrics WHERE tested_on = 'new'")
    pd.testing.assert_frame_equal(tested, pd.DataFrame({"detector": ["spectral"]}))


def test_accelerator_path_decodes_during_inference_and_gives_identical_scores(monkeypatch):
    write_full_size_images(4)
    sql = "SELECT source, condition, image, logit FROM scores ORDER BY ALL"
    monkeypatch.setattr(model_handles, "can_use_workers", lambda _: False)
    monkeypatch.setattr(devices, "can_fork_for_device", lambda _: False)
    pipeline.run("set", detectors=PRETRAINED[:1], conditions="clean", db="serial.duckdb")

    # The first forward pass can only return once another shard is being decoded.
    is_scoring, decoded_while_scoring = threading.Event(), threading.Event()
    iter_decoded, forward, first_thread = ImageSet.iter_decoded, Roughness.forward, []

    def record_decode(images):
        if (thread := threading.current_thread()) is not threading.main_thread():
            first_thread.append(thread)
            if thread is not first_thread[0] and is_scoring.wait(60):
                decoded_while_scoring.set()
        return iter_decoded(images)

    def wait_for_decode(module, pixels):
        if threading.current_thread() in first_thread:
            is_scoring.set()
            assert decoded_while_scoring.wait(60)
        return forward(module, pixels)

    monkeypatch.setattr(devices, "is_accelerator", lambda _: True)
    monkeypatch.setattr(ImageSet, "iter_decoded", record_decode)
    monkeypatch.setattr(Roughness, "forward", wait_for_decode)
    pipeline.run("set", detectors=PRETRAINED[:1], conditions="clean")
    assert decoded_while_scoring.is_set()
    pd.testing.assert_frame_equal(
        pipeline.query(sql), pipeline.query(sql, db="serial.duckdb"), check_exact=True
    )
