"""Restricts a finished figure or table to some series, rows and columns, and sets axis ranges."""

import copy
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd

from gengap.dashboard.charts.figure_types import Figure, Spec, Table, iter_views
from gengap.dashboard.figures.registry import Output
from gengap.dashboard.figures.wording import LABEL_SEPARATOR, get_condition_label
from gengap.dashboard.styling import spec_tree
from gengap.dashboard.styling.layout import Dimension
from gengap.pipeline.common.errors import GengapError

Axis = Literal["x", "y"]
Labels = dict[Dimension, list[str]]
_CHANNELS: dict[Dimension, tuple[str, ...]] = {
    "rows": ("y", "row"),
    "columns": ("x", "column", "facet"),
    "series": spec_tree.COLOUR_CHANNELS,
}


def list_labels(output: Output) -> Labels:
    """Return the labels of each dimension that `output` has, in their displayed order."""
    if isinstance(output, Table):
        groups = output.list_column_groups()[output.key_column_count :]
        return {
            "rows": list(dict.fromkeys(output.list_row_labels())),
            "columns": list(dict.fromkeys(output.shown[keys[0]].label for keys in groups)),
        }
    if grid := output.grid:
        return {"rows": grid.rows, "columns": grid.columns}
    labels: Labels = {}
    for dimension, channel in _find_channels(output).items():
        frames = [frame for frame in output.frames.values() if channel["field"] in frame]
        values = [value for frame in frames for value in frame[channel["field"]].dropna().unique()]
        labels[dimension] = list(dict.fromkeys(map(str, spec_tree.get_domain(channel) or values)))
    return labels


def select_subset(output: Output, labels: Labels) -> Output:
    """Return `output` with only `labels`, in their order. No value is recomputed."""
    if not labels:
        return output
    return (
        _select_cells(output, labels)
        if isinstance(output, Table)
        else _select_marks(output, labels)
    )


def list_numeric_axes(output: Output) -> dict[Axis, Spec]:
    """Return the first definition of each quantitative axis."""
    axes: dict[Axis, Spec] = {}
    if isinstance(output, Figure):
        for axis in ("x", "y"):
            for channel in filter(_is_numeric, spec_tree.iter_channels(output.full_spec, [axis])):
                axes[axis] = channel | axes.get(axis, {})
    return axes


def get_default_range(output: Output, channel: Spec) -> list[float]:
    """Return the fixed domain of a quantitative channel, or else the extent of its data."""
    assert isinstance(output, Figure)
    if isinstance(domain := (channel.get("scale") or {}).get("domain"), list):
        return [float(min(domain)), float(max(domain))]
    prefix = channel["field"].removesuffix("_low")
    fields = [prefix, f"{prefix}_low", f"{prefix}_high"]
    values = pd.concat([frame.filter(fields) for frame in output.frames.values()])
    return [float(values.min(axis=None)), float(values.max(axis=None))]


def set_axis_range(output: Output, axis: Axis, limits: list[float]) -> Output:
    """Return `output` with `limits` as the domain of `axis`. Marks outside it are clipped."""
    if not limits:
        return output
    definition = list_numeric_axes(output).get(axis)
    if definition is None or not isinstance(output, Figure):
        raise GengapError(f"{axis}_range is set, but there is no numeric {axis} axis.")
    old_scale = definition.get("scale") or {}
    if old_scale.get("type") == "log" and limits[0] <= 0:
        raise GengapError(f"{axis}_range must be above 0 on a logarithmic axis, got {limits}.")
    spec = copy.deepcopy(output.full_spec)
    for channel in filter(_is_numeric, spec_tree.iter_channels(spec, [axis])):
        scale = {
            k: v for k, v in (channel.get("scale") or {}).items() if not k.startswith("domain")
        }
        channel["scale"] = scale | {"domain": list(limits), "nice": False, "zero": False}
        if (ticks := channel.get("axis")) and old_scale.get("type", "linear") == "linear":
            ticks.pop("values", None)
            if ticks.get("format", "").endswith(("f", "%")):  # Vega then chooses the precision
                ticks["format"] = ticks["format"][-1]
    for view in iter_views(spec):
        if "mark" in view:
            mark = view["mark"] if isinstance(view["mark"], dict) else {"type": view["mark"]}
            encoding = view.get("encoding", {})
            # A value label in the margin stays at the end of the axis, and is not clipped.
            is_margin_label = mark["type"] == "text" and any(
                "datum" in encoding.get(name, {}) for name in "xy"
            )
            if is_margin_label and "datum" in encoding.get(axis, {}):
                encoding[axis]["datum"] = min(max(encoding[axis]["datum"], limits[0]), limits[1])
            view["mark"] = mark | {"clip": not is_margin_label}
    return Figure.from_spec(spec, output.frames, output.data, output.caption)


def _is_numeric(channel: Spec) -> bool:
    return "field" in channel and channel.get("type") == "quantitative"


def _find_channels(figure: Figure) -> dict[Dimension, Spec]:
    """Return the channel of each dimension. A field that is both row and colour counts once."""
    if figure.grid:
        return {"rows": {"field": "row"}, "columns": {"field": "column"}}
    columns = {name for frame in figure.frames.values() for name in frame}
    channels: dict[Dimension, Spec] = {}
    for dimension, names in _CHANNELS.items():
        for channel in spec_tree.iter_channels(figure.full_spec, names):
            if spec_tree.is_categorical(channel) and channel["field"] in columns:
                channels[dimension] = channel
                columns.remove(channel["field"])
                break
    return channels


def _select_cells(table: Table, labels: Labels) -> Table:
    rows, groups = table.rows, table.list_column_groups()
    if "rows" in labels:
        row_labels = np.array(table.list_row_labels(), object)
        rows = rows.iloc[np.concatenate([np.flatnonzero(row_labels == x) for x in labels["rows"]])]
    if "columns" in labels:
        key_count = table.key_column_count
        groups[key_count:] = [
            keys
            for label in labels["columns"]
            for keys in groups[key_count:]
            if table.shown[keys[0]].label == label
        ]
    columns = {key: table.shown[key] for keys in groups for key in keys}
    return replace(table, rows=rows, columns=columns, prepared={})


def _select_marks(figure: Figure, labels: Labels) -> Figure:
    spec, frames, data = copy.deepcopy(figure.full_spec), dict(figure.frames), figure.data
    all_labels, channels = list_labels(figure), _find_channels(figure)
    for dimension, kept in labels.items():
        field = channels[dimension]["field"]
        dropped = set(all_labels[dimension]) - set(kept)
        data = data[~_match_dropped_labels(data, kept, dropped)]
        values: dict[str, object] = {}
        for name, frame in frames.items():
            if field in frame:
                is_dropped = frame[field].astype(str).isin(dropped)
                data = data[~_match_dropped_rows(data, frame[~is_dropped], frame[is_dropped])]
                frames[name] = frame[~is_dropped]
                values |= {str(value): value for value in frame[field].tolist()}
        for channel in spec_tree.iter_channels(
            spec, {*sum(_CHANNELS.values(), ()), "shape", "strokeDash", "xOffset", "yOffset"}
        ):
            if channel.get("field") == field and spec_tree.is_categorical(channel):
                spec_tree.set_domain(channel, [values.get(label, label) for label in kept])
        if figure.grid:
            spec["usermeta"][dimension] = kept
        elif dimension == "rows" and isinstance(spec.get("height"), int):
            spec["height"] = max(40, spec["height"] * len(kept) // len(all_labels[dimension]))
    return Figure.from_spec(spec, frames, data, figure.caption)


def _match_dropped_rows(
    data: pd.DataFrame, kept: pd.DataFrame, dropped: pd.DataFrame
) -> np.ndarray:
    """Return which rows of the CSV `data` equal a dropped chart row and no kept one."""
    shared = [name for name in data if name in kept]

    def list_keys(frame: pd.DataFrame) -> list[tuple[str, ...]]:
        return [tuple(map(str, row)) for row in frame[shared].to_numpy(object)]

    only_dropped = set(list_keys(dropped)) - set(list_keys(kept))
    return np.array([key in only_dropped for key in list_keys(data)], bool)


def _match_dropped_labels(data: pd.DataFrame, kept: list[str], dropped: set[str]) -> np.ndarray:
    """Return which rows of the CSV `data` hold the parts of a dropped label and of no kept one."""
    kept_parts, dropped_parts = (
        [set(label.split(LABEL_SEPARATOR)) for label in labels] for labels in (kept, dropped)
    )
    rows = [tuple(map(str, row)) for row in data.select_dtypes(exclude="number").to_numpy(object)]
    is_dropped = {}
    for row in set(rows):
        texts = {*row, *map(get_condition_label, row)}
        is_dropped[row] = any(map(texts.issuperset, dropped_parts)) and not any(
            map(texts.issuperset, kept_parts)
        )
    return np.array([is_dropped[row] for row in rows], bool)
