"""A model's verdict on one image, with its confidence and the reasons to doubt it."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import pandas as pd

from gengap.pipeline.common.errors import format_truncated_list
from gengap.pipeline.common.labels import FAKE, REAL
from gengap.pipeline.images import conditions, spectra
from gengap.pipeline.images.cropping import Framing, to_tensor
from gengap.pipeline.images.decode import DecodedImage
from gengap.pipeline.inference.predictor import Predictor
from gengap.pipeline.inference.test_performance import HeldOutPerformance

ROBUSTNESS_CONDITIONS = ("clean", "jpeg:90", "jpeg:75", "jpeg:50", "resize:0.75", "resize:0.5")
DISCLAIMER = "A verdict is one model's guess, never proof."
_OUTSIDE_DOMAIN_WARNING = (
    "The image's content is unlike the model's training images, so its score has no meaning."
)
_LOW_CONFIDENCE = 0.6
_MAX_SIZE_RATIO = 1.5  # of the short side, to that of the largest or smallest test image
_MAX_SPECTRUM_DISTANCE = 4  # root mean square z-score, from the nearest source of the study
_MIN_FALLOFF_RATIO = 0.25  # noise has a flat spectrum, although no single ring is an outlier
_MAX_LOGIT_EXCESS = 0.1  # beyond the test logits, as a fraction of their range


class Verdict(StrEnum):
    FLAGGED = "Flagged"
    NOT_FLAGGED = "Not flagged"
    OUTSIDE_DOMAIN = "Outside this model's domain"


@dataclass(frozen=True)
class Prediction:
    verdict: Verdict | None  # None for a multiclass model without a class of fakes
    class_name: str  # the class that the scores favour, also outside the domain
    # The calibrated probability of `class_name`. None if the model has no test scores, or the
    # image is unlike its test images.
    confidence: float | None
    logit: float | None  # None for a model without a class of fakes
    robustness: pd.DataFrame  # by `condition`: the class's `log_odds`, and whether it `holds`
    warnings: list[str]
    error_rate_description: str  # how often the model gave this verdict wrongly in its tests

    @property
    def headline(self) -> str:
        """The verdict; for a multiclass model, with the most likely class."""
        if self.verdict is None:
            return f"Most likely class: {self.class_name}"
        if self.verdict is Verdict.OUTSIDE_DOMAIN or self.class_name in (REAL, FAKE):
            return self.verdict.value
        return f"{self.verdict}; most likely class: {self.class_name}"

    @property
    def confidence_description(self) -> str:
        """A sentence that states what `confidence` measures; empty without a confidence."""
        if self.confidence is None:
            return ""
        return (
            f"In tests with balanced classes, {np.clip(self.confidence, 0.01, 0.99):.0%} of the "
            f"images with such a score were {self.class_name}."
        )

    @property
    def description(self) -> str:
        sentences = [f"{self.headline}.", self.confidence_description, *self.warnings]
        return " ".join(filter(None, [*sentences, self.error_rate_description, DISCLAIMER]))


def predict_image(predictor: Predictor, image: DecodedImage) -> Prediction:
    """Score `image`, and test whether the result survives recompression and resizing."""
    scorer, performance = predictor.scorer, predictor.performance
    image = image.with_decoding(scorer.decoding)
    pixels = predictor.preprocess(image)
    output = scorer.predict(scorer.preprocess_batch(pixels[None]))
    logit = None if output.logits is None else float(output.logits[0])
    label = None if logit is None else FAKE if logit >= predictor.threshold else REAL
    class_name = predictor.get_class_name(output)
    robustness = _measure_robustness(predictor, class_name, image)
    if predictor.find_outside_domain(output):
        warnings = [_OUTSIDE_DOMAIN_WARNING]
        return Prediction(Verdict.OUTSIDE_DOMAIN, class_name, None, logit, robustness, warnings, "")

    warnings = []
    if len(flipping_conditions := robustness["condition"][~robustness["holds"]]):
        warnings.append(f"The verdict flips under {format_truncated_list(flipping_conditions, 5)}.")
    shift_warnings = list(_iter_shift_warnings(performance, image, pixels, logit))
    warnings += shift_warnings
    confidence = None
    if not shift_warnings:  # the calibration holds only for images like the test images
        log_odds = float(robustness["log_odds"].iloc[0])
        confidence = performance.estimate_confidence(class_name, scorer.classes, log_odds)
    if confidence is not None and confidence < _LOW_CONFIDENCE:
        warnings.append("Such a score is weak evidence.")
    verdict, error_rates = None, ""
    if label is not None:
        verdict = Verdict.FLAGGED if label == FAKE else Verdict.NOT_FLAGGED
        error_rates = performance.describe_error_rates(predictor.threshold, (label,))
    return Prediction(verdict, class_name, confidence, logit, robustness, warnings, error_rates)


def interpret_test_logit(
    performance: HeldOutPerformance, logit: float, threshold: float
) -> Prediction:
    """Return the verdict on a test image from its stored `logit`, without `robustness` rows."""
    label, verdict = (FAKE, Verdict.FLAGGED) if logit >= threshold else (REAL, Verdict.NOT_FLAGGED)
    confidence = performance.estimate_confidence(label, [], logit if label == FAKE else -logit)
    error_rates = performance.describe_error_rates(threshold, (label,))
    return Prediction(verdict, label, confidence, logit, pd.DataFrame(), [], error_rates)


def _measure_robustness(predictor: Predictor, class_name: str, image: DecodedImage) -> pd.DataFrame:
    target = predictor.get_target(class_name)
    outcomes = [
        target.predict_images([conditions.apply_to_image(image, condition)])
        for condition in ROBUSTNESS_CONDITIONS
    ]
    log_odds, holds = (np.concatenate(column) for column in zip(*outcomes, strict=True))
    return pd.DataFrame({"condition": ROBUSTNESS_CONDITIONS, "log_odds": log_odds, "holds": holds})


def _iter_shift_warnings(
    performance: HeldOutPerformance, image: DecodedImage, pixels: np.ndarray, logit: float | None
) -> Iterator[str]:
    """Yield each way in which the image differs from all of the model's test images."""
    height, width = image.pixels.shape[:2]
    min_side, max_side = performance.short_side_range or (0, np.inf)
    if not min_side / _MAX_SIZE_RATIO <= min(height, width) <= max_side * _MAX_SIZE_RATIO:
        sides = min_side if min_side == max_side else f"{min_side} to {max_side}"
        yield f"The model was tested on images of {sides} pixels; this one is {width} x {height}."
    elif len(performance.spectra) and _is_spectrum_outlier(performance.spectra, pixels):
        yield "Its spectrum is unlike that of any source in the model's study."
    if logit is not None and len(performance.scores):
        lowest, highest = performance.scores["logit"].agg(["min", "max"])
        if max(lowest - logit, logit - highest) > _MAX_LOGIT_EXCESS * (highest - lowest):
            yield "The score lies well outside those of all the model's test images."


def _is_spectrum_outlier(profiles: pd.DataFrame, pixels: np.ndarray) -> bool:
    distances, falloff_ratios = [], []
    for size, rows in profiles.groupby("size"):
        crops = Framing("crop", int(size)).extract_crops(to_tensor(pixels[None]))
        spectrum = spectra.compute_ring_spectra(crops)[0].mean(0).numpy()
        for mean, std in zip(rows["mean"], rows["std"], strict=True):
            distances.append(np.sqrt(np.mean(((spectrum - mean) / (std + 0.05)) ** 2)))
            falloff_ratios.append(_compute_falloff(spectrum) / max(_compute_falloff(mean), 1e-3))
    return min(distances) > _MAX_SPECTRUM_DISTANCE or max(falloff_ratios) < _MIN_FALLOFF_RATIO


def _compute_falloff(rings: np.ndarray) -> float:
    """Return the drop from low to high frequencies. Ring 0, the mean brightness, is excluded."""
    return float(rings[1 : len(rings) // 4].mean() - rings[len(rings) // 2 :].mean())
