"""`calibrate`, and `score --at`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gengap import pipeline
from gengap.pipeline import GengapError
from tests.helpers.factories import (
    load_patches,
    pixelate,
    save_image,
    write_images,
    write_real_and_fake,
)
from tests.helpers.spectral_study import SPECTRAL_MODEL as MODEL
from tests.helpers.spectral_study import copy_spectral_study


@pytest.fixture(scope="module")
def reals(tmp_path_factory):
    """A directory of 99 unlabelled real images that the model was not trained on."""
    directory = tmp_path_factory.mktemp("calibrate") / "mine"
    write_images(directory, 99, start=300)
    return directory


@pytest.fixture
def study_images(tmp_path_factory, db):
    return copy_spectral_study(tmp_path_factory, db)


@pytest.fixture
def score_file():
    """99 real images with the logits 1 to 99, and 10 fakes of which 7 score above them."""
    table = pd.DataFrame(
        {
            "path": [f"{index}.png" for index in range(109)],
            "label": ["real"] * 99 + ["fake"] * 10,
            "source": ["camera"] * 99 + ["sdxl"] * 10,
            "logit": [*np.arange(1.0, 100), *[200.5] * 7, *[-1.5] * 3],
        }
    )
    table.to_csv("scores.csv", index=False)
    return "scores.csv"


def test_point_has_the_target_fpr_and_reports_the_stored_tpr(study_images, reals):
    point = pipeline.calibrate(reals, model=MODEL, false_alarms=0.05, out="p.json")
    scores = pipeline.score(reals, at="p.json")
    # A new image outscores the fifth highest of 99 with a probability of 5 in 100.
    assert scores["flagged"].sum() == 4 and point.false_alarms.rate == 0.05
    assert point.false_alarms.low < 0.05 < point.false_alarms.high
    expected_tpr = pipeline.query(
        f"""SELECT avg((logit::DOUBLE >= {point.logit}::DOUBLE)::INT) FROM scores
            WHERE model = '{MODEL}' AND (source, split, condition) = ('fake', 'test', 'clean')"""
    ).iloc[0, 0]
    assert point.caught["fake"].rate == pytest.approx(expected_tpr, abs=1e-4)
    assert str(reals.parent) not in Path("p.json").read_text()


def test_fakes_in_the_input_get_a_tpr(study_images, reals):
    shutil.copytree(reals, "data/real")
    write_images("data/fake/blocks", 8, start=500, alter=pixelate)
    write_images("data/fake/subtle", 8, start=520)
    point = pipeline.calibrate("data", model=MODEL, false_alarms=0.05)
    assert point.photos == 99 and set(point.caught) == {"fake", "blocks", "subtle"}
    for name in ("blocks", "subtle"):
        flagged = pipeline.score(f"data/fake/{name}", at=point)["flagged"]
        assert point.caught[name].rate == flagged.mean()


@pytest.mark.parametrize("sibling", ["real", "camera"])
def test_unlabelled_source_beside_another_is_refused(study_images, sibling):
    write_images(f"mixed/{sibling}", 20, start=300)
    write_images("mixed/sdxl", 20, start=400)
    with pytest.raises(GengapError, match=r"real or fake: .*sdxl"):
        pipeline.calibrate("mixed", model=MODEL, false_alarms=0.1)


def test_too_few_images_are_refused_with_the_required_count(study_images, reals):
    with pytest.raises(GengapError, match=r"0\.1% needs at least 999 real images; there are 99\."):
        pipeline.calibrate(reals, model=MODEL, false_alarms=0.001, out="p.json")
    assert not Path("p.json").exists()


def test_duplicates_fakes_and_training_images_are_not_counted(study_images, reals):
    write_images("copies", 10, start=300)
    Path("copies/empty.png").touch()
    test_count = pipeline.query("SELECT n_test FROM sources WHERE is_real").iloc[0, 0]
    point = pipeline.calibrate([reals, "copies", study_images], model=MODEL, false_alarms=0.05)
    assert point.photos == 99 + test_count
    with pytest.raises(GengapError, match="holds fakes"):
        pipeline.calibrate(study_images / "fake", model=MODEL, false_alarms=0.05)


def test_near_duplicates_count_as_one_image(study_images, reals):
    from skimage import data

    for index, pixels in enumerate((data.astronaut(), data.coffee(), data.chelsea())):
        for quality in range(70, 90):
            save_image(f"copies/{index}-{quality}.jpg", pixels[:288:3, :288:3], quality=quality)
    with pytest.raises(GengapError, match=r"there are 60, .* count as 3\."):
        pipeline.calibrate("copies", model=MODEL, false_alarms=0.05)
    assert pipeline.calibrate([reals, "copies"], model=MODEL, false_alarms=0.01).photos == 102


def test_group_counts_as_one_image(study_images):
    files = write_images("in", 40, start=300)
    rows = [f"{file},real,scene{index // 4}" for index, file in enumerate(files)]
    Path("m.csv").write_text("\n".join(["path,label,group", *rows]))
    with pytest.raises(GengapError, match=r"19 real images; there are 40, .* count as 10\."):
        pipeline.calibrate("m.csv", model=MODEL, false_alarms=0.05)


def test_score_file_is_calibrated_without_a_database(score_file, db):
    point = pipeline.calibrate(score_file, false_alarms=0.05)
    assert 95 < point.logit < 95.001 and point.caught["sdxl"].rate == 0.7
    assert point.digest is None and not db.exists()


def test_score_file_of_real_images_alone_is_calibrated(score_file):
    pd.read_csv(score_file)[:99].to_csv(score_file, index=False)
    point = pipeline.calibrate(score_file, false_alarms=0.05)
    assert 95 < point.logit < 95.001 and not point.caught


def test_imported_model_is_calibrated_on_its_stored_scores(score_file, reals):
    pipeline.import_scores(score_file, name="s", detector="d")
    for inputs in ((), score_file):
        point = pipeline.calibrate(inputs, model="s/d/unknown", false_alarms=0.05)
        assert 95 < point.logit < 95.001 and point.caught["sdxl"].rate == 0.7
        assert point.model == "s/d/unknown"
    with pytest.raises(GengapError, match="imported as scores"):
        pipeline.calibrate(reals, model="s/d/unknown", false_alarms=0.05)


def test_point_refuses_another_model_and_never_imports_code(study_images, reals):
    pipeline.calibrate(reals, model=MODEL, false_alarms=0.05, out="p.json")
    with pytest.raises(GengapError, match="set for another model"):
        pipeline.score(load_patches()[0], model=lambda _: 0.5, at="p.json")
    with pytest.raises(GengapError, match="not both"):
        pipeline.score(load_patches()[0], at="p.json", threshold=0.5)
    pipeline.run(write_real_and_fake("set", 50), detectors=["spectral"], replace=True)
    with pytest.raises(GengapError, match="set for another model"):
        pipeline.score(load_patches()[0], at="p.json")
    Path("theirs.py").write_text("open('ran', 'w')")
    point = json.loads(Path("p.json").read_text()) | {"model": "theirs:Net"}
    Path("p.json").write_text(json.dumps(point))
    for trust in (["other:Net"], "not_theirs:Network"):
        with pytest.raises(GengapError, match="name it with --model"):
            pipeline.score(load_patches()[0], at="p.json", trust=trust)
    assert not Path("ran").exists()


def test_pretrained_model_needs_no_database(reals, db):
    Path("bright.py").write_text(
        "import torch\nclass Net(torch.nn.Module):\n    size = 32\n"
        "    def forward(self, x): return 8 * x.detach().mean((1, 2, 3)) - 4"
    )
    point = pipeline.calibrate(reals, model="bright:Net", false_alarms=0.1, out="p.json")
    assert pipeline.score(reals, model="bright:Net", at=point)["flagged"].sum() == 9
    assert not point.caught and not db.exists()
    save_image("a.png", load_patches()[0])
    with pytest.raises(GengapError, match="no gradient"):
        pipeline.explain("a.png", model="bright:Net", out="maps")
    with pytest.raises(GengapError, match="no gradient"):
        pipeline.fool("a.png", model="bright:Net", to="real", out="b.png")


def test_only_an_operating_point_is_overwritten(study_images, reals):
    Path("notes.json").write_text("{}")
    with pytest.raises(GengapError, match="would be overwritten"):
        pipeline.calibrate(reals, model=MODEL, false_alarms=0.05, out="notes.json")
    for target_fpr in (0.05, 0.1):
        pipeline.calibrate(reals, model=MODEL, false_alarms=target_fpr, out="p.json")
    assert json.loads(Path("p.json").read_text())["target"] == 0.1
