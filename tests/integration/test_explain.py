"""Gradients and Grad-CAM against references, and `explain` on a stored study."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

from gengap import pipeline
from gengap.cli.main import app
from gengap.pipeline import GengapError
from gengap.pipeline.detectors import DETECTORS
from gengap.pipeline.detectors.base import use_seed
from gengap.pipeline.images.cropping import to_float, to_tensor
from gengap.pipeline.images.decode import DecodedImage
from gengap.pipeline.inference.predictions import predict_image
from gengap.pipeline.inference.predictor import Predictor
from gengap.pipeline.interpret.grad_cam import compute_grad_cam
from gengap.pipeline.interpret.saliency import compute_saliency_maps
from gengap.pipeline.interpret.targets import TargetClass, compute_gradient
from gengap.pipeline.store import probes
from gengap.pipeline.store.results import Results
from tests.helpers.factories import load_patches, make_mosaic, pixelate, save_image
from tests.helpers.seeded_detectors import build_detector, get_option_fields

CNN = "small/small-cnn/transposed/0"
SPECTRAL = "small/spectral/nearest/0"


@pytest.mark.parametrize("method", DETECTORS)
def test_gradient_agrees_with_finite_differences(method, weights):
    if backbone := get_option_fields(method).get("backbone"):
        weights(backbone.default)
    options = {"classes": [*"abc"]} if method == "convnet" else {}
    target = TargetClass(build_detector(method, **options).eval(), "fake")
    with use_seed(1):
        pixels = torch.rand(1, 3, 40, 48)
    # Their logarithms have too much curvature for a step that float32 can resolve.
    if needs_float64 := method in ("spectral", "dct"):
        pixels = pixels.double()
        target.detector.double()
    _, gradient = compute_gradient(target.compute_logit, pixels)
    # Along the gradient, the change is largest relative to the rounding error.
    step = gradient / gradient.norm() * (1e-8 if needs_float64 else 2e-3)
    with torch.no_grad():
        change = (target.compute_logit(pixels + step) - target.compute_logit(pixels - step)) / 2
    expected = (gradient * step).sum().item()
    assert change.item() == pytest.approx(expected, rel=1e-4 if needs_float64 else 0.05)


@pytest.mark.parametrize(("size", "layer"), [(224, "layer4"), (32, "layer3")])
def test_resnet_grad_cam_equals_pytorch_grad_cam(size, layer, weights):
    from pytorch_grad_cam import GradCAM

    weights("timm/resnet18.a1_in1k")
    detector = build_detector("resnet18", size=size).eval()
    image = make_mosaic(0, 7, 7)[:size, :size].copy()
    for class_name, sign in (("fake", 1), ("real", -1)):
        actual = compute_grad_cam(TargetClass(detector, class_name), image)
        with GradCAM(detector, [getattr(detector.backbone.network, layer)]) as reference:
            pixels = to_float(to_tensor(image[None])).requires_grad_()
            [expected] = reference(pixels, [lambda logit, sign=sign: sign * logit])
        if actual.any() or expected.any():
            assert (actual - actual.min()) / np.ptp(actual) == pytest.approx(expected, abs=5e-3)
            return
    pytest.fail("the maps of both classes are zero")


def test_transformer_grad_cam_equals_pytorch_grad_cam():
    from pytorch_grad_cam import GradCAM
    from timm.models import VisionTransformer

    with use_seed(0):
        network = VisionTransformer(32, 8, num_classes=1, embed_dim=16, depth=2, num_heads=2)
    scorer = Predictor.load({"method": network, "size": 32, "train": False}).scorer
    [network] = [module for module in scorer.modules() if isinstance(module, VisionTransformer)]
    image, heatmaps = load_patches()[3], []

    def reshape_to_grid(tokens):
        return tokens[:, 1:].mT.unflatten(2, (4, 4))

    for class_name, sign in (("fake", 1), ("real", -1)):
        heatmaps.append(actual := compute_grad_cam(TargetClass(scorer, class_name), image))
        layers = [network.blocks[-1].norm1]
        with GradCAM(scorer.requires_grad_(), layers, reshape_to_grid) as reference:
            pixels = to_float(to_tensor(image[None]))
            [expected] = reference(pixels, [lambda logit, sign=sign: sign * logit])
        if actual.any():
            assert np.corrcoef(actual.ravel(), expected.ravel())[0, 1] > 0.999
    assert np.any(heatmaps)


def test_explain_writes_each_applicable_map(stored):
    save_image("a.png", load_patches()[0])
    result = CliRunner().invoke(app, f"explain a.png --model {CNN} --out maps --class FAKE")
    assert result.exit_code == 0 and "never proof" in result.stderr
    assert [Image.open(file).size for file in Path("maps").iterdir()] == [(256, 256)] * 4
    notes = pipeline.explain("a.png", model=SPECTRAL, out="maps").set_index("map")["note"]
    assert "convolutional" in notes["grad-cam"] and not Path("maps/grad-cam.png").exists()
    with pytest.raises(GengapError, match="would be overwritten"):
        pipeline.explain("maps/saliency.png", model=CNN, out="maps")
    with pytest.raises(GengapError, match="Unknown class 'cat'"):
        pipeline.explain("a.png", model=CNN, out="maps", target="cat")


def test_prediction_warns_of_instability_and_distribution_shift(stored, db):
    predictor = Predictor.load(SPECTRAL, db=db)

    def get_warning_text(pixels):
        return " ".join(predict_image(predictor, DecodedImage(pixels)).warnings)

    pixelated = pixelate(load_patches()[500])
    prediction = predict_image(predictor, DecodedImage(pixelated))
    assert (prediction.class_name, prediction.headline) == ("fake", "Flagged")
    assert "flips under" in get_warning_text(pixelated)
    assert "spectrum" not in get_warning_text(pixelated)
    assert "images of 32 pixels" in get_warning_text(make_mosaic(0, 6, 8))
    assert "spectrum" in get_warning_text(np.zeros((32, 32, 3), np.uint8))
    noise = np.random.default_rng(0).integers(0, 256, (33, 47, 3), np.uint8)
    assert "spectrum" in get_warning_text(noise)


def test_ordinary_photos_are_predicted_real_without_warnings(stored, db):
    predictor = Predictor.load("small/spectral/transposed/0", db=db)
    predictions = [predict_image(predictor, DecodedImage(p)) for p in load_patches()[500:510]]
    assert sum(each.headline == "Not flagged" and not each.warnings for each in predictions) >= 8


def test_stored_mean_saliency_equals_that_of_the_dumped_images(stored, db):
    manifest = pipeline.dump("small", "out").query("condition == 'clean' and source == 'nearest'")
    paths = manifest["path"].iloc[np.linspace(0, len(manifest) - 1, 32).astype(int)]
    batch = np.stack([np.asarray(Image.open(f"out/{path}")) for path in paths])
    target = TargetClass(Predictor.load(CNN, db=db).scorer, "fake")
    saliency_maps = compute_saliency_maps(target, batch)
    with Results(db) as results:
        for kind, maps in zip(("pixels", "frequencies"), saliency_maps, strict=True):
            rows = probes.get_saliency_maps(results, "small", kind).set_index(["model", "source"])
            expected = maps.mean(0).numpy()
            tolerance = float(expected.max()) / 200
            assert rows["plane"][CNN, "nearest"] == pytest.approx(expected, abs=tolerance)
