"""Adding a study's results to the database, and removing them."""

import json
import platform
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gengap.pipeline.common import cache
from gengap.pipeline.common.errors import GengapError, format_unknown_name
from gengap.pipeline.store import conflicts, database, derive
from gengap.pipeline.store.database import Connection
from gengap.pipeline.store.derive import insert_rows
from gengap.pipeline.store.records import ModelName, Scores, StudyRecord

_TRAINING_TABLES = ("stored_weights", "stored_saliency", "stored_fooling")
MODEL_TABLES = (
    "stored_logits",
    "stored_class_logits",
    "stored_class_counts",
    "stored_epochs",
    *_TRAINING_TABLES,
    *derive.DERIVED_TABLES,
)
_CHANNEL_TABLES = ("stored_channels", "stored_channel_probes", "stored_channel_pictures")
_IMAGE_TABLES = ("stored_images", "stored_fitted", "stored_unreadable", "stored_duplicates")
SOURCE_TABLES = (*_IMAGE_TABLES, "stored_pictures", "stored_spectra", *_CHANNEL_TABLES)
STUDY_TABLES = ("studies", "provenance", "conditions", "sources", "models", "audit")
_WEIGHT_COLUMNS = ("weights", "ring_weights", "domain")
_LIBRARIES = ("gengap", "torch", "torchvision", "numpy", "pillow", "scikit-learn", "duckdb")


def save_study(path: Path, record: StudyRecord, *, replace: bool = False) -> None:
    """Merge `record` into its study or, with `replace`, overwrite the study."""
    with database.open_for_writing(path) as connection:
        connection.begin()
        if replace:
            _delete_study(connection, record.study)
        conflicts.raise_on_conflict(connection, record)
        _StudyWriter(connection, record).write()
        connection.commit()


def remove_study(path: Path, study: str) -> None:
    with database.open_for_reading(path) as connection:
        names = [name for (name,) in connection.execute("SELECT study FROM studies").fetchall()]
    if study not in names:
        raise GengapError(format_unknown_name("study", study, names))
    with database.open_for_writing(path) as connection:
        _delete_study(connection, study)


def _delete_study(connection: Connection, study: str) -> None:
    for tables, owner in ((MODEL_TABLES, "model"), (SOURCE_TABLES, "source")):
        for table in tables:
            owned = f"SELECT {owner}_key FROM {owner}s WHERE study = ?"
            connection.execute(f"DELETE FROM {table} WHERE {owner}_key IN ({owned})", [study])
    for table in STUDY_TABLES:
        connection.execute(f"DELETE FROM {table} WHERE study = ?", [study])


class _StudyWriter:
    def __init__(self, connection: Connection, record: StudyRecord) -> None:
        self.connection, self.record, self.study = connection, record, record.study
        self.run_key = self._get_next_key("provenance", "run_key")
        names = [source.source for source in record.sources]
        self.source_keys = self._assign_keys("source", "source", names)
        self.scores = record.scores + record.class_scores
        conditions = [row.condition for row in self.scores] + [
            row.condition for row in record.spectra
        ]
        self.condition_keys = self._assign_keys("condition", "condition", conditions)
        model_name_sql = "row(detector, trained_on, seed)"
        self.model_keys = self._assign_keys(
            "model", model_name_sql, [model.name for model in record.models]
        )

    def write(self) -> None:
        self._write_sources()
        self._write_models()
        self._write_scores("stored_logits", self.record.scores)
        self._write_scores("stored_class_logits", self.record.class_scores)
        self._write_saliency_and_fooling()
        self._write_channels()
        self._write_spectra_and_pictures()
        self._write_findings()
        changed_model_keys = {self.model_keys[scores.model] for scores in self.scores}
        if self._fill_matched_condition():
            changed_model_keys = set(self.model_keys.values())
        self._write_study()
        derive.refresh_derived_tables(self.connection, self.study, sorted(changed_model_keys))

    def _execute(self, sql: str) -> Connection:
        return self.connection.execute(sql, {"study": self.study})

    def _get_next_key(self, table: str, column: str) -> int:
        sql = f"SELECT coalesce(max({column}), 0) + 1 FROM {table}"
        return self.connection.execute(sql).fetchall()[0][0]

    def _assign_keys(self, entity: str, name_sql: str, names: list[Any]) -> dict[Any, int]:
        """Map the names of `entity` (source, condition or model) to stored or new keys."""
        sql = f"SELECT {name_sql}, {entity}_key FROM {entity}s WHERE study = $study"
        keys = dict(self._execute(sql).fetchall())
        new_names = [name for name in dict.fromkeys(names) if name not in keys]
        first_key = self._get_next_key(f"{entity}s", f"{entity}_key")
        return keys | {name: key for key, name in enumerate(new_names, first_key)}

    def _upsert_rows(self, table: str, rows: pd.DataFrame | list[dict], *key_columns: str) -> None:
        """Insert `rows`, first deleting the stored rows with equal `key_columns`."""
        if len(rows):
            frame = pd.DataFrame(rows)
            self.connection.register("outgoing", frame[list(key_columns)].drop_duplicates())
            predicate = " AND ".join(
                f"{table}.{column} = outgoing.{column}" for column in key_columns
            )
            self.connection.execute(f"DELETE FROM {table} USING outgoing WHERE {predicate}")
            self.connection.unregister("outgoing")
            insert_rows(self.connection, table, frame)

    def _delete_rows(self, tables: tuple[str, ...], column: str, keys: list[int]) -> None:
        if not (key_list := ", ".join(map(str, keys))):
            return
        for table in tables:
            self.connection.execute(f"DELETE FROM {table} WHERE {column} IN ({key_list})")

    def _write_sources(self) -> None:
        keys = [self.source_keys[source.source] for source in self.record.sources]
        self._delete_rows(("sources", *_IMAGE_TABLES), "source_key", keys)
        rows, images, fitted, unreadable, duplicates = [], [], [], [], []
        for key, source in zip(keys, self.record.sources, strict=True):
            row, row_key = dict(vars(source)), {"source_key": key}
            images.append(row.pop("images").assign(**row_key))
            fitted.append({**row_key, "digests": row.pop("fitted_digests")})
            unreadable += [{**row_key, "image": i, "reason": r} for i, r in row.pop("unreadable")]
            duplicates += [row_key | duplicate._asdict() for duplicate in row.pop("duplicates")]
            sizes = {f"n_{s}": int((source.images["split"] == s).sum()) for s in ("valid", "test")}
            rows.append(
                row
                | row_key
                | sizes
                | self._get_run_columns()
                | {"n_unreadable": len(source.unreadable)}
            )
        insert_rows(self.connection, "sources", rows)
        insert_rows(self.connection, "stored_images", pd.concat(images) if images else [])
        insert_rows(self.connection, "stored_fitted", fitted)
        insert_rows(self.connection, "stored_unreadable", unreadable)
        insert_rows(self.connection, "stored_duplicates", duplicates)

    def _get_run_columns(self) -> dict[str, Any]:
        return {"study": self.study, "run_key": self.run_key}

    def _write_models(self) -> None:
        keys = [self.model_keys[model.name] for model in self.record.models]
        self._delete_rows(("models", *_TRAINING_TABLES), "model_key", keys)
        self._delete_rows(("stored_fooling",), "target_key", keys)
        rows, weights, epochs = [], [], []
        for key, model in zip(keys, self.record.models, strict=True):
            row, row_key = asdict(model), {"model_key": key}
            weights.append(row_key | {name: row.pop(name) for name in _WEIGHT_COLUMNS})
            epochs += [row_key | epoch for epoch in row.pop("epochs")]
            row |= row.pop("name")._asdict() | {"options": json.dumps(model.options)}
            rows.append(row | row_key | self._get_run_columns())
        insert_rows(self.connection, "models", rows)
        insert_rows(self.connection, "stored_weights", weights)
        # By split, so that storing a model again keeps the training log that was imported for it.
        self._upsert_rows("stored_epochs", epochs, "model_key", "split")
        self._execute(
            """UPDATE models SET model = concat_ws('/', study, detector, trained_on, (
                   SELECT models.seed FROM models other
                   WHERE (other.study, other.detector, other.trained_on)
                       = (models.study, models.detector, models.trained_on)
                   HAVING count(*) > 1))
               WHERE study = $study"""
        )
        duplicates_sql = "SELECT model FROM models GROUP BY model HAVING count(*) > 1"
        if duplicate := self.connection.execute(duplicates_sql).fetchone():
            raise GengapError(
                f"Two models would have the id '{duplicate[0]}'. Remove '/' from a name."
            )

    def _write_scores(self, table: str, scores: list[Scores]) -> None:
        if not scores:
            return
        # Sort by key, so that a query for one model and condition skips other row groups.
        sorted_keys = sorted(
            (
                self.model_keys[s.model],
                self.condition_keys[s.condition],
                self.source_keys[s.source],
                index,
            )
            for index, s in enumerate(scores)
        )
        parts = [scores[row[-1]] for row in sorted_keys]
        lengths = [len(part.logits) for part in parts]
        key = ("model_key", "condition_key", "source_key")
        columns = np.array(sorted_keys, np.int32).T[:3].repeat(lengths, axis=1)
        splits = pd.Categorical([part.split for part in parts]).repeat(lengths)
        logits = np.concatenate([part.logits for part in parts], dtype=np.float32)
        frame = pd.DataFrame(dict(zip(key, columns, strict=True))).assign(
            split=splits,
            position=np.concatenate([part.positions for part in parts], dtype=np.int32),
            **({"logit": logits} if logits.ndim == 1 else {"logits": list(logits)}),
        )
        # A run reassigns all splits, whereas an import may add a single split.
        self._upsert_rows(
            table, frame, *key, *(["split"] if self.record.command.startswith("import") else [])
        )

    def _write_saliency_and_fooling(self) -> None:
        rows = []
        for model, source, n, *planes in self.record.saliency:
            rows.append(self._get_cell_keys(model, source) | {"n": n, "size": len(planes[0])})
            for name, plane in zip(("pixels", "frequencies"), planes, strict=True):
                levels = (plane / (plane.max() or 1) * 255).round().astype(np.uint8)
                rows[-1] |= {f"{name}_peak": float(plane.max()), name: levels.tobytes()}
        self._upsert_rows("stored_saliency", rows, "model_key", "source_key")
        rows = [count._asdict() for count in self.record.fooling]
        for row in rows:
            row |= self._get_cell_keys(row.pop("model"), row.pop("source"))
            row["target_key"] = self.model_keys[row.pop("target")]
        self._upsert_rows("stored_fooling", rows, "model_key", "target_key")

    def _get_cell_keys(self, model: ModelName, source: str) -> dict[str, Any]:
        return {"model_key": self.model_keys[model], "source_key": self.source_keys[source]}

    def _write_channels(self) -> None:
        for source, weights, options, probes, pictures in self.record.channels:
            row_key = {"source_key": self.source_keys[source]}
            parts: list[list[dict[str, Any]]] = [
                [{"weights": weights, "options": json.dumps(options)}],
                probes,
                [{"position": position, **picture} for position, picture in enumerate(pictures)],
            ]
            for table, rows in zip(_CHANNEL_TABLES, parts, strict=True):
                self._upsert_rows(table, [row_key | row for row in rows], "source_key")

    def _write_spectra_and_pictures(self) -> None:
        spectra = [
            {
                "source_key": self.source_keys[spectrum.source],
                "condition_key": self.condition_keys[spectrum.condition],
                "n": spectrum.n,
                "size": len(spectrum.plane),
                "mean": spectrum.mean.tolist(),
                "std": spectrum.std.tolist(),
                "plane": spectrum.plane.astype("<f2").tobytes(),
            }
            for spectrum in self.record.spectra
        ]
        self._upsert_rows("stored_spectra", spectra, "source_key", "condition_key")
        pictures = [
            {"source_key": self.source_keys[source], "position": position, "picture": picture}
            for source, position, picture in self.record.pictures
        ]
        self._upsert_rows("stored_pictures", pictures, "source_key", "position")

    def _write_findings(self) -> None:
        if self.record.command == "run":
            self._execute("DELETE FROM audit WHERE study = $study AND source IS NULL")
        self.connection.execute(
            "DELETE FROM audit WHERE study = ? AND list_contains(?::VARCHAR[], source)",
            [self.study, [source.source for source in self.record.sources]],
        )
        rows = [{"study": self.study, **finding._asdict()} for finding in self.record.findings]
        insert_rows(self.connection, "audit", rows)

    def _fill_matched_condition(self) -> bool:
        """In a partly matched study, copy the other sources' clean rows to `matched`.

        Returns whether the study is matched.
        """
        sql = "SELECT count(matching) > 0 FROM sources WHERE study = $study"
        if not self._execute(sql).fetchall()[0][0] or "matched" not in self.condition_keys:
            return False
        clean, matched = self.condition_keys["clean"], self.condition_keys["matched"]
        is_unmatched = """source_key IN (
            SELECT source_key FROM sources WHERE study = $study AND matching IS NULL)"""
        for table, key in (
            ("stored_logits", "model_key, source_key, split"),
            ("stored_class_logits", "model_key, source_key, split"),
            ("stored_spectra", "source_key"),
        ):
            clean_rows = f"FROM {table} WHERE condition_key = {clean} AND {is_unmatched}"
            self._execute(
                f"""DELETE FROM {table} WHERE condition_key = {matched}
                    AND ({key}) IN (SELECT DISTINCT {key} {clean_rows})"""
            )
            self._execute(
                f"INSERT INTO {table} SELECT * REPLACE ({matched} AS condition_key) {clean_rows}"
            )
        return True

    def _write_study(self) -> None:
        record = self.record
        conditions = [
            {"study": self.study, "condition": name, "condition_key": key}
            for name, key in self.condition_keys.items()
        ]
        self._upsert_rows("conditions", conditions, "condition_key")
        # The headline is the input that `score` uses. Without a transform, matched is a control.
        sql = """SELECT count(treatment) > 0 OR bool_and(method = 'imported') FROM models
                 WHERE study = $study"""
        preferred = ["matched"] if self._execute(sql).fetchall()[0][0] else []
        headline = next(
            n for n in (*preferred, "clean", *self.condition_keys) if n in self.condition_keys
        )
        if not self._execute("FROM studies WHERE study = $study").fetchall():
            self._execute("INSERT INTO studies VALUES ($study, '', '', NULL)")
        self.connection.execute(
            """UPDATE studies SET title = coalesce(?, title), notes = coalesce(?, notes),
               headline = ? WHERE study = ?""",
            [record.title, record.notes, headline, self.study],
        )
        versions = {"python": platform.python_version()} | {
            n: cache.get_library_version(n) for n in _LIBRARIES
        }
        run = {
            "command": record.command,
            "finished_utc": datetime.now(UTC).replace(tzinfo=None, microsecond=0),
            "seconds": record.seconds,
            "device": record.device,
            "versions": json.dumps(versions),
            "settings": json.dumps(record.settings),
            "inputs": record.inputs,
        }
        insert_rows(self.connection, "provenance", [run | self._get_run_columns()])
        self._execute(
            """DELETE FROM provenance WHERE study = $study AND command = 'run' AND run_key NOT IN
               (SELECT run_key FROM models UNION SELECT run_key FROM sources)"""
        )
