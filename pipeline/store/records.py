"""The records that a run, an evaluation or an import stores. Fields are column names."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

EXAMPLE_COUNT = 24  # stored pictures per source, evenly spaced over its test images
IMBALANCE_RATIO = 3  # test classes whose sizes differ by more than this factor are imbalanced


class Finding(NamedTuple):
    kind: str
    severity: str  # info or problem
    count: int  # type: ignore[assignment]
    message: str
    source: str | None = None
    auc: float | None = None


class Duplicate(NamedTuple):
    """An image that has an exact or a near duplicate."""

    image: str
    split: str
    excluded: bool  # whether it was removed from its split
    exact_group: int  # its pixel digest
    near_group: int  # the pixel digest of the first image among its exact and near duplicates


class ModelName(NamedTuple):
    detector: str
    trained_on: str
    seed: int

    def __str__(self) -> str:
        return f"{self.detector} trained on {self.trained_on}, seed {self.seed}"


@dataclass
class SourceRecord:
    source: str
    is_real: bool
    against: list[str]  # the real sources that a fake source is compared with
    kind: str
    fingerprint: str
    images: pd.DataFrame  # position, split, image, group, and each file's metadata
    n_train: int = 0
    generator: str | None = None
    description: str = ""
    matching: str | None = None
    matching_note: str = ""
    left_out: int = 0
    named_by_path: bool = True
    fitted_digests: bytes = b""  # of training and validation images, to detect later leaks
    unreadable: list[tuple[str, str]] = field(default_factory=list)
    duplicates: list[Duplicate] = field(default_factory=list)


@dataclass
class ModelRecord:
    name: ModelName
    method: str
    recipe: str  # a digest of the detector's settings
    fingerprint: str  # of the settings and the training data
    saw: list[str] | None  # the fake sources it was fitted on; None if unknown
    saw_reals: list[str] | None = None  # likewise, the real sources
    treatment: str | None = None  # the MatchingTransform applied to its inputs, as JSON
    options: dict[str, Any] = field(default_factory=dict)
    own_code: str = ""  # a digest of a custom detector's code and initial weights
    threshold: float = 0.0
    classes: list[str] | None = None  # of a multiclass model
    framing: str | None = None
    size: int | None = None
    weights: bytes | None = None
    best_epoch: int | None = None
    temperature: float | None = None
    train_seconds: float | None = None
    images_per_second: float | None = None
    epochs: list[dict[str, Any]] = field(default_factory=list)
    ring_weights: list[float] = field(default_factory=list)
    domain: bytes | None = None  # feature statistics of the training images; not in any digest


class Scores(NamedTuple):
    model: ModelName
    source: str
    condition: str
    split: str
    positions: np.ndarray
    logits: np.ndarray  # shape (image_count,) or (image_count, class_count)


class Saliency(NamedTuple):
    model: ModelName
    source: str
    n: int
    pixels: np.ndarray
    frequencies: np.ndarray


class FoolingCount(NamedTuple):
    model: ModelName  # the attacked model
    target: ModelName  # the model that scored the adversarial images
    source: str
    budget: int
    n: int
    fooled: int
    fooled_after_jpeg: int


class Channel(NamedTuple):
    """A CycleGAN's weights and probe results."""

    source: str
    weights: bytes
    options: dict[str, Any]
    probes: list[dict[str, Any]]  # an empty list keeps the stored rows
    pictures: list[dict[str, bytes | None]]


class Spectrum(NamedTuple):
    source: str
    condition: str
    n: int
    mean: np.ndarray
    std: np.ndarray
    plane: np.ndarray


class Picture(NamedTuple):
    source: str
    position: int
    picture: bytes


@dataclass
class StudyRecord:
    """Results to store. Sources and models that are referenced but not listed already exist."""

    study: str
    command: str
    settings: dict[str, Any]
    title: str | None = None  # None keeps what is stored
    notes: str | None = None
    device: str | None = None
    seconds: float = 0.0
    inputs: str | None = None  # a digest of the run's inputs, if it trained every model
    sources: list[SourceRecord] = field(default_factory=list)
    models: list[ModelRecord] = field(default_factory=list)
    scores: list[Scores] = field(default_factory=list)
    spectra: list[Spectrum] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    class_scores: list[Scores] = field(default_factory=list)
    saliency: list[Saliency] = field(default_factory=list)
    fooling: list[FoolingCount] = field(default_factory=list)
    channels: list[Channel] = field(default_factory=list)
