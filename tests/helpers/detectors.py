"""Unfitted detectors, made as a run makes them."""

from gengap.pipeline import detectors
from gengap.pipeline.engine.model_specs import ModelSpec


def validate_options(name, options_dict):
    return detectors.get_method(name).validate_options(options_dict)


def build_unfitted_detector(name, options, directory):
    resolved = detectors.get_method(name).restore_options(options.model_dump(), directory)
    return ModelSpec(
        name, resolved.options, directory, resolved.external_digest, resolved.load_key
    ).build_untrained_detector()
