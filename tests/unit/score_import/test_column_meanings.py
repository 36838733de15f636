"""Columns that look like scores or slices, but mean something else."""

import pytest

from gengap.pipeline import GengapError
from tests.helpers.score_files import PROBABILITIES, compute_aucs, make_table, read_scores


@pytest.mark.parametrize("name", ["realness", "Authenticity score"])
def test_a_score_named_for_real_images_is_inverted(name):
    rows = read_scores(make_table(**{name: 1 - PROBABILITIES}))
    assert list(compute_aucs(rows).values()) == [0.75]


@pytest.mark.parametrize("name", ["loss", "latency", "inference_time", "Runtime (ms)"])
def test_a_measurement_beside_a_detector_is_not_another_detector(name):
    rows = read_scores(make_table(mynet=PROBABILITIES, **{name: [0.5, 1.5, 2.5, 0.1]}))
    assert set(rows["detector"]) == {"mynet"}


@pytest.mark.parametrize("name", ["is_train", "test"])
def test_a_flag_that_may_give_the_split_needs_a_role(name):
    table = make_table(probability=PROBABILITIES, **{name: [1, 0, 1, 0]})
    with pytest.raises(GengapError, match=f"--role {name}=slice"):
        read_scores(table)
    assert len(read_scores(table, roles={name: "slice"})) == 4
