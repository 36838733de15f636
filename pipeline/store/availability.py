"""Which types of result a database has for a study, and which a slim copy omits."""

import pandas as pd

from gengap.pipeline.store.results import Results

_JOIN_MODELS = "JOIN models USING (model_key) WHERE study = $study"
_JOIN_SOURCES = "JOIN sources USING (source_key) WHERE study = $study"
_RELATION_BY_RESULT_TYPE = {
    "cells": f"stored_cells {_JOIN_MODELS}",
    "scores": f"stored_counts {_JOIN_MODELS} AND has_scores",
    "classes": f"stored_class_counts {_JOIN_MODELS}",
    "attacks": f"stored_fooling {_JOIN_MODELS}",
    "epochs": f"stored_epochs {_JOIN_MODELS}",
    "spectra": f"stored_spectra {_JOIN_SOURCES}",
    "channels": f"stored_channels {_JOIN_SOURCES}",
}


def get_available_results(results: Results, study: str) -> pd.Series:
    """Return, for each type of result, whether `study` has any rows."""
    columns = ", ".join(
        f"EXISTS (FROM {relation}) AS {name}" for name, relation in _RELATION_BY_RESULT_TYPE.items()
    )
    return results.fetch_cached(f"SELECT {columns}", study=study).iloc[0]


def list_conditions_without_scores(results: Results, study: str) -> list[str]:
    """Return the conditions under which some model has metrics but no per-image scores."""
    sql = """SELECT condition FROM stored_counts JOIN conditions USING (condition_key)
             WHERE study = $study AND NOT has_scores GROUP BY ALL ORDER BY min(condition_key)"""
    return results.fetch_cached(sql, study=study)["condition"].tolist()


def count_models_without_weights(results: Results, study: str) -> int:
    """Return the number of models that were trained in `study` and whose weights were dropped."""
    sql = f"""SELECT count(*) AS model_count FROM stored_weights {_JOIN_MODELS} AND weights IS NULL
              AND method != 'imported' AND best_epoch IS NOT NULL"""
    return int(results.fetch_cached(sql, study=study)["model_count"].iloc[0])


def list_shared_studies(results: Results) -> set[str]:
    """Return the studies in which no run has an input digest, which `share` removes."""
    sql = """SELECT study FROM provenance GROUP BY study
             HAVING bool_and(command = 'run' AND inputs IS NULL)"""
    return set(results.fetch_cached(sql)["study"])
