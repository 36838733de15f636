"""Studies of many generators against several real sources."""

import os
import shutil
from pathlib import Path

import pandas as pd
import pytest

from gengap import pipeline
from gengap.pipeline import GengapError
from gengap.pipeline.data import study_defaults
from tests.helpers.factories import (
    load_patches,
    pixelate,
    save_image,
    write_images,
    write_real_and_fake,
    write_tree,
)

REALS, FAKES = ("phone", "scans", "stock"), ("a", "b", "c", "d")


@pytest.fixture
def manifest():
    """`a` and `b` share their prompts. Every source numbers its files from 0."""
    rows = []
    for offset, source in enumerate(REALS + FAKES):
        for index in range(40):
            photo = load_patches()[40 * offset + index]
            save_image(f"set/{source}/{index}.png", photo if source in REALS else pixelate(photo))
            group = f"prompt {index // 2}" if source in "ab" and index < 20 else ""
            label = "real" if source in REALS else "fake"
            rows.append((f"{source}/{index}.png", label, source, group))
    pd.DataFrame(rows, columns=["path", "label", "source", "group"]).to_csv(
        "set/m.csv", index=False
    )
    return "set/m.csv"


def query_test_images(model, source):
    sql = """SELECT image, i."group" FROM scores s JOIN images i USING (study, source, image)
             WHERE model = $m AND source = $s AND condition = 'clean' AND s.split = 'test'"""
    return pipeline.query(sql, m=model, s=source)


def test_reals_are_pooled_and_each_has_its_own_fpr(manifest, capsys):
    metrics = pipeline.run(manifest, detectors="spectral", train_on="all", conditions="clean")
    assert set(metrics["n_real"]) == {3 * 6}
    assert list(pipeline.query("FROM models")["saw_reals"].item()) == list(REALS)
    assert set(pipeline.query("FROM flag_rates WHERE is_real")["source"]) == set(REALS)
    write_images("e", 5, start=900, alter=pixelate)
    capsys.readouterr()
    assert pipeline.evaluate("e", study="m").query("tested_on == 'e'")["n_real"].item() == 18
    assert "Balanced accuracy / AUC" in capsys.readouterr().err


def test_held_out_real_source_is_tested_on_all_its_images(manifest):
    pipeline.run(manifest, detectors="spectral", train_on="leave-one-real-out")
    training_reals = pipeline.query("FROM models").set_index("trained_on")["saw_reals"].map(list)
    assert training_reals.to_dict() == {
        f"all-but-{held_out}": [r for r in REALS if r != held_out] for held_out in REALS
    }
    assert [len(query_test_images("m/spectral/all-but-scans", real)) for real in REALS] == [
        6,
        40,
        6,
    ]


def test_unseen_generator_is_tested_on_images_outside_the_training_groups(manifest):
    pipeline.run(manifest, detectors="spectral")
    held_out = set(query_test_images("m/spectral/a", "a")["group"].dropna())
    unseen_images = query_test_images("m/spectral/a", "b")
    assert set(unseen_images["group"].dropna()) == held_out and len(unseen_images) == 20 + 2 * len(
        held_out
    )
    assert (
        len(query_test_images("m/spectral/a", "c")) == 40
        and len(query_test_images("m/spectral/c", "c")) == 6
    )
    score_count_sql = "SELECT count(*) FROM scores GROUP BY model, source, condition, position"
    assert pipeline.query(score_count_sql).max().item() == 1


def test_many_slow_generators_train_one_model(manifest, monkeypatch, capsys):
    monkeypatch.setattr(study_defaults, "_SLOW_TRAINING_IMAGE_COUNT", 50)
    assert set(pipeline.run(manifest, detectors="spectral")["trained_on"]) == {"a+b+c+d"}
    assert "--train-on each" in capsys.readouterr().err


def test_a_study_may_be_a_dict_and_a_detector_have_its_own_training_sets():
    write_tree("set", ["photos", "a", "b"], 20)
    study = {
        "detectors": ["spectral", {"name": "pooled", "method": "spectral", "train_on": "all"}],
        "sources": {
            n: {"path": Path("set", n), "real": n == "photos"} for n in ("photos", "a", "b")
        },
    }
    models = set(pipeline.run(study)["model"])
    assert models == {"study/spectral/a", "study/spectral/b", "study/pooled/a+b"}


def test_a_valid_split_that_repeats_test_is_drawn_from_train(capsys):
    write_tree("set", [f"{s}/{label}" for s in ("train", "test") for label in ("real", "fake")], 20)
    shutil.copytree("set/test", "set/val")
    pipeline.run("set", detectors="spectral")
    counts = pipeline.query("SELECT DISTINCT n_train, n_valid, n_test FROM sources")
    assert counts.to_numpy().tolist() == [[17, 3, 20]]
    assert "valid is drawn from train" in capsys.readouterr().err


def test_directory_with_a_built_in_name_is_ambiguous():
    write_real_and_fake("faces")
    with pytest.raises(GengapError, match=r"\./faces for yours, or built-in:faces"):
        pipeline.run("faces")
    assert len(pipeline.run("./faces", detectors="spectral"))


def test_directory_name_need_not_be_utf8():
    pipeline.run(write_real_and_fake(os.fsdecode(b"caf\xe9")), detectors="spectral")
    assert pipeline.stored_studies()["study"].item() == r"caf\xe9"


def test_other_images_never_merge_into_a_stored_study(stored, db):
    before = db.read_bytes()
    with pytest.raises(GengapError, match=r"other sources: photos.*--name"):
        pipeline.run(write_real_and_fake("my/small"), detectors="spectral")
    assert db.read_bytes() == before
