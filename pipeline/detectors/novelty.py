"""An anomaly score for image tiles, from a Gaussian mixture fitted on real tiles only."""

import warnings

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gengap.pipeline.detectors.base import describe_nonconvergence
from gengap.pipeline.detectors.dct import build_dct_basis

_FEATURE_COUNT = 54
_COMPONENT_COUNT = 4
_MIN_TILES_PER_COMPONENT = 200
_MAX_ITERATIONS = 200
_RGB_TO_YCBCR = ((0.299, 0.587, 0.114), (-0.1687, -0.3313, 0.5), (0.5, -0.4187, -0.0813))


def convert_to_ycbcr(pixels: Tensor) -> Tensor:
    """Convert RGB in [0, 1] to zero-centred YCbCr in 8-bit levels."""
    ycbcr = (pixels.movedim(1, -1) * 255 - 128) @ pixels.new_tensor(_RGB_TO_YCBCR).T
    return ycbcr.movedim(-1, 1)


def compute_band_features(tiles: Tensor) -> Tensor:
    """Return each channel's log energy and log residual deviation in each sliding 4x4 DCT band.

    The residual is the part that the preceding channels do not explain. A camera and its JPEG
    encoder correlate the channels' fine detail in ways that generators only approximate.
    """
    basis = build_dct_basis(4).to(tiles)
    filters = torch.einsum("ai,bj->abij", basis, basis).reshape(16, 1, 4, 4)
    bands = F.conv2d(convert_to_ycbcr(tiles).flatten(0, 1)[:, None], filters)
    bands = bands.flatten(2).unflatten(0, (-1, 3)).transpose(1, 2)  # tile, band, channel, pixel
    power = bands.square()
    # Damping large coefficients gives smooth regions as much weight as edges.
    damped = bands * (power.sum(2, keepdim=True) / 16 + 1).rsqrt()
    covariance = damped @ damped.mT / damped.shape[3] + 0.005 * torch.eye(3).to(tiles)
    residual_std = torch.linalg.cholesky_ex(covariance).L.diagonal(dim1=2, dim2=3)
    features = torch.cat([power.mean(3) + 0.01, residual_std], 2).log().unflatten(1, (4, 4))
    row, column = torch.triu_indices(4, 4)[:, 1:]  # average each AC band with its transpose
    return ((features[:, row, column] + features[:, column, row]) / 2).flatten(1)


class NoveltyModel(nn.Module):
    """The negative log-likelihood of a tile's band features under a Gaussian mixture."""

    def __init__(self) -> None:
        super().__init__()
        self.means: Tensor
        self.whitening: Tensor
        self.log_weights: Tensor
        self.register_buffer("means", torch.zeros(_COMPONENT_COUNT, _FEATURE_COUNT))
        self.register_buffer("whitening", torch.eye(_FEATURE_COUNT).repeat(_COMPONENT_COUNT, 1, 1))
        self.register_buffer("log_weights", torch.zeros(_COMPONENT_COUNT))

    def forward(self, tiles: Tensor) -> Tensor:
        centred = compute_band_features(tiles)[:, None] - self.means
        whitened = torch.einsum("nkf,kfg->nkg", centred, self.whitening)
        return -(self.log_weights - whitened.square().sum(2) / 2).logsumexp(1)

    def fit(self, features: np.ndarray, seed: int) -> list[str]:
        """Fit the mixture to band `features`, and return entries for `TrainingHistory.warnings`."""
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.mixture import GaussianMixture

        mean, std = features.mean(0), features.std(0) + 1e-3
        unique_count = len(np.unique(features, axis=0))
        component_count = min(_COMPONENT_COUNT, max(1, unique_count // _MIN_TILES_PER_COMPONENT))
        regularisation = max(3e-3, 10 / len(features))  # few tiles underdetermine a covariance
        mixture = GaussianMixture(
            component_count, reg_covar=regularisation, max_iter=_MAX_ITERATIONS, random_state=seed
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # see below
            mixture.fit((features - mean) / std)
        whitening = mixture.precisions_cholesky_
        log_weights = np.log(mixture.weights_) + np.log(whitening.diagonal(0, 1, 2)).sum(1)
        components = np.arange(_COMPONENT_COUNT) % component_count  # repeated to fill the buffers
        for buffer, values in (
            (self.means, mixture.means_ * std + mean),
            (self.whitening, whitening / std[:, None]),
            (self.log_weights, log_weights),
        ):
            buffer.copy_(torch.from_numpy(values[components]).float())
        if mixture.converged_:
            return []
        solver = "The Gaussian mixture of the novelty score"
        return [describe_nonconvergence(solver, _MAX_ITERATIONS, "Try another seed.")]
