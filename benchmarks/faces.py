"""`resnet18` and `tracer` on five splits of the faces, against the original recipe written plainly.

The original passes a fresh augmented view of every image through the backbone in every epoch. Its
time and gengap's both cover training and validation, from files on disk and with nothing cached.
`ten views` is that recipe as gengap runs it. The slow baseline can be limited to the first splits.
Usage: python benchmarks/faces.py [BASELINE_SPLIT_COUNT]
"""

import copy
import os
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import timm
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader
from torchvision import transforms as T

from gengap import pipeline
from gengap.pipeline.common import paths
from gengap.pipeline.config import study

FACES = paths.get_data_directory() / "faces"
TO_TENSOR = [T.ToTensor(), T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
AUGMENTED = [
    T.Resize((256, 256)),
    T.RandomResizedCrop(224, (0.9, 1), (0.95, 1.05)),
    T.RandomHorizontalFlip(),
]


class FaceDataset(torch.utils.data.Dataset):
    def __init__(self, names, transforms):
        self.names, self.transform = sorted(names), T.Compose([*transforms, *TO_TENSOR])

    def __len__(self):
        return len(self.names)

    def __getitem__(self, index):
        image = Image.open(FACES / self.names[index]).convert("RGB")
        return self.transform(image), int(self.names[index].startswith("fake"))


def run_original_recipe(names):
    """Return the test accuracy and the training time in seconds."""
    torch.manual_seed(0)
    backbone = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    backbone.requires_grad_(False)
    start = time.perf_counter()
    head = nn.Sequential(
        *(nn.Dropout(0.3), nn.Linear(512, 256), nn.ReLU()),
        *(nn.Dropout(0.3), nn.Linear(256, 64), nn.ReLU()),
        *(nn.Dropout(0.3), nn.Linear(64, 2)),
    )
    loss = nn.CrossEntropyLoss(label_smoothing=0.05)
    optimiser = torch.optim.AdamW(head.parameters(), 3e-4, weight_decay=1e-4)
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimiser, factor=0.5, patience=1)
    train = FaceDataset(names["train"], [*AUGMENTED, T.ColorJitter(0.1, 0.1, 0.1)])

    @torch.no_grad()
    def evaluate_split(split):
        head.eval()
        batches = DataLoader(FaceDataset(names[split], [T.Resize((224, 224))]), 32)
        logits, labels = map(
            torch.cat, zip(*((head(backbone(x)), y) for x, y in batches), strict=True)
        )
        return loss(logits, labels).item(), (logits.argmax(1) == labels).float().mean().item()

    best = float("inf"), 0, None
    for epoch in range(10):
        head.train()
        for images, labels in DataLoader(train, 32, shuffle=True):
            optimiser.zero_grad()
            loss(head(backbone(images)), labels).backward()
            optimiser.step()
        scheduler.step(validation_loss := evaluate_split("valid")[0])
        if validation_loss < best[0]:
            best = validation_loss, epoch, copy.deepcopy(head.state_dict())
        if epoch - best[1] == 3:
            break
    head.load_state_dict(best[2])
    seconds = time.perf_counter() - start
    return evaluate_split("test")[1], seconds


rows = []
for seed in range(5):
    with tempfile.TemporaryDirectory() as work_directory:
        os.environ.update(GENGAP_CACHE=work_directory, GENGAP_DB=f"{work_directory}/results.duckdb")
        text = (
            study.BUILT_IN_STUDIES["faces"]
            .read_text()
            .replace("split_seed = 0", f"split_seed = {seed}")
        )
        file = Path(work_directory, "faces.toml")
        text = text.replace(
            '"tracer"', '"tracer", { name = "ten views", method = "resnet18", views = 10 }'
        )
        file.write_text(text.replace('["clean", "jpeg:75"]', '["clean"]'))
        start = time.perf_counter()
        pipeline.audit(file)  # reads the files, which the original does inside its epochs
        read_seconds = time.perf_counter() - start
        metrics = pipeline.run(file).merge(pipeline.stored_models()[["model", "train_seconds"]])
        headline = metrics[metrics["condition"] == pipeline.stored_studies()["headline"].item()]
        rows += [
            (seed, row.detector, row.accuracy, row.train_seconds + read_seconds)
            for row in headline.itertuples()
        ]
        names = pipeline.query("FROM images").groupby("split")["image"].agg(set).to_dict()
    all_names = {path.relative_to(FACES).as_posix() for path in FACES.glob("*/*")}
    names["train"] = all_names - names["valid"] - names["test"]
    if seed < (int(sys.argv[1]) if len(sys.argv) > 1 else 5):
        rows.append((seed, "plain loop", *run_original_recipe(names)))
    print([row for row in rows if row[0] == seed], flush=True)
table = pd.DataFrame(rows, columns=["split", "detector", "accuracy", "seconds"])
print(table.groupby("detector")[["accuracy", "seconds"]].agg(["mean", "min", "max"]).round(4))
