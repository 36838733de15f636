"""A finished figure or table, with its data and caption: what a page shows and export writes."""

import copy
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from typing import Any, Literal, NamedTuple

import altair as alt
import pandas as pd
from altair.utils.schemapi import debug_mode

from gengap.dashboard.charts import style, text_metrics
from gengap.dashboard.charts.primitives import Grid

Spec = dict[str, Any]  # a Vega-Lite specification, or a part of one

_CONFIG: dict[str, Spec] = {
    "axis": {"labelFlush": False, "labelPadding": 6, "titlePadding": 8},
    "legend": {"offset": 12, "padding": 0},
    "view": {"stroke": None},
}
_altair_lock = threading.RLock()  # Altair's validation mode and data transformer are global


def _register_frame(data: Any, frames: dict[int, pd.DataFrame]) -> Any:
    """Replace a DataFrame by a named reference. Altair would convert it to JSON, which is slow."""
    frames.setdefault(id(data), data)
    return {"name": f"data{list(frames).index(id(data))}"}


alt.data_transformers.register("gengap", _register_frame)


@contextmanager
def skip_schema_validation() -> Iterator[None]:
    """Build charts without validating each part. The tests validate whole specifications."""
    with _altair_lock, debug_mode(False):
        yield


def iter_views(spec: Spec) -> Iterator[Spec]:
    """Yield `spec` and every layered, concatenated or faceted view below it."""
    yield spec
    for key in ("layer", "hconcat", "vconcat", "concat"):
        for view in spec.get(key, ()):
            yield from iter_views(view)
    if "spec" in spec:
        yield from iter_views(spec["spec"])


@dataclass
class Figure:
    chart: style.Chart  # None if the figure was made by `from_spec`
    data: pd.DataFrame  # the rows of its CSV file
    caption: str
    prepared: dict[str, Any] = field(default_factory=dict)  # a cache for the page that renders it

    @classmethod
    def from_spec(
        cls, spec: Spec, frames: dict[str, pd.DataFrame], data: pd.DataFrame, caption: str
    ) -> Figure:
        """Make a figure from the edited `full_spec` and `frames` of another."""
        figure = cls(None, data, caption)
        figure._serialized = spec, frames
        return figure

    @cached_property
    def _serialized(self) -> tuple[Spec, dict[str, pd.DataFrame]]:
        frames: dict[int, pd.DataFrame] = {}
        with skip_schema_validation(), alt.data_transformers.enable("gengap", frames=frames):
            spec = self.chart.to_dict(validate=False)
        config = _CONFIG | {"legend": _CONFIG["legend"] | spec.get("config", {}).get("legend", {})}
        named_frames = {f"data{index}": frame for index, frame in enumerate(frames.values())}
        return spec | {"config": config}, named_frames

    @property
    def full_spec(self) -> Spec:
        """The specification with its title, but without data. Callers must not mutate it."""
        return self._serialized[0]

    @property
    def frames(self) -> dict[str, pd.DataFrame]:
        """The datasets that the specification refers to by name."""
        return self._serialized[1]

    @property
    def stretches(self) -> bool:
        """Whether the chart fills the available width. A matrix has a fixed width."""
        return isinstance(self.full_spec.get("width"), int)

    @property
    def title(self) -> str:
        return self.full_spec.get("title", {}).get("text", "")

    @property
    def subtitle(self) -> str:
        return self.full_spec.get("title", {}).get("subtitle", "")

    @property
    def grid(self) -> Grid | None:
        """The metadata of a matrix or an image grid, from which an export lays it out again."""
        metadata = self.full_spec.get("usermeta")
        return Grid(**metadata) if metadata else None

    def build_spec(self, width: int, *, on_screen: bool = False) -> Spec:
        """Return the specification without data or title, with legends wrapped to `width` pixels.

        With `on_screen`, legends wrap to the width that the browser gives the chart.
        """
        spec = copy.deepcopy(self.full_spec)
        spec.pop("title", None)
        spec.pop("usermeta", None)
        legend_width = "containerSize()[0]" if on_screen and self.stretches else width
        for view in iter_views(spec):
            for channel in view.get("encoding", {}).values():
                if isinstance(channel, dict) and channel.get("type") == "nominal":
                    _wrap_legend(channel, legend_width)
        autosize = {"type": "fit-x", "contains": "padding"} if self.stretches else {"type": "pad"}
        return spec | {"autosize": autosize}


def _wrap_legend(channel: Spec, width: int | str) -> None:
    if channel.get("legend") and (labels := (channel.get("scale") or {}).get("domain")):
        entry_width = 28 + min(style.MAX_LABEL_WIDTH, text_metrics.measure_max_width(labels, 12))
        channel["legend"]["columns"] = {
            "expr": f"max(1, floor(({width} - 50) / {entry_width:.0f}))"
        }


class Column(NamedTuple):
    """A table column. It is numeric if it has a `format`.

    `KEY_low` and `KEY_high` in the rows are its interval, and `KEY_sd` its deviation over seeds.
    """

    label: str
    format: str = ""
    best: Literal["max", "min"] | None = None
    joined: bool = False  # printed in the cell of the previous column
    csv_label: str = ""  # replaces `label` in the CSV header
    csv_only: bool = False  # not printed; it belongs to the previous column


Columns = Mapping[str, Column | str]


@dataclass
class Table:
    title: str
    rows: pd.DataFrame
    columns: Columns
    caption: str
    prepared: dict[str, Any] = field(default_factory=dict)  # a cache for the page that renders it
    shown: dict[str, Column] = field(init=False)  # `columns`, each as a Column

    def __post_init__(self) -> None:
        self.shown = {
            key: Column(column) if isinstance(column, str) else column
            for key, column in self.columns.items()
        }

    @property
    def data(self) -> pd.DataFrame:
        """The rows of the CSV file."""
        headers = {}
        for key, column in self.shown.items():
            headers[key] = column.csv_label or column.label
            for suffix in ("low", "high", "sd"):
                if (name := f"{key}_{suffix}") in self.rows and self.rows[name].notna().any():
                    headers[name] = f"{headers[key]} {suffix}"
        return self.rows[list(headers)].set_axis(list(headers.values()), axis=1)

    @property
    def key_column_count(self) -> int:
        """The number of leading columns that identify a row."""
        groups = self.list_column_groups()
        text_count = len(list(takewhile(lambda keys: not self.shown[keys[0]].format, groups)))
        return min(2, max(1, text_count), len(groups) - 1)

    def list_column_groups(self) -> list[list[str]]:
        """Return the keys of each printed column: one, then those that belong to it."""
        groups: list[list[str]] = []
        for key, column in self.shown.items():
            if column.joined or column.csv_only:
                groups[-1].append(key)
            else:
                groups.append([key])
        return groups

    def list_row_labels(self) -> list[str]:
        keys = [group[0] for group in self.list_column_groups()[: self.key_column_count]]
        return [
            ", ".join(map(self.format_value, keys, row, strict=True))
            for row in self.rows[keys].to_numpy(object)
        ]

    def format_value(self, key: str, value: Any) -> str:
        if number_format := self.shown[key].format:
            return style.format_number(value, number_format)
        return "" if pd.isna(value) else str(value)
