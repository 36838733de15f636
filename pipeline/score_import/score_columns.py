"""Score columns: what their names declare, parsing their cells, and selecting them."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from gengap.pipeline.common.errors import AmbiguousInputError, GengapError
from gengap.pipeline.common.labels import (
    FAKE,
    REAL,
    Label,
    parse_class_label,
    split_camel_case,
    tokenize_name,
)
from gengap.pipeline.readers import columns
from gengap.pipeline.stats.score_scales import Scale

_MISSING_VALUES = ("", "nan", "na", "n/a", "#n/a", "null", "none")
# The words for a score, in order of preference, with the scale that each declares.
_SCORE_WORDS: dict[str, Scale | None] = {
    **dict.fromkeys(("logit", "logits", "llr", "logodds"), "logit"),
    **dict.fromkeys(("logprob", "logprobs"), "log-probability"),
    **dict.fromkeys(("percent", "percentage", "pct"), "percent"),
    **dict.fromkeys(("probability", "prob", "probs", "proba", "p"), "probability"),
    **dict.fromkeys(("score", "prediction", "pred", "confidence")),
}
_CLASS_WORDS = ("class", "label", "output", "out")
_NON_SCORE_COLUMNS = ("width", "height", "id", "seed")
# A column whose name ends in one of these words describes the run, and is not a score.
_MEASUREMENT_WORDS = frozenset(("loss", "latency", "time", "seconds", "ms", "duration", "elapsed"))
_NUMBER_PATTERN = r"(?i)[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)? ?%?|inf|infinity)"
_SAMPLE_ROW_COUNT = 200


class ScoreName(NamedTuple):
    """What a column's name declares about its values."""

    is_generic: bool  # like `fake_probability`; any other name is that of a detector
    scale: Scale | None
    larger: Label | None
    rank: int  # of the generic columns, the one with the lowest rank is read
    class_prefix: str | None  # "logit" for `logit_0`; None unless the name ends in a class index


def parse_score_name(name: str) -> ScoreName:
    text = " ".join(tokenize_name(split_camel_case(name).replace("%", " pct")))
    text = re.sub(r"\b(?:log|ln) ?(?:p|probs?|proba|probability|softmax)\b", "logprob", text)
    words = text.replace("log odds", "logodds").split()
    score_words = [word for word in _SCORE_WORDS if word in words]
    other_words = [word for word in words if word not in (*_SCORE_WORDS, "is", "of", "y")]
    larger = parse_class_label(" ".join(other_words))
    is_generic = bool(larger or (score_words and not other_words))
    if not is_generic and REAL in map(parse_class_label, other_words):  # as in clip_prob_real
        larger = REAL
    *prefix, last_word = words or [""]
    has_class_index = last_word.isdigit() and (
        not prefix or prefix[-1] in (*_SCORE_WORDS, *_CLASS_WORDS)
    )
    if score_words == ["p"] and not (is_generic or has_class_index):
        score_words = []  # a letter of a detector's name
    return ScoreName(
        is_generic,
        _SCORE_WORDS[score_words[0]] if score_words else None,
        larger,
        list(_SCORE_WORDS).index(score_words[0]) if score_words else len(_SCORE_WORDS),
        " ".join(prefix) if has_class_index and not is_generic else None,
    )


def is_numeric(column: pd.Series) -> bool:
    """Return whether most cells are numbers, so that a few bad ones are reported by row."""
    sample = _normalize_numbers(column[~_find_missing(column)].head(_SAMPLE_ROW_COUNT))
    sample = sample.str.strip("()").str.rstrip("-")  # an accounting format's negative numbers
    return bool(len(sample)) and sample.str.fullmatch(_NUMBER_PATTERN).mean() > 0.5


def is_integer(column: pd.Series) -> bool:
    return bool((column.str.fullmatch(r"[+-]?\d+([.,]0)?") | _find_missing(column)).all())


def is_fractional(column: pd.Series) -> bool:
    return is_numeric(column) and not is_integer(column)


def parse_numbers(column: pd.Series, file: Path) -> pd.Series:
    """Return floats, with NaN for missing cells. A cell such as `97%` becomes 0.97."""
    cells = column[~_find_missing(column)]
    text = _normalize_numbers(cells)
    columns.reject_rows(~text.str.fullmatch(_NUMBER_PATTERN), cells, file, "a number")
    has_comma, has_point = (text.str.contains(mark, regex=False) for mark in ",.")
    if has_comma.any() and has_point.any():
        raise GengapError(
            f"{file}: the column '{column.name}' has both '{cells[has_comma].iloc[0]}' (row "
            f"{has_comma.idxmax()}) and '{cells[has_point].iloc[0]}' (row {has_point.idxmax()}). "
            "Use one decimal mark, and no thousands separator."
        )
    divisors = np.where(text.str.endswith("%"), 100, 1)
    values = text.str.rstrip(" %").str.replace(",", ".").astype(float) / divisors
    return values.reindex(column.index)


def find_score_columns(cells: pd.DataFrame) -> list[str]:
    """Return the best generic column of `cells`, else one column for each detector.

    Integer columns are the last resort.
    """
    names = {column: parse_score_name(column) for column in cells.columns}
    numeric = [
        column
        for column in names
        if columns.normalize_column_name(column) not in _NON_SCORE_COLUMNS
        and _MEASUREMENT_WORDS.isdisjoint(tokenize_name(column)[-1:])
        and is_numeric(cells[column])
    ]
    generic = sorted(
        (column for column, name in names.items() if name.is_generic),
        key=lambda column: (names[column].rank, names[column].larger != FAKE),
    )
    numeric_generic = [column for column in generic if column in numeric]
    continuous = [column for column in numeric_generic if not columns.is_binary(cells[column])]
    others = [column for column in numeric if column not in generic]
    fractional = [column for column in others if not is_integer(cells[column])]
    return continuous[:1] or fractional or numeric_generic[:1] or others or generic[:1]


def reject_class_outputs(cells: pd.DataFrame, file: Path) -> None:
    """Raise if the score columns `cells` may be one model's classes, not several detectors."""
    if len(cells.columns) < 2:
        return
    prefixes = pd.Series({column: parse_score_name(column).class_prefix for column in cells})
    outputs = list(prefixes.index[prefixes.notna() & prefixes.duplicated(keep=False)])
    if not outputs:
        sample = cells.head(_SAMPLE_ROW_COUNT).apply(parse_numbers, file=file).dropna()
        totals = sample.sum(axis=1)
        if len(totals) < 2 or not any(np.allclose(totals, total, 0.01) for total in (1, 100)):
            return
        outputs = list(cells.columns)
    raise AmbiguousInputError(
        f"{file}: the columns {', '.join(outputs)} may be the class outputs of one detector. Say "
        f"which output is fake, as in --columns {outputs[-1]}, or which is real, as in --columns "
        f"{outputs[0]} --larger real. For separate detectors, add --columns {','.join(cells)}."
    )


def find_other_class_columns(column: str, candidates: Sequence[str]) -> list[str]:
    """Return the `candidates` that are further class outputs of the model that gave `column`."""
    name = parse_score_name(column)
    names = {candidate: parse_score_name(candidate) for candidate in candidates}
    if name.class_prefix is not None:
        return [other for other in names if names[other].class_prefix == name.class_prefix]
    if not (name.is_generic and name.larger):
        return []
    same_word = {other: names[other] for other in names if names[other].rank == name.rank}
    for other, other_name in same_word.items():
        if other_name.is_generic and other_name.larger not in (None, name.larger):
            return [other]
    if name.larger == REAL and name.scale == "logit":  # logit_real, logit_sdxl, logit_flux
        return [other for other, other_name in same_word.items() if not other_name.is_generic]
    return []


def _find_missing(column: pd.Series) -> pd.Series:
    return column.str.casefold().isin(_MISSING_VALUES)


def _normalize_numbers(column: pd.Series) -> pd.Series:
    return column.str.replace("\N{MINUS SIGN}", "-").str.replace("\xa0", " ")
