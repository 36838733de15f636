"""Behaviour specific to single methods in a study: backbones, linear solvers and tracer."""

from pathlib import Path

import huggingface_hub
import pytest
import safetensors.torch
import torch

from gengap import pipeline
from gengap.pipeline import GengapError
from gengap.pipeline.common.errors import UnknownNameError
from gengap.pipeline.detectors import linear
from gengap.pipeline.detectors.backbones import Backbone, BackboneOptions, pin_backbone_revision
from tests.helpers.factories import (
    load_image_set,
    make_mosaic,
    pixelate,
    save_image,
    write_images,
    write_real_and_fake,
)
from tests.helpers.seeded_detectors import build_detector

RESNET18 = "timm/resnet18.a1_in1k"
SOURCES = '[sources.real]\npath = "set/real"\nreal = true\n[sources.fake]\npath = "set/fake"\n'


def run_study(detectors, **options):
    Path("s.toml").write_text(f"detectors = [{detectors}]\n{SOURCES}")
    return pipeline.run("s.toml", **options)


def load_stored_weights(detector):
    sql = "SELECT weights FROM stored_weights JOIN models USING (model_key) WHERE detector = $d"
    return safetensors.torch.load(bytes(pipeline.query(sql, d=detector)["weights"].item()))


def test_unconverged_regression_is_reported_also_from_the_cache(monkeypatch, capsys):
    write_real_and_fake("set", 24)
    monkeypatch.setenv("GENGAP_CACHE", "private-cache")
    monkeypatch.setattr(linear, "_MAX_ITERATIONS", 2)
    run_study('"spectral"')
    assert "did not converge within 2 iterations" in capsys.readouterr().err
    monkeypatch.delattr(linear.LinearDetector, "fit")
    run_study('"spectral"', name="cached")
    assert "did not converge within 2 iterations" in capsys.readouterr().err


def test_resnet_stores_its_backbone_only_if_fine_tuned(weights):
    weights(RESNET18)
    write_real_and_fake("set", 24)
    options = 'method = "resnet18", size = 32, epochs = 2, keep = "last"'
    run_study(
        f'{{ name = "frozen", {options} }}, {{ name = "tuned", unfreeze_after = 1, {options} }}'
    )
    frozen, tuned = load_stored_weights("frozen"), load_stored_weights("tuned")
    head_shapes = [tuple(frozen[f"head.{index}.weight"].shape) for index in (1, 4, 7)]
    assert head_shapes == [(256, 512), (64, 256), (2, 64)]
    assert not any(key.startswith("backbone") for key in frozen)
    pretrained = Backbone(BackboneOptions(backbone=RESNET18)).state_dict()
    for key, changes in (("network.conv1.weight", True), ("network.bn1.running_mean", False)):
        assert torch.equal(tuned[f"backbone.{key}"], pretrained[key]) != changes

    shared_copy = pipeline.share("copy.duckdb")
    for model in pipeline.stored_models().itertuples():
        assert model.temperature != 1 and '"revision": null' not in model.options
        stored = pipeline.query("FROM scores WHERE model = $m AND source = 'fake'", m=model.model)
        files = ["set/fake/" + name for name in stored["image"]]
        rescored = pipeline.score(files, model=model.model, db=shared_copy)
        assert rescored["logit"].to_numpy() == pytest.approx(stored["logit"], abs=1e-3)


def test_frozen_features_are_computed_once_for_all_models(weights, monkeypatch):
    weights(RESNET18)
    write_real_and_fake("set", 24)
    run_study('{ method = "resnet18", size = 32 }')
    batches, extract_features = [], Backbone.extract_frozen_features

    def record_batch(self, crops):
        batches.append(crops)
        return extract_features(self, crops)

    monkeypatch.setattr(Backbone, "extract_frozen_features", record_batch)
    run_study('{ name = "other", method = "resnet18", size = 32, dropout = 0.1 }')
    assert not any(batch.any() for batch in batches)


def test_cached_features_of_an_image_are_independent_of_its_set(weights, monkeypatch):
    weights(RESNET18)
    probe = build_detector("probe", backbone=RESNET18)
    mosaics = [make_mosaic(9 * index, side, side) for index, side in enumerate((1, 3, 1, 2))]
    images = load_image_set([save_image(f"{i}.png", mosaic) for i, mosaic in enumerate(mosaics)])
    subset_features = probe.extract_random_crop_features(images[[3, 1]], 0, 1)
    logits, features = probe.score_images(images), probe.extract_random_crop_features(images, 0, 1)
    unbatched_logits = [probe.score_batch(pixels[None])[0] for pixels in images]
    assert logits == pytest.approx(unbatched_logits, abs=1e-3)
    assert torch.equal(features[[3, 1]], subset_features)
    with monkeypatch.context() as patch:
        patch.setenv("GENGAP_CACHE", "empty")
        assert torch.allclose(probe.extract_random_crop_features(images, 0, 1), features, atol=1e-4)
    monkeypatch.delattr(Backbone, "extract_frozen_features")
    assert probe.score_images(images[[2, 0]]) == pytest.approx(logits[[2, 0]])


def test_timm_backbone_accepts_its_short_name(weights):
    weights("timm/resnet50.a1_in1k")
    pinned = pin_backbone_revision("resnet50", None)
    assert pinned["backbone"] == "timm/resnet50.a1_in1k"
    assert Backbone(BackboneOptions(**pinned)).feature_count == 2048
    with pytest.raises(UnknownNameError, match="timm backbone 'resnett'"):
        pin_backbone_revision("resnett", None)


def test_failed_backbone_download_fails_only_its_model(monkeypatch):
    def fail_download(*_, **__):
        raise OSError("no route")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fail_download)
    write_real_and_fake("set")
    with pytest.raises(GengapError, match="some/model could not be downloaded: no route"):
        run_study('"spectral", { method = "probe", backbone = "some/model" }')
    assert pipeline.stored_models()["detector"].tolist() == ["spectral"]


def test_tracer_ranks_unseen_generators():
    write_images("photos", 700)
    generated_sources = "".join(
        f'[sources.{name}]\ngenerator = "{name}"\n'
        for name in ("nearest", "bilinear", "transposed")
    )
    Path("s.toml").write_text(
        'detectors = ["spectral", { name = "tracer", epochs = 3 }]\ntrain_on = "transposed"\n'
        f'explain = 0\n[sources.photos]\npath = "photos"\nreal = true\n{generated_sources}'
    )
    unseen_aucs = pipeline.run("s.toml").query("not seen").groupby("detector")["auc"]
    assert unseen_aucs.max()["spectral"] < 0.5 and unseen_aucs.min()["tracer"] > 0.8


def test_tracer_is_the_default_for_a_directory_and_accepts_large_images():
    for index in range(40):
        photo = make_mosaic(9 * index, 3, 3)[: 70 + index % 7, :90]
        if index % 2:
            save_image(f"set/fake/{index}.png", pixelate(photo)[: len(photo)])
        else:
            save_image(f"set/real/{index}.png", photo)
    metrics = pipeline.run("set").query("condition == 'clean'")
    assert metrics["model"].item() == "set/tracer/fake" and metrics["auc"].item() == 1
    assert "coarse.head.weight" in load_stored_weights("tracer")
    stored = pipeline.query("FROM scores WHERE condition = 'clean'")
    rescored = pipeline.score(["set/" + name for name in stored["image"]], model="set/tracer/fake")
    assert rescored["logit"].to_numpy() == pytest.approx(stored["logit"], abs=1e-3)
