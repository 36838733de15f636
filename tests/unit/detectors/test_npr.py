import torch

from gengap.pipeline.detectors.npr import compute_neighbour_differences


def test_differences_are_from_the_top_left_pixel_of_each_block():
    crops = torch.tensor([[1.0, 4, 7], [10, 13, 19]]).expand(1, 3, 2, 3)
    assert compute_neighbour_differences(crops)[0, 0].tolist() == [[0, 2, 0], [6, 8, 8]]
