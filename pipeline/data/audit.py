"""Audit findings: shortcuts, leaks between splits, class imbalance and unreadable files."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gengap.pipeline.common.errors import format_truncated_list, pluralize
from gengap.pipeline.data import matching, shortcuts
from gengap.pipeline.data.matching import ImagesBySplit
from gengap.pipeline.store.records import IMBALANCE_RATIO, Finding

_CHROMA_SUBSAMPLING = {"0": "4:4:4", "1": "4:2:2", "2": "4:2:0"}
_INFORMATIONAL_KINDS = ("near_duplicates_across_labels", "duplicates_within_split")


def _describe_mode(values: np.ndarray) -> str:
    shares = pd.Series(values).value_counts(normalize=True)
    return f"{shares.iloc[0]:.0%} {shares.index[0]}"


def _describe_formats(rows: np.ndarray) -> str:
    return _describe_mode(rows["compression"])


def _describe_jpeg_settings(rows: np.ndarray) -> str:
    jpegs = rows[rows["jpeg"] != ""]
    low, high = np.percentile(shortcuts.estimate_jpeg_qualities(jpegs), [5, 95]).round().astype(int)
    subsampling = np.array([_CHROMA_SUBSAMPLING.get(text[0], "other") for text in jpegs["jpeg"]])
    return f"quality {low if low == high else f'{low} to {high}'}, {_describe_mode(subsampling)}"


def _describe_sizes(rows: np.ndarray) -> str:
    return _describe_mode(rows["width"].astype(str) + " x " + rows["height"].astype(str))


def _describe_bytes_per_pixel(rows: np.ndarray) -> str:
    files = rows[rows["bytes"] > 0]
    return f"median {np.median(files['bytes'] / files['height'] / files['width']):.2f}"


@dataclass(frozen=True)
class _ShortcutCheck:
    title: str
    measure: Callable[[np.ndarray, np.ndarray], shortcuts.Separation]
    describe: Callable[[np.ndarray], str]
    is_removable: bool = True


_SHORTCUT_CHECKS = {
    "format": _ShortcutCheck("Format", shortcuts.measure_format_separation, _describe_formats),
    "jpeg_quality": _ShortcutCheck(
        "JPEG quality", shortcuts.measure_jpeg_separation, _describe_jpeg_settings
    ),
    "size": _ShortcutCheck("Pixel size", shortcuts.measure_size_separation, _describe_sizes),
    "bytes_per_pixel": _ShortcutCheck(
        "Bytes per pixel",
        shortcuts.measure_bytes_per_pixel_separation,
        _describe_bytes_per_pixel,
        is_removable=False,  # it depends on the image content too
    ),
}


def audit_source_pair(
    real_name: str, fake_name: str, real: ImagesBySplit, fake: ImagesBySplit
) -> Iterator[Finding]:
    """Yield how well each file property separates a fake source from its real images."""
    all_rows, test_rows = matching.list_comparisons(real, fake)
    for kind, check in _SHORTCUT_CHECKS.items():
        overall, in_test = check.measure(*all_rows), check.measure(*test_rows)
        is_test_only = check.is_removable and in_test.is_shortcut and not overall.is_shortcut
        separation = in_test if is_test_only else overall
        real_rows, fake_rows = test_rows if is_test_only else all_rows
        if not (separation.real_count and separation.fake_count):
            continue
        is_problem = check.is_removable and separation.is_shortcut
        verdict = "predicts the label" if is_problem else "alone"
        if is_test_only:
            verdict += " in test"
        message = (
            f"{check.title} {verdict}: AUC {separation.auc:.2f} for {fake_name} "
            f"({check.describe(fake_rows)}) against {real_name} ({check.describe(real_rows)})."
        )
        image_count = separation.real_count + separation.fake_count
        yield _build_finding(kind, is_problem, image_count, message, fake_name, separation.auc)
    real_count, fake_count = len(real["test"]), len(fake["test"])
    if max(real_count, fake_count) > IMBALANCE_RATIO * min(real_count, fake_count):
        message = (
            f"The test split has {fake_count:,} images of {fake_name} and {real_count:,} of "
            f"{real_name}. Accuracy, F1 and average precision depend on this ratio; AUC, TPR and "
            "FPR do not."
        )
        yield _build_finding("imbalance", True, abs(real_count - fake_count), message, fake_name)


def report_unreadable_files(source: str, files: list[tuple[str, str]]) -> Iterator[Finding]:
    """Yield one finding for all `files`, which are pairs of a name and a reason, if any."""
    if files:
        names = format_truncated_list((f"{file} ({reason})" for file, reason in files), 25)
        message = f"Skipped {pluralize(len(files), 'unreadable file')} of {source}: {names}."
        yield _build_finding("unreadable", True, len(files), message, source)


def report_valid_repeats_test(source: str, image_count: int) -> Finding:
    message = (
        f"The valid split of {source} repeats {pluralize(image_count, 'test image')}. It is "
        "excluded, and valid is drawn from train."
    )
    return _build_finding("valid_repeats_test", True, image_count, message, source)


def merge_findings_by_kind(findings: list[Finding]) -> Iterator[Finding]:
    """Yield `findings`, replacing three or more of one kind and severity with the worst."""
    findings_by_kind = defaultdict(list)
    for finding in findings:
        findings_by_kind[finding.kind, finding.severity].append(finding)
    for same_kind in findings_by_kind.values():
        if len(same_kind) < 3:
            yield from same_kind
            continue
        worst = max(same_kind, key=lambda finding: np.nan_to_num(finding.auc or 0) or finding.count)
        others = format_truncated_list(other.source for other in same_kind if other is not worst)
        yield worst._replace(message=f"{worst.message} Likewise for {others}.")


def find_leaks(
    names: np.ndarray,
    splits: np.ndarray,
    is_real: np.ndarray,
    exact_ids: np.ndarray,
    near_ids: np.ndarray,
    groups: np.ndarray | None = None,
    *,
    remove: bool,
) -> tuple[list[Finding], np.ndarray]:
    """Return the findings on leaks, and a mask of the images to exclude from train and valid.

    Every array has one element for each image.

    Args:
        exact_ids: Equal for images with identical pixels.
        near_ids: Equal for exact and near duplicates.
        groups: The manifests' `group` values; "" for an image without one.
        remove: If false, the mask is empty and the findings say that the images are kept.
    """
    train, valid, test = (splits == split for split in ("train", "valid", "test"))
    same_label_ids = near_ids * 2 + is_real  # a fake that resembles its photo is not a duplicate
    group_ids = np.arange(len(splits))
    if groups is not None:
        group_ids = np.where(groups == "", -1 - group_ids, pd.factorize(groups)[0])

    def find_shared(subset: np.ndarray, others: np.ndarray, ids: np.ndarray) -> np.ndarray:
        return subset & np.isin(ids, ids[others])

    is_leaked = np.zeros(len(splits), bool)
    for ids in (exact_ids, same_label_ids, group_ids):
        is_leaked |= find_shared(~test, test, ids) | find_shared(train, valid, ids)
    exact_in_test = find_shared(test, ~test, exact_ids)
    has_both_labels = find_shared(is_real, ~is_real, exact_ids)
    has_both_labels |= find_shared(~is_real, is_real, exact_ids)
    resembles_real = find_shared(~is_real, is_real, near_ids) & ~has_both_labels
    action = "now excluded" if remove else "kept because deduplicate is false"
    checks = {
        "duplicates_across_splits": (
            exact_in_test,
            f"The training data had exact duplicates, {action}, of {{}} in test",
        ),
        "near_duplicates_across_splits": (
            find_shared(test, ~test, same_label_ids) & ~exact_in_test,
            f"The training data had near duplicates, {action}, of {{}} in test",
        ),
        "duplicates_in_valid": (
            find_shared(valid, train, exact_ids) | find_shared(valid, train, same_label_ids),
            f"The train split had duplicates, {action}, of {{}} in valid",
        ),
        "groups_across_splits": (
            find_shared(test, ~test, group_ids) | find_shared(valid, train, group_ids),
            f"The training data had images, {action}, with the `group` of {{}} in test or valid",
        ),
        "duplicates_across_labels": (
            has_both_labels,
            "Identical pixels are labelled both real and fake in {}",
        ),
        "twins_across_splits": (
            find_shared(resembles_real & test, is_real & ~test, near_ids)
            | find_shared(is_real & test, resembles_real & ~test, near_ids),
            "The training data has the real or fake counterpart of {} in test",
        ),
        "near_duplicates_across_labels": (
            resembles_real,
            "A real image is a near duplicate of {} among the fakes",
        ),
        "duplicates_within_split": (
            pd.MultiIndex.from_arrays([exact_ids, splits, is_real]).duplicated(),
            "An earlier image of the same split is repeated by {}",
        ),
    }
    findings = []
    for kind, (mask, template) in checks.items():
        if image_count := int(mask.sum()):
            # `share` truncates a message at its colon, so file names must come after it.
            summary = template.format(pluralize(image_count, "image"))
            message = f"{summary}: {format_truncated_list(names[mask], 5)}."
            is_problem = kind not in _INFORMATIONAL_KINDS
            findings.append(_build_finding(kind, is_problem, image_count, message))
    return findings, is_leaked & remove


def _build_finding(
    kind: str,
    is_problem: bool,
    count: int,
    message: str,
    source: str | None = None,
    auc: float | None = None,
) -> Finding:
    return Finding(kind, "problem" if is_problem else "info", count, message, source, auc)
