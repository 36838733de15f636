"""`fool` and `explain` replace their own earlier results, and no other file."""

from pathlib import Path

import pytest

from gengap import pipeline
from gengap.pipeline import GengapError
from tests.helpers.factories import load_patches, save_image
from tests.helpers.spectral_study import SPECTRAL_MODEL, copy_spectral_study

FOOL_OPTIONS = {"model": SPECTRAL_MODEL, "to": "fake", "steps": 1}


@pytest.fixture(autouse=True)
def _spectral_study(tmp_path_factory, db):
    copy_spectral_study(tmp_path_factory, db)


def test_fool_writes_nothing_if_an_output_path_is_taken():
    save_image("in/a.png", load_patches()[0]), save_image("in/b.jpg", load_patches()[1])
    user_bytes = save_image("out/b.png", load_patches()[2]).read_bytes()
    for images, out in (("in", "out"), ("in/a.png", "out/b.png"), (None, "out/b.png")):
        with pytest.raises(GengapError, match=r"b\.png would be overwritten"):
            pipeline.fool(images, out=out, **FOOL_OPTIONS)
    assert Path("out/b.png").read_bytes() == user_bytes and not Path("out/a.png").exists()


def test_fool_replaces_only_the_result_of_the_same_image():
    save_image("sdxl/1.png", load_patches()[0]), save_image("flux/1.png", load_patches()[1])
    pipeline.fool("sdxl", out="out", **FOOL_OPTIONS)
    pipeline.fool("sdxl", out="out", **FOOL_OPTIONS)
    with pytest.raises(GengapError, match="would be overwritten"):
        pipeline.fool("flux", out="out", **FOOL_OPTIONS)


@pytest.mark.parametrize("name", ["spectrum.png", "grad-cam.png"], ids=["written", "removed"])
def test_explain_keeps_a_user_file_with_the_name_of_a_map(name):
    user_bytes = save_image(f"maps/{name}", load_patches()[1]).read_bytes()
    with pytest.raises(GengapError, match="would be overwritten"):
        pipeline.explain(
            save_image("a.png", load_patches()[0]), model=FOOL_OPTIONS["model"], out="maps"
        )
    assert [file.read_bytes() for file in Path("maps").iterdir()] == [user_bytes]
