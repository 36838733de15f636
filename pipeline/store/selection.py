"""Which stored scores a computation uses, and which models stand for a detector."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import pandas as pd

from gengap.pipeline.common.errors import GengapError, format_unknown_name
from gengap.pipeline.store import samples, training_sets
from gengap.pipeline.store.costs import CostModel
from gengap.pipeline.store.rates import FprTarget, to_name_list
from gengap.pipeline.store.results import Results

# Whether a model was trained on a source. It is unknown for most pretrained detectors.
Exposure = Literal["unseen", "seen", "unknown"]
EXPOSURES: tuple[Exposure, ...] = ("unseen", "seen", "unknown")


@dataclass(frozen=True)
class ScoreSelection:
    """A subset of one study's test scores. An empty tuple selects everything."""

    study: str
    conditions: tuple[str, ...] = ()
    detectors: tuple[str, ...] = ()
    trained_on: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    exposure: Literal["seen", "unseen"] | None = None  # of generators; "unknown" passes either
    where: tuple[tuple[str, tuple[str, ...]], ...] = ()  # (dimension, accepted values)
    # A logit, a target FPR, the costs to minimise, or None for each model's own threshold.
    operating_point: float | FprTarget | CostModel | None = None
    exclude_seen_families: bool = False  # omit a generator if the model saw any of its family


class ModelAssignment(NamedTuple):
    """The generators that one model contributes, and the model that scores each real source."""

    model: str
    generators: tuple[str, ...]
    real_models: dict[str, str]


class Series(NamedTuple):
    """The models behind one model's or one detector's results."""

    keys: dict[str, Any]
    replicates: list[list[ModelAssignment]]  # one list per seed


def select_models(results: Results, selection: ScoreSelection) -> pd.DataFrame:
    """Return the selected rows of `models`, or raise GengapError for an unknown name."""
    results.get_study(selection.study)
    models = results.list_models(selection.study)
    mask = pd.Series(True, models.index)
    for column, names in (
        ("detector", selection.detectors),
        ("trained_on", selection.trained_on),
        ("model", selection.models),
    ):
        if unknown := sorted(set(names) - set(models[column])):
            raise GengapError(format_unknown_name(column, unknown[0], models[column].unique()))
        if names:
            mask &= models[column].isin(names)
    return models[mask]


def get_exposures(results: Results, study: str) -> dict[str, dict[str, Exposure]]:
    """Map each model to the sources that it has test results for, and its exposure to each."""

    def load() -> dict[str, dict[str, Exposure]]:
        rows = results.fetch(
            """SELECT model, source, any_value(is_real) AS is_real,
                   any_value(coalesce(seen, list_contains(saw, source))) AS seen
               FROM stored_counts
               LEFT JOIN stored_cells USING (model_key, condition_key, source_key)
               JOIN models m USING (model_key) JOIN sources USING (source_key)
               WHERE m.study = $study GROUP BY model, source, source_key ORDER BY source_key""",
            study=study,
        )
        seen_reals = _get_seen_reals(results, study)
        exposures: dict[str, dict[str, Exposure]] = {}
        for model, source, is_real, seen in rows.itertuples(index=False):
            if is_real:
                seen = source in seen_reals[model] if seen_reals[model] else None
            exposure: Exposure = "unknown" if pd.isna(seen) else "seen" if seen else "unseen"
            exposures.setdefault(model, {})[source] = exposure
        return exposures

    return results.get_or_compute(("exposures", study), load)


def summarize_exposures(exposures: Collection[Exposure]) -> str | None:
    """Return the common exposure of several sources, "mixed" if they differ, or None for none."""
    return "mixed" if len(set(exposures)) > 1 else next(iter(exposures), None)


def iter_model_series(results: Results, selection: ScoreSelection) -> Iterator[Series]:
    """Yield one series for each selected model."""
    exposures, reals = get_exposures(results, selection.study), _list_reals(results, selection)
    excluded = _list_excluded_cells(results, selection)
    for row in select_models(results, selection).itertuples():
        scored = exposures.get(row.model, {})
        generators = tuple(
            source
            for source, exposure in scored.items()
            if source not in reals
            and _is_selected(exposure, selection)
            and (row.model, source) not in excluded
        )
        real_models = {source: row.model for source in reals if source in scored}
        yield Series(
            {"detector": row.detector, "model": row.model},
            [[ModelAssignment(row.model, generators, real_models)]],
        )


def iter_detector_series(results: Results, selection: ScoreSelection) -> Iterator[Series]:
    """Yield one series for each detector and exposure, so seen and unseen are never combined.

    A generator is represented by the detector's models with the most training generators among
    those with that exposure to it. In a leave-one-out study that is the model trained on all
    (seen) and the model that held the generator out (unseen). In an unseen series, a real source
    is scored by the model that held it out, if there is one.
    """
    training = training_sets.describe_training_sets(results, selection.study)
    models = select_models(results, selection).join(training[["sources", "ranked"]], on="model")
    exposures, reals = get_exposures(results, selection.study), _list_reals(results, selection)
    excluded = _list_excluded_cells(results, selection)
    for detector, detector_models in models.groupby("detector", sort=False):
        for exposure in EXPOSURES:
            replicates = [
                assignments
                for _, seed_models in detector_models.groupby("seed")
                if (
                    assignments := _assign_models(seed_models, exposure, exposures, reals, excluded)
                )
            ]
            if replicates and _is_selected(exposure, selection):
                yield Series({"detector": detector, "exposure": exposure}, replicates)


def _assign_models(
    models: pd.DataFrame,
    exposure: Exposure,
    exposures: dict[str, dict[str, Exposure]],
    reals: list[str],
    excluded: set[tuple[str, str]],
) -> list[ModelAssignment]:
    is_ranked = models["ranked"] | (not models["ranked"].any())
    ranked = models[is_ranked].sort_values("sources", ascending=False, kind="stable")
    held_out_reals = {
        source: model
        for model in models["model"][~is_ranked]
        for source in reals
        if exposure == "unseen" and exposures.get(model, {}).get(source) == "unseen"
    }
    assignments = []
    widest_training_size: dict[str, int] = {}
    for model, training_size in ranked[["model", "sources"]].itertuples(index=False):
        scored = exposures.get(model, {})
        generators = tuple(
            source
            for source in scored
            if source not in reals
            and scored[source] == exposure
            and (model, source) not in excluded
            and widest_training_size.setdefault(source, training_size) == training_size
        )
        real_models = {source: model for source in reals if source in scored}
        has_only_reals = scored.keys() <= set(reals) and exposure in scored.values()
        if generators or has_only_reals:
            assignments.append(ModelAssignment(model, generators, real_models | held_out_reals))
    if held_out_reals and not assignments:
        return [ModelAssignment(ranked["model"].iloc[0], (), held_out_reals)]
    return assignments


def _list_excluded_cells(results: Results, selection: ScoreSelection) -> set[tuple[str, str]]:
    """Return the (model, generator) pairs that `exclude_seen_families` omits."""
    if not selection.exclude_seen_families:
        return set()
    rows = results.get_metrics(selection.study)
    rows = rows[rows["kind_seen"].fillna(False).astype(bool)]
    return set(zip(rows["model"], rows["tested_on"], strict=True))


def _is_selected(exposure: Exposure, selection: ScoreSelection) -> bool:
    return selection.exposure is None or exposure in (selection.exposure, "unknown")


def _list_reals(results: Results, selection: ScoreSelection) -> list[str]:
    sources = results.list_sources(selection.study)
    return sources["source"][sources["is_real"]].tolist()


def _get_seen_reals(results: Results, study: str) -> dict[str, set[str]]:
    """Without `saw_reals`, a model trained on the real sources paired with its generators."""
    paired_reals = samples.get_paired_reals(results, study)
    return {
        row.model: set(to_name_list(row.saw_reals))
        or {real for fake in to_name_list(row.saw) for real in paired_reals.get(fake, ())}
        for row in results.list_models(study).itertuples()
    }
