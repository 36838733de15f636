"""The database and the study that a figure or a page is built from."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from gengap.dashboard.charts.matrix import abbreviate_training_sets
from gengap.dashboard.charts.style import Palette
from gengap.pipeline.common.errors import GengapError
from gengap.pipeline.stats.aggregation import UNKNOWN
from gengap.pipeline.store import queries, training_sets
from gengap.pipeline.store.results import Results

ModelKey = tuple[str, str, int]  # detector, training set, seed: a model id changes with added seeds


@dataclass(frozen=True)
class Context:
    results: Results
    study: str

    @property
    def sources(self) -> pd.DataFrame:
        return self.results.list_sources(self.study)

    @property
    def conditions(self) -> list[str]:
        """The headline condition first."""
        return self.results.list_conditions(self.study)

    @property
    def models(self) -> pd.DataFrame:
        return self.results.list_models(self.study)

    @property
    def cells(self) -> pd.DataFrame:
        return queries.get_cell_metrics(self.results, self.study)

    @property
    def ranked_cells(self) -> pd.DataFrame:
        """`cells`, without the models that exist only to hold out a real source."""
        is_ranked = training_sets.describe_training_sets(self.results, self.study)["ranked"]
        models = self.models[is_ranked.to_numpy()]
        return self.cells.merge(models[["detector", "trained_on"]].drop_duplicates())

    @property
    def palette(self) -> Palette:
        """The colour of each source, which is the same in every figure."""
        return self.results.get_or_compute(
            ("palette", self.study), lambda: Palette.from_sources(self.sources)
        )

    @property
    def detector_palette(self) -> Palette:
        """The colour of each detector, which is the same in every figure."""
        return Palette.from_names(self.models["detector"])

    @property
    def training_set_labels(self) -> dict[str, str]:
        """A short label for each training set."""

        def build_labels() -> dict[str, str]:
            labels = abbreviate_training_sets(
                self.cells.drop_duplicates(["trained_on", "tested_on"])
            )
            return {name: labels.get(name, name) for name in self.models["trained_on"]}

        return self.results.get_or_compute(("training set labels", self.study), build_labels)

    def get_model(self, model: ModelKey) -> pd.Series:
        """Return the row of `models`, or raise GengapError."""
        rows_by_key = self.results.get_or_compute(
            ("models by key", self.study),
            lambda: {get_model_key(row): row for _, row in self.models.iterrows()},
        )
        detector, trained_on, seed = model
        if (detector, trained_on, seed) not in rows_by_key:
            raise GengapError(
                f"'{self.study}' has no {detector} trained on {trained_on} with seed {seed}."
            )
        return rows_by_key[detector, trained_on, seed]

    def get_view(self, model: ModelKey, condition: str) -> queries.ModelView:
        return queries.ModelView(self.study, self.get_model(model)["model"], condition)

    def list_scored_conditions(self, model: ModelKey) -> list[str]:
        """Return the conditions under which the model's per-image scores are stored."""
        scored = self.results.list_scored_sources(self.study)
        is_stored = scored["has_scores"] & (scored["model"] == self.get_model(model)["model"])
        stored_conditions = set(scored["condition"][is_stored])
        return [condition for condition in self.conditions if condition in stored_conditions]


def get_model_key(row: Any) -> ModelKey:
    return row["detector"], row["trained_on"], int(row["seed"])


def describe_model(row: Any) -> str:
    if row["trained_on"] == UNKNOWN:
        return row["detector"]
    return f"{row['detector']} trained on {row['trained_on']}"
