"""Pretrained and custom detectors in a whole run, and afterwards from the database."""

from pathlib import Path

import numpy as np
import pytest
from torch import nn

from gengap import pipeline
from gengap.pipeline import GengapError
from tests.helpers.factories import write_real_and_fake
from tests.helpers.onnx_models import write_onnx
from tests.helpers.user_code import unload_modules, write_source

ONNX, CLEAN = "onnx:m.onnx", "condition == 'clean'"


PRETRAINED_SOURCE = """
import torch

class Blocks(torch.nn.Module):
    size = 16

    def forward(self, pixels):
        steps = (pixels[..., 1::2] - pixels[..., ::2]).abs().mean((1, 2, 3))
        return torch.stack([steps, torch.full_like(steps, 1e-4)], 1)

class Wide(torch.nn.Flatten):
    pass
"""


@pytest.fixture(autouse=True)
def _unload_user_modules():
    yield
    unload_modules("mine", "pretrained", "width")


def score_steps(image):
    return -1 - np.abs(np.diff(np.asarray(image, float), axis=1)[:, ::2]).mean()


def test_every_kind_of_detector_scores_the_same_in_run_and_score(capfd):
    write_real_and_fake("set", 12)
    write_onnx([1, 3, 24, 24])
    Path("width.py").write_text("def of(image): return image.getpixel((0, 0))[0] - 300")
    module = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 1)).eval()
    function_options = {"name": "steps", "method": score_steps, "scale": "logit"}
    module_options = {"name": "mean", "method": module, "framing": "centre", "size": 16}
    metrics = pipeline.run(
        "set",
        detectors=[function_options, module_options, f"{ONNX}?fake=1", "width:of?scale=logit"],
    )
    assert metrics.query(CLEAN).set_index("detector")["auc"]["steps"] == 1
    assert "central 16 x 16" in " ".join(capfd.readouterr().err.split())

    for model in pipeline.stored_models().itertuples():
        stored = pipeline.query(
            "FROM scores WHERE model = $m AND condition = 'clean'", m=model.model
        )
        files = [f"set/{name}" for name in stored["image"]]
        if model.method in (ONNX, "width:of"):
            with pytest.raises(GengapError, match=f"--trust {model.method}"):
                pipeline.score(files, model=model.model)
        rescored = pipeline.score(files, model=model.model, trust=[ONNX, "width:of"])
        assert len(files) == 24
        assert rescored["logit"].to_numpy() == pytest.approx(stored["logit"], abs=1e-4)


def test_second_run_after_an_edit_uses_the_new_code():
    write_real_and_fake("set", 12)
    code = "import torch\nclass X(torch.nn.Module):\n    def forward(self, x):\n        return "
    aucs = []
    for name, sign in (("first", "-"), ("second", "+")):
        Path("mine.py").write_text(f"{code}{sign}x.diff()[..., ::2].abs().mean((1, 2, 3))\n")
        aucs.append(pipeline.run("set", name=name, detectors=["mine:X"]).query(CLEAN)["auc"].item())
    assert aucs == [1, 0]


def test_edit_of_a_pretrained_module_needs_replace():
    Path("pretrained.py").write_text(PRETRAINED_SOURCE)
    row = pipeline.run(write_real_and_fake("set"), detectors=["pretrained:Blocks"]).iloc[0]
    assert (row["model"], row["auc"], row["tpr"]) == ("set/pretrained:Blocks/unknown", 1, 1)
    assert pipeline.stored_models()["size"].item() == 16
    Path("pretrained.py").write_text(PRETRAINED_SOURCE.replace("1e-4", "-1.0"))
    with pytest.raises(GengapError, match="settings"):
        pipeline.run("set", detectors=["pretrained:Blocks"])
    assert pipeline.run("set", detectors=["pretrained:Blocks"], replace=True)["tpr"][0] == 0


@pytest.mark.parametrize(
    ("method", "cause"),
    [
        ("absent:X", "No module named"),
        ("pretrained:X", "no attribute 'X'"),
        ("pretrained:Wide", "must return N logits"),
    ],
)
def test_invalid_detector_error_names_the_cause(method, cause):
    Path("pretrained.py").write_text(PRETRAINED_SOURCE)
    with pytest.raises(GengapError, match=cause):
        pipeline.run(write_real_and_fake("set"), detectors=[method])


SIGNED_SOURCE = """
import json, os, torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.sign = {}

    def forward(self, pixels):
        return -self.sign * pixels.diff()[..., ::2].abs().mean((1, 2, 3))
"""


def test_changed_config_file_gives_new_scores_and_invalidates_the_operating_point():
    write_real_and_fake("set", 12)
    write_source("mine.py", SIGNED_SOURCE.format("json.load(open('sign.json'))"))
    write_source("sign.json", "1")
    assert pipeline.run("set", detectors=["mine:Net"]).query(CLEAN)["auc"].item() == 1
    point = pipeline.calibrate("set/real", model="mine:Net", false_alarms=0.2)
    assert len(pipeline.score("set/fake", at=point, model="mine:Net")) == 12

    write_source("sign.json", "-1")
    with pytest.raises(GengapError, match="--replace"):
        pipeline.run("set", detectors=["mine:Net"])
    assert pipeline.run("set", detectors=["mine:Net"], replace=True).query(CLEAN)["auc"].item() == 0
    with pytest.raises(GengapError, match="calibrate"):
        pipeline.score("set/fake", at=point, model="mine:Net")


def test_cached_scores_are_verified_when_no_file_has_changed(monkeypatch):
    write_real_and_fake("set", 12)
    write_source("mine.py", SIGNED_SOURCE.format("int(os.environ['SIGN'])"))
    aucs = []
    for sign in ("1", "-1"):
        monkeypatch.setenv("SIGN", sign)
        aucs.append(pipeline.run("set", detectors=["mine:Net"], replace=True).query(CLEAN)["auc"])
    assert [auc.item() for auc in aucs] == [1, 0]


def test_module_without_a_size_scores_the_same_by_name_as_in_a_run():
    write_real_and_fake("set", 12)
    write_source("mine.py", SIGNED_SOURCE.format(1))
    pipeline.run("set", detectors=["mine:Net"])
    stored = pipeline.query("FROM scores WHERE condition = 'clean'")
    scored = pipeline.score([f"set/{name}" for name in stored["image"]], model="mine:Net")
    assert len(stored) == 24
    assert scored["logit"].to_numpy() == pytest.approx(stored["logit"], abs=1e-6)
