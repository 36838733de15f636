"""Finding each score's image in a stored study, by a dumped file's name or by its own path."""

from collections import Counter
from pathlib import Path

import pandas as pd

from gengap.pipeline.common import console
from gengap.pipeline.common.errors import (
    AmbiguousInputError,
    GengapError,
    format_truncated_list,
    pluralize,
)
from gengap.pipeline.images.conditions import MATCHED
from gengap.pipeline.readers import columns
from gengap.pipeline.score_import import dump_ids
from gengap.pipeline.score_import.model_columns import MODEL_KEY
from gengap.pipeline.store.results import Results

_IMAGE_COLUMNS = ["source", "position", "split"]
_SAMPLE_IMAGE_COUNT = 20


def match_stored_images(rows: pd.DataFrame, results: Results, study: str) -> pd.DataFrame:
    """Return `rows` with the source, position, split and condition of each image."""
    results.get_study(study)
    images = results.fetch(
        "SELECT source, position, split::VARCHAR AS split, image FROM images WHERE study = $study",
        study=study,
    )
    ids = rows["path"].str.extract(dump_ids.DUMP_FILE_PATTERN).astype({"position": float})
    if ids["dump_id"].notna().any():
        return _match_dumped_files(rows.drop(columns="condition").join(ids), images, results, study)
    return _match_original_files(rows, images, results, study)


def validate_complete_splits(rows: pd.DataFrame, results: Results, study: str) -> None:
    """Raise if a model scored only part of a source's split under some condition."""
    sources = results.list_sources(study).set_index("source")
    key = [*MODEL_KEY, "epoch", "source", "condition", "split"]
    counts = rows.groupby(key, dropna=False)["position"].nunique()
    for (detector, *_, source, condition, split), count in counts.items():
        if count < (expected_count := sources.loc[source, f"n_{split}"]):
            raise GengapError(
                f"{detector} has scores for {count:,} of the {expected_count:,} {split} images of "
                f"{source} ({condition}). Detectors in one study are compared on the same images."
            )


def _match_dumped_files(
    rows: pd.DataFrame, images: pd.DataFrame, results: Results, study: str
) -> pd.DataFrame:
    valid_ids = pd.DataFrame(
        {
            "dump_id": dump_ids.compute_dump_id(source.source, source.fingerprint, condition),
            "source": source.source,
            "condition": condition,
        }
        for source in results.list_sources(study).itertuples()
        for condition in results.list_conditions(study)
    )
    rows = rows.merge(valid_ids, "left", "dump_id")
    rows = rows.merge(images[_IMAGE_COLUMNS], "left", ["source", "position"])
    if (is_unmatched := rows["split"].isna()).any():
        first = rows[is_unmatched].iloc[0]
        raise GengapError(
            f"{first['file']}, row {first['row']}: '{first['path']}' is not a file that "
            f"`gengap dump` wrote for '{study}' as it is stored now. Keep the dump's file names."
        )
    return rows


def _match_original_files(
    rows: pd.DataFrame, images: pd.DataFrame, results: Results, study: str
) -> pd.DataFrame:
    paths, candidates = pd.Index(rows["path"].unique()), []
    for source, directory in _get_source_directories(results, study).items():
        source_images = images[images["source"] == source]
        names = source_images["image"]
        if (aligned := _align_names(names, directory, paths, source)) is not None:
            candidates.append(
                source_images.assign(path=aligned[0], depth=aligned[1], full_path=directory + names)
            )
    if not candidates:
        raise GengapError(
            f"{rows['file'].iloc[0]}: '{paths[0]}' is not a file that `gengap dump` wrote for "
            f"'{study}', and no path is that of one of its images, such as '{images['image'][0]}'."
        )
    matches = pd.concat(candidates)
    matches = matches[matches["path"].isin(paths)]
    # A source whose files are numbered like another's must not get that one's rows.
    is_weaker = matches["depth"] < matches.groupby("path")["depth"].transform("max")
    matches = matches[~matches["source"].isin(matches.loc[is_weaker, "source"])]
    if (is_ambiguous := matches.groupby("path")["full_path"].transform("nunique") > 1).any():
        path = matches.loc[is_ambiguous, "path"].iloc[0]
        sources = " or ".join(matches.loc[matches["path"] == path, "source"])
        raise AmbiguousInputError(
            f"'{path}' could be an image of {sources}. Write the paths with their directories."
        )
    matches = matches[matches["split"] != "train"]
    if matches.empty:
        raise GengapError(f"All of the scores are of images in the train split of '{study}'.")
    if skipped_count := len(paths.difference(matches["path"])):
        console.print_message(
            f"Left out {pluralize(skipped_count, 'image')} outside the test and valid splits of "
            f"'{study}'."
        )
    if results.get_study(study)["headline"] == MATCHED:
        console.print_message(
            f"These scores are of the raw files. For results under '{MATCHED}', the headline of "
            f"'{study}', score the files of `gengap dump`.",
            "yellow",
        )
    return rows.merge(matches[[*_IMAGE_COLUMNS, "path"]], on="path")


def _get_source_directories(results: Results, study: str) -> dict[str, str]:
    """Return the directory that image names are relative to, for each source of whole files."""
    directories = {}
    for _, source in results.list_sources(study).query("named_by_path").iterrows():
        study_settings = results.get_run_settings(source)[1].get("study", {})
        settings = study_settings.get("sources", {}).get(source["source"], {})
        if pd.isna(source["generator"]) and not settings.get("half"):
            path = Path(settings.get("path") or "")
            directories[source["source"]] = (
                path.parent if path.is_file() else path
            ).as_posix() + "/"
    return directories


def _align_names(
    names: pd.Series, directory: str, paths: pd.Index, source: str
) -> tuple[pd.Series, int] | None:
    """Return a source's image `names` as `paths` spell them, and the count of matching directories.

    `paths` may start above or below `directory`, which `names` are relative to.
    """
    prefix_counts = Counter(
        path.removesuffix(name)
        for name in names.iloc[:: len(names) // _SAMPLE_IMAGE_COUNT + 1]
        for path in paths[paths.str.endswith(f"/{name}") | (paths == name)]
    )
    if prefix_counts:
        ranks = {
            prefix: (_count_common_trailing_directories(prefix, directory), count)
            for prefix, count in prefix_counts.items()
        }
        best = [prefix for prefix in ranks if ranks[prefix] == max(ranks.values())]
        if len(best) > 1:
            raise AmbiguousInputError(
                f"The images of {source} could be those under {format_truncated_list(best)}. Give "
                "the scores of one of these directories, under the name that it has in the study."
            )
        return best[0] + names, int(names.str.count("/").min()) + ranks[best[0]][0]
    while names.str.contains("/", regex=False).all():
        names = names.str.replace(r"^[^/]*/", "", regex=True)
        if names.is_unique and names.isin(paths).any():
            return names, int(names.str.count("/").min())
    return None


def _count_common_trailing_directories(first: str, second: str) -> int:
    return len(columns.get_common_prefix(first.split("/")[-2::-1], second.split("/")[-2::-1]))
