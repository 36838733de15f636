"""The audit finds shortcuts and leaks, and the headline result is free of them."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from gengap import pipeline
from gengap.cli.main import app
from tests.helpers.factories import (
    load_patches,
    make_mosaic,
    save_image,
    write_images,
    write_real_and_fake,
)


def count_problems(path):
    findings = pipeline.audit(path).query("severity == 'problem'")
    return dict(zip(findings["kind"], findings["count"], strict=True))


def test_png_fakes_against_jpeg_reals_are_reported_and_matched():
    """Both classes are the same kind of photo, so the correct AUC is 0.5."""
    rng = np.random.default_rng(0)
    for index, photo in enumerate(load_patches()):
        split = "train" if index < 1200 else "test"
        if index % 2:
            save_image(f"set/{split}/real/{index}.jpg", photo, quality=int(rng.integers(60, 91)))
        else:
            save_image(f"set/{split}/fake/{index}.png", photo)
    assert "format" in count_problems("set")
    study = {
        "sources": {"real": {"path": "set", "real": True}, "fake": {"path": "set"}},
        "detectors": ["spectral", "small-cnn", {"name": "tracer", "epochs": 12}],
        "conditions": ["clean"],
        "explain": 0,
    }
    auc = pipeline.run(study).set_index("condition")["auc"]
    assert pipeline.stored_studies()["headline"].tolist() == ["matched"]
    assert auc["matched"].between(0.45, 0.55).all()
    assert len(auc["clean"]) == 3
    sources = pipeline.query("SELECT source, coalesce(matching, '') FROM sources")
    assert sources.to_numpy().tolist() == [["real", ""], ["fake", "matched"]]

    unmatched = pipeline.run(study, detectors="spectral", match=False, name="raw")
    assert unmatched["auc"].item() > 0.6  # the shortcut is learnable from this many images


@pytest.mark.parametrize("fake_settings", [{"quality": 85}, {"quality": 75, "subsampling": 0}])
def test_two_kinds_of_jpeg_are_only_partly_matched(fake_settings):
    write_images("set/real", 40, suffix=".jpg", quality=75)
    write_images("set/fake", 40, start=40, suffix=".jpg", **fake_settings)
    assert list(count_problems("set")) == ["jpeg_quality"]
    pipeline.run("set", detectors=["spectral"], conditions="clean")
    assert set(pipeline.query("FROM sources")["matching"]) == {"partly matched"}


def test_size_shortcut_is_removed_by_cropping():
    write_images("set/real", 30)
    for index in range(30):
        save_image(f"set/fake/f{index}.png", make_mosaic(100 + 4 * index, 2, 2))
    assert list(count_problems("set")) == ["size"]
    pipeline.run("set", detectors=["spectral"], conditions="clean")
    assert pipeline.query("FROM sources")["matching_note"].tolist() == ["", "cropped to 32 x 32"]


def test_mixed_sizes_and_qualities_on_both_sides_are_no_shortcut():
    rng = np.random.default_rng(0)
    for index in range(200):
        photo = make_mosaic(4 * index, 2, 2)[: rng.integers(33, 64), : rng.integers(33, 64)]
        label = "real" if index % 2 else "fake"
        save_image(f"set/{label}/{index}.jpg", photo, quality=int(rng.integers(60, 96)))
    assert count_problems("set") == {}
    assert set(pipeline.run("set", detectors=["spectral"])["condition"]) == {"clean", "jpeg:75"}


def test_duplicates_of_test_images_are_counted_and_excluded_from_training():
    for split, start in (("train", 0), ("test", 100)):
        write_images(f"set/{split}/real", 30, start)
        write_images(f"set/{split}/fake", 30, start + 30)
    for index in (130, 131, 132):
        shutil.copy(f"set/test/fake/{index}.png", f"set/train/fake/copy{index}.png")
    save_image("set/test/real/large.png", make_mosaic(500, 2, 2))
    save_image("set/train/real/resaved.jpg", make_mosaic(500, 2, 2), quality=80)
    shutil.copy("set/train/real/0.png", "set/train/fake/mislabelled.png")
    assert count_problems("set") == {
        "duplicates_across_splits": 3,
        "near_duplicates_across_splits": 1,
        "duplicates_across_labels": 2,
    }
    pipeline.run("set", detectors=["spectral"], conditions="clean")
    counts = pipeline.query("SELECT left_out, n_train + n_valid, n_test FROM sources")
    assert counts.to_numpy().tolist() == [[1, 30, 31], [3, 31, 30]]


def test_training_images_that_share_a_group_with_held_out_images_are_excluded():
    splits = ["train"] * 12 + ["valid"] * 4 + ["test"] * 4
    groups = ["leaks to test"] * 2 + ["leaks to valid", *[""] * 9, "leaks to valid", *"abc"]
    groups += ["leaks to test", "", "d", "d"]
    rows = [
        (file.as_posix(), label, split, group)
        for label, start in (("real", 0), ("fake", 20))
        for file, split, group in zip(write_images(label, 20, start), splits, groups, strict=True)
    ]
    pd.DataFrame(rows, columns=["path", "label", "split", "group"]).to_csv("m.csv", index=False)
    assert count_problems("m.csv") == {"groups_across_splits": 4}
    pipeline.run("m.csv", detectors="spectral", conditions="clean")
    counts = pipeline.query("SELECT DISTINCT left_out, n_train, n_valid, n_test FROM sources")
    assert counts.to_numpy().tolist() == [[3, 9, 4, 4]]


def test_json_output_lists_imbalance_and_unreadable_files(db):
    root = write_real_and_fake("set", 10)
    write_images(root / "fake", 60, start=200)
    (root / "real" / "empty.jpg").touch()
    findings = json.loads(CliRunner().invoke(app, ["audit", str(root), "--json"]).stdout)[
        "findings"
    ]
    assert {f["kind"] for f in findings if f["severity"] == "problem"} == {
        "imbalance",
        "unreadable",
    }
    assert all(isinstance(f["count"], int) and f["message"] for f in findings)
    assert not db.exists()


def test_all_of_cifake_runs_and_its_leak_is_found(data_set):
    metrics = pipeline.run("cifake", detectors=["spectral"], data=data_set("cifake").parent)
    assert metrics[["n_real", "n_fake"]].drop_duplicates().to_numpy().tolist() == [[10_000, 10_000]]
    assert (
        pipeline.query("SELECT sum(n_train + n_valid + n_test + left_out) FROM sources").iloc[0, 0]
        == 120_000
    )
    audit = pipeline.query("FROM audit").set_index("kind")
    assert audit["count"]["duplicates_across_splits"] == 378
    assert set(audit["severity"][["format", "jpeg_quality", "size"]]) == {"info"}
