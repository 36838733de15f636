"""The phrases that pages and captions share, so that one concept has one name everywhere."""

import re

from gengap.pipeline.images.conditions import CLEAN, MATCHED

EXPOSURE_LABELS = {"unseen": "Unseen", "seen": "Seen", "unknown": "Training data unknown"}
AVERAGE_LABELS = {"pooled": "pooled over images", "macro": "mean over generators"}
# How an FPR's real sources relate to training, by `real_exposure`.
REAL_EXPOSURE_LABELS = {
    "unseen": "real sources not in training",
    "seen": "real sources in training",
    "mixed": "some real sources in training",
    "unknown": "training data unknown",
}
# A rate over fewer images than this is de-emphasised, and never makes a headline.
MIN_HEADLINE_IMAGE_COUNT = 20
LABEL_SEPARATOR = " · "  # between the parts of a compound label, such as "scout · unseen"
_CONDITION_LABELS = {
    CLEAN: "Original images",
    MATCHED: "Format-matched",
    "web": "Recompressed (web)",
}


def get_condition_label(condition: str) -> str:
    if quality := re.fullmatch(r"jpeg:(\d+)", condition):
        return f"JPEG {quality[1]}"
    return _CONDITION_LABELS.get(condition, condition)


def join_sentences(*sentences: str) -> str:
    """Join the sentences that are not empty."""
    return " ".join(filter(None, sentences))


def format_percent(rate: float) -> str:
    """Format a rate that the user chose, with no more digits than they gave."""
    return f"{100 * rate:g}%"
