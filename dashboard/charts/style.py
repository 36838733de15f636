"""The colours, names and number formats that all figures share."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import cycle
from typing import Any, Literal

import altair as alt
import pandas as pd

# Okabe and Ito's colours, then Paul Tol's: distinct for colour-blind readers, on either theme.
_HUES = (
    *("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#999933", "#AA4499"),
    *("#44AA99", "#CC6677", "#7B68C8", "#DDCC77"),
)
_GREYS = ("#858585", "#B4ADA3", "#5F6B78", "#A3B1BF")
NEUTRAL_COLOUR = "#858585"  # for rules and notes; legible on white and on black
BLUE, ORANGE, RED = _HUES[0], _HUES[1], _HUES[5]
WIDTH, HEIGHT = 440, 250  # the height is that of the plot, without title, axis and legend
_SHAPES = ("circle", "square", "triangle-up", "diamond", "cross", "triangle-down", "triangle-left")
_DASHES = ([1, 0], [7, 3], [2, 2], [8, 3, 2, 3], [4, 4], [12, 3], [1, 4])
SLANTED_LABELS = {"labelAngle": -40, "labelAlign": "left"}
MAX_LABEL_WIDTH = 210  # pixels
# A long name is truncated in the middle, because names tend to differ at either end.
TRUNCATED_LABEL_EXPRESSION = "truncate(datum.label, 30, 'center', '…')"

_ONE_ROW = pd.DataFrame({"at": [0]})

Chart = Any  # whichever of Altair's chart classes a figure needs


@dataclass(frozen=True)
class Metric:
    title: str
    format: str
    meaning: str
    higher_is_better: bool = True

    @property
    def best(self) -> Literal["max", "min"]:
        return "max" if self.higher_is_better else "min"


MetricName = Literal[
    "auc",
    "tpr",
    "fpr",
    "accuracy",
    "balanced_accuracy",
    "f1",
    "ap",
    "precision",
    "tpr_at_1pct_fpr",
    "eer",
    "log_loss",
    "ece",
]
METRICS = {
    "auc": Metric(
        "AUC",
        ".3f",
        "The probability that a fake scores higher than a real image: 1 is perfect, 0.5 is chance, "
        "and below 0.5 the order is inverted.",
    ),
    "tpr": Metric("TPR", ".1%", "True positive rate: the share of fakes that are flagged."),
    "fpr": Metric(
        "FPR", ".1%", "False positive rate: the share of real images that are flagged.", False
    ),
    "precision": Metric("Precision", ".1%", "The share of flagged images that are fake."),
    "accuracy": Metric(
        "Accuracy", ".1%", "The share of test images that are classified correctly."
    ),
    "balanced_accuracy": Metric("Balanced accuracy", ".1%", "The mean of TPR and 1 - FPR."),
    "f1": Metric("F1", ".3f", "The harmonic mean of precision and TPR."),
    "ap": Metric("Average precision", ".3f", "The area under the precision-recall curve."),
    "tpr_at_1pct_fpr": Metric(
        "TPR at 1% FPR",
        ".1%",
        "Read off the test ROC curve, so it is optimistic for a threshold chosen in advance.",
    ),
    "eer": Metric(
        "Equal error rate",
        ".1%",
        "The FPR where it equals 1 - TPR. It is read off the test ROC curve, so it is optimistic.",
        False,
    ),
    "log_loss": Metric("Log loss", ".2f", "Mean cross-entropy; 0.69 is chance.", False),
    "ece": Metric(
        "Calibration error", ".3f", "The mean gap between probability and frequency.", False
    ),
}


@dataclass(frozen=True)
class Palette:
    """One colour for each source of a study, the same in every figure. Real sources are grey."""

    colours: dict[str, str]

    @classmethod
    def from_sources(cls, sources: pd.DataFrame) -> Palette:
        greys, hues = cycle(_GREYS), cycle(_HUES)
        return cls({s.source: next(greys if s.is_real else hues) for s in sources.itertuples()})

    @classmethod
    def from_names(cls, names: Iterable[str]) -> Palette:
        return cls(dict(zip(dict.fromkeys(names), cycle(_HUES), strict=False)))

    def order(self, labels: Iterable[str]) -> list[str]:
        present_labels = set(labels)
        return [name for name in self.colours if name in present_labels]

    def colour(self, labels: pd.Series, legend: bool = True) -> alt.Color:
        return self._make_channel(alt.Color, labels, self.colours, legend)

    def shape(self, labels: pd.Series) -> alt.Shape:
        """Shapes and dashes distinguish sources in greyscale."""
        return self._make_channel(
            alt.Shape, labels, dict(zip(self.colours, cycle(_SHAPES), strict=False))
        )

    def dash(self, labels: pd.Series) -> alt.StrokeDash:
        return self._make_channel(
            alt.StrokeDash, labels, dict(zip(self.colours, cycle(_DASHES), strict=False))
        )

    def _make_channel(
        self,
        channel_type: Any,
        labels: pd.Series,
        values_by_name: Mapping[str, Any],
        legend: bool = True,
    ) -> Any:
        names = self.order(labels)
        key = alt.Legend(
            orient="bottom",
            title=None,
            symbolOpacity=1,
            labelLimit=MAX_LABEL_WIDTH,
            labelExpr=TRUNCATED_LABEL_EXPRESSION,
            symbolLimit=60,
        )
        scale = alt.Scale(domain=names, range=[values_by_name[name] for name in names])
        return channel_type(f"{labels.name}:N", scale=scale, legend=key if legend else None)


def make_rate_axis(title: str, channel: Any, field: str) -> Any:
    return channel(
        field, title=title, scale=alt.Scale(domain=[0, 1]), axis=alt.Axis(format="%", tickCount=5)
    )


def layer_charts(*layers: Chart) -> Chart:
    """`alt.layer` for layers without a selection or a size. It saves copying each three times."""
    chart = alt.LayerChart()
    chart.layer = list(layers)
    return chart


def make_reference_line(axis: str, at: float) -> Chart:
    """Return a dashed rule at the value `at` of `axis`."""
    line = alt.Chart(_ONE_ROW).mark_rule(color=NEUTRAL_COLOUR, strokeDash=[4, 4])
    return line.encode(alt.XDatum(at) if axis == "x" else alt.YDatum(at))


def make_conditional_colour(colours: dict[str, str], otherwise: str) -> alt.ColorValue:
    """Channels are given as objects throughout: Altair is slow to wrap a dictionary or a string."""
    tests: Any = [{"test": test, "value": colour} for test, colour in colours.items()]
    return alt.ColorValue(otherwise, condition=tests)


def make_tooltips(*fields: Any) -> list[alt.Tooltip]:
    return [alt.Tooltip(field) if isinstance(field, str) else field for field in fields]


def make_title(title: str, subtitle: str = "") -> alt.Title:
    return alt.Title(
        title, subtitle=subtitle, subtitleColor=NEUTRAL_COLOUR, anchor="start", limit=620
    )


def set_title_and_size(chart: Chart, title: str, subtitle: str = "", height: int = HEIGHT) -> Chart:
    chart.title, chart.width, chart.height = make_title(title, subtitle), WIDTH, height
    return chart


def estimate_label_width(names: Iterable[object]) -> float:
    """Return the approximate width in pixels of the longest of `names` on an axis."""
    return 6.5 * max(len(str(name)) for name in names)


def format_number(value: float, format: str) -> str:
    return "n/a" if pd.isna(value) else f"{value:{format}}"


def format_with_interval(row: Any, field: str, format: str) -> str:
    """Return text such as `0.761 (0.740 to 0.781)`, or only the value if it has no interval."""
    value, low, high = (row.get(name) for name in (field, f"{field}_low", f"{field}_high"))
    interval = "" if pd.isna(low) else f" ({low:{format}} to {high:{format}})"
    return format_number(value, format) + interval


def format_intervals(frame: pd.DataFrame, field: str, format: str) -> list[str]:
    columns = [name for name in (field, f"{field}_low", f"{field}_high") if name in frame]
    rows = zip(*(frame[name].tolist() for name in columns), strict=True)
    return [
        format_with_interval(dict(zip(columns, row, strict=True)), field, format) for row in rows
    ]


def format_list(names: Iterable[str]) -> str:
    """Return text such as `a, b and c`."""
    *first, last = names
    return f"{', '.join(first)} and {last}" if first else last


def format_sample_size(counts: pd.Series) -> str:
    low, high = int(counts.min()), int(counts.max())
    return f"n = {low:,}" if low == high else f"n = {low:,} to {high:,}"
