"""A user's modules, checkpoints, functions and objects."""

import argparse
import importlib
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn
from torchvision import transforms

from gengap.pipeline import GengapError
from gengap.pipeline.detectors.base import Detector
from gengap.pipeline.engine import model_specs, models
from gengap.pipeline.images.cropping import to_float, to_tensor
from tests.helpers.factories import load_image_set, save_image
from tests.helpers.user_code import (
    PHOTO,
    compute_logit,
    load_from_row,
    resolve_spec,
    unload_modules,
    write_source,
)

CONSTANT_SOURCE = """
import torch
{}
class X(torch.nn.Module):
    def forward(self, pixels):
        return pixels.mean((1, 2, 3)) * 0 + {}
"""


VALUE_SOURCE = """
import torch
class Net(torch.nn.Module):
    def __init__(self, value):
        super().__init__()
        self.value = value
    def forward(self, pixels):
        return torch.full((len(pixels),), float(self.value))
"""


NETWORK_SOURCE = """
from torch import nn

def Net():
    return nn.Sequential(
        nn.Conv2d(3, 4, 3, 2), nn.BatchNorm2d(4), nn.ReLU(), nn.AdaptiveMaxPool2d(2),
        nn.Flatten(), nn.Linear(16, 1),
    )
"""


MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


@pytest.fixture(autouse=True)
def _unload_user_modules():
    yield
    unload_modules("mine", "helper", "parts", "parts.sign")


@pytest.fixture
def network():
    write_source("mine.py", NETWORK_SOURCE)
    scope = {}
    exec(NETWORK_SOURCE, scope)
    torch.manual_seed(1)
    network = scope["Net"]().eval().requires_grad_(False)
    torch.save(network.state_dict(), "w.pth")
    return network


@pytest.mark.parametrize("edited", ["mine.py", "helper.py", "parts/sign.py"])
@pytest.mark.parametrize("imported", [False, True])
def test_edited_code_is_reloaded_and_changes_the_cache_key(edited, imported, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    write_source("helper.py", "A = 1\n")
    write_source("parts/sign.py", "B = 1\n")
    write_source(
        "mine.py",
        CONSTANT_SOURCE.format("from helper import A\nfrom parts.sign import B", "A * B * 1"),
    )
    if imported:
        monkeypatch.syspath_prepend(Path.cwd())
        callers_module = importlib.import_module("mine")
    before = models.load_model("mine:X")
    write_source(edited, Path(edited).read_text().replace(" 1\n", " 7\n"))
    after = models.load_model("mine:X")
    assert (compute_logit(before), compute_logit(after)) == (1, 7)
    assert before.cache_key != after.cache_key and before.digest != after.digest
    assert not imported or sys.modules["mine"] is callers_module


def test_imports_in_a_constructor_belong_to_its_load(monkeypatch):
    write_source("helper.py", "def score(image): return 2")
    write_source(
        "mine.py",
        "def make():\n    import helper\n    return Net(helper.score(None))\n" + VALUE_SOURCE,
    )
    monkeypatch.syspath_prepend(Path.cwd())
    importlib.import_module("helper")
    write_source("helper.py", "def score(image): return 3")
    model = models.load_model("mine:make")
    write_source("helper.py", "def score(image): return 4")
    assert (compute_logit("mine:make"), compute_logit(model)) == (4, 3)


def test_each_study_directory_has_its_own_module():
    for value in (1, 2):
        write_source(f"{value}/helper.py", f"A = {value}")
        write_source(f"{value}/mine.py", CONSTANT_SOURCE.format("import helper", "helper.A"))
    loaded = [
        pickle.loads(pickle.dumps(resolve_spec("mine:X", directory).with_input_size([])))
        for directory in "12"
    ]
    assert [spec.build_scorer().score_batch(PHOTO[None])[0] for spec in loaded] == [1, 2]
    assert not isinstance(loaded[0].build_scorer(), Detector)


def test_format_1_keeps_its_digests_and_scores(network):
    """The digests are those that the first release gave."""
    write_source("mine.py", CONSTANT_SOURCE.format("", 1))
    assert (
        resolve_spec("mine:X", size=16, framing="resize").digest
        == "a13f4e27266f5f4c3aa8fb5f8735d769"
    )
    assert resolve_spec("npr", epochs=3).digest == "fa8279d4b33bcfce9cab66be29d27f57"

    write_source("mine.py", NETWORK_SOURCE)
    options = {"size": 16, "framing": "resize", "weights": "w.pth", "train": False}
    old = load_from_row(
        "mine:Net", options, resolve_spec("mine:Net", **options).user_code_digest, ["mine:Net"]
    )
    small = F.interpolate(to_float(to_tensor(PHOTO[None])), 16, mode="bilinear", antialias=True)
    assert compute_logit(old) == pytest.approx(network(small).item(), abs=1e-6)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda state: state,
        lambda state: {"model": state, "args": argparse.Namespace(a=1), "best": np.float64(0.9)},
        lambda state: {"state_dict": {f"model.{k}": v for k, v in state.items()}, "epoch": 3},
        lambda state: {f"module._orig_mod.{k}": v for k, v in state.items()},
    ],
)
def test_nested_checkpoint_loads(wrap, network):
    torch.save(wrap(network.state_dict()), "w.ckpt")
    safetensors.torch.save_file(network.state_dict(), "w.safetensors")
    loaded = [
        models.load_model(f"mine:Net?weights=w.{suffix}&framing=whole")
        for suffix in ("ckpt", "safetensors")
    ]
    expected = network(to_float(to_tensor(PHOTO[None]))).item()
    assert (
        compute_logit(loaded[0]) == pytest.approx(expected, abs=1e-5)
        and loaded[0].digest == loaded[1].digest
    )


class FileCreatingPickle:
    def __reduce__(self):
        return open, ("ran", "w")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda state: {"model": state, "extra": FileCreatingPickle()}, "could run code"),
        (lambda state: state | {"more": torch.ones(1)}, r"an extra 1 weight \(more\)"),
        (lambda state: dict(list(state.items())[1:]), r"lacks 1 weight \(0.weight\)"),
        (lambda state: state | {"0.bias": torch.ones(9)}, "size mismatch for 0.bias"),
        (lambda state: {"epoch": 3}, "holds no weights"),
    ],
)
def test_checkpoint_is_loaded_strictly_without_running_code(content, cause, network):
    torch.save(content(network.state_dict()), "w.pt")
    with pytest.raises(GengapError, match=cause):
        models.load_model("mine:Net?weights=w.pt")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ("framing=centre&size=64", [transforms.CenterCrop(64)]),
        ("framing=center&size=128", [transforms.CenterCrop(128)]),
        ("framing=whole", []),
        ("framing=resize&size=48&resizer=pillow", [transforms.Resize((48, 48))]),
        (
            "framing=centre&size=56&short_side=65&interpolation=bicubic&resizer=pillow",
            [transforms.Resize(65, Image.BICUBIC), transforms.CenterCrop(56)],
        ),
    ],
)
def test_framings_match_torchvision(options, steps, network):
    scorer = models.load_model(
        f"mine:Net?weights=w.pth&mean=imagenet&std=imagenet&{options}"
    ).detector
    reference = transforms.Compose([*steps, transforms.ToTensor(), transforms.Normalize(MEAN, STD)])
    photos = [PHOTO, PHOTO[:90, :71], PHOTO[::-1].copy(), PHOTO[:, ::-1].copy()]
    expected = [network(reference(Image.fromarray(photo))[None]).item() for photo in photos]
    images = load_image_set(
        [save_image(f"{index}.png", photo) for index, photo in enumerate(photos)]
    )
    assert scorer.score_images(images) == pytest.approx(expected, abs=1e-5)
    assert "deviation 0.229, 0.224, 0.225" in scorer.preprocessing

    pixels = to_float(to_tensor(PHOTO[None])).requires_grad_()
    (value := scorer(pixels)).backward()
    assert value.item() == pytest.approx(expected[0], abs=1e-5) and pixels.grad.abs().max() > 0


def test_torch_resizer_is_within_one_level_of_pillow(network):
    name = "mine:Net?weights=w.pth&framing=centre&size=56&short_side=64&resizer="
    fast, exact = (
        models.load_model(name + resizer).detector.framing.extract_crops(to_tensor(PHOTO[None]))
        for resizer in ("torch", "pillow")
    )
    assert (fast - exact).abs().max() < 1.01 / 255


def test_module_that_needs_contiguous_memory_gets_it():
    write_source("mine.py", CONSTANT_SOURCE.format("", "pixels.view(len(pixels), -1)[:, 1]"))
    assert compute_logit("mine:X?framing=whole") == pytest.approx(PHOTO[0, 1, 0] / 255)


def test_function_of_a_pil_image_is_a_detector():
    write_source(
        "mine.py",
        "def width(image, less=0): return image.width - less\n"
        "def make(): return lambda image: 1 - image.width * 1e-12\n"
        "def word(image): return 'fake'\n"
        "def mostly(image): return 0.5 if image.width == 256 else 3\n",
    )
    assert compute_logit({"method": "mine:width", "args": {"less": 50}, "scale": "logit"}) == 100
    assert compute_logit("mine:width?real=0&scale=logit") == -150
    probability = models.load_model("mine:make")
    assert compute_logit(probability) == pytest.approx(-np.log(150e-12), abs=1e-3)
    assert "probability" in probability.detector.preprocessing
    assert not probability.detector.has_gradient
    for name, cause in [
        ("mine:word", "must return a number"),
        ("mine:mostly", 'scale = "logit"'),
        ("mine:width?size=64", "takes no `size`"),
    ]:
        with pytest.raises(GengapError, match=cause):
            compute_logit(name)


def test_function_with_changed_weights_is_another_model():
    write_source("mine.py", "def score(image): return float(open('weight').read())")
    write_source("weight", "2")
    first = resolve_spec("mine:score", scale="logit")
    restored = load_from_row(
        "mine:score", first.options.model_dump(), first.user_code_digest, ["mine:score"]
    )
    assert compute_logit(restored) == 2
    write_source("weight", "3")
    with pytest.raises(GengapError, match="has changed"):
        load_from_row(
            "mine:score", first.options.model_dump(), first.user_code_digest, ["mine:score"]
        )


def test_objects_are_detectors_and_are_not_modified():
    module = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 1))
    assert model_specs.normalize_detector_entry(module) == {
        "name": "Sequential",
        "method": "object:Sequential",
    }
    assert resolve_spec("object:Sequential").is_trainable
    pretrained = models.load_model({"method": module.eval(), "framing": "whole"})
    assert compute_logit(pretrained) == pytest.approx(
        module(to_float(to_tensor(PHOTO[None]))).item(), abs=1e-6
    )
    assert module[2].weight.requires_grad

    closures = [
        models.load_model(
            {"method": lambda image, by=by: by * (image.width == 150) + 2, "scale": "logit"}
        )
        for by in (1, 2)
    ]
    assert (
        list(map(compute_logit, closures)) == [3, 4]
        and closures[0].cache_key != closures[1].cache_key
    )
    with pytest.raises(GengapError, match="not 3"):
        model_specs.normalize_detector_entry(3)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("mine:X", {}),
        ("onnx:model.onnx", {}),
        ("hf:./directory", {}),
        ("hf:/directory", {}),
        ("hf:~/directory", {}),
        ("released:npr", {"weights": "w.pth"}),
        ("released:commfor", {"weights": "w.pth"}),
    ],
)
def test_stored_model_opens_nothing_local_without_trust(method, options):
    write_source("mine.py", "open('ran', 'w')")
    with pytest.raises(GengapError, match=f"--trust {method}"):
        load_from_row(method, options)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("best.pth", "weights=best.pth"),
        ("model.onnx", "onnx:model.onnx"),
        ("released:nrp", "Did you mean 'released:npr'"),
        ("mine:Net", "trained"),
        ("mine:Net?framing=centre", "is for pretrained detectors"),
        ("mine:Net?weights=absent.pth", "There is no file"),
        ("mine:Net?weights=mine.py", "damaged"),
        ("mine:Net?weights=w.pth&std=0", "above 0"),
        ("mine:Net?weights=w.pth&short_side=256", "requires framing"),
        ("mine:Net?weights=w.pth&resizer=float", "resizer"),
        ("mine:Net?weights", "needs a value"),
    ],
)
def test_invalid_model_name_error_names_the_cause(name, cause, network):
    with pytest.raises(GengapError, match=cause):
        models.load_model(name)


def test_function_with_scores_from_0_to_100_needs_a_scale():
    write_source("mine.py", "def score(image): return 20 + image.getpixel((9, 9))[0] / 4")
    with pytest.raises(GengapError, match=r"mine:score\?scale=percent"):
        models.load_model("mine:score")
    percent = 20 + PHOTO[9, 9, 0] / 4
    expected = np.log(percent / (100 - percent))
    assert compute_logit("mine:score?scale=percent") == pytest.approx(expected, abs=1e-5)


def test_extreme_probe_images_resolve_logits_of_one_sign():
    def score(image):
        return np.mean(image) / 10 - 5

    assert compute_logit(score) == pytest.approx(score(PHOTO), abs=1e-5)


@pytest.mark.parametrize("activation", [nn.Sigmoid(), nn.Softmax(1)])
def test_module_that_ends_in_a_probability_gives_its_logit(activation):
    output_count = 1 if isinstance(activation, nn.Sigmoid) else 2
    layers = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, output_count)]
    expected = compute_logit(nn.Sequential(*layers).eval())
    with_activation = nn.Sequential(*layers, activation, nn.Unflatten(1, (-1, 1)), nn.Flatten())
    assert compute_logit(with_activation.eval()) == pytest.approx(expected, abs=1e-5)


def test_small_images_are_padded_only_for_a_module_that_needs_224_pixels():
    flexible = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 1))
    fixed = nn.Sequential(nn.AvgPool2d(112), nn.Flatten(), nn.Linear(12, 1))
    for module, expected_size in ((flexible, 96), (fixed, 224)):
        scorer = models.load_model(module.eval()).detector
        assert scorer.framing.extract_crops(to_tensor(PHOTO[None])).shape[-1] == expected_size
        assert scorer.needs_padding(*PHOTO.shape[:2]) == (module is fixed)


@pytest.mark.parametrize(
    "source",
    [
        "VALUE = int(open('config.txt').read())\n" + CONSTANT_SOURCE.format("", "VALUE"),
        CONSTANT_SOURCE.format("", "int(open('config.txt').read())"),
        "def X(image): return 0.5 if image.width == 256 else 0.1 * int(CONFIG)\n"
        "CONFIG = open('config.txt').read()",
    ],
    ids=["on-import", "in-forward", "same-probe-scores"],
)
def test_digest_covers_the_files_that_the_code_reads(source):
    write_source("mine.py", source + "\nopen('log', 'a').write('x'); open('log').read()")
    write_source("config.txt", "1")
    before = models.load_model("mine:X")
    row = "mine:X", before.spec.options.model_dump(), before.spec.user_code_digest, ["mine:X"]
    assert models.load_model("mine:X").digest == before.digest
    assert compute_logit(load_from_row(*row)) == compute_logit(before)
    write_source("config.txt", "2")
    assert models.load_model("mine:X").digest != before.digest
    with pytest.raises(GengapError, match="has changed"):
        load_from_row(*row)
