"""Adjustment of p-values."""

import numpy as np
import pytest

from gengap.pipeline.stats import intervals


def test_holm_adjusts_in_order():
    adjusted = intervals.adjust_holm(np.array([0.04, 0.01, 0.03, 0.9]))
    assert adjusted == pytest.approx([0.09, 0.04, 0.09, 0.9])
