"""The vocabulary of labels and splits in directory, column, array and class names."""

import os
import re
from functools import lru_cache
from itertools import pairwise
from typing import Literal, NamedTuple

Label = Literal["real", "fake"]
REAL: Label = "real"
FAKE: Label = "fake"
SPLITS = ("train", "valid", "test")

_STRONG_LABELS = {"real": REAL, "reals": REAL, "fake": FAKE, "fakes": FAKE}
# These can also name a subject, as in fake/nature, so a strong label takes precedence.
_WEAK_LABELS = {
    **dict.fromkeys(("nature", "natural", "authentic", "genuine", "pristine"), REAL),
    **dict.fromkeys(("ai", "synthetic", "generated"), FAKE),
}
# Classifiers name their classes with words that would be ambiguous as directory names.
_CLASS_LABELS = {
    **_STRONG_LABELS,
    **_WEAK_LABELS,
    **dict.fromkeys(("realism", "human", "hum", "photo", "photograph"), REAL),
    **dict.fromkeys(("realness", "authenticity", "genuineness"), REAL),
    **dict.fromkeys(("deepfake", "aigc", "artificial", "fakeness"), FAKE),
}
_CLASS_STOP_WORDS = ("image", "images", "art", "face", "faces", "data", "made", "gen")
_NEGATIONS = ("not", "non", "no")
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainset"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "valset", "validset"), "valid"),
    **dict.fromkeys(("test", "testing", "testset", "eval", "evaluation"), "test"),
    **dict.fromkeys(("holdout", "heldout"), "test"),
}
_STOP_WORDS = frozenset(
    [
        *("image", "images", "img", "imgs", "photo", "photos", "face", "faces", "data", "dataset"),
        *("set", "x", "arr", "sample", "samples", "batch", "part", "shard", "vs", "and"),
        *("split", "subset"),
        *("default", "partial"),  # in Hugging Face's Parquet conversions
    ]
)
# Second words of generator names that start with `real`, as in real_esrgan.
_REAL_GENERATOR_WORDS = ("esrgan", "esrnet", "cugan", "basicvsr", "sr", "vis", "dream")


class ParsedName(NamedTuple):
    label: Label | None = None
    split: str | None = None
    is_weak_label: bool = False
    is_name: bool = False  # a proper name: of a generator, a camera or a subject


def escape_filename(name: str) -> str:
    """Return `name` with bytes that are not valid UTF-8 as backslash escapes."""
    return name if name.isascii() else os.fsencode(name).decode(errors="backslashreplace")


def tokenize_name(text: str) -> list[str]:
    """Split `text` into case-folded runs of letters and runs of digits."""
    return re.findall(r"[^\W\d_]+|\d+", text.casefold())


def split_camel_case(text: str) -> str:
    """Return `text` with a space before each inner capital: `TrainData` gives `Train Data`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text)


@lru_cache(maxsize=4096)
def parse_name(text: str) -> ParsedName:
    """Parse a name such as `1_fake`, `REAL` or `train_real`. `real-esrgan` is a proper name."""
    words = tokenize_name(split_camel_case(text))
    words = [word for word in words if not word.isdigit() and word not in _STOP_WORDS]
    is_version = re.search(r"\d\.\d", text)
    if is_version or not all(
        word in _STRONG_LABELS or word in _WEAK_LABELS or word in _SPLIT_WORDS for word in words
    ):
        return ParsedName(is_name=True)
    labels = {
        label for word in words if (label := _STRONG_LABELS.get(word) or _WEAK_LABELS.get(word))
    }
    splits = {_SPLIT_WORDS[word] for word in words if word in _SPLIT_WORDS}
    return ParsedName(
        labels.pop() if len(labels) == 1 else None,
        splits.pop() if len(splits) == 1 else None,
        is_weak_label=not any(word in _STRONG_LABELS for word in words),
    )


def parse_label_prefix(text: str) -> Label | None:
    """Return the label that starts a proper name such as `real_coco` or `fake-sdxl`."""
    first, *rest = tokenize_name(text) or [""]
    if not rest or any(word in _STRONG_LABELS for word in rest):
        return None
    return None if first == REAL and rest[0] in _REAL_GENERATOR_WORDS else _STRONG_LABELS.get(first)


def has_real_word(text: str) -> bool:
    """Return whether a proper name has a word for real, as `ffhq_real` and `authentic-2k` do."""
    words = tokenize_name(split_camel_case(text))
    return any(
        _CLASS_LABELS.get(word) == REAL and following not in _REAL_GENERATOR_WORDS
        for word, following in pairwise([*words, ""])
    )


def is_nature_word(text: str) -> bool:
    """Return whether `text` is GenImage's word for real, which is also a common subject."""
    parsed = parse_name(text)
    has_word = not {"nature", "natural"}.isdisjoint(tokenize_name(text))
    return parsed.label == REAL and parsed.is_weak_label and has_word


def parse_class_label(text: str) -> Label | None:
    """Return the label of a class name such as `artificial`, `Human` or `not_ai`."""
    words = [
        word for word in tokenize_name(text) if word not in _CLASS_STOP_WORDS and not word.isdigit()
    ]
    is_negated = bool(words) and words[0] in _NEGATIONS
    labels = {_CLASS_LABELS.get(word) for word in (words[1:] if is_negated else words)}
    if len(labels) != 1 or (label := labels.pop()) is None:
        return None
    return invert_label(label) if is_negated else label


def invert_label(label: Label) -> Label:
    return REAL if label == FAKE else FAKE
