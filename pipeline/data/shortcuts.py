"""How well a file property alone, without the pixels, separates real images from fakes.

`real` and `fake` are `ImageSet.rows` arrays throughout.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

from gengap.pipeline.images.decode import parse_jpeg_settings
from gengap.pipeline.stats import metrics

SHORTCUT_AUC = 0.6
_MIN_STANDARD_ERRORS = 2.58  # above 0.5; a few images reach an AUC of 0.6 by chance
_STANDARD_LUMINANCE_TABLE_SUM = 3688  # at libjpeg quality 50


@dataclass(frozen=True)
class Separation:
    auc: float  # at least 0.5, whichever class has the larger values
    real_count: int
    fake_count: int

    @property
    def is_shortcut(self) -> bool:
        return self.exceeds_auc(SHORTCUT_AUC)

    def exceeds_auc(self, auc: float) -> bool:
        """Return whether the AUC is above `auc` and significantly above 0.5."""
        if self.auc <= auc:
            return False
        variance = (self.real_count + self.fake_count + 1) / (
            12 * self.real_count * self.fake_count
        )
        return self.auc - 0.5 > _MIN_STANDARD_ERRORS * math.sqrt(variance)


def measure_format_separation(real: np.ndarray, fake: np.ndarray) -> Separation:
    auc = _compute_categorical_auc(real["compression"], fake["compression"])
    return _build_separation(real, fake, auc)


def measure_jpeg_separation(real: np.ndarray, fake: np.ndarray) -> Separation:
    real, fake = real[real["jpeg"] != ""], fake[fake["jpeg"] != ""]
    quality_auc = _compute_numeric_auc(estimate_jpeg_qualities(real), estimate_jpeg_qualities(fake))
    settings_auc = _compute_categorical_auc(real["jpeg"], fake["jpeg"])
    return _build_separation(real, fake, quality_auc, settings_auc)


def measure_size_separation(real: np.ndarray, fake: np.ndarray) -> Separation:
    sizes = (rows["height"].astype(np.int64) << 32 | rows["width"] for rows in (real, fake))
    area_auc = _compute_numeric_auc(_compute_areas(real), _compute_areas(fake))
    return _build_separation(real, fake, area_auc, _compute_categorical_auc(*sizes))


def measure_visible_size_separation(real: np.ndarray, fake: np.ndarray) -> Separation:
    """Measure by what a detector can perceive: scale and aspect ratio, not the exact size."""

    def compute_aspect_ratios(rows: np.ndarray) -> np.ndarray:
        return rows["width"] / rows["height"]

    def compute_size_classes(rows: np.ndarray) -> np.ndarray:
        octaves = np.log2(np.minimum(rows["height"], rows["width"])).round()
        return 3 * octaves + np.sign(np.log2(compute_aspect_ratios(rows)).round(1))

    return _build_separation(
        real,
        fake,
        _compute_numeric_auc(_compute_areas(real), _compute_areas(fake)),
        _compute_numeric_auc(compute_aspect_ratios(real), compute_aspect_ratios(fake)),
        _compute_categorical_auc(compute_size_classes(real), compute_size_classes(fake)),
    )


def measure_bytes_per_pixel_separation(real: np.ndarray, fake: np.ndarray) -> Separation:
    real, fake = real[real["bytes"] > 0], fake[fake["bytes"] > 0]
    auc = _compute_numeric_auc(*(rows["bytes"] / _compute_areas(rows) for rows in (real, fake)))
    return _build_separation(real, fake, auc)


def estimate_jpeg_qualities(rows: np.ndarray) -> np.ndarray:
    """Return the libjpeg quality nearest to each image's tables; NaN for other formats."""
    return np.array([_estimate_jpeg_quality(settings) for settings in rows["jpeg"]], float)


@cache
def _estimate_jpeg_quality(settings: str) -> float:
    if not settings:
        return math.nan
    luminance = parse_jpeg_settings(settings)[1][0]
    scale = 100 * sum(luminance) / _STANDARD_LUMINANCE_TABLE_SUM
    return 100 if max(luminance) == 1 else round(5000 / scale if scale > 100 else 100 - scale / 2)


def _build_separation(real: np.ndarray, fake: np.ndarray, *aucs: float) -> Separation:
    return Separation(float(np.nanmax([0.5, *aucs])), len(real), len(fake))


def _compute_areas(rows: np.ndarray) -> np.ndarray:
    return rows["height"].astype(np.int64) * rows["width"]


def _compute_numeric_auc(real_values: np.ndarray, fake_values: np.ndarray) -> float:
    return 0.5 + abs(metrics.compute_auc(real_values, fake_values) - 0.5)


def _compute_categorical_auc(real_values: np.ndarray, fake_values: np.ndarray) -> float:
    """Return the two-fold cross-validated AUC of each category's share of fakes.

    Without cross-validation, every category with a single image would predict its label.
    """
    codes, categories = pd.factorize(np.concatenate([real_values, fake_values]))
    class_codes = codes[: len(real_values)], codes[len(real_values) :]
    class_scores = np.empty(len(real_values)), np.empty(len(fake_values))
    for fold in (0, 1):
        real_frequency, fake_frequency = (
            np.bincount(fitted, minlength=len(categories)) / max(len(fitted), 1)
            for fitted in (codes[1 - fold :: 2] for codes in class_codes)
        )
        fake_share = (fake_frequency + 1e-12) / (fake_frequency + real_frequency + 2e-12)
        for scores, codes in zip(class_scores, class_codes, strict=True):
            scores[fold::2] = fake_share[codes[fold::2]]
    return metrics.compute_auc(*class_scores)
