"""Paired tests: two detectors over their seeds, on the images that both scored."""

from typing import NamedTuple

import pandas as pd

from gengap.pipeline.stats import aggregation, intervals
from gengap.pipeline.store import cell_metrics, samples
from gengap.pipeline.store.common_images import select_common_images
from gengap.pipeline.store.grouping import get_thresholds
from gengap.pipeline.store.results import Results
from gengap.pipeline.store.selection import ScoreSelection

# The exposures of the first and the second side that each part of a comparison takes.
_PARTS = {
    "unseen": (("unseen", "unknown"), ("unseen", "unknown")),
    "seen": (("seen", "unknown"), ("seen", "unknown")),
    "seen by first only": (("seen",), ("unseen",)),
    "seen by second only": (("unseen",), ("seen",)),
}


class PairedComparison(NamedTuple):
    generators: pd.DataFrame  # by source: first, second, their AUC difference, p and p_holm
    overall: pd.Series  # the same for the mean over all cells
    common_cells: aggregation.CommonCells  # its rows have `first` and the scores in `cell`

    def test_mean_difference(self, metric: str) -> pd.Series:
        """Return `overall` for `metric`: auc, tpr or fpr."""
        return _compute_differences(self.common_cells.rows, metric, "study").iloc[0]


def compare_by_exposure(
    results: Results, first: pd.DataFrame, second: pd.DataFrame, selection: ScoreSelection
) -> dict[str, PairedComparison]:
    """Return one comparison for each exposure, so that seen and unseen are never averaged.

    The key is "unknown" if the training data of both sides is. A generator that only one side has
    seen is compared only if the sides have no models with the same exposure to it.
    """
    exposures = [cell_metrics.get_cell_exposures(side) for side in (first, second)]
    is_unknown = all(side.eq("unknown").all() for side in exposures)
    parts = {"unknown": (("unknown",), ("unknown",))} if is_unknown else _PARTS
    comparisons: dict[str, PairedComparison] = {}
    for name, accepted in parts.items():
        sides = [
            cell_metrics.keep_widest_training_sets(rows[row_exposures.isin(names)])
            for rows, row_exposures, names in zip((first, second), exposures, accepted, strict=True)
        ]
        if name.endswith("only"):
            covered = [s for one in comparisons.values() for s in one.generators["source"]]
            sides = [rows[~rows["tested_on"].isin(covered)] for rows in sides]
        if comparison := compare_detectors(results, sides[0], sides[1], selection):
            comparisons[name] = comparison
    return comparisons


def compare_detectors(
    results: Results,
    first: pd.DataFrame,
    second: pd.DataFrame,
    selection: ScoreSelection | None = None,
) -> PairedComparison | None:
    """Test the AUC difference of two sets of rows of the view `metrics`, under one condition.

    `selection` gives the real sources and the operating point. Returns None if `first` and `second`
    have no scored image in common.
    """
    if first.empty or second.empty:
        return None
    rows = pd.concat([first.assign(first=True), second.assign(first=False)])
    # These two models may have more images in common than all the ranked ones.
    rows = rows.drop(columns=["detector", "missing_count", "is_comparable"], errors="ignore")
    study, condition = rows.iloc[0][["study", "condition"]]
    selection = selection or ScoreSelection(study)
    thresholds = get_thresholds(results, selection)
    stored_samples = samples.load_study_samples(results, study, condition)
    study_samples = {
        model: thresholds[model].apply_to_samples(stored_samples[model])
        for model in set(rows["model"]) & stored_samples.keys() & thresholds.keys()
    }
    paired_reals = cell_metrics.get_selected_pairing(results, selection)
    has_scores = [
        fake in study_samples.get(model, {}) for model, fake in rows[["model", "tested_on"]].values
    ]
    common = aggregation.select_common_cells(rows[has_scores], "auc", ["first"])
    if common.rows["first"].nunique() < 2 or "tested_on" in common.disjoint_fields:
        return None
    bucket_count, cells = samples.get_bucket_count(results, study, len(common.rows)), {}
    for fake, models in common.rows.groupby("tested_on")["model"]:
        common_samples = select_common_images(
            [study_samples[model] for model in models], (fake, *paired_reals[fake])
        )
        if fake in common_samples[0] and len(common_samples[0]) > 1:
            pairing = {fake: paired_reals[fake]}
            for index, model_samples in zip(models.index, common_samples, strict=True):
                cells[index] = samples.build_cells(model_samples, pairing, bucket_count)[fake]
    if not cells:
        return None
    rows = common.rows.loc[sorted(cells)].assign(cell=pd.Series(cells))
    rows["n_fake"] = [len(cell.fake) for cell in rows["cell"]]
    generators = _compute_differences(rows, "auc", "tested_on")
    generators = generators.rename(columns={"tested_on": "source"})
    generators["p_holm"] = intervals.adjust_holm(generators["p"].to_numpy())
    overall = _compute_differences(rows, "auc", "study").iloc[0]
    overall["n"] = generators["n"].sum()
    return PairedComparison(generators, overall, common._replace(rows=rows))


def _compute_differences(rows: pd.DataFrame, metric: str, by: str) -> pd.DataFrame:
    values = [cell.estimate_metric(metric).value for cell in rows["cell"]]
    return aggregation.compute_differences(rows.assign(**{metric: values}), metric, [by])
