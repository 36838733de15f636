"""Stand-ins for a CycleGAN whose hidden channel is known, and the probes' results on them."""

from functools import cache

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F

from gengap.pipeline.interpret.hidden_channel import probes
from tests.helpers.factories import load_patches

NOISE_SETTINGS = {"white": (3, 0), "smooth": (3, 2), "smoothest": (3, 6), "loudest": (32, 0)}


def build_checkerboard(images):
    return torch.tensor([[1.0, -1], [-1, 1]]).tile(images.shape[2] // 2, images.shape[3] // 2)


class SteganographicPair:
    """Generates a grey map that encodes the photo in a checkerboard of at most 16 levels."""

    def to_map(self, photos):
        return 0.5 + (photos - 0.5) / 8 * build_checkerboard(photos)

    def to_photo(self, maps):
        signal = F.avg_pool2d(maps * build_checkerboard(maps), 2)
        return 0.5 + 8 * F.interpolate(signal, scale_factor=2)

    def get_true_maps(self, photos):
        return np.full_like(photos, 128)


class LowPassPair:
    """Uses the photo itself as the map, and reads no detail finer than 4 pixels."""

    def to_map(self, photos):
        return photos

    def to_photo(self, maps):
        return F.interpolate(F.avg_pool2d(maps, 4), scale_factor=4)

    def get_true_maps(self, photos):
        return photos


@cache
def probe_pair(pair_type):
    """Return all rows of `run_probes`, and the main values by name."""
    pair, photos = pair_type(), load_patches()[:8, ::4, ::4].repeat(4, 1).repeat(4, 2)
    maps = pair.get_true_maps(photos)
    rows = pd.DataFrame(probes.run_probes(pair, photos, maps, np.roll(maps, 1, 0), sweep=True))
    noise = rows[rows["probe"] == "noise"].set_index(["amplitude", "correlation"])["value"]
    values = dict(rows.drop_duplicates("probe").set_index("probe")["value"])
    values |= {name: noise[settings] for name, settings in NOISE_SETTINGS.items()}
    values["jpeg"] = rows.set_index("quality")["value"][75]
    return rows, pd.Series(values)
