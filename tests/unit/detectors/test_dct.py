import pytest
import scipy.fft

from gengap.pipeline.detectors.dct import build_dct_basis
from tests.helpers.factories import load_patches


def test_basis_is_the_orthonormal_dct_2():
    plane, basis = load_patches()[0][..., 0] / 255, build_dct_basis(32).double().numpy()
    assert basis @ plane @ basis.T == pytest.approx(scipy.fft.dctn(plane, norm="ortho"), abs=1e-5)
