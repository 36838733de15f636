"""The commands of docs/tutorial.md and the cells of docs/python-api.ipynb, on small data sets."""

import itertools
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from gengap import pipeline
from gengap.cli.main import app
from gengap.dashboard import server
from gengap.dashboard.exporting import contents
from gengap.pipeline.config.study import BUILT_IN_STUDIES
from gengap.pipeline.images import flat_colour
from gengap.pipeline.interpret.hidden_channel import probes
from gengap.pipeline.interpret.pixel_optimization import OptimizationOptions
from gengap.pipeline.runtime import workers
from tests.helpers.factories import (
    ROOT,
    load_patches,
    make_mosaic,
    save_image,
    write_real_and_fake,
)

PAGE = (ROOT / "docs/tutorial.md").read_text("utf-8")
INTRODUCTION, LAB, SALIENCY, FACES, HIDDEN_CHANNEL, CONCLUSION = PAGE.split("\n## ")
EXTRA_OPTIONS = {
    "export": ["--format", "csv"],  # rendering images is slow, and test_export.py covers it
    "fool": ["--pull", "0", "--confidence", "0.501"],  # a model of 6 steps has logits near 0
}


@pytest.fixture(autouse=True)
def _run_jobs_in_this_process(monkeypatch):
    """Starting workers would take longer than these small jobs."""
    monkeypatch.setattr(workers, "can_fork", lambda: False)


@pytest.fixture
def run_section(monkeypatch):
    """Return a function that runs the code blocks of a section, with gengap in this process."""
    monkeypatch.setenv("GENGAP_DATA", str(Path("data").resolve()))
    monkeypatch.setattr(server, "serve", lambda *_: None)

    def run_line(line):
        program, *arguments = shlex.split(line)
        if program == "export":
            monkeypatch.setenv(*arguments[0].split("="))
        elif program == "cp":
            [source] = Path().glob(arguments[0])
            shutil.copy(source, arguments[1])
        else:
            assert program == "gengap"
            arguments += EXTRA_OPTIONS.get(arguments[0], [])
            result = CliRunner().invoke(app, arguments, catch_exceptions=False)
            assert result.exit_code == 0, (line, result.output)

    def run_blocks(section):
        for language, code in re.findall(r"(?s)```(\w*)\n(.*?)```", section):
            if language == "toml":
                [study_file] = Path().glob("*.toml")
                study_file.write_text(f"{study_file.read_text()}\n{code}")
            else:
                for line in code.splitlines():
                    run_line(line)

    run_blocks(INTRODUCTION)
    return run_blocks


def shrink_built_in_study(monkeypatch, name, old, new):
    text = BUILT_IN_STUDIES[name].read_text()
    assert old in text
    Path(f"{name}.toml").write_text(text.replace(old, new))
    monkeypatch.setitem(BUILT_IN_STUDIES, name, Path(f"{name}.toml").resolve())


def test_lab_exercises_saliency_and_fooling(run_section, monkeypatch):
    train, valid, test = np.split(load_patches()[:64], [32, 48])
    Path("data").mkdir()
    np.savez("data/cifar10_lab.npz", train=train, valid=valid, test=test)
    monkeypatch.setattr(contents, "FIGURES", {"matrix": contents.FIGURES["matrix"]})

    run_section(LAB)
    metrics = pipeline.query("FROM metrics")
    assert metrics.query("study == 'lab-jpeg'")["detector"].nunique() == 2
    assert "transposed-4x4" in set(metrics.query("study == 'kernel'")["tested_on"])
    assert "bilinear+nearest" in set(metrics.query("study == 'lab-pairs'")["trained_on"])

    run_section(SALIENCY)
    assert Path("maps/grad-cam.png").exists()
    assert not pipeline.score("fooled.png", model="lab/small-cnn/bilinear")["flagged"].item()
    for detector, metric in itertools.product(("spectral", "small-cnn"), ("auc", "tpr")):
        assert list(Path("paper/lab").glob(f"matrix-{detector}-{metric}-clean-*.csv"))


def test_face_detector(run_section, weights, monkeypatch):
    weights("timm/resnet18.a1_in1k")
    shrink_built_in_study(monkeypatch, "faces", '"resnet18"', '{ name = "resnet18", size = 64 }')
    write_real_and_fake("data/faces", 20)
    save_image("face.jpg", make_mosaic(0, 2, 2))
    run_section(FACES)
    assert Path("face-maps/grad-cam.png").exists()


def test_hidden_channel(run_section, monkeypatch):
    generator = 'generator = "cyclegan"'
    monkeypatch.setattr(probes, "_ATTACK_OPTIONS", OptimizationOptions(steps=2))
    monkeypatch.setattr(probes, "AMPLITUDES", (3, 32))
    monkeypatch.setattr(probes, "CORRELATIONS", (0, 2))
    shrink_built_in_study(monkeypatch, "hidden-channel", generator, f"{generator}\nsteps = 1")
    for index in range(12):
        photo = make_mosaic(4 * index, 2, 2)[:33, :33]
        pair = np.hstack([photo, flat_colour.flatten_colours(photo)])
        save_image(f"data/maps/{'val' if index < 2 else 'train'}/{index}.png", pair)
    run_section(HIDDEN_CHANNEL)
    sources = pipeline.query("SELECT DISTINCT source FROM channel_probes")["source"]
    assert set(sources) == {"plain", "noisy-cycle", "fourth-channel"}


def test_notebook(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    notebook = json.loads((ROOT / "docs/python-api.ipynb").read_text("utf-8"))
    namespace = {}
    for cell in notebook["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), namespace)
    assert set(namespace["rates"]["source"]) == {"photos", "nearest", "bilinear"}
    assert namespace["scores"]["flagged"].mean() > 0.9
