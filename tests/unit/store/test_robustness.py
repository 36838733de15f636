"""Ordering conditions by severity."""

import pytest

from gengap.pipeline.store.robustness import group_conditions


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        (
            "clean jpeg:30 blur:2 jpeg:90 blur:0.5 blur:1+jpeg:5",
            ["clean jpeg:90 jpeg:30", "clean blur:0.5 blur:2", "clean blur:1+jpeg:5"],
        ),
        ("clean jpeg50 jpeg95 jpeg75", ["clean jpeg95 jpeg75 jpeg50"]),
        ("jpeg50 jpeg100 jpeg75", ["jpeg100 jpeg75 jpeg50"]),
        ("JPG_q50 original JPEG-90", ["original JPEG-90 JPG_q50"]),
        ("matched clean web", ["matched web", "matched clean"]),
        ("jpeg50 blur2", ["jpeg50 blur2"]),
        ("clean", []),
    ],
)
def test_conditions_run_from_mild_to_harsh(conditions, expected):
    assert [" ".join(names) for names in group_conditions(conditions.split()).values()] == expected
