import sys
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto
from PIL import Image

from gengap.pipeline import GengapError
from gengap.pipeline.engine import models
from tests.helpers.onnx_models import write_onnx
from tests.helpers.user_code import PHOTO, compute_logit


@pytest.mark.parametrize(
    ("shape", "channels_last", "softmax"),
    [
        (["n", 3, "h", "w"], False, False),
        ([1, 24, 24, 3], True, True),
        ([2, 3, 24, 24], False, False),
        (["n", "channels", "h", "w"], False, False),
        (["n", 24, 24, "channels"], True, False),
    ],
)
def test_onnx_model_scores_in_any_input_layout(shape, channels_last, softmax):
    weight = write_onnx(shape, channels_last, softmax=softmax)
    scorer = models.load_model("onnx:m.onnx?fake=0&mean=0.5&std=0.25&resizer=pillow").detector
    photos = np.stack([PHOTO, PHOTO // 2, 255 - PHOTO])
    resized = [
        np.asarray(Image.fromarray(p).resize((24, 24), 2)) if 24 in shape else p for p in photos
    ]
    expected = (np.mean(resized, (1, 2)) / 255 - 0.5) / 0.25 @ weight @ [1, -1]
    assert scorer.score_batch(photos) == pytest.approx(expected, abs=1e-3)
    assert not scorer.has_gradient and ("probability" in scorer.preprocessing) == softmax


def test_onnx_digest_covers_external_data_and_errors_name_the_cause(monkeypatch):
    write_onnx([1, 3, 24, 24])
    before = models.load_model("onnx:m.onnx?fake=1").digest
    Path("m.data").write_bytes(Path("m.data").read_bytes()[::-1].replace(b"\xff", b"\0"))
    assert models.load_model("onnx:m.onnx?fake=1&scale=logit").digest != before
    for name, cause in [
        ("onnx:m.onnx", "which of its outputs"),
        ("onnx:m.onnx?size=32", "takes 24 pixels"),
        ("onnx:m.data", "not a valid ONNX model"),
    ]:
        with pytest.raises(GengapError, match=cause):
            models.load_model(name)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(GengapError, match=r"pip install .*\[onnx\]"):
        models.load_model("onnx:m.onnx")


def test_uint8_input_gets_levels_and_refuses_normalisation():
    weight = write_onnx(["n", 3, "h", "w"], input_type=TensorProto.UINT8)
    expected = PHOTO.mean((0, 1)) @ weight @ [-1, 1]
    assert compute_logit("onnx:m.onnx?fake=1") == pytest.approx(expected, rel=1e-4)
    for option in ("mean=0.5", "std=imagenet"):
        with pytest.raises(GengapError, match=r"uint8.*`mean` and `std`"):
            models.load_model(f"onnx:m.onnx?fake=1&{option}")


def test_greyscale_input_is_refused():
    write_onnx(["n", 1, "h", "w"])
    with pytest.raises(GengapError, match=r"m\.onnx"):
        models.load_model("onnx:m.onnx?fake=1")
