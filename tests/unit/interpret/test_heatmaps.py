"""Saliency and Grad-CAM, on models whose sensitivity is known."""

import numpy as np
import pytest
import torch
from torch import nn

from gengap.pipeline.detectors.base import Detector, DetectorOptions, use_seed
from gengap.pipeline.interpret.grad_cam import compute_grad_cam
from gengap.pipeline.interpret.saliency import compute_saliency_maps
from gengap.pipeline.interpret.targets import NotApplicableError, TargetClass
from tests.helpers.factories import load_patches, make_mosaic
from tests.helpers.seeded_detectors import build_detector


class RedPatchDetector(Detector):
    """Scores red minus green in rows 8 to 16 and columns 20 to 28."""

    def __init__(self):
        super().__init__(DetectorOptions(size=32))
        self.convolution = nn.Conv2d(3, 1, 3, padding=1, bias=False)
        self.head = nn.Linear(32 * 32, 1, bias=False)
        self.requires_grad_(False)
        self.convolution.weight.zero_()[0, :2, 1, 1] = torch.tensor([1.0, -1.0])
        self.head.weight.zero_().view(32, 32)[8:16, 20:28] = 1

    def score_crops(self, crops):
        return self.head(self.convolution(crops).flatten(1))[:, 0]


def find_peak(heatmap):
    return np.unravel_index(np.argmax(heatmap), heatmap.shape)


@pytest.mark.parametrize("offset", [0, 32], ids=["one crop", "the second of two crops"])
def test_both_maps_peak_on_the_patch_and_change_with_random_weights(offset):
    image = np.full((32, 32 + offset, 3), 100, np.uint8)
    image[8:16, 20 + offset : 28 + offset, 0] = 200
    target = TargetClass(RedPatchDetector(), "fake")

    def compute_both_maps():
        saliency = compute_saliency_maps(target, image[None])[0][0].numpy()
        return saliency[:, offset:], compute_grad_cam(target, image)

    original_maps = compute_both_maps()
    for (row, column), left in zip(map(find_peak, original_maps), (20, 20 + offset), strict=True):
        assert 8 <= row < 16 and left <= column < left + 8
    with use_seed(0):
        for parameter in target.detector.parameters():
            parameter.normal_()
    for old, new in zip(original_maps, compute_both_maps(), strict=True):
        assert not np.allclose(old / old.max(), new / max(new.max(), 1e-9), atol=0.2)


def test_frequency_map_peaks_on_the_frequency_that_the_model_reads():
    detector = RedPatchDetector()
    detector.head.weight.view(32, 32)[:] = torch.cos(2 * torch.pi * 5 / 32 * torch.arange(32))
    _, frequency_maps = compute_saliency_maps(TargetClass(detector, "fake"), load_patches()[:1])
    assert find_peak(frequency_maps[0].numpy()) in ((16, 11), (16, 21))


def test_loss_saliency_is_scaled_by_the_probability_of_the_other_class():
    target, batch = TargetClass(build_detector("small-cnn"), "real"), load_patches()[:2]
    logit_saliency, _ = compute_saliency_maps(target, batch)
    loss_saliency, _ = compute_saliency_maps(target, batch, use_loss=True)
    fake_probability = torch.from_numpy(target.detector.score_batch(batch)).sigmoid()
    torch.testing.assert_close(loss_saliency, logit_saliency * fake_probability[:, None, None])


def test_grad_cam_leaves_no_hooks():
    detector = build_detector("tracer").eval()
    assert compute_grad_cam(TargetClass(detector, "fake"), make_mosaic(0, 2, 3)).shape == (64, 96)
    assert not any(module._forward_hooks for module in detector.modules())


def test_grad_cam_does_not_apply_to_a_linear_model():
    with pytest.raises(NotApplicableError, match="convolutional"):
        compute_grad_cam(TargetClass(build_detector("spectral"), "fake"), load_patches()[0])
