"""The `import` command: storing another tool's scores as a study, or in a stored one."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import pandas as pd

from gengap.pipeline.commands.import_curves import import_training_logs
from gengap.pipeline.common import console, paths
from gengap.pipeline.common.errors import (
    SettingsError,
    StudyConflictError,
    format_truncated_list,
)
from gengap.pipeline.common.labels import FAKE, REAL, Label
from gengap.pipeline.common.paths import PathLike
from gengap.pipeline.engine import summary
from gengap.pipeline.readers import tables
from gengap.pipeline.score_import import (
    image_lookup,
    model_records,
    reading,
    score_table,
    sources,
)
from gengap.pipeline.stats.score_scales import SCALES, Scale
from gengap.pipeline.store import database, write
from gengap.pipeline.store.records import StudyRecord
from gengap.pipeline.store.results import Results

_REVERSED_AUC = 0.35  # below this on every source, the scores probably have the wrong direction


def import_scores(
    files: PathLike | pd.DataFrame | Iterable[PathLike | pd.DataFrame],
    *,
    name: str | None = None,
    into: str | None = None,
    curves_for: str | None = None,
    detector: str | None = None,
    columns: Sequence[str] = (),
    roles: Mapping[str, str] | None = None,
    scale: Scale | None = None,
    larger: Label | None = None,
    one: Label | None = None,
    skip_missing: bool = False,
    replace: bool = False,
    db: PathLike | None = None,
) -> pd.DataFrame:
    """Store the scores of another tool as a new study, or add them to a stored one.

    Args:
        files: Score files or DataFrames, and any manifests that describe their images.
        name: The new study's name, by default the first score file's stem. With `into`, the
            detector's name.
        into: The stored study whose images were scored.
        curves_for: A model of the study `into`, by its id or its detector's name. `files` are
            then its training logs, which are stored in `training_curves`.
        detector: The detector's name, for scores whose columns give none.
        columns: The score columns. By default they are inferred.
        roles: The role of each listed column, such as `{"model": "source"}`.
        scale: "logit", "probability", "percent" or "log-probability". By default it comes from
            each column's name, else from its values.
        larger: The class, "fake" or "real", that a larger score means. By default it comes from
            the column's name, else it is "fake".
        one: The class, "fake" or "real", that a label of 1 means.
        skip_missing: Whether to leave out empty scores instead of raising an error.
        replace: Whether to discard a stored study of the same name.
        db: The database's path. By default `$GENGAP_DB`, else `results.duckdb`.

    Returns:
        The study's rows of the table `metrics` or, with `curves_for`, the model's rows of
        `training_curves`.

    Raises:
        GengapError: If a file is malformed or ambiguous, or conflicts with the stored study. The
            message names the option to add, and nothing is stored.
    """
    inputs = [
        file if isinstance(file, pd.DataFrame) else Path(file).expanduser()
        for file in ([files] if isinstance(files, str | os.PathLike | pd.DataFrame) else files)
    ]
    if not inputs:
        raise SettingsError("files is empty; expected at least one score file.")
    if into and replace:
        raise SettingsError("--replace discards a whole study, so it cannot be used with --into.")
    database_path = paths.get_database_path(db)
    database.check_writable(database_path)
    if curves_for is not None:
        score_options = {"name": name, "detector": detector, "columns": columns, "scale": scale}
        score_options |= {"larger": larger, "one": one}
        if not into:
            raise SettingsError("--curves-for needs --into, the study that has the model.")
        if option := next((option for option, value in score_options.items() if value), None):
            raise SettingsError(
                f"--{option} is for score files, so it cannot be used with --curves-for."
            )
        return import_training_logs(inputs, into, curves_for, roles or {}, database_path)
    columns = [columns] if isinstance(columns, str) else columns
    options = score_table.ImportOptions(
        columns, roles or {}, scale, larger, one, skip_missing, describes_images=not into
    )
    study, detectors = store_scores(
        inputs, options, database_path, name=name, into=into, detector=detector, replace=replace
    )
    with Results(database_path) as results:
        metrics = summary.print_summary(results, study)
    _warn_if_reversed(metrics[metrics["detector"].isin(detectors)])
    return metrics


def store_scores(
    inputs: Sequence[Path | pd.DataFrame],
    options: score_table.ImportOptions,
    database_path: Path,
    *,
    name: str | None = None,
    into: str | None = None,
    detector: str | None = None,
    replace: bool = False,
) -> tuple[str, list[str]]:
    """Read and store `inputs`, and return the names of their study and their detectors."""
    for option, value, choices in (
        ("scale", options.scale, SCALES),
        ("larger", options.larger, (FAKE, REAL)),
        ("one", options.one, (FAKE, REAL)),
    ):
        if value not in (None, *choices):
            raise SettingsError(f"{option} must be {' or '.join(choices)}, not {value!r}.")
    score_tables = reading.open_score_tables(inputs, options)
    first_file = next(table.file for table in score_tables if table.list_columns("score"))
    name = name or tables.get_table_stem(first_file)
    settings = {
        "path": [str(file.resolve()) for file in inputs if isinstance(file, Path)],
        "roles": options.explicit_roles,
        "scale": options.scale,
        "larger": options.larger,
        "one": options.one,
    }
    record = StudyRecord(into or name, "import --into" if into else "import", settings)

    rows = reading.read_score_rows(score_tables, options, name, detector)
    with Results(database_path) as results:
        if into:
            rows = image_lookup.match_stored_images(rows, results, into)
            image_lookup.validate_complete_splits(rows, results, into)
            is_real = dict(results.list_sources(into)[["source", "is_real"]].to_numpy())
        else:
            stored = None if replace or not database_path.exists() else results
            if stored and "run" in set(stored.list_runs(name)["command"]):
                raise StudyConflictError(
                    f"'{name}' is a stored study of gengap's own detectors. Add the scores to it "
                    f"with --into {name}, or keep them apart with another --name."
                )
            record.sources = sources.build_source_records(rows, stored, name)
            is_real = {source.source: source.is_real for source in record.sources}
    model_records.reject_repeated_scores(rows, score_tables)
    record.models, record.scores = model_records.build_model_records(rows, is_real)
    write.save_study(database_path, record, replace=replace)
    console.print_message(f"Imported {len(rows):,} scores.")
    return record.study, rows["detector"].unique().tolist()


def _warn_if_reversed(metrics: pd.DataFrame) -> None:
    best_aucs = metrics.groupby("detector")["auc"].max()
    if len(detectors := best_aucs.index[best_aucs < _REVERSED_AUC]):
        console.print_message(
            f"{format_truncated_list(detectors)}: the AUC is under {_REVERSED_AUC} on every "
            "source. The scores are stored as given. If their direction is reversed, import them "
            "again with the other --larger (fake or real); if the labels are, check --one.",
            "yellow",
        )
