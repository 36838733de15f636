"""Built-in detectors with reproducible initial weights, for 32-pixel images."""

from pathlib import Path

from gengap.pipeline.detectors import DETECTORS, get_method
from gengap.pipeline.detectors.base import use_seed


def get_option_fields(method_name):
    return DETECTORS[method_name].options_type.model_fields


def build_detector(method_name, **options):
    defaults = {"size": 32}
    if "classes" in get_option_fields(method_name):
        defaults["classes"] = ["photos", "blocks"]
    method = get_method(method_name)
    with use_seed(0):
        return method.build_scorer(method.restore_options(defaults | options, Path()), Path())
