"""Reading another tool's training log into one row for each seed, split and epoch."""

import re
from collections.abc import Mapping
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from gengap.pipeline.common import console
from gengap.pipeline.common.errors import (
    AmbiguousInputError,
    GengapError,
    SettingsError,
    UnknownNameError,
    format_truncated_list,
    format_unknown_name,
)
from gengap.pipeline.common.labels import SPLITS
from gengap.pipeline.readers import columns, tables
from gengap.pipeline.readers.columns import normalize_column_name
from gengap.pipeline.readers.csv_reader import MissingHeaderError
from gengap.pipeline.score_import.score_columns import parse_numbers
from gengap.pipeline.store.training_curves import CURVE_METRICS

NO_SEED = -1
_MAX_EPOCH = 10**9
_SPLIT_BY_WORD = {
    **dict.fromkeys(("train", "training", "tr", "trn"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "eval", "dev"), "valid"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_METRIC_BY_WORD = {
    **dict.fromkeys(("loss", "losses"), "loss"),
    **dict.fromkeys(("acc", "accs", "acc1", "accuracy", "accuracies"), "accuracy"),
    **dict.fromkeys(("auc", "aucs", "auroc"), "auc"),
    **dict.fromkeys(("f1", "f1s"), "f1"),
}
_FILLER_WORDS = {"epoch", "step", "binary", "mean", "avg", "score", "roc", "metrics", "history"}
_LEARNING_RATE = re.compile(r"(train[_/])?(lrs?|learning_rates?)([_/](adamw?|sgd|rmsprop))?")
_KEY_ROLES = {
    **dict.fromkeys(("epoch", "epochs"), "epoch"),
    **dict.fromkeys(("step", "global_step", "iteration", "iter"), "step"),
    **dict.fromkeys(("split", "phase", "mode", "stage"), "split"),
    "seed": "seed",
}
_METRIC_ROLES = (
    *CURVE_METRICS,
    *(f"{split}_{metric}" for split, metric in product(SPLITS, CURVE_METRICS[:-1])),
)
_ROLES = ("epoch", "step", "split", "seed", *_METRIC_ROLES, "ignore")
_HEADER_COLUMNS = (
    "epoch",
    *_METRIC_BY_WORD,
    *(
        name
        for split, metric, separator in product(_SPLIT_BY_WORD, _METRIC_BY_WORD, "_/")
        for name in (f"{split}{separator}{metric}", f"{metric}{separator}{split}")
    ),
)


def read_training_log(log: Path | pd.DataFrame, roles: Mapping[str, str]) -> pd.DataFrame:
    """Return `seed` (NO_SEED if the log has none), `split`, `epoch` and CURVE_METRICS.

    Several rows of one epoch are steps: training metrics are averaged, and others take the last.
    """
    file = Path("log") if isinstance(log, pd.DataFrame) else log
    cells = _read_cells(log, file, roles)
    roles = _assign_roles(cells, file, roles)
    console.print_table((f"column of {file.name}", "role"), roles.items())
    keys = {role: cells[name] for name, role in roles.items() if role in _KEY_ROLES.values()}
    rows = pd.DataFrame({"seed": NO_SEED, "split": "train"}, cells.index)
    if "seed" in keys:
        is_invalid = ~keys["seed"].str.fullmatch(r"\d{1,9}([.,]0+)?")
        columns.reject_rows(is_invalid, keys["seed"], file, "a whole number")
        rows["seed"] = parse_numbers(keys["seed"], file).astype(int)
    if "split" in keys:
        rows["split"] = keys["split"].str.casefold().map(_SPLIT_BY_WORD)
        advice = f"If it is not the split, add --role {keys['split'].name}=ignore."
        expected = "train, valid or test"
        columns.reject_rows(rows["split"].isna(), keys["split"], file, expected, advice)
    rows["epoch"] = _parse_epochs(keys, rows, file)
    values = pd.concat(
        _read_values(cells[name], role, rows, file)
        for name, role in roles.items()
        if role in _METRIC_ROLES
    )
    values = _select_one_column_per_curve(values.dropna(subset=["epoch", "value"]), file)
    _reject_restarts(values, file)
    by_epoch = values.groupby(["seed", "split", "epoch", "metric"])["value"]
    means = by_epoch.mean()
    curves = means.where(means.index.get_level_values("split") == "train", by_epoch.last())
    table = curves.unstack("metric").reindex(columns=list(CURVE_METRICS)).reset_index()
    return table.astype({"epoch": int}).rename_axis(columns=None)


def _read_cells(log: Path | pd.DataFrame, file: Path, roles: Mapping[str, str]) -> pd.DataFrame:
    if isinstance(log, pd.DataFrame):
        return tables.convert_to_text(log, file)
    try:
        return tables.read_table(file, (*_HEADER_COLUMNS, *map(normalize_column_name, roles)))
    except MissingHeaderError as error:
        raise GengapError(
            f"{file} has no header row with a column such as epoch, train_loss or val_acc. Name "
            "one with --role COLUMN=valid_loss."
        ) from error


def _assign_roles(cells: pd.DataFrame, file: Path, explicit: Mapping[str, str]) -> dict[str, str]:
    names = {normalize_column_name(name): name for name in cells}
    explicit_roles = {}
    for column, role in explicit.items():
        if normalize_column_name(column) not in names:
            raise UnknownNameError("column", column, cells.columns)
        if (parsed := _infer_role(role)) == "ignore" and role.casefold() != "ignore":
            reason = format_unknown_name("role", role, _ROLES)
            raise SettingsError(f"--role {column}={role}: {reason}")
        explicit_roles[names[normalize_column_name(column)]] = parsed
    inferred = {name: _infer_role(name) for name in cells}
    roles = {
        name: "ignore" if role in explicit_roles.values() else role
        for name, role in inferred.items()
    } | explicit_roles
    if set(roles.values()).isdisjoint(_METRIC_ROLES):
        raise GengapError(
            f"{file} has no loss, accuracy, AUC or F1 among {format_truncated_list(cells, 12)}. "
            "Name one with --role COLUMN=valid_loss."
        )
    return roles


def _infer_role(column: str) -> str:
    name = normalize_column_name(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column))
    if name in _KEY_ROLES:
        return _KEY_ROLES[name]
    if _LEARNING_RATE.fullmatch(name):
        return "learning_rate"
    name = re.sub(r"auc_\d+$", "auc", name)  # Keras numbers a metric that is created twice
    words = [word for word in re.findall(r"[^\W_]+", name) if word not in _FILLER_WORDS]
    splits = [_SPLIT_BY_WORD[word] for word in words if word in _SPLIT_BY_WORD]
    metrics = [_METRIC_BY_WORD[word] for word in words if word in _METRIC_BY_WORD]
    is_known = len(metrics) == 1 and len(splits) == len(words) - 1 <= 1
    return "_".join([*splits, *metrics]) if is_known else "ignore"


def _parse_epochs(keys: Mapping[str, pd.Series], rows: pd.DataFrame, file: Path) -> pd.Series:
    if "epoch" not in keys:
        if "step" in keys:
            raise AmbiguousInputError(
                f"{file} has the column '{keys['step'].name}' and no column of epochs. To plot it "
                f"as the epoch, add --role {keys['step'].name}=epoch."
            )
        return rows.groupby(["seed", "split"]).cumcount() + 1
    epochs = parse_numbers(keys["epoch"], file)
    is_invalid = (epochs < 0) | (epochs > _MAX_EPOCH)
    columns.reject_rows(is_invalid, keys["epoch"], file, f"an epoch from 0 to {_MAX_EPOCH:,}")
    # Lightning logs the learning rate without an epoch, just before the step that it applies to.
    # Hugging Face's Trainer logs fractions: 0.5 is within the first epoch, and 1.0 is its end.
    return epochs.bfill().map(np.ceil)


def _read_values(column: pd.Series, role: str, rows: pd.DataFrame, file: Path) -> pd.DataFrame:
    split, _, metric = ("", "", role) if role in CURVE_METRICS else role.partition("_")
    is_infinite = column.str.fullmatch(r"(?i)[+-]?inf(inity)?")  # the loss of a diverged run
    values = parse_numbers(column.mask(is_infinite, ""), file)
    if metric in ("accuracy", "auc", "f1"):
        expected = "a fraction from 0 to 1, or a percentage"
        columns.reject_rows((values < 0) | (values > 100), column, file, expected)
        values = values / (100 if values.max() > 1 else 1)
    return rows.assign(
        split=split or rows["split"], metric=metric, column=column.name, value=values
    )


def _select_one_column_per_curve(values: pd.DataFrame, file: Path) -> pd.DataFrame:
    """Prefer Lightning's `_epoch` column to its `_step`, and any curve to a final summary."""
    if values.empty:
        raise GengapError(f"{file} has no row with both an epoch and a metric.")
    selected = []
    for (split, metric), curve in values.groupby(["split", "metric"]):
        priorities = {
            name: (len(rows) > 1, str(name).endswith("epoch"), not str(name).endswith("step"))
            for name, rows in curve.groupby("column")
        }
        best, *rivals = (
            name for name in priorities if priorities[name] == max(priorities.values())
        )
        if rivals:
            raise AmbiguousInputError(
                f"{file}: '{best}' and '{rivals[0]}' may both be the {split} {metric}. Add "
                f"--role {rivals[0]}=ignore or --role {best}=ignore."
            )
        selected.append(curve[curve["column"] == best])
    return pd.concat(selected)


def _reject_restarts(values: pd.DataFrame, file: Path) -> None:
    """Raise if the log may hold several runs, such as folds, which must not be averaged."""
    curve_key = ["seed", "split", "metric"]
    is_new_epoch = (values.groupby(curve_key)["epoch"].diff() != 0).to_numpy()
    is_revisited = values.duplicated([*curve_key, "epoch"]).to_numpy() & is_new_epoch
    if is_revisited.any():
        first = values[is_revisited].iloc[0]
        raise AmbiguousInputError(
            f"{file}, row {first.name}: epoch {first['epoch']:g} is logged again, so the file may "
            "hold several runs. Name the column that numbers them with --role COLUMN=seed, or "
            "keep only one run's rows."
        )
