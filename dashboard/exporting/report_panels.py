"""The report's charts with selectors: the live threshold and the matrix."""

import contextlib
from dataclasses import dataclass, field
from itertools import islice, product
from typing import NamedTuple

from gengap.dashboard.charts.figure_types import Figure, Spec
from gengap.dashboard.charts.style import METRICS
from gengap.dashboard.exporting import contents
from gengap.dashboard.exporting.export_item import ExportItem
from gengap.dashboard.exporting.figure_files import Drawing
from gengap.dashboard.exporting.presets import Preset
from gengap.dashboard.figures import live_threshold
from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.registry import FigureRequest, NoDataError
from gengap.dashboard.figures.threshold_view import ThresholdView
from gengap.dashboard.figures.wording import EXPOSURE_LABELS, get_condition_label
from gengap.dashboard.styling import restyle
from gengap.dashboard.styling.display_style import DisplayStyle

_SCREEN = Preset(10, 40, 0.75, 0.75, ())  # 960 pixels wide
_MATRIX_METRICS = ("auc", "tpr", "fpr")
_MAX_MATRIX_COUNT, _MAX_LIVE_CHART_COUNT = 72, 24


class Variant(NamedTuple):
    options: list[str]  # the value of each selector
    spec: Spec
    caption: str


@dataclass
class Panel:
    """A chart, with one variant for each combination of its selectors' values."""

    selectors: list[str] = field(default_factory=list)
    variants: list[Variant] = field(default_factory=list)  # the most important first


def build_variant(item: ExportItem, *options: str) -> Variant:
    assert isinstance(item.output, Figure)
    return Variant(
        list(options), Drawing(item.output, _SCREEN, item.model_note).spec, item.output.caption
    )


def build_threshold_panel(context: Context, style: DisplayStyle) -> Panel:
    scored = live_threshold.list_scored_detectors(context)
    detectors = [name for name in contents.rank_detectors(context) if name in scored]
    panel = Panel(["Detector", "Condition"])
    for condition, detector in islice(
        product(context.conditions, detectors), _MAX_LIVE_CHART_COUNT
    ):
        with contextlib.suppress(NoDataError):
            default = live_threshold.make_default_view(context, detector)
            view = ThresholdView(context, default.series, condition, default.rule)
            spec = restyle.rename_live_sources(live_threshold.build_live_chart(view).spec, style)
            options = [
                style.rename_text(name) for name in (detector, get_condition_label(condition))
            ]
            exposure = view.series.exposure
            scope = (
                f" {EXPOSURE_LABELS[exposure]} generators."
                if exposure in ("seen", "unseen")
                else ""
            )
            caption = f"Test results of {options[0]} ({options[1]}) at this threshold.{scope}"
            panel.variants.append(Variant(options, spec, caption))
    return panel


def build_matrix_panel(context: Context, style: DisplayStyle) -> Panel:
    """Build train x test matrices, and one detector x generator matrix for pretrained detectors."""
    training_set_counts = context.ranked_cells.groupby("detector")["trained_on"].nunique()
    subjects = {
        style.rename_text(name): ("matrix", {"detector": name})
        for name in contents.rank_detectors(context)
        if training_set_counts.get(name, 0) > 1
    }
    if (training_set_counts == 1).any():
        subjects["All detectors"] = "generator_heatmap", {}
    panel = Panel(["Detector", "Metric", "Condition"])
    for subject, condition, metric in islice(
        product(subjects, context.conditions, _MATRIX_METRICS), _MAX_MATRIX_COUNT
    ):
        name, choices = subjects[subject]
        request = FigureRequest(
            exhibit=name,
            study=context.study,
            choices=choices | {"metric": metric, "condition": condition},
        )
        with contextlib.suppress(NoDataError):
            item = ExportItem.from_request(context.results, request, style)
            condition_label = style.rename_text(get_condition_label(condition))
            panel.variants.append(
                build_variant(item, subject, METRICS[metric].title, condition_label)
            )
    return panel
