"""Detecting the members of an archive that have been unpacked, fully or in part."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from gengap.pipeline.common.labels import parse_name
from gengap.pipeline.readers import registry
from gengap.pipeline.readers.columns import get_common_prefix
from gengap.pipeline.readers.items import Item
from gengap.pipeline.readers.layouts import PathParts

_SAMPLE_SIZE = 5


def find_packed_only(
    members: Sequence[Item],
    directories: Sequence[PathParts],
    image_files: Mapping[PathParts, Mapping[str, str]],
) -> dict[int, PathParts]:
    """Return the index and the directory of each member that has no unpacked copy.

    The rest of a partly unpacked archive gets the directories that unpacking would give it, so
    that it joins the same sources.

    Args:
        members: The images of one archive.
        directories: The directory of each member, in which the archive is a subdirectory.
        image_files: For each directory on disk, the path of each image by file name.
    """
    names = [member.name.rpartition("/")[2] for member in members]
    groups: dict[PathParts, dict[str, Item]] = defaultdict(dict)
    for directory, name, member in zip(directories, names, members, strict=True):
        groups[directory][name] = member
    targets = {}
    for directory, group in groups.items():
        for target, files in image_files.items():
            is_candidate = len(groups) == 1 or target[-1:] == directory[-1:]
            if is_candidate and _is_copy(directory, group, target, files):
                targets[directory] = target
                break
    if targets:
        source, target = next(iter(targets.items()))
        depth = len(get_common_prefix(source[::-1], target[::-1]))
        old_root, new_root = source[: len(source) - depth], target[: len(target) - depth]
        for directory in groups.keys() - targets.keys():
            if directory[: len(old_root)] == old_root:
                targets[directory] = new_root + directory[len(old_root) :]
    return {
        index: targets.get(directory, directory)
        for index, (directory, name) in enumerate(zip(directories, names, strict=True))
        if directory not in targets or name not in image_files.get(targets[directory], ())
    }


def _is_copy(
    directory: PathParts, members: Mapping[str, Item], target: PathParts, files: Mapping[str, str]
) -> bool:
    """Return whether `target` is where `directory` was unpacked, not just a few duplicates."""
    shared_names = sorted(members.keys() & files.keys())
    if 2 * len(shared_names) <= min(len(members), len(files)) or _contradict(directory, target):
        return False
    sample = shared_names[:: len(shared_names) // _SAMPLE_SIZE + 1]
    packed = registry.read_encoded((members[name].file, members[name].member) for name in sample)
    loose = registry.read_encoded((files[name], None) for name in sample)
    # An interrupted extraction leaves its last file truncated.
    match_count = sum(
        isinstance(whole, bytes) and isinstance(copy, bytes) and whole.startswith(copy)
        for whole, copy in zip(packed, loose, strict=True)
    )
    return 2 * match_count > len(sample)


def _contradict(first: PathParts, second: PathParts) -> bool:
    """Return whether the paths give different labels or splits: such copies are a data leak."""
    for field in ("label", "split"):
        one, other = (
            {getattr(parse_name(name), field) for name in parts} - {None}
            for parts in (first, second)
        )
        if one and other and one.isdisjoint(other):
            return True
    return False
