"""The style file: display names, order and colours of detectors, sources and conditions."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import tomlkit
from PIL import ImageColor
from pydantic import AfterValidator, StringConstraints

from gengap.dashboard.figures.wording import LABEL_SEPARATOR, get_condition_label
from gengap.pipeline.common.errors import GengapError
from gengap.pipeline.common.paths import PathLike
from gengap.pipeline.common.validation import Settings, validate_settings

MAX_STYLE_BYTES = 1 << 20
# Captions use these as ordinary words, so a source of that name is renamed only as a whole label.
_PROSE_WORDS = frozenset(
    {"all", "fake", "fakes", "generated", "images", "mean", "model", "real", "seen", "test"}
    | {"detector", "generator", "train", "unknown", "unseen", "validation"}
)
# A name is not renamed inside a longer name, a number or a path.
_NAME_START, _NAME_END = r"(?<![\w/-])(?<!\w[.:])", r"(?![\w/-]|[.:]\w)"


def _convert_to_hex(colour: str) -> str:
    try:
        return f"#{bytes(ImageColor.getrgb(colour)[:3]).hex().upper()}"
    except ValueError:
        raise ValueError(f"expected a colour such as '#0072B2' or 'teal', got {colour!r}") from None


Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=500)]


class DisplayStyle(Settings):
    """Every key, and every entry of `order`, is a stored name. Unknown names are ignored."""

    order: list[Name] = []
    names: dict[Name, Name] = {}
    colours: dict[Name, Annotated[str, AfterValidator(_convert_to_hex)]] = {}

    @property
    def is_empty(self) -> bool:
        return not (self.order or self.names or self.colours)

    def add_aliases(self, training_set_labels: Mapping[str, str]) -> DisplayStyle:
        """Return a style that also covers the default labels of conditions and training sets."""

        def get_alias(name: str) -> str:
            return training_set_labels.get(name) or get_condition_label(name)

        return DisplayStyle(
            order=[label for name in self.order for label in (name, get_alias(name))],
            names={get_alias(name): value for name, value in self.names.items()} | self.names,
            colours={get_alias(name): value for name, value in self.colours.items()} | self.colours,
        )

    def rename_text(self, text: str) -> str:
        """Replace the stored names in a label or a sentence by their display names."""
        if text in self.names:
            return self.names[text]
        if self._name_pattern is None:
            return text
        return LABEL_SEPARATOR.join(
            self.names.get(part) or self._name_pattern.sub(lambda match: self.names[match[0]], part)
            for part in text.split(LABEL_SEPARATOR)
        )

    def rename_labels(self, labels: Iterable[str]) -> dict[str, str]:
        """Map each label to a distinct display label, so that two series never merge."""
        renamed = {label: self.rename_text(label) for label in labels}
        values = list(renamed.values())
        return {
            label: value if value == label or values.count(value) == 1 else f"{value} ({label})"
            for label, value in renamed.items()
        }

    def get_rank(self, label: object) -> int:
        """Return the sort key of a label. Labels that are not in `order` come last."""
        ranks = (self.order.index(name) for name in split_label(label) if name in self.order)
        return next(ranks, len(self.order))

    def get_colour(self, label: object) -> str | None:
        return next(
            (self.colours[name] for name in split_label(label) if name in self.colours), None
        )

    def to_toml(self) -> str:
        return tomlkit.dumps(self.model_dump(exclude_defaults=True))

    @cached_property
    def _name_pattern(self) -> re.Pattern[str] | None:
        if not self.names:
            return None
        names = [name for name in self.names if name not in _PROSE_WORDS and not name.isdigit()]
        alternatives = "|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)"
        return re.compile(f"{_NAME_START}(?:{alternatives}){_NAME_END}")


NO_STYLE = DisplayStyle()
StyleSource = PathLike | Mapping[str, Any] | DisplayStyle | None


def split_label(label: object) -> list[str]:
    """Return a compound label itself, followed by its parts."""
    return list(dict.fromkeys([str(label), *str(label).split(LABEL_SEPARATOR)]))


def parse_style(data: bytes, location: object) -> DisplayStyle:
    """Parse a style file. Errors are prefixed with `location`."""
    if len(data) > MAX_STYLE_BYTES:
        raise GengapError(f"{location} is over the limit of 1 MB for a style file.")
    try:
        values = tomllib.loads(data.decode("utf-8-sig"))
    except ValueError as error:
        raise GengapError(f"{location} is not valid TOML: {error}.") from error
    return validate_settings(DisplayStyle, values, location)


def load_style(source: StyleSource) -> DisplayStyle:
    """Return the style of a TOML file, or of a mapping with the same keys."""
    if source is None or isinstance(source, DisplayStyle):
        return source or NO_STYLE
    if isinstance(source, Mapping):
        return validate_settings(DisplayStyle, source, "style")
    try:
        with Path(source).expanduser().open("rb") as file:
            return parse_style(file.read(MAX_STYLE_BYTES + 1), source)
    except OSError as error:
        raise GengapError(f"Cannot read the style file {source}: {error.strerror}.") from error
