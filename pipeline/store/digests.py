"""Model digests: machine-independent hashes of weights, options and preprocessing."""

import json
from collections.abc import Mapping
from typing import Any

import pandas as pd

from gengap.pipeline.common import cache
from gengap.pipeline.store.results import Results

# After these schemes, a method name is only a file location. `own_code` covers the contents.
_CONTENT_ADDRESSED_SCHEMES = ("hf", "onnx")
# The other inputs of the digest cover the effect of these options.
_REDUNDANT_OPTIONS = ("weights", "revision", "trained_on", "match")


def get_model_digest(results: Results, row: pd.Series) -> str | None:
    """Return None for a model that cannot be run: imported, or stored without weights."""
    weights = results.load_weights(row)
    return compute_row_digest(row, weights) if weights or row["own_code"] else None


def compute_row_digest(row: pd.Series, weights: bytes | None) -> str:
    treatment = row["treatment"] if isinstance(row["treatment"], str) else None
    return compute_model_digest(
        row["method"], json.loads(row["options"]), row["own_code"], weights, treatment
    )


def compute_model_digest(
    method: str,
    options: Mapping[str, Any],
    own_code: str,
    weights: bytes | None,
    treatment: str | None,
) -> str:
    scheme = method.partition(":")[0]
    # Without `own_code`, only the revision identifies the model's public backbone.
    hashed_options = {
        k: v for k, v in options.items() if not (own_code and k in _REDUNDANT_OPTIONS)
    }
    return cache.compute_digest(
        scheme if scheme in _CONTENT_ADDRESSED_SCHEMES else method,
        hashed_options,
        own_code,
        weights,
        treatment,
    )
