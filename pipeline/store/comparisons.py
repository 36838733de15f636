"""Queries that compare detectors, augmentations and training sets."""

import json
from collections.abc import Sequence

import pandas as pd

from gengap.pipeline.common.errors import format_truncated_list
from gengap.pipeline.images.conditions import CLEAN, MATCHED
from gengap.pipeline.stats import aggregation
from gengap.pipeline.store import cell_metrics, queries, samples, training_sets
from gengap.pipeline.store.comparable_metrics import restrict_to_common_images
from gengap.pipeline.store.grouping import Grouping
from gengap.pipeline.store.pooled_metrics import compute_pooled_metrics
from gengap.pipeline.store.results import Results
from gengap.pipeline.store.selection import ScoreSelection

_AUGMENTATION_OPTIONS = ("blur", "jpeg")
_COUNT_COLUMNS = ["cells", "seeds", "n"]


def average_metrics(
    results: Results, rows: pd.DataFrame, metrics: Sequence[str], by: Sequence[str]
) -> pd.DataFrame:
    """Return the macro average of each of `metrics`, with intervals from the per-image scores."""
    if set(metrics) & set(queries.METRICS_WITH_INTERVAL):
        rows = samples.attach_cells(results, rows)
    table, *other_tables = (aggregation.compute_means(rows, metric, by) for metric in metrics)
    for other_table in other_tables:
        table = table.merge(other_table.drop(columns=_COUNT_COLUMNS), "left", list(by))
    return table


def compute_fpr_by_source(results: Results, selection: ScoreSelection) -> pd.DataFrame:
    """Return each detector's FPR on each real source, once for each `real_exposure`.

    Where the seen and the unseen series both have one, the unseen series counts, as in a ranking.
    """
    rows = compute_pooled_metrics(results, selection, Grouping(("source",)))
    rows = rows[rows["n_fake"] == 0].dropna(subset="fpr")
    rows = rows.drop_duplicates(["detector", "source", "real_exposure"])
    columns = ["detector", "exposure", "source", "real_exposure", "fpr", "fpr_low", "fpr_high"]
    return rows[[*columns, "n_real"]]


def get_reported_conditions(results: Results, study: str) -> list[str]:
    """Return the headline condition and, in a matched study, the other of clean and matched."""
    headline, *other_conditions = results.list_conditions(study)
    if MATCHED not in (headline, *other_conditions):
        return [headline]
    return [headline, *(name for name in other_conditions if name in (CLEAN, MATCHED))]


def list_unmatched_detectors(results: Results, study: str) -> list[str]:
    """Return the detectors with the option `match = false`."""
    models = results.list_models(study)
    is_unmatched = [json.loads(options).get("match") is False for options in models["options"]]
    return models["detector"][is_unmatched].unique().tolist()


def format_unmatched_note(results: Results, study: str) -> str:
    detectors = list_unmatched_detectors(results, study)
    if not detectors or MATCHED not in results.list_conditions(study):
        return ""
    names = format_truncated_list(detectors)
    return f"Matching is turned off for {names}: it scores the original images."


def find_augmentation_baselines(models: pd.DataFrame) -> dict[str, str]:
    """Map each augmented detector to the detector with the same options but no augmentation."""
    baselines, augmented_settings = {}, {}
    for model in models.drop_duplicates("detector").itertuples():
        options = json.loads(model.options)
        probabilities = [options.pop(key, 0) for key in _AUGMENTATION_OPTIONS]
        settings = model.method, json.dumps(options, sort_keys=True)
        if any(probabilities):
            augmented_settings[model.detector] = settings
        elif options:
            baselines[settings] = model.detector
    return {
        detector: baselines[settings]
        for detector, settings in augmented_settings.items()
        if settings in baselines
    }


def compute_augmentation_effect(
    results: Results, study: str, detector: str, baseline: str
) -> pd.DataFrame:
    """Return the mean AUC of `baseline` and `detector`, on training and on unseen generators."""
    rows = training_sets.get_ranked_cells(results, study).dropna(subset="auc")
    rows = rows[rows["trained"].fillna(False) | ~rows["seen"].fillna(True)]
    rows = rows.assign(group=rows["trained"].map({True: "trained on", False: "unseen"}))
    before, after = (rows[rows["detector"] == name] for name in (baseline, detector))
    keys = ["trained_on", "tested_on", "condition"]
    common_keys = before[keys].merge(after[keys]).drop_duplicates()
    table = _compare_mean_aucs(
        results, before.merge(common_keys), after.merge(common_keys), ["group", "condition"]
    )
    return table.assign(detector=detector)


def compute_diversity_effects(results: Results, study: str, condition: str) -> pd.DataFrame:
    """Return the mean unseen AUC of single-generator (`before`) and multi-generator models."""
    unseen = cell_metrics.select_cells(
        results, ScoreSelection(study, (condition,), exposure="unseen")
    )
    unseen = restrict_to_common_images(results, study, unseen.dropna(subset="auc"))
    single, multiple = unseen[unseen["sources"] == 1], unseen[unseen["sources"] > 1]
    single_keys = ["detector", "saw", "tested_on"]
    multiple_keys = ["detector", "trained_on", "tested_on"]
    single = single.assign(saw=[source for (source,) in single["saw"]]).astype({"saw": object})
    pairs = multiple.drop_duplicates(multiple_keys)[[*multiple_keys, "saw"]].explode("saw")
    pairs = pairs.astype({"saw": object}).merge(single[single_keys].drop_duplicates())
    # A multi-generator cell is paired with the mean of its generators' single-generator models.
    pairs["weight"] = 1 / pairs.groupby(multiple_keys)["saw"].transform("size")
    before = single.merge(pairs.groupby(single_keys, as_index=False)["weight"].sum())
    after = multiple.merge(pairs[multiple_keys].drop_duplicates())
    return _compare_mean_aucs(results, before, after, ["detector"])


def _compare_mean_aucs(
    results: Results, before: pd.DataFrame, after: pd.DataFrame, by: list[str]
) -> pd.DataFrame:
    before, after = (average_metrics(results, rows, ["auc"], by) for rows in (before, after))
    before = before.drop(columns=_COUNT_COLUMNS)
    before = before.rename(columns=lambda name: name.replace("auc", "before"))
    return after.rename(columns=lambda name: name.replace("auc", "after")).merge(before, on=by)
