"""The hidden-channel probes, on generator pairs whose channel is known."""

import numpy as np
import pytest

from gengap.pipeline.images import conditions
from gengap.pipeline.interpret.hidden_channel import probes
from tests.helpers.factories import load_patches
from tests.helpers.generator_pairs import LowPassPair, SteganographicPair, probe_pair


def test_probes_find_a_known_channel_and_measure_its_gain():
    rows, values = probe_pair(SteganographicPair)
    # A gain of 8 on the mean of four pixels, times the mean absolute value of a Gaussian.
    assert values["white"] == pytest.approx(8 * 3 / 2 / 255 * np.sqrt(2 / np.pi), rel=0.1)
    assert values["white"] > 4 * values["smooth"] and values["true_map"] > 10 * values["cycle"]
    white_noise = rows.query("probe == 'noise' and correlation == 0").sort_values("amplitude")
    assert white_noise["value"].is_monotonic_increasing and values["jpeg"] > 0.1
    assert values["attack_before"] > 4 * values["attack_after"]
    assert values["attack_change"] < 12 / 255


def test_probes_find_no_channel_in_a_low_pass_pair():
    _, values = probe_pair(LowPassPair)
    assert values["cycle"] == values["true_map"] == pytest.approx(0, abs=1e-6)
    assert values["white"] < values["smooth"] < 3 / 255 and values["attack_change"] > 30 / 255


@pytest.mark.parametrize("pair_type", [SteganographicPair, LowPassPair])
def test_each_interval_contains_its_value(pair_type):
    rows, _ = probe_pair(pair_type)
    assert rows["value"].between(rows["value_low"], rows["value_high"]).all()


def test_perturbation_skips_the_fourth_channel():
    maps = np.concatenate([load_patches()[:2], load_patches()[2:4, ..., :1]], 3)
    perturbed = probes.perturb_maps(maps, 3, 0, 75)
    assert np.array_equal(perturbed[..., 3], maps[..., 3])
    expected_colours = conditions.apply_to_pixels(load_patches()[0], "noise:3+jpeg:75")
    assert np.array_equal(perturbed[0, ..., :3], expected_colours)
