"""Directory evidence: the label, split, source and pairing that an image's directories give."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from statistics import median
from typing import NamedTuple

from gengap.pipeline.common.labels import (
    FAKE,
    REAL,
    Label,
    ParsedName,
    has_real_word,
    is_nature_word,
    parse_label_prefix,
    parse_name,
)

PathParts = tuple[str, ...]

# ForenSynths stores its ProGAN training images under these subjects, without a generator name.
_PROGAN_SUBJECTS = frozenset(
    [
        *("airplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
        *("diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa"),
        *("train", "tvmonitor"),
    ]
)
_UNIVERSAL_FAKE_DETECT_GENERATOR = re.compile(r"guided|dalle|(glide|ldm)_\d\w*")
_PROPER_NAME = ParsedName(is_name=True)
# Sibling directories are parts of one source if this many differ only by a number (p1, p2, ...),
_MIN_NUMBERED_PARTS = 10
# or if there are more than _MAX_SOURCE_COUNT and most hold fewer than _MIN_SOURCE_SIZE images.
_MAX_SOURCE_COUNT, _MIN_SOURCE_SIZE = 100, 20


class DirectoryInfo(NamedTuple):
    label: Label | None
    split: str | None
    scope: str  # the generator or collection; "" if the directories name none
    is_weak_label: bool  # whether a column may override `label` without a conflict
    partner: str | None  # for fakes, the scope of the reals that the layout pairs them with


class _ParsedPath(NamedTuple):
    label: Label | None
    is_weak_label: bool
    split: str | None
    names_above: list[str]  # proper names before the label directory; all of them without one
    names_below: list[str]


def parse_layout(image_counts: Counter[PathParts]) -> dict[PathParts, DirectoryInfo]:
    """Interpret each directory in the context of the others, given their image counts."""
    parsed_names = _parse_names(image_counts)

    def parse(path: PathParts, start: int = 0) -> _ParsedPath:
        names = [parsed_names[path[: end + 1]] for end in range(start, len(path))]
        return _parse_path(path[start:], names)

    labelled = [path for path in image_counts if parse(path).label]
    wrapper = _find_wrapper(labelled or list(image_counts), parsed_names)
    paths = {
        path: parse(path, len(wrapper) if path[: len(wrapper)] == wrapper else 0)
        for path in image_counts
    }
    generator_by_subject = _map_subjects_to_generators(paths.values())
    has_generator_subdirectories = _has_generator_subdirectories(paths.values())
    wrapper_name = next(
        (name for depth, name in enumerate(wrapper) if parsed_names[wrapper[: depth + 1]].is_name),
        "",
    )

    def get_scope(parsed: _ParsedPath) -> str:
        if parsed.names_above:
            name = parsed.names_above[0]
            return name if parsed.split == "test" else generator_by_subject.get(name, name)
        if has_generator_subdirectories and parsed.label == FAKE:
            return parsed.names_below[0] if parsed.names_below else ""
        return wrapper_name

    scopes = {path: get_scope(parsed) for path, parsed in paths.items()}
    partners = _pair_scopes(paths, scopes)
    prefix_labels = _label_by_prefix(paths.values())
    has_both_labels = {REAL, FAKE} <= {parsed.label for parsed in paths.values()}
    return {
        path: DirectoryInfo(
            parsed.label or prefix_labels.get(scopes[path]),
            parsed.split,
            scopes[path],
            not parsed.label or (parsed.is_weak_label and not has_both_labels),
            partners.get(scopes[path]) if parsed.label == FAKE else None,
        )
        for path, parsed in paths.items()
    }


def assign_source_names(
    keys: Collection[tuple[Label | None, str]],
) -> dict[tuple[Label | None, str], str]:
    """Return a unique source name for each (label, scope)."""
    has_one_real = sum(label == REAL for label, _ in keys) == 1
    other_scopes = {scope for label, scope in keys if label != REAL}

    def get_name(label: Label | None, scope: str) -> str:
        if label == REAL and scope and scope in other_scopes:
            return REAL if has_one_real else f"{scope}-real"
        if label is None and scope and (FAKE, scope) in keys:
            return f"{scope}-unlabelled"
        return scope or label or "images"

    return {key: get_name(*key) for key in keys}


def resolve_pairing(
    scope: str,
    stated: Collection[str],
    reals: Mapping[str, str],
    partners: Iterable[str | None] = (),
) -> list[str]:
    """Return the real sources that the fakes of `scope` are compared with; [] means all, pooled.

    Args:
        scope: The scope of the fake source.
        stated: The source's `against` cells. A cell may join several names with `+`.
        reals: The source name of each real scope.
        partners: The `partner` values of the source's directories.
    """
    known = {*reals, *reals.values()}
    names = {
        name.strip() for cell in stated for name in ([cell] if cell in known else cell.split("+"))
    }
    if names:
        return sorted({name if name in reals.values() else reals.get(name, name) for name in names})
    if len(reals) == 1:
        return list(reals.values())
    if scope and scope in reals:
        return [reals[scope]]
    return sorted(reals[partner] for partner in reals.keys() & set(partners))


def _pair_scopes(
    paths: Mapping[PathParts, _ParsedPath], scopes: Mapping[PathParts, str]
) -> dict[str, str]:
    """Return the real scope that the layout gives each fake scope, where it gives one."""
    real_paths = [path for path, parsed in paths.items() if parsed.label == REAL]
    real_scopes = {scopes[path] for path in real_paths}
    fake_scopes = {scopes[path] for path, parsed in paths.items() if parsed.label == FAKE}
    unpaired = fake_scopes - real_scopes
    partners = {scope: scope for scope in fake_scopes & real_scopes}
    spare_reals = {path[-2:] for path in real_paths if scopes[path] not in fake_scopes}
    if spare_reals == {("imagenet", "0_real"), ("laion", "0_real")} and any(
        map(_UNIVERSAL_FAKE_DETECT_GENERATOR.fullmatch, unpaired)
    ):
        return partners | {
            scope: "imagenet" if scope == "guided" else "laion" for scope in unpaired
        }
    if top_level := [path for path in real_paths if not paths[path].names_above]:
        return partners | dict.fromkeys(unpaired, scopes[top_level[0]])
    return partners


def _label_by_prefix(paths: Collection[_ParsedPath]) -> dict[str, Label]:
    """Return the labels of directories such as `real_coco` that have no label directory."""
    names = {path.names_above[0] for path in paths if path.names_above and not path.label}
    has_label_directories = any(path.label for path in paths)
    if len(names) < 2 and not has_label_directories:
        return {}  # a single name is the data set's, as in real_world_test/
    labels = {name: label for name in names if (label := parse_label_prefix(name))}
    if len(labels) > 1 and FAKE not in labels.values() and not has_label_directories:
        # DMimageDetection's layout: every real source has the prefix, and no generator does.
        return {name: FAKE for name in names if not has_real_word(name)} | labels
    return labels


def _parse_names(image_counts: Counter[PathParts]) -> dict[PathParts, ParsedName]:
    """Parse the last name of each directory and of each of its ancestors."""
    children: dict[PathParts, Counter[str]] = defaultdict(Counter)
    for path, count in image_counts.items():
        for depth, name in enumerate(path):
            children[path[:depth]][name] += count
    # If `nature` is a subject of one generator, it is a subject of the others too.
    is_nature_subject = any(
        any(map(is_nature_word, names))
        and any(parse_name(name).is_name for name in names)
        and not _has_fake_label(names)
        for names in children.values()
    )
    return {
        (*parent, name): parsed
        for parent, names in children.items()
        for name, parsed in _parse_siblings(names, is_nature_subject).items()
    }


def _parse_siblings(image_counts: Counter[str], is_nature_subject: bool) -> dict[str, ParsedName]:
    """Parse the names of directories that have the same parent."""
    parsed = {name: parse_name(name) for name in image_counts}
    generic_names = [
        name
        for name, value in parsed.items()
        if not (value.label or value.split or value.is_name) and any(map(str.isalpha, name))
    ]
    # `photos` or `faces` beside another source is a source like any other.
    if any(value.is_name for value in parsed.values()) or (
        len(set(map(_mask_numbers, generic_names))) > 1
    ):
        parsed |= dict.fromkeys(generic_names, _PROPER_NAME)
    names = [name for name in image_counts if parsed[name].is_name]
    patterns = Counter(_mask_numbers(name) for name in names if not re.search(r"\d\.\d", name))
    are_parts = (
        len(names) > _MAX_SOURCE_COUNT
        and median(image_counts[name] for name in names) < _MIN_SOURCE_SIZE
    )
    has_one_split = len({value.split for value in parsed.values()} - {None}) == 1
    has_progan_subjects = len(_PROGAN_SUBJECTS.intersection(image_counts)) > 1
    is_nature_subject = is_nature_subject and not _has_fake_label(image_counts)
    for name in image_counts:
        if parsed[name].is_name:
            if are_parts or patterns[_mask_numbers(name)] >= _MIN_NUMBERED_PARTS:
                parsed[name] = ParsedName()
        elif (
            (is_nature_subject and is_nature_word(name))
            or (has_one_split and name.casefold() == "dev")  # as in flux/dev
            or (has_one_split and name.casefold() == "train" and has_progan_subjects)  # the vehicle
            or (len(names) >= len(parsed) / 2 and not any(map(str.isalpha, name)))  # sdxl, 3
        ):
            parsed[name] = _PROPER_NAME
        elif names and parsed[name].label and parsed[name].is_weak_label:
            # It names a source if the path has a strong label too, as in authentic/real.
            parsed[name] = parsed[name]._replace(is_name=True)
    return parsed


def _mask_numbers(name: str) -> str:
    return re.sub(r"\d+", "0", name)


def _has_fake_label(names: Iterable[str]) -> bool:
    return any(parse_name(name).label == FAKE for name in names)


def _parse_path(path: PathParts, names: list[ParsedName]) -> _ParsedPath:
    label_depths = [depth for depth, name in enumerate(names) if name.label]
    strong_depths = [depth for depth in label_depths if not names[depth].is_weak_label]
    label_depths = strong_depths or label_depths
    has_label = len({names[depth].label for depth in label_depths}) == 1
    label_depth = label_depths[0] if has_label else len(path)
    # Only the first split word counts: a later `train` is the vehicle.
    split_depth = next((depth for depth, name in enumerate(names) if name.split), None)
    name_depths = [
        depth
        for depth, name in enumerate(names)
        if name.is_name or (name.split and depth not in (split_depth, label_depth))
    ]
    return _ParsedPath(
        names[label_depth].label if has_label else None,
        not strong_depths,
        None if split_depth is None else names[split_depth].split,
        [path[depth] for depth in name_depths if depth < label_depth],
        [path[depth] for depth in name_depths if depth > label_depth],
    )


def _find_wrapper(paths: list[PathParts], names: Mapping[PathParts, ParsedName]) -> PathParts:
    """Return the leading directories that all `paths` share and that give no label or split."""
    wrapper: PathParts = ()
    for parts in zip(*paths, strict=False):
        candidate = (*wrapper, parts[0])
        if len(set(parts)) > 1 or names[candidate].label or names[candidate].split:
            break
        wrapper = candidate
    return wrapper


def _map_subjects_to_generators(paths: Iterable[_ParsedPath]) -> dict[str, str]:
    """Return the generator of each training directory that is named after a subject."""
    named = [path for path in paths if path.label and path.names_above]
    test_names = [path.names_above for path in named if path.split == "test"]
    subjects = {path.names_above[0] for path in named if path.split in ("train", "valid")}
    subjects -= {names[0] for names in test_names}
    if test_names and subjects <= _PROGAN_SUBJECTS:
        return dict.fromkeys(subjects, "progan")
    return {names[1]: names[0] for names in sorted(test_names) if subjects & set(names[1:2])}


def _has_generator_subdirectories(paths: Iterable[_ParsedPath]) -> bool:
    """Return whether fake/NAME is a generator. If most have a real/NAME, they are subjects."""
    names: dict[Label | None, set[str]] = {REAL: set(), FAKE: set(), None: set()}
    for path in paths:
        if path.names_below and not path.names_above:
            names[path.label].add(path.names_below[0])
    return len(names[FAKE] & names[REAL]) < len(names[FAKE]) / 2
