"""Published detectors against reference computations, with random weights and mocked downloads."""

import dataclasses
import hashlib
import io
import urllib.request

import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn
from torchvision import transforms

from gengap.pipeline import GengapError
from gengap.pipeline.detectors import npr
from gengap.pipeline.detectors.base import CLIP_MEAN, CLIP_STD, IMAGENET_MEAN, IMAGENET_STD
from gengap.pipeline.detectors.pretrained import full_size_npr, released
from gengap.pipeline.detectors.published import clip_encoder, clip_heads, commfor
from gengap.pipeline.detectors.published.tintype_views import TintypeViews
from gengap.pipeline.engine import models
from gengap.pipeline.images.cropping import to_tensor
from gengap.pipeline.interpret.grad_cam import compute_grad_cam
from gengap.pipeline.interpret.targets import TargetClass
from tests.helpers.factories import load_image_set, make_mosaic, write_images

PHOTO = make_mosaic(0, 9, 10)[:261, :300].copy()


def preprocess(pixels, *steps, mean=IMAGENET_MEAN, std=IMAGENET_STD):
    pipeline = transforms.Compose([*steps, transforms.ToTensor(), transforms.Normalize(mean, std)])
    return pipeline(Image.fromarray(pixels))[None]


def compute_logit(name, pixels=PHOTO):
    return models.load_model(name).detector.score_batch(pixels[None])[0]


def build_resnet_stages(output_count):
    features, head = npr.build_stages(), nn.Linear(512, output_count)
    with torch.no_grad():
        features(torch.randn(2, 3, 32, 32))  # gives the batch norms statistics to fold
    return features.eval(), head, features.state_dict() | head.state_dict(prefix="fc1.")


@pytest.fixture
def serve_checkpoint(monkeypatch):
    """Return a function that mocks a method's download and returns the list of requested URLs."""

    def serve(name, state, *, has_pinned_hash=True):
        urls, method = [], released.PUBLISHED_METHODS[name]
        if method.checkpoint.file.endswith(".safetensors"):
            data = safetensors.torch.save(state)
        else:
            torch.save(state, stream := io.BytesIO())
            data = stream.getvalue()
        monkeypatch.setattr(
            urllib.request, "urlopen", lambda url, **_: urls.append(url) or io.BytesIO(data)
        )
        if has_pinned_hash:
            blob_hash = hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
            checkpoint = dataclasses.replace(method.checkpoint, blob_hash=blob_hash)
            monkeypatch.setattr(method, "checkpoint", checkpoint)
        return urls

    return serve


@pytest.fixture
def tiny_clip(monkeypatch):
    transformer = timm.create_model(
        "vit_large_patch14_clip_quickgelu_224", num_classes=768, depth=2, patch_size=56
    ).eval()
    monkeypatch.setattr(clip_encoder, "BLOCK_COUNT", 2)
    monkeypatch.setattr(clip_encoder, "load_transformer", lambda *_: transformer)
    return transformer


@pytest.mark.parametrize("name", ["npr", "safe", "univfd", "rine", "tintype"])
def test_download_with_another_hash_is_rejected(name, serve_checkpoint):
    urls = serve_checkpoint(name, {"weight": torch.zeros(1)}, has_pinned_hash=False)
    with pytest.raises(GengapError, match="hash"):
        models.load_model(f"released:{name}")
    assert f"/{released.PUBLISHED_METHODS[name].checkpoint.commit}/" in urls[0]


def test_offline_error_names_the_file_to_download(monkeypatch):
    def fail(*_, **__):
        raise OSError("no route")

    monkeypatch.setattr(urllib.request, "urlopen", fail)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fail)
    for name, advice in [("npr", "save it as .*3090.pth"), ("commfor", "hf download OwensLab/")]:
        with pytest.raises(GengapError, match=advice):
            models.load_model(f"released:{name}")


def test_npr_downloads_once_and_scores_strips_like_the_whole_image(
    serve_checkpoint, monkeypatch, capsys
):
    features, head, state = build_resnet_stages(1)
    assert {"conv1.weight", "layer2.0.downsample.1.running_var", "layer2.3.bn3.bias"} <= set(state)
    urls = serve_checkpoint("npr", state)
    tall = make_mosaic(0, 14, 1)[:443, :31].copy()
    inputs = preprocess(tall)[:, :, :442, :30]
    differences = inputs - F.interpolate(F.interpolate(inputs, scale_factor=0.5), scale_factor=2)
    expected = pytest.approx(head(features(differences * 2 / 3).mean((2, 3))).item(), abs=1e-5)
    assert compute_logit("released:npr", tall) == expected
    monkeypatch.setattr(full_size_npr, "_PIXELS_PER_STRIP", 1)
    assert compute_logit("released:npr", tall) == expected
    pixels = torch.from_numpy(tall / np.float32(255)).permute(2, 0, 1)[None].requires_grad_()
    assert models.load_model("released:npr").detector(pixels).item() == expected
    assert len(urls) == 1
    assert " ".join("".join(capsys.readouterr()).split()).count("Licence of its weights") == 1


@pytest.mark.parametrize("size", [32, 33])
def test_safe_reads_the_diagonal_wavelet_band(size, serve_checkpoint):
    features, head, state = build_resnet_stages(2)
    serve_checkpoint("safe", {"model": state})
    crop = preprocess(PHOTO, transforms.CenterCrop(size), mean=0, std=1)[0].numpy()
    high_pass = np.array([0, 0, -1, 1, 0, 0]) / np.sqrt(2)  # of bior1.3

    def decompose(row):
        return np.convolve(np.pad(row, 5, "symmetric"), high_pass, "valid")[1::2]

    band = np.apply_along_axis(decompose, 1, np.apply_along_axis(decompose, 2, crop))
    inputs = transforms.Resize([size, size])(torch.tensor(band).float()[None])
    real_logit, fake_logit = head(features(inputs).mean((2, 3)))[0].tolist()
    assert compute_logit(f"released:safe?size={size}") == pytest.approx(
        fake_logit - real_logit, abs=1e-5
    )


def test_commfor_has_its_authors_preprocessing_and_a_hash_check(monkeypatch, tmp_path):
    network = timm.create_model("vit_small_patch16_224", num_classes=1).eval()
    variant = commfor.VARIANTS[224]
    (path := tmp_path / variant.commit / "model.safetensors").parent.mkdir()
    safetensors.torch.save_file(network.state_dict(prefix="vit."), path)
    snapshots = {("OwensLab/commfor-model-224", variant.commit): str(path)}
    monkeypatch.setattr(
        huggingface_hub, "hf_hub_download", lambda name, _, revision: snapshots[name, revision]
    )
    with pytest.raises(GengapError, match="SHA-256"):
        models.load_model("released:commfor?size=224")
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    monkeypatch.setitem(commfor.VARIANTS, 224, variant._replace(sha256=digest))
    inputs = preprocess(PHOTO, transforms.Resize(256), transforms.CenterCrop(224))
    assert compute_logit("released:commfor?size=224") == pytest.approx(
        network(inputs).item(), abs=1e-4
    )


@torch.no_grad()
def test_clip_heads_match_references_and_share_one_pass(
    tiny_clip, serve_checkpoint, tmp_path, monkeypatch
):
    images = load_image_set(write_images(tmp_path, 3))
    crops = torch.cat(
        [preprocess(x, transforms.CenterCrop(224), mean=CLIP_MEAN, std=CLIP_STD) for x in images]
    )
    class_tokens = []
    hooks = [
        block.norm2.register_forward_hook(lambda _, __, output: class_tokens.append(output[:, 0]))
        for block in tiny_clip.blocks
    ]
    embeddings = tiny_clip(crops)
    for hook in hooks:
        hook.remove()

    linear = nn.Linear(768, 1)
    serve_checkpoint("univfd", linear.state_dict())
    univfd = models.load_model("released:univfd").detector
    expected = linear(embeddings)[:, 0].numpy()
    assert univfd.score_images(images) == pytest.approx(expected, abs=1e-4)
    assert univfd.score_batch(next(iter(images))[None]) == pytest.approx(expected[:1], abs=1e-4)

    head = clip_heads.RINEHead()
    head.alpha.normal_()
    assert {"alpha", "proj1.1.weight", "proj2.4.bias", "head.6.weight"} <= set(head.state_dict())
    serve_checkpoint("rine", head.state_dict())
    block_weights = head.alpha.softmax(1).unbind(1)
    pooled = sum(w * head.proj1(x) for w, x in zip(block_weights, class_tokens, strict=True))
    monkeypatch.delattr(clip_encoder.ClipEncoder, "forward")
    assert models.load_model("released:rine").detector.score_images(images) == pytest.approx(
        head.head(head.proj2(pooled))[:, 0].numpy(), abs=1e-6
    )


@pytest.mark.parametrize("options", ["size=256", "framing=crop", "framing=whole"])
def test_clip_heads_reject_other_input_shapes(options):
    with pytest.raises(GengapError, match="224 pixels"):
        models.load_model(f"released:rine?{options}")


def test_tintype_views_cover_the_textured_corners():
    pixels = np.full((672, 672, 3), 128, np.uint8)
    corners = [(448, 0), (0, 448), (448, 448), (0, 0)]  # by descending noise amplitude
    for (top, left), amplitude in zip(corners, (100, 90, 80, 70), strict=True):
        noise = np.random.default_rng(top + left).integers(-amplitude, amplitude, (224, 224, 3))
        pixels[top : top + 224, left : left + 224] = 128 + noise
    views = TintypeViews().extract_crops(to_tensor(pixels[None]))[0]
    overview = preprocess(pixels, transforms.Resize(256), transforms.CenterCrop(224))
    assert (views[0] - overview).abs().max() < 1.1 / 255 / min(IMAGENET_STD)
    for view, (top, left) in zip(views[1:], [(224, 224), *corners], strict=True):
        expected = preprocess(pixels[top : top + 224, left : left + 224])[0]
        assert torch.allclose(view, expected, atol=1e-6)


@pytest.mark.parametrize("shape", [(1, 1), (100, 230), (224, 224), (225, 300)])
def test_tintype_has_six_views_at_any_size(shape):
    pixels = to_tensor(PHOTO[None, : shape[0], : shape[1]].copy())
    assert TintypeViews().extract_crops(pixels).shape == (1, 6, 3, 224, 224)


def test_tintype_calibrates_the_mean_logit_and_has_a_gradient(serve_checkpoint, monkeypatch):
    create_model = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda *a, **k: create_model(*a, **k, depth=1))
    network = timm.create_model("vit_small_patch16_224", num_classes=1).eval()
    serve_checkpoint("tintype", network.state_dict())
    mean_logit = network(TintypeViews().extract_crops(to_tensor(PHOTO[None]))[0]).mean().item()
    detector = models.load_model("released:tintype").detector
    assert detector.score_batch(PHOTO[None])[0] == pytest.approx(
        0.76889694 * mean_logit - 0.8412322, abs=1e-5
    )
    assert np.isfinite(compute_grad_cam(TargetClass(detector, "fake"), PHOTO)).all()
