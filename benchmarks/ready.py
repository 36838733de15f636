"""`gengap run` with NPR against DetectZoo's evaluator: whole processes on the same files.

Usage: python benchmarks/ready.py [FILES] [ROUNDS]. The files are from `wild`, and the weights are
random. DetectZoo's image detectors need only `pip install --no-deps detectzoo lpips` beside
gengap's development requirements. Without it, the baseline is a plain loop that does the same.
"""

import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import duckdb
import numpy as np
import torch
from timing import GENGAP, measure_process, run_alternating

from gengap.pipeline.common import paths
from gengap.pipeline.detectors import npr
from gengap.pipeline.images.decode import SUFFIXES

CONDITIONS = ["clean", "jpeg:75", "jpeg:50"]
STUDY = """
detectors = [{{ name = "npr", method = "released:npr", weights = "npr.pth" }}]
conditions = {conditions}
match = false
explain = 0
sources.real = {{ path = "real", real = true }}
sources.fake = {{ path = "fake" }}
"""
READ_CODE = """
import io, sys, torch
from pathlib import Path
from PIL import Image
directory = Path(sys.argv[1])
files = sorted(directory.glob("real/*")) + sorted(directory.glob("fake/*"))
def read(file, condition):
    image = Image.open(file).convert("RGB")
    if condition != "clean":
        image.save(saved := io.BytesIO(), "JPEG", quality=int(condition.partition(":")[2]))
        image = Image.open(saved)
    return image
"""
DETECTZOO_CODE = """
from detectzoo import load_detector
from detectzoo.benchmarks import BenchmarkEvaluator
from detectzoo.datasets import DatasetItem
detector = load_detector(
    "npr_deepfake", checkpoint_path=directory / "npr.pth", cache_dir=directory / "zoo"
)
for condition in sys.argv[2:]:
    items = (DatasetItem(read(f, condition), int(f.parent.name == "fake")) for f in files)
    class Items(list):  # read one at a time, as its own data sets are
        __iter__, __len__ = lambda _: items, lambda _: len(files)
    result = BenchmarkEvaluator(None).evaluate_single(detector, Items(), save_scores=True)
    print("scores", *(sample["score"] for sample in result["samples"]))
"""
PLAIN_LOOP_CODE = """
from torchvision import transforms as T
from gengap.pipeline.detectors import npr
state, features = torch.load(directory / "npr.pth"), npr.build_stages().eval()
head = state.pop("fc1.weight"), state.pop("fc1.bias")
features.load_state_dict(state)
prepare = T.Compose([T.ToTensor(), T.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])])
@torch.no_grad()
def score(image):
    inputs = prepare(image)[None, :, : image.height // 2 * 2, : image.width // 2 * 2]
    pooled = features(npr.compute_neighbour_differences(inputs)).mean((2, 3))
    return torch.nn.functional.linear(pooled, *head).sigmoid().item()
for condition in sys.argv[2:]:
    print("scores", *(score(read(file, condition)) for file in files))
"""


def create_inputs(directory: Path, count: int) -> None:
    for label in ("real", "fake"):
        (directory / label).mkdir()
        candidates = (paths.get_data_directory() / "wild" / label).rglob("*")
        files = sorted(file for file in candidates if file.suffix.lower() in SUFFIXES)
        for index in np.linspace(0, len(files) - 1, count // 2).astype(int):
            (directory / label / f"{index:05}{files[index].suffix}").symlink_to(files[index])
    torch.manual_seed(0)
    features, head = npr.build_stages(), torch.nn.Linear(512, 1)
    for _ in range(30):  # batch statistics that let an image's content through to its score
        features(torch.randn(2, 3, 32, 32) / 4)
    state = features.state_dict() | head.state_dict(prefix="fc1.")
    torch.save(state, directory / "npr.pth")


def compare_speeds(directory: Path, conditions: list[str], rounds: int) -> None:
    (directory / "npr.toml").write_text(STUDY.format(conditions=conditions))
    baseline, code = (
        ("DetectZoo", DETECTZOO_CODE) if find_spec("detectzoo") else ("plain loop", PLAIN_LOOP_CODE)
    )
    scores = {}

    def run_baseline(run_directory: Path) -> float:
        cost = measure_process(
            (sys.executable, "-c", READ_CODE + code, directory, *conditions), run_directory
        )
        clean = next(line for line in cost.output.splitlines() if line.startswith("scores"))
        scores[baseline] = np.array(clean.split()[1:], float)
        return cost.seconds

    def run_gengap(run_directory: Path) -> float:
        cost = measure_process((*GENGAP, "run", directory / "npr.toml"), run_directory)
        with duckdb.connect(run_directory / "results.duckdb", read_only=True) as stored:
            sql = "SELECT logit FROM scores WHERE condition = 'clean' ORDER BY source DESC, image"
            scores["gengap"] = torch.tensor(stored.sql(sql).fetchnumpy()["logit"]).sigmoid().numpy()
        return cost.seconds

    baseline_seconds, gengap_seconds = run_alternating(
        {baseline: run_baseline, "gengap run": run_gengap}, rounds
    ).values()
    if len(scores["gengap"]) != len(scores[baseline]):
        sys.exit(f"gengap scored {len(scores['gengap'])} of {len(scores[baseline])} files.")
    differences = np.abs(scores["gengap"] - scores[baseline])
    print(
        f"{', '.join(conditions)}: {baseline_seconds / gengap_seconds:.2f}x as fast as "
        f"{baseline}. Probabilities differ by over 0.001 for {(differences > 1e-3).sum()} of "
        f"{len(differences)} files."
    )


with tempfile.TemporaryDirectory() as temporary_directory:
    create_inputs(Path(temporary_directory), int(sys.argv[1]) if len(sys.argv) > 1 else 40)
    for conditions in (CONDITIONS[:1], CONDITIONS):
        compare_speeds(
            Path(temporary_directory), conditions, int(sys.argv[2]) if len(sys.argv) > 2 else 1
        )
