"""Selection of the torch device, its precision, and the thread count of numerical libraries."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache

import torch
from threadpoolctl import ThreadpoolController

from gengap.pipeline.common.errors import GengapError, UnknownNameError
from gengap.pipeline.runtime import workers

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def select_device(name: str = "auto") -> torch.device:
    """Return the device called `name`. "auto" selects the first available of cuda, mps, cpu."""
    availability_checks: dict[str, Callable[[], bool]] = {
        "cuda": torch.cuda.is_available,
        "mps": torch.backends.mps.is_available,
    }
    if name == "auto":
        name = next(
            (
                device_type
                for device_type, is_available in availability_checks.items()
                if is_available()
            ),
            "cpu",
        )
    device_type, _, index = name.partition(":")
    if device_type not in ("cpu", *availability_checks) or not (index == "" or index.isdigit()):
        raise UnknownNameError("device", name, ["auto", "cpu", *availability_checks])
    if device_type in availability_checks and not availability_checks[device_type]():
        raise GengapError(f"torch finds no {device_type} device here. Use --device cpu.")
    if device_type == "cuda":
        if int(index or 0) >= torch.cuda.device_count():
            raise GengapError(f"There is no {name}: torch finds {torch.cuda.device_count()} GPUs.")
        # TF32 has a 10-bit mantissa, so an image's score would depend on its batch.
        torch.backends.cudnn.allow_tf32 = False
    return torch.device(name)


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return f"cuda ({torch.cuda.get_device_name(device)})"
    return f"cpu ({torch.get_num_threads()} threads)" if device.type == "cpu" else device.type


def is_accelerator(name: str) -> bool:
    return select_device(name).type != "cpu"


def supports_bfloat16(device: torch.device) -> bool:
    """Return whether `device` has bfloat16 instructions. Emulation is slower than float32."""
    if device.type == "cuda":
        with torch.cuda.device(device):  # is_bf16_supported queries the current GPU
            return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def can_fork_for_device(name: str) -> bool:
    """Return whether jobs can run in forked workers. GPU drivers do not support fork."""
    return (
        workers.can_fork() and select_device(name).type == "cpu" and not torch.cuda.device_count()
    )


@lru_cache(maxsize=1)
def _find_thread_pools(module_count: int) -> ThreadpoolController:
    """Scan the loaded libraries. The scan is slow, so it is repeated only after an import."""
    return ThreadpoolController()


@contextmanager
def limit_to_one_thread() -> Iterator[None]:
    """Limit every numerical library to one thread, including those imported inside the block."""
    thread_count, controller = torch.get_num_threads(), _find_thread_pools(len(sys.modules))
    saved_environment = {name: os.environ.get(name) for name in _THREAD_VARIABLES}
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, "1"))  # read when a library is loaded
    try:
        with controller.limit(limits=1):
            torch.set_num_threads(1)
            yield
    finally:
        for name, value in saved_environment.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
        torch.set_num_threads(thread_count)
        preloaded_paths = {library["filepath"] for library in controller.info()}
        for library in _find_thread_pools(len(sys.modules)).lib_controllers:
            if library.filepath not in preloaded_paths:
                library.set_num_threads(thread_count)  # it was loaded with the limit of 1
