"""The transposed convolution's kernel size and padding."""

import pytest
import torch
import torch.nn.functional as F

from gengap.pipeline.generators import upsamplers


@pytest.mark.parametrize(("kernel_size", "output_padding"), [(3, 1), (4, 0)])
def test_transposed_equals_torch_with_a_kernel_from_seed_1(kernel_size, output_padding):
    rng = torch.Generator().manual_seed(1)
    kernel = torch.rand(3, 1, kernel_size, kernel_size, generator=rng)
    kernel = kernel / kernel.sum((2, 3), keepdim=True) * 4
    photos = torch.rand(2, 3, 8, 8)
    expected = F.conv_transpose2d(F.avg_pool2d(photos, 2), kernel, None, 2, 1, output_padding, 3)
    assert torch.equal(upsamplers.upsample_transposed(photos, kernel_size, 1), expected)


@pytest.mark.parametrize("kernel_size", range(2, 8))
def test_every_valid_padding_keeps_the_image_size(kernel_size):
    photos = torch.rand(1, 3, 9, 12)
    for padding in range((kernel_size + 1) // 2):
        assert upsamplers.upsample_transposed(photos, kernel_size, padding).shape == photos.shape
