"""Importing training logs, and score files with several checkpoints."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

from gengap import pipeline
from gengap.cli.import_dump import app
from gengap.pipeline.common.errors import (
    AmbiguousInputError,
    GengapError,
    SettingsError,
    StudyConflictError,
    UnknownNameError,
)
from gengap.pipeline.store import database

IS_FAKE = np.arange(40) >= 20
LOG = pd.DataFrame({"train_loss": [0.6, 0.3], "val_acc": [0.5, 0.75]})


def make_scores(separation, **columns):
    logits = np.random.default_rng(0).normal(size=40) + separation * (IS_FAKE - 0.5)
    paths = [f"{'fake' if is_fake else 'real'}/{n}.png" for n, is_fake in enumerate(IS_FAKE)]
    return pd.DataFrame({"path": paths, "logit": logits, **columns})


def query_curves(predicate="true"):
    return pipeline.query(f"FROM training_curves WHERE {predicate} ORDER BY model, split, epoch")


def test_a_log_replaces_the_last_one_and_outlasts_importing_the_scores_again():
    pipeline.import_scores(make_scores(1), name="s", detector="ours")
    pipeline.import_scores(pd.concat([LOG, LOG]), into="s", curves_for="s/ours/unknown")
    Path("history.json").write_text(json.dumps(LOG.to_dict("list")))
    arguments = ["import", "history.json", "--into", "s", "--curves-for", "ours", "--json"]
    assert "training_curves" in CliRunner().invoke(app, arguments).stdout
    pipeline.import_scores(make_scores(1), name="s", detector="ours")
    assert query_curves("split = 'train'")["loss"].tolist() == [0.6, 0.3]
    assert query_curves("split = 'valid'")["accuracy"].tolist() == [0.5, 0.75]


def test_logs_find_their_seed_by_path_or_column():
    scores = pd.concat(make_scores(seed, seed=seed) for seed in (1, 2))
    pipeline.import_scores(scores, name="s", detector="ours")
    with pytest.raises(AmbiguousInputError, match="seed1"):
        pipeline.import_scores(LOG, into="s", curves_for="ours")
    with pytest.raises(StudyConflictError, match="seed 3"):
        pipeline.import_scores(LOG.assign(seed=3), into="s", curves_for="ours")
    (LOG / 2).to_csv("log_seed2.csv", index=False)
    rows = pipeline.import_scores(
        [LOG.assign(seed=1), "log_seed2.csv"], into="s", curves_for="ours"
    )
    assert rows.groupby("seed")["loss"].min().to_dict() == {1: 0.3, 2: 0.15}


def test_a_log_needs_one_model_that_gengap_did_not_train(db):
    scores = pd.concat(make_scores(1, trained_on=name) for name in "ab")
    pipeline.import_scores(scores, name="s", detector="ours")
    with database.open_for_writing(db) as connection:
        connection.execute(
            "UPDATE models SET method = 'npr', best_epoch = 1 WHERE trained_on = 'b'"
        )
    for options, error, cause in (
        ({"curves_for": "ours/a"}, SettingsError, "--into"),
        ({"into": "s", "curves_for": "ours/a", "scale": "logit"}, SettingsError, "--scale"),
        ({"into": "s", "curves_for": "our"}, UnknownNameError, "'ours'"),
        ({"into": "s", "curves_for": "ours"}, AmbiguousInputError, "ours/a, ours/b"),
        ({"into": "s", "curves_for": "ours/b"}, StudyConflictError, "gengap trained"),
    ):
        with pytest.raises(error, match=cause):
            pipeline.import_scores(LOG, **options)
    assert query_curves().empty


@pytest.mark.parametrize("is_one_file", [True, False])
def test_checkpoints_give_test_curves_and_the_last_is_the_model(is_one_file):
    checkpoints = {epoch: make_scores(s, epoch=epoch) for epoch, s in ((2, 0), (9, 3), (10, 1))}
    for epoch, scores in checkpoints.items():
        scores.to_csv(f"ours_epoch{epoch:02}.csv", index=False)
    files = pd.concat(checkpoints.values()) if is_one_file else sorted(Path().glob("ours_*.csv"))
    metrics = pipeline.import_scores(files, name="s", detector="ours")
    expected = [roc_auc_score(IS_FAKE, scores["logit"]) for scores in checkpoints.values()]
    assert metrics["auc"].tolist() == pytest.approx(expected[-1:])
    pipeline.import_scores(LOG.assign(test_auc=[None, 0.1]), into="s", curves_for="ours")
    curve = query_curves("split = 'test'")
    assert curve["auc"].tolist() == pytest.approx(expected)
    assert curve["epoch"][curve["kept"]].tolist() == [10]


def test_files_of_two_detectors_stay_apart_whatever_their_epochs():
    make_scores(1, epoch=10).to_csv("ours.csv", index=False)
    make_scores(2, epoch=20).to_csv("theirs.csv", index=False)
    metrics = pipeline.import_scores(["ours.csv", "theirs.csv"], name="s")
    assert metrics["detector"].tolist() == ["ours", "theirs"] and query_curves().empty


def test_an_epoch_that_describes_the_images_stays_a_slice():
    pipeline.import_scores(make_scores(1, epoch=np.arange(40) % 2), name="s")
    assert len(pipeline.compute_metrics("s", by=["epoch"])) == 2 and query_curves().empty


def test_checkpoints_must_score_the_same_images():
    scores = pd.concat([make_scores(1, epoch=1), make_scores(2, epoch=2)[1:]])
    with pytest.raises(GengapError, match="39 of 40 test images at epoch 2"):
        pipeline.import_scores(scores, name="s")
