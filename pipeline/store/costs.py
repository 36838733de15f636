"""The cost of errors, and the thresholds that minimise it on the validation split."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from gengap.pipeline.stats import metrics
from gengap.pipeline.stats.samples import Sample
from gengap.pipeline.store import rates, samples
from gengap.pipeline.store.results import Results

COST_IMAGE_COUNT = 1000


class CostModel(NamedTuple):
    base_rate: float  # the fraction of images that are fake
    cost_ratio: float  # the cost of a false negative, in false positives

    def compute_cost[Rates: (pd.Series, np.ndarray)](self, tpr: Rates, fpr: Rates) -> Rates:
        """Return the expected cost of `COST_IMAGE_COUNT` images, in false positives."""
        false_negative_cost = self.base_rate * self.cost_ratio * (1 - tpr)
        return COST_IMAGE_COUNT * (false_negative_cost + (1 - self.base_rate) * fpr)


class RocHull(NamedTuple):
    """The vertices of an ROC curve's convex hull, one of which is optimal for any costs."""

    logits: np.ndarray  # inf flags nothing, and -inf flags everything
    tpr: np.ndarray
    fpr: np.ndarray

    @classmethod
    def from_scores(cls, real_logits: np.ndarray, fake_logits: np.ndarray) -> RocHull:
        curve = metrics.RocCurve.from_scores(real_logits, fake_logits)
        # The midpoint between adjacent logits flags the same images with the largest margin.
        next_logits = np.concatenate([curve.thresholds[1:], [-np.inf]])
        midpoints = (curve.thresholds + next_logits) / 2
        indices = curve.find_convex_hull()
        return cls(midpoints[indices], curve.tpr[indices], curve.fpr[indices])

    def find_min_cost_index(self, cost_model: CostModel) -> int:
        return int(cost_model.compute_cost(self.tpr, self.fpr).argmin())


def fit_min_cost_thresholds(
    results: Results, study: str, cost_model: CostModel, model: str | None = None
) -> dict[str, rates.DecisionThreshold]:
    """Return the least-cost threshold of each model of `study`, or only of `model`.

    It is fitted on the validation images of the model's training sources, under the headline
    condition. A model without validation scores of both classes is left out.
    """
    hulls = results.get_or_compute(
        ("validation hulls", study, model), lambda: _compute_validation_hulls(results, study, model)
    )
    return {
        name: rates.DecisionThreshold(float(hull.logits[hull.find_min_cost_index(cost_model)]))
        for name, hull in hulls.items()
    }


def _compute_validation_hulls(
    results: Results, study: str, model: str | None
) -> dict[str, RocHull]:
    headline = results.list_conditions(study)[0]
    paired_reals = samples.get_paired_reals(results, study)
    hulls = {}
    for name, validation in samples.load_study_samples(
        results, study, headline, "valid", model
    ).items():
        row = results.get_model(name)
        generators = rates.to_name_list(row["saw"]) or list(paired_reals)
        real_sources = rates.to_name_list(row["saw_reals"]) or dict.fromkeys(
            real for generator in generators for real in paired_reals.get(generator, ())
        )
        reals, fakes = (
            Sample.concatenate([validation[source] for source in sources if source in validation])
            for sources in (real_sources, generators)
        )
        if len(reals) and len(fakes):
            hulls[name] = RocHull.from_scores(reals.logits, fakes.logits)
    return hulls
