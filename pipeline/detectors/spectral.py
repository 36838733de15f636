"""Durall et al. 2020: a linear model on the ring-averaged log spectrum."""

from torch import Tensor

from gengap.pipeline.detectors.linear import LinearDetector
from gengap.pipeline.detectors.training.crops import AugmentedOptions
from gengap.pipeline.images import spectra


class Spectral(LinearDetector):
    max_default_size = 128

    def __init__(self, options: AugmentedOptions) -> None:
        assert options.size
        super().__init__(options, spectra.get_ring_count(options.size))

    def extract_features(self, crops: Tensor) -> Tensor:
        return spectra.compute_ring_spectra(crops)

    def get_ring_weights(self) -> list[float]:
        return self.weight.tolist()
