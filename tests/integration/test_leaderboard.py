"""The leaderboard of pretrained detectors, and the built-in study `benchmark`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from gengap import pipeline
from gengap.pipeline import GengapError
from gengap.pipeline.config import study
from gengap.pipeline.detectors.pretrained.released import RELEASED_NAMES
from gengap.pipeline.readers import wild
from gengap.pipeline.store import leaderboard
from gengap.pipeline.store.results import Results
from tests.helpers.factories import pixelate, write_images


def score_smoothness(image):
    return 3 - np.abs(np.diff(np.asarray(image, float), axis=1)).mean()


def score_brightness(image):
    return np.asarray(image).mean() / 10 - 12


def build_study(**fake_keys):
    for index, name in enumerate(("near", "far", "fake")):
        write_images(Path(name), 12, 100 * index, alter=pixelate if name == "fake" else None)
    reals = {name: {"path": name, "real": True} for name in ("near", "far")}
    return {
        "match": False,
        "explain": 0,
        "sources": reals | {"fake": {"path": "fake", **fake_keys}},
    }


def test_added_detector_joins_the_ranking_and_marks_and_pairs_are_kept(db, capsys):
    settings = build_study(same_subjects="near")
    first = {"name": "bright", "method": score_brightness, "known_sources": ["far"]}
    pipeline.run(settings, name="board", detectors=[first])
    assert "Leaderboard" not in "".join(capsys.readouterr())
    pipeline.run(settings, name="board", detectors=[{"name": "smooth", "method": score_smoothness}])
    output = " ".join("".join(capsys.readouterr()).split())
    assert "TPR at 1% FPR" in output and "bright is known to have trained on: far." in output

    with Results(db) as results:
        ranking = leaderboard.build_leaderboard(results, "board", "clean").set_index("detector")
        paired = leaderboard.compute_same_subject_aucs(results, "board", "clean")
        scores = results.fetch("FROM scores JOIN models USING (model)")
    assert ranking["auc"].is_monotonic_decreasing and (ranking["images_per_second"] > 0).all()
    assert paired[["fake", "real"]].to_numpy().tolist() == [["fake", "near"]] * 2
    for detector, paired_auc in zip(paired["detector"], paired["auc"], strict=True):
        rows = scores[scores["detector"] == detector]
        near = rows[rows["source"] != "far"]
        assert paired_auc == pytest.approx(roc_auc_score(near["label"] == "fake", near["logit"]))
        assert ranking["auc"][detector] == pytest.approx(
            roc_auc_score(rows["label"] == "fake", rows["logit"])
        )


def test_unknown_source_names_are_rejected():
    with pytest.raises(GengapError, match="real source 'neer'"):
        pipeline.run(build_study(same_subjects="neer"), detectors="spectral")
    with pytest.raises(GengapError, match=r"known_sources.*'fak'"):
        pipeline.run(build_study(), detectors=[{"name": "spectral", "known_sources": ["fak"]}])


def test_benchmark_tests_every_released_detector_on_its_whole_list():
    settings = study.read_study(study.BUILT_IN_STUDIES["benchmark"], Path())
    files = pd.read_csv(wild.BENCHMARK_LIST_PATH)
    assert {detector.method for detector in settings.detectors} == set(RELEASED_NAMES)
    assert set(settings.sources) == set(files["source"])
    assert set(settings.real_names) == set(files["source"][files["label"] == "real"])
    assert all(source.test_only for source in settings.sources.values())
    assert files["blob"].nunique() == len(files) >= 1000


def test_benchmark_shares_no_file_or_repository_with_training_lists():
    files = pd.read_csv(wild.BENCHMARK_LIST_PATH)
    training_files = pd.read_csv(wild.FILE_LIST_PATH)
    for column in ("blob", "repo"):
        assert not set(files[column]) & set(training_files[column])
