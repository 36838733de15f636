"""Reading score files and manifests into one table with a row for each score."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd

from gengap.pipeline.common import console
from gengap.pipeline.common.errors import GengapError, UnknownNameError
from gengap.pipeline.common.labels import parse_name
from gengap.pipeline.images import conditions
from gengap.pipeline.readers import columns, resolver, tables
from gengap.pipeline.readers.columns import normalize_column_name
from gengap.pipeline.readers.resolver import DIRECTORY_COLUMN
from gengap.pipeline.score_import import (
    checkpoints,
    file_names,
    ground_truth,
    logits,
    manifests,
    model_columns,
    multiple_files,
)
from gengap.pipeline.score_import.score_table import (
    ImportOptions,
    ScoreTable,
    open_table,
    print_roles,
)

_IMAGE_KEY = ["label", "scope", "split", "image"]
_IMAGE_ROLES = ("label", "truth", "source", "group", "kind", "against", "split", "slice")
_DIRECTORY_ROLES = ("source", "group", "ignore")


def open_score_tables(
    files: Sequence[Path | pd.DataFrame], options: ImportOptions
) -> list[ScoreTable]:
    """Read the score files and manifests `files`, and find their score columns."""
    score_tables = [open_table(file, options) for file in files]
    names = {normalize_column_name(name): name for table in score_tables for name in table.cells}
    for key, role in options.explicit_roles.items():
        if key not in names and not (key == DIRECTORY_COLUMN and role in _DIRECTORY_ROLES):
            raise UnknownNameError("column", key, names.values())
    manifests.assign_score_columns(score_tables, options)
    checkpoints.resolve_epoch_columns(score_tables)
    return score_tables


def read_score_rows(
    score_tables: list[ScoreTable], options: ImportOptions, name: str, detector: str | None
) -> pd.DataFrame:
    """Return one row for each score, with its model and `logit`, and print the columns' roles.

    A score whose columns name no detector belongs to `detector`, else to `name`.
    """
    if options.describes_images:
        rows, image_key = _read_labelled_scores(score_tables, options, detector or name), _IMAGE_KEY
    else:
        rows, image_key = _read_scores_only(score_tables, options, detector or name), ["path"]
    print_roles(score_tables)
    if rows.empty:
        raise GengapError("No row has a score.")
    default_detector = None if detector else name
    rows = checkpoints.name_models_by_run(rows, [*image_key, "condition"], default_detector)
    return logits.add_logits(rows)


def _read_scores_only(
    score_tables: list[ScoreTable], options: ImportOptions, default_detector: str
) -> pd.DataFrame:
    """Return every score with its path and condition, for images that a stored study describes."""
    score_files = [table for table in score_tables if table.list_columns("score")]
    model_columns.resolve_model_columns(score_files, None)
    frames = []
    for table in score_files:
        scores = _read_scores(table, logits.apply_tool_conventions(table, options))
        rows = model_columns.build_score_rows(table, scores, default_detector)
        frames.append(rows.join(_read_conditions(table)))
    for table in score_tables:
        for column in table.list_columns(*_IMAGE_ROLES):
            table.set_role(column, "ignore", "the study describes its images")
    return pd.concat(frames, ignore_index=True)


def _read_labelled_scores(
    score_tables: list[ScoreTable], options: ImportOptions, default_detector: str
) -> pd.DataFrame:
    """Return every score with its image's label, source, split and further columns."""
    files = [table for table in score_tables if table.list_columns("score")]
    manifest_tables = [table for table in score_tables if not table.list_columns("score")]
    file_options = [logits.apply_tool_conventions(table, options) for table in files]
    scores = list(map(_read_scores, files, file_options, strict=True))
    indices = range(len(files))
    if manifest_tables:
        files = [
            manifests.join_manifests(files[index], manifest_tables, file_options[index].one)
            for index in indices
        ]

    # The directories of all files are interpreted together, because each is context for the rest.
    paths = pd.concat([table.paths for table in files], keys=indices)
    image_names = columns.strip_common_directory(paths)
    layout = columns.resolve_directories(image_names)
    labels = [
        ground_truth.resolve_truth(table, scores[index], layout.loc[index], file_options[index].one)
        for index, table in enumerate(files)
    ]
    model_columns.resolve_model_columns(files, labels)
    has_directory_column = any(
        columns.find_column(table.cells, DIRECTORY_COLUMN) is not None for table in score_tables
    )
    directory_role = None if has_directory_column else options.explicit_roles.get(DIRECTORY_COLUMN)
    directory_sources = resolver.resolve_sources(
        None, layout, paths, pd.concat(labels, keys=indices), directory_role
    )
    file_splits = file_names.get_file_splits([table.file for table in files])
    frames = []
    for index, table in enumerate(files):
        images = directory_sources.loc[index].assign(
            image=image_names.loc[index], label=labels[index]
        )
        if (source := table.get_column("source")) is not None:
            images[["scope", "partner"]] = resolver.resolve_sources(
                source, layout.loc[index], table.paths, labels[index]
            )
        elif len(files) > 1 and not directory_role and (images["scope"] == "").all():
            images["scope"] = _get_dm_source_name(table)
        images = _add_image_columns(
            images, table, layout.loc[index], directory_role, file_splits[index]
        )
        rows = model_columns.build_score_rows(table, scores[index], default_detector)
        frames.append(rows.join(images))
    rows = pd.concat(frames, ignore_index=True)
    rows["has_source_column"] = bool(directory_role) or any(t.list_columns("source") for t in files)
    rows["scope"] = multiple_files.name_sources_by_file(rows)
    return rows.assign(split=_select_test_rows(rows))


def _read_scores(table: ScoreTable, options: ImportOptions) -> dict[str, logits.ColumnScores]:
    scores = logits.read_score_columns(table, options)
    ground_truth.reject_top_class_confidence(table, scores)
    return scores


def _get_dm_source_name(table: ScoreTable) -> str:
    """Return the stem of a file of DMimageDetection, which writes one for each source, else ""."""
    stem = tables.get_table_stem(table.file)
    is_dm_file = normalize_column_name(table.list_columns("path")[0]) == "src"
    return stem if is_dm_file and parse_name(stem).is_name else ""


def _add_image_columns(
    images: pd.DataFrame,
    table: ScoreTable,
    layout: pd.DataFrame,
    directory_role: str | None,
    file_split: str | None,
) -> pd.DataFrame:
    split_column = table.get_column("split")
    splits = resolver.resolve_splits(
        split_column, layout, table.file, table.explicit_columns, file_split
    )
    if split_column is not None:
        columns.reject_rows(splits.isna(), split_column, table.file, "train, valid or test")
    is_grouped = directory_role == "group"
    images = images.assign(
        split=splits.fillna(""),
        has_split_column=split_column is not None,
        condition=_read_conditions(table),
        group=resolver.get_nearest_directories(table.paths)
        if is_grouped
        else table.get_values("group"),
        kind=table.get_values("kind"),
        against=table.get_values("against"),
    )
    return images.assign(extra=_serialize_slice_columns(table, images[_IMAGE_KEY]))


def _select_test_rows(rows: pd.DataFrame) -> pd.Series:
    """Return the final splits, in which valid stands in for a missing test split, as in `run`."""
    splits = rows["split"]
    if not splits.isin(["test", "valid"]).any():
        # Without a held-out split, `train` in a path names a public set, such as COCO's train2017.
        splits = splits.where(rows["has_split_column"], "")
    is_test = splits == "test"
    has_test = is_test.groupby([rows["label"], rows["scope"]]).transform("any")
    # In a split column, a whole source may be valid on purpose, to set thresholds on.
    has_test |= rows["has_split_column"] & is_test.any()
    if (is_promoted := (splits == "valid") & ~has_test).any():
        console.print_message("A source with a valid split and no test split is tested on valid.")
    return splits.mask(is_promoted | (splits == ""), "test")


def _read_conditions(table: ScoreTable) -> pd.Series:
    def canonicalize_if_known(condition: str) -> str:
        with suppress(GengapError):
            return conditions.canonicalize(condition)
        return condition

    cells = table.get_values("condition", conditions.CLEAN)
    return columns.map_unique(cells, canonicalize_if_known).rename("condition")


def _serialize_slice_columns(table: ScoreTable, image_keys: pd.DataFrame) -> list[str] | str:
    """Return each row's slice columns as JSON, without those that vary for one image."""
    if not (names := table.list_columns("slice")):
        return ""
    by_image = table.cells[names].groupby([image_keys[key] for key in image_keys])
    for column, value_count in by_image.nunique().max().items():
        if value_count > 1:
            table.set_role(str(column), "ignore", "varies between the scores of one image")
    slices = table.cells[table.list_columns("slice")].rename(columns=normalize_column_name)
    return "" if slices.empty else slices.to_json(orient="records", lines=True).splitlines()
