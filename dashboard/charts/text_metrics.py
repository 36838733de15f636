"""Text widths in the figures' font, Liberation Sans, which has the metrics of Arial."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

_CHARACTERS_BY_WIDTH = {  # in ems; any other character is as wide as a digit
    0.222: "ijl'",
    0.278: "ftI .,:;!/\\[]|·\xa0",
    0.333: 'r-(){}`"*',
    0.5: "cksvxyzJ^",
    0.611: "FTZ+<=>~",
    0.667: "ABEKPSVXY&",
    0.722: "CDHNRUw",
    0.778: "GOQ",
    0.833: "mM",
    0.889: "%",
    1.0: "W@…",
}
_DIGIT_WIDTH = 0.556
_WIDTHS = {char: width for width, chars in _CHARACTERS_BY_WIDTH.items() for char in chars}
_UNBREAKABLE_RUN = re.compile(r"[^ +/_-]*[ +/_-]*")


@lru_cache(maxsize=1 << 14)
def measure_width(text: str, font_size: float) -> float:
    return font_size * sum(
        _WIDTHS.get(char, 1.0 if unicodedata.east_asian_width(char) in "WF" else _DIGIT_WIDTH)
        for char in text
    )


def measure_max_width(texts: Iterable[object], font_size: float) -> float:
    return max((measure_width(str(text), font_size) for text in texts), default=0.0)


def wrap_text(text: str, max_width: float, font_size: float) -> list[str]:
    """Split `text` into lines. A long name breaks after `+`, `/`, `_` or `-`, or else anywhere."""
    lines = [""]
    for run in _UNBREAKABLE_RUN.findall(" ".join(text.split()).replace(" = ", "\xa0=\xa0")):
        for part in [run] if measure_width(run.rstrip(), font_size) <= max_width else run:
            if lines[-1] and measure_width((lines[-1] + part).rstrip(), font_size) > max_width:
                lines.append("")
            lines[-1] += part
    return [line.strip() for line in lines]
