"""score, explain and fool apply the matching transform that a model was stored with."""

import io
import shutil

import duckdb
import numpy as np
import pytest
import torch
from PIL import Image

from gengap import pipeline
from gengap.pipeline.images import conditions, decode
from gengap.pipeline.images.cropping import to_float, to_tensor
from gengap.pipeline.images.decode import DecodedImage
from gengap.pipeline.images.matching_transform import MatchingTransform
from gengap.pipeline.inference import predictions
from gengap.pipeline.inference.predictor import Predictor
from gengap.pipeline.interpret import attacks
from tests.helpers.factories import (
    load_patches,
    make_mosaic,
    pixelate,
    save_image,
)
from tests.helpers.spectral_study import SPECTRAL_MODEL, copy_spectral_study

JPEG_SETTINGS = tuple(
    conditions.encode_and_decode(load_patches()[0], "JPEG", quality=q).jpeg for q in (90, 95)
)
TRANSFORM = MatchingTransform(JPEG_SETTINGS, (32, 32))


@pytest.fixture(autouse=True)
def unmatched_db(tmp_path_factory, db):
    """Give the default database's model a transform, and return a copy without it."""
    copy_spectral_study(tmp_path_factory, db)
    copy = shutil.copy(db, "unmatched.duckdb")
    with duckdb.connect(db) as connection:
        connection.execute("UPDATE models SET treatment = ?", [TRANSFORM.to_json()])
    return copy


def test_score_and_prediction_apply_the_transform(unmatched_db, capsys):
    files = [save_image(name, make_mosaic(300, 2, 3)) for name in ("a.png", "a.jpg")]
    transformed = [TRANSFORM(decode.read_image(file)).pixels for file in files]
    expected = pipeline.score(transformed, model=SPECTRAL_MODEL, db=unmatched_db)["logit"].tolist()
    assert expected != pytest.approx(
        pipeline.score(files, model=SPECTRAL_MODEL, db=unmatched_db)["logit"].tolist()
    )
    assert pipeline.score(files, model=SPECTRAL_MODEL)["logit"].tolist() == pytest.approx(
        expected, abs=1e-4
    )
    assert "cropped to 32 x 32" in capsys.readouterr().err
    opened = [Image.open(io.BytesIO(file.read_bytes())) for file in files]
    assert pipeline.score(opened, model=SPECTRAL_MODEL)["logit"].tolist() == pytest.approx(
        expected, abs=1e-4
    )
    results = [
        predictions.predict_image(Predictor.load(SPECTRAL_MODEL), decode.read_image(file)).logit
        for file in files
    ]
    assert results == pytest.approx(expected, abs=1e-4)
    pipeline.explain("a.png", model=SPECTRAL_MODEL, out="maps")
    assert Image.open("maps/saliency.png").size == (256, 256)  # of the square that the model reads


def test_score_matches_the_confidence_that_fool_reports():
    for index, suffix in enumerate(("png", "jpg", "png", "jpg")):
        save_image(f"in/{index}.{suffix}", pixelate(make_mosaic(300 + 6 * index, 2, 3)), quality=95)
    before = pipeline.score("in", model=SPECTRAL_MODEL)
    for to, sign in (("real", -1), ("fake", 1)):
        results = pipeline.fool("in", model=SPECTRAL_MODEL, to=to, out=to, steps=600)
        after = pipeline.score(results["out"], model=SPECTRAL_MODEL)
        for scores, column in ((before, "confidence_before"), (after, "confidence")):
            probabilities = 1 / (1 + np.exp(-sign * scores["logit"].to_numpy(float)))
            assert results[column].to_numpy() == pytest.approx(probabilities, abs=1e-4)
        assert results["reached"].tolist() == (results["confidence"] >= 0.9).tolist()
        assert results["reached"].sum() >= 3  # JPEG can remove the perturbation
        assert results["fooled"].tolist() == (before["flagged"] != after["flagged"]).tolist()


@pytest.mark.parametrize("transform", [TRANSFORM, MatchingTransform(crop=(32, 32), blunt=True)])
def test_gradient_reaches_the_source_pixel_of_the_transform(transform):
    image = np.zeros((64, 96, 3), np.uint8)
    image[30, 45] = 255
    pixels = to_float(to_tensor(image[None])).requires_grad_()
    transformed = attacks.apply_straight_through(transform, pixels)
    assert torch.equal(
        transformed, to_float(to_tensor(transform(DecodedImage(image)).pixels[None]))
    )
    transformed.sum(1).max().backward()
    assert pixels.grad[0, 0].nonzero().tolist() == [[30, 45]]
