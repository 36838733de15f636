"""The images stored with a study: evenly spaced examples, and the worst misclassifications."""

from functools import partial
from itertools import chain

import numpy as np

from gengap.pipeline.data.sources import Source, Sources
from gengap.pipeline.images import rendering
from gengap.pipeline.images.image_set import ImageSet
from gengap.pipeline.runtime import workers
from gengap.pipeline.store.records import EXAMPLE_COUNT, Picture, Scores

_ERROR_COUNT = 6  # for each model and condition
_MAX_FULL_SIZE_ERRORS = 24  # for each source, because each image is decoded again
_LOSSLESS_COUNT = 2  # examples, and as many misclassified images, that are stored losslessly
_MAX_LOSSLESS_PIXELS = 1 << 20


def collect_example_images(sources: Sources, scores: list[Scores]) -> list[Picture]:
    jobs, run_in_worker = [], []
    for source in sources.values():
        test_scores = [s for s in scores if s.source == source.name and s.split == "test"]
        positions, lossless_positions = _select_positions(
            source, [_find_worst_errors(s, source.settings.real) for s in test_scores]
        )
        images = source.scorable_images[positions]
        jobs.append(partial(_encode_images, source.name, images, positions, lossless_positions))
        run_in_worker.append(images.is_full_size)
    return list(
        chain(
            *map(workers.unwrap_outcome, workers.run_jobs(jobs, "Keeping examples", run_in_worker))
        )
    )


def _find_worst_errors(scores: Scores, is_real: bool) -> list[int]:
    error = scores.logits if is_real else -scores.logits
    worst = np.argsort(-error, kind="stable")[:_ERROR_COUNT]
    is_error = error[worst] >= 0  # nested indexing here would cost mypy a minute
    worst_errors = worst[is_error]
    return scores.positions[worst_errors].tolist()


def _select_positions(source: Source, errors: list[list[int]]) -> tuple[list[int], set[int]]:
    """Return the positions to store, and the subset to store losslessly."""
    last_position = len(source.raw["test"]) - 1
    examples = [step * last_position // (EXAMPLE_COUNT - 1) for step in range(EXAMPLE_COUNT)]
    by_rank = (
        ranked[rank] for rank in range(_ERROR_COUNT) for ranked in errors if rank < len(ranked)
    )
    worst = list(dict.fromkeys(by_rank))
    if source.scorable_images.is_full_size:
        worst = worst[:_MAX_FULL_SIZE_ERRORS]
    return sorted({*examples, *worst}), {*examples[:_LOSSLESS_COUNT], *worst[:_LOSSLESS_COUNT]}


def _encode_images(
    source: str, images: ImageSet, positions: list[int], lossless_positions: set[int]
) -> list[Picture]:
    pictures = []
    for position, pixels in zip(positions, images, strict=True):
        is_lossless = position in lossless_positions and pixels.size <= 3 * _MAX_LOSSLESS_PIXELS
        encoded = (
            rendering.encode_png(pixels, 1) if is_lossless else rendering.encode_thumbnail(pixels)
        )
        pictures.append(Picture(source, position, encoded))
    return pictures
