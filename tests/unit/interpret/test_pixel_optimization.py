"""`optimize_pixels` on linear losses, whose optimum is known."""

import pytest
import torch

from gengap.pipeline.interpret.pixel_optimization import OptimizationOptions, optimize_pixels


def compute_negative_brightness(_, images):
    return -255 * images.mean((1, 2, 3))


def test_pull_stops_the_descent_where_the_two_gradients_cancel():
    result = optimize_pixels(
        torch.full((2, 3, 4, 4), 100, dtype=torch.uint8),
        lambda indices, images: 0.02 * compute_negative_brightness(indices, images),
        -torch.inf,
        OptimizationOptions(steps=60, pull=0.001, step_size=0.5),
    )
    assert result.pixels.float().mean() == pytest.approx(100 + 0.02 / 0.001, abs=1)


def test_each_image_stops_at_its_own_goal_and_within_the_budget():
    levels = torch.tensor([100, 100, 100, 252], dtype=torch.uint8)
    result = optimize_pixels(
        levels.view(4, 1, 1, 1).repeat(1, 3, 2, 2),
        compute_negative_brightness,
        -torch.tensor([99.0, 103.5, 200, 300]),
        OptimizationOptions(steps=9, budget=8),
    )
    assert result.pixels[:, 0, 0, 0].tolist() == [100, 104, 108, 255]
    assert (~result.losses.isnan()).sum(0).tolist() == [1, 5, 10, 10]
