"""Sources that come from files: listing, decoding, splitting and leak removal."""

import math
from functools import partial
from pathlib import Path

import numpy as np

from gengap.pipeline.common import cache
from gengap.pipeline.common.errors import GengapError, format_truncated_list, format_unknown_name
from gengap.pipeline.common.labels import FAKE, REAL, SPLITS
from gengap.pipeline.config.discovery import ListingCache, format_missing_path
from gengap.pipeline.config.study import SourceSettings, Study
from gengap.pipeline.data import audit, duplicates, splits
from gengap.pipeline.data.sources import POSITION_SPLIT_ORDER, Source, Sources
from gengap.pipeline.images.image_set import ImageSet
from gengap.pipeline.readers import listing, loading
from gengap.pipeline.readers.items import Item
from gengap.pipeline.runtime import devices, workers
from gengap.pipeline.store.records import Duplicate, Finding


def load_file_sources(
    study: Study,
    against: dict[str, list[str]],
    data_directory: Path,
    listings: ListingCache,
    on_decode: loading.ImageCallback | None = None,
) -> tuple[Sources, list[Finding]]:
    """Return the sources of `study` that have no generator, and the findings on their files.

    Args:
        against: The real sources that each fake source is compared with.
        on_decode: Called with the full-size images when they are first decoded.
    """
    names = [
        name for name in (*study.real_names, *study.fake_names) if not study.sources[name].generator
    ]
    plans, load_results, split_findings = [], [], []
    for name in names:
        items = _list_source_items(name, study.sources[name], data_directory, listings)
        plan, loaded = _load_source_images(study, name, items, on_decode)
        if repeated_count := _count_valid_images_in_test(items, loaded):
            items = [item for item in items if item.split != "valid"]
            plan, loaded = _load_source_images(study, name, items, on_decode)
            split_findings.append(audit.report_valid_repeats_test(name, repeated_count))
        plans.append(plan)
        load_results.append(loaded)
    listings.clear()

    images = ImageSet.concatenate(loaded.images for loaded in load_results)
    exact_ids = duplicates.find_first_occurrences(images.rows["digest"])
    near_pairs = duplicates.find_near_duplicate_pairs(images)
    near_ids = duplicates.find_connected_components(len(images), near_pairs)[exact_ids]
    items_by_source = [loaded.items for loaded in load_results]
    items = [item for source_items in items_by_source for item in source_items]
    if all(plan.is_given for plan in plans) and study.test_unseen_on != "all":
        group_ids, image_splits = near_ids, np.array([item.split for item in items], object)
    else:
        group_ids = splits.find_duplicate_groups(plans, items_by_source, near_ids)
        image_splits = splits.assign_splits(plans, items_by_source, group_ids.tolist())
    findings, is_leaked = audit.find_leaks(
        images.rows["name"],
        image_splits,
        np.repeat([study.sources[name].real for name in names], list(map(len, items_by_source))),
        exact_ids,
        near_ids,
        np.array([(item.metadata or {}).get("group", "") for item in items], object),
        remove=study.deduplicate,
    )
    duplicate_indices = np.flatnonzero(np.bincount(near_ids)[near_ids] > 1)
    image_names, digests = images.rows["name"], images.rows["digest"]
    duplicate_by_index = {
        index: Duplicate(
            str(image_names[index]),
            image_splits[index],
            bool(is_leaked[index]),
            int(digests[index]),
            int(digests[near_ids[index]]),
        )
        for index in duplicate_indices.tolist()
    }
    image_splits[is_leaked] = None

    sources, start = {}, 0
    for name, plan, loaded in zip(names, plans, load_results, strict=True):
        span = slice(start, start := start + len(loaded.items))
        source = _build_source(study, name, plan, loaded, image_splits[span], group_ids[span])
        source.against = against.get(name, [])
        source.duplicates = [
            duplicate_by_index[index]
            for index in range(span.start, span.stop)
            if index in duplicate_by_index
        ]
        sources[name] = source
        findings += audit.report_unreadable_files(name, loaded.unreadable)
    return sources, findings + split_findings


def get_split_limits(study: Study, name: str) -> dict[str, int]:
    """Return the lower of the study's and the source's `limit` for each split that has one."""
    limits = study.sources[name].limit
    return limits | {
        split: min(limit, limits.get(split, limit)) for split, limit in study.limit.items()
    }


def _load_source_images(
    study: Study, name: str, items: list[Item], on_decode: loading.ImageCallback | None
) -> tuple[splits.SplitPlan, loading.LoadResult]:
    settings = study.sources[name]
    limits = {
        split: math.ceil(limit / (1 - settings.reserve))
        for split, limit in get_split_limits(study, name).items()
    }
    plan = splits.plan_splits(items, settings.real, limits, settings.test_only, study.split_seed)
    callback = partial(_process_decoded_images, on_decode)
    loaded = loading.load_images(plan.items, name, settings.half, callback)
    if not loaded.items:
        reasons = format_truncated_list(f"{file} ({reason})" for file, reason in loaded.unreadable)
        raise GengapError(f"No image of {name} can be read: {reasons}.")
    return plan, loaded


def _process_decoded_images(on_decode: loading.ImageCallback | None, images: ImageSet) -> None:
    """Fill the caches that need the pixels, so that no file is decoded twice."""
    with devices.limit_to_one_thread():
        duplicates.compute_thumbnails(images)
    if on_decode:
        workers.capture_error(partial(on_decode, images))  # the runner raises the error again


def _count_valid_images_in_test(items: list[Item], loaded: loading.LoadResult) -> int:
    """Return 0 unless most valid images are in test too, and valid can be drawn from train."""
    if not {item.split for item in items} >= set(SPLITS):
        return 0
    image_splits = np.array([item.split for item in loaded.items])
    digests = loaded.images.rows["digest"]
    is_repeated = np.isin(digests[image_splits == "valid"], digests[image_splits == "test"])
    return int(is_repeated.sum()) if 2 * is_repeated.sum() > len(is_repeated) else 0


def _build_source(
    study: Study,
    name: str,
    plan: splits.SplitPlan,
    loaded: loading.LoadResult,
    image_splits: np.ndarray,
    group_ids: np.ndarray,
) -> Source:
    """Build the source from `image_splits`, which is None for each excluded image."""
    settings, kept_indices, reserved = study.sources[name], {}, {}
    for split in SPLITS:
        indices = np.flatnonzero(image_splits == split)
        kept_count = len(indices) - int(len(indices) * settings.reserve)
        kept_indices[split] = indices[:kept_count]
        reserved[split] = loaded.images[indices[kept_count:]]
    raw = {split: loaded.images[indices] for split, indices in kept_indices.items()}
    if not len(raw["test"]):
        raise GengapError(
            f"None of the {len(loaded.items):,} images of {name} is left for the test split. "
            "They are too few, or most are duplicates or share one `group`."
        )
    tests_all = plan.is_drawn if study.test_unseen_on is None else study.test_unseen_on == "all"
    indices_by_position = np.concatenate([kept_indices[split] for split in POSITION_SPLIT_ORDER])
    manifest_rows = {item.name: item.metadata for item in loaded.items if item.metadata}
    digests = [[raw[split].content_digest, reserved[split].content_digest] for split in SPLITS]
    is_fitted = (image_splits == "train") | (image_splits == "valid")
    return Source(
        name,
        settings,
        [],
        raw,
        plan.split_origin,
        identity=cache.compute_digest(digests),
        reserved=reserved if settings.reserve else {},
        excluded_count=int(np.equal(image_splits, np.array(None)).sum()),
        unreadable_files=loaded.unreadable,
        manifest_rows=manifest_rows,
        groups={image: row["group"] for image, row in manifest_rows.items() if row.get("group")},
        duplicate_groups=group_ids[indices_by_position] if tests_all else None,
        fitted_duplicate_groups=np.unique(group_ids[is_fitted]),
        named_by_path=settings.dataset is None,
    )


def _list_source_items(
    name: str, settings: SourceSettings, data_directory: Path, listings: ListingCache
) -> list[Item]:
    if not (path := listings.resolve_source_path(settings, data_directory)).exists():
        raise GengapError(f"sources.{name}: {format_missing_path(path, data_directory)}")
    if (class_name := settings.class_folder) is not None:
        if class_name not in (classes := listings.list_classes(path)[0]):
            raise GengapError(
                f"sources.{name}: {format_unknown_name('class', class_name, classes)}"
            )
        return classes[class_name]
    items = listings.list_items(path, settings.one, settings.roles)
    if settings.pick is not None:
        listed_sources = listing.group_sources(items)
        if settings.pick not in listed_sources:
            reason = format_unknown_name("source", settings.pick, listed_sources)
            raise GengapError(f"sources.{name}.pick: {reason}")
        return listed_sources[settings.pick].items
    label, other_label = (REAL, FAKE) if settings.real else (FAKE, REAL)
    if not any(item.label == other_label for item in items):
        return items
    if labelled_items := [item for item in items if item.label == label]:
        return labelled_items
    if all(item.label for item in items):
        raise GengapError(
            f"sources.{name} is {label}, but {path} marks all its images as {other_label}."
        )
    return items  # a subject directory such as `nature`, among others that give no label
