"""What the paths of several score files state: their detectors, seeds, splits and image sets."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from gengap.pipeline.common.labels import parse_name
from gengap.pipeline.readers import tables
from gengap.pipeline.score_import.model_columns import split_seed

_SEPARATORS = "-_ /"
_SEPARATOR = re.compile(f"[{_SEPARATORS}]")
_WORD = re.compile(f"[^{_SEPARATORS}]+")


class FileName(NamedTuple):
    """The two parts of a path such as `runs/ours_sdxl`."""

    detector: str
    image_set: str


def get_stem_path(file: str) -> str:
    """Return the absolute path of `file`, without its root and its extensions."""
    return "/".join((*Path(file).absolute().parent.parts[1:], tables.get_table_stem(Path(file))))


def get_file_splits(files: Sequence[Path]) -> list[str | None]:
    """Return the split that each file's path states; see `extract_splits`."""
    _, splits = extract_splits({str(file): get_stem_path(str(file)) for file in files})
    return [splits.get(str(file)) for file in files]


def extract_splits(paths: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """Return the paths without their split words, and the splits, both by file.

    A word counts only if two paths differ in nothing else, as `val_scores` and `test_scores` do.
    Any other may be part of a name, as in `coco_train2017`.
    """
    splits_by_path: dict[str, dict[str, str]] = defaultdict(dict)
    for file, path in paths.items():
        for word in _WORD.finditer(path):
            if split := parse_name(word[0]).split:
                label = parse_name(word[0]).label or ""
                rest = path[: word.start()].rstrip("-_ ") + label + path[word.end() :]
                splits_by_path[rest.rstrip(_SEPARATORS)][file] = split
    stripped = dict(paths)
    splits: dict[str, str] = {}
    for path, file_splits in splits_by_path.items():
        if len(set(file_splits.values())) > 1:
            stripped |= dict.fromkeys(file_splits, path)
            splits |= file_splits
    return stripped, splits


def extract_seeds(paths: Mapping[str, str]) -> tuple[dict[str, str], dict[str, int]]:
    """Return the paths without their seeds, and the seeds, both by file."""
    common_parts = set.intersection(*(set(path.split("/")[:-1]) for path in paths.values()))
    stripped, seeds = {}, {}
    for file, path in paths.items():
        parts = path.split("/")
        parsed = [(part, None) if part in common_parts else split_seed(part) for part in parts]
        if path_seeds := [seed for _, seed in parsed if seed is not None]:
            seeds[file] = path_seeds[-1]
        stripped[file] = "/".join(name for name, _ in parsed)
    return stripped, seeds


def iterate_grid_names(
    paths: Mapping[str, str], rivals: Mapping[str, Collection[str]]
) -> Iterator[dict[str, FileName]]:
    """Yield the readings of `paths` as DETECTOR_IMAGES, then as IMAGES_DETECTOR.

    Args:
        paths: The path of each file.
        rivals: For each file, those that give its images other scores. The part of its path that
            most of them share names the images.
    """
    for is_detector_first in (True, False):
        cuts = {file: _list_cuts(path, is_detector_first) for file, path in paths.items()}
        image_sets = {file: {cut.image_set for cut in cuts[file]} for file in paths}
        common = set.intersection(*image_sets.values())
        names = {}
        for file in paths:
            counts = {
                cut: sum(cut.image_set in image_sets[rival] for rival in rivals[file])
                for cut in cuts[file]
                if cut.image_set not in common
            }
            if any(counts.values()):
                names[file] = max(counts, key=counts.__getitem__)
        detectors = {name.detector for name in names.values()}
        for file in paths.keys() - names:  # only one detector scored its images
            known = (cut for cut in cuts[file] if cut.detector in detectors)
            names[file] = next(known, FileName(paths[file], ""))
        if len({name.detector for name in names.values()}) < len(set(paths.values())):
            yield names


def shorten_paths(paths: Mapping[str, str]) -> dict[str, str]:
    """Return each file's name: the stem, else a directory as in a/out, else several parts.

    Files get the same name only if they have the same path.
    """
    parts = {path: list(filter(None, path.split("/"))) for path in paths.values()}
    max_depth = max(map(len, parts.values())) if len(parts) > 1 else 0
    for depth in range(1, max_depth + 1):
        for part_count in (1, depth):
            names = {path: "-".join(parts[path][-depth:][:part_count]) for path in parts}
            if len(set(names.values())) == len(parts):
                return {file: names[path] for file, path in paths.items()}
    return {file: path.rpartition("/")[2] for file, path in paths.items()}


def _list_cuts(path: str, is_detector_first: bool) -> list[FileName]:
    """Return the ways to cut `path` at a separator, with the longest image set first."""
    halves = [(path[: match.start()], path[match.end() :]) for match in _SEPARATOR.finditer(path)]
    if is_detector_first:
        return [FileName(head, tail) for head, tail in halves]
    return [FileName(tail, head) for head, tail in reversed(halves)]
