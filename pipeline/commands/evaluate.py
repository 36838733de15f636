"""The `evaluate` command: test stored models on new sources, without training."""

import time
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from gengap.pipeline.common import console, paths
from gengap.pipeline.common.errors import (
    AmbiguousInputError,
    GengapError,
    UnknownNameError,
    format_truncated_list,
)
from gengap.pipeline.common.labels import FAKE, REAL, Label, escape_filename, parse_name
from gengap.pipeline.common.paths import PathLike
from gengap.pipeline.common.validation import validate_settings
from gengap.pipeline.config.discovery import ListingCache, derive_study_name
from gengap.pipeline.config.study import Study
from gengap.pipeline.data import sources
from gengap.pipeline.data.stored_sources import StoredStudy
from gengap.pipeline.engine import model_handles, summary
from gengap.pipeline.engine.evaluation import EvaluationPlan
from gengap.pipeline.engine.model_handles import ModelHandle
from gengap.pipeline.engine.models import load_stored_model
from gengap.pipeline.engine.runner import Runner
from gengap.pipeline.readers import listing
from gengap.pipeline.runtime import dask_cluster, devices
from gengap.pipeline.store import database
from gengap.pipeline.store.records import StudyRecord
from gengap.pipeline.store.results import Results


def evaluate(
    path: PathLike,
    *,
    study: str,
    name: str | None = None,
    real: bool = False,
    against: str | None = None,
    limit: int | None = None,
    one: Label | None = None,
    roles: Mapping[str, str] | None = None,
    trust: Collection[str] = (),
    device: str = "auto",
    scheduler: str | None = None,
    db: PathLike | None = None,
    data: PathLike | None = None,
) -> pd.DataFrame:
    """Score the images at `path` with every model of a stored study, and add them as sources.

    Args:
        path: A directory, a manifest or an archive of images.
        study: The name of the stored study.
        name: The name of the new source, or a prefix if there are several. By default, the
            directory's or file's name.
        real: Whether unlabelled images are real. By default they are fake.
        against: The stored real source to compare new fakes with.
        limit: The maximum number of images in each source.
        one: Whether the label 1 means "real" or "fake".
        roles: Maps the column names of a manifest or a table to roles.
        trust: The methods and generators, such as "my_module:Net", that may load local files.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        scheduler: The address of a Dask scheduler to send the jobs to.
        db: The database path. By default, $GENGAP_DB or results.duckdb.
        data: The data directory. By default, $GENGAP_DATA or the user data directory.

    Returns:
        The study's rows of the `metrics` table.

    Raises:
        GengapError: If the study has no model with weights, if a model is not in `trust`, if the
            images are invalid, or if a job fails. The other jobs' results are stored first.
    """
    start_time, database_path = time.perf_counter(), paths.get_database_path(db)
    torch_device = devices.select_device(device)
    database.check_writable(database_path)
    images_path, listings = listing.resolve_path(path).absolute(), ListingCache()
    with dask_cluster.connect_cluster(scheduler), model_handles.release_models_on_exit():
        with Results(database_path) as results:
            stored = StoredStudy(results, study, paths.get_data_directory(data), device, trust)
            if (model_rows := results.list_runnable_models(study)).empty:
                raise GengapError(
                    f"'{study}' holds no model to test: it has imported scores only, or no weights."
                )
            if skipped := sorted(
                set(results.list_models(study)["model"]) - set(model_rows["model"])
            ):
                console.print_message(
                    f"Skipped models without weights: {format_truncated_list(skipped)}.", "yellow"
                )
            models = [
                ModelHandle(
                    m.name, m.spec, model_handles.cache_weights(m.weights), m.transform, device
                )
                for m in (
                    load_stored_model(results, row, torch_device, trust)
                    for _, row in model_rows.iterrows()
                )
            ]
            listed_sources = listing.group_sources(listings.list_items(images_path, one, roles))
            tables, paired_reals = _build_source_tables(
                path, images_path, listed_sources, stored, name, real, against
            )
            training_settings = results.get_run_settings(model_rows.iloc[0])[1]["study"]
            tables = {
                key: table | {"one": one, "roles": dict(roles or {})}
                for key, table in tables.items()
            }
            values = {"limit": limit, "match": training_settings["match"], "sources": tables}
            settings = validate_settings(Study, values, images_path)
            new_sources, findings = stored.load_new_sources(settings, paired_reals, listings)
            sizes = results.fetch(
                "SELECT DISTINCT source, size FROM spectra WHERE study = $s", s=study
            )
            conditions = results.list_conditions(study)
        sources.print_sources(new_sources, findings)
        record = StudyRecord(
            study,
            "evaluate",
            {"study": settings.model_dump(), "against": paired_reals},
            sources=[source.to_record() for source in new_sources.values()],
            findings=findings,
        )
        runner = Runner(record, database_path, start_time)
        runner.check_conflicts()
        spectrum_sizes = dict(sizes.itertuples(index=False))
        plan = EvaluationPlan(
            new_sources,
            conditions,
            models,
            bool(stored.matching_transform),
            device,
            {},
            spectrum_sizes,
        )
        runner.evaluate_and_store(plan, training_settings["explain"] or 0, None)
    with Results(database_path) as results:
        return summary.print_summary(results, study, list(new_sources))


def _build_source_tables(
    path_argument: PathLike,
    path: Path,
    listed_sources: dict[str, listing.ListedSource],
    stored: StoredStudy,
    name: str | None,
    real: bool,
    against: str | None,
) -> tuple[dict[str, dict[str, Any]], dict[str, list[str]]]:
    """Return each new source's study-file table, and the real sources of each fake one."""
    base_name, path_label = derive_study_name(path_argument), listing.infer_path_label(path)
    default_label = REAL if real else path_label or FAKE
    parsed_name = parse_name(base_name)
    is_label_directory = not parsed_name.is_name and (path_label or not parsed_name.label)
    if is_label_directory and path.resolve().parent.name:  # such as sdxl/1_fake
        base_name = escape_filename(path.resolve().parent.name)
    labels = {key: source.label or default_label for key, source in listed_sources.items()}

    def get_source_name(key: str) -> str:
        if len(listed_sources) == 1 and (name or not parse_name(key).is_name):
            return name or base_name
        if key == FAKE:
            return name or base_name
        return f"{name or base_name}-{key}" if name or not parse_name(key).is_name else key

    tables, paired_reals = {}, {}
    reals = [key for key, label in labels.items() if label == REAL]
    for key, source in listed_sources.items():
        is_real = labels[key] == REAL
        tables[get_source_name(key)] = {
            "path": str(path),
            "pick": key,
            "real": is_real,
            "test_only": True,
            "kind": source.kind,
        }
        if source.label is None and not is_real:
            console.print_message(
                f"Taking {get_source_name(key)} as fakes. For photos, use --real."
            )
        if not is_real:
            listed_reals = [] if against else source.against or reals
            paired_reals[get_source_name(key)] = list(
                map(get_source_name, listed_reals)
            ) or _select_stored_reals(stored, against)
    return tables, paired_reals


def _select_stored_reals(stored: StoredStudy, against: str | None) -> list[str]:
    """Return [against], or else the real sources that the study's fakes are compared with."""
    reals = stored.sources.query("is_real")
    if against is not None:
        if against not in reals.index:
            raise UnknownNameError("real source", against, reals.index)
        return [against]
    choices = list(reals.query("n_train > 0").index) or list(reals.index)
    pools = stored.sources.query("not is_real")["against"]
    if len(choices) > 1 and not any(set(pool) == set(choices) for pool in pools):
        raise AmbiguousInputError(
            f"Choose the real source to compare with: --against {' or '.join(choices)}."
        )
    return choices
