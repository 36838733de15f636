"""Verdicts on single images, and the training domain outside which there is none."""

import shutil

import numpy as np
import pytest
from skimage import data

from gengap import pipeline
from gengap.pipeline.images.decode import DecodedImage
from gengap.pipeline.inference.predictions import predict_image
from gengap.pipeline.inference.predictor import Predictor
from gengap.pipeline.interpret import attacks
from tests.helpers.factories import ROOT, load_patches, make_mosaic, pixelate, save_image
from tests.helpers.spectral_study import SPECTRAL_MODEL, copy_spectral_study


@pytest.fixture
def predictor(tmp_path_factory, db):
    copy_spectral_study(tmp_path_factory, db)
    return Predictor.load(SPECTRAL_MODEL)


def test_verdict_comes_with_its_confidence_and_error_rate(predictor):
    real = predict_image(predictor, DecodedImage(load_patches()[10]))
    fake = predict_image(predictor, DecodedImage(pixelate(load_patches()[70])))
    assert (real.headline, fake.headline) == ("Not flagged", "Flagged")
    fake_count = pipeline.query("SELECT n_test FROM sources WHERE NOT is_real").iloc[0, 0]
    assert "missed" in real.description and f"of {fake_count} fakes" in real.description
    assert "real images" in fake.error_rate_description
    assert f"{real.confidence:.0%} of the images with such a score were real" in real.description


def test_image_of_an_untested_size_gets_no_confidence(predictor):
    prediction = predict_image(predictor, DecodedImage(make_mosaic(0, 2, 2)))
    assert prediction.confidence is None
    assert "images of 32 pixels; this one is 64 x 64" in prediction.description


def crop_face(rng):
    top, left = rng.integers(40, 70), rng.integers(150, 180)
    face = data.astronaut()[top : top + 128 : 2, left : left + 128 : 2]
    return (face * rng.uniform(0.7, 1, 3)).astype(np.uint8)


def test_image_outside_the_training_domain_gets_no_verdict(weights, capsys):
    weights("timm/resnet18.a1_in1k")
    rng, sources = np.random.default_rng(0), {}
    for label in ("real", "fake"):
        for split in ("train", "valid", "test"):
            for index in range(16):
                face = crop_face(rng)
                path = f"faces/{split}/{label}/{index}.png"
                save_image(path, face if label == "real" else pixelate(face))
        sources[label] = {"path": "faces", "real": label == "real"}
    detector = {"method": "resnet18", "size": 64, "epochs": 1}
    pipeline.run({"sources": sources, "detectors": [detector], "explain": 0}, name="faces")
    model = pipeline.stored_models()["model"].item()
    face, other = crop_face(rng), data.coffee()[:384:6, :384:6]
    scores = pipeline.score([face, other], model=model)
    assert scores["error"].tolist() == ["", "outside this model's domain"]
    assert scores["flagged"].isna().tolist() == scores["probability"].isna().tolist() == [0, 1]
    assert scores["logit"].notna().all() and "domain: 1 of 2" in capsys.readouterr().err
    prediction = predict_image(Predictor.load(model), DecodedImage(other))
    assert (prediction.headline, prediction.confidence) == ("Outside this model's domain", None)


def test_changed_class_below_the_target_confidence_counts_as_fooled(predictor):
    save_image("a.png", pixelate(load_patches()[500]))
    options = {"model": SPECTRAL_MODEL, "to": "real", "out": "b.png"}
    steps = pipeline.fool("a.png", **options)["steps"].item()
    [row] = pipeline.fool("a.png", **options, steps=steps, confidence=1 - 1e-12).itertuples()
    assert row.fooled and not row.reached


def test_default_attack_fools_the_demo_network_on_a_confident_prediction(db):
    shutil.copy(ROOT / "results.duckdb", db)
    save_image("cat.png", data.chelsea()[50:114, 150:214])
    result = pipeline.fool("cat.png", model="demo/small-cnn/transposed", to="fake", out="b.png")
    assert result["reached"].item()


def test_attack_trace_keeps_log_odds_whose_probability_saturates():
    log_odds = np.array([-300, -2, 0, 3, 40], np.float32)
    recovered = attacks.convert_losses_to_log_odds(np.logaddexp(0, -log_odds))
    assert recovered == pytest.approx(log_odds, abs=1e-4)
