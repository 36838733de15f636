"""Assigning images to splits. Given splits are kept, and missing ones are drawn by a hash."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import pandas as pd

from gengap.pipeline.common.labels import SPLITS, parse_name, tokenize_name
from gengap.pipeline.data import duplicates
from gengap.pipeline.readers.items import Item

_HELD_OUT_FRACTION = 0.15  # drawn for valid, and again for test
_MAX_VALID_COUNT = 5000
# A pool is a set of images that is divided among splits. Each split is also a pool.
_ANY_SPLIT_POOL = "any"
_TRAIN_OR_VALID_POOL = "train or valid"
_MANIFEST_GROUP_PREFIX = "group "


@dataclass(frozen=True)
class SplitPlan:
    """The images of one source that a study uses, selected before they are decoded."""

    items: list[Item]  # `split` holds the name of the item's pool
    quotas: dict[str, dict[str, int]]  # the image count by pool and split
    # By image name. Related images, such as a photo and the fakes made from it, share a key.
    group_keys: dict[str, str]
    shuffle_keys: dict[str, str]  # by image name; their hashes order the images for the draw
    is_real: bool
    split_origin: str  # for display, such as "given" or "drawn"
    seed: int

    @property
    def is_drawn(self) -> bool:
        return set(self.quotas) == {_ANY_SPLIT_POOL}

    @property
    def is_given(self) -> bool:
        return set(self.quotas) <= set(SPLITS)


def plan_splits(
    items: Sequence[Item], is_real: bool, limits: Mapping[str, int], test_only: bool, seed: int
) -> SplitPlan:
    """Select the items of one source within `limits`, the maximum image count of each split."""
    pool_by_split, split_origin = _map_splits_to_pools({item.split for item in items}, test_only)
    pools: dict[str, list[Item]] = defaultdict(list)
    for item in items:
        if item.split in pool_by_split:
            pools[pool_by_split[item.split]].append(item)
    shuffle_keys, group_keys = _compute_keys(items)
    quotas: dict[str, dict[str, int]] = {}
    selected_ids: set[int] = set()
    remaining = {split: limits.get(split, len(items)) for split in SPLITS}
    for pool in sorted(pools, key=lambda pool: pool not in SPLITS):
        members = pools[pool]
        sizes = _compute_split_sizes(pool, len(members))
        quotas[pool] = {split: min(count, remaining[split]) for split, count in sizes.items()}
        for split, count in quotas[pool].items():
            remaining[split] -= count
        if sum(quotas[pool].values()) < len(members):
            # Each split keeps a prefix of what it would get without a limit, so that related
            # images in two sources with different limits still fall in the same split.
            shuffled = sorted(members, key=lambda item: _hash_key(shuffle_keys[item.name], seed))
            spans = zip(accumulate(sizes.values(), initial=0), quotas[pool].values(), strict=False)
            members = [item for start, count in spans for item in shuffled[start : start + count]]
        selected_ids.update(map(id, members))
    selected = [
        Item(
            item.name,
            item.file,
            item.label,
            pool_by_split[item.split],
            item.scope,
            item.member,
            item.metadata,
        )
        for item in items
        if id(item) in selected_ids
    ]
    return SplitPlan(selected, quotas, group_keys, shuffle_keys, is_real, split_origin, seed)


def find_duplicate_groups(
    plans: Sequence[SplitPlan], items: Sequence[list[Item]], duplicate_ids: np.ndarray
) -> np.ndarray:
    """Return an id for each image, shared by duplicates and by images with one group key.

    Args:
        items: The readable images of each plan. The result follows their concatenation.
        duplicate_ids: For each image, the index of its first exact or near duplicate.
    """
    key_codes = pd.factorize(np.array(_list_group_keys(plans, items), object))[0]
    first_with_key = duplicates.find_first_occurrences(key_codes)
    indices = np.arange(len(duplicate_ids))
    edges = np.column_stack([np.r_[indices, indices], np.r_[duplicate_ids, first_with_key]])
    return duplicates.find_connected_components(len(indices), edges)


def assign_splits(
    plans: Sequence[SplitPlan], items: Sequence[list[Item]], group_ids: list[int]
) -> np.ndarray:
    """Return each image's split. A group stays in one split unless given splits divide it."""
    splits = np.array([item.split for source_items in items for item in source_items], object)
    group_keys = _list_group_keys(plans, items)
    ends = np.cumsum(list(map(len, items)))
    spans = [range(end - len(part), end) for end, part in zip(ends, items, strict=True)]
    names = [item.name for source_items in items for item in source_items]
    # The first source to contain a group decides its split, so the order must not follow names.
    ordered = sorted(zip(plans, spans, strict=True), key=lambda pair: _get_priority(pair[0]))
    split_by_group: dict[int, str] = {}
    for plan, span in ordered:
        # The file numbers of a test-only source may coincide with those of every photo.
        is_test_only = set(plan.quotas) == {"test"}
        for index in span:
            is_binding = not is_test_only or group_keys[index].startswith(_MANIFEST_GROUP_PREFIX)
            if is_binding and splits[index] in SPLITS:
                split_by_group.setdefault(group_ids[index], splits[index])
    for pool in (_TRAIN_OR_VALID_POOL, _ANY_SPLIT_POOL):
        for plan, span in ordered:
            members: dict[int, list[int]] = defaultdict(list)
            for index in span:
                if splits[index] == pool:
                    members[group_ids[index]].append(index)
            shuffled = sorted(
                members,
                key=lambda group: _hash_key(plan.shuffle_keys[names[members[group][0]]], plan.seed),
            )
            sizes = {group: len(members[group]) for group in shuffled}
            assigned = _fill_quotas(sizes, plan.quotas.get(pool, {}), split_by_group)
            for group, split in assigned.items():
                split_by_group.setdefault(group, split)
                for index in members[group]:
                    splits[index] = split
    return splits


def _get_priority(plan: SplitPlan) -> tuple[bool, int, list[str]]:
    """Sort real sources first, then larger sources first."""
    return not plan.is_real, -len(plan.shuffle_keys), list(plan.shuffle_keys.values())


def _list_group_keys(plans: Sequence[SplitPlan], items: Sequence[list[Item]]) -> list[str]:
    return [
        plan.group_keys[item.name]
        for plan, source_items in zip(plans, items, strict=True)
        for item in source_items
    ]


def _fill_quotas(
    group_sizes: dict[int, int], quotas: dict[str, int], fixed_splits: dict[int, str]
) -> dict[int, str]:
    """Return each group's split: whole groups fill test, then valid, and the rest are train."""
    assigned = {
        group: fixed_splits[group] for group in group_sizes if fixed_splits.get(group) in quotas
    }
    counts: Counter[str] = Counter()
    for group, split in assigned.items():
        counts[split] += group_sizes[group]
    max_held_out_size = sum(group_sizes.values()) / 2
    for group, size in group_sizes.items():
        if group not in assigned:
            open_splits = (
                split
                for split in ("test", "valid")
                if quotas.get(split)
                and size <= max_held_out_size
                and (not counts[split] or counts[split] + size <= quotas[split])
            )
            assigned[group] = next(open_splits, "train")
            counts[assigned[group]] += size
    return assigned


def _map_splits_to_pools(
    given_splits: set[str | None], test_only: bool
) -> tuple[dict[str | None, str], str]:
    """Return the pool of each given split that is used, and a description for display."""
    test_split = next((split for split in ("test", "valid") if split in given_splits), None)
    if test_only:
        return dict.fromkeys([test_split] if test_split else given_splits, "test"), "test only"
    if test_split is None:
        return dict.fromkeys(given_splits, _ANY_SPLIT_POOL), "drawn"
    if set(SPLITS) <= given_splits:
        return {None: _ANY_SPLIT_POOL, **{split: split for split in SPLITS}}, "given"
    if "train" not in given_splits:
        pools: dict[str | None, str] = {None: _ANY_SPLIT_POOL, "valid": "valid", test_split: "test"}
        return pools, "given" if None in given_splits else "test only"
    origin = "valid drawn from train" + (", given val is test" if test_split == "valid" else "")
    return {None: _ANY_SPLIT_POOL, "train": _TRAIN_OR_VALID_POOL, test_split: "test"}, origin


def _compute_split_sizes(pool: str, image_count: int) -> dict[str, int]:
    if pool in SPLITS:
        return {pool: image_count}
    held_out_count = max(1, round(image_count * _HELD_OUT_FRACTION))
    sizes = {"test": held_out_count} if pool == _ANY_SPLIT_POOL else {}
    remaining = image_count - sum(sizes.values())
    valid_count = max(0, min(held_out_count, _MAX_VALID_COUNT, remaining - 1))
    return {**sizes, "valid": valid_count, "train": remaining - valid_count}


def _compute_keys(items: Sequence[Item]) -> tuple[dict[str, str], dict[str, str]]:
    """Return the shuffle keys and the group keys of one source's images, by image name.

    Both are the manifest's group if there is one. Otherwise the shuffle key is the file's stem
    without label words, and the group key also omits the words that every stem has, so that
    sdxl_7.png is related to 7.png. Neither depends on the name of the source or its directory.
    The shuffle keys are hashed to draw the splits, so any change to them changes stored studies.
    """

    def list_words(text: str) -> list[str]:
        return [w for w in tokenize_name(text) if w.isdigit() or not parse_name(w).label]

    def drop_shared_words(word_lists: list[list[str]]) -> list[list[str]]:
        shared = {word for words in word_lists[:1] for word in words if not word.isdigit()}
        for words in word_lists:
            shared.intersection_update(words)
        return [[word for word in words if word not in shared] for words in word_lists]

    paths = [item.name.rpartition("/") for item in items]
    stems = [list_words(name.rpartition(".")[0] or name) for _, _, name in paths]
    short_stems = drop_shared_words(stems) if len(items) > 1 else stems
    parents = list(dict.fromkeys(parent for parent, _, _ in paths))
    parent_words = dict(
        zip(parents, drop_shared_words(list(map(list_words, parents))), strict=True)
    )
    stem_counts = Counter((*stem, item.split) for stem, item in zip(stems, items, strict=True))
    shuffle_keys, group_keys = {}, {}
    for item, path, stem, short_stem in zip(items, paths, stems, short_stems, strict=True):
        if item.metadata and "group" in item.metadata:
            group = item.metadata["group"]
            key = _MANIFEST_GROUP_PREFIX + group if group else f"alone {item.name}"
            shuffle_keys[item.name] = group_keys[item.name] = key
        else:
            is_repeated = stem_counts[*stem, item.split] > 1  # as with cat/1.png and dog/1.png
            prefix = parent_words[path[0]] if is_repeated else []
            shuffle_keys[item.name] = " ".join(prefix + stem)
            group_keys[item.name] = " ".join(prefix + short_stem)
    return shuffle_keys, group_keys


def _hash_key(key: str, seed: int) -> bytes:
    return hashlib.blake2b(f"{seed} {key}".encode(), digest_size=8).digest()
