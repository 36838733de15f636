"""Comparing two stored models, as a regression gate."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gengap.pipeline.common import paths
from gengap.pipeline.common.errors import GengapError, format_truncated_list
from gengap.pipeline.common.paths import PathLike
from gengap.pipeline.inference.calibration import fit_stored_threshold, validate_target_fpr
from gengap.pipeline.store.model_comparison import compare_models
from gengap.pipeline.store.results import Results

DEFAULT_MARGIN = 0.01
SIGNIFICANCE_LEVEL = 0.05
MIN_COVERAGE = 0.95  # of the old model's images, in each class under each condition
DETECTABLE_REGRESSION = 0.1  # beyond the margin; the comparison must be able to rule this out


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`.

    Attributes:
        old: The id of the old model.
        new: The id of the new model.
        margin: The largest change that is tolerated.
        false_alarms: The target FPR that set both thresholds, or None for the stored ones.
        rows: One row per condition, metric and source, with `n`, `n_independent`, `old`, `new`,
            `difference` and its bounds, `p`, `p_holm` and `verdict`. A row whose source is null
            is the mean over the sources.
        left_out: Each source and condition that only one of the models has scores for.
        inconclusive_reasons: Why the data cannot show that `new` is no worse; empty if it can.
    """

    old: str
    new: str
    margin: float
    false_alarms: float | None
    rows: pd.DataFrame
    left_out: pd.DataFrame
    inconclusive_reasons: list[str]

    @property
    def worse(self) -> bool:
        """Whether any metric is significantly worse, by more than the margin."""
        return bool((self.rows["verdict"] == "worse").any())

    @property
    def passed(self) -> bool:
        """Whether no metric is worse, and the comparison could have detected it."""
        return not self.worse and not self.inconclusive_reasons

    def to_dict(self) -> dict[str, Any]:
        """Return the comparison as JSON-serialisable values."""
        rows = self.rows.astype(object).where(self.rows.notna(), None)
        return {
            "old": self.old,
            "new": self.new,
            "margin": self.margin,
            "false_alarms": self.false_alarms,
            "worse": self.worse,
            "passed": self.passed,
            "inconclusive_reasons": self.inconclusive_reasons,
            "rows": rows.to_dict("records"),
            "left_out": self.left_out.to_dict("records"),
        }


def compare(
    old: str,
    new: str,
    *,
    margin: float = DEFAULT_MARGIN,
    false_alarms: float | None = None,
    db: PathLike | None = None,
) -> Comparison:
    """Run paired tests of AUC, TPR and FPR on the test images that two stored models both scored.

    A row's verdict is `worse` or `better` if the change exceeds `margin` and its Holm-adjusted
    p-value is below 0.05.

    Args:
        old: The id of the deployed model.
        new: The id of the model that is to replace it.
        margin: The largest tolerated change of AUC, TPR or FPR, in [0, 1).
        false_alarms: A target FPR in (0, 1). Each model is then compared at its own threshold for
            that FPR, not at its stored threshold.
        db: The database file. The default is `$GENGAP_DB`, or `results.duckdb`.

    Returns:
        A `Comparison`. Gate on `passed`: `worse` is also False when the data is insufficient.

    Raises:
        GengapError: If an argument is out of range, a model is unknown, the models have no test
            image in common, or there are too few real images for `false_alarms`.
    """
    if not 0 <= margin < 1:
        raise GengapError(f"--margin must be in [0, 1), such as 0.01; got {margin:g}.")
    if false_alarms is not None:
        validate_target_fpr(false_alarms)
    with Results(paths.get_database_path(db)) as results:
        thresholds = {
            model: fit_stored_threshold(results, model, false_alarms)
            for model in (old, new)
            if false_alarms is not None
        }
        rows, coverage = compare_models(results, old, new, thresholds)
        if rows.empty:
            raise GengapError(
                f"{old} and {new} have no stored test score in common. Images are matched by "
                "source, name and condition. `gengap evaluate` scores a directory with a study's "
                "models."
            )
        left_out = _list_uncompared(results, (old, new), rows)
    gain = _compute_gain(rows).round(9)
    is_significant = (rows["p_holm"] < SIGNIFICANCE_LEVEL) & (gain.abs() > margin)
    rows["verdict"] = (gain > 0).map({True: "better", False: "worse"}).where(is_significant, "same")
    reasons = [*_check_coverage(coverage), *_check_power(rows, margin + DETECTABLE_REGRESSION)]
    return Comparison(old, new, margin, false_alarms, rows, left_out, reasons)


def describe_row(row: Any) -> str:
    """Name a row of `Comparison.rows`, such as "TPR on sdxl (clean)"."""
    subject = "over all sources" if pd.isna(row.source) else f"on {row.source}"
    return f"{row.metric.upper()} {subject} ({row.condition})"


def _compute_gain(rows: pd.DataFrame) -> pd.Series:
    """Return the differences, signed so that positive is better for every metric."""
    return rows["difference"].where(rows["metric"] != "fpr", -rows["difference"])


def _list_uncompared(results: Results, models: tuple[str, str], rows: pd.DataFrame) -> pd.DataFrame:
    keys = ["source", "condition"]
    scored = pd.concat(
        results.list_scored_sources(results.get_model(model)["study"]) for model in models
    )
    scored = scored[scored["model"].isin(models)][keys].drop_duplicates().sort_values(keys)
    return scored[~pd.MultiIndex.from_frame(scored).isin(pd.MultiIndex.from_frame(rows[keys]))]


def _check_coverage(coverage: pd.DataFrame) -> Iterator[str]:
    """Yield a reason for each part of the old model's test images that was not compared."""
    for is_real, label in ((True, "real"), (False, "fake")):
        class_rows = coverage[coverage["is_real"] == is_real]
        if class_rows.empty:
            yield f"The old model has no test scores of {label} images."
        for condition, rows in class_rows.groupby("condition", sort=False):
            old_count, compared_count = rows["n_old"].sum(), rows["n_compared"].sum()
            missing_sources = rows["source"][rows["n_compared"] == 0]
            if compared_count < MIN_COVERAGE * old_count:
                yield (
                    f"Only {compared_count:,} of the old model's {old_count:,} {label} images "
                    f"({condition}) have a score of the new model; {MIN_COVERAGE:.0%} are "
                    "required. Images are matched by source, name and condition."
                )
            elif len(missing_sources):
                yield (
                    f"The new model has no score for {format_truncated_list(missing_sources)} "
                    f"({condition})."
                )


def _check_power(rows: pd.DataFrame, tolerance: float) -> Iterator[str]:
    """Yield a reason if a regression larger than `tolerance` may have gone undetected.

    The 95% interval of each mean over sources must exclude such a regression. Single sources are
    often too small for that, so they count only if their observed regression is that large.
    """
    gain = _compute_gain(rows)
    # If no image changed, the paired interval has no width. The exact binomial bound for zero
    # events says what fraction of further images may still change.
    half_width = np.maximum(
        (rows["difference_high"] - rows["difference"]).combine(
            rows["difference"] - rows["difference_low"], max
        ),
        1 - (SIGNIFICANCE_LEVEL / 2) ** (1 / rows["n_independent"]),
    )
    is_only_source = rows.groupby(["condition", "metric"])["n"].transform("size") == 1
    is_summary = rows["source"].isna() | is_only_source
    possible_regression = (half_width - gain).where(is_summary, -gain)
    undecided = rows[(possible_regression > tolerance) & (rows["verdict"] != "worse")]
    if len(undecided):
        descriptions = (
            f"{describe_row(row)} with n = {row.n_independent:,.0f}"
            for row in undecided.itertuples()
        )
        yield (
            f"There are too few independent images to rule out a regression of {tolerance:g} in "
            f"{format_truncated_list(descriptions)}. Add test images, or raise --margin."
        )
