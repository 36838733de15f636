"""Multiclass models, and the directory layouts that define their classes."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix

from gengap import pipeline
from gengap.pipeline import GengapError
from gengap.pipeline.readers import listing
from tests.helpers.factories import load_patches, pixelate, save_image, write_images, write_tree

TINTS = {"red": (1, 0.3, 0.3), "green": (0.3, 1, 0.3), "blue": (0.3, 0.3, 1)}


def format_detector_line(epochs):
    return f'detectors = [{{ name = "convnet", epochs = {epochs}, batch_size = 16 }}]\n'


def apply_tint(tint, pixels):
    return ((pixels // 2 + 100) * TINTS[tint]).astype(np.uint8)


def test_class_directories_train_a_model_that_can_be_scored_explained_and_fooled():
    for index, tint in enumerate(TINTS):
        write_images(f"set/{tint}", 60, 60 * index, alter=partial(apply_tint, tint))
    Path("tints.toml").write_text(format_detector_line(6) + 'class_folders = "set"')
    assert pipeline.run("tints.toml").empty
    scores = pipeline.query("FROM class_scores WHERE split = 'test'")
    predictions = scores.loc[scores.groupby(["source", "image"])["logit"].idxmax()]
    matrix = pipeline.query("FROM confusion_matrices").pivot(
        index="truth", columns="predicted", values="count"
    )
    assert np.array_equal(matrix, confusion_matrix(predictions["source"], predictions["class"]))
    assert np.trace(matrix) >= 25 and matrix.shape == (3, 3)

    model = "tints/convnet/real"
    save_image("a.png", apply_tint("red", load_patches()[900]))
    assert pipeline.score("a.png", model=model)["class"].item() == "red"
    assert pipeline.explain("a.png", model=model, out="maps", target="blue")["file"].all()
    attack = pipeline.fool("a.png", model=model, to="green", out="b.png", confidence=0.6, pull=0)
    assert attack["fooled"].item()
    rescored = pipeline.score("b.png", model=model)
    assert (rescored["class"].item(), rescored["error"].item()) == ("green", "")
    with pytest.raises(GengapError, match="Unknown class 'fake'"):
        pipeline.fool("a.png", model=model, to="fake", out="b.png")


def test_attribution_model_also_scores_real_against_fake_and_new_sources():
    write_images("photos", 120)
    sources = '[sources.photos]\npath = "photos"\nreal = true\n' + "".join(
        f'[sources.{name}]\ngenerator = "{name}"\n' for name in ("nearest", "transposed")
    )
    Path("s.toml").write_text(f'{format_detector_line(6)}train_on = "all"\n{sources}')
    assert pipeline.run("s.toml").set_index("tested_on")["auc"]["transposed"] > 0.95
    write_images("new", 10, 300, alter=pixelate)
    pipeline.evaluate("new", study="s")
    assert pipeline.query("FROM confusion_matrices WHERE truth = 'new'")["count"].sum() == 10
    logits = pipeline.query(
        """SELECT any_value(s.logit) AS stored,
               ln(sum(exp(c.logit::DOUBLE)) FILTER (class != 'photos') / 2)
               - max(c.logit) FILTER (class = 'photos') AS derived
           FROM class_scores c JOIN scores s USING (source, position) GROUP BY source, position"""
    )
    assert logits["stored"].to_numpy() == pytest.approx(logits["derived"], abs=1e-3)


@pytest.mark.parametrize("separator", ["\t", ";", ",", " "])
def test_tiny_imagenet_layout_gives_class_names(separator):
    for name in (
        "train/n1/images/n1_0",
        "train/n2/images/n2_0",
        "val/images/val_0",
        "test/images/test_0",
    ):
        save_image(f"tiny/{name}.JPEG", load_patches()[0])
    Path("tiny/words.txt").write_text(f'n1{separator}lemon\r\n\r\n"n2"{separator}"cliff, drop"\r\n')
    Path("tiny/val/val_annotations.txt").write_text(separator.join(["val_0.JPEG", "n2", "0", "5"]))
    classes = [(item.scope, item.split) for item in listing.list_items(Path("tiny"))]
    assert classes == [("lemon", "train"), ("cliff", "train"), ("cliff", "valid")]
    save_image("tiny/val/images/val_1.JPEG", load_patches()[1])
    with pytest.raises(GengapError, match=r"no class for val/images/val_1\.JPEG"):
        listing.list_items(Path("tiny"))


@pytest.mark.parametrize("layout", ["{name}", "{split}/{name}", "{name}/{split}/more"])
def test_every_class_directory_keeps_its_name(layout):
    names = ["7", "8", "=1+1", "fake", "nature", "photo", "train"]
    directories = [
        layout.format(name=name, split=split) for name in names for split in ("train", "val")
    ]
    write_tree("set", directories, 12)
    save_image("set/teaser.png", load_patches()[999])
    Path("s.toml").write_text(format_detector_line(1) + 'explain = 0\nclass_folders = "set"')
    pipeline.run("s.toml")
    sources = pipeline.query("FROM sources ORDER BY source")
    assert sources["source"].tolist() == names
    assert (sources[["n_train", "n_valid", "n_test", "left_out"]].sum(axis=1) == 24).all()
    assert layout == "{name}" or (sources["n_test"] == 12).all()
