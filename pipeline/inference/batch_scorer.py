"""Scoring a stream of images in batches, one output row per image."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import batched
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gengap.pipeline.common import console
from gengap.pipeline.common.errors import pluralize
from gengap.pipeline.images.decode import UnreadableImageError
from gengap.pipeline.inference.predictor import Predictor
from gengap.pipeline.readers import streams
from gengap.pipeline.readers.streams import ImageInputs, ReadResult
from gengap.pipeline.stats.probabilities import to_probability

OUTSIDE_DOMAIN_ERROR = "outside this model's domain"
_BINARY_COLUMN_TYPES = {
    "path": "str",
    "logit": "float32",
    "probability": "float64",
    "flagged": "boolean",
    "error": "str",
}
_MULTICLASS_COLUMN_TYPES = _BINARY_COLUMN_TYPES | {"class": "str", "confidence": "float64"}
_BATCH_PIXELS = 1 << 20  # of preprocessed inputs
_MAX_LISTED_PATHS = 3


class ScoreRow(NamedTuple):
    """An unreadable image has only an error; one outside the domain, a logit and an error."""

    path: str
    logit: np.float32 | None = None
    probability: float | None = None
    flagged: bool | None = None
    error: str = ""
    class_name: str = ""
    confidence: float | None = None


class _InputBatch(NamedTuple):
    indices: tuple[int, ...]  # into the window
    inputs: Tensor


@dataclass
class BatchScorer:
    """Scores images at one threshold, and counts those that need a warning."""

    predictor: Predictor
    threshold: float  # a logit
    image_count: int = 0
    unreadable_count: int = 0
    outside_domain_count: int = 0
    padded_count: int = 0
    first_padded_paths: list[str] = field(default_factory=list)

    @property
    def column_types(self) -> Mapping[str, str]:
        is_multiclass = self.predictor.scorer.is_multiclass
        return _MULTICLASS_COLUMN_TYPES if is_multiclass else _BINARY_COLUMN_TYPES

    def iter_rows(self, images: ImageInputs) -> Iterator[list[tuple]]:
        """Yield the rows of `images` in input order, one window at a time."""
        for window in streams.read_windows(streams.iter_images(images), self.predictor.preprocess):
            yield [row[: len(self.column_types)] for row in self.score_window(window)]

    def score_window(self, window: list[ReadResult[np.ndarray]]) -> list[ScoreRow]:
        """Score images of any sizes. Those whose inputs have equal shapes share a forward pass."""
        rows = [ScoreRow(read.name, error=read.error) for read in window]
        pending: list[_InputBatch] = []
        for batch in self._iter_input_batches(window, rows):
            pending.append(batch)
            if sum(inputs.numel() for _, inputs in pending) >= 3 * _BATCH_PIXELS:
                self._fill_rows(pending, rows)
                pending = []
        self._fill_rows(pending, rows)
        self.image_count += len(rows)
        errors = [row.error for row in rows if row.error]
        self.outside_domain_count += errors.count(OUTSIDE_DOMAIN_ERROR)
        self.unreadable_count += len(errors) - errors.count(OUTSIDE_DOMAIN_ERROR)
        return rows

    def print_warnings(self) -> None:
        if self.padded_count:
            unlisted_count = self.padded_count - len(self.first_padded_paths)
            console.print_message(
                f"Padded {pluralize(self.padded_count, 'image')} up to "
                f"{self.predictor.scorer.framing.size} pixels: {', '.join(self.first_padded_paths)}"
                + (f" and {unlisted_count:,} more." if unlisted_count else ".")
            )
        if self.outside_domain_count:
            console.print_message(
                f"Outside this model's domain: {self.outside_domain_count:,} of "
                f"{pluralize(self.image_count, 'image')}. Their content is unlike the training "
                f"images of {self.predictor.name}, so they get no verdict.",
                "yellow",
            )

    def _iter_input_batches(
        self, window: list[ReadResult[np.ndarray]], rows: list[ScoreRow]
    ) -> Iterator[_InputBatch]:
        """Preprocess the readable images. One that the model rejects gets its error in `rows`."""
        scorer = self.predictor.scorer
        images = {index: read.image for index, read in enumerate(window) if read.image is not None}
        shapes = {index: pixels.shape for index, pixels in images.items()}
        # Small images take many times their memory once they are enlarged to the input size.
        max_batch_size = max(1, _BATCH_PIXELS // scorer.framing.size**2)
        for same_shape in streams.batch_by_shape(shapes):
            if scorer.needs_padding(*shapes[same_shape[0]][:2]):
                self.padded_count += len(same_shape)
                paths = [*self.first_padded_paths, *(rows[index].path for index in same_shape)]
                self.first_padded_paths = paths[:_MAX_LISTED_PATHS]
            for indices in batched(same_shape, max_batch_size, strict=False):
                try:
                    inputs = scorer.preprocess_batch(np.stack([images[index] for index in indices]))
                except UnreadableImageError as error:
                    _set_error(rows, indices, error)
                else:
                    yield _InputBatch(indices, inputs)

    def _fill_rows(self, batches: list[_InputBatch], rows: list[ScoreRow]) -> None:
        by_shape = defaultdict(list)
        for batch in batches:
            by_shape[batch.inputs.shape[1:], batch.inputs.dtype].append(batch)
        for group in by_shape.values():
            indices = tuple(index for batch in group for index in batch.indices)
            inputs = torch.cat([b.inputs for b in group]) if len(group) > 1 else group[0].inputs
            try:
                scored_rows = self._predict_rows([rows[index].path for index in indices], inputs)
            except UnreadableImageError as error:  # the model accepts no image of this shape
                _set_error(rows, indices, error)
                continue
            for index, row in zip(indices, scored_rows, strict=True):
                rows[index] = row

    def _predict_rows(self, paths: list[str], inputs: Tensor) -> list[ScoreRow]:
        scorer = self.predictor.scorer
        output = scorer.predict(inputs)
        if (logits := output.logits) is None:
            rows = list(map(ScoreRow, paths))
        else:
            probabilities = to_probability(logits).tolist()
            flags = (logits.astype(float) >= self.threshold).tolist()
            rows = list(map(ScoreRow, paths, logits, probabilities, flags, strict=True))
        if output.class_logits is not None:
            confidences, class_indices = torch.from_numpy(output.class_logits).softmax(1).max(1)
            rows = [
                row._replace(class_name=scorer.classes[class_index], confidence=confidence)
                for row, class_index, confidence in zip(
                    rows, class_indices.tolist(), confidences.tolist(), strict=True
                )
            ]
        for index in self.predictor.find_outside_domain(output):
            rows[index] = ScoreRow(paths[index], rows[index].logit, error=OUTSIDE_DOMAIN_ERROR)
        return rows


def _set_error(rows: list[ScoreRow], indices: tuple[int, ...], error: Exception) -> None:
    for index in indices:
        rows[index] = ScoreRow(rows[index].path, error=str(error))
