"""Detecting images whose content lies outside a model's training domain.

The test uses the features of a pretrained backbone, which describe an image's subject. Features
that were learned on real against fake do not work: they place unrelated photos inside the domain,
and the fakes of a new generator outside it.
"""

import warnings
from dataclasses import dataclass

import numpy as np
import safetensors.numpy

_MIN_IMAGE_COUNT = 24  # fewer give no usable estimate of the distances' spread
_MAX_IMAGE_COUNT = 2000
_IMAGES_PER_CENTROID = 8
_MAX_CENTROID_COUNT = 32
_FOLD_COUNT = 5
_FENCE_IQR_MULTIPLE = 3.0  # Tukey's fence for extreme outliers


@dataclass(frozen=True)
class TrainingDomain:
    """The feature vectors within cosine distance `max_distance` of any of `centroids`."""

    centroids: np.ndarray  # unit vectors, shape (centroid_count, feature_count)
    max_distance: float

    @classmethod
    def fit(cls, features: np.ndarray) -> TrainingDomain | None:
        """Fit on features of shape (image_count, feature_count); None if there are too few."""
        if len(features) < _MIN_IMAGE_COUNT:
            return None
        features = np.random.default_rng(0).permutation(features)[:_MAX_IMAGE_COUNT]
        folds = np.arange(len(features)) % _FOLD_COUNT
        # Distances to centroids fitted on the same images would underestimate those of new ones.
        distances = np.concatenate(
            [
                _compute_distances(features[folds == fold], _fit_centroids(features[folds != fold]))
                for fold in range(_FOLD_COUNT)
            ]
        )
        lower, upper = np.quantile(distances, [0.25, 0.75])
        fence = upper + _FENCE_IQR_MULTIPLE * (upper - lower)
        # A small source of unusual content is part of the domain, although it is an outlier.
        return cls(_fit_centroids(features), float(max(fence, np.quantile(distances, 0.99))))

    @classmethod
    def from_bytes(cls, data: bytes) -> TrainingDomain:
        arrays = safetensors.numpy.load(data)
        return cls(arrays["centroids"].astype(np.float32), arrays["max_distance"].item())

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save(
            {
                "centroids": self.centroids.astype(np.float16),
                "max_distance": np.array([self.max_distance]),
            }
        )

    def contains(self, features: np.ndarray) -> np.ndarray:
        """Return whether each row of `features` lies inside the domain."""
        return _compute_distances(features, self.centroids) <= self.max_distance


def _fit_centroids(features: np.ndarray) -> np.ndarray:
    from scipy.cluster.vq import kmeans2

    vectors = _normalize(features)
    centroid_count = min(_MAX_CENTROID_COUNT, len(vectors) // _IMAGES_PER_CENTROID)
    # The rows are shuffled, so the first ones are a random initialisation. An empty cluster keeps
    # its initial centroid, which is harmless.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        centroids, _ = kmeans2(vectors, vectors[:centroid_count], minit="matrix")
    return _normalize(centroids)


def _compute_distances(features: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    return 1 - (_normalize(features) @ centroids.T).max(1)


def _normalize(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
