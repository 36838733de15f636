"""Listed images, before any pixel is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from gengap.pipeline.common.errors import GengapError
from gengap.pipeline.common.labels import Label

if TYPE_CHECKING:
    import pandas as pd

# The location of an image in an archive: a part (an array, a column, an entry) and a row of it.
Member = tuple[str, int]


@dataclass(slots=True)
class Item:
    name: str  # relative to the listed directory or manifest, with forward slashes
    file: str
    label: Label | None = None
    split: str | None = None
    scope: str = ""  # the generator or collection; "" if nothing names one
    member: Member | None = None
    metadata: dict[str, str] | None = None  # a table's remaining columns
    partner: str | None = None  # the real scope that the directory layout pairs a fake with


@dataclass
class ImageTable:
    """Images and the columns that describe them, as a reader found them: not yet interpreted."""

    file: Path
    items: list[Item]
    cells: pd.DataFrame | None = None  # text, one row for each item
    class_names: Sequence[str] = ()  # the names of the numbers in the column `label`
    manifests: list[Item] = field(default_factory=list)  # inside the same archive
    warnings: list[str] = field(default_factory=list)  # what the reader skipped
    is_single_image: bool = False  # the file stands for an image, not for a directory


@dataclass(frozen=True)
class ReadOptions:
    one: Label | None = None  # the label that 1 means
    roles: Mapping[str, str] = field(default_factory=dict)  # by normalized column name


class UnreadableArchiveError(GengapError):
    """An archive is damaged or incomplete, or its contents are not images."""
