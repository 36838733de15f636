"""Every detector trains on a real GPU, and its weights give the same results on the CPU."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from gengap import pipeline
from tests.helpers.factories import make_mosaic, pixelate, save_image, write_real_and_fake

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
DETECTORS = {
    "spectral": {},
    "dct": {},
    "small-cnn": {"epochs": 3, "jpeg": 0.5},
    "npr": {"epochs": 3},
    "tracer": {"epochs": 3},
    "convnet": {"epochs": 3},
    "probe": {},
    "resnet18": {"size": 64, "precision": "float32"},
    "scout": {"precision": "float32"},
}


def write_full_size_images(root):
    for index in range(24):
        pixels = make_mosaic(30 * index, 14, 12 + index % 3)
        save_image(
            f"{root}/{('real', 'fake')[index % 2]}/{index}.png",
            pixelate(pixels) if index % 2 else pixels,
        )
    return Path(root)


@pytest.mark.parametrize("write", [write_real_and_fake, write_full_size_images])
@pytest.mark.parametrize("name", DETECTORS)
def test_gpu_trained_model_gives_equal_results_on_cpu_and_gpu(name, write):
    directory = write("set")
    detector = {"name": name} | DETECTORS[name]
    pipeline.run(directory, detectors=[detector], conditions="jpeg:75", device="cuda")
    [model] = pipeline.stored_models("set")["model"]
    files, logits, maps = sorted((directory / "fake").iterdir())[:6], {}, {}
    for device in ("cpu", "cuda"):
        model_options = {"model": model, "device": device}
        logits[device] = pipeline.score(files, **model_options)["logit"].to_numpy()
        map_files = pipeline.explain(files[0], out=f"maps-{device}", **model_options)[
            "file"
        ].dropna()
        maps[device] = [np.asarray(Image.open(file), float) for file in map_files if file]
    assert logits["cuda"] == pytest.approx(logits["cpu"], rel=1e-3, abs=5e-3)
    assert maps["cpu"] and len(maps["cuda"]) == len(maps["cpu"])
    assert all(np.abs(a - b).mean() < 2 for a, b in zip(*maps.values(), strict=True))
    pipeline.fool(files[0], to="real", out="fooled", model=model, steps=10, device="cuda")
    fooling_images = sorted(Path("fooled").glob("*.png"))
    assert (
        pipeline.score(fooling_images, model=model, device="cpu")["logit"].min()
        <= logits["cpu"][0] + 0.01
    )


@pytest.mark.parametrize(
    "options", [{"name": "scout"}, {"name": "resnet18"}, {"name": "resnet18", "unfreeze_after": 1}]
)
def test_bfloat16_backbone_scores_are_close_to_cpu_scores(options):
    directory = write_real_and_fake("set")
    pipeline.run(directory, detectors=[options], device="cuda")
    [model] = pipeline.stored_models("set")["model"]
    cpu, cuda = (
        pipeline.score(directory, model=model, device=device)["logit"] for device in ("cpu", "cuda")
    )
    assert (cpu - cuda).abs().mean() < 0.05 * cpu.std()


def test_demo_study_runs_on_gpu():
    metrics = pipeline.run("demo", device="cuda")
    own = metrics.query("condition == 'clean' and trained_on == source")
    assert len(own) == 6 and own["auc"].min() > 0.8
