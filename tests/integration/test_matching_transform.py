"""The matching transform is applied wherever a model is used."""

from pathlib import Path

import numpy as np
import pytest

from gengap import pipeline
from gengap.pipeline.images import conditions
from tests.helpers.factories import (
    load_image_set,
    load_patches,
    make_mosaic,
    pixelate,
    save_image,
)


@pytest.fixture
def mismatched_data_set():
    """Non-square JPEG photos against larger square PNG fakes."""
    for index in range(40):
        save_image(f"set/real/r{index}.jpg", make_mosaic(9 * index, 2, 3), quality=70 + index // 2)
        save_image(f"set/fake/f{index}.png", pixelate(make_mosaic(500 + 9 * index, 3, 3)))
    return "set"


def query_test_logits(condition, model):
    sql = "FROM scores WHERE split = 'test' AND condition = $c AND model = $m"
    return pipeline.query(sql, c=condition, m=model).set_index("image")["logit"]


def test_score_reproduces_the_stored_matched_logits(mismatched_data_set):
    detectors = ["spectral", {"name": "raw", "method": "spectral", "match": False}]
    pipeline.run(mismatched_data_set, detectors=detectors, conditions="clean")
    assert pipeline.stored_studies()["headline"].item() == "matched"
    for model, is_matched in (("set/spectral/fake", True), ("set/raw/fake", False)):
        stored = query_test_logits("matched", model)
        scored = pipeline.score([f"set/{name}" for name in stored.index], model=model)
        assert scored["logit"].to_numpy() == pytest.approx(stored.to_numpy(), abs=1e-4)
        assert np.allclose(stored, query_test_logits("clean", model)[stored.index]) != is_matched


@pytest.mark.parametrize(("condition", "suffix"), [("jpeg:60", "jpg"), ("blur:1", "png")])
def test_condition_equals_scoring_the_altered_file(mismatched_data_set, condition, suffix):
    pipeline.run(mismatched_data_set, detectors="spectral", conditions=condition)
    stored, files = query_test_logits(condition, "set/spectral/fake"), []
    for index, name in enumerate(stored.index):
        [pixels] = load_image_set([Path("set", name)])
        pixels = conditions.apply_to_pixels(pixels, condition) if suffix == "png" else pixels
        files.append(save_image(f"out/{index}.{suffix}", pixels, quality=60))
    scored = pipeline.score(files, model="set/spectral/fake")
    assert scored["logit"].to_numpy() == pytest.approx(stored.to_numpy(), abs=1e-4)


def test_evaluate_applies_the_stored_transform(mismatched_data_set):
    pipeline.run(mismatched_data_set, detectors="spectral")
    files = [save_image(f"phone/{n}.png", make_mosaic(1200 + 12 * n, 4, 3)) for n in range(8)]
    pipeline.evaluate("phone", study="set", real=True)
    stored = query_test_logits("matched", "set/spectral/fake")[[file.name for file in files]]
    scored = pipeline.score(files, model="set/spectral/fake")
    assert scored["logit"].to_numpy() == pytest.approx(stored.to_numpy(), abs=1e-4)


def test_pretrained_models_are_tested_on_all_raw_files_with_a_matched_control(mismatched_data_set):
    def compute_brightness(image):
        return float(np.asarray(image).mean() / 255)

    metrics = pipeline.run(mismatched_data_set, detectors=compute_brightness).set_index("condition")
    assert pipeline.stored_studies()["headline"].item() == "clean"
    assert set(metrics["n_fake"]) == set(metrics["n_real"]) == {40}
    assert metrics["auc"]["matched"] != metrics["auc"]["clean"]
    assert pipeline.query("FROM models")["treatment"].isna().all()
    unmatched = pipeline.run(
        mismatched_data_set, detectors=compute_brightness, match=False, name="unmatched"
    )
    assert "matched" not in set(unmatched["condition"])


def test_matching_removes_a_size_shortcut_from_the_auc():
    """Both classes are the same kind of photo, but resizing reveals the original size."""
    for index, photo in enumerate(load_patches()):
        split, label = "train" if index < 800 else "test", ("real", "fake")[index % 2]
        save_image(f"set/{split}/{label}/{index}.png", photo if index % 2 else photo[:20, :24])
    detector = {"name": "spectral", "framing": "resize", "size": 32}
    auc = pipeline.run("set", detectors=detector, conditions="clean").set_index("condition")["auc"]
    assert 0.45 <= auc["matched"] <= 0.55
    assert (
        pipeline.run("set", detectors=detector, conditions="clean", match=False, name="raw")[
            "auc"
        ].max()
        > 0.9
    )
