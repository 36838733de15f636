"""The page sizes that a figure or a table can be fitted to."""

from dataclasses import dataclass

from gengap.pipeline.common.errors import GengapError, format_unknown_name

POINTS_PER_INCH = 72
MIN_FONT_SIZE = 10  # pixels, in any chart


@dataclass(frozen=True)
class Preset:
    width_inches: float
    max_height_inches: float  # leaves space for a caption
    scale: float  # points per pixel of a chart, whose labels are 11 pixels high
    min_scale: float  # the same, for a chart that has to shrink
    table_font_sizes: tuple[int, ...]  # in points, largest first

    @property
    def max_pixels(self) -> tuple[float, float]:
        """The width and height of the largest chart that fits."""
        pixels_per_inch = POINTS_PER_INCH / self.min_scale
        return self.width_inches * pixels_per_inch, self.max_height_inches * pixels_per_inch


PRESETS = {
    "one-column": Preset(3.3, 8, 0.66, 0.6, (9, 8, 7)),
    "two-columns": Preset(6.9, 8, 0.8, 0.6, (9, 8, 7)),
    "slide": Preset(12, 6.75, 1.35, 1.0, (14, 12)),
}
DEFAULT_PRESET = "two-columns"


def get_preset(name: str) -> Preset:
    if name not in PRESETS:
        raise GengapError(format_unknown_name("preset", name, PRESETS))
    return PRESETS[name]
