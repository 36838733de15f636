"""Writing a redacted copy of the database, which is safe to share."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gengap.pipeline.common.errors import GengapError, format_unknown_name
from gengap.pipeline.common.labels import parse_name
from gengap.pipeline.store import database, redaction
from gengap.pipeline.store.database import Connection
from gengap.pipeline.store.derive import insert_rows
from gengap.pipeline.store.redaction import REMOVED, Redactor
from gengap.pipeline.store.write import MODEL_TABLES, SOURCE_TABLES, STUDY_TABLES

_TABLE_BY_ENTITY = {
    "study": "studies",
    "source": "sources",
    "detector": "models",
    "condition": "conditions",
}
_JSON_COLUMNS = ("settings", "options")
_UNREDACTED_COLUMNS = ("versions", "treatment", "split", "image", "group", "compression", "jpeg")
_SCHEMA_TABLES = (*STUDY_TABLES, *SOURCE_TABLES, *MODEL_TABLES)
_VECTORS_PER_FETCH = 960  # 2,048 rows each: whole row groups, so that no block is written twice
_KEEPS_PIXELS = "source_key IN (SELECT source_key FROM sources WHERE list_contains($keep, study))"
_IS_FULL_MODEL = """model_key IN (
    SELECT model_key FROM models
    WHERE NOT list_contains($slim, study) OR list_contains($whole, model))"""
_KEEPS_WEIGHTS = """model_key IN (
    SELECT model_key FROM models
    WHERE NOT list_contains($weightless, study) OR list_contains($whole, model))"""
_KEEPS_SCORES = f"""({_IS_FULL_MODEL} OR condition_key IN (
    SELECT condition_key FROM conditions JOIN studies USING (study) WHERE condition = headline))"""
# Validation fakes are only used to fit thresholds, and only those of the training generators.
_IS_NEEDED_SPLIT = f"""({_IS_FULL_MODEL} OR split = 'test' OR (model_key, source_key) IN (
    SELECT model_key, source_key FROM models JOIN sources USING (study)
    WHERE is_real OR saw IS NULL OR len(saw) = 0 OR list_contains(saw, source)))"""
_KEEPS_SALIENCY = f"""({_IS_FULL_MODEL} OR model_key IN (
    SELECT arg_min(model_key, seed) FROM models GROUP BY study, detector, trained_on))"""
_MIN_SALIENCY_IMAGES = 16  # the mean map of fewer images can reveal one of them
# After the colon, these kinds have only numbers; any other may list file names.
NUMERIC_AUDIT_KINDS = ("format", "jpeg_quality", "size", "bytes_per_pixel")
_QUERY_BY_TABLE = {
    "provenance": "SELECT * REPLACE (NULL AS inputs) FROM provenance",
    "stored_images": """
        SELECT i.* REPLACE (
            CASE WHEN named_by_path THEN '#' || position ELSE image END AS image, NULL AS extra,
            CASE WHEN "group" IS NOT NULL THEN
                printf('#%09d', dense_rank() OVER (PARTITION BY study ORDER BY "group"))
            END AS "group")
        FROM stored_images i JOIN sources USING (source_key) ORDER BY source_key, position""",
    "stored_unreadable": f"""
        SELECT source_key, '{REMOVED}' AS image, split_part(reason, ': ', 1) AS reason
        FROM stored_unreadable""",
    "stored_duplicates": f"""
        SELECT d.* REPLACE (
            CASE WHEN named_by_path THEN coalesce('#' || position, '{REMOVED}') ELSE d.image END
                AS image,
            dense_rank() OVER (ORDER BY exact_group)::UBIGINT AS exact_group,
            dense_rank() OVER (ORDER BY near_group)::UBIGINT AS near_group)
        FROM stored_duplicates d JOIN sources USING (source_key)
        LEFT JOIN stored_images USING (source_key, split, image) ORDER BY ALL""",
    "stored_pictures": f"FROM stored_pictures WHERE {_KEEPS_PIXELS}",
    "stored_channel_pictures": f"FROM stored_channel_pictures WHERE {_KEEPS_PIXELS}",
    "stored_saliency": f"""
        FROM stored_saliency
        WHERE (n >= {_MIN_SALIENCY_IMAGES} OR {_KEEPS_PIXELS}) AND {_KEEPS_SALIENCY}""",
    "stored_weights": f"""
        SELECT * REPLACE (
            CASE WHEN {_KEEPS_WEIGHTS} THEN weights END AS weights,
            CASE WHEN {_KEEPS_WEIGHTS} THEN domain END AS domain)
        FROM stored_weights""",
    **{
        table: f"FROM {table} WHERE {_KEEPS_SCORES} AND {_IS_NEEDED_SPLIT} ORDER BY ALL"
        for table in ("stored_logits", "stored_class_logits")
    },
    "stored_counts": f"""
        SELECT * REPLACE (has_scores AND {_KEEPS_SCORES} AS has_scores) FROM stored_counts""",
    "audit": f"""
        SELECT * REPLACE (CASE
            WHEN kind IN {NUMERIC_AUDIT_KINDS} THEN message
            ELSE regexp_replace(message, '(?s): .*', '.') END AS message) FROM audit""",
}


class ShareReport(NamedTuple):
    left_out: list[str]  # tables that the user added
    renamed: dict[str, str]
    kept: list[str]  # the names of studies, sources and detectors that the copy shows


def write_shared_copy(
    path: Path,
    out: Path,
    keep_pixels: Collection[str] = (),
    slim: Collection[str] = (),
    keep_whole: Collection[str] = (),
    drop_weights: Collection[str] = (),
) -> ShareReport:
    """Write the copy as a new file, so that omitted rows cannot be recovered from its bytes."""
    if out.exists():
        raise GengapError(f"{out} exists already. Choose another --out, or delete it.")
    parameters = {"keep": list(keep_pixels), "slim": list(slim), "whole": list(keep_whole)}
    parameters["weightless"] = [*slim, *drop_weights]
    with (
        database.open_for_reading(path) as original,
        database.replace_atomically(out) as draft_path,
    ):
        for entity, table, requested_names in (
            ("study", "studies", {*keep_pixels, *slim, *drop_weights}),
            ("model", "models", set(keep_whole)),
        ):
            stored_names = _fetch_column(original, f"SELECT {entity} FROM {table}")
            if unknown_names := sorted(requested_names - set(stored_names)):
                raise GengapError(format_unknown_name(entity, unknown_names[0], stored_names))
        names = _list_names(original)
        redactor = Redactor(names, _list_user_names(original))
        with database.create_database(draft_path) as copy:
            copy.begin()
            for table in _SCHEMA_TABLES:
                # The new file's columns exclude any that the user added to the original.
                schema_columns = _fetch_column(copy, f"DESCRIBE {table}")
                sql = _QUERY_BY_TABLE.get(table, f"FROM {table}")
                original.execute(
                    sql, {key: parameters[key] for key in parameters if f"${key}" in sql}
                )
                while len(rows := original.fetch_df_chunk(_VECTORS_PER_FETCH)):
                    insert_rows(copy, table, _redact_rows(rows[schema_columns], redactor))
            copy.commit()
            copy.execute("CHECKPOINT")
        tables = _fetch_column(original, "SELECT table_name FROM duckdb_tables()")
    all_names = (name for kind in ("study", "source", "detector") for name in names[kind])
    return ShareReport(
        sorted(set(tables) - {*_SCHEMA_TABLES, "gengap_format"}),
        redactor.renamed,
        [name for name in dict.fromkeys(all_names) if name not in redactor.renamed],
    )


def _fetch_column(connection: Connection, sql: str, *parameters: str) -> list[str]:
    return [row[0] for row in connection.execute(sql, parameters).fetchall()]


def _list_names(original: Connection) -> dict[str, list[str]]:
    names = {
        kind: _fetch_column(original, f"SELECT DISTINCT {kind} FROM {table} ORDER BY ALL")
        for kind, table in _TABLE_BY_ENTITY.items()
    }
    # An imported model may name training sets that are no source of its study.
    sql = """SELECT unnest(saw) FROM models UNION SELECT kind FROM sources WHERE kind IS NOT NULL
             ORDER BY ALL"""
    return names | {"data": _fetch_column(original, sql)}


def _list_user_names(original: Connection) -> set[str]:
    """Return the current user's name and the owners of the home directories in stored paths."""
    owners = _fetch_column(
        original,
        """SELECT DISTINCT unnest(regexp_extract_all(text, ?, 1)) FROM (
               SELECT settings AS text FROM provenance UNION ALL SELECT options FROM models
               UNION ALL SELECT detector FROM models UNION ALL SELECT image FROM stored_images
               WHERE regexp_matches(image, '(?i)^(/|[a-z]:/)?(home|users)/[^/]+/'))""",
        redaction.HOME_DIRECTORY_PATTERN,
    )
    return {
        name for name in (*owners, Path.home().name) if parse_name(name).is_name and len(name) > 2
    }


def _redact_rows(rows: pd.DataFrame, redactor: Redactor) -> pd.DataFrame:
    """Redact every text column except `_UNREDACTED_COLUMNS`."""

    def redact_value(value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.dtype == object:
            return [redact_value(item) for item in value]
        return redactor.redact_text(value) if isinstance(value, str) else value

    for column in rows.select_dtypes(["object", "str"]).columns.difference(_UNREDACTED_COLUMNS):
        if column in _JSON_COLUMNS:
            rows[column] = [
                json.dumps(redactor.redact_settings(json.loads(x))) for x in rows[column]
            ]
        else:
            rows[column] = rows[column].map(redact_value, na_action="ignore")
    return rows
