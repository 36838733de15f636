"""Which model gave each score. A `model` or `seed` column may describe the generator instead."""

import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from gengap.pipeline.common.errors import AmbiguousInputError
from gengap.pipeline.common.labels import FAKE
from gengap.pipeline.readers import columns
from gengap.pipeline.score_import import score_columns
from gengap.pipeline.score_import.logits import ColumnScores
from gengap.pipeline.score_import.score_table import ScoreTable
from gengap.pipeline.stats.aggregation import UNKNOWN

MODEL_KEY = ["detector", "trained_on", "seed"]
_WHOLE_NUMBER_PATTERN = r"\d{1,9}(?:[.,]0+)?"
_SEED_IN_NAME = re.compile(r"(?i)(?:^|[-_. ]+)seed[-_= ]?(\d{1,9})(?![^-_. ])")


def split_seed(name: str) -> tuple[str, int | None]:
    """Return `name` without its seed, and the seed: `ours_seed1` gives ("ours", 1)."""
    if match := _SEED_IN_NAME.search(name):
        return (name[: match.start()] + name[match.end() :]).strip("-_. "), int(match[1])
    return name, None


def resolve_model_columns(
    score_tables: Sequence[ScoreTable], labels: Sequence[pd.Series] | None
) -> None:
    """Keep `model` and `seed` as the detector's only if their values score the same fakes.

    `labels` has one Series for each table. If it is None, all images count as fakes.
    """
    for role in ("detector", "seed"):
        inferred = [
            (table, column, FAKE if labels is None else labels[index])
            for index, table in enumerate(score_tables)
            for column in table.list_inferred_columns(role)
            if columns.normalize_column_name(column) != "detector"
        ]
        if not inferred:
            continue
        rows = pd.concat(
            pd.DataFrame({"value": table.cells[column], "path": table.paths, "label": label})
            for table, column, label in inferred
        ).drop_duplicates()
        if not _identifies_models(rows, inferred[0][0].file, inferred[0][1], role):
            for table, column, _ in inferred:
                is_source = role == "detector" and not table.list_columns("source")
                table.set_role(column, "source" if is_source else "slice", "describes the images")


def _identifies_models(rows: pd.DataFrame, file: Path, column: str, role: str) -> bool:
    class_counts = rows.groupby("value")["label"].nunique()
    if role == "seed" and not class_counts.index.str.fullmatch(f"{_WHOLE_NUMBER_PATTERN}|").all():
        return False
    if len(class_counts) == 1:
        return True
    if class_counts.min() < rows["label"].nunique():
        return False
    fakes = rows[rows["label"] == rows["label"].min()]  # the reals, if there are no fakes
    if fakes.duplicated("path", keep=False).mean() > 0.5:
        return True
    if class_counts.max() == 1:
        return False
    raise AmbiguousInputError(
        f"{file}: each value of '{column}' has its own real and fake images, so it may describe "
        f"the detector or the images. Add --role {column}={role}, or --role {column}="
        f"{'source' if role == 'detector' else 'slice'}."
    )


def build_score_rows(
    table: ScoreTable, scores: dict[str, ColumnScores], default_detector: str
) -> pd.DataFrame:
    """Return one row for each score, indexed by its row number in `table`.

    The columns are path, `MODEL_KEY`, epoch (NaN without checkpoints), score, scale ("" if
    undeclared), sign, file, row and column.
    """
    seeds = table.get_values("seed", "0")
    is_invalid = ~seeds.str.fullmatch(_WHOLE_NUMBER_PATTERN)
    columns.reject_rows(is_invalid, seeds, table.file, "a whole number")
    seeds = seeds.str.replace(r"[.,]0+$", "", regex=True).astype(int)
    epochs = table.get_values("epoch")
    if table.list_columns("epoch"):
        is_invalid = ~epochs.str.fullmatch(_WHOLE_NUMBER_PATTERN)
        advice = f"If it is not a checkpoint's number, add --role {epochs.name}=condition."
        columns.reject_rows(is_invalid, epochs, table.file, "a whole number", advice)
    epochs = columns.map_unique(epochs, lambda text: float(text.replace(",", ".") or "nan"))
    trained_on = columns.map_unique(table.get_values("trained_on", UNKNOWN), _sort_source_names)
    frames = []
    for column, column_scores in scores.items():
        name, seed = (column, None) if table.list_columns("seed") else split_seed(column)
        parsed = score_columns.parse_score_name(name)
        is_unnamed = not name or parsed.is_generic
        if len(scores) == 1:
            is_unnamed = is_unnamed or parsed.class_prefix is not None
            detectors = table.get_values("detector", default_detector if is_unnamed else name)
        elif is_unnamed and seed is not None:
            detectors = table.get_values("detector", default_detector)
        else:
            prefixes = table.get_values("detector")
            detectors = prefixes.mask(prefixes != "", prefixes + "-") + name
        rows = {
            "path": table.paths,
            "detector": detectors,
            "trained_on": trained_on,
            "seed": seeds if seed is None else seed,
            "epoch": epochs.astype(float),
            "score": column_scores.values,
            "scale": column_scores.scale or "",
            "sign": column_scores.signs,
            "file": str(table.file),
            "row": table.cells.index,
            "column": column,
        }
        frames.append(pd.DataFrame(rows)[column_scores.values.notna()])
    return pd.concat(frames)


def _sort_source_names(trained_on: str) -> str:
    return "+".join(sorted(name.strip() for name in trained_on.split("+")))
