"""What `run` and `evaluate` store, how results merge, and which images training may use."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gengap import pipeline
from gengap.pipeline import GengapError
from gengap.pipeline.common.errors import JobError, StudyConflictError
from gengap.pipeline.detectors.base import Detector
from gengap.pipeline.detectors.small_cnn import SmallCNN
from gengap.pipeline.detectors.spectral import Spectral
from gengap.pipeline.generators.base import Generator
from gengap.pipeline.runtime import workers
from tests.helpers.factories import (
    SMALL_STUDY_TOML,
    load_patches,
    make_mosaic,
    pixelate,
    save_image,
    write_images,
    write_real_and_fake,
)

PUBLIC_COLUMNS = {
    "scores": "study model source split image condition logit",
    "metrics": "study model detector trained_on seed tested_on seen condition n_real n_fake auc "
    "auc_low auc_high ap accuracy balanced_accuracy f1 tpr fpr tpr_at_1pct_fpr eer log_loss ece",
    "flag_rates": "study model detector trained_on seed source condition n flagged rate",
    "confusion_matrices": "study model tested_on condition truth predicted count",
    "roc_points": "study model tested_on condition threshold fpr tpr",
    "spectra": "study source condition ring frequency mean std",
    "training_curves": "study model epoch split loss accuracy f1 auc learning_rate",
}


def write_study_variant(stored, old="", new=""):
    text = SMALL_STUDY_TOML.replace('"photos"', repr(str(stored / "photos")))
    Path("small.toml").write_text(text.replace(old, new))
    return "small.toml"


def query_scores():
    return pipeline.query("FROM scores ORDER BY ALL")


@pytest.mark.parametrize("table", PUBLIC_COLUMNS)
def test_public_table_has_documented_columns(stored, table):
    rows = pipeline.query(f"SELECT {', '.join(PUBLIC_COLUMNS[table].split())} FROM {table}")
    assert len(rows) and rows.drop(columns="learning_rate", errors="ignore").notna().all(axis=None)


def test_seeds_differ_and_scores_come_from_best_epoch(stored):
    scores = query_scores().query("split == 'valid' and source != 'transposed'")
    first, second = (scores[scores["model"] == f"small/small-cnn/nearest/{s}"] for s in (0, 1))
    assert not np.allclose(first["logit"], second["logit"])
    loss = np.logaddexp(0, first["logit"] * np.where(first["label"] == "fake", -1, 1)).mean()
    curve = pipeline.query(
        "FROM training_curves WHERE model = $m AND split = 'valid'", m=first["model"].iloc[0]
    )
    assert (
        curve.query("kept")["loss"].item() == curve["loss"].min() == pytest.approx(loss, abs=1e-5)
    )


def test_identical_run_skips_fitting_and_scoring(stored, monkeypatch):
    before = query_scores()
    for detector_class, method in (
        (Spectral, "fit"),
        (SmallCNN, "fit"),
        (Detector, "score_images"),
    ):
        monkeypatch.setattr(detector_class, method, lambda *_: 1 / 0)
    pipeline.run(stored / "small.toml")
    pd.testing.assert_frame_equal(query_scores(), before)
    assert len(pipeline.query("FROM provenance")) == 1


def test_scores_are_independent_of_cache_and_other_jobs(stored, tmp_path, monkeypatch):
    before = query_scores().query("model == 'small/small-cnn/nearest/0'")["logit"]
    monkeypatch.setenv("GENGAP_CACHE", str(tmp_path / "cache"))
    pipeline.run(stored / "small.toml", detectors=["small-cnn"], seeds=1, replace=True)
    after = query_scores().query("model == 'small/small-cnn/nearest'")["logit"]
    assert np.array_equal(before, after)


def test_new_conditions_sources_and_seeds_merge(stored):
    before = query_scores()
    file = write_study_variant(stored, "jpeg:75", "blur:1")
    with open(file, "a") as text:
        text.write('[sources.bilinear]\ngenerator = "bilinear"')
    metrics = pipeline.run(file, detectors=["spectral"], seeds=3)
    assert len(before.merge(query_scores())) == len(before)
    assert set(metrics["condition"]) == {"clean", "jpeg:75", "blur:1"}
    assert metrics.groupby("detector")["model"].nunique().to_dict() == {
        "small-cnn": 4,
        "spectral": 9,
    }


def test_partly_recomputed_model_reuses_stored_weights(stored, tmp_path, monkeypatch):
    monkeypatch.setenv("GENGAP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(SmallCNN, "fit", lambda *_: 1 / 0)
    metrics = pipeline.run(
        write_study_variant(stored, "jpeg:75", "jpeg:40"), detectors=["small-cnn"]
    )
    assert len(metrics.query("detector == 'small-cnn'")) == 4 * 2 * 3


@pytest.mark.parametrize(
    ("old", "new"), [("epochs = 3", "epochs = 2"), ("seeds = 2", "limit = 20")]
)
def test_changed_settings_conflict_with_stored_study(stored, db, old, new):
    before = db.read_bytes()
    with pytest.raises(StudyConflictError, match=r"--name.*--replace"):
        pipeline.run(write_study_variant(stored, old, new))
    assert db.read_bytes() == before
    pipeline.run("small.toml", replace=True, detectors=["spectral"])
    assert set(pipeline.stored_models()["detector"]) == {"spectral"}


def test_added_file_conflicts_with_stored_study():
    pipeline.run(write_real_and_fake("set"), detectors=["spectral"])
    write_images("set/real", 1, start=500)
    with pytest.raises(StudyConflictError, match=r"other images.*real"):
        pipeline.run("set", detectors=["spectral"])


def test_weights_are_independent_of_test_images_and_unseen_sources():
    def fit_weights(name, shift):
        for index, directory in enumerate(
            ["a/train/real", "a/train/fake", "a/valid/real", "a/valid/fake"]
        ):
            write_images(f"{name}/{directory}", 20, start=20 * index)
        for index, directory in enumerate(
            ["a/test/real", "a/test/fake", "b/train/fake", "b/test/fake"]
        ):
            write_images(f"{name}/{directory}", 20, start=shift + 20 * index)
        pipeline.run(name, detectors=["spectral", "small-cnn"])
        sql = "FROM stored_weights JOIN models USING (model_key) WHERE study = $s"
        return pipeline.query(f"{sql} AND trained_on = 'a' ORDER BY model", s=name)[
            "weights"
        ].tolist()

    assert fit_weights("one", 200) == fit_weights("two", 400)


def test_diverged_model_is_reported_and_others_are_stored(stored):
    with pytest.raises(JobError, match=r"small-cnn trained on nearest.*NaN"):
        pipeline.run(
            write_study_variant(stored, "epochs = 3", "learning_rate = 1e30"), name="x", seeds=1
        )
    assert set(pipeline.stored_models("x")["detector"]) == {"spectral"}


def test_run_succeeds_without_fork(monkeypatch):
    monkeypatch.setattr(workers, "can_fork", lambda: False)
    assert (
        pipeline.run(write_real_and_fake("set", 30), detectors=["spectral", "small-cnn"])["auc"]
        .notna()
        .all()
    )


@pytest.mark.parametrize("framing", ["crop", "resize"])
def test_single_batch_and_stored_scores_are_equal(framing):
    rng = np.random.default_rng(0)
    for index in range(80):
        photo = make_mosaic(9 * index, 3, 3)[: rng.integers(41, 96), : rng.integers(41, 96)]
        save_image(f"set/{('real', 'fake')[index % 2]}/{index}.png", photo)
    save_image("set/tiny/real/tiny.png", load_patches()[2000][:5, :9])
    Path("s.toml").write_text(
        f'framing = "{framing}"\ndetectors = ["spectral", {{name = "small-cnn", epochs = 2}}]\n'
        '[sources.real]\npath = "set/real"\nreal = true\n[sources.fake]\npath = "set/fake"\n'
        '[sources.tiny]\npath = "set/tiny/real"\nreal = true\ntest_only = true'
    )
    pipeline.run("s.toml")
    for model, stored in query_scores().groupby("model"):
        batch = pipeline.score("set", model=model)
        by_name = batch.set_index(batch["path"].map(lambda path: Path(path).name))["logit"]
        assert by_name[stored["image"]].to_numpy() == pytest.approx(stored["logit"], abs=1e-4)
        single_logit = pipeline.score("set/fake/7.png", model=model)["logit"].item()
        assert single_logit == pytest.approx(by_name["7.png"], abs=1e-4)
        assert stored.query("source == 'tiny'")["padded"].item() == (framing == "crop")


def test_evaluate_adds_a_generator_and_a_camera_without_training(stored, monkeypatch):
    for detector_class in (Spectral, SmallCNN):
        monkeypatch.setattr(detector_class, "fit", lambda *_: 1 / 0)
    write_images("newgen", 30, start=500, alter=pixelate)
    new = pipeline.evaluate("newgen", study="small").query("tested_on == 'newgen'")
    assert len(new) == 8 * 2 and not new["seen"].any()
    assert (
        new.query("model == 'small/spectral/nearest/0' and condition == 'clean'")["auc"].item()
        > 0.9
    )
    write_images("phone", 20, start=600)
    shutil.copytree(stored / "photos", "phone/old")
    pipeline.evaluate("phone", study="small", real=True, name="cam")
    rates = pipeline.query("SELECT DISTINCT source, n FROM flag_rates WHERE source LIKE 'cam%'")
    assert sorted(rates["n"]) == [20, 60]  # the 340 photos used for fitting are excluded


def test_evaluate_matches_generator_with_different_file_format(stored, monkeypatch):
    write_images("jpegs", 30, start=500, suffix=".jpg")
    with monkeypatch.context() as patch:
        # `evaluate` reloads the real images, but must not regenerate their fakes.
        patch.delattr(Generator, "generate_images")
        metrics = pipeline.evaluate("jpegs", study="small")
    sources = pipeline.query("FROM sources").set_index("source")
    assert list(sources["against"]["jpegs"]) == ["photos for jpegs"]
    assert sources["matching"].dropna().to_dict() == {"photos for jpegs": "matched"}
    auc = metrics.query("tested_on == 'nearest'").set_index("condition")["auc"]
    assert auc["matched"].tolist() == auc["clean"].tolist()
    assert "photos for jpegs" in set(pipeline.dump("small", "out")["source"])


def test_evaluate_needs_no_training_images_but_dump_does():
    pipeline.run(write_real_and_fake("set"), detectors=["spectral"])
    save_image("set/real/0.png", load_patches()[900])
    with pytest.raises(GengapError, match="have changed"):
        pipeline.dump("set", "out")
    shutil.rmtree("set")
    write_images("other/1_fake", 10, start=500)
    assert "other" in set(pipeline.evaluate("other/1_fake", study="set")["tested_on"])
