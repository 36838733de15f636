"""`gengap score` with resnet18 against a plain torchvision loop: whole processes, 1,000 images.

Usage: python benchmarks/scoring.py [ROUNDS] [SIDE]. With SIDE, the faces are enlarged to that.
"""

import sys
import tempfile
from pathlib import Path

from PIL import Image
from timing import GENGAP, measure_process, run_alternating

from gengap.pipeline.common import paths
from gengap.pipeline.runtime import downloads

BASELINE_SCRIPT = """
import sys, safetensors.torch, torch, torchvision
from torchvision import transforms as T
model = torchvision.models.resnet18()
model.load_state_dict(safetensors.torch.load_file(sys.argv[2]))
model.fc = torch.nn.Linear(512, 2)
normalise = T.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
steps = [T.Resize((224, 224)), T.ToTensor(), normalise]
photos = torchvision.datasets.ImageFolder(sys.argv[1], T.Compose(steps))
with torch.no_grad():
    for batch, _ in torch.utils.data.DataLoader(photos, 32):
        print(*model.eval()(batch).softmax(1)[:, 1].tolist(), sep="\\n")
"""

with tempfile.TemporaryDirectory() as directory:
    work_directory = Path(directory)
    measure_process(
        (*GENGAP, "run", "faces", "--detectors", "resnet18", "--limit", 16), work_directory
    )
    (image_directory := work_directory / "photos" / "all").mkdir(parents=True)
    for index, file in enumerate(
        sorted((paths.get_data_directory() / "faces").rglob("*.jpg"))[:1000]
    ):
        if len(sys.argv) > 2:
            Image.open(file).resize([int(sys.argv[2])] * 2).save(
                image_directory / f"{index}.jpg", quality=92
            )
        else:
            (image_directory / f"{index}.jpg").symlink_to(file)
    weights = (
        downloads.download_hub_files("timm/resnet18.a1_in1k", None, "model.safetensors")
        / "model.safetensors"
    )
    commands = {
        "plain loop": (sys.executable, "-c", BASELINE_SCRIPT, image_directory.parent, weights),
        "gengap score": (*GENGAP, "score", image_directory, "--model", "faces/resnet18/stylegan"),
    }
    baseline_seconds, gengap_seconds = run_alternating(
        {
            name: lambda _, c=command: measure_process(c, work_directory).seconds
            for name, command in commands.items()
        },
        int(sys.argv[1]) if len(sys.argv) > 1 else 3,
    ).values()
print(f"{baseline_seconds / gengap_seconds:.2f}x as fast as the plain loop")
