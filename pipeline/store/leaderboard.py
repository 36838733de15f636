"""The ranking of pretrained detectors, with their known training sources and paired subjects."""

import pandas as pd

from gengap.pipeline.stats import intervals
from gengap.pipeline.stats.samples import Cell
from gengap.pipeline.store import samples
from gengap.pipeline.store.grouping import Grouping
from gengap.pipeline.store.pooled_metrics import compute_pooled_metrics
from gengap.pipeline.store.results import Results
from gengap.pipeline.store.selection import ScoreSelection


def build_leaderboard(results: Results, study: str, condition: str) -> pd.DataFrame:
    """Return each model's pooled metrics and its `images_per_second`, by descending AUC."""
    table = compute_pooled_metrics(
        results,
        ScoreSelection(study, (condition,)),
        Grouping(level="model", common_images=True),
    )
    speeds = results.list_models(study).set_index("model")["images_per_second"]
    table = table.join(speeds, on="model")
    return table.sort_values("auc", ascending=False, kind="stable", ignore_index=True)


def get_known_sources(results: Results, study: str) -> dict[str, list[str]]:
    """Map each detector that has the study key `known_sources` to those source names."""
    known_sources = {}
    for _, model in results.list_models(study).drop_duplicates("detector").iterrows():
        for entry in _get_study_settings(results, model).get("detectors", []):
            if entry["name"] == model["detector"] and entry.get("known_sources"):
                known_sources[entry["name"]] = entry["known_sources"]
    return known_sources


def get_same_subject_pairs(results: Results, study: str) -> dict[str, str]:
    """Map each fake source that has the study key `same_subjects` to that real source."""
    pairs = {}
    for _, source in results.list_sources(study).iterrows():
        settings = _get_study_settings(results, source).get("sources", {}).get(source["source"], {})
        if settings.get("same_subjects"):
            pairs[source["source"]] = settings["same_subjects"]
    return pairs


def compute_same_subject_aucs(results: Results, study: str, condition: str) -> pd.DataFrame:
    """Return each model's AUC of a fake source against only the real source of its subjects."""
    pairs, rows = get_same_subject_pairs(results, study), []
    samples_by_model = samples.load_study_samples(results, study, condition) if pairs else {}
    for model, by_source in samples_by_model.items():
        detector = results.get_model(model)["detector"]
        for fake, real in pairs.items():
            if fake in by_source and real in by_source:
                estimate = Cell(by_source[real], by_source[fake]).estimate_metric("auc")
                bounds = intervals.compute_interval(estimate)
                rows.append((model, detector, fake, real, estimate.value, *bounds))
    columns = ["model", "detector", "fake", "real", "auc", "auc_low", "auc_high"]
    return pd.DataFrame(rows, columns=columns)


def _get_study_settings(results: Results, row: pd.Series) -> dict:
    """Return the study keys of the run that stored `row`. An import has none."""
    return results.get_run_settings(row)[1].get("study", {})
