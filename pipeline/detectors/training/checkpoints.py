"""Training checkpoints in the cache, from which an interrupted run resumes."""

import io
import time
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from gengap.pipeline.common import cache

SAVE_INTERVAL_SECONDS = 2.0


class Stateful(Protocol):
    """A module, an optimiser, a scheduler or a `Snapshot`."""

    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state: dict[str, Any], /) -> Any: ...


class Snapshot:
    """A copy of a state dict, such as the best epoch's weights."""

    def __init__(self) -> None:
        self._state: dict[str, Tensor] = {}

    def state_dict(self) -> dict[str, Tensor]:
        return self._state

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self._state = {name: tensor.clone() for name, tensor in state.items()}


class Checkpoint:
    """Saves and restores the state of `components`. It does nothing if `path` is None."""

    def __init__(self, path: Path | None, *components: Stateful) -> None:
        self._path, self._components, self._last_save_time = path, components, time.monotonic()

    def restore(self) -> dict[str, Any] | None:
        """Load the components and return the saved metadata, or None if there is no checkpoint."""
        if not (arrays := self._path and cache.load_entry(self._path)):
            return None
        states = torch.load(io.BytesIO(arrays["states"].tobytes()), "cpu", weights_only=True)
        for component, state in zip(self._components, states, strict=True):
            component.load_state_dict(state)
        return cache.decode_json(arrays["metadata"])

    def save_if_due(self, **metadata: Any) -> None:
        """Save the components and JSON `metadata`, at most every `SAVE_INTERVAL_SECONDS`."""
        if self._path and time.monotonic() - self._last_save_time >= SAVE_INTERVAL_SECONDS:
            buffer = io.BytesIO()
            torch.save([component.state_dict() for component in self._components], buffer)
            # A cache entry is written atomically, and its checksum detects a damaged file.
            states = np.frombuffer(buffer.getbuffer(), np.uint8)
            arrays = {"states": states, "metadata": cache.encode_json(metadata)}
            cache.save_entry(self._path, arrays)
            self._last_save_time = time.monotonic()
