"""The chart whose threshold slider runs in the browser, in the dashboard and in the HTML report.

It is plain Vega-Lite and holds only aggregates. Each source is one row, with its count at every
step in a comma-separated string: Streamlit draws nothing for a list column.
"""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from gengap.dashboard.charts.style import BLUE, NEUTRAL_COLOUR, ORANGE
from gengap.pipeline.store.threshold_sweep import FAKE, REAL, ThresholdSweep

Spec = dict[str, Any]

# The field must not be named "step", or Vega-Lite takes the range input's `step` for its binding.
SELECTION_NAME, STEP_FIELD = "slider", "index"
_STEP = f"toNumber({SELECTION_NAME}_{STEP_FIELD})"  # a range input gives a string
_IS_CURRENT_STEP = {"filter": f"datum.{STEP_FIELD} == {_STEP}"}
_CLASS_COLOURS = {REAL: BLUE, FAKE: ORANGE}
_TEXT_COLOUR = "currentColor"  # follows the page's theme, with the SVG renderer
_HISTOGRAM_WIDTH, _ROC_SIDE, _AXIS_WIDTH = 430, 165, 45
_MAX_ROW_COUNT, _ROW_HEIGHT = 18, 21
_MAX_STACKED_ROW_COUNT, _STACKED_ROW_HEIGHT = 11, 28  # of both source panels together
_NAME_WIDTH, _VALUE_WIDTH = 120, 84

# Puts the slider above the histogram's axis, and hides the step index that Vega prints beside it.
SLIDER_CSS = f"""
.vega-embed:has(input[name="{SELECTION_NAME}_{STEP_FIELD}"]) {{
  position: relative; padding-top: 26px; box-sizing: border-box;
  & .vega-bindings {{ position: absolute; top: 0; left: 0; margin: 0; }}
  & .vega-bind span {{ position: absolute; clip-path: inset(50%); }}
  & .vega-bind input {{
    width: {_HISTOGRAM_WIDTH + 16}px; height: 22px; margin: 0 0 0 {_AXIS_WIDTH - 8}px;
    cursor: ew-resize; accent-color: {BLUE};
  }}
}}
"""


def build_live_threshold_spec(
    sweep: ThresholdSweep,
    selected_label: str,
    min_image_count: int,
    training_reals: Collection[str] = (),
    fpr_note: str = "",
) -> Spec:
    """Return the histogram, ROC curve, confusion matrix and rates by source, with one slider.

    Args:
        sweep: The counts. The slider starts at its `selected_step`.
        selected_label: The heading at that step, such as "Target FPR 1%".
        min_image_count: Sources with fewer images are drawn faint.
        training_reals: The real sources to mark as having been in training.
        fpr_note: Whether the real sources were in training, for the FPR panel's subtitle.
    """
    steps = _tabulate_steps(sweep, selected_label)
    sources = sweep.sources.assign(
        n=sweep.sources["n"].round(3),
        counts=[
            ",".join(f"{count:.12g}" for count in row) for row in sweep.flagged_counts.round(3)
        ],
        mark=np.where(sweep.sources["source"].isin(training_reals), " *", ""),
    )
    real_count, fake_count = (sweep.get_class_counts(is_real=value)[1] for value in (True, False))
    datasets = {"steps": steps, "sources": sources, "histogram": sweep.histogram}
    is_mean = bool((sweep.flagged_counts.round(3) % 1).any())
    summaries = [_build_confusion_matrix(real_count, fake_count, is_mean)]
    if real_count and fake_count:
        datasets["roc"] = _tabulate_roc_curve(steps.drop(index=sweep.selected_step))
        summaries.insert(0, _build_roc_curve())
    return {
        "$schema": "https://vega.github.io/schema/vega-lite/v6.json",
        "usermeta": {"embedOptions": {"renderer": "svg"}},
        "datasets": {name: _to_records(rows) for name, rows in datasets.items()},
        "autosize": {"type": "pad"},
        "padding": {"left": 0, "top": 2, "right": 4, "bottom": 2},
        "spacing": 26,
        "hconcat": [
            {"vconcat": [_build_histogram(sweep), {"hconcat": summaries}], "spacing": 14},
            _build_source_panels(sources, min_image_count, fpr_note),
        ],
        "config": {
            "view": {"stroke": None},
            "mark": {"tooltip": False, "aria": False},
            "text": {"color": _TEXT_COLOUR, "fontSize": 12},
            "axis": {
                "labelFontSize": 11,
                "titleFontSize": 12,
                "titleFontWeight": "normal",
                "labelPadding": 4,
                "titlePadding": 4,
            },
        },
    }


def _to_records(rows: pd.DataFrame) -> list[Spec]:
    return rows.astype(object).where(rows.notna(), None).to_dict("records")


def _tabulate_steps(sweep: ThresholdSweep, selected_label: str) -> pd.DataFrame:
    labels = [
        f"Threshold: logit {logit:g}"
        if np.isnan(probability)
        else f"Threshold {probability:g} (logit {logit:.2f})"
        for logit, probability in zip(sweep.logits, sweep.probabilities, strict=True)
    ]
    labels[sweep.selected_step] = selected_label
    steps = pd.DataFrame(
        {
            STEP_FIELD: range(len(labels)),
            "x": sweep.logits.clip(*sweep.logit_range),
            "label": labels,
        }
    )
    for is_real, count_name, rate_name in ((True, "fp", "fpr"), (False, "tp", "tpr")):
        counts, image_count = sweep.get_class_counts(is_real=is_real)
        steps[count_name] = counts.round(3)
        steps[rate_name] = (counts / (image_count or 1)).round(6)
    return steps


def _tabulate_roc_curve(steps: pd.DataFrame) -> pd.DataFrame:
    corners = pd.DataFrame({"fpr": [0.0, 1.0], "tpr": [0.0, 1.0]})
    points = pd.concat([steps[["fpr", "tpr"]], corners]).drop_duplicates()
    return points.sort_values(["fpr", "tpr"]).assign(order=range(len(points)))


def _make_title(text: str, subtitle: str | list[str] = "") -> Spec:
    title = {"text": text, "anchor": "start", "fontSize": 13, "color": _TEXT_COLOUR, "offset": 6}
    return title | {"subtitle": subtitle, "subtitleColor": NEUTRAL_COLOUR, "subtitleFontSize": 11}


def _make_text(expression: str, x: Any, y: Any, **properties: Any) -> Spec:
    """Return a text layer at pixel coordinates. `x` and `y` are numbers or `{"expr": ...}`."""
    return {"mark": {"type": "text", "text": {"expr": expression}, "x": x, "y": y, **properties}}


def _build_histogram(sweep: ThresholdSweep) -> Spec:
    low, high = sweep.logit_range
    axis = {"grid": False, "tickCount": 8, "title": "Score (logit); shaded scores are flagged"}
    x = {"type": "quantitative", "scale": {"domain": [low, high], "nice": False, "zero": False}}
    colours = {"domain": list(_CLASS_COLOURS), "range": list(_CLASS_COLOURS.values())}
    bars = {
        "data": {"name": "histogram"},
        "params": [
            {
                "name": SELECTION_NAME,
                "select": {"type": "point", "fields": [STEP_FIELD]},
                "value": [{STEP_FIELD: sweep.selected_step}],
                "bind": {
                    "input": "range",
                    "name": "Threshold",
                    "min": 0,
                    "max": len(sweep.logits) - 1,
                    "step": 1,
                },
            }
        ],
        "mark": {"type": "rect", "opacity": 0.6},
        "encoding": {
            "x": x | {"field": "start", "axis": axis},
            "x2": {"field": "stop"},
            "y": {
                "field": "share",
                "type": "quantitative",
                "scale": {"zero": True},
                "axis": _make_rate_axis("Share of class") | {"tickCount": 3},
            },
            "y2": {"datum": 0},
            "color": {
                "field": "source",
                "type": "nominal",
                "scale": colours,
                "legend": {
                    "title": None,
                    "orient": "none",
                    "direction": "horizontal",
                    "legendX": _HISTOGRAM_WIDTH - 100,
                    "legendY": -20,
                    "padding": 0,
                    "labelFontSize": 12,
                },
            },
        },
    }
    position = {"x": x | {"field": "x"}}
    threshold_layers = [
        {
            "mark": {"type": "rect", "color": NEUTRAL_COLOUR, "opacity": 0.14},
            "encoding": position | {"x2": {"datum": high}},
        },
        {"mark": {"type": "rule", "color": _TEXT_COLOUR, "strokeWidth": 2}, "encoding": position},
        _make_text("datum.label", 0, -14, align="left", fontSize=13, fontWeight="bold", limit=325),
    ]
    threshold = {"data": {"name": "steps"}, "transform": [_IS_CURRENT_STEP]}
    return {
        "width": _HISTOGRAM_WIDTH,
        "height": 130,
        "layer": [bars, threshold | {"layer": threshold_layers}],
    }


def _make_rate_axis(title: str) -> Spec:
    # A fixed extent keeps the plots aligned with the slider.
    extent = {"minExtent": _AXIS_WIDTH - 16, "maxExtent": _AXIS_WIDTH - 16}
    return {"title": title, "format": "%", "tickCount": 2, **extent}


def _build_roc_curve() -> Spec:
    rate = {"type": "quantitative", "scale": {"domain": [0, 1]}}
    encoding = {
        "x": rate | {"field": "fpr", "axis": {"title": "FPR", "format": "%", "tickCount": 2}},
        "y": rate | {"field": "tpr", "axis": _make_rate_axis("TPR")},
    }
    curve = {
        "data": {"name": "roc"},
        "mark": {"type": "line", "color": NEUTRAL_COLOUR, "strokeWidth": 2},
        "encoding": encoding | {"order": {"field": "order", "type": "quantitative"}},
    }
    point = {
        "data": {"name": "steps"},
        "transform": [_IS_CURRENT_STEP],
        "mark": {"type": "circle", "size": 130, "opacity": 1, "color": _TEXT_COLOUR},
        "encoding": encoding,
    }
    size = {"width": _ROC_SIDE, "height": _ROC_SIDE}
    return size | {"title": _make_title("ROC curve"), "layer": [curve, point]}


def _build_confusion_matrix(real_count: float, fake_count: float, is_mean: bool) -> Spec:
    label_width, header_height, cell_width, cell_height = 36, 20, 102, 72
    cells = [
        {"label": label, "n": round(count, 3), "row": row, "column": column, "rate_name": name}
        for row, (label, count, names) in enumerate(
            ((FAKE, fake_count, ("TPR", "FNR")), (REAL, real_count, ("FPR", "TNR")))
        )
        for column, name in enumerate(names)
        if count
    ]
    lookup = {"data": {"name": "steps"}, "key": STEP_FIELD, "fields": ["tp", "fp"]}
    left = f"{label_width} + {cell_width} * datum.column"
    top = f"{header_height} + {cell_height} * datum.row"
    centre = {"expr": f"{left} + {cell_width / 2}"}
    tile = {
        "type": "rect",
        "x": {"expr": left},
        "y": {"expr": top},
        "x2": {"expr": f"{left} + {cell_width - 2}"},
        "y2": {"expr": f"{top} + {cell_height - 2}"},
        "color": {"expr": f"datum.row ? '{BLUE}' : '{ORANGE}'"},
        "opacity": {"expr": "0.07 + 0.5 * datum.count / datum.n"},
    }
    return {
        "title": _make_title("Confusion matrix" + (", mean over models" if is_mean else "")),
        "width": label_width + 2 * cell_width,
        "height": _ROC_SIDE,
        "data": {"values": cells},
        "transform": [
            {"calculate": _STEP, "as": STEP_FIELD},
            {"lookup": STEP_FIELD, "from": lookup},
            {"calculate": "datum.row ? datum.fp : datum.tp", "as": "flagged"},
            {"calculate": "datum.column ? datum.n - datum.flagged : datum.flagged", "as": "count"},
        ],
        "layer": [
            {"mark": tile},
            _make_text(
                "format(datum.count, ',.1~f')",
                centre,
                {"expr": f"{top} + 26"},
                fontSize=18,
                fontWeight="bold",
            ),
            _make_text(
                "datum.rate_name + ' ' + format(datum.count / datum.n, '.1%')",
                centre,
                {"expr": f"{top} + 48"},
                fontSize=13,
            ),
            _make_text(
                f"datum.row == {cells[0]['row']} ? ['Flagged', 'Not flagged'][datum.column] : ''",
                centre,
                8,
            ),
            _make_text("datum.column ? '' : datum.label", 0, {"expr": f"{top} + 35"}, align="left"),
        ],
    }


def _build_source_panels(sources: pd.DataFrame, min_image_count: int, fpr_note: str) -> Spec:
    """Return the two panels side by side, or one above the other if they have few rows."""
    is_stacked = len(sources) <= _MAX_STACKED_ROW_COUNT
    panels = []
    for is_real, rows in sources.groupby("is_real"):
        row_count = min(len(rows), _MAX_ROW_COUNT)
        notes = [f"Worst {row_count} of {len(rows)}" if row_count < len(rows) else "Worst first"]
        if (rows["n"] < min_image_count).any():
            notes.append(f"faint: under {min_image_count} images")
        training_note = "* in training" if rows["mark"].any() else fpr_note if is_real else ""
        title = _make_title(
            "FPR by real source" if is_real else "TPR by generator",
            ["; ".join(notes), training_note or " "],
        )
        panel = _build_source_panel(bool(is_real), row_count, min_image_count, is_stacked)
        panels.append(panel | {"title": title})
    return {"vconcat" if is_stacked else "hconcat": panels, "spacing": 18}


def _build_source_panel(
    is_real: bool, row_count: int, min_image_count: int, is_stacked: bool
) -> Spec:
    """Rows are positioned by rank, without an axis, so that a move never changes the layout."""
    row_height = _STACKED_ROW_HEIGHT if is_stacked else _ROW_HEIGHT
    width = 520 if is_stacked else 268
    bar_width = width - _NAME_WIDTH - _VALUE_WIDTH - (30 if is_stacked else 0)
    y = f"(datum.rank - 0.5) * {row_height}"
    opacity = {"expr": f"datum.n < {min_image_count} ? 0.55 : 1"}
    bar = {
        "type": "rect",
        "x": _NAME_WIDTH,
        "y": {"expr": f"{y} - {row_height / 3:.0f}"},
        "y2": {"expr": f"{y} + {row_height / 3:.0f}"},
    }
    worst_first = [
        {"field": "rate", "order": "descending" if is_real else "ascending"},
        {"field": "n", "order": "descending"},
    ]
    name = _make_text(
        "truncate(datum.source, 19, 'center') + datum.mark",
        0,
        {"expr": y},
        align="left",
        opacity=opacity,
        limit=_NAME_WIDTH - 4,
        tooltip={"expr": "datum.source"},
    )
    track = {"x2": _NAME_WIDTH + bar_width, "color": NEUTRAL_COLOUR, "opacity": 0.14}
    fill = {
        "x2": {"expr": f"{_NAME_WIDTH} + {bar_width} * datum.rate"},
        "color": _CLASS_COLOURS[REAL if is_real else FAKE],
        "opacity": opacity,
    }
    return {
        "width": width,
        "height": row_count * row_height,
        "data": {"name": "sources"},
        "transform": [
            {"filter": "datum.is_real" if is_real else "!datum.is_real"},
            {"calculate": f"toNumber(split(datum.counts, ',')[{_STEP}]) / datum.n", "as": "rate"},
            {"window": [{"op": "row_number", "as": "rank"}], "sort": worst_first},
            {"filter": f"datum.rank <= {row_count}"},
        ],
        "layer": [
            {"mark": bar | track},
            {"mark": bar | fill},
            name,
            _make_text(
                "format(datum.rate, '.1%') + ' of ' + format(datum.n, ',.0f')",
                _NAME_WIDTH + bar_width + 5,
                {"expr": y},
                align="left",
                fontSize=11,
                opacity=opacity,
            ),
        ],
    }
