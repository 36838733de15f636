"""The ground truth of a score file, whose `label` column may be the detector's own prediction.

Label columns are compared with the scores here; `readers.resolver` resolves those that remain.
"""

import pandas as pd

from gengap.pipeline.common.errors import AmbiguousInputError, GengapError, format_truncated_list
from gengap.pipeline.common.labels import FAKE, Label
from gengap.pipeline.readers import columns, resolver
from gengap.pipeline.readers.columns import normalize_column_name
from gengap.pipeline.score_import import score_columns
from gengap.pipeline.score_import.logits import ColumnScores
from gengap.pipeline.score_import.score_table import ScoreTable

_SIDBENCH_COLUMNS = {"image_path", "prediction", "label"}  # its Label is its Prediction at 0.5
_NEAR_THRESHOLD_LOGIT = 1.0
_SUSPICIOUS_ERROR_FREE_ROW_COUNT = 100


def list_label_columns(table: ScoreTable) -> list[str]:
    """Return the unresolved label columns, in order of precedence."""
    return sorted(
        table.list_columns("label"),
        key=lambda column: columns.LABEL_COLUMNS.index(normalize_column_name(column)),
    )


def reject_top_class_confidence(table: ScoreTable, scores: dict[str, ColumnScores]) -> None:
    """Raise if a probability is never under 0.5 and another column could be the predicted class."""
    name, *other_names = scores
    column = scores[name]
    if (
        other_names
        or table.list_columns("top_class")
        or score_columns.parse_score_name(name).larger
    ):
        return
    if len(column.values) < 4 or column.values.nunique() < 2 or column.guess_scale() == "logit":
        return
    if (column.guess_logits() < 0).any():
        return
    for other in table.list_inferred_columns("label", "ignore", "slice"):
        if normalize_column_name(other) in columns.TRUTH_COLUMNS:
            continue
        cells = table.cells[other]
        has_two_labels = table.roles[other] == "label" and cells.nunique() == 2
        if has_two_labels or _parse_classes(cells).nunique() == 2:
            raise AmbiguousInputError(
                f"{table.file}: '{name}' is never under one half, as if it were the confidence in "
                f"a predicted class in '{other}'. If so, add --role {other}=top_class; the truth "
                "must then come from another column, the directories or a second file. If not, "
                f"add --role {other}=truth or --role {other}=ignore."
            )


def resolve_truth(
    table: ScoreTable, scores: dict[str, ColumnScores], layout: pd.DataFrame, one: Label | None
) -> pd.Series:
    """Return real or fake for every row, and give each label column its final role."""
    source = table.get_column("source")
    trusted = [*table.list_columns("truth"), *table.explicit_columns]

    def resolve_labels(names: list[str]) -> pd.Series:
        label_columns = [table.cells[name] for name in names]
        return resolver.resolve_labels(label_columns, source, layout, table.file, one, trusted)

    names = table.list_columns("truth") + list_label_columns(table)
    if names and not (
        names[0] in trusted or normalize_column_name(names[0]) in columns.TRUTH_COLUMNS
    ):
        logits = pd.DataFrame({name: column.guess_logits() for name, column in scores.items()})
        suspects = [name for name in names if _equals_prediction(table.cells[name], logits)]
        names = [name for name in names if name not in suspects]
        hints = columns.infer_source_labels(source, layout["label"])
        known_labels = resolve_labels(names) if names and suspects else hints
        for name in suspects:
            cells = table.cells[name]
            if _contradicts(cells, known_labels) or _is_sidbench_label(table, cells):
                table.set_role(name, "ignore", "the detector's own prediction")
            else:
                names.append(name)
        if names and hints.isna().all():
            _reject_other_truth_candidates(table, names[0], logits, names[0] in suspects)
            if names[0] in suspects:
                _reject_error_free_labels(table, names[0], resolve_labels(names), logits)
    labels = resolve_labels(names)
    if (is_unknown := labels.isna()).any():
        raise GengapError(
            f"{table.file}, row {format_truncated_list(labels.index[is_unknown])}: nothing says "
            f"whether '{table.paths[is_unknown].iloc[0]}' is real or fake. Name the column that "
            "does with --role COLUMN=truth, or give a second file with the columns filename and "
            "label."
        )
    for name in names[1:]:
        table.set_role(name, "ignore", f"'{names[0]}' is the truth")
    if names:
        table.roles[names[0]] = "truth"
    return labels


def _parse_classes(cells: pd.Series) -> pd.Series:
    """Return a boolean for each cell. In a column of 0 and 1, either value may mean fake."""
    if columns.is_binary(cells):
        return columns.parse_booleans(cells)
    return columns.parse_class_labels(cells) == FAKE


def _agrees(cells: pd.Series, is_fake: pd.Series) -> bool:
    """Return whether `cells` equal `is_fake`, or its negation for a column of 0 and 1."""
    is_equal = _parse_classes(cells) == is_fake
    return bool(is_equal.all() or (columns.is_binary(cells) and not is_equal.any()))


def _equals_prediction(cells: pd.Series, logits: pd.DataFrame) -> bool:
    """Return whether `cells` equal some column of `logits`, thresholded at 0, on every row."""
    decisive = (column[column.notna() & (column != 0)] for _, column in logits.items())
    return any(_agrees(cells[column.index], column > 0) for column in decisive)


def _contradicts(cells: pd.Series, labels: pd.Series) -> bool:
    return not _agrees(cells[labels.notna()], labels.dropna() == FAKE)


def _is_sidbench_label(table: ScoreTable, cells: pd.Series) -> bool:
    names = set(map(normalize_column_name, table.cells.columns))
    return names == _SIDBENCH_COLUMNS and columns.is_binary(cells)


def _reject_other_truth_candidates(
    table: ScoreTable, name: str, logits: pd.DataFrame, equals_prediction: bool
) -> None:
    """Raise if a column with an unknown name could be the truth, and differs from `name`."""
    for other in table.list_inferred_columns("slice"):
        cells = table.cells[other]
        holds_labels = columns.parse_class_labels(cells).notna().all() or (
            equals_prediction and columns.is_binary(cells)
        )
        if (
            not holds_labels
            or _parse_classes(cells).nunique() < 2
            or _equals_prediction(cells, logits)
        ):
            continue
        if not _agrees(cells, _parse_classes(table.cells[name])):
            raise AmbiguousInputError(
                f"{table.file}: '{name}' and '{other}' differ, and either could be the truth. Add "
                f"--role {name}=truth or --role {other}=truth."
            )


def _reject_error_free_labels(
    table: ScoreTable, name: str, labels: pd.Series, logits: pd.DataFrame
) -> None:
    """Raise if `labels`, which equal the thresholded scores, are probably predictions.

    They are not if each source has one label, or if a gap separates the two classes' scores.
    """
    sources = table.get_column("source")
    follows_sources = sources is not None and labels.groupby(sources).nunique().max() == 1
    near_threshold = logits[logits.abs() < _NEAR_THRESHOLD_LOGIT]
    has_no_gap = ((near_threshold < 0).any() & (near_threshold > 0).any()).any()
    if len(labels) >= _SUSPICIOUS_ERROR_FREE_ROW_COUNT and has_no_gap and not follows_sources:
        raise AmbiguousInputError(
            f"{table.file}: '{name}' agrees with the score on all {len(labels):,} rows, so it may "
            f"be the detector's prediction. If it is the truth, add --role {name}=truth. If not, "
            "give the truth in another column or a second file."
        )
