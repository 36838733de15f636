"""selection.json: the pinned figures and tables, from which they are built again after a run."""

import json

from pydantic import Field

from gengap.dashboard.exporting import presets
from gengap.dashboard.figures.registry import FigureRequest
from gengap.dashboard.styling.layout import Layout
from gengap.pipeline.common.errors import GengapError
from gengap.pipeline.common.validation import Settings, validate_settings

MAX_SELECTION_BYTES = 1 << 20


class Pin(FigureRequest):
    """A figure or table with the user's edits."""

    layout: Layout = Layout()

    @classmethod
    def from_request(cls, request: FigureRequest) -> Pin:
        return cls(**dict(request))


class Selection(Settings):
    preset: str = presets.DEFAULT_PRESET
    pins: list[Pin] = Field(min_length=1)

    def to_json(self) -> bytes:
        pins = [pin.model_dump(exclude_defaults=True) for pin in self.pins]
        values = {"preset": self.preset, "pins": pins}
        return json.dumps(values, indent=1, ensure_ascii=False).encode() + b"\n"


def parse_selection(data: bytes, location: object) -> Selection:
    """Parse a selection file. Errors are prefixed with `location`."""
    if len(data) > MAX_SELECTION_BYTES:
        raise GengapError(f"{location} is over the limit of 1 MB for a selection file.")
    try:
        values = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise GengapError(f"{location} is not valid JSON: {error}.") from error
    if not isinstance(values, dict):
        raise GengapError(f"{location} is not a selection file. The Report page saves one.")
    selection = validate_settings(Selection, values, location)
    presets.get_preset(selection.preset)
    return selection
