"""Converting score columns to logits in which larger means fake.

A scale that neither the options nor the column's name declare is inferred last, for each detector:
one detector's scores may be spread over several files, and one column may hold several detectors.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from gengap.pipeline.common import console
from gengap.pipeline.common.errors import (
    AmbiguousInputError,
    GengapError,
    format_truncated_list,
    pluralize,
)
from gengap.pipeline.common.labels import FAKE, REAL
from gengap.pipeline.readers import columns
from gengap.pipeline.score_import import score_columns
from gengap.pipeline.score_import.score_table import ImportOptions, ScoreTable
from gengap.pipeline.stats import score_scales
from gengap.pipeline.stats.score_scales import AmbiguousScaleError, Scale


@dataclass(frozen=True)
class ColumnScores:
    values: pd.Series  # NaN where a score is missing
    scale: Scale | None  # None until it is inferred
    signs: pd.Series | int  # -1 where a larger value means real

    def guess_scale(self) -> Scale:
        """Return the scale that this column alone suggests, to compare it with other columns."""
        if self.scale or self.values.isna().all():
            return self.scale or "logit"
        try:
            return score_scales.infer_scale(self.values)
        except AmbiguousScaleError:
            return "logit"

    def guess_logits(self) -> pd.Series:
        logits = score_scales.convert_to_logits(self.values, self.guess_scale())
        return pd.Series(logits, self.values.index) * self.signs


def apply_tool_conventions(table: ScoreTable, options: ImportOptions) -> ImportOptions:
    """Return `options` with the defaults of the tool that wrote `table`, if it is recognised.

    DMimageDetection and B-Free write logits, and true or 1 for fake. ClipBased writes logits.
    """
    detectors = [
        columns.normalize_column_name(column)
        for column in table.list_columns("score")
        if not score_columns.parse_score_name(column).is_generic
    ]
    labels = columns.find_column(table.cells, "label")
    has_boolean_labels = labels is not None and labels.str.casefold().isin(["true", "false"]).all()
    has_src_column = columns.find_column(table.cells, "src") is not None
    is_b_free = any(detector.startswith("bfree") for detector in detectors)
    if is_b_free or (detectors and has_boolean_labels and has_src_column):
        return replace(options, scale=options.scale or "logit", one=options.one or FAKE)
    return replace(options, scale=options.scale or "logit") if "fusion" in detectors else options


def read_score_columns(table: ScoreTable, options: ImportOptions) -> dict[str, ColumnScores]:
    return {name: _read_score_column(table, name, options) for name in table.list_columns("score")}


def _read_score_column(table: ScoreTable, column: str, options: ImportOptions) -> ColumnScores:
    cells, file, name = table.cells[column], table.file, score_columns.parse_score_name(column)
    values = score_columns.parse_numbers(cells, file)
    if (is_missing := values.isna()).any():
        if not options.skip_missing:
            raise GengapError(
                f"{file}, row {format_truncated_list(values.index[is_missing])}: no score in "
                f"'{column}'. Fill it in, or leave such rows out with --skip-missing."
            )
        console.print_message(
            f"{file}: left out {pluralize(is_missing.sum(), 'row')} with no '{column}'."
        )
    scale = options.scale or name.scale
    if scale == "percent":
        values = values.mask(cells.str.endswith("%"), 100 * values)
    if not options.scale and scale not in (None, "probability"):
        if score_scales.resembles_probabilities(values):
            raise AmbiguousInputError(
                f"{file}: the name '{column}' declares the scale {scale}, but all its values lie "
                f"between 0 and 1. Add --scale probability or --scale {scale}."
            )
        if scale == "logit":
            _reject_error_codes(values, cells, table)
    if name.larger == REAL and not (name.is_generic or options.larger):
        raise AmbiguousInputError(
            f"{file}: larger numbers in '{column}' may mean real. Add --larger real or --larger "
            "fake, or select other score columns with --columns."
        )
    if scale:
        low, high = score_scales.SCALE_RANGES[scale]
        is_invalid = pd.Series(score_scales.find_out_of_range(values, scale), values.index)
        advice = f"If the column has another scale, add --scale {'|'.join(score_scales.SCALES)}."
        columns.reject_rows(is_invalid, cells, file, f"a {scale} from {low} to {high}", advice)
    scale_note = f"a {scale}" if scale else "scale inferred from the values"
    if (top_class := table.get_column("top_class")) is not None:
        table.notes[column] = f"{scale_note}; of the class in '{top_class.name}'"
        return _sign_by_top_class(ColumnScores(values, scale, 1), top_class, table, options)
    larger = options.larger or name.larger or FAKE
    table.notes[column] = f"{scale_note}; larger means {larger}"
    scores = ColumnScores(values, scale, 1 if larger == FAKE else -1)
    return _subtract_other_classes(scores, table) if scale in (None, "logit") else scores


def _reject_error_codes(values: pd.Series, cells: pd.Series, table: ScoreTable) -> None:
    is_code = pd.Series(score_scales.find_placeholders(values), values.index)
    advice = "If it marks a failure, empty the cell and add --skip-missing; if not, --scale logit."
    columns.reject_rows(is_code, cells, table.file, "a score like the others", advice)


def _sign_by_top_class(
    scores: ColumnScores, top_class: pd.Series, table: ScoreTable, options: ImportOptions
) -> ColumnScores:
    if (is_below_half := scores.guess_logits() < 0).any():
        raise GengapError(
            f"{table.file}, row {format_truncated_list(top_class.index[is_below_half])}: "
            f"'{scores.values.name}' is under one half, so it is not the confidence in the "
            "likelier of two classes."
        )
    no_hints = pd.Series(None, top_class.index, dtype=object)
    predictions = columns.parse_label_column(top_class, table.file, no_hints, options.one)
    return replace(scores, signs=predictions.map({FAKE: 1, REAL: -1}))


def _subtract_other_classes(scores: ColumnScores, table: ScoreTable) -> ColumnScores:
    """Return the log-odds under a softmax; one class's logit alone ranks the images differently."""
    from scipy.special import logsumexp

    column = str(scores.values.name)
    unused = table.list_inferred_columns("ignore", "slice")
    candidates = [name for name in unused if score_columns.is_numeric(table.cells[name])]
    if not (other_columns := score_columns.find_other_class_columns(column, candidates)):
        return scores
    others = table.cells[other_columns].apply(score_columns.parse_numbers, file=table.file)
    is_scored = scores.values.notna()
    for name in other_columns:
        columns.reject_rows(
            others[name].isna() & is_scored, table.cells[name], table.file, "a number"
        )
    try:
        outputs = np.column_stack([scores.values, others])[is_scored]
        scale = scores.scale or score_scales.infer_scale(outputs)
    except AmbiguousScaleError as error:
        raise AmbiguousInputError(
            f"{table.file}: the scores in '{column}' and '{other_columns[0]}' {error}. "
            f"{_format_scale_options(error)}"
        ) from error
    note = f"subtracted from '{column}'" if scale == "logit" else "another class's output"
    for name in other_columns:
        table.set_role(name, "ignore", note)
    values = scores.values - logsumexp(others, axis=1) if scale == "logit" else scores.values
    return replace(scores, values=values, scale=scale)


def add_logits(rows: pd.DataFrame) -> pd.DataFrame:
    """Return `rows` with `logit`, computed from `score`, `scale` and `sign`."""
    scales = rows["scale"].copy()
    detectors_by_scale: dict[Scale, list[str]] = {}
    for detector, detector_rows in rows[scales != "logit"].groupby("detector", sort=False):
        _reject_constant_scores(str(detector), detector_rows)
        if len(undeclared := detector_rows[detector_rows["scale"] == ""]):
            scales[undeclared.index] = scale = _infer_detector_scale(str(detector), undeclared)
            detectors_by_scale.setdefault(scale, []).append(str(detector))
    for scale, detectors in detectors_by_scale.items():
        console.print_message(
            f"Inferred the scale {scale} for {format_truncated_list(detectors, 12)}."
        )
    logits = (
        rows["score"]
        .groupby(scales)
        .transform(lambda scores: score_scales.convert_to_logits(scores, scores.name))
    )
    return rows.assign(logit=logits * rows["sign"])


def _reject_constant_scores(detector: str, rows: pd.DataFrame) -> None:
    if "label" in rows and rows["label"].nunique() == 1:
        return  # a confident detector may give all images of one class the same score
    if len(rows) > 1 and rows["score"].nunique() == rows["sign"].nunique() == 1:
        first = rows.iloc[0]
        raise GengapError(
            f"{first['file']}: all {len(rows):,} scores of {detector} in '{first['column']}' are "
            f"equal ({first['score']:g}), so they cannot tell real from fake. Check the detector, "
            "and write its logits if its probabilities saturate."
        )


def _infer_detector_scale(detector: str, rows: pd.DataFrame) -> Scale:
    try:
        scale = score_scales.infer_scale(rows["score"])
    except AmbiguousScaleError as error:
        outliers = rows.iloc[error.outlier_indices]
        first = (outliers if len(outliers) else rows).iloc[0]
        location = first["file"]
        advice = (
            f"{_format_scale_options(error)} If they are not scores, name the columns that are "
            "with --columns."
        )
        if len(outliers):
            row_numbers = outliers.loc[outliers["file"] == first["file"], "row"]
            location += f", row {format_truncated_list(row_numbers)}"
            advice = "If it is one, empty the cell and add --skip-missing; if not, --scale logit."
        raise AmbiguousInputError(
            f"{location}: the scores of {detector} in '{first['column']}' {error}. {advice}"
        ) from error
    if scale == "logit":
        for (file, *_), scores in rows.groupby(["file", "trained_on", "seed"])["score"]:
            if score_scales.resembles_probabilities(scores):
                raise AmbiguousInputError(
                    f"{file}: some scores of {detector} look like probabilities, and its others "
                    "like logits. Write them on one scale, or add --scale logit."
                )
    return scale


def _format_scale_options(error: AmbiguousScaleError) -> str:
    return f"Add {' or '.join(f'--scale {scale}' for scale in error.candidates)}."
