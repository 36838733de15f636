"""What several score files are to each other: detectors, seeds, sources or parts of one table."""

import re
from collections.abc import Mapping
from itertools import combinations

import pandas as pd

from gengap.pipeline.common import console
from gengap.pipeline.common.errors import format_truncated_list, pluralize
from gengap.pipeline.common.labels import REAL, parse_name
from gengap.pipeline.score_import import file_names
from gengap.pipeline.score_import.model_columns import MODEL_KEY, split_seed


def name_models_by_file(
    rows: pd.DataFrame, image_key: list[str], default_detector: str | None
) -> pd.DataFrame:
    """Make files that give the same images different scores into detectors, or seeds of one.

    Paths such as `ours_sdxl.csv` and `ours_flux.csv` give one detector if no score conflicts.
    A score that several files repeat, as of real images that they share, is kept once.

    Args:
        image_key: The columns of `rows` that identify an image.
        default_detector: The detector name that neither the user nor a column gave, if any.
    """
    if rows["file"].nunique() == 1:
        return rows
    key = [*MODEL_KEY, *image_key]
    for detector, shared in rows[rows.duplicated(key, keep=False)].groupby("detector", sort=False):
        is_selected = rows["detector"] == detector
        files = rows.loc[is_selected, "file"]
        rivals, conflicts = _compare_files(shared, key, files.value_counts())
        if not any(rivals.values()):
            continue
        names, seeds, image_sets = _parse_file_names(files, rivals, conflicts)
        if detector == default_detector:
            fallback = split_seed(str(detector))[0] or "detector"
            names = {file: name or fallback for file, name in names.items()}
        elif len(set(names.values())) == 1:
            names = dict.fromkeys(names, str(detector))
        else:
            names = {file: f"{detector}-{name}" for file, name in names.items()}
        rows.loc[is_selected, "detector"] = files.map(names)
        for file, seed in seeds.items():
            is_in_file = is_selected & (rows["file"] == file)
            if not rows.loc[is_in_file, "seed"].any():  # a seed column takes precedence
                rows.loc[is_in_file, "seed"] = seed
        if image_sets and "scope" in rows:
            for _, model_rows in rows[is_selected].groupby(["detector", "seed"]):
                rows.loc[model_rows.index, "scope"] = name_sources_by_file(model_rows, image_sets)
        models = dict.fromkeys(
            name + (f" seed {seeds[file]}" if file in seeds else "") for file, name in names.items()
        )
        console.print_message(
            f"{pluralize(len(names), 'file')} give the same images different scores, so they hold "
            f"{pluralize(len(models), 'model')}: {format_truncated_list(models, 12)}."
        )
    first_file = rows.groupby([*key, "score", "sign"], sort=False)["file"].transform("first")
    return rows[rows["file"] == first_file].reset_index(drop=True)


def name_sources_by_file(rows: pd.DataFrame, paths: Mapping[str, str] | None = None) -> pd.Series:
    """Return the scopes, with each file a source where the directories would pool several.

    That applies to files that each hold one class, and to the fakes of files that repeat the same
    real images. Files that differ only by a number and repeat no image are parts of one table.

    Args:
        paths: The text that names each file's images. By default, its path.
    """
    scopes = rows["scope"].copy()
    if rows["file"].nunique() == 1 or rows["has_source_column"].any():
        return scopes
    paths, _ = file_names.extract_splits(paths or _get_stem_paths(rows["file"]))
    class_counts = rows.groupby("file")["label"].nunique()
    reals = rows[rows["label"] == REAL]
    is_repeated = reals.duplicated([*MODEL_KEY, "condition", "image", "score"], keep=False)
    repeated_shares = is_repeated.groupby(reals["file"]).mean()
    for (label, _), members in rows.groupby(["label", "scope"]):
        files = list(members["file"].unique())
        names = file_names.shorten_paths({file: paths[file] for file in files})
        distinct_names = set(names.values())
        if len(distinct_names) < 2:
            continue
        sources = members["file"].map(names)
        if (sources.groupby(members["image"]).nunique() > 1).any():
            continue
        are_named = len({re.sub(r"\d+", "", name) for name in distinct_names}) == len(
            distinct_names
        )
        are_named = are_named and all(parse_name(name).is_name for name in distinct_names)
        shares_reals = label != REAL and (repeated_shares.reindex(files) > 0.5).all()
        if shares_reals or (are_named and (class_counts[files] == 1).all()):
            scopes[members.index] = sources
    return scopes


def _get_stem_paths(files: pd.Series) -> dict[str, str]:
    return {file: file_names.get_stem_path(file) for file in files.unique()}


def _compare_files(
    shared: pd.DataFrame, key: list[str], row_counts: pd.Series
) -> tuple[dict[str, set[str]], list[tuple[str, str]]]:
    """Return each file's rivals, and the pairs of files that disagree on any score.

    Rivals share most of their images, and differ within each class of them. Files of two
    generators may share their real images and number their fakes alike.
    """
    rivals: dict[str, set[str]] = {file: set() for file in row_counts.index}
    conflicts = []
    for (file, rows), (other_file, other_rows) in combinations(shared.groupby("file"), 2):
        pairs = rows.merge(other_rows, on=key)
        differs = pairs["score_x"] * pairs["sign_x"] != pairs["score_y"] * pairs["sign_y"]
        if differs.any():
            conflicts.append((file, other_file))
        by_class = differs.groupby(pairs["label"]).any() if "label" in pairs else differs.any()
        if len(pairs) > row_counts[[file, other_file]].min() / 2 and pd.Series(by_class).all():
            rivals[file].add(other_file)
            rivals[other_file].add(file)
    return rivals, conflicts


def _parse_file_names(
    files: pd.Series, rivals: Mapping[str, set[str]], conflicts: list[tuple[str, str]]
) -> tuple[dict[str, str], dict[str, int], dict[str, str]]:
    """Return each file's detector name, which may be empty, and any seeds and image sets."""
    paths, seeds = file_names.extract_seeds(_get_stem_paths(files))
    for grid in file_names.iterate_grid_names(paths, rivals):
        models = {file: (name.detector, seeds.get(file)) for file, name in grid.items()}
        if all(models[file] != models[other_file] for file, other_file in conflicts):
            names = file_names.shorten_paths({file: grid[file].detector for file in paths})
            return names, seeds, {file: name.image_set for file, name in grid.items()}
    return file_names.shorten_paths(paths), seeds, {}
