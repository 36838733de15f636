"""Writing a user's modules, and scoring one photo with a model that is loaded by name."""

import json
import os
import sys
from pathlib import Path

import pandas as pd

from gengap.pipeline.config.study import DetectorSettings
from gengap.pipeline.engine import model_specs, models
from tests.helpers.factories import make_mosaic

PHOTO = make_mosaic(0, 4, 5)[:101, :150].copy()


def write_source(path, text):
    """Write with a fixed mtime, so that Python's bytecode cache cannot detect an edit."""
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(text)
    os.utime(path, (1e9, 1e9))


def unload_modules(*names):
    for name in names:
        sys.modules.pop(name, None)


def compute_logit(model, photo=PHOTO):
    loaded = model if isinstance(model, models.Model) else models.load_model(model)
    return loaded.detector.score_batch(photo[None])[0]


def resolve_spec(method, directory=".", **options):
    settings = DetectorSettings(method=method, **options)
    return model_specs.resolve_spec(settings, {}, Path(directory).resolve())


def load_from_row(method, options, own_code="", trust=()):
    """Load a pretrained model from a row of the `models` table."""
    row = {"model": "s/d/unknown", "detector": "d", "trained_on": "unknown", "seed": 0}
    row |= {"method": method, "options": json.dumps(options), "own_code": own_code}
    return models.load_stored_model(None, pd.Series(row | {"treatment": None}), "cpu", trust)
