"""Pretrained models against their own libraries, with random weights."""

import json
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import transformers
from PIL import Image

from gengap import pipeline
from gengap.pipeline import GengapError
from gengap.pipeline.config.study import DetectorSettings
from gengap.pipeline.detectors import npr
from gengap.pipeline.detectors.base import deserialize_weights
from gengap.pipeline.detectors.pretrained import released
from gengap.pipeline.engine import model_specs, models
from gengap.pipeline.interpret import grad_cam, saliency
from gengap.pipeline.interpret.targets import TargetClass
from tests.helpers.detectors import build_unfitted_detector, validate_options
from tests.helpers.tagged_images import write_tagged_images
from tests.helpers.user_code import (
    PHOTO,
    compute_logit,
)

IMAGE = Image.fromarray(PHOTO)


COMMIT = "c" * 40


SMALL_CONFIG = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 8,
}


VISION_CONFIG = SMALL_CONFIG | {"image_size": 32, "patch_size": 8}


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)


@pytest.fixture
def get_hub_directory(monkeypatch, tmp_path):
    """Mock the hub. Return a function that gives the directory of a repository's only revision."""

    def download(repository, file, revision=None):
        assert revision in (None, COMMIT)
        if not (path := tmp_path / "hub" / repository / COMMIT / file).exists():
            raise huggingface_hub.errors.EntryNotFoundError(file)
        return str(path)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return lambda repository: tmp_path / "hub" / repository / COMMIT


def save_vit(directory, labels):
    config = transformers.ViTConfig(
        **VISION_CONFIG, id2label=dict(enumerate(labels)), initializer_range=0.5
    )
    model = transformers.ViTForImageClassification(config).eval()
    processor = transformers.ViTImageProcessor(size={"height": 32, "width": 32})
    model.save_pretrained(directory)
    processor.save_pretrained(directory)
    return model(**processor(IMAGE, return_tensors="pt")).logits[0].detach().numpy()


def update_json(file, **changes):
    Path(file).write_text(json.dumps(json.loads(Path(file).read_text()) | changes))


def test_transformers_classifier_matches_its_library(get_hub_directory):
    expected = save_vit(get_hub_directory("a/b"), ["artificial", "human"])
    model = models.load_model("hf:a/b")
    assert model.spec.options.revision == COMMIT
    assert compute_logit("hf:a/b") == pytest.approx(expected[0] - expected[1], abs=1e-3)
    assert "32 x 32; mean 0.5" in model.detector.preprocessing
    assert (
        saliency.compute_saliency_maps(TargetClass(model.detector, "fake"), PHOTO[None])[0].max()
        > 0
    )
    assert models.load_model(f"hf:{get_hub_directory('a/b')}").digest == model.digest
    assert "central 32 x 32" in models.load_model("hf:a/b?framing=centre").detector.preprocessing

    expected = save_vit("many", ["cat", "dog", "owl"])
    assert compute_logit("hf:./many?fake=owl&real=0") == pytest.approx(
        expected[2] - expected[0], abs=1e-3
    )
    assert compute_logit("hf:./many?real=cat") == pytest.approx(
        np.logaddexp(*expected[1:]) - expected[0], abs=1e-3
    )
    for name, cause in [("hf:many", r"write hf:\./many"), ("hf:./many?fake=own", "mean 'owl'")]:
        with pytest.raises(GengapError, match=cause):
            models.load_model(name)


def test_repository_cannot_run_code():
    expected = save_vit("model", ["real", "fake"])
    Path("model/code.py").write_text("open('ran', 'w')")
    classes = ("AutoConfig", "AutoModelForImageClassification", "AutoImageProcessor")
    for file in ("config.json", "preprocessor_config.json"):
        update_json(f"model/{file}", auto_map=dict.fromkeys(classes, "code.X"))
    update_json("model/config.json", _attn_implementation_internal="no/kernel")
    assert compute_logit("hf:./model") == pytest.approx(expected[1] - expected[0], abs=1e-3)
    update_json("model/config.json", model_type="its-own")
    with pytest.raises(GengapError, match="runs no code"):
        compute_logit("hf:./model")
    assert not Path("ran").exists()


def test_model_without_its_classifier_is_refused():
    save_vit("model", ["real", "fake"])
    state = safetensors.torch.load(Path("model/model.safetensors").read_bytes())
    Path("model/model.safetensors").unlink()
    torch.save({k: v for k, v in state.items() if "classifier" not in k}, "model/pytorch_model.bin")
    with pytest.raises(GengapError, match=r"lacks classifier\.bias"):
        compute_logit("hf:./model")


def test_timm_classifier_matches_its_library():
    model = timm.create_model("test_resnet", num_classes=2).eval()
    labels = {"label_names": ["fake", "real"]}
    timm.models._hub.save_for_hf(model, "model", labels, safe_serialization=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    fake, real = model(transform(IMAGE)[None])[0].tolist()
    assert compute_logit("hf:./model") == pytest.approx(fake - real, abs=1e-5)
    assert grad_cam.compute_grad_cam(
        TargetClass(models.load_model("hf:./model").detector, "fake"), PHOTO
    ).shape == (101, 150)


def test_packaged_weights_need_no_database(monkeypatch, tmp_path, db):
    options = validate_options("small-cnn", {"size": 16})
    trained = build_unfitted_detector("small-cnn", options, Path())
    metadata = {"options": options.model_dump_json(), "threshold": "1.5"}
    safetensors.torch.save_file(
        deserialize_weights(trained.serialize_weights()), "small-cnn.safetensors", metadata
    )
    monkeypatch.setattr(released, "PACKAGED_WEIGHTS_DIRECTORY", tmp_path)
    model = models.load_model("released:small-cnn")
    assert model.detector.score_batch(PHOTO[None]) == trained.score_batch(PHOTO[None])
    assert model.threshold == 1.5 and not model.spec.is_trainable and not db.exists()


def build_probe(backbone):
    settings = DetectorSettings(method="probe", backbone=backbone, size=32)
    return model_specs.resolve_spec(settings, {}, Path()).build_scorer()


@pytest.mark.parametrize("family", ["CLIP", "Siglip", "ViT"])
def test_backbone_features_match_its_library(family, get_hub_directory):
    directory = get_hub_directory(name := f"some/{family}")
    if family == "ViT":
        save_vit(directory, ["a", "b"])
        model = transformers.ViTForImageClassification.from_pretrained(directory).vit
    else:
        config = getattr(transformers, f"{family}Config")(
            vision_config=VISION_CONFIG, text_config=SMALL_CONFIG
        )
        model = getattr(transformers, f"{family}Model")(config).eval()
        model.save_pretrained(directory)
        transformers.ViTImageProcessor().save_pretrained(directory)
    crops = torch.rand(2, 3, 32, 32)
    if family == "ViT":
        expected = model(crops * 2 - 1).last_hidden_state[:, 0]
    else:
        expected = model.get_image_features(pixel_values=crops * 2 - 1)
    first, second = build_probe(name), build_probe(name)
    assert torch.allclose(
        first.extract_features(crops), getattr(expected, "pooler_output", expected), atol=1e-4
    )
    assert first.backbone.network is second.to("cpu").backbone.network
    assert second.double().backbone.network is not first.backbone.network

    # A stored model without `mean` was fitted with ImageNet's.
    stored = validate_options("probe", {"backbone": name, "revision": COMMIT, "size": 32})
    mean = build_unfitted_detector("probe", stored, Path()).backbone.mean
    assert mean.flatten().tolist() == pytest.approx([0.485, 0.456, 0.406])


def test_npr_weights_without_std_score_without_normalisation():
    detector = build_unfitted_detector("npr", validate_options("npr", {"size": 32}), Path()).eval()
    crops, state = torch.rand(2, 3, 32, 32), deserialize_weights(detector.serialize_weights())
    assert state.pop("std").flatten().tolist() == pytest.approx([0.229, 0.224, 0.225])
    detector.load_weights(safetensors.torch.save(state))
    expected = detector.head(
        detector.features(npr.compute_neighbour_differences(crops)).mean((2, 3))
    )
    assert torch.equal(detector.score_crops(crops), expected[:, 0])


@pytest.mark.parametrize(
    ("processor_name", "options"),
    [
        ("MobileViT", {"do_center_crop": False, "do_flip_channel_order": True}),
        ("EfficientNet", {"include_top": True, "image_std": [0.48, 0.47, 0.46]}),
        ("EfficientNet", {"rescale_offset": True, "rescale_factor": 1 / 127.5}),
        ("ViT", {"rescale_factor": 1 / 100, "do_normalize": False}),
    ],
)
def test_framing_keeps_every_colour_step_of_the_processor(processor_name, options):
    save_vit("model", ["real", "fake"])
    processor_class = getattr(transformers, f"{processor_name}ImageProcessor")
    processor = processor_class(size={"height": 32, "width": 32}, resample=2, **options)
    processor.save_pretrained("model")
    expected = processor(IMAGE, return_tensors="pt")["pixel_values"]
    for name in ("hf:./model", "hf:./model?framing=resize&size=32"):
        framing = models.load_model(name).detector.framing
        actual = framing.extract_crops(torch.tensor(PHOTO).permute(2, 0, 1)[None])[0]
        assert torch.allclose(actual, expected, atol=1e-5)


def test_nested_processor_config_takes_precedence():
    real, fake = save_vit("model", ["real", "fake"])
    legacy_path = Path("model/preprocessor_config.json")
    nested = {"image_processor": json.loads(legacy_path.read_text())}
    Path("model/processor_config.json").write_text(json.dumps(nested))
    update_json(legacy_path, image_mean=[0, 0, 0])
    assert compute_logit("hf:./model") == pytest.approx(fake - real, abs=1e-3)
    legacy_path.unlink()
    assert compute_logit("hf:./model") == pytest.approx(fake - real, abs=1e-3)


def test_processor_that_returns_patches_is_refused():
    save_vit("model", ["real", "fake"])
    transformers.Siglip2ImageProcessor().save_pretrained("model")
    with pytest.raises(GengapError, match=r"Siglip2ImageProcessor.* returns patches"):
        compute_logit("hf:./model")


def test_transformers_classifier_gets_the_pixels_of_load_image():
    save_vit("model", ["real", "fake"])
    model = transformers.AutoModelForImageClassification.from_pretrained("model")
    processor = transformers.AutoImageProcessor.from_pretrained("model")
    paths = write_tagged_images("images", 16, 24)
    images = [transformers.image_utils.load_image(str(path)) for path in paths]
    expected = model(**processor(images, return_tensors="pt")).logits.diff()[:, 0].tolist()
    actual = pipeline.score(paths, model="hf:./model")["logit"].tolist()
    assert actual == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("fixed_input_size", [False, True])
def test_timm_input_size_in_pretrained_cfg_matches_timms_loader(fixed_input_size):
    saved = timm.create_model("test_vit", num_classes=2, img_size=96)
    timm.models._hub.save_for_hf(saved, "model", {"label_names": ["real", "fake"]}, None, True)
    config = json.loads(Path("model/config.json").read_text())
    config.pop("model_args", None)
    config["pretrained_cfg"] |= {"input_size": [3, 96, 96], "fixed_input_size": fixed_input_size}
    Path("model/config.json").write_text(json.dumps(config))
    model = timm.create_model("local-dir:model", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    real, fake = model(transform(IMAGE)[None])[0].tolist()
    assert compute_logit("hf:./model") == pytest.approx(fake - real, abs=1e-5)
