"""Flag rates at any threshold, and the thresholds of stored models for a target FPR."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from gengap.pipeline.common.errors import GengapError, format_unknown_name
from gengap.pipeline.stats import intervals, thresholds
from gengap.pipeline.stats.samples import Cell, Sample
from gengap.pipeline.store import samples
from gengap.pipeline.store.queries import ModelView
from gengap.pipeline.store.results import Results
from gengap.pipeline.store.samples import SamplesBySource

THRESHOLD_METRICS = ("tpr", "fpr", "accuracy", "balanced_accuracy", "f1")
_EMPTY_SAMPLE = Sample.from_logits([])


class FprTarget(NamedTuple):
    """A target FPR, and the real sources to fit on: by default, each model's training sources."""

    rate: float
    sources: tuple[str, ...] = ()


@dataclass(frozen=True)
class DecisionThreshold:
    """One model's threshold. All fields but `logit` are set only for an `FprTarget`."""

    logit: float
    fit: thresholds.ThresholdFit | None = None
    sources: tuple[str, ...] = ()
    # The sources whose test images were used in the fit, and the threshold for each of their folds.
    cross_fitted_sources: tuple[str, ...] = ()
    fold_logits: np.ndarray = field(default_factory=lambda: np.empty(0))

    def apply_to_samples(self, model_samples: SamplesBySource) -> dict[str, Sample]:
        return {
            source: sample.apply_threshold(
                self.fold_logits[sample.groups % len(self.fold_logits)]
                if source in self.cross_fitted_sources
                else self.logit
            )
            for source, sample in model_samples.items()
        }

    def compute_tpr_margins(self, fakes: Sample) -> tuple[float, float]:
        """Return the lower and upper margins of the TPR due to the threshold's sampling error."""
        if self.fit is None:
            return 0.0, 0.0
        min_count = fakes.apply_threshold(self.fit.logit_high).flagged_count
        max_count = fakes.apply_threshold(self.fit.logit_low).flagged_count
        return (
            max(fakes.flagged_count - min_count, 0) / len(fakes),
            max(max_count - fakes.flagged_count, 0) / len(fakes),
        )


def fit_model_threshold(
    results: Results, model: str, target: FprTarget
) -> DecisionThreshold | None:
    """Return None if `model` has no scores of the real sources under the headline condition."""
    study = results.get_model(model)["study"]
    return fit_study_thresholds(results, study, target, model).get(model)


def fit_study_thresholds(
    results: Results, study: str, target: FprTarget, model: str | None = None
) -> dict[str, DecisionThreshold]:
    """Return the threshold of each model of `study`, or only of `model`."""

    def fit_thresholds() -> dict[str, DecisionThreshold]:
        real_sources = results.list_sources(study).query("is_real")["source"].tolist()
        if unknown_names := [name for name in target.sources if name not in real_sources]:
            raise GengapError(format_unknown_name("real source", unknown_names[0], real_sources))
        headline = results.list_conditions(study)[0]
        paired_reals = samples.get_paired_reals(results, study)
        study_validation, study_test = (
            samples.load_study_samples(results, study, headline, split, model)
            for split in ("valid", "test")
        )
        fitted_thresholds = {}
        for row in results.list_models(study).to_dict("records"):
            validation = study_validation.get(row["model"], {})
            training_reals = to_name_list(row["saw_reals"]) or [
                real for fake in to_name_list(row["saw"]) for real in paired_reals.get(fake, ())
            ]
            validation_reals = [name for name in real_sources if name in validation]
            selected_sources = (
                target.sources
                or [name for name in validation_reals if name in training_reals]
                or validation_reals
                or real_sources
            )
            available = {**study_test.get(row["model"], {}), **validation}
            if reals := {name: available[name] for name in selected_sources if name in available}:
                test_sources = [name for name in reals if name not in validation]
                fitted_thresholds[row["model"]] = _fit_threshold(reals, test_sources, target.rate)
        return fitted_thresholds

    return results.get_or_compute(("thresholds", study, target, model), fit_thresholds)


def _fit_threshold(
    reals: SamplesBySource, cross_fitted_sources: Sequence[str], target_fpr: float
) -> DecisionThreshold:
    pooled = Sample.concatenate(list(reals.values()))
    fit = thresholds.fit_threshold(pooled, target_fpr)
    fold_logits = (
        thresholds.cross_fit_thresholds(pooled, target_fpr) if cross_fitted_sources else np.empty(0)
    )
    return DecisionThreshold(fit.logit, fit, tuple(reals), tuple(cross_fitted_sources), fold_logits)


def to_name_list(names: object) -> list[str]:
    """Convert a value of a VARCHAR[] column to a list. NULL becomes an empty list."""
    return list(names) if isinstance(names, np.ndarray | list) else []


def compute_cell_rates(results: Results, cells: Sequence[Cell]) -> pd.DataFrame:
    """Return each cell's confusion counts and rates, using the same macros as the stored views."""
    counts = [[len(c.real), len(c.fake), c.fake.flagged_count, c.real.flagged_count] for c in cells]
    rows = results.fetch_cached(
        """SELECT *, n_fake - hits AS misses, n_real - false_alarms AS passes,
               unnest(rates(hits, false_alarms, n_fake, n_real)),
               ratio(hits, hits + false_alarms) AS fake_precision,
               ratio(hits, n_fake) AS fake_recall, f1_score(hits, false_alarms, n_fake) AS fake_f1,
               ratio(passes, passes + misses) AS real_precision,
               ratio(passes, n_real) AS real_recall, f1_score(passes, misses, n_real) AS real_f1
           FROM (SELECT c[1] AS n_real, c[2] AS n_fake, c[3] AS hits, c[4] AS false_alarms
                 FROM (SELECT unnest($counts::VARCHAR::BIGINT[][]) AS c))""",
        counts=str(counts),  # passed as text, because DuckDB is slow to bind a long list
    )
    bounds = pd.DataFrame(
        [intervals.compute_clustered_intervals(cell, "tpr", "fpr", "accuracy") for cell in cells]
    )
    return rows.assign(**{name: values.fillna(rows[name]) for name, values in bounds.items()})


def compute_flag_rates(results: Results, flagged_samples: Sequence[Sample]) -> pd.DataFrame:
    """Return each sample's `n`, `flagged`, and `rate` with its interval."""
    rows = compute_cell_rates(results, [Cell(_EMPTY_SAMPLE, sample) for sample in flagged_samples])
    renames = {"n_fake": "n", "hits": "flagged"}
    renames |= {f"tpr{suffix}": f"rate{suffix}" for suffix in ("", "_low", "_high")}
    return rows[list(renames)].rename(columns=renames)


def compute_rates_by_source(
    results: Results, view: ModelView, threshold: DecisionThreshold | float
) -> pd.DataFrame:
    """Return the flag rate of each source's test images, real sources first."""
    threshold = _to_decision_threshold(threshold)
    model_samples = threshold.apply_to_samples(
        samples.load_model_samples(results, view.model, view.condition)
    )
    sources = results.list_sources(view.study)[["source", "is_real"]]
    rows = sources[sources["source"].isin(model_samples)].reset_index(drop=True)
    rows = rows.join(compute_flag_rates(results, [model_samples[name] for name in rows["source"]]))
    if threshold.fit and len(rows):
        margins = [
            (0, 0) if is_real else threshold.compute_tpr_margins(model_samples[source])
            for source, is_real in zip(rows["source"], rows["is_real"], strict=True)
        ]
        rows["rate_low"], rows["rate_high"] = intervals.widen_interval(
            rows["rate"], rows["rate_low"], rows["rate_high"], *np.transpose(margins)
        )
    return rows


def compute_rates_by_generator(
    results: Results, view: ModelView, threshold: DecisionThreshold | float, base_rate: float = 0.5
) -> pd.DataFrame:
    """Return `compute_cell_rates` for each generator against its paired real sources.

    The column `right` is the precision if that generator made `base_rate` of all images.
    """
    model_samples = _to_decision_threshold(threshold).apply_to_samples(
        samples.load_model_samples(results, view.model, view.condition)
    )
    cells = samples.build_cells(model_samples, samples.get_paired_reals(results, view.study))
    rows = compute_cell_rates(results, list(cells.values())).assign(source=list(cells))
    for suffix, fpr_suffix in (("", ""), ("_low", "_high"), ("_high", "_low")):
        true_positives = base_rate * rows[f"tpr{suffix}"]
        false_positives = (1 - base_rate) * rows[f"fpr{fpr_suffix}"]
        rows[f"right{suffix}"] = true_positives / (true_positives + false_positives)
    return rows


def _to_decision_threshold(threshold: DecisionThreshold | float) -> DecisionThreshold:
    return threshold if isinstance(threshold, DecisionThreshold) else DecisionThreshold(threshold)
