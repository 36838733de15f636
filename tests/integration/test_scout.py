"""scout: its encoder refittedst timm's, its training, and its released weights."""

import json

import numpy as np
import pytest
import safetensors.torch
import skimage.data
import torch

from gengap.pipeline import GengapError
from gengap.pipeline.detectors.base import LabelledImages, TrainingData
from gengap.pipeline.detectors.pretrained.released import PACKAGED_WEIGHTS_DIRECTORY
from gengap.pipeline.detectors.scout import edits, features, head
from gengap.pipeline.detectors.scout.detector import Scout, ScoutOptions
from gengap.pipeline.detectors.scout.encoder import Encoder
from gengap.pipeline.engine import models
from gengap.pipeline.images import conditions
from gengap.pipeline.images.cropping import to_float, to_tensor
from gengap.pipeline.interpret import targets
from gengap.pipeline.interpret.grad_cam import compute_grad_cam
from gengap.pipeline.interpret.targets import TargetClass
from gengap.pipeline.runtime import devices, downloads
from tests.helpers.factories import load_image_set, require_or_skip, write_images

PHOTOS = ("astronaut", "chelsea", "coffee", "rocket")


@pytest.fixture(scope="module")
def checkpoint():
    try:
        return downloads.download_first_available(
            features.BACKBONE, features.REVISION, features.CHECKPOINT
        )
    except GengapError as error:
        require_or_skip(False, str(error))


@pytest.fixture(scope="module")
def released(checkpoint):
    return models.load_model("released:scout", device="cpu").detector


def build_untrained_scout():
    return Scout(ScoutOptions(size=224))


def test_encoder_matches_timm(checkpoint):
    import timm
    from timm.models.vision_transformer import checkpoint_filter_fn

    network = timm.create_model("vit_base_patch16_clip_quickgelu_224", num_classes=512).eval()
    network.load_state_dict(checkpoint_filter_fn(safetensors.torch.load_file(checkpoint), network))
    hidden, means = [], []
    for block in network.blocks[6:10]:
        block.mlp.act.register_forward_hook(lambda _, __, output: hidden.append(output[:, 0]))
    for block in network.blocks[3:9]:
        block.norm2.register_forward_hook(lambda _, __, output: means.append(output.mean(1)))
    square = to_float(to_tensor(skimage.data.astronaut()[None, :224, :224]))
    with torch.no_grad():
        network(square)
        assert torch.allclose(Encoder(checkpoint)(square), torch.cat(hidden + means, 1), atol=1e-4)


def test_framing_ignores_the_aspect_ratio():
    photo = skimage.data.coffee()
    wide, square = (
        features.FRAMING.extract_crops(to_tensor(x[None])) for x in (photo, photo[:, 100:500])
    )
    assert torch.equal(wide, square)


@pytest.mark.parametrize("shape", [(1, 1), (9, 5), (40, 300), (400, 400)])
def test_edited_copies_are_deterministic_and_differ_by_index(shape):
    pixels = skimage.data.coffee()[: shape[0], : shape[1]]
    copies = [edits.create_edited_copy(pixels, copy) for copy in range(40)]
    assert all(x.dtype == np.uint8 and x.shape[0] == x.shape[1] > 0 for x in copies)
    assert np.array_equal(edits.create_edited_copy(pixels, 7), copies[7])
    assert len({copy.tobytes() for copy in copies}) > (30 if min(shape) > 1 else 1)


def test_training_learns_and_a_second_model_uses_cached_features(checkpoint, tmp_path, monkeypatch):
    def write_labelled_images(start, count):
        reals = write_images(tmp_path, count, start)
        fakes = write_images(tmp_path, count, start + count, alter=lambda pixels: pixels // 64 * 85)
        return LabelledImages([load_image_set(reals), load_image_set(fakes)], [False, True])

    data, scout = (
        TrainingData(write_labelled_images(0, 4), write_labelled_images(400, 2), 0, ""),
        build_untrained_scout(),
    )
    history = scout.fit(data)
    assert [epoch["auc"] for epoch in history.epochs] == [1, 1]
    logits = scout.score_images(data.valid.images)
    assert np.mean((logits >= 0) == data.valid.is_fake) > 0.8
    single_logit = scout.score_batch(next(iter(data.valid.images))[None])
    assert single_logit == pytest.approx(logits[:1], abs=1e-3)

    monkeypatch.delattr(Encoder, "forward")
    refitted, loaded = build_untrained_scout(), build_untrained_scout()
    refitted.fit(data)
    loaded.load_weights(scout.serialize_weights())
    assert refitted.serialize_weights() == scout.serialize_weights()
    assert np.array_equal(loaded.score_images(data.valid.images), logits)
    assert scout.score_held_out(data.valid) == pytest.approx(logits, abs=1e-3)  # there is no fold

    assert not history.warnings
    monkeypatch.setattr(head, "MAX_ITERATIONS", 1)
    assert "did not converge" in build_untrained_scout().fit(data).warnings[0]


def test_dtype_change_does_not_affect_other_models(released):
    assert build_untrained_scout().backbone.encoder is released.backbone.encoder
    build_untrained_scout().half()
    assert released.backbone.encoder.conv1.weight.dtype == torch.float32


def test_released_file_is_small_and_has_held_out_scores():
    file = PACKAGED_WEIGHTS_DIRECTORY / "scout.safetensors"
    with safetensors.safe_open(file, "np") as opened:
        metadata = opened.metadata()
    assert file.stat().st_size < 10_000_000
    assert metadata["backbone"] == f"{features.BACKBONE}@{features.REVISION}"
    assert {s["is_real"] for s in json.loads(metadata["held_out"])["sources"]} == {True, False}


def test_sample_photos_are_not_flagged(released):
    for name in PHOTOS:
        photo = getattr(skimage.data, name)()
        for condition in ("clean", "web"):
            assert released.score_batch(conditions.apply_to_pixels(photo, condition)[None]) < 0, (
                name
            )


def test_bfloat16_changes_a_logit_slightly(released, monkeypatch):
    photo, logits = skimage.data.coffee()[None], []
    for is_supported in (False, True):
        monkeypatch.setattr(
            devices, "supports_bfloat16", lambda _, is_supported=is_supported: is_supported
        )
        logits.append(released.score_batch(photo)[0])
    assert 0 < abs(logits[0] - logits[1]) < 0.1
    exact = Scout(ScoutOptions(size=224, precision="float32"))
    exact.load_weights(released.serialize_weights())
    assert exact.score_batch(photo)[0] == logits[0]


def test_gradient_matches_finite_differences_and_grad_cam_stays_in_the_square(released):
    target, photo = TargetClass(released, "fake"), skimage.data.coffee()
    pixels = to_float(to_tensor(photo[None]))
    gradient = targets.compute_gradient(target.compute_logit, pixels)[1]
    step = gradient / gradient.norm() * 0.002
    with torch.no_grad():
        change = (
            target.compute_logit(pixels + step) - target.compute_logit(pixels - step)
        ).item() / 2
    assert change == pytest.approx((gradient * step).sum().item(), rel=0.05)
    evidence = compute_grad_cam(TargetClass(released, "real"), photo)
    assert evidence[:, 100:500].max() > 0 and not evidence[:, :100].any()
