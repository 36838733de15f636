"""Listing and scoring the images on which a threshold is calibrated."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from gengap.pipeline.common import console
from gengap.pipeline.common.errors import (
    AmbiguousInputError,
    GengapError,
    format_truncated_list,
    pluralize,
)
from gengap.pipeline.common.labels import FAKE, REAL, Label, escape_filename
from gengap.pipeline.data import duplicates
from gengap.pipeline.images.decode import SUFFIXES, DecodedImage
from gengap.pipeline.images.image_set import ImageSet
from gengap.pipeline.images.pixel_cache import compute_pixel_digest
from gengap.pipeline.inference.batch_scorer import BatchScorer
from gengap.pipeline.inference.predictor import Predictor
from gengap.pipeline.readers import listing, streams
from gengap.pipeline.readers.items import Item

_THUMBNAIL_SIZE = (16, 16)  # the resolution at which near duplicates are compared


class CalibrationImage(NamedTuple):
    item: Item
    source: str
    is_real: bool


def list_images(
    input_paths: Iterable[Path], one: Label | None, roles: Mapping[str, str] | None
) -> list[CalibrationImage]:
    """List the images under `input_paths`, with the labels and sources that `audit` gives them.

    Unlabelled images count as real only if they are the single source of their path, or if the
    path's own name says so. Beside other sources, they could be a generator's.
    """
    images = [image for path in input_paths for image in _iter_path_images(path, one, roles)]
    if not any(image.is_real for image in images):
        raise GengapError("The input holds fakes only. A threshold is set on real images.")
    return images


def _iter_path_images(
    path: Path, one: Label | None, roles: Mapping[str, str] | None
) -> Iterator[CalibrationImage]:
    if path.suffix.casefold() in SUFFIXES and not path.is_dir():
        yield CalibrationImage(Item(escape_filename(str(path)), str(path)), REAL, True)
        return
    sources = listing.group_sources(listing.list_items(path, one, roles))
    path_label = listing.infer_path_label(path)
    unlabelled = [name for name, source in sources.items() if source.label is None]
    has_labels = len(unlabelled) < len(sources)
    if unlabelled and len(sources) > 1 and (has_labels or path_label is None):
        raise AmbiguousInputError(
            f"Nothing says whether these sources in {path} are real or fake: "
            f"{format_truncated_list(unlabelled)}. Pass each directory of real images as its own "
            "argument, move them under real/ and fake/, or pass a manifest with a label column."
        )
    for name, source in sources.items():
        is_real = (source.label or path_label) != FAKE
        yield from (CalibrationImage(item, name, is_real) for item in source.items)


def score_images(
    predictor: Predictor, images: list[CalibrationImage], fitted_digests: set[int]
) -> pd.DataFrame:
    """Score one image of each set of duplicates, and print how many images were left out.

    Images whose pixel digest is in `fitted_digests` are left out, because a model's training
    images score better than new ones. The columns are `source`, `is_real`, `group`, `logit` and
    `near_duplicate_count`.
    """

    def prepare(image: DecodedImage) -> tuple[int, np.ndarray, np.ndarray]:
        thumbnail = Image.fromarray(image.pixels).resize(_THUMBNAIL_SIZE, Image.Resampling.BILINEAR)
        pixels = predictor.preprocess(image)
        return compute_pixel_digest(image.pixels), np.asarray(thumbnail), pixels

    batch_scorer, remaining_images = BatchScorer(predictor, predictor.threshold), iter(images)
    rows, thumbnails, seen_keys = [], [], set()
    left_out: Counter[str] = Counter()
    lazy_images = streams.iter_item_images([image.item for image in images])
    with console.show_progress("Scoring", len(images)) as advance:
        for window in streams.read_windows(lazy_images, prepare):
            reads, kept = [], []
            for read, image in zip(window, remaining_images, strict=False):
                if read.image is None:
                    left_out["unreadable"] += 1
                    continue
                digest, thumbnail, pixels = read.image
                if digest in fitted_digests:
                    left_out["the model's study was fitted on them"] += 1
                elif (digest, image.is_real) in seen_keys:
                    left_out["exact duplicates"] += 1
                else:
                    seen_keys.add((digest, image.is_real))
                    reads.append(streams.ReadResult(read.name, pixels))
                    kept.append((image, thumbnail))
            for row, (image, thumbnail) in zip(batch_scorer.score_window(reads), kept, strict=True):
                if row.logit is None:
                    left_out["unreadable"] += 1
                    continue
                group = (image.item.metadata or {}).get("group") or None
                rows.append((image.source, image.is_real, group, row.logit))
                thumbnails.append(thumbnail)
            advance(len(window))
    batch_scorer.print_warnings()
    scores = pd.DataFrame(rows, columns=["source", "is_real", "group", "logit"])
    scores = scores.astype({"is_real": bool, "logit": "float32"})
    distinct_scores = _drop_near_duplicates(scores, thumbnails)
    left_out["near duplicates"] = len(scores) - len(distinct_scores)
    for reason, count in (+left_out).items():
        console.print_message(f"Left out {pluralize(count, 'image')}: {reason}.")
    return distinct_scores


def _drop_near_duplicates(scores: pd.DataFrame, thumbnails: list[np.ndarray]) -> pd.DataFrame:
    """Keep the first of each set of near-duplicate real images, and all fakes."""
    real_indices = np.flatnonzero(scores["is_real"])
    representatives = np.arange(len(scores))
    if len(real_indices):
        real_thumbnails = [thumbnails[index] for index in real_indices]
        image_set = ImageSet.from_decoded(
            [(DecodedImage(pixels), compute_pixel_digest(pixels)) for pixels in real_thumbnails], ""
        )
        first_identical = duplicates.find_first_occurrences(image_set.rows["digest"])
        identical_pairs = np.column_stack([np.arange(len(image_set)), first_identical])
        pairs = np.vstack([duplicates.find_near_duplicate_pairs(image_set), identical_pairs])
        components = duplicates.find_connected_components(len(image_set), pairs)
        representatives[real_indices] = real_indices[components]
    cluster_sizes = np.bincount(representatives, minlength=len(scores))
    return scores.assign(near_duplicate_count=cluster_sizes - 1)[cluster_sizes > 0]
