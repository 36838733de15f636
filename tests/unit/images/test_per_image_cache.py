import numpy as np

from gengap.pipeline.images.per_image_cache import get_or_compute_rows
from tests.helpers.factories import load_image_set, write_images


def test_cached_rows_are_reused_only_while_a_sample_still_matches(tmp_path):
    images, computed_counts = load_image_set(write_images("images", 30)), []

    def get_rows(factor):
        def compute(missing):
            computed_counts.append(len(missing))
            return factor * np.array([pixels.mean() for pixels in missing])

        return get_or_compute_rows("scores", str(tmp_path), images, compute, np.array_equal)

    first = get_rows(1)
    assert np.array_equal(get_rows(1), first) and computed_counts == [30, 4]
    assert np.array_equal(get_rows(-1), -first) and computed_counts == [30, 4, 4, 30]
