"""Loads a timm or transformers network as an encoder from an image to one feature vector."""

from typing import Any

import torch
from torch import Tensor, nn

from gengap.pipeline.common.errors import GengapError, format_truncated_list
from gengap.pipeline.detectors.model_repository import ModelRepository

_MIN_PROBE_SIZE = 64


class VisionTower(nn.Module):
    """The image encoder of a transformers model, including CLIP's projection."""

    def __init__(self, model: Any, has_pooler: bool) -> None:
        super().__init__()
        self.model = getattr(model, "vision_model", model)
        self.projection = getattr(model, "visual_projection", nn.Identity())
        self._has_pooler = has_pooler

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = self.model(pixel_values=inputs)
        pooled = getattr(outputs, "pooler_output", None) if self._has_pooler else None
        return self.projection(
            outputs.last_hidden_state[:, 0] if pooled is None else pooled.flatten(1)
        )


def load_encoder(repository: ModelRepository) -> nn.Module:
    """Return the repository's network, frozen and without its classifier."""
    load = _load_timm_encoder if repository.is_timm else _load_transformers_encoder
    with torch.random.fork_rng(devices=[]):
        network = load(repository)
    return network.requires_grad_(False).eval().to(memory_format=torch.channels_last)


def find_fixed_input_size(repository: ModelRepository, network: nn.Module) -> int | None:
    """Return the input side length that the position embeddings require, or None if any works."""
    if repository.is_timm:
        timm_config = repository.config.get("pretrained_cfg", {})
        return timm_config["input_size"][1] if timm_config.get("fixed_input_size") else None
    assert isinstance(network, VisionTower)
    config = network.model.config
    if not isinstance(patch_size := getattr(config, "patch_size", None), int):
        return None
    native_size = getattr(config, "image_size", None)
    probe_size = _MIN_PROBE_SIZE + -_MIN_PROBE_SIZE % patch_size
    probe_size += patch_size if probe_size == native_size else 0
    try:  # no config field says whether a model interpolates its embeddings to another size
        network(next(network.parameters()).new_zeros(1, 3, probe_size, probe_size))
    except ValueError, RuntimeError:
        return native_size
    return None


def _load_timm_encoder(repository: ModelRepository) -> nn.Module:
    network = repository.load_timm_model()
    network.reset_classifier(0)
    return network


def _load_transformers_encoder(repository: ModelRepository) -> nn.Module:
    model, missing_keys = repository.load_transformers_model("MODEL_MAPPING")
    # A classifier's checkpoint has no pooler; transformers fills it with random weights.
    if required_keys := sorted(key for key in missing_keys if not key.startswith("pooler.")):
        raise GengapError(
            f"{repository.name} lacks the weights {format_truncated_list(required_keys)}."
        )
    tower = VisionTower(model, has_pooler=not missing_keys)
    if (input_name := tower.model.main_input_name) != "pixel_values":
        raise GengapError(
            f"{repository.name} does not read images: its input is {input_name}, not pixel_values."
        )
    return tower
