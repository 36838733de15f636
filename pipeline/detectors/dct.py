"""Frank et al. 2020: a linear model on the log magnitude of every DCT coefficient."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from gengap.pipeline.common.validation import PositiveInt
from gengap.pipeline.detectors.linear import LinearDetector
from gengap.pipeline.detectors.training.crops import AugmentedOptions
from gengap.pipeline.images.spectra import to_greyscale

_LOG_EPSILON = 1e-4  # well below the rounding noise of 8-bit pixels, well above that of float32


def build_dct_basis(size: int) -> Tensor:
    """Return the orthonormal DCT-II matrix, with one frequency in each row."""
    index = torch.arange(size, dtype=torch.float64)
    return F.normalize(torch.cos(math.pi / size * index[:, None] * (index + 0.5)), dim=1).float()


class DCTOptions(AugmentedOptions):
    rows: PositiveInt = 30_000  # the approximate number of training crops: several per weight


class DCT(LinearDetector):
    options_type = DCTOptions
    max_default_size = 64
    penalties = (1000.0, 100.0, 10.0)

    def __init__(self, options: DCTOptions) -> None:
        assert options.size
        super().__init__(options, options.size**2)
        self.target_row_count = self.max_row_count = options.rows
        self.basis: Tensor
        self.register_buffer("basis", build_dct_basis(options.size), persistent=False)

    def extract_features(self, crops: Tensor) -> Tensor:
        coefficients = self.basis @ to_greyscale(crops) @ self.basis.T
        return (coefficients.abs() + _LOG_EPSILON).log().flatten(1)
