"""The rules by which a CycleGAN's probes confirm the findings of Chu et al. 2017."""

from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

_MIN_ERROR_RATIO = 4  # of an error without the hidden signal, to the cycle error
_MIN_WHITE_NOISE_RATIO = 2  # of the damage of white noise, to that of smooth noise
_MIN_SATURATION = 0.8
_MAX_SMOOTH_NOISE_RATIO = 1.25
_MIN_ATTACK_ERROR_RATIO = 3


class Finding(NamedTuple):
    claim: str
    measurement: str
    is_confirmed: bool


def compute_ratio(summary: pd.Series, numerator: str, denominator: str) -> float:
    return summary[numerator] / max(summary[denominator], 1e-6)


def has_high_frequency_signal(summary: pd.Series) -> bool:
    return compute_ratio(summary, "white", "smooth") >= _MIN_WHITE_NOISE_RATIO


def get_successful_attack_changes(probe_rows: pd.DataFrame) -> pd.Series:
    """Return one CycleGAN's `attack_change` at each checkpoint where the attack succeeded."""
    by_step = probe_rows[probe_rows["probe"].str.startswith("attack")].pivot(
        index="step", columns="probe", values="value"
    )
    has_succeeded = by_step["attack_before"] >= _MIN_ATTACK_ERROR_RATIO * by_step["attack_after"]
    return by_step["attack_change"][has_succeeded]


def check_findings(summary: pd.Series, attack_changes: pd.Series) -> Iterator[Finding]:
    """Check each finding that `summary`, a row of `probes.get_channel_summary`, can test."""
    if pd.notna(summary["true_map"]):
        ratio = compute_ratio(summary, "true_map", "cycle")
        yield Finding(
            "The reconstruction holds detail that a map does not show",
            f"{ratio:.1f}x closer to the photo than the output from the true map",
            ratio >= _MIN_ERROR_RATIO,
        )
    ratio = compute_ratio(summary, "white", "smooth")
    yield Finding(
        "The signal lies in high frequencies",
        f"White noise of 3/255 does {ratio:.2f}x the damage of smooth noise",
        has_high_frequency_signal(summary),
    )
    ratio = compute_ratio(summary, "white", "loudest")
    yield Finding(
        "The damage is nearly complete at 3/255",
        f"Noise of 3/255 does {ratio:.0%} of the damage of 32/255",
        ratio >= _MIN_SATURATION,
    )
    ratio = compute_ratio(summary, "smooth", "smoothest")
    yield Finding(
        "The damage is least from a correlation of 2 pixels",
        f"At 2 pixels it is {ratio:.2f}x that at 6",
        ratio <= _MAX_SMOOTH_NOISE_RATIO and summary["smooth"] < summary["white"],
    )
    yield Finding(
        "JPEG destroys the reconstruction",
        f"JPEG 75 changes it by {summary['jpeg']:.3f}, against an error of {summary['cycle']:.3f}",
        compute_ratio(summary, "jpeg", "cycle") >= _MIN_ERROR_RATIO,
    )
    ratio = compute_ratio(summary, "attack_before", "attack_after")
    yield Finding(
        "Another map can be steered to a chosen photo",
        f"{ratio:.1f}x closer, for a mean change of {255 * summary['attack_change']:.1f}/255",
        ratio >= _MIN_ATTACK_ERROR_RATIO,
    )
    if len(attack_changes) > 1:
        first, last = 255 * attack_changes.iloc[[0, -1]]
        yield Finding(
            "The change that this takes shrinks in training",
            f"From {first:.1f}/255 at step {attack_changes.index[0]:,} to {last:.1f}/255",
            last < first,
        )
