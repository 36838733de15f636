"""Restricting compared models to the images that all of them scored."""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce

import numpy as np

from gengap.pipeline.stats.samples import Sample
from gengap.pipeline.store.samples import SamplesBySource


def select_common_images(
    models: Sequence[SamplesBySource], sources: Iterable[str]
) -> list[dict[str, Sample]]:
    """Return each model's samples of `sources`, restricted to the images that all `models` have.

    A source without such images is omitted.
    """
    restricted: list[dict[str, Sample]] = [{} for _ in models]
    for source in sources:
        if not all(source in model for model in models):
            continue
        source_samples = [model[source] for model in models]
        positions = [sample.positions for sample in source_samples]
        if not all(np.array_equal(positions[0], other) for other in positions[1:]):
            common = reduce(np.intersect1d, positions)
            source_samples = [s[np.isin(s.positions, common)] for s in source_samples]
        if source_samples[0]:
            for model, sample in zip(restricted, source_samples, strict=True):
                model[source] = sample
    return restricted


def select_positions(
    model: SamplesBySource, positions_by_source: Mapping[str, np.ndarray]
) -> dict[str, Sample]:
    """Return the model's samples of only the sources and positions in `positions_by_source`."""
    return {
        source: model[source][np.isin(model[source].positions, positions)]
        for source, positions in positions_by_source.items()
    }
