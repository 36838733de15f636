"""A directory with a subdirectory for each class. Class names are never interpreted as labels."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from gengap.pipeline.common.errors import GengapError
from gengap.pipeline.common.labels import parse_name
from gengap.pipeline.readers import tiny_imagenet
from gengap.pipeline.readers.items import Item


def group_by_class(root: Path, items: list[Item]) -> tuple[dict[str, list[Item]], list[Item]]:
    """Return each class's items, from CLASS/, SPLIT/CLASS/ or CLASS/SPLIT/, and the other items."""
    items_by_class = defaultdict(list)
    for item in items if tiny_imagenet.is_tiny_imagenet(root) else _assign_classes(items):
        items_by_class[item.scope].append(item)
    unclassified = items_by_class.pop("", [])
    if not items_by_class:
        raise GengapError(f"{root} has no subdirectory of images for any class.")
    return dict(sorted(items_by_class.items())), unclassified


def _assign_classes(items: list[Item]) -> list[Item]:
    paths = [item.name.split("/")[:-1] for item in items]
    # A directory named `train` is the vehicle, unless all of its siblings are splits too.
    split_depth = next(
        (
            depth
            for depth in (0, 1)
            if (names := {path[depth] for path in paths if len(path) > depth})
            and all(parse_name(name).split for name in names)
        ),
        None,
    )
    assigned = []
    for item, path in zip(items, paths, strict=True):
        split = None
        if split_depth is not None and len(path) > split_depth:
            split = parse_name(path.pop(split_depth)).split
        assigned.append(replace(item, label=None, split=split, scope=path[0] if path else ""))
    return assigned
