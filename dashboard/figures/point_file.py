"""The point.json of a `ThresholdView`, as `gengap score --at` reads it."""

import numpy as np
import pandas as pd

from gengap.dashboard.figures.context import get_model_key
from gengap.dashboard.figures.threshold_view import SeriesKey, ThresholdView, get_model_ids
from gengap.dashboard.figures.wording import REAL_EXPOSURE_LABELS
from gengap.pipeline.common.errors import format_truncated_list
from gengap.pipeline.config.operating_point import OperatingPoint, Rate
from gengap.pipeline.store import digests, training_sets

# JSON has no infinity. A logit of this size flags nothing, or everything, just as well.
MAX_LOGIT = 1e9


def get_deployed_model(view: ThresholdView) -> pd.Series:
    """Return the view's model. For a whole detector, return the one with the most training sources.

    The models that hold a source out estimate how that one will do on new sources.
    """
    context, results = view.context, view.context.results
    if model_ids := get_model_ids(context, view.series):
        return results.get_model(model_ids[0])
    training = training_sets.describe_training_sets(results, context.study)
    models = context.models[context.models["detector"] == view.series.detector]
    candidates = training.loc[models["model"]].assign(
        is_runnable=lambda rows: rows.index.isin(
            results.list_runnable_models(context.study)["model"]
        )
    )
    best_first = candidates.sort_values(
        ["ranked", "sources", "is_runnable"], ascending=False, kind="stable"
    )
    return results.get_model(best_first.index[0])


def build_operating_point(view: ThresholdView) -> OperatingPoint:
    """Return the deployed model's threshold, with its own rates under the headline condition."""
    context, results, model = view.context, view.context.results, get_deployed_model(view)
    model_id = model["model"]
    model_view = ThresholdView(
        context, SeriesKey(*get_model_key(model)), context.conditions[0], view.rule
    )
    threshold = model_view.thresholds[model_id]
    digest = results.get_or_compute(
        ("digest", model_id), lambda: digests.get_model_digest(results, model)
    )
    source_rates = model_view.compute_source_rates()
    fake_rates = source_rates[~source_rates["is_real"]]
    if threshold.fit:
        set_on = format_truncated_list(threshold.sources)
        return OperatingPoint.from_threshold(model_id, digest, threshold.fit, set_on, fake_rates)
    logit = float(np.clip(threshold.logit, -MAX_LOGIT, MAX_LOGIT))
    pooled = model_view.compute_metrics().iloc[0]
    if not pooled["n_real"]:
        return OperatingPoint.from_logit(model_id, digest, logit, None, 0, "", fake_rates)
    fpr = Rate.from_estimate(*pooled[["fpr", "fpr_low", "fpr_high"]])
    real_names = format_truncated_list(source_rates["source"][source_rates["is_real"]])
    measured_on = f"{real_names} ({REAL_EXPOSURE_LABELS[pooled['real_exposure']]})"
    return OperatingPoint.from_logit(
        model_id, digest, logit, fpr, int(pooled["n_real"]), measured_on, fake_rates
    )
