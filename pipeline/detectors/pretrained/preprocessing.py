"""Preprocessing for pretrained networks: an image of any size to a normalised input."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, Literal, Self

import numpy as np
import torch.nn.functional as F
from PIL import Image
from pydantic import Field, ValidationInfo, field_validator, model_validator
from torch import Tensor

from gengap.pipeline.common.errors import GengapError, format_unknown_name
from gengap.pipeline.common.validation import ImageSize, Settings
from gengap.pipeline.detectors.base import (
    CLIP_MEAN,
    CLIP_STD,
    IMAGENET_MEAN,
    IMAGENET_STD,
    describe_framing,
)
from gengap.pipeline.images.cropping import Framing, fit_crop_size, to_float, to_tensor
from gengap.pipeline.images.decode import MAX_PIXELS, STORED, Decoding, UnreadableImageError

FramingMode = Literal["crop", "resize", "centre", "whole"]
Interpolation = Literal["bilinear", "bicubic"]
Resizer = Literal["torch", "pillow"]
ChannelValues = Annotated[
    list[Annotated[float, Field(allow_inf_nan=False)]], Field(min_length=3, max_length=3)
]
TensorTransform = Callable[[Tensor], Tensor]

DEFAULT_SIZE = 224
RGB_ORDER = (0, 1, 2)
_NAMED_VALUES = {
    "mean": {"imagenet": IMAGENET_MEAN, "clip": CLIP_MEAN},
    "std": {"imagenet": IMAGENET_STD, "clip": CLIP_STD},
}


def declare_omitted_if_none() -> Any:
    """Return a field with the default None that stored options, and so digests, then omit."""
    return Field(None, exclude_if=lambda value: value is None)


class PreprocessingOptions(Settings):
    """Overrides of a model's own preprocessing. None keeps the model's value."""

    size: ImageSize | None = None
    framing: FramingMode | None = None
    short_side: ImageSize | None = None  # the short side after resizing, before the centre crop
    interpolation: Interpolation | None = None
    resizer: Resizer | None = None
    mean: ChannelValues | None = None
    std: ChannelValues | None = None
    decoding: Decoding | None = declare_omitted_if_none()

    @field_validator("framing", mode="before")
    @classmethod
    def _normalize_spelling(cls, value: Any) -> Any:
        return "centre" if value == "center" else value

    @field_validator("mean", "std", mode="before")
    @classmethod
    def _expand_to_channels(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, str):
            named_values = _NAMED_VALUES[str(info.field_name)]
            if value not in named_values:
                raise ValueError(format_unknown_name("name", value, named_values))
            return list(named_values[value])
        if isinstance(value, int | float):
            return [value] * 3
        return list(value) if isinstance(value, tuple) else value

    @model_validator(mode="after")
    def _validate_std(self) -> Self:
        if self.std and min(self.std) <= 0:
            raise ValueError(f"std must be above 0, got {min(self.std):g}.")
        return self

    def apply_to(self, default: Preprocessing) -> Preprocessing:
        """Return the model's `default` preprocessing with these overrides."""
        mode = self.framing or default.mode
        if self.short_side and mode != "centre":
            raise GengapError(f'short_side requires framing = "centre", got "{mode}".')
        if self.size and mode == "whole" and self.framing is None:
            raise GengapError("This model reads the whole image, so size also requires framing.")
        size, short_side = self.size or default.size, self.short_side
        if default.short_side and not (short_side or self.framing):
            short_side = default.short_side * size // default.size
        if short_side and short_side < size:
            raise GengapError(f"short_side must be at least size = {size}, got {short_side}.")
        return replace(
            default,
            mode=mode,
            size=size,
            short_side=short_side,
            interpolation=self.interpolation or default.interpolation,
            resizer=self.resizer or default.resizer,
            mean=self.mean or default.mean,
            std=self.std or default.std,
            decoding=self.decoding or default.decoding,
        )


@dataclass(frozen=True)
class Preprocessing:
    """Resizing and cropping work on uint8, so that only the network's input is ever float."""

    mode: FramingMode = "crop"
    size: int = DEFAULT_SIZE
    short_side: int | None = None
    interpolation: Interpolation = "bilinear"
    resizer: Resizer | Literal["float"] = "torch"  # only stored models have "float"
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    decoding: Decoding = STORED
    channel_order: tuple[int, ...] = RGB_ORDER  # applied before `mean` and `std`
    shrinks_crops: bool = False  # with "crop": an image under `size` gets smaller crops, unpadded

    def extract_crops(self, pixels: Tensor) -> Tensor:
        if self.mode == "crop":
            crops = Framing("crop", self._get_crop_size(*pixels.shape[2:])).extract_crops(pixels)
        elif self.mode == "resize":
            crops = self._resize(pixels, (self.size, self.size))[:, None]
        elif self.mode == "centre":
            crops = self._resize_and_crop_centre(pixels)[:, None]
        else:
            crops = pixels[:, None]
        if self.channel_order != RGB_ORDER:
            crops = crops[:, :, list(self.channel_order)]
        return normalize(to_float(crops), self.mean, self.std)

    def needs_padding(self, height: int, width: int) -> bool:
        is_native_scale = self.mode in ("crop", "centre") and not self.short_side
        return is_native_scale and min(height, width) < self._get_crop_size(height, width)

    def __str__(self) -> str:
        method = f"({self.interpolation}, {self.resizer})"
        if self.mode == "crop":
            geometry = describe_framing(Framing("crop", self.size))
            geometry += ", or smaller crops of a smaller image" if self.shrinks_crops else ""
        elif self.mode == "resize":
            geometry = f"{describe_framing(Framing('resize', self.size))} {method}"
        elif self.mode == "centre":
            geometry = f"the central {self.size} x {self.size} pixels"
            if self.short_side:
                geometry = f"the short side resized to {self.short_side} {method}, then {geometry}"
        else:
            geometry = "the whole image at its own size"
        return f"{geometry}; {describe_normalization(self.mean, self.std, self.channel_order)}"

    def _get_crop_size(self, height: int, width: int) -> int:
        return fit_crop_size(min(height, width), self.size) if self.shrinks_crops else self.size

    def _resize_and_crop_centre(self, pixels: Tensor) -> Tensor:
        """Crop with torchvision, whose rounding and black padding the models' authors use."""
        from torchvision.transforms.functional import center_crop

        if self.short_side:
            height, width = pixels.shape[2:]
            validate_upscaled_size(height, width, self.short_side)
            divisor = min(height, width)
            size = self.short_side * height // divisor, self.short_side * width // divisor
            pixels = self._resize(pixels, size)
        return center_crop(pixels, [self.size, self.size])

    def _resize(self, pixels: Tensor, size: tuple[int, int]) -> Tensor:
        if pixels.shape[2:] == size:
            return pixels
        interpolate = partial(F.interpolate, size=size, mode=self.interpolation, antialias=True)
        if self.resizer == "float":
            return interpolate(to_float(pixels))
        resize_uint8: TensorTransform = interpolate
        if self.resizer == "pillow":
            resize_uint8 = partial(_resize_with_pillow, size=size, interpolation=self.interpolation)
        return apply_straight_through(resize_uint8, interpolate, pixels)


@dataclass(frozen=True)
class LibraryPreprocessing:
    """The transform of a library, which returns the network's input."""

    size: int
    transform_uint8: TensorTransform
    transform_float: TensorTransform  # the same for floats from 0 to 1; differentiable
    description: str
    decoding: Decoding = STORED

    def extract_crops(self, pixels: Tensor) -> Tensor:
        validate_upscaled_size(pixels.shape[2], pixels.shape[3], self.size)
        return apply_straight_through(self.transform_uint8, self.transform_float, pixels)[:, None]

    def needs_padding(self, height: int, width: int) -> bool:
        return False

    def __str__(self) -> str:
        return self.description


def apply_straight_through(
    transform_uint8: TensorTransform, transform_float: TensorTransform, pixels: Tensor
) -> Tensor:
    """Return the values of `transform_uint8` with the gradient of `transform_float`."""
    values = transform_uint8(to_uint8_tensor(pixels.detach()).cpu()).to(pixels.device)
    if not pixels.requires_grad:
        return values
    surrogate = transform_float(pixels)
    return to_float(values) + (surrogate - surrogate.detach())


def to_uint8_tensor(pixels: Tensor) -> Tensor:
    return (pixels * 255).round().clamp(0, 255).byte() if pixels.is_floating_point() else pixels


def to_pil_images(pixels: Tensor) -> list[Image.Image]:
    return list(map(Image.fromarray, to_uint8_tensor(pixels).permute(0, 2, 3, 1).cpu().numpy()))


def normalize(crops: Tensor, mean: Sequence[float] | None, std: Sequence[float] | None) -> Tensor:
    if mean:
        crops = crops - crops.new_tensor(mean).view(3, 1, 1)
    return crops / crops.new_tensor(std).view(3, 1, 1) if std else crops


def describe_normalization(
    mean: Sequence[float] | None,
    std: Sequence[float] | None,
    channel_order: tuple[int, ...] = RGB_ORDER,
) -> str:
    def format_values(values: Sequence[float]) -> str:
        texts = [f"{value:.3g}" for value in values]
        return ", ".join(texts if len(set(texts)) > 1 else texts[:1])

    mean_text, std_text = format_values(mean or [0]), format_values(std or [1])
    description = f"mean {mean_text} and deviation {std_text}"
    if (mean_text, std_text) == ("0", "1"):
        description = "values from 0 to 1"
    if channel_order == RGB_ORDER:
        return description
    return f"{''.join('RGB'[channel] for channel in channel_order)} order, {description}"


def validate_upscaled_size(height: int, width: int, short_side: int) -> None:
    """Refuse an image that would exceed MAX_PIXELS once its short side is `short_side`."""
    if short_side**2 * max(height, width) / min(height, width) > MAX_PIXELS:
        raise UnreadableImageError(f"{width} x {height} is too narrow to enlarge for this model")


def _resize_with_pillow(pixels: Tensor, size: tuple[int, int], interpolation: str) -> Tensor:
    resample = Image.Resampling[interpolation.upper()]
    resized = [np.asarray(image.resize(size[::-1], resample)) for image in to_pil_images(pixels)]
    return to_tensor(np.stack(resized))
