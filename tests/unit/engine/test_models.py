"""Loading models, and their cache keys."""

from pathlib import Path

import pandas as pd
import pytest
import torch

from gengap.pipeline.common import cache
from gengap.pipeline.common.errors import UntrustedModelError
from gengap.pipeline.engine.model_specs import ModelSpec
from gengap.pipeline.engine.models import compute_spec_key, is_trusted, load_stored_model
from tests.helpers.detectors import validate_options


def test_spec_key_depends_on_each_library_version(monkeypatch):
    spec, keys = ModelSpec("probe", validate_options("probe", {}), Path()), set()
    for upgraded in (None, "timm", "transformers", "scikit-learn"):
        monkeypatch.setattr(
            cache, "get_library_version", lambda library, upgraded=upgraded: library == upgraded
        )
        cache.hash_module_source.cache_clear()
        keys.add(compute_spec_key(spec, torch.device("cpu")))
    cache.hash_module_source.cache_clear()
    assert len(keys) == 4


@pytest.mark.parametrize("trust", ["my_model:Network", ["my_model:Network"], ()])
def test_method_that_is_a_substring_of_trust_is_rejected(trust):
    row = pd.Series({"model": "s/net/fake", "method": "model:Net", "options": "{}"})
    with pytest.raises(UntrustedModelError, match="--trust model:Net"):
        load_stored_model(None, row, torch.device("cpu"), trust)


@pytest.mark.parametrize("trust", ["model:Net", ["other:Net", "model:Net"]])
def test_listed_method_is_trusted(trust):
    assert is_trusted("model:Net", trust)
