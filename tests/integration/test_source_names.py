"""Results depend on neither the names of sources, the cache, nor gengap's source text."""

from pathlib import Path

import pandas as pd
import pytest

from gengap import pipeline
from gengap.pipeline.common import cache
from gengap.pipeline.common.errors import StudyConflictError
from tests.helpers.factories import pixelate, write_images, write_real_and_fake

DETECTORS = ["spectral", {"name": "small-cnn", "epochs": 2, "jpeg": 0.5}]


def write_sources():
    """Two real and two fake sources whose file names overlap and contain a source's name."""
    write_images("set/real/camera", 24, suffix=".jpg", stem="camera_", quality=90)
    write_images("set/real/phone", 20, start=100, suffix=".jpg", stem="IMG_", quality=70)
    for name, start, count in (("flux", 200, 24), ("sdxl", 300, 30)):
        files = write_images(f"set/fake/{name}", count, start=start, alter=pixelate)
        for index, file in enumerate(files):
            file.rename(file.with_stem(f"{name}_{index + 14}"))


def run_and_query_scores(db):
    sources = {
        path.name: {"path": path, "real": path.parent.name == "real"}
        for path in sorted(Path("set").glob("*/*"))
    }
    study = {"sources": sources, "train_on": "all", "conditions": "noise:3", "explain": 0}
    pipeline.run(study, detectors=DETECTORS, db=db)
    return pipeline.query(
        """SELECT split_part(model, '/', 2) AS detector, split, condition,
                  parse_filename(image) AS file, logit FROM scores ORDER BY ALL""",
        db=db,
    )


def test_scores_are_independent_of_source_names_cache_and_source_text(tmp_path, monkeypatch):
    write_sources()
    expected = run_and_query_scores("original.duckdb")
    # Both renames reverse the alphabetical order.
    Path("set/real/camera").rename("set/real/webcam")
    Path("set/fake/sdxl").rename("set/fake/dalle")
    monkeypatch.setenv("GENGAP_CACHE", str(tmp_path / "empty-cache"))
    hash_source = cache.hash_module_source
    monkeypatch.setattr(cache, "hash_module_source", lambda *args: hash_source(*args)[::-1])
    assert set(expected["condition"]) == {"clean", "matched", "noise:3"}
    pd.testing.assert_frame_equal(
        run_and_query_scores("renamed.duckdb"), expected, check_exact=True
    )


@pytest.mark.parametrize("added_count", [0, 3])
def test_renamed_generator_is_not_stored_twice(added_count):
    write_sources()
    options = {"detectors": "spectral", "conditions": "clean", "train_on": "all", "match": False}
    pipeline.run("set", **options)
    Path("set/fake/sdxl").rename("set/fake/dalle")
    write_images("set/fake/dalle", added_count, start=400, alter=pixelate, stem="sdxl_")
    with pytest.raises(StudyConflictError, match=r"'dalle'.*'sdxl'.*--replace"):
        pipeline.run("set", **options)
    metrics = pipeline.run("set", replace=True, **options)
    assert set(metrics["tested_on"]) == {"dalle", "flux"}


def test_evaluate_rejects_stored_images_under_a_new_name():
    pipeline.run(write_real_and_fake("small", 10), detectors="spectral")
    write_images("sdxl", 10, start=500, alter=pixelate)
    pipeline.evaluate("sdxl", study="small")
    Path("sdxl").rename("dalle")
    with pytest.raises(StudyConflictError, match=r"'dalle'.*'sdxl'"):
        pipeline.evaluate("dalle", study="small")
