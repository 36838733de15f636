"""Validation of study files, and the training sets that they define."""

from pathlib import Path

import pytest

from gengap import pipeline
from gengap.pipeline import GengapError
from gengap.pipeline.common.errors import SettingsError
from tests.helpers.factories import SMALL_STUDY_TOML, write_images


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seeds =", "sedes =", "Did you mean 'seeds'"),
        ("real = true", "reel = true", r"sources\.photos.*Did you mean 'real'"),
        ('"spectral"', '"spectrall"', "Did you mean 'spectral'"),
        ("epochs", "epoch", "Did you mean 'epochs'"),
        ("epochs = 3", "epochs = 0", "epochs.*greater than or equal to 1"),
        ("jpeg:75", "jpg:75", "Did you mean 'jpeg'"),
        ('generator = "nearest"', 'generator = "neerest"', "Did you mean 'nearest'"),
        ('generator = "nearest"', 'generator = "nearest"\nfrom = "photo"', "Did you mean 'photos'"),
        ("seeds = 2", 'train_on = [["neares"]]', "Did you mean 'nearest'"),
        ("seeds = 2", 'train_on = "leave_one_out"', "Did you mean 'leave-one-out'"),
        ("seeds = 2", "seeds = 0", "from 1 to 1000"),
        ("real = true", 'real = "no"', "valid boolean"),
        ("real = true", "", "no real source"),
        ('"spectral",', '"small-cnn",', "Two detectors are named"),
        ('path = "photos"', 'path = "nowhere"', "nowhere does not exist"),
        ('path = "photos"', "", "exactly one of path"),
        ("seeds = 2", "seeds = ", "not valid TOML.*line 5"),
    ],
)
def test_invalid_study_raises_before_creating_database(db, old, new, message):
    write_images("photos", 8)
    Path("s.toml").write_text(SMALL_STUDY_TOML.replace(old, new))
    with pytest.raises(GengapError, match=message):
        pipeline.run("s.toml")
    assert not db.exists()


def test_train_on_expands_keywords_names_and_kinds():
    write_images("photos", 20)
    text = SMALL_STUDY_TOML.replace("seeds = 2", 'train_on = ["leave-one-out", "all", "nearest"]')
    text += 'kind = "k"\n[sources.bilinear]\ngenerator = "bilinear"\nkind = "k"\n'
    Path("s.toml").write_text("\ufeff" + text)
    metrics = pipeline.run("s.toml", detectors=["spectral"]).query("condition == 'clean'")
    assert metrics.query("seen").groupby("trained_on")["tested_on"].agg(sorted).to_dict() == {
        "bilinear+transposed": ["bilinear", "transposed"],
        "nearest": ["nearest"],
        "bilinear+nearest+transposed": ["bilinear", "nearest", "transposed"],
    }


def test_roles_apply_to_a_manifest_and_are_stored_with_the_study():
    files = write_images("images", 24)
    rows = (
        f"{file},{('real', 'fake')[index % 2]},{('train', 'valid', 'test')[index // 8]}"
        for index, file in enumerate(files)
    )
    Path("list.csv").write_text("\n".join(["path,label,stage", *rows]))
    pipeline.run("list.csv", detectors="spectral", conditions="clean", roles={"stage": "split"})
    test_images = pipeline.query("SELECT DISTINCT image FROM scores WHERE split = 'test'")["image"]
    assert {Path(image).name for image in test_images} == {file.name for file in files[16:]}
    assert len(pipeline.dump("list", "out")) == 8


def test_roles_option_with_a_study_file_raises():
    with pytest.raises(SettingsError, match=r"--role.*roles ="):
        pipeline.run("demo", roles={"stage": "split"})
