"""The contract of every built-in detector, and training options checked on small image sets."""

import numpy as np
import pytest
import torch

from gengap.pipeline.detectors import DETECTORS, linear, novelty
from gengap.pipeline.detectors.base import LabelledImages, TrainingData, use_seed
from gengap.pipeline.images.cropping import to_float, to_tensor
from gengap.pipeline.runtime import devices
from tests.helpers.factories import load_image_set, make_mosaic, pixelate, write_images
from tests.helpers.seeded_detectors import build_detector, get_option_fields


def pixelate_and_darken(pixels):
    return pixelate(pixels) // 4


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    directory = tmp_path_factory.mktemp("data")

    def build_split(start, count):
        reals = write_images(directory, count, start)
        fakes = write_images(directory, count, start + count, alter=pixelate_and_darken)
        return LabelledImages([load_image_set(reals), load_image_set(fakes)], [False, True])

    return TrainingData(build_split(0, 96), build_split(400, 40), 0, "")


def fit_detector(method, data, **options):
    defaults = {"epochs": 8, "batch_size": 16} if "epochs" in get_option_fields(method) else {}
    detector = build_detector(method, **defaults | options)
    with use_seed(0):
        return detector, detector.fit(data)


def list_learning_rates(history):
    return [row["learning_rate"] for row in history.epochs if row["split"] == "valid"]


# scout always reads 224 pixels, so its own tests check it on fewer images.
@pytest.mark.parametrize("method", [name for name in DETECTORS if name != "scout"])
def test_detector_contract(method, data, weights, monkeypatch):
    if backbone := get_option_fields(method).get("backbone"):
        weights(backbone.default)
    monkeypatch.setattr(linear, "_TARGET_ROW_COUNT", 1)
    options = {"epochs": 4} if method in ("npr", "tracer") else {}
    detector, history = fit_detector(method, data, jpeg=0.1, blur=0.1, **options)
    logits = detector.score_images(data.valid.images)
    assert np.mean((logits >= 0) == data.valid.is_fake) > 0.75, "larger means fake"
    assert (history.best_epoch, "valid") in {(row["epoch"], row["split"]) for row in history.epochs}
    assert history.warnings == []
    unbatched_logits = [detector.score_batch(pixels[None])[0] for pixels in data.valid.images[:5]]
    assert unbatched_logits == pytest.approx(logits[:5], abs=1e-3)

    reloaded = build_detector(method)
    reloaded.load_weights(detector.serialize_weights())
    assert np.array_equal(reloaded.score_images(data.valid.images), logits)

    for height, width in ((32, 32), (75, 41), (9, 5)):
        pixels = to_float(to_tensor(make_mosaic(0, 3, 3)[None, :height, :width])).requires_grad_()
        [gradient] = torch.autograd.grad(detector(pixels).sum(), pixels)
        assert gradient.isfinite().all() and gradient.abs().max() > 0, (height, width)


def test_patience_stops_training_and_plateau_halves_the_learning_rate(data):
    mislabelled_valid = LabelledImages(data.valid.sources, [True, False])
    diverging_data = TrainingData(data.train, mislabelled_valid, 0, "")
    _, history = fit_detector(
        "small-cnn", diverging_data, patience=3, schedule="plateau", epochs=30
    )
    rates = list_learning_rates(history)
    assert len(rates) == history.best_epoch + 3 and rates[-1] == rates[-2] / 2


def test_one_cycle_decays_linearly_after_its_warmup(data):
    _, history = fit_detector("small-cnn", data, schedule="one-cycle", epochs=4, batch_size=192)
    expected = [0.001 * (1 - progress) / 0.95 for progress in (1 / 8, 3 / 8, 5 / 8, 7 / 8)]
    assert list_learning_rates(history) == pytest.approx(expected)


def test_unconverged_gaussian_mixture_is_reported(data, monkeypatch):
    monkeypatch.setattr(novelty, "_MAX_ITERATIONS", 1)
    _, history = fit_detector("tracer", data, epochs=1)
    [warning] = history.warnings
    assert "Gaussian mixture" in warning and "did not converge" in warning


def test_bfloat16_training_agrees_with_float32(data, monkeypatch):
    monkeypatch.setattr(devices, "supports_bfloat16", lambda _: True)
    bfloat16_logits, float32_logits = (
        fit_detector("small-cnn", data, precision=precision, epochs=3)[0].score_images(
            data.valid.images
        )
        for precision in ("auto", "float32")
    )
    assert not np.array_equal(bfloat16_logits, float32_logits)
    assert np.corrcoef(bfloat16_logits, float32_logits)[0, 1] > 0.99


def test_frozen_resnet_bfloat16_scores_agree_with_float32(data, weights, monkeypatch):
    weights("timm/resnet18.a1_in1k")
    float32_detector, _ = fit_detector("resnet18", data, size=64, precision="float32", views=1)
    monkeypatch.setattr(devices, "supports_bfloat16", lambda _: True)
    bfloat16_detector = build_detector("resnet18", size=64)
    bfloat16_detector.load_weights(float32_detector.serialize_weights())
    images = data.valid.images[::4]  # emulated bfloat16 is slow
    actual, expected = (each.score_images(images) for each in (bfloat16_detector, float32_detector))
    assert 0 < np.abs(actual - expected).mean() < 0.03 * expected.std()


def test_frozen_resnet_trains_in_bfloat16(data, weights, monkeypatch):
    weights("timm/resnet18.a1_in1k")
    monkeypatch.setattr(devices, "supports_bfloat16", lambda _: True)
    split = LabelledImages([images[:8] for images in data.train.sources], [False, True])
    _, history = fit_detector("resnet18", TrainingData(split, split, 0, ""), views=1)
    valid_losses = [row["loss"] for row in history.epochs if row["split"] == "valid"]
    assert valid_losses[-1] < valid_losses[0]
