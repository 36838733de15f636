"""Scoring new images with a model at its threshold or at an operating point."""

from collections.abc import Collection
from typing import Any

import pandas as pd

from gengap.pipeline import detectors
from gengap.pipeline.common import console
from gengap.pipeline.common.errors import GengapError
from gengap.pipeline.common.paths import PathLike
from gengap.pipeline.config.operating_point import OperatingPoint
from gengap.pipeline.detectors import custom, model_names
from gengap.pipeline.engine import models
from gengap.pipeline.inference.batch_scorer import BatchScorer
from gengap.pipeline.inference.predictor import Predictor
from gengap.pipeline.readers import streams
from gengap.pipeline.readers.streams import ImageInputs
from gengap.pipeline.stats.probabilities import to_logit, to_probability


def score(
    paths: ImageInputs,
    *,
    model: Any = None,
    at: PathLike | OperatingPoint | None = None,
    threshold: float | None = None,
    trust: Collection[str] = (),
    device: str = "auto",
    db: PathLike | None = None,
) -> pd.DataFrame:
    """Score images with the preprocessing that the model was evaluated with.

    Args:
        paths: Image files, directories, manifests, archives, PIL images or RGB arrays: one, or
            an iterable of them.
        model: A stored model's id, a pretrained detector's name, a dict of its options, or a
            module or function. The default is the model of `at`, or else `released:scout`.
        at: An operating point from `calibrate`, or its file. It sets the threshold.
        threshold: The probability from which an image is flagged, in (0, 1). Without `at` and
            `threshold`, the model's own threshold applies.
        trust: The `MODULE:CLASS` names or model files that a stored model may load.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        db: The database file. The default is `$GENGAP_DB`, or `results.duckdb`.

    Returns:
        One row per image, with `path`, `logit`, `probability`, `flagged` and `error`. A multiclass
        model adds the most likely `class` and its `confidence`. An unreadable file has only an
        error. An image outside the model's training domain has a logit and an error.

    Raises:
        GengapError: If an input is not an image or holds none, `model` cannot be loaded, `at` was
            set for another model, or both `at` and `threshold` are given.
    """
    image_count, rows = streams.count_images(paths), []
    batch_scorer = load_batch_scorer(model, at, threshold, trust=trust, device=device, db=db)
    with console.show_progress("Scoring", image_count) as advance:
        for window_rows in batch_scorer.iter_rows(paths):
            rows += window_rows
            advance(len(window_rows))
    batch_scorer.print_warnings()
    column_types = batch_scorer.column_types
    return pd.DataFrame(rows, columns=list(column_types)).astype(column_types)


def load_batch_scorer(
    model: Any, at: PathLike | OperatingPoint | None, threshold: float | None, **load_options: Any
) -> BatchScorer:
    """Load the model and threshold that the arguments of `score` name, and print both."""
    if at is not None and threshold is not None:
        raise GengapError("Give --at or --threshold, not both.")
    if threshold is not None and not 0 < threshold < 1:
        raise GengapError(
            f"--threshold must be a probability between 0 and 1, such as 0.9; got {threshold:g}."
        )
    if at is not None:
        point = at if isinstance(at, OperatingPoint) else OperatingPoint.read(at)
        predictor, logit = _load_calibrated_model(point, model, **load_options), point.logit
        error_rates = point.describe_fpr()
    else:
        predictor = Predictor.load(model, **load_options)
        logit = predictor.threshold if threshold is None else float(to_logit(threshold))
        error_rates = predictor.performance.describe_error_rates(logit)
    console.print_message(predictor.preprocessing_description)
    if predictor.scorer.has_fake_class:
        console.print_message(
            f"It flags from probability {to_probability(logit):.4g} (logit {logit:.4g}). "
            f"{error_rates}"
        )
    elif at is not None or threshold is not None:
        raise GengapError(f"{predictor.name} has no class of fakes, so it takes no threshold.")
    return BatchScorer(predictor, logit)


def _load_calibrated_model(point: OperatingPoint, model: Any, **load_options: Any) -> Predictor:
    """Load `model`, or else the one that `point` names, and verify its digest."""
    if point.digest is None:
        raise GengapError(
            f"This operating point is for {point.model}, which is stored as scores alone, without "
            "weights. Apply its logit to the scores of that detector's own program."
        )
    if model is None and _is_untrusted_code(point.model, load_options.get("trust", ())):
        raise GengapError(
            f"This operating point is for the Python code {point.model}, and a file alone never "
            "makes gengap import code. If that code is yours, name it with --model."
        )
    predictor = Predictor.load(point.model if model is None else model, **load_options)
    if predictor.model.digest != point.digest:
        raise GengapError(
            f"This operating point was set for another model: {point.model}, with the digest "
            f"{point.digest}. The weights and preprocessing of {predictor.name} have the digest "
            f"{predictor.model.digest}. Run `gengap calibrate` for it."
        )
    return predictor


def _is_untrusted_code(model_name: str, trust: Collection[str]) -> bool:
    """Return whether loading `model_name` would import a module that `trust` does not list."""
    if models.needs_database(model_name):
        return False  # loading a stored model checks `trust` itself
    method = model_names.parse_model_name(model_name)[0]
    is_imported = isinstance(detectors.get_method(method), custom.ImportedMethod)
    return is_imported and not models.is_trusted(method, trust)
