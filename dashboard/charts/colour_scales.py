"""Colour ramps for heatmaps of metrics from 0 to 1.

The ramps are not linear: most of the change lies where detectors differ, so that 0.90 and 0.99
look different. Each is resampled to equally spaced stops, as Vega-Lite's legend needs.
"""

from collections.abc import Mapping, Sequence
from itertools import groupby

import numpy as np
from PIL import ImageColor

from gengap.dashboard.charts.style import METRICS

_STOP_COUNT = 101
_MAX_DARK_LUMINANCE = 0.24  # below this, white text has more contrast than near-black text


def _resample(colours_by_value: Mapping[float, str]) -> list[str]:
    channels = np.transpose([ImageColor.getrgb(colour) for colour in colours_by_value.values()])
    values = np.linspace(0, 1, _STOP_COUNT)
    resampled = [np.interp(values, list(colours_by_value), channel) for channel in channels]
    return [f"#{bytes(rgb).hex()}" for rgb in np.transpose(resampled).round().astype(np.uint8)]


_HIGH_END = {0.8: "#9CD7B7", 0.9: "#4DB8C6", 0.95: "#2585BC", 0.99: "#27449B", 1.0: "#202C7C"}
AUC_RAMP = _resample({0.0: "#B2182B", 0.3: "#F4A582", 0.5: "#FBF6E4", 0.7: "#D5EDB4"} | _HIGH_END)
HIGHER_IS_BETTER_RAMP = _resample({0.0: "#FFFBE8", 0.5: "#E3F3B4"} | _HIGH_END)
LOWER_IS_BETTER_RAMP = _resample(
    {0.0: "#FFF8EE", 0.01: "#FEE8C8", 0.05: "#FDC38D", 0.1: "#FC9A63", 0.3: "#D7301F", 1: "#6B0000"}
)


def get_metric_colours(metric: str) -> list[str]:
    if metric == "auc":
        return AUC_RAMP
    return HIGHER_IS_BETTER_RAMP if METRICS[metric].higher_is_better else LOWER_IS_BETTER_RAMP


def find_dark_ranges(ramp: Sequence[str], maximum: float) -> list[tuple[float, float]]:
    """Return the ranges of values from 0 to `maximum` whose colour needs white text."""
    srgb = np.array([ImageColor.getrgb(colour) for colour in ramp]) / 255
    is_dark = srgb**2.2 @ [0.2126, 0.7152, 0.0722] < _MAX_DARK_LUMINANCE
    step = maximum / (len(ramp) - 1)
    runs = (list(run) for dark, run in groupby(range(len(ramp)), is_dark.__getitem__) if dark)
    return [(round((run[0] - 0.5) * step, 6), round((run[-1] + 0.5) * step, 6)) for run in runs]
