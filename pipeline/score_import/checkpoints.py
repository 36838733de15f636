"""Score files with an `epoch` column: several checkpoints of one model."""

import re
from collections.abc import Sequence

import pandas as pd

from gengap.pipeline.common.errors import GengapError
from gengap.pipeline.images.conditions import CLEAN
from gengap.pipeline.readers.columns import normalize_column_name
from gengap.pipeline.score_import import multiple_files
from gengap.pipeline.score_import.score_table import ScoreTable
from gengap.pipeline.stats.metrics import compute_epoch_metrics
from gengap.pipeline.stats.score_scales import clip_infinite_logits

_IDENTIFYING_ROLES = ("source", "truth", "label", "split", "condition", "detector", "trained_on")


def resolve_epoch_columns(score_tables: Sequence[ScoreTable]) -> None:
    """Give `epoch` columns their role if most images are scored at several epochs.

    Otherwise the column describes the images, as a generator's epoch does, and stays a slice.
    """
    candidates = [
        (table, column)
        for table in score_tables
        for column in table.list_inferred_columns("slice")
        if table.list_columns("score") and normalize_column_name(column) == "epoch"
    ]
    if not candidates:
        return
    rows = pd.concat(
        pd.DataFrame(
            {role: table.get_values(role) for role in (*_IDENTIFYING_ROLES, "seed")}
        ).assign(path=table.paths, epoch=table.cells[column])
        for table, column in candidates
    ).drop_duplicates()
    if rows.drop(columns="epoch").duplicated(keep=False).mean() > 0.5:
        for table, column in candidates:
            table.set_role(column, "epoch", "the model's checkpoint")


def name_models_by_run(
    rows: pd.DataFrame, image_key: list[str], default_detector: str | None
) -> pd.DataFrame:
    """Apply `name_models_by_file`, with files whose paths differ only by their epoch as one."""
    if rows["epoch"].isna().all():
        return multiple_files.name_models_by_file(rows, image_key, default_detector)
    runs = rows["file"].map(
        {
            file: _remove_epoch(str(file), epochs.iloc[0]) if epochs.nunique() == 1 else file
            for file, epochs in rows.groupby("file")["epoch"]
        }
    )
    # Two models need not have been scored at the same epochs.
    checkpoints = rows["epoch"].fillna(0).groupby(runs).rank(method="dense", ascending=False)
    by_run = rows.assign(file=runs, original_file=rows["file"], checkpoint=checkpoints)
    named = multiple_files.name_models_by_file(by_run, [*image_key, "checkpoint"], default_detector)
    return named.assign(file=named["original_file"]).drop(columns=["original_file", "checkpoint"])


def compute_test_curve(model_rows: pd.DataFrame, is_real_by_source: dict[str, bool]) -> list[dict]:
    """Return one model's `training_curves` rows: each checkpoint, pooled over its test images."""
    rows = model_rows[model_rows["split"] == "test"]
    if rows["epoch"].nunique() < 2:
        return []
    conditions = rows["condition"].unique()
    rows = rows[rows["condition"] == (CLEAN if CLEAN in conditions else conditions[0])]
    image_count = len(rows.drop_duplicates(["source", "position"]))
    curve = []
    for epoch, scores in rows.groupby("epoch"):
        if len(scores) < image_count:
            raise GengapError(
                f"{scores['detector'].iloc[0]} has scores for {len(scores):,} of {image_count:,} "
                f"test images at epoch {epoch:g}. Checkpoints are compared on the same images."
            )
        is_fake = ~scores["source"].map(is_real_by_source).to_numpy(bool)
        logits = clip_infinite_logits(scores["logit"].to_numpy())
        metrics = compute_epoch_metrics(logits, is_fake)
        curve.append({"epoch": int(scores["epoch"].iloc[0]), "split": "test", **metrics})
    return curve


def _remove_epoch(file: str, epoch: float) -> str:
    """Remove the last mention of `epoch`, so that `ours_epoch05.csv` gives `ours.csv`."""
    pattern = rf"(?i)[-_ ]*(?:epoch|ep|ckpt|checkpoint)?[-_= ]?(?<!\d)(?<!seed)0*{epoch:.0f}(?!\d)"
    if not (matches := list(re.finditer(pattern, file))):
        return file
    before, after = file[: matches[-1].start()], file[matches[-1].end() :]
    has_empty_name = before[-1:] in ("", "/", "\\")
    return before + ("scores" if has_empty_name else "") + after
