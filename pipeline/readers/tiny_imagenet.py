"""Tiny ImageNet's layout: classes by WordNet id, and a list of the validation classes."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from gengap.pipeline.common.errors import GengapError
from gengap.pipeline.readers.items import Item

_ANNOTATIONS = "val/val_annotations.txt"
_FIRST_TWO_FIELDS = re.compile(r'\s*"?([^\s;,"]+)"?[\s;,]+"?([^\s;,"][^\t;,"]*)')


def is_tiny_imagenet(root: Path) -> bool:
    return (root / _ANNOTATIONS).is_file()


def assign_classes(root: Path, items: list[Item]) -> list[Item]:
    """Return the train and val items with their class as scope. Test images have no class."""
    validation_ids = {
        file.casefold(): rest.split()[0].casefold()
        for file, rest in _read_pairs(root / _ANNOTATIONS)
    }
    id_by_image = {}
    for item in items:
        split, directory, *_ = *item.name.casefold().split("/"), ""
        file = item.name.rpartition("/")[2].casefold()
        if split == "val" and file not in validation_ids:
            raise GengapError(f"{root / _ANNOTATIONS} gives no class for {item.name}.")
        if split in ("train", "val"):
            id_by_image[item.name] = directory if split == "train" else validation_ids[file]
    descriptions = _read_pairs(root / "words.txt") if (root / "words.txt").is_file() else []
    name_by_id = {wnid.casefold(): text.strip() for wnid, text in descriptions}
    names = {wnid: name_by_id.get(wnid, wnid) for wnid in set(id_by_image.values())}
    name_counts = Counter(names.values())
    names = {
        wnid: f"{name} {wnid}" if name_counts[name] > 1 else name for wnid, name in names.items()
    }
    return [
        replace(item, scope=names[id_by_image[item.name]])
        for item in items
        if item.name in id_by_image
    ]


def _read_pairs(file: Path) -> list[tuple[str, ...]]:
    """Return the first two fields of each line. A class's synonyms count as further fields."""
    try:
        lines = file.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise GengapError(f"{file} is not UTF-8 text.") from error
    return [match.groups() for line in lines if (match := _FIRST_TWO_FIELDS.match(line))]
