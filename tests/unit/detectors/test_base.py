"""How a scorer combines the crops of an image."""

import numpy as np
import pytest

from tests.helpers.factories import make_mosaic
from tests.helpers.seeded_detectors import build_detector


def test_large_image_scores_the_mean_of_its_crops():
    detector, photo = build_detector("small-cnn"), make_mosaic(0, 2, 2)
    crops = np.stack([photo[y : y + 32, x : x + 32] for y in (0, 32) for x in (0, 32)])
    assert detector.score_batch(photo[None]) == pytest.approx(detector.score_batch(crops).mean())
