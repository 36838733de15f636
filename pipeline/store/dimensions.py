"""The columns by which a study's test images can be grouped and filtered."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gengap.pipeline.common.errors import GengapError, format_unknown_name
from gengap.pipeline.stats.binning import bin_values
from gengap.pipeline.store.results import Results

SOURCE_DIMENSIONS = ("source", "kind")
# A manifest column with the name of a result column gets this suffix.
MANIFEST_SUFFIX = " (manifest)"
_RESERVED_NAMES = {
    *SOURCE_DIMENSIONS,
    *("study", "detector", "model", "trained_on", "seed", "exposure", "condition", "threshold"),
    *("tested_on", "real_source", "row", "column", "value", "n", "n_real", "n_fake"),
    *("tpr", "fpr", "precision", "accuracy", "balanced_accuracy", "f1", "auc", "ap"),
}
FILE_PROPERTIES = ("width", "height", "compression", "jpeg_quality", "bytes")
_IMAGE_COLUMNS = {
    "subfolder": "regexp_extract(image, '([^/]*)/[^/]*$', 1)",
    **{name: name for name in FILE_PROPERTIES},
}
_MANIFEST_VALUE = "(extra::JSON::MAP(VARCHAR, VARCHAR))[$key]"
_STUDY_IMAGES = "stored_images JOIN sources USING (source_key) WHERE study = $study"


@dataclass(frozen=True, eq=False)
class Dimension:
    """One column's value for each image of a study."""

    name: str
    labels: list[str]  # in display order; bins for a column with many numbers or dates
    is_ordered: bool
    # True if no value occurs in both classes, as for `source` or a prompt. Such a column does not
    # narrow the real images that fakes are compared with.
    separates_classes: bool
    values: pd.Series  # the distinct stored values, as text
    value_labels: np.ndarray  # the index into `labels` of each of `values`
    value_indices: dict[str, np.ndarray | int]  # by source: an index into `values` per position

    def get_value_indices(self, source: str, positions: np.ndarray) -> np.ndarray:
        indices = self.value_indices[source]
        return np.full(len(positions), indices) if isinstance(indices, int) else indices[positions]

    def match_values(self, requested: Collection[str]) -> np.ndarray:
        """Return a mask over `values`. Each requested text is a label or a stored value."""
        labels = np.array(self.labels, object)[self.value_labels]
        numbers = pd.to_numeric(self.values, errors="coerce").to_numpy(float)
        mask = np.zeros(len(self.values), bool)
        for text in requested:
            matches = (labels == text) | (self.values == text).to_numpy()
            if not matches.any():
                matches = numbers == pd.to_numeric(text, errors="coerce")
            if not matches.any():
                raise GengapError(format_unknown_name(f"value of {self.name}", text, self.labels))
            mask |= matches
        return mask


def list_dimensions(results: Results, study: str) -> list[str]:
    """Return `source`, `kind`, the manifest's columns, and the file properties that vary."""
    aggregates = ", ".join(
        f"coalesce(min({sql}) != max({sql}), false) AS {name}"
        for name, sql in _IMAGE_COLUMNS.items()
    )
    varies = results.fetch_cached(f"SELECT {aggregates} FROM {_STUDY_IMAGES}", study=study).iloc[0]
    names = [*SOURCE_DIMENSIONS, *_get_manifest_keys(results, study), *varies.index[varies]]
    return list(dict.fromkeys(names))


def load_dimension(results: Results, study: str, name: str) -> Dimension:
    """Return a dimension, or raise GengapError if the study has no such column."""
    load = _load_source_dimension if name in SOURCE_DIMENSIONS else _load_image_dimension
    return results.get_or_compute(("dimension", study, name), lambda: load(results, study, name))


def _get_manifest_keys(results: Results, study: str) -> dict[str, str]:
    """Map each dimension that comes from a manifest to its key in `images.extra`."""
    keys = results.fetch_cached(
        f"""SELECT DISTINCT unnest(json_keys(extra)) AS key FROM {_STUDY_IMAGES}
            AND extra IS NOT NULL ORDER BY key""",
        study=study,
    )["key"]
    return {key + MANIFEST_SUFFIX if key in _RESERVED_NAMES else key: key for key in keys}


def _load_source_dimension(results: Results, study: str, name: str) -> Dimension:
    sources = results.list_sources(study)
    indices, values = pd.factorize(sources[name].fillna(sources["source"]))
    by_source = dict(zip(sources["source"], indices.tolist(), strict=True))
    return Dimension(
        name, list(values), False, True, pd.Series(values), np.arange(len(values)), by_source
    )


def _load_image_dimension(results: Results, study: str, name: str) -> Dimension:
    manifest_keys = _get_manifest_keys(results, study)
    if name in manifest_keys:
        expression, parameters = _MANIFEST_VALUE, {"key": manifest_keys[name]}
    elif name in _IMAGE_COLUMNS:
        expression, parameters = _IMAGE_COLUMNS[name], {}
    else:
        raise GengapError(format_unknown_name("column", name, list_dimensions(results, study)))
    images = results.fetch(
        f"""SELECT source_key, is_real, position,
                coalesce(trim(({expression})::VARCHAR), '') AS value
            FROM {_STUDY_IMAGES}""",
        study=study,
        **parameters,
    )
    indices, unique_values = pd.factorize(images["value"])
    values = pd.Series(unique_values)
    labels, value_labels, is_ordered = bin_values(values, np.bincount(indices))
    label_indices, is_real = value_labels[indices], images["is_real"].to_numpy()
    has_value = (values != "").to_numpy()[indices]
    real_labels = np.unique(label_indices[has_value & is_real])
    shared_labels = np.intersect1d(real_labels, label_indices[has_value & ~is_real])
    source_names = results.list_sources(study).set_index("source_key")["source"]
    all_positions = images["position"].to_numpy()
    value_indices: dict[str, np.ndarray | int] = {}
    for source_key, rows in images.groupby("source_key").indices.items():
        by_position = np.zeros(all_positions[rows].max() + 1, np.int32)
        by_position[all_positions[rows]] = indices[rows]
        value_indices[source_names[source_key]] = by_position
    separates_classes = not len(shared_labels)
    return Dimension(
        name, labels, is_ordered, separates_classes, values, value_labels, value_indices
    )
