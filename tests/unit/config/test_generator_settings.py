"""The study keys of generators, and `train_on` names joined by a plus sign."""

import pytest

from gengap.pipeline import GengapError
from gengap.pipeline.common.validation import validate_settings
from gengap.pipeline.config.study import SourceSettings, Study


def build_study(*fake_names, **keys):
    sources = {name: {"generator": "nearest"} for name in fake_names}
    return validate_settings(Study, {"sources": sources, **keys}, "study")


def test_joined_names_become_one_training_set():
    detectors = [{"name": "dct", "train_on": "b + c"}]
    study = build_study("a", "b", "c", train_on=["each", "a+b"], detectors=detectors)
    assert study.train_on == ["each", ["a", "b"]]
    assert study.detectors[0].train_on == [["b", "c"]]


def test_a_source_name_with_a_plus_sign_is_not_split():
    assert build_study("a", "b", "a+b", train_on="a+b").train_on == ["a+b"]


def test_an_unknown_joined_name_is_reported():
    with pytest.raises(GengapError, match="Unknown fake source 'bilnear'"):
        build_study("nearest", "bilinear", train_on="nearest+bilnear")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"generator": "nearest", "kernel_size": 4}, "'kernel_size' requires.*transposed"),
        ({"generator": "nearest", "args": {"factor": 2}}, "'args' requires.*my_module"),
        ({"generator": "transposed", "kernel_size": 4, "padding": 2}, "padding = 2.*at most 1"),
        ({"generator": "transposed", "kernel_size": 1}, "kernel_size"),
    ],
)
def test_invalid_generator_keys_are_reported(keys, message):
    with pytest.raises(GengapError, match=message):
        validate_settings(SourceSettings, keys, "source")
