"""Rejecting a record that conflicts with the stored study of the same name."""

from pathlib import Path

import numpy as np

from gengap.pipeline.common.errors import StudyConflictError, format_truncated_list
from gengap.pipeline.store import database
from gengap.pipeline.store.database import Connection
from gengap.pipeline.store.records import ModelName, StudyRecord

_REPLACE_REMEDY = "Keep both with --name NEW, or discard the stored study with --replace."


def validate_record(path: Path, record: StudyRecord) -> None:
    """Raise, before any computation, if `write.save_study` would reject `record`."""
    if path.exists():
        with database.open_for_reading(path) as connection:
            raise_on_conflict(connection, record)


def raise_on_conflict(connection: Connection, record: StudyRecord) -> None:
    def fetch_rows(sql: str) -> list[tuple]:
        return connection.execute(f"{sql} WHERE study = ?", [record.study]).fetchall()

    if renamed := _find_renamed_source(connection, record):
        new_name, stored_name = renamed
        remedy = "" if record.command == "evaluate" else _REPLACE_REMEDY
        raise StudyConflictError(
            f"The study '{record.study}' already has the images of '{new_name}' as the source "
            f"'{stored_name}', and would count them twice. {remedy}".rstrip()
        )
    sources = dict(fetch_rows("SELECT source, fingerprint FROM sources"))
    settings_digests = dict(fetch_rows("SELECT detector, recipe FROM models"))
    model_fingerprints = {
        ModelName(*row[1:]): row[0]
        for row in fetch_rows("SELECT fingerprint, detector, trained_on, seed FROM models")
    }
    changed_sources = [
        s.source for s in record.sources if sources.get(s.source, s.fingerprint) != s.fingerprint
    ]
    changed_detectors = {
        m.name.detector: None
        for m in record.models
        if settings_digests.get(m.name.detector, m.recipe) != m.recipe
        or model_fingerprints.get(m.name, m.fingerprint) != m.fingerprint
    }
    if (
        record.command == "run"
        and sources
        and sources.keys().isdisjoint(s.source for s in record.sources)
    ):
        conflict = f"other sources: {format_truncated_list(sources)}"
    elif changed_sources:
        conflict = (
            f"other images or settings for the source {format_truncated_list(changed_sources)}"
        )
    elif changed_detectors:
        conflict = (
            f"other settings or scores for the detector {format_truncated_list(changed_detectors)}"
        )
    else:
        return
    remedy = {
        "evaluate": "Name the new source with --name.",
        "import --into": "Give the new scores another --detector.",
    }.get(record.command, _REPLACE_REMEDY)
    raise StudyConflictError(f"The study '{record.study}' is stored with {conflict}. {remedy}")


def _find_renamed_source(connection: Connection, record: StudyRecord) -> tuple[str, str] | None:
    """Return (new name, stored name) of a source that `record` would store under a second name.

    Sources match by fingerprint or, if files were also added or removed, by most training images.
    """
    if record.command not in ("run", "evaluate"):
        return None
    stored_rows = connection.execute(
        """SELECT source, is_real, fingerprint, digests FROM sources
           LEFT JOIN stored_fitted USING (source_key) WHERE study = ? ORDER BY source""",
        [record.study],
    ).fetchall()
    record_names = {source.source for source in record.sources}
    stored_names = {name for name, *_ in stored_rows}
    for source in record.sources:
        # `evaluate` stores a matched copy of the real images for each new generator.
        if source.source in stored_names or (source.is_real and record.command == "evaluate"):
            continue
        digests = np.frombuffer(source.fitted_digests, "<u8")
        for name, is_real, fingerprint, stored_blob in stored_rows:
            if name not in record_names and is_real == source.is_real:
                is_shared = np.isin(np.frombuffer(stored_blob or b"", "<u8"), digests)
                if fingerprint == source.fingerprint or 2 * is_shared.sum() > len(is_shared):
                    return source.source, name
    return None
