"""Base classes: every model is a `Scorer`, and one that gengap trains is a `Detector`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from gengap.pipeline.common.errors import GengapError, format_truncated_list
from gengap.pipeline.common.labels import FAKE, REAL
from gengap.pipeline.common.validation import ImageSize, Settings
from gengap.pipeline.images.cropping import Framing, to_tensor
from gengap.pipeline.images.decode import DISPLAY, Decoding
from gengap.pipeline.images.image_set import ImageSet

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CLIP_MEAN, CLIP_STD = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
_CPU_BATCH_PIXELS, _GPU_BATCH_PIXELS = 1 << 17, 1 << 21


class DetectorOptions(Settings):
    """Options of every detector. The field names are stored and hashed into model digests."""

    size: ImageSize | None = None  # None: derived from the training images
    framing: Literal["crop", "resize"] = "crop"
    match: bool = True  # whether the study's matching transform applies to this detector


@dataclass(frozen=True)
class LabelledImages:
    """One split of the training sources, with a label for each source."""

    sources: list[ImageSet]
    source_is_fake: list[bool]

    @cached_property
    def images(self) -> ImageSet:
        return ImageSet.concatenate(self.sources)

    @cached_property
    def is_fake(self) -> np.ndarray:
        return np.array(self.source_is_fake)[self.source_indices]

    @cached_property
    def source_indices(self) -> np.ndarray:
        """The index into `sources` of each image."""
        return np.repeat(range(len(self.sources)), [len(images) for images in self.sources])

    @property
    def real_images(self) -> ImageSet:
        return self.images[~self.is_fake]

    def __len__(self) -> int:
        return len(self.is_fake)


@dataclass(frozen=True)
class TrainingData:
    """The input of `Detector.fit`. It never contains test images."""

    train: LabelledImages
    valid: LabelledImages
    seed: int
    progress_label: str
    checkpoint_path: Path | None = None  # from which an interrupted training resumes


@dataclass
class TrainingHistory:
    """The output of `Detector.fit`."""

    epochs: list[dict[str, Any]] = field(default_factory=list)  # a row for each epoch and split
    best_epoch: int | None = None  # the epoch whose weights were kept
    temperature: float | None = None  # the divisor of the logits, if they were calibrated
    earlier_seconds: float = 0.0  # training time before resuming from a checkpoint
    # The caller prints these, because `fit` may run in a silent worker and its result is cached.
    warnings: list[str] = field(default_factory=list)


class Cropper(Protocol):
    """Converts whole images to the inputs of a network."""

    @property
    def size(self) -> int:
        """The side length of an input, or a typical one if it varies."""

    def extract_crops(self, pixels: Tensor) -> Tensor:
        """Convert N x 3 x H x W pixels to N x crops x 3 x h x w inputs, differentiably."""

    def needs_padding(self, height: int, width: int) -> bool: ...


class ScorerOutput(NamedTuple):
    """The results of one forward pass on N images."""

    logits: np.ndarray | None  # None for a model without a class of fakes
    class_logits: np.ndarray | None = None  # N x classes, for a multiclass model
    content_features: np.ndarray | None = None  # N x features, from a frozen pretrained backbone


class Scorer(nn.Module):
    """Maps each whole image to one logit. Larger means fake."""

    libraries: ClassVar[tuple[str, ...]] = ()  # whose versions are part of the cache key
    shares_features: ClassVar[bool] = False  # whether it uses the per-image feature cache
    is_multiclass: ClassVar[bool] = False  # whether it has a class for each training source
    has_gradient: bool = True
    decoding: Decoding = DISPLAY  # how a file is decoded to this model's input pixels
    max_gradient_pixels: int = 25_000_000  # per image; a gradient needs about 100 bytes per pixel

    def __init__(self, framing: Cropper) -> None:
        super().__init__()
        self.framing = framing
        self.classes: list[str] = [REAL, FAKE]
        self._device_marker: Tensor  # gives a scorer without parameters a device
        self.register_buffer("_device_marker", torch.empty(0), persistent=False)

    @property
    def preprocessing(self) -> str:
        """A phrase that describes how an image is converted to the model's input."""
        raise NotImplementedError

    @property
    def saved_seconds(self) -> float:
        """The compute time of features read from the cache. Stored timings must include it."""
        return 0.0

    @property
    def has_fake_class(self) -> bool:
        """False for a multiclass model with only real classes, which has only class logits."""
        return True

    @property
    def device(self) -> torch.device:
        return self._device_marker.device

    def needs_padding(self, height: int, width: int) -> bool:
        return self.framing.needs_padding(height, width)

    def score_crops(self, crops: Tensor) -> Tensor:
        """Return N logits for N crops from `framing`."""
        raise NotImplementedError

    def forward(self, pixels: Tensor) -> Tensor:
        """Return each image's mean crop logit. `pixels` is N x 3 x H x W, uint8 or in [0, 1]."""
        crops = self.framing.extract_crops(pixels)
        return self.score_crops(crops.flatten(0, 1)).reshape(len(pixels), -1).mean(1)

    def compute_class_logits(self, pixels: Tensor) -> Tensor:
        """Return N x classes logits. For a binary model, fake minus real equals `forward`."""
        return _to_binary_class_logits(self(pixels))

    def classify_crops(self, crops: Tensor) -> Tensor:
        """Return N x classes logits for N crops from `framing`."""
        return _to_binary_class_logits(self.score_crops(crops))

    def score_images(
        self, images: ImageSet, advance: Callable[[int], None] | None = None
    ) -> np.ndarray:
        """Return a logit for each image. `advance` is called with the size of each batch."""
        return self._map_batches(images, self.score_batch, advance)

    def classify_images(self, images: ImageSet) -> np.ndarray:
        return self._map_batches(images, self.classify_batch)

    def score_batch(self, batch: np.ndarray) -> np.ndarray:
        """Return N logits for N x H x W x 3 pixels."""
        return self._run_inference(self, batch)

    def classify_batch(self, batch: np.ndarray) -> np.ndarray:
        """Return N x classes logits for N x H x W x 3 pixels."""
        return self._run_inference(self.compute_class_logits, batch)

    def preprocess_batch(self, batch: np.ndarray) -> Tensor:
        """Convert N x H x W x 3 pixels to N inputs of `predict`.

        A model that resizes its input does so here, so that images of any sizes can share a batch.
        """
        return to_tensor(batch)

    def predict(self, inputs: Tensor) -> ScorerOutput:
        """Run one forward pass on the concatenated results of `preprocess_batch`."""
        if self.training:
            self.eval()
        with torch.no_grad():
            return self._compute_output(inputs.to(self.device))

    def _compute_output(self, inputs: Tensor) -> ScorerOutput:
        return ScorerOutput(to_finite_array(self(inputs)))

    def _run_inference(self, function: Callable[[Tensor], Tensor], batch: np.ndarray) -> np.ndarray:
        if self.training:
            self.eval()
        with torch.no_grad():
            return to_finite_array(function(to_tensor(batch).to(self.device)))

    def _map_batches(
        self,
        images: ImageSet,
        function: Callable[[np.ndarray], np.ndarray],
        advance: Callable[[int], None] | None = None,
    ) -> np.ndarray:
        outputs = []
        batch_pixels = _CPU_BATCH_PIXELS if self.device.type == "cpu" else _GPU_BATCH_PIXELS
        for batch in images.iter_batches(batch_pixels):
            outputs.append(function(batch))
            if advance:
                advance(len(batch))
        return np.concatenate(outputs) if outputs else np.empty(0, np.float32)


class Detector(Scorer):
    """A scorer that gengap trains. Its inputs are square crops of one size."""

    options_type: ClassVar[type[DetectorOptions]] = DetectorOptions
    max_default_size: ClassVar[int]  # the largest crop side if `options.size` is unset
    framing: Framing

    def __init__(self, options: DetectorOptions) -> None:
        assert options.size is not None
        super().__init__(Framing(options.framing, options.size))
        self.downloaded_weight_prefixes: tuple[str, ...] = ()  # these weights are not stored

    @classmethod
    def pin_options(cls, options: DetectorOptions) -> dict[str, Any]:
        """Return options to fix before any model is built, such as a backbone's revision."""
        return {}

    @classmethod
    def derive_size_options(cls, options: DetectorOptions, image_side: int) -> dict[str, Any]:
        """Return options that depend on `image_side`, which 90% of the training images reach."""
        return {}

    @property
    def preprocessing(self) -> str:
        return describe_framing(self.framing)

    def fit(self, data: TrainingData) -> TrainingHistory:
        raise NotImplementedError

    def extract_content_features(self, images: ImageSet) -> np.ndarray | None:
        """Return the `content_features` that `predict` gives for `images`, if it gives any."""
        return None

    def get_ring_weights(self) -> list[float]:
        """Return the weight of each spectral ring; empty for a detector without rings."""
        return []

    def serialize_weights(self) -> bytes:
        """Return the weights that are not downloaded, in safetensors format."""
        state = self._get_stored_state()
        return safetensors.torch.save(
            {name: tensor.cpu().contiguous().clone() for name, tensor in state.items()}
        )

    def load_weights(self, weights: bytes) -> None:
        self.load_tensors(deserialize_weights(weights))

    def load_tensors(self, state: dict[str, Tensor]) -> None:
        """Load `state` strictly, except for the downloaded weights, which other models share."""
        if mismatched_keys := sorted(self._get_stored_state().keys() ^ state.keys()):
            raise GengapError(
                "The weights do not fit the detector. Missing or unexpected keys: "
                f"{format_truncated_list(mismatched_keys)}."
            )
        try:
            self.load_state_dict(state, strict=False)
        except RuntimeError as error:
            raise GengapError(f"The weights do not fit the detector: {error}") from error

    def _get_stored_state(self) -> dict[str, Tensor]:
        return {
            name: tensor
            for name, tensor in self.state_dict().items()
            if not name.startswith(self.downloaded_weight_prefixes)
        }


def deserialize_weights(weights: bytes) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load(weights)
    except safetensors.SafetensorError as error:
        raise GengapError(f"The weights are damaged: {error}") from error


def describe_framing(framing: Framing) -> str:
    if framing.mode == "resize":
        return f"the whole image resized to {framing.size} x {framing.size}"
    grid = f"{framing.max_crops_per_side} x {framing.max_crops_per_side}"
    return f"the mean of up to {grid} crops of {framing.size} pixels"


def describe_nonconvergence(solver: str, max_iterations: int, advice: str) -> str:
    """Return the entry of `TrainingHistory.warnings` for a solver that missed its tolerance."""
    return (
        f"{solver} did not converge within {max_iterations:,} iterations, so the model may be "
        f"less accurate than its method allows. {advice}"
    )


def to_finite_array(logits: Tensor) -> np.ndarray:
    """Convert `logits` to a float32 array, or raise GengapError if any is NaN or infinite."""
    if not logits.isfinite().all():
        raise GengapError("The model returned a score that is not a finite number.")
    return logits.float().cpu().numpy()


@contextmanager
def use_seed(seed: int) -> Iterator[None]:
    """Seed torch inside the block, and restore the caller's random state afterwards."""
    # `manual_seed` also seeds every GPU, so the state of each one must be restored.
    device_type = "mps" if torch.backends.mps.is_available() else "cuda"
    device_count = torch.get_device_module(device_type).device_count()
    with torch.random.fork_rng(range(device_count), device_type=device_type):
        torch.manual_seed(seed)
        yield


def _to_binary_class_logits(logits: Tensor) -> Tensor:
    return torch.stack([-logits / 2, logits / 2], 1)
