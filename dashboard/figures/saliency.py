"""Mean saliency maps: where a model's output is most sensitive to its input."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from gengap.dashboard.charts import primitives, style
from gengap.dashboard.charts.figure_types import Figure
from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.registry import Choices, filter_equal, register_figure, require_rows
from gengap.pipeline.store import probes

_TITLES = {"pixels": "Mean saliency", "frequencies": "Mean saliency by frequency"}
_SCALE_PERCENTILE = 99.5
_GRID_WIDTH, _CELL_SIDES = 640, (44, 96)


def _list_detector_choices(context: Context) -> Iterator[Choices]:
    for detector in context.models["detector"].unique():
        yield from ({"detector": detector, "kind": kind} for kind in _TITLES)


@register_figure("mean_saliency", _list_detector_choices)
def build_mean_saliency_figure(
    context: Context, detector: str, kind: Literal["pixels", "frequencies"]
) -> Figure:
    maps = require_rows(
        filter_equal(
            probes.get_saliency_maps(context.results, context.study, kind), detector=detector
        ),
        "No mean saliency is stored for this detector. `gengap run` stores it for a model that "
        "has gradients.",
    )
    maps = filter_equal(maps, seed=maps["seed"].min())
    maps = maps.assign(
        column=maps["source"],
        row=[f"on {context.training_set_labels[name]}" for name in maps["trained_on"]],
    )
    # Gradients differ a thousandfold between models, so each row has its own scale.
    scales = {
        row: np.percentile(np.concatenate([p.ravel() for p in planes]), _SCALE_PERCENTILE) or 1.0
        for row, planes in maps.groupby("row")["plane"]
    }
    scaled = maps.assign(
        plane=[plane / scales[row] for plane, row in zip(maps["plane"], maps["row"], strict=True)],
        row=[f"{row} ({scales[row]:.2g})" for row in maps["row"]],
    )
    subtitle = (
        f"{style.format_sample_size(maps['n'])}; in brackets, each row's scale in logits per 1/255"
    )
    chart = primitives.build_image_grid(
        scaled,
        int(np.clip(_GRID_WIDTH // maps["column"].nunique(), *_CELL_SIDES)),
        (0, 1),
        "Relative saliency",
        style.make_title(f"{_TITLES[kind]}: {detector}", subtitle),
    )
    layout = " The zero frequency is at the centre." if kind == "frequencies" else ""
    caption = (
        f"The mean gradient magnitude of {detector} over {kind}, by training set (rows) and "
        f"source (columns).{layout}"
    )
    return Figure(chart, primitives.tabulate_planes(maps, ("source", "model")), caption)
