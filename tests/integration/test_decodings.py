"""Each model gets the pixels of its own loader, in `run` and in `score`."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from gengap import pipeline
from gengap.pipeline.images import conditions, decode
from tests.helpers.tagged_images import load_with_pillow, write_tagged_images


class WeightedMean(nn.Module):
    """Depends on the colours and on the orientation."""

    def forward(self, pixels):
        return 10 * (pixels * torch.linspace(-1, 2, pixels.shape[3])).mean((1, 2, 3))


def compute_expected_logit(path, decoding, condition):
    is_display = decoding == "display"
    pixels = decode.read_image(path).pixels if is_display else load_with_pillow(path, decoding)
    pixels = conditions.apply_to_pixels(pixels, condition)
    return WeightedMean()(torch.tensor(pixels / 255).permute(2, 0, 1)[None]).item()


@pytest.mark.parametrize("size", [(16, 24), (128, 136)], ids=["packed", "unpacked"])
def test_models_with_different_decodings_share_a_run(size):
    paths = write_tagged_images("set/real", *size) + write_tagged_images("set/fake", *size, seed=1)
    default = {"method": WeightedMean().eval(), "framing": "whole", "match": False}
    detectors = {
        "stored": default | {"name": "stored"},
        **{name: default | {"name": name, "decoding": name} for name in ("upright", "display")},
    }
    pipeline.run("set", detectors=list(detectors.values()), conditions=["jpeg:80"], match=False)
    scores = pipeline.query(
        "SELECT detector, condition, image, logit FROM scores JOIN models USING (model) "
        "WHERE condition IN ('clean', 'jpeg:80')"
    )
    assert len(scores) >= 3 * 2 * (len(paths) - 2)
    for row in scores.itertuples():
        expected = compute_expected_logit(Path("set", row.image), row.detector, row.condition)
        assert row.logit == pytest.approx(expected, abs=1e-4), row
    for decoding, detector in detectors.items():
        expected = [compute_expected_logit(path, decoding, "clean") for path in paths]
        logits = pipeline.score(paths, model=detector)["logit"].to_numpy()
        assert logits == pytest.approx(np.array(expected), abs=1e-4)
