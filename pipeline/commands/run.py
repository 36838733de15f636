"""The `run` command. It skips the work if the database has a run with identical inputs."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from gengap.pipeline.common import console, paths
from gengap.pipeline.common.labels import Label
from gengap.pipeline.common.paths import PathLike
from gengap.pipeline.config.discovery import ListingCache, locate_study
from gengap.pipeline.config.study import Study
from gengap.pipeline.engine import input_digest, summary
from gengap.pipeline.runtime import dask_cluster
from gengap.pipeline.store import database
from gengap.pipeline.store.records import StudyRecord
from gengap.pipeline.store.results import Results


def run(
    study: PathLike | Mapping[str, Any],
    *,
    name: str | None = None,
    detectors: Any = None,
    train_on: str | Sequence[str | list[str]] | None = None,
    conditions: str | Sequence[str] | None = None,
    match: bool | None = None,
    seeds: int | None = None,
    limit: int | None = None,
    one: Label | None = None,
    roles: Mapping[str, str] | None = None,
    device: str = "auto",
    replace: bool = False,
    scheduler: str | None = None,
    db: PathLike | None = None,
    data: PathLike | None = None,
) -> pd.DataFrame:
    """Run a built-in study, a study file or its keys as a dict, or a set of labelled images.

    Args:
        study: A built-in study's name, the path of a study file, a study's keys as a dict, or the
            path of labelled images (a directory, a manifest or an archive).
        name: The name to store the study under. By default, the file's or directory's name.
        detectors: Replaces the study's detectors. Each is a name, a dict of options, a torch
            module, or a callable from a PIL image to a score.
        train_on: Replaces the study's training sets, such as "each", "all" or "leave-one-out".
        conditions: Replaces the study's conditions, such as "jpeg:75". "clean" is always included.
        match: Whether to remove differences of format and size between real and fake images.
        seeds: The number of seeds to train each model with.
        limit: The maximum number of images in each source and split.
        one: Whether the label 1 means "real" or "fake", if `study` is a path of images.
        roles: Maps column names to roles, if `study` is a manifest or a table of images.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        replace: Whether to discard a stored study of the same name instead of adding to it.
        scheduler: The address of a Dask scheduler to send the jobs to.
        db: The database path. By default, $GENGAP_DB or results.duckdb.
        data: The data directory. By default, $GENGAP_DATA or the user data directory.

    Returns:
        The study's rows of the `metrics` table.

    Raises:
        GengapError: If the settings or images are invalid, if the results conflict with the stored
            study, or if a job fails. The other jobs' results are stored first, unless `replace`.
    """
    start_time, database_path = time.perf_counter(), paths.get_database_path(db)
    database.check_writable(database_path)
    data_directory, listings = paths.get_data_directory(data), ListingCache()
    if isinstance(study, Mapping) and "detectors" in study:
        study = {**study, "detectors": _normalize_detectors(study["detectors"])}
    located = locate_study(study, data_directory, one, listings, roles)
    settings = located.study.with_overrides(
        detectors=_select_detectors(located.study, detectors),
        train_on=_to_list(train_on),
        conditions=_to_list(conditions),
        match=match,
        seeds=seeds,
        limit=limit,
    )
    record = StudyRecord(
        name or located.name,
        "run",
        {},
        settings.title or None,
        settings.notes or None,
        inputs=input_digest.compute_input_digest(settings, data_directory, device, listings),
    )
    if record.inputs and database_path.exists() and not replace:
        with Results(database_path) as results:
            if results.list_runs(record.study)["inputs"].tolist()[-1:] == [record.inputs]:
                console.print_message("The images, settings and code are those of the stored run.")
                return summary.print_summary(results, record.study)

    from gengap.pipeline.engine.runner import Runner
    from gengap.pipeline.engine.study_run import StudyRun

    with dask_cluster.connect_cluster(scheduler):
        study_run = StudyRun(Runner(record, database_path, start_time, replace), device)
        study_run.run(settings, located.module_directory, data_directory, listings)
    with Results(database_path) as results:
        return summary.print_summary(results, record.study)


def _to_list(value: Any) -> list | None:
    if value is None:
        return None
    return list(value) if isinstance(value, list | tuple) else [value]


def _normalize_detectors(detectors: Any) -> list:
    entries = _to_list(detectors) or []
    if all(isinstance(entry, str) for entry in entries):
        return entries  # avoids importing torch
    from gengap.pipeline.engine.model_specs import normalize_detector_entry

    return [normalize_detector_entry(entry) for entry in entries]


def _select_detectors(study: Study, detectors: Any) -> list | None:
    """Return the entries that replace the study's. A name that it defines keeps its options."""
    if detectors is None:
        return None
    defined = {detector.name: detector.model_dump() for detector in study.detectors}
    return [
        defined.get(entry, entry) if isinstance(entry, str) else entry
        for entry in _normalize_detectors(detectors)
    ]
