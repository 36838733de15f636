"""`import --curves-for`: storing training logs as the curves of stored models."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from gengap.pipeline.common import console
from gengap.pipeline.common.errors import (
    AmbiguousInputError,
    StudyConflictError,
    UnknownNameError,
    format_truncated_list,
    pluralize,
)
from gengap.pipeline.readers import tables
from gengap.pipeline.score_import.model_columns import split_seed
from gengap.pipeline.score_import.training_logs import NO_SEED, read_training_log
from gengap.pipeline.store import training_curves
from gengap.pipeline.store.results import Results


def import_training_logs(
    logs: Sequence[Path | pd.DataFrame],
    study: str,
    model_name: str,
    roles: Mapping[str, str],
    database_path: Path,
) -> pd.DataFrame:
    """Store `logs`, and return their models' rows of `training_curves`."""
    with Results(database_path) as results:
        models = _find_models(results, study, model_name)
    epochs = pd.concat(
        [_assign_seeds(read_training_log(log, roles), log, models) for log in logs]
    ).merge(models[["seed", "model_key", "model", "best_epoch"]])
    if (is_repeated := epochs.duplicated(["model", "split", "epoch"])).any():
        first = epochs[is_repeated].iloc[0]
        raise AmbiguousInputError(
            f"Several logs have epoch {first['epoch']} of {first['model']}. Import each model's "
            "log with its own --curves-for; a seed needs its scores to be imported first."
        )
    # Only a score file's checkpoints give an imported model a `best_epoch`.
    if (has_checkpoints := epochs["best_epoch"].notna() & (epochs["split"] == "test")).any():
        console.print_message("The log's test metrics are skipped: scored checkpoints give them.")
    new_rows = epochs[~has_checkpoints].drop(columns=["seed", "model", "best_epoch"])
    if len(new_rows):
        training_curves.save_training_curves(database_path, new_rows)
    console.print_message(
        f"Stored {pluralize(new_rows['epoch'].nunique(), 'epoch')} for "
        f"{format_truncated_list(epochs['model'].unique())}. The Training page shows them."
    )
    with Results(database_path) as results:
        curves = training_curves.get_training_curves(results, study)
    return curves[curves["model"].isin(epochs["model"])].reset_index(drop=True)


def _find_models(results: Results, study: str, name: str) -> pd.DataFrame:
    """Return the seeds of the one run that `name` identifies: a model's id, or a part of it."""
    results.get_study(study)
    models = results.list_models(study)
    run_names = models["detector"] + "/" + models["trained_on"]
    spellings = (models["detector"], run_names, run_names + "/" + models["seed"].astype(str))
    is_match = pd.Series(False, models.index)
    for names in spellings:
        is_match |= (names == name) | (f"{study}/" + names == name)
    if not is_match.any():
        raise UnknownNameError("model", name, [*models["detector"], *models["model"]])
    if len(runs := run_names[is_match].unique()) > 1:
        raise AmbiguousInputError(
            f"'{name}' has several training sets. Pass one of these as --curves-for: "
            f"{format_truncated_list(runs, 12)}."
        )
    matches = models[is_match]
    if (matches["best_epoch"].notna() & (matches["method"] != "imported")).any():
        raise StudyConflictError(
            f"gengap trained '{name}', and a log would replace its own curves. Name an imported "
            "or pretrained model with --curves-for."
        )
    return matches


def _assign_seeds(
    epochs: pd.DataFrame, log: Path | pd.DataFrame, models: pd.DataFrame
) -> pd.DataFrame:
    """Return `epochs` with a stored seed in each row: from its column, its path or the model."""
    stored_seeds, name = models["seed"].tolist(), log if isinstance(log, Path) else "The log"
    # Scores that were imported without a seed are stored with seed 0.
    if stored_seeds == [0] and epochs["seed"].nunique() == 1:
        return epochs.assign(seed=0)
    if (epochs["seed"] == NO_SEED).all():
        parts = (*log.parent.parts, tables.get_table_stem(log)) if isinstance(log, Path) else ()
        path_seeds = [seed for _, seed in map(split_seed, parts) if seed is not None]
        if len(models) > 1 and not path_seeds:
            raise AmbiguousInputError(
                f"{name} names no seed, and the model has {len(models)}. Add a `seed` column, put "
                f"seed{stored_seeds[0]} in the file's name, or pass one model, such as "
                f"--curves-for {models['model'].iloc[0]}."
            )
        epochs = epochs.assign(seed=path_seeds[-1] if len(models) > 1 else stored_seeds[0])
    if unknown := sorted(set(epochs["seed"]) - set(stored_seeds)):
        raise StudyConflictError(
            f"{name} has seed {format_truncated_list(unknown)}, but the selected model has scores "
            f"only for seed {format_truncated_list(stored_seeds, 12)}. Import that seed's scores "
            "first."
        )
    return epochs
