"""Planning the mildest transform that equalises compression and size between reals and fakes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from gengap.pipeline.data import shortcuts
from gengap.pipeline.images.decode import LOSSLESS
from gengap.pipeline.images.image_set import ImageSet
from gengap.pipeline.images.matching_transform import MatchingTransform

MATCHED = "matched"
PARTLY_MATCHED = "partly matched"
_MAX_DONOR_COUNT = 512
_TARGET_SIZE_AUC = 0.55  # cropping stops once size separates the classes no better than this

ImagesBySplit = Mapping[str, ImageSet]
RealFakePair = tuple[ImagesBySplit, ImagesBySplit]
_Comparison = tuple[np.ndarray, np.ndarray]  # `ImageSet.rows` of the reals and of the fakes


def pool_splits(sources: Sequence[ImagesBySplit]) -> ImagesBySplit:
    return {
        split: ImageSet.concatenate(source[split] for source in sources) for split in sources[0]
    }


def list_comparisons(real: ImagesBySplit, fake: ImagesBySplit) -> list[_Comparison]:
    """Return the rows of all splits, then those of test, whose shortcut the rest could hide."""
    all_rows = ImageSet.concatenate(real.values()).rows, ImageSet.concatenate(fake.values()).rows
    return [all_rows, (real["test"].rows, fake["test"].rows)]


def plan_transform(
    pairs: Sequence[RealFakePair], training_pairs: Sequence[RealFakePair] | None = None
) -> MatchingTransform:
    """Return one transform that removes the shortcuts of all `pairs`.

    Cropping and recompression destroy evidence, so they only have to equalise `training_pairs`:
    the classes that the models are trained on, which may pool several sources.
    """
    by_source = [list_comparisons(*pair) for pair in pairs]
    by_class = [list_comparisons(*pair) for pair in training_pairs or ()] or by_source
    transform = _plan_crop(by_class)
    if any(
        shortcuts.measure_format_separation(*comparison).is_shortcut
        for comparisons in by_source + by_class
        for comparison in comparisons
    ):
        donors = _select_donor_settings([all_rows for all_rows, _ in by_source])
        transform = replace(transform, donors=donors)
    needs_recompression = any(
        measure(_simulate_jpeg(real, transform), _simulate_jpeg(fake, transform)).is_shortcut
        for comparisons in by_class
        for real, fake in comparisons
        for measure in (shortcuts.measure_format_separation, shortcuts.measure_jpeg_separation)
    )
    return replace(transform, blunt=needs_recompression)


def _plan_crop(by_class: list[list[_Comparison]]) -> MatchingTransform:
    size_shortcuts = [
        comparison
        for comparisons in by_class
        for comparison in comparisons
        if shortcuts.measure_size_separation(*comparison).is_shortcut
    ]
    if not size_shortcuts:
        return MatchingTransform()
    for crop in _iter_crops([rows for all_rows, _ in by_class for rows in all_rows]):
        separations = (
            shortcuts.measure_visible_size_separation(
                crop.apply(ImageSet(real)).rows, crop.apply(ImageSet(fake)).rows
            )
            for real, fake in size_shortcuts
        )
        if not any(separation.exceeds_auc(_TARGET_SIZE_AUC) for separation in separations):
            break
    return crop


def _iter_crops(row_sets: list[np.ndarray]) -> Iterator[MatchingTransform]:
    """Yield crops from the mildest down to the size that 90% of every set's images can fill."""
    height, width = (
        min(int(np.quantile(rows[dimension], 0.1, method="lower")) for rows in row_sets)
        for dimension in ("height", "width")
    )
    short_sides = np.concatenate([np.minimum(rows["height"], rows["width"]) for rows in row_sets])
    deciles = np.unique(np.quantile(short_sides, np.linspace(0.1, 0.9, 9), method="lower"))
    yield MatchingTransform()
    yield MatchingTransform(square=True)
    for side in deciles[deciles > min(height, width)][::-1].tolist():
        yield MatchingTransform(crop=(side, side), square=True)
    yield MatchingTransform(crop=(height, width))


def _select_donor_settings(comparisons: list[_Comparison]) -> tuple[str, ...]:
    """Return the reals' JPEG settings if most are JPEG, else those of the set with most JPEG."""
    distinct_reals = {ImageSet(real).content_digest: real for real, _ in comparisons}
    row_sets = [np.concatenate(list(distinct_reals.values())), *(fake for _, fake in comparisons)]
    jpeg_shares = [float(np.mean(rows["jpeg"] != "")) for rows in row_sets]
    settings = row_sets[0 if jpeg_shares[0] >= 0.5 else int(np.argmax(jpeg_shares))]["jpeg"]
    ordered = sorted(settings[settings != ""])
    return tuple(ordered[:: len(ordered) // _MAX_DONOR_COUNT + 1])


def _simulate_jpeg(rows: np.ndarray, transform: MatchingTransform) -> np.ndarray:
    """Return `rows` as they will be once `transform` has saved the lossless images as JPEG."""
    if not transform.donors:
        return rows
    rows, is_lossless = rows.copy(), rows["compression"] == LOSSLESS
    rows["compression"][is_lossless] = "JPEG"
    rows["jpeg"][is_lossless] = list(map(transform.choose_donor, rows["digest"][is_lossless]))
    return rows
