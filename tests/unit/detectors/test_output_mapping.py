import pytest
import torch

from gengap.pipeline import GengapError
from gengap.pipeline.detectors.pretrained import outputs
from gengap.pipeline.detectors.pretrained.outputs import OutputMapping


@pytest.mark.parametrize(
    ("labels", "fake"),
    [
        (["artificial", "human"], [0]),
        (["Realism", "Deepfake"], [1]),
        (["not AI", "AI-generated"], [1]),
        (["Artificial", "Deepfake", "real_image"], [0, 1]),
        (["LABEL_0", "LABEL_1"], None),
        (["real", "midjourney"], None),
        (["real-esrgan", "fake"], None),
        (["fake", "ai"], None),
    ],
)
def test_labels_determine_the_fake_class_or_raise(labels, fake):
    if fake is None:
        with pytest.raises(GengapError, match=r"\?fake=1"):
            outputs.infer_classes_from_labels(labels, "hf:a/b")
    else:
        assert outputs.infer_classes_from_labels(labels, "hf:a/b")["fake"] == fake


@pytest.mark.parametrize(
    ("scale", "convert"),
    [
        ("probability", lambda values: values),
        ("percent", lambda values: 100 * values),
        ("log-probability", torch.log),
    ],
)
def test_every_scale_gives_the_same_logits(scale, convert):
    logits = torch.tensor([-3.0, 0.0, 2.0], dtype=torch.float64)
    probabilities = torch.stack([(-logits).sigmoid(), logits.sigmoid()], 1)
    single = OutputMapping((0,), (), scale)(convert(probabilities[:, 1:]))
    pair = OutputMapping((1,), (0,), scale)(convert(probabilities))
    assert torch.allclose(single, logits) and torch.allclose(pair, logits)
    certain = OutputMapping((0,), (), scale)(convert(torch.tensor([[0.0], [1.0]])))
    assert certain.tolist() == [-110, 110]
