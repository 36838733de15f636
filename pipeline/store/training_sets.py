"""Each model's training sources, and the metric rows that count towards rankings."""

import pandas as pd

from gengap.pipeline.stats.aggregation import UNKNOWN
from gengap.pipeline.store import samples
from gengap.pipeline.store.comparable_metrics import restrict_to_common_images
from gengap.pipeline.store.rates import to_name_list
from gengap.pipeline.store.results import Results


def describe_training_sets(results: Results, study: str) -> pd.DataFrame:
    """Return, by model id: `saw`, the counts of fake `sources` and of `reals`, and `ranked`.

    A model that holds out a real source exists to measure the FPR on it. It is ranked only if its
    detector has no other model.
    """

    def build_table() -> pd.DataFrame:
        models = results.list_models(study).set_index("model")
        paired_reals = samples.get_paired_reals(results, study)
        fake_lists = list(map(to_name_list, models["saw"]))
        real_lists = list(map(to_name_list, models["saw_reals"]))
        has_all_reals = pd.Series(
            [
                not reals or all(set(paired_reals.get(fake, ())) <= set(reals) for fake in fakes)
                for fakes, reals in zip(fake_lists, real_lists, strict=True)
            ],
            models.index,
            bool,
        )
        return models[["train_seconds", "images_per_second"]].assign(
            saw=pd.Series(fake_lists, models.index, object),
            sources=list(map(len, fake_lists)),
            reals=list(map(len, real_lists)),
            ranked=has_all_reals | ~has_all_reals.groupby(models["detector"]).transform("any"),
        )

    return results.get_or_compute(("training sets", study), build_table)


def get_ranked_cells(results: Results, study: str, condition: str | None = None) -> pd.DataFrame:
    """Return the ranked models' rows of `metrics`, joined with `describe_training_sets`.

    Where a model lacks test images, all rows are recomputed on the common ones. To rank a subset
    of the rows, pass it to `restrict_to_common_images`.
    """

    def select_rows() -> pd.DataFrame:
        rows = results.get_metrics(study).join(describe_training_sets(results, study), on="model")
        rows = rows[rows["ranked"]]
        if condition is not None:
            rows = rows[rows["condition"] == condition]
        return restrict_to_common_images(results, study, rows, only_incomplete=True)

    return results.get_or_compute(("ranked cells", study, condition), select_rows).copy(deep=False)


def find_most_common_training_set(cells: pd.DataFrame) -> str:
    """Return the training set with the most detectors; in a tie, the one with the most sources."""
    known_sets = cells[cells["trained_on"] != UNKNOWN].groupby("trained_on", sort=False)
    counts = known_sets.agg(detectors=("detector", "nunique"), sources=("sources", "max"))
    names = counts.sort_values(["detectors", "sources"], ascending=False, kind="stable").index
    return str(names[0]) if len(names) else UNKNOWN


def filter_by_training_set(cells: pd.DataFrame, name: str) -> pd.DataFrame:
    """Return the cells of training set `name`, and other detectors' cells of unknown training."""
    is_match = cells["trained_on"] == name
    has_match = cells["detector"].isin(cells["detector"][is_match])
    return cells[is_match | ((cells["trained_on"] == UNKNOWN) & ~has_match)]
