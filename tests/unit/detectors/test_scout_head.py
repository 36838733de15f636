"""scout's ridge regressions, threshold and disk-backed feature matrix."""

from contextlib import contextmanager

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

from gengap.pipeline.detectors.base import LabelledImages, TrainingData
from gengap.pipeline.detectors.scout import head
from gengap.pipeline.detectors.scout.feature_matrix import FeatureMatrix
from gengap.pipeline.images.image_set import ROW_DTYPE, ImageSet


@contextmanager
def open_matrix(rows):
    with FeatureMatrix(rows.shape[1], torch.device("cpu")) as matrix:
        for chunk in torch.as_tensor(rows).split(100):
            matrix.append_rows(chunk)
        yield matrix


def test_matrix_operations_span_chunks():
    rows = torch.randn(600, 7, generator=torch.Generator().manual_seed(0)) + 5
    with open_matrix(rows) as matrix:
        mean, std = matrix.compute_moments()
        matrix.transform_rows(torch.sin)
        assert torch.allclose(matrix.multiply(torch.eye(7)), rows.sin(), atol=1e-6)
        assert max(len(chunk) for _, chunk in matrix.iter_chunks()) < 300
    assert torch.allclose(mean, rows.mean(0)) and torch.allclose(std, rows.std(0, correction=0))


def test_each_regression_matches_scikit_learn():
    rng = np.random.default_rng(0)
    rows, targets, weights = rng.normal(1, 1, (300, 90)), rng.normal(size=300), rng.random((300, 3))
    weights[:20, 1] = 0
    weights /= weights.sum(0)
    scales = rng.uniform(0.5, 2, 90)
    arguments = (torch.tensor(x).float() for x in (targets, weights, 0.5 * scales**2))
    with open_matrix(rows) as matrix:
        slopes, intercepts, has_converged = head.solve_ridge(matrix, *arguments)
    assert has_converged
    for column in range(3):
        expected = Ridge(0.5).fit(rows / scales, targets, weights[:, column])
        assert slopes[:, column].numpy() == pytest.approx(expected.coef_ / scales, abs=1e-3)
        assert intercepts[column].item() == pytest.approx(expected.intercept_, abs=1e-2)


@pytest.mark.parametrize("real_count", [1, 12])
def test_threshold_holds_on_new_images_despite_an_exact_training_fit(real_count):
    """With one real source the new images are of that source; with several, of new sources."""
    rng, source_is_fake = np.random.default_rng(0), [False] * real_count + [True] * 4
    source_means = rng.normal(0, 0.25, (real_count + 4, 600))
    source_means[real_count:] += 0.12
    size = 240 // real_count

    def sample_rows(means):
        rows = np.repeat(means, size, 0)
        return torch.tensor(rows + rng.normal(size=rows.shape), dtype=torch.float32)

    images = LabelledImages(
        [ImageSet(np.zeros(size, ROW_DTYPE))] * len(source_means), source_is_fake
    )
    train, valid = sample_rows(source_means), sample_rows(source_means)
    with open_matrix(train) as matrix:
        slopes, intercepts, _ = head.fit_fold_regressions(matrix, images, 0.001)
    outputs = ((rows @ slopes + intercepts).numpy() for rows in (train, valid))
    threshold, _ = head.calibrate_outputs(TrainingData(images, images, 0, ""), *outputs, 0.02)
    new_means = (
        np.repeat(source_means[:1], 8, 0) if real_count == 1 else rng.normal(0, 0.25, (100, 600))
    )
    assert (
        sample_rows(new_means) @ slopes[:, 0] + intercepts[0] >= threshold
    ).float().mean() < 0.05


def test_each_fold_holds_out_sources_of_both_classes():
    source_is_fake = np.arange(50) % 2 == 0
    folds = head.assign_source_folds(source_is_fake.tolist())
    assert set(folds[source_is_fake]) == set(folds[~source_is_fake]) == set(range(1, 17))
