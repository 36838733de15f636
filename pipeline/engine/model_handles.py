"""A picklable reference to a model, which each process loads at most once in a run."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from gengap.pipeline.common import cache
from gengap.pipeline.common.errors import GengapError
from gengap.pipeline.engine.model_specs import ModelSpec
from gengap.pipeline.engine.models import Model
from gengap.pipeline.images.matching_transform import MatchingTransform
from gengap.pipeline.runtime import devices, workers
from gengap.pipeline.store.records import ModelName


@dataclass(frozen=True)
class ModelHandle:
    name: ModelName
    spec: ModelSpec
    weights_path: Path | None  # a cache entry; None for a pretrained model
    transform: MatchingTransform
    device: str
    token: str = field(default_factory=lambda: uuid.uuid4().hex)  # key in workers.run_cache

    @property
    def model(self) -> Model:
        model: Model | None = workers.run_cache.get(self.token)
        if model is None:
            entry = cache.load_entry(self.weights_path) if self.weights_path else {}
            if entry is None:
                raise GengapError(
                    "The weights were deleted from the cache during the run. Run it again."
                )
            weights = entry["weights"].tobytes() if entry else None
            device = devices.select_device(self.device)
            model = Model(self.name, self.spec, weights, device, self.transform)
            workers.run_cache[self.token] = model
        return model


def cache_weights(weights: bytes | None) -> Path | None:
    """Write `weights` to the cache, where every worker can read them, and return the path."""
    if weights is None:
        return None
    key = cache.compute_digest(weights)
    cache.get_or_compute("weights", key, lambda: {"weights": np.frombuffer(weights, np.uint8)})
    return cache.get_entry_path("weights", key)


@contextmanager
def release_models_on_exit() -> Iterator[None]:
    """Free this process's models when the block ends."""
    try:
        yield
    finally:
        workers.run_cache.clear()


def run_with_thread_limit[Result](job: Callable[[], Result], is_light: bool, device: str) -> Result:
    """Call `job`, on one thread if `is_light`, in a worker or not: threads change rounding."""
    if devices.select_device(device).type == "cpu" and (
        is_light or workers.get_thread_count() == 1
    ):
        with devices.limit_to_one_thread():
            return job()
    return job()


def can_use_workers(device: str) -> bool:
    """Return whether jobs for `device` can run in workers."""
    return bool(workers.active_cluster.get()) or (
        workers.get_worker_count() > 1 and devices.can_fork_for_device(device)
    )
