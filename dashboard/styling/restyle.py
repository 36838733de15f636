"""Applies a DisplayStyle to a finished figure or table. Builders only ever see stored names."""

import copy
import json
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import pandas as pd

from gengap.dashboard.charts.figure_types import Figure, Spec, Table, iter_views
from gengap.dashboard.charts.style import SLANTED_LABELS, estimate_label_width
from gengap.dashboard.figures.registry import Output
from gengap.dashboard.styling import spec_tree
from gengap.dashboard.styling.display_style import DisplayStyle

_VERBATIM_COLUMNS = frozenset({"url", "image", "path", "file", "study", "model"})
_TEXT_KEYS = frozenset({"title", "text", "subtitle", "note", "titles"})
_LABEL_KEYS = frozenset({"domain", "sort", "values", "datum", "equal", "oneOf", "rows", "columns"})
_EXPRESSION_KEYS = frozenset({"test", "filter", "expr", "calculate", "labelExpr"})
_STRING_LITERAL = re.compile(r""""(?:[^"\\]|\\.)*"|'[^'\\]*'""")
_SORTED_BY_VALUE = re.compile(r"\b(worst|best|highest|lowest) first\b", re.IGNORECASE)
_LABEL_SUFFIX = "_display"


def apply_order_and_colours(output: Output, style: DisplayStyle, *, is_ranking: bool) -> Output:
    """Return `output` in the order and colours of `style`. A ranking keeps its own order."""
    if not (style.order or style.colours):
        return output
    texts = [output.caption, output.subtitle if isinstance(output, Figure) else ""]
    keeps_order = is_ranking or any(map(_SORTED_BY_VALUE.search, texts))
    if isinstance(output, Table):
        return output if keeps_order else _sort_table(output, style)
    spec = copy.deepcopy(output.full_spec)
    legend_channels = (*spec_tree.COLOUR_CHANNELS, "shape", "strokeDash")
    for channel in spec_tree.iter_channels(spec, legend_channels if keeps_order else None):
        if spec_tree.is_categorical(channel) and (domain := spec_tree.get_domain(channel)):
            spec_tree.set_domain(channel, sorted(domain, key=style.get_rank))
    if output.grid and not keeps_order:
        for dimension in ("rows", "columns"):
            spec["usermeta"][dimension] = sorted(spec["usermeta"][dimension], key=style.get_rank)
    for channel in spec_tree.iter_channels(spec, spec_tree.COLOUR_CHANNELS):
        if spec_tree.is_categorical(channel):
            _recolour_scale(channel.get("scale") or {}, style)
    return Figure.from_spec(spec, output.frames, output.data, output.caption)


def apply_names(output: Output, style: DisplayStyle, *, is_clickable: bool = False) -> Output:
    """Return `output` with display names. With `is_clickable`, selections report stored names."""
    if not style.names:
        return output
    caption = style.rename_text(output.caption)
    if isinstance(output, Table):
        labels = style.rename_labels(column.label for column in output.shown.values())
        columns = {
            key: column._replace(
                label=labels[column.label], csv_label=_rename_header(column.csv_label, style)
            )
            for key, column in output.shown.items()
        }
        rows = _rename_frame(output.rows, _map_labels([output.rows], style))
        return Table(style.rename_text(output.title), rows, columns, caption)
    labels = _map_labels([output.data, *output.frames.values()], style)
    spec = copy.deepcopy(output.full_spec)
    selected_fields = _list_selected_fields(spec) if is_clickable else set()
    spec = _rename_in_spec(
        spec, lambda text: labels.get(text) or style.rename_text(text), "", selected_fields
    )
    _slant_wide_labels(spec)
    frames = {}
    for name, frame in output.frames.items():
        frames[name] = _rename_frame(frame, labels)
        for field in selected_fields.intersection(frame):
            frames[name][field + _LABEL_SUFFIX] = frames[name][field]
            frames[name][field] = frame[field]
    for channel in spec_tree.iter_channels(spec):
        if (field := str(channel.get("field", ""))) in selected_fields:
            channel.update(field=field + _LABEL_SUFFIX, title=channel.get("title", field))
    return Figure.from_spec(spec, frames, _rename_frame(output.data, labels), caption)


def rename_live_sources(spec: Spec, style: DisplayStyle) -> Spec:
    """Return the live threshold chart with the display names of its sources."""
    sources = [
        row | {"source": style.rename_text(row["source"])} for row in spec["datasets"]["sources"]
    ]
    return spec | {"datasets": spec["datasets"] | {"sources": sources}}


def _slant_wide_labels(spec: Spec) -> None:
    """Slant a grid's column labels if a display name is wider than a cell."""
    if cell_size := spec.get("usermeta", {}).get("step"):
        for channel in spec_tree.iter_channels(spec, ["x"]):
            labels = spec_tree.get_domain(channel)
            if channel.get("axis") and labels and estimate_label_width(labels) > cell_size[0]:
                channel["axis"] |= SLANTED_LABELS


def _rename_header(header: str, style: DisplayStyle) -> str:
    return ": ".join(map(style.rename_text, header.split(": ")))


def _sort_table(table: Table, style: DisplayStyle) -> Table:
    names = table.rows[next(iter(table.shown))]
    rows = table.rows.iloc[pd.Series(map(style.get_rank, names)).argsort(kind="stable")]
    first, *groups = table.list_column_groups()

    def get_sort_key(keys: list[str]) -> tuple[bool, int]:
        column = table.shown[keys[0]]
        return bool(column.format), style.get_rank(column.label)

    if any(style.get_rank(table.shown[keys[0]].label) < len(style.order) for keys in groups):
        groups.sort(key=get_sort_key)
    columns = {key: table.shown[key] for keys in (first, *groups) for key in keys}
    return replace(table, rows=rows, columns=columns, prepared={})


def _recolour_scale(scale: Spec, style: DisplayStyle) -> None:
    """Series that differed in colour still do: only the first of them takes a shared new colour."""
    if not (isinstance(scale.get("domain"), list) and isinstance(scale.get("range"), list)):
        return
    replaced_colours: dict[str, str] = {}
    scale["range"] = list(scale["range"])
    for index, (label, old) in enumerate(zip(scale["domain"], scale["range"], strict=False)):
        new = style.get_colour(label)
        if new and (label in style.colours or replaced_colours.setdefault(new, old) == old):
            scale["range"][index] = new


def _list_text_columns(frame: pd.DataFrame) -> list[str]:
    return [
        str(name)
        for name, column in frame.items()
        if name not in _VERBATIM_COLUMNS
        and pd.api.types.infer_dtype(column) in ("string", "categorical")
    ]


def _map_labels(frames: list[pd.DataFrame], style: DisplayStyle) -> dict[str, str]:
    """Return the display label of each string in `frames` that `style` changes."""
    labels: dict[str, str] = {}
    for frame in frames:
        for name in _list_text_columns(frame):
            texts = [text for text in frame[name].unique() if isinstance(text, str)]
            labels |= {old: new for old, new in style.rename_labels(texts).items() if old != new}
    return labels


def _rename_frame(frame: pd.DataFrame, labels: dict[str, str]) -> pd.DataFrame:
    renamed = frame.copy(deep=False)
    for name in _list_text_columns(frame):
        if frame[name].isin(list(labels)).any():
            renamed[name] = frame[name].astype(object).map(lambda text: labels.get(text, text))
    return renamed


def _list_selected_fields(spec: Spec) -> set[str]:
    return {
        field
        for view in iter_views(spec)
        for parameter in view.get("params", ())
        if isinstance(parameter.get("select"), dict)
        for field in parameter["select"].get("fields", ())
    }


def _rename_in_spec(
    node: Any, rename: Callable[[str], str], key: str, stored_fields: set[str]
) -> Any:
    """Rename the labels and texts below `node`. `stored_fields` keep stored names in the data."""
    if isinstance(node, dict):
        return {
            name: _rename_in_spec(child, rename, name, stored_fields)
            for name, child in node.items()
        }
    if isinstance(node, list | tuple):
        return [_rename_in_spec(child, rename, key, stored_fields) for child in node]
    if not isinstance(node, str) or (
        key == "sort" and node in ("x", "y", "ascending", "descending")
    ):
        return node
    if key in _TEXT_KEYS or key in _LABEL_KEYS:
        return rename(node)
    if key in _EXPRESSION_KEYS and not any(f"datum.{field}" in node for field in stored_fields):

        def rename_literal(match: re.Match[str]) -> str:
            text = json.loads(match[0]) if match[0][0] == '"' else match[0][1:-1]
            return match[0] if rename(text) == text else json.dumps(rename(text))

        return _STRING_LITERAL.sub(rename_literal, node)
    return node
