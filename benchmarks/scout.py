"""`released:scout` on the test images of `wild`, none of which it was trained on.

sources      from the database's `wild`: each kind and real source left out, and the calibration
edits        six everyday edits, implemented separately from scout's augmentations
autoencoder  photos against their own round trips through the SDXL autoencoder (needs diffusers)
speed        against a plain loop with a ViT-S/16 at 384 pixels, on the same files
Usage: python benchmarks/scout.py [PART...]
"""

import sys
import time

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps
from torchvision import transforms as T

from gengap import pipeline
from gengap.pipeline.common import paths
from gengap.pipeline.engine import models
from gengap.pipeline.images import conditions, decode
from gengap.pipeline.readers import wild
from gengap.pipeline.stats import metrics

CONDITIONS = ("clean", "web")
NON_PHOTO_SOURCES = (
    *("bobross", "covers", "dixit", "impressionists", "louvre", "memes", "paintings", "splash"),
    *("storybooks", "styles", "wallpapers"),
)
EDITED_PHOTO_COUNT, EDITED_FAKE_COUNT, ROUND_TRIP_COUNT, TIMED_COUNT = 100, 40, 30, 60
SCORES_SQL = """
    SELECT trained_on, kind, is_real, condition, logit
    FROM scores JOIN models USING (study, model) JOIN sources USING (study, source)
    WHERE (study, detector, split) = ('wild', 'scout', 'test')"""


def sharpen_and_grade(image):
    image = ImageEnhance.Sharpness(image).enhance(3)
    red, green, blue = ImageEnhance.Color(ImageOps.autocontrast(image, 2)).enhance(1.4).split()
    return Image.merge("RGB", [red.point(lambda x: 1.08 * x), green, blue.point(lambda x: 0.9 * x)])


def embed_in_screenshot(image):
    """A browser window, with a menu on the left and a caption below the image."""
    page = Image.new("RGB", (1280, 800), "white")
    draw = ImageDraw.Draw(page)
    draw.rectangle((0, 0, 1280, 70), "#dee1e6")
    draw.rounded_rectangle((120, 20, 1100, 52), 16, "white")
    draw.text((140, 26), "example.org/photos", "black", font_size=16)
    for row, word in enumerate(("Home", "Search", "Messages", "Albums", "Settings")):
        draw.text((170, 130 + 50 * row), word, "#333333", font_size=22)
    inner = ImageOps.contain(image, (640, 560))
    page.paste(inner, (340, 120))
    draw.text((340, 135 + inner.height), "Taken last summer.\n12 comments", "black", font_size=18)
    return page


EDITS = {
    "unedited": lambda image: image,
    "denoised": lambda image: image.filter(ImageFilter.MedianFilter(5)),
    "enlarged": lambda image: ImageOps.scale(image.reduce(2), 4, Image.Resampling.LANCZOS),
    "sharpened and graded": sharpen_and_grade,
    "thumbnailed": lambda image: ImageOps.contain(image, (200, 200)),
    "letterboxed": lambda image: ImageOps.pad(image, (768, 768), color="black"),
    "in a screenshot": embed_in_screenshot,
}


def list_files():
    manifest = wild.fetch_manifest(paths.get_data_directory())
    files = pd.read_csv(wild.FILE_LIST_PATH)
    files = files[files["path"].isin(pd.read_csv(manifest)["path"])]
    return files.assign(
        file=[str(manifest.parent / path) for path in files["path"]],
        is_fake=files["label"] == "fake",
    )


def sample_files(files, count):
    return files.sample(count, random_state=0)


def select_photos(files):
    return files[~files["is_fake"] & ~files["source"].isin(NON_PHOTO_SOURCES)]


def compute_logit(scout, pixels):
    return scout.score_batch(pixels[None])[0]


def compute_metrics(scores):
    """Under each condition: AUC, TPR and FPR."""
    values = {}
    for condition in CONDITIONS:
        subset = scores[scores["condition"] == condition]
        real, fake = (subset["logit"][subset["is_real"] == x].to_numpy() for x in (True, False))
        values[condition, "reals"], values[condition, "fakes"] = len(real), len(fake)
        values[condition, "auc"] = metrics.compute_auc(real, fake)
        values[condition, "tpr"], values[condition, "fpr"] = np.mean(fake >= 0), np.mean(real >= 0)
    return values


def print_table(rows):
    table = pd.DataFrame.from_dict(rows, orient="index", dtype=float)
    if len(table) > 1:
        table.loc["mean"] = table.mean()
    print(table.round(3).to_string(), end="\n\n")


def print_calibration(scores):
    subset = scores[scores["condition"] == "clean"]
    real, fake = (subset["logit"][subset["is_real"] == x].to_numpy() for x in (True, False))
    for odds in (1, 4, 9):  # repeating each class's scores sets the class ratio
        mixed = np.tile(real, odds * len(fake)), np.tile(fake, len(real))
        ece = metrics.compute_calibration_metrics(*mixed)["ece"]
        print(f"ECE with 1 fake to {odds} real: {ece:.3f}")


def measure_sources(*_):
    scores = pipeline.query(SCORES_SQL)
    left_out = scores[scores["trained_on"] == "all-but-" + scores["kind"]]
    for is_real in (False, True):
        against, rows = scores[scores["is_real"] != is_real], {}
        for kind, subset in left_out[left_out["is_real"] == is_real].groupby("kind"):
            others = against[against["trained_on"] == f"all-but-{kind}"]
            rows[kind] = compute_metrics(pd.concat([subset, others]))
        print_table(rows)
    released = scores[scores["trained_on"] == "all"]
    for name, subset in (("all left out", left_out), ("released", released)):
        print_table({name: compute_metrics(subset)})
        print_calibration(subset)


def measure_edits(scout, files):
    """Each image is first shrunk to 768 pixels, and saved as JPEG 85 after its edit."""
    rows = []
    samples = (
        sample_files(select_photos(files), EDITED_PHOTO_COUNT),
        sample_files(files[files["is_fake"]], EDITED_FAKE_COUNT),
    )
    for file in pd.concat(samples).itertuples():
        image = Image.fromarray(conditions.shrink_to_fit(decode.read_image(file.file).pixels, 768))
        for name, edit in EDITS.items():
            flagged = (
                compute_logit(scout, conditions.compress_jpeg(np.asarray(edit(image)), 85)) >= 0
            )
            rows.append({"edit": name, "label": file.label, "flagged": flagged})
    print(pd.DataFrame(rows).pivot_table("flagged", "edit", "label", sort=False).round(3))


def measure_autoencoder(scout, files):
    from diffusers import AutoencoderKL

    network, pairs = AutoencoderKL.from_pretrained("stabilityai/sdxl-vae").eval(), []
    for file in sample_files(select_photos(files), ROUND_TRIP_COUNT)["file"]:
        photo = ImageOps.fit(Image.fromarray(decode.read_image(file).pixels), (224, 224))
        values = (T.ToTensor()(photo)[None] * 2 - 1).contiguous(memory_format=torch.channels_last)
        decoded = ((network(values).sample[0] + 1) * 127.5).round().clamp(0, 255).byte()
        pairs.append((np.asarray(photo), decoded.permute(1, 2, 0).contiguous().numpy()))
    for condition in CONDITIONS:
        real, fake = np.array(
            [
                [compute_logit(scout, conditions.apply_to_pixels(x, condition)) for x in pair]
                for pair in pairs
            ]
        ).T
        print(
            f"{condition}: AUC {metrics.compute_auc(real, fake):.3f}; "
            "the round trip scores higher in "
            f"{(fake > real).sum()} of {len(pairs)} pairs; flagged: {(real >= 0).sum()} photos, "
            f"{(fake >= 0).sum()} round trips"
        )


def measure_speed(_, files):
    """Neither network's loading is timed. The plain loop's weights are random."""
    image_paths = sample_files(files, TIMED_COUNT)["file"].tolist()
    network = timm.create_model("vit_small_patch16_384", num_classes=1).eval()
    steps = T.Compose([T.Resize(440), T.CenterCrop(384), T.ToTensor(), T.Normalize(0.45, 0.225)])
    implementations = {
        "plain loop": lambda: [
            network(steps(Image.open(p).convert("RGB"))[None]) for p in image_paths
        ],
        "gengap score": lambda: pipeline.score(image_paths),
    }
    for name, run in implementations.items():
        start, cpu_start = time.perf_counter(), time.process_time()
        run()
        print(
            f"{name}: {len(image_paths) / (time.perf_counter() - start):.2f} images a second, "
            f"{len(image_paths) / (time.process_time() - cpu_start):.2f} a CPU second"
        )


PARTS = {
    "sources": measure_sources,
    "edits": measure_edits,
    "autoencoder": measure_autoencoder,
    "speed": measure_speed,
}

if __name__ == "__main__":
    torch.set_grad_enabled(False)
    released, test = (
        models.load_model("released:scout").detector,
        list_files().query("split == 'test'"),
    )
    for part in sys.argv[1:] or PARTS:
        print(f"\n{part}", flush=True)
        PARTS[part](released, test)
