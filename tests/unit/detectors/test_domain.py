"""The training domain accepts new samples of its distribution and rejects others."""

import numpy as np

from gengap.pipeline.detectors.domain import TrainingDomain

RNG = np.random.default_rng(0)
CENTRES = RNG.normal(size=(3, 64))


def draw_features(centre_index, count):
    return (CENTRES[centre_index] + RNG.normal(0, 0.4, (count, 64))).astype(np.float32)


def test_domain_contains_each_training_cluster_and_no_other():
    fitted = TrainingDomain.fit(np.vstack([draw_features(0, 190), draw_features(1, 10)]))
    domain = TrainingDomain.from_bytes(fitted.to_bytes())
    assert domain.contains(draw_features(0, 500)).mean() > 0.99
    assert domain.contains(draw_features(1, 500)).mean() > 0.9
    assert not domain.contains(draw_features(2, 500)).any()


def test_too_few_images_give_no_domain():
    assert TrainingDomain.fit(draw_features(0, 23)) is None
