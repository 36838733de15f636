"""The operating-point file."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gengap.pipeline import GengapError
from gengap.pipeline.config.operating_point import OperatingPoint
from gengap.pipeline.stats import thresholds
from gengap.pipeline.stats.samples import Sample

LOGITS = np.random.default_rng(0).normal(size=299).astype(np.float32)
FAKE_RATES = pd.DataFrame([{"source": "été", "rate": 2 / 3, "rate_low": 0.5, "rate_high": 0.8}])
THRESHOLD = thresholds.fit_threshold(Sample.from_logits(LOGITS), 0.01)
POINT = OperatingPoint.from_threshold("a/b/c", "0f", THRESHOLD, "photos", FAKE_RATES)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_round_trip_preserves_threshold_exactly(encoding):
    Path("p.json").write_text(POINT.to_json(), encoding)
    loaded = OperatingPoint.read("p.json")
    assert loaded == POINT and (LOGITS.astype(float) >= loaded.logit).sum() == 2
    assert (loaded.false_alarms.rate, loaded.caught["été"].rate) == (0.01, 0.6667)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not valid JSON"),
        ("[1]", "not an operating point"),
        (POINT.to_json().replace("point 1", "point 2"), "format"),
        (POINT.to_json().replace(repr(POINT.logit), "NaN"), "logit"),
        (POINT.to_json().replace('"logit"', '"logits"'), "Did you mean 'logit'"),
    ],
    ids=["empty", "other", "newer", "nan", "misspelt"],
)
def test_invalid_file_raises(text, message):
    Path("p.json").write_text(text, "utf-8")
    with pytest.raises(GengapError, match=message):
        OperatingPoint.read("p.json")


def test_point_without_target_or_real_images_round_trips():
    point = OperatingPoint.from_logit("a/b/c", "0f", 1.5, None, 0, "", FAKE_RATES)
    assert OperatingPoint.from_json(point.to_json().encode(), "p.json") == point
    assert "not measured" in point.describe_fpr()
