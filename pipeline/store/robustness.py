"""Conditions ordered by severity, and how pooled rates change along them."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from gengap.pipeline.images.conditions import CLEAN, MATCHED
from gengap.pipeline.store.results import Results
from gengap.pipeline.store.selection import ScoreSelection

# Family titles are choices of figures, so they are part of file names and selection.json.
OTHER_FAMILY, MATCHING_FAMILY = "Other conditions", "Raw and matched files"
MIN_TPR_DROP, MIN_FPR_RISE = 0.10, 0.05
_BASELINE_NAMES = (CLEAN, MATCHED, "original", "orig", "none", "raw")
# gengap's own `jpeg:75`, and other tools' spellings such as `jpeg75`, `JPG_q75` and `blur-0.5`.
_STEP_PATTERN = re.compile(
    r"([^\W\d_]+?)([:=_ -]*)(?:(?:q|qf|quality|sigma)[:=_ -]*)?(\d+(?:\.\d*)?)"
)


class _Family(NamedTuple):
    title: str
    smaller_is_harsher: bool


_FAMILY_BY_PREFIX = {
    **dict.fromkeys(("jpeg", "jpg"), _Family("JPEG quality", True)),
    "webp": _Family("WebP quality", True),
    "blur": _Family("Blur, sigma in pixels", False),
    "resize": _Family("Resize factor", True),
    "noise": _Family("Noise, in levels", False),
    "fit": _Family("Long side, in pixels", True),
    "crop": _Family("Centre crop, in pixels", True),
}


def group_conditions(conditions: Sequence[str]) -> dict[str, list[str]]:
    """Map each family's title to the baseline condition, then its own from mild to harsh.

    `conditions` starts with the headline. If none is unaltered, a family starts with its mildest.
    """
    baselines = [name for name in conditions if name.casefold() in _BASELINE_NAMES][:1]
    if not baselines and _parse_condition(conditions[0])[0] == OTHER_FAMILY:
        baselines = [conditions[0]]
    families: dict[str, list[str]] = {}
    for condition in conditions:
        if condition not in baselines:
            families.setdefault(_parse_condition(condition)[0], []).append(condition)
    steps = {
        title: [*baselines, *sorted(families[title], key=lambda name: _parse_condition(name)[1])]
        for title in sorted(families, key=lambda one: (one == MATCHING_FAMILY, one == OTHER_FAMILY))
    }
    comparable = {title: names for title, names in steps.items() if len(names) > 1}
    return comparable or ({OTHER_FAMILY: list(conditions)} if len(conditions) > 1 else {})


def restrict_to_common_sources(results: Results, selection: ScoreSelection) -> ScoreSelection:
    """Keep the sources that have results under all selected conditions.

    Otherwise a pooled rate would change with its sources, and not only with the condition.
    """
    scored = results.list_scored_sources(selection.study)
    scored = scored[scored["condition"].isin(selection.conditions)]
    condition_counts = scored.groupby("source")["condition"].nunique()
    common = condition_counts.index[condition_counts == len(selection.conditions)]
    if len(common) in (0, len(condition_counts)):
        return selection
    return replace(selection, where=(*selection.where, ("source", tuple(common))))


def summarize_degradation(metrics: pd.DataFrame, conditions: Sequence[str]) -> pd.DataFrame:
    """Return each detector's row under its worst condition, the most robust detector first.

    `metrics` has one row of pooled metrics for each detector and condition, and `conditions` starts
    with the baseline, whose columns get the prefix `baseline_`. The worst condition has the lowest
    balanced accuracy. `degrades_at` is the first condition under which the TPR falls by
    MIN_TPR_DROP or the FPR rises by MIN_FPR_RISE, and leaves the baseline's interval.
    `is_complete` says whether the detector has results under every condition.
    """
    is_baseline = metrics["condition"] == conditions[0]
    baseline = metrics[is_baseline].set_index("detector").add_prefix("baseline_")
    rows = metrics[~is_baseline].merge(baseline.reset_index(), on="detector")
    rows = rows.sort_values("condition", key=lambda names: names.map(conditions.index))
    has_lower_tpr = (rows["baseline_tpr"] - rows["tpr"]).round(9) >= MIN_TPR_DROP
    has_higher_fpr = (rows["fpr"] - rows["baseline_fpr"]).round(9) >= MIN_FPR_RISE
    is_degraded = (has_lower_tpr & (rows["tpr"] < rows["baseline_tpr_low"])) | (
        has_higher_fpr & (rows["fpr"] > rows["baseline_fpr_high"])
    )
    # With one class, its rate alone orders the rows. Without rates, the AUC does.
    quality = rows["balanced_accuracy"].fillna(rows["tpr"]).fillna(1 - rows["fpr"])
    rows = rows.assign(
        quality=quality.fillna(rows["auc"]),
        degrades_at=rows["detector"].map(
            rows[is_degraded].groupby("detector")["condition"].first()
        ),
        is_complete=rows.groupby("detector")["condition"].transform("size") == len(conditions) - 1,
    )
    worst = rows.iloc[::-1].sort_values("quality", kind="stable").drop_duplicates("detector")
    ranked = worst.sort_values(["is_complete", "quality"], ascending=False, kind="stable")
    return ranked.drop(columns="quality").reset_index(drop=True)


def _parse_condition(condition: str) -> tuple[str, float]:
    """Return the title of the condition's family, and its severity within that family."""
    if condition in (CLEAN, MATCHED):
        return MATCHING_FAMILY, 0
    if match := _STEP_PATTERN.fullmatch(condition.casefold()):
        prefix, separator, value = match.groups()
        if family := _FAMILY_BY_PREFIX.get(prefix):
            return family.title, -float(value) if family.smaller_is_harsher else float(value)
        if separator == ":":
            return condition.partition(":")[0], float(value)
    return OTHER_FAMILY, 0
