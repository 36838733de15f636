"""Redaction of stored settings."""

import json

from gengap.pipeline.store.redaction import Redactor


def test_settings_keep_what_rebuilds_a_model_and_lose_what_is_private():
    kept = {
        "method": "hf:timm/resnet18.a1_in1k",
        "backbone": "facebook/dinov2-small",
        "conditions": ["fit:768+jpeg:60"],
        "notes": "Real/fake at 1 / 2, see https://example.org/a/b.",
        "args": {"width": 3, "arch": "vit_b"},
    }
    private = {
        "method": "onnx:/srv/zed/m.onnx",
        "name": "mine:Net?weights=zed.pth",
        "backbone": "./zed",
        "title": "Files of /srv/zed, by Carol",
        "args": {"backbone": "zed/b", "by": "carol", "api_key": "zed", "/zed": [{"x": "-c /zed"}]},
    }
    redactor = Redactor({"detector": [private["method"]]}, ["carol"])
    assert redactor.redact_settings(kept) == kept
    redacted = redactor.redact_settings(private)
    assert redacted["method"] == "onnx:detector-1"
    assert not any(word in json.dumps(redacted).lower() for word in ("zed", "carol"))
