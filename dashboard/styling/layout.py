"""A user's edits to one figure or table. The field names are keys in selection.json."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, FiniteFloat

from gengap.pipeline.common.errors import GengapError, format_unknown_name
from gengap.pipeline.common.filenames import make_safe_filename
from gengap.pipeline.common.validation import Settings

Dimension = Literal["series", "rows", "columns"]
Detail = Literal["fit", "all", "values"]
DIMENSIONS: tuple[Dimension, ...] = ("series", "rows", "columns")


def _validate_range(limits: list[float]) -> list[float]:
    if limits and not (len(limits) == 2 and limits[0] < limits[1]):
        raise ValueError(f"expected a minimum and a larger maximum, got {limits}")
    return limits


def _validate_file_name(name: str) -> str:
    if name and make_safe_filename(name.lower()) != name.lower():
        raise ValueError(f"expected up to 60 letters, digits, '-' and '_', got {name!r}")
    return name


AxisRange = Annotated[list[FiniteFloat], AfterValidator(_validate_range)]


class Layout(Settings):
    """An empty list keeps everything; None keeps the generated text. Labels are stored names."""

    rows: list[str] = []
    columns: list[str] = []
    detail: Detail = "fit"
    series: list[str] = []
    x_range: AxisRange = []
    y_range: AxisRange = []
    title: Annotated[str, Field(max_length=500)] | None = None
    subtitle: Annotated[str, Field(max_length=500)] | None = None
    caption: Annotated[str, Field(max_length=5000)] | None = None
    file_name: Annotated[str, AfterValidator(_validate_file_name)] = ""

    def select_labels(self, dimension: Dimension, labels: list[str]) -> list[str]:
        """Return the chosen labels in the chosen order. Raises GengapError for an unknown one."""
        for label in getattr(self, dimension):
            if label not in labels:
                noun = dimension if dimension == "series" else dimension.removesuffix("s")
                raise GengapError(format_unknown_name(noun, label, labels))
        return list(dict.fromkeys(getattr(self, dimension))) or labels

    def get_digest_fields(self) -> dict[str, Any]:
        """Return the edits that are hashed into the file name. Editing a text keeps the name."""
        edits = self.model_dump(
            include={*DIMENSIONS, "detail", "x_range", "y_range"}, exclude_defaults=True
        )
        return edits and self.model_dump(include={"rows", "columns", "detail"}) | edits
