"""The inner loop: decode a shard once, apply each condition once, and score it with every model."""

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from gengap.pipeline.common import cache
from gengap.pipeline.common.errors import GengapError
from gengap.pipeline.engine import model_handles
from gengap.pipeline.engine.model_handles import ModelHandle
from gengap.pipeline.engine.models import Model, read_clock
from gengap.pipeline.images import conditions, per_image_cache, spectra
from gengap.pipeline.images.conditions import CLEAN, MATCHED
from gengap.pipeline.images.decode import DECODINGS, DISPLAY, Decoding
from gengap.pipeline.images.image_set import ImageSet, MemoizedReader
from gengap.pipeline.images.matching_transform import MatchingTransform
from gengap.pipeline.images.spectra import SpectrumSums
from gengap.pipeline.runtime import workers
from gengap.pipeline.store.records import ModelName

UNUSED, TEST, VALID = range(3)  # the role of an image for one model
SPECTRUM_SIZE = 64
# Shards may be evaluated in several threads, but a model need not be thread-safe.
_model_lock = threading.Lock()
_loading_lock = threading.Lock()  # so that two threads do not load the same model


@dataclass(frozen=True)
class Shard:
    """A part of one source's images, and what to compute for them."""

    images: ImageSet
    roles: list[tuple[ModelHandle, np.ndarray]]  # each model, with the role of each image
    conditions: list[str]
    source_transform: MatchingTransform
    # If False, no model was trained with a transform, and `matched` uses `source_transform`.
    models_have_transforms: bool
    in_spectra: np.ndarray  # a mask of the images that contribute to the mean spectrum
    spectrum_size: int
    device: str
    prefetch: bool = False  # decode before taking the model lock, while another thread scores

    def get_transform(self, model: ModelHandle, condition: str) -> MatchingTransform:
        if condition == CLEAN:
            return MatchingTransform()
        if condition == MATCHED and not self.models_have_transforms:
            return self.source_transform
        return model.transform


@dataclass
class ShardResult:
    """Scores by (model, condition): a `compute_logits` row for each image in `get_scored_mask`."""

    scores: dict[tuple[ModelName, str], np.ndarray] = field(default_factory=dict)
    class_scores: dict[tuple[ModelName, str], np.ndarray] = field(default_factory=dict)
    spectra: dict[str, SpectrumSums] = field(default_factory=dict)
    failures: dict[ModelName, GengapError] = field(default_factory=dict)


def get_scored_mask(roles: np.ndarray, condition: str) -> np.ndarray:
    """Validation images only set thresholds, so they are scored as `clean` and `matched` only."""
    return roles != UNUSED if condition in (CLEAN, MATCHED) else roles == TEST


def evaluate_shard(shard: Shard) -> ShardResult:
    shares_features = any(model.spec.shares_features for model, _ in shard.roles)
    is_light = not (shard.images.is_full_size or shares_features)
    job = partial(_evaluate_conditions, shard)
    return model_handles.run_with_thread_limit(job, is_light, shard.device)


def score_ahead(models: list[ModelHandle], condition_names: list[str], images: ImageSet) -> None:
    """Cache the scores and spectra of `images` while their pixels are in memory from loading."""
    shard = Shard(
        images,
        [(model, np.full(len(images), TEST)) for model in models],
        condition_names,
        source_transform=MatchingTransform(),
        models_have_transforms=False,
        in_spectra=np.ones(len(images), bool),
        spectrum_size=SPECTRUM_SIZE,
        device=models[0].device,
    )
    evaluate_shard(shard)


def compute_logits(model: Model, images: ImageSet, *, prefetch: bool = False) -> np.ndarray:
    """Return a row for each image, with its `logit` and the `seconds` that inference took."""
    return _get_or_compute_scores(
        model, "logits", images, lambda missing: model.detector.score_images(missing), prefetch
    )


def _compute_class_logits(model: Model, images: ImageSet, *, prefetch: bool) -> np.ndarray:
    return _get_or_compute_scores(
        model, "classes", images, lambda missing: model.detector.classify_images(missing), prefetch
    )


def _evaluate_conditions(shard: Shard) -> ShardResult:
    # One block of rows for each decoding. `memoize` merges the rows with equal pixels, so a file is
    # decoded once, and transformed again only for a model whose decoding gives different pixels.
    result, decoded = ShardResult(), shard.images.memoize()
    raw = ImageSet.concatenate(map(decoded.with_decoding, DECODINGS)).memoize()
    for condition in shard.conditions:
        is_unaltered = condition in (CLEAN, MATCHED)
        altered = raw if is_unaltered else conditions.apply_to_set(raw, condition).memoize()
        spectrum_transform = shard.source_transform if condition == MATCHED else MatchingTransform()
        transforms = {spectrum_transform}
        transforms.update(shard.get_transform(model, condition) for model, _ in shard.roles)
        transformed = {transform: transform.apply(altered).memoize() for transform in transforms}
        if shard.in_spectra.any():
            images = _select_rows(transformed[spectrum_transform], DISPLAY, shard.in_spectra)
            result.spectra[condition] = _sum_spectra(images, shard.spectrum_size)
        for model, roles in shard.roles:
            blocks = transformed[shard.get_transform(model, condition)]
            mask = get_scored_mask(roles, condition)
            if mask.any() and model.name not in result.failures:
                job = partial(_add_scores, result, model, condition, blocks, mask, shard.prefetch)
                if error := workers.capture_error(job):
                    result.failures[model.name] = error
    return result


def _select_rows(blocks: ImageSet, decoding: Decoding, mask: np.ndarray) -> ImageSet:
    """Return the rows in `mask` of the block that has `decoding`."""
    return blocks[DECODINGS.index(decoding) * len(mask) + np.flatnonzero(mask)]


def _add_scores(
    result: ShardResult,
    handle: ModelHandle,
    condition: str,
    blocks: ImageSet,
    mask: np.ndarray,
    prefetch: bool,
) -> None:
    with _loading_lock:
        model, decoding = handle.model, handle.model.decoding
    images, key = _select_rows(blocks, decoding, mask), (handle.name, condition)
    if handle.spec.has_fake_class:
        result.scores[key] = compute_logits(model, images, prefetch=prefetch)
    if handle.spec.is_multiclass:
        result.class_scores[key] = _compute_class_logits(model, images, prefetch=prefetch)


def _get_or_compute_scores(
    model: Model,
    output_name: str,
    images: ImageSet,
    score: Callable[[ImageSet], np.ndarray],
    prefetch: bool,
) -> np.ndarray:
    def score_and_time(missing: ImageSet) -> np.ndarray:
        readers = [r for r in set(missing.rows["origin"]) if isinstance(r, MemoizedReader)]

        def read_inference_clock() -> float:
            return read_clock(model.detector) - sum(reader.decode_seconds for reader in readers)

        if prefetch and readers:
            deque(missing.iter_decoded(), maxlen=0)  # the readers keep the pixels
        with _model_lock:
            start_time, logits = read_inference_clock(), score(missing)
            seconds = read_inference_clock() - start_time
        rows = np.empty(len(logits), [("logit", "f4", logits.shape[1:]), ("seconds", "f4")])
        rows["logit"], rows["seconds"] = logits, seconds / len(logits)
        return rows

    # A user's code can depend on anything, so its cached scores are verified on a sample.
    rows_match = _logits_match if model.spec.runs_user_code else None
    key = [model.cache_key, output_name]
    return per_image_cache.get_or_compute_rows(
        "scores", key, images, score_and_time, rows_match, model.spec.run_id
    )


def _logits_match(cached: np.ndarray, recomputed: np.ndarray) -> bool:
    """Compare up to the rounding differences that another batch size causes."""
    return np.allclose(cached["logit"], recomputed["logit"], rtol=1e-4, atol=1e-6)


def _sum_spectra(images: ImageSet, size: int) -> SpectrumSums:
    key = [size, cache.hash_module_source(spectra.__name__, "torch")]
    measure = partial(spectra.measure_spectra, size=size)
    rows = per_image_cache.get_or_compute_rows("spectra", key, images, measure)
    return SpectrumSums.from_spectra(rows)
