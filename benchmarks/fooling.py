"""Fooling 200 flagged fakes of lab/small-cnn/bilinear: against a plain loop, and against Foolbox.

Usage: python benchmarks/fooling.py [ROUNDS], after pip install -r benchmarks/requirements.txt
"""

import os
import sys
import tempfile
from pathlib import Path

import foolbox
import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from timing import run_alternating, time_call

from gengap import pipeline
from gengap.pipeline.common import console
from gengap.pipeline.engine.models import load_stored_model
from gengap.pipeline.images.cropping import to_float, to_tensor
from gengap.pipeline.images.decode import DecodedImage
from gengap.pipeline.interpret import attacks
from gengap.pipeline.interpret.pixel_optimization import OptimizationOptions
from gengap.pipeline.interpret.targets import TargetClass
from gengap.pipeline.store.results import Results

MODEL, STEPS = "lab/small-cnn/bilinear", 20
console.stderr_console.quiet = True
with tempfile.TemporaryDirectory() as directory:
    os.chdir(directory)
    pipeline.run("lab", db="lab.duckdb", detectors=["small-cnn"])
    files = pipeline.dump("lab", "out", db="lab.duckdb").query(
        "source == 'bilinear' and condition == 'clean'"
    )
    images = np.stack([np.asarray(Image.open(f"out/{path}")) for path in files["path"]])
    with Results(Path("lab.duckdb").resolve()) as results:
        detector = load_stored_model(
            results, results.get_model(MODEL), torch.device("cpu"), ()
        ).detector
    os.chdir(Path.home())
images = images[detector.score_batch(images) >= 0][:200]
pixels, target, attacked_images = to_float(to_tensor(images)), TargetClass(detector, "real"), {}


def attack_sequentially() -> np.ndarray:
    """The same loss and goal, at gengap's largest step, for one image after another."""
    attacked = []
    for original in pixels.split(1):
        image = original.clone()
        for _ in range(200):
            rounded = ((image * 255).round() / 255).requires_grad_()
            logit = detector(rounded)
            if logit.sigmoid() <= 0.1:
                break
            [gradient] = torch.autograd.grad(F.softplus(logit), rounded)
            gradient += 0.001 * 255**2 * (image - original) / image.numel()
            image = (image - 2 / 255 * gradient / gradient.abs().max()).clamp(0, 1)
        attacked.append(image)
    return to_uint8_images(torch.cat(attacked))


class TwoLogits(torch.nn.Module):
    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        return detector.compute_class_logits(batch)


def attack_with_foolbox(epsilon: int) -> np.ndarray:
    attack = foolbox.attacks.LinfPGD(rel_stepsize=0.25, steps=STEPS, random_start=False)
    model, fake = foolbox.PyTorchModel(TwoLogits().eval(), (0, 1)), torch.ones(len(pixels)).long()
    return to_uint8_images(attack(model, pixels, fake, epsilons=epsilon / 255)[1])


def attack_with_gengap(confidence: float, options: OptimizationOptions) -> np.ndarray:
    attacked_images = attacks.fool_images(
        target, list(map(DecodedImage, images)), confidence, options
    )
    return np.stack([attacked.pixels for attacked in attacked_images])


def to_uint8_images(batch: torch.Tensor) -> np.ndarray:
    return (batch * 255).round().byte().permute(0, 2, 3, 1).contiguous().numpy()


pairs = {
    "descent": (attack_sequentially, lambda: attack_with_gengap(0.9, OptimizationOptions()))
} | {
    f"PGD at {b}": (
        lambda b=b: attack_with_foolbox(b),
        lambda b=b: attack_with_gengap(0.5, OptimizationOptions(steps=STEPS, budget=b)),
    )
    for b in (2, 4, 8)
}
for name, attack_functions in pairs.items():
    candidates = dict(zip((f"{name}, baseline", f"{name}, gengap"), attack_functions, strict=True))
    baseline_seconds, gengap_seconds = run_alternating(
        {
            key: lambda _, k=key, w=attack_function: time_call(
                lambda: attacked_images.update({k: w()})
            )
            for key, attack_function in candidates.items()
        },
        int(sys.argv[1]) if len(sys.argv) > 1 else 5,
    ).values()
    success_rates = " and ".join(
        f"{np.mean(detector.score_batch(attacked_images[key]) < 0):.1%}" for key in candidates
    )
    print(f"{baseline_seconds / gengap_seconds:.1f}x as fast; no longer flagged: {success_rates}\n")
