"""Several score files as detectors, seeds, sources or parts of one table."""

import pytest

from gengap.pipeline import GengapError
from tests.helpers.score_files import PROBABILITIES, compute_aucs, make_table, read_scores


def test_files_of_the_same_images_are_detectors():
    rows = read_scores(make_table(score=PROBABILITIES), make_table(score=[0.2, 0.3, 0.4, 0.5]))
    assert compute_aucs(rows) == {("a", "fake"): 0.75, ("b", "fake"): 1}


def test_shared_real_images_count_once():
    tables = [make_table(score=PROBABILITIES, source=["", "", name, name]) for name in ("x", "y")]
    assert read_scores(*tables)["source"].value_counts().to_dict() == {"real": 2, "x": 2, "y": 2}


def test_files_that_differ_only_on_fakes_of_the_same_name_are_rejected():
    with pytest.raises(GengapError, match="scored more than once"):
        read_scores(make_table(score=PROBABILITIES), make_table(score=[0.1, 0.8, 0.5, 0.6]))


@pytest.mark.parametrize(
    "pattern",
    ["{}_seed{}.csv", "{}-Seed-{}.csv", "runs/{}/seed_{}/scores.csv", "{}/seed{}.csv"],
)
def test_seeds_in_paths_are_seeds_of_each_detector(pattern):
    models = [(detector, seed) for detector in ("base", "ours") for seed in (0, 42)]
    tables = [make_table(score=PROBABILITIES**power) for power in range(1, 5)]
    rows = read_scores(*tables, names=[pattern.format(*model) for model in models])
    assert list(dict.fromkeys(zip(rows["detector"], rows["seed"], strict=True))) == models


def test_seed_files_keep_the_given_detector_name():
    tables = make_table(score=PROBABILITIES), make_table(score=PROBABILITIES**2)
    rows = read_scores(*tables, names=["seed1.csv", "seed2.csv"], detector="ours")
    assert set(zip(rows["detector"], rows["seed"], strict=True)) == {("ours", 1), ("ours", 2)}


@pytest.mark.parametrize(
    "patterns",
    [("/data/camera/{}", "/data/made/family/{name}/{}"), ("{}", "{name}_{}")],
    ids=["nested directories", "no directories"],
)
def test_files_that_share_their_reals_are_sources(patterns):
    tables = [
        make_table(
            path=[pattern.format(index, name=name) for pattern in patterns for index in (0, 1)],
            logit=[-2, -1, logit, logit],
        )
        for name, logit in (("gan", -3), ("flux", 3))
    ]
    rows = read_scores(*tables, names=["gan.csv", "flux.csv"])
    assert compute_aucs(rows) == {("study", "gan"): 0, ("study", "flux"): 1}


@pytest.mark.parametrize(
    ("fake_files", "expected"),
    [(["gan.csv", "flux.csv"], {"gan", "flux"}), (["out1.csv", "out2.csv"], {"fake"})],
)
def test_files_of_one_class_are_sources_unless_numbered(fake_files, expected):
    tables = [
        {"path": [path], "label": [label], "logit": [1.5]}
        for path, label in (("a", "real"), ("b", "fake"), ("c", "fake"))
    ]
    rows = read_scores(*tables, names=["photos.csv", *fake_files])
    assert set(rows["source"]) == {"real", *expected}
