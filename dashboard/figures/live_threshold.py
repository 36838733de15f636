"""The live threshold chart of a `ThresholdView`, for the Thresholds page and the HTML report."""

from typing import NamedTuple

from gengap.dashboard.charts.live_threshold import Spec, build_live_threshold_spec
from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.threshold_view import (
    DEFAULT_RULE,
    SeriesKey,
    ThresholdView,
    list_exposures,
)
from gengap.dashboard.figures.wording import MIN_HEADLINE_IMAGE_COUNT, REAL_EXPOSURE_LABELS
from gengap.pipeline.store.selection import get_exposures, summarize_exposures
from gengap.pipeline.store.threshold_sweep import ThresholdSweep, compute_threshold_sweep


class LiveChart(NamedTuple):
    spec: Spec  # self-contained Vega-Lite; the page also needs charts.live_threshold.SLIDER_CSS
    sweep: ThresholdSweep


def list_scored_detectors(context: Context) -> list[str]:
    """Return the detectors with per-image scores, those tested on unseen generators first."""
    scored = context.results.list_scored_sources(context.study).query("has_scores")["model"]
    detectors = context.models["detector"][context.models["model"].isin(scored)].unique()
    return sorted(
        detectors, key=lambda name: list_exposures(context, SeriesKey(name, None, None)) == ["seen"]
    )


def make_default_view(context: Context, detector: str) -> ThresholdView:
    """Return `detector` at threshold 0.5 under the headline condition, unseen if it can be."""
    series = SeriesKey(detector, None, None)
    exposure = next(iter(list_exposures(context, series)), None)
    series = series._replace(exposure=exposure)
    return ThresholdView(context, series, context.conditions[0], DEFAULT_RULE)


def build_live_chart(view: ThresholdView) -> LiveChart:
    """Return the chart with its slider at the view's threshold. Callers must not mutate it."""

    def build_chart() -> LiveChart:
        sweep = compute_threshold_sweep(view.group, view.median_logit)
        exposures = get_exposures(view.context.results, view.context.study)
        reals = view.group.replicates[0].reals
        summary = summarize_exposures({exposures[part.model][part.source] for part in reals})
        training_reals = {
            part.source
            for part in reals
            if summary == "mixed" and exposures[part.model][part.source] == "seen"
        }
        fpr_note = REAL_EXPOSURE_LABELS.get(summary or "", "").capitalize()
        spec = build_live_threshold_spec(
            sweep, _format_heading(view), MIN_HEADLINE_IMAGE_COUNT, training_reals, fpr_note
        )
        return LiveChart(spec, sweep)

    cache_key = "live threshold chart", view.selection, view.series, view.rule[0]
    return view.context.results.get_or_compute(cache_key, build_chart)


def _format_heading(view: ThresholdView) -> str:
    match view.rule:
        case ("probability", probability):
            return f"Threshold {probability} (logit {view.median_logit:.2f})"
        case ("file", logit):
            return f"Threshold: logit {logit:g}"
        case ("false-alarms", float(target_fpr), *_):
            return f"Target FPR {100 * target_fpr:g}%: {view.format_fitted_threshold()}"
    return f"Least cost: {view.format_fitted_threshold()}"
