"""Device handling, with mocked GPUs."""

from contextlib import contextmanager

import torch

from gengap.pipeline.detectors.base import use_seed
from gengap.pipeline.runtime import devices


def test_use_seed_restores_rng_state_of_every_gpu(monkeypatch):
    states = {0: "first", 1: "second"}
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_rng_state", states.get)
    monkeypatch.setattr(
        torch.cuda, "set_rng_state", lambda state, index: states.update({index: state})
    )
    monkeypatch.setattr(
        torch.cuda, "manual_seed_all", lambda seed: states.update({0: seed, 1: seed})
    )
    with use_seed(5):
        assert states == {0: 5, 1: 5}
    assert states == {0: "first", 1: "second"}


def test_bfloat16_support_is_queried_on_selected_gpu(monkeypatch):
    current = [0]

    @contextmanager
    def select(device):
        current.append(device.index)
        yield
        current.pop()

    monkeypatch.setattr(torch.cuda, "device", select)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: current[-1] == 1)
    assert [devices.supports_bfloat16(torch.device("cuda", index)) for index in (0, 1)] == [
        False,
        True,
    ]
