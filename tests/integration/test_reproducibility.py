"""Training crops depend on pixels and the seed, never on the source text of a module."""

import numpy as np
import torch

from gengap.pipeline.common import cache
from gengap.pipeline.detectors.training.crops import prepare_training_images
from gengap.pipeline.images.cropping import Framing
from gengap.pipeline.images.matching_transform import MatchingTransform
from tests.helpers.detectors import build_unfitted_detector, validate_options
from tests.helpers.factories import load_image_set, make_mosaic, save_image


def transform_with_two_source_hashes(tmp_path, monkeypatch):
    images = load_image_set([save_image(tmp_path / "large.png", make_mosaic(0, 20, 20))])
    transform = MatchingTransform(crop=(600, 600))
    original = transform.apply(images)
    with monkeypatch.context() as patch:
        patch.setattr(cache, "hash_module_source", lambda *_: "edited source")
        edited = transform.apply(images)
    assert original.content_digest != edited.content_digest
    return original, edited


def test_crop_pool_is_independent_of_source_hash(tmp_path, monkeypatch):
    image_sets = transform_with_two_source_hashes(tmp_path, monkeypatch)
    [original], [edited] = (
        prepare_training_images(images, Framing("crop", 32)) for images in image_sets
    )
    assert original.shape[1] == 32
    np.testing.assert_array_equal(original, edited)


def test_backbone_crop_seed_is_independent_of_source_hash(tmp_path, monkeypatch, weights):
    weights("timm/resnet18.a1_in1k")
    backbone = build_unfitted_detector(
        "resnet18", validate_options("resnet18", {"size": 32}), tmp_path
    ).backbone
    seeds = []

    def record_seed(_, seed):
        seeds.append(seed)
        return torch.zeros(1, 3, 32, 32)

    for images in transform_with_two_source_hashes(tmp_path, monkeypatch):
        backbone.extract_random_crop_features(images, "seed test", 0, record_seed)
    assert len(seeds) == 2
    assert seeds[0] == seeds[1]
