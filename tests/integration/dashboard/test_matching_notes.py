"""What the dashboard says about matching."""

import pytest

from gengap import pipeline
from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.data import describe_matching
from gengap.dashboard.figures.registry import FigureRequest, build_output
from gengap.pipeline.store.results import Results
from tests.helpers.factories import (
    make_mosaic,
    pixelate,
    save_image,
)


@pytest.fixture
def mismatched_files():
    """Oblong JPEG real images against larger square PNG fakes."""
    for index in range(40):
        save_image(f"set/real/r{index}.jpg", make_mosaic(9 * index, 2, 3), quality=70 + index // 2)
        save_image(f"set/fake/f{index}.png", pixelate(make_mosaic(500 + 9 * index, 3, 3)))
    return "set"


def test_the_data_page_and_captions_report_matching(mismatched_files, db):
    detectors = ["spectral", {"name": "raw", "method": "spectral", "match": False}]
    pipeline.run(mismatched_files, detectors=detectors, conditions=["jpeg:60", "blur:1"])
    assert pipeline.stored_studies()["headline"].item() == "matched"
    with Results(db) as results:
        note = describe_matching(Context(results, "set"))
        for name in ("spectral", "raw"):
            choices = {"detector": name, "metric": "auc", "condition": "matched"}
            caption = build_output(
                results, FigureRequest(exhibit="matrix", study="set", choices=choices)
            ).caption
            assert ("Matching is turned off for raw:" in caption) == (name == "raw")
    auc = pipeline.query("FROM metrics WHERE (detector, condition) = ('spectral', 'matched')")[
        "auc"
    ]
    assert f"and {auc.item():.3f} on matched ones" in note
    assert "All results of raw are on unmatched images" in note
