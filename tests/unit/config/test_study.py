"""Study files."""

from pathlib import Path

import pytest

from gengap import pipeline
from gengap.pipeline import GengapError
from gengap.pipeline.config import study
from gengap.pipeline.engine.model_specs import resolve_specs


@pytest.mark.parametrize("name", study.BUILT_IN_STUDIES)
def test_copy_of_built_in_study_has_equal_settings(name):
    copy = pipeline.new("sub/mine", name)
    settings = study.read_study(copy, Path("data"))
    assert settings == study.read_study(study.BUILT_IN_STUDIES[name], Path("data"))
    if name != "benchmark":  # resolving its published detectors would download their weights
        assert list(resolve_specs(settings, Path())) == [d.name for d in settings.detectors]
    with pytest.raises(GengapError, match="exists already"):
        pipeline.new(copy, name)
