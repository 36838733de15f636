"""A digest of every input of a run, so that an identical stored run can be skipped.

This module must not import torch: the import takes longer than the rest of a skipped run.
"""

import os
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from gengap.pipeline.common import cache
from gengap.pipeline.config.discovery import ListingCache
from gengap.pipeline.config.study import Study
from gengap.pipeline.readers import loading


def compute_input_digest(
    study: Study, data_directory: Path, device: str, listings: ListingCache
) -> str | None:
    """Return the digest, or None if the run has inputs that cannot be hashed, such as user code."""
    if any(":" in detector.method for detector in study.detectors):
        return None
    listing_digests: dict[object, str] = {}
    for source in study.sources.values():
        if source.has_user_generator:
            return None
        if source.generator:
            continue
        path = listings.resolve_source_path(source, data_directory)
        if not path.exists():
            return None
        listing_key = path, source.one, frozenset(source.roles.items())
        if listing_key not in listing_digests:
            items = listings.list_items(path, source.one, source.roles)
            files = list(dict.fromkeys(item.file for item in items))
            listing_digests[listing_key] = cache.compute_digest(
                os.fsencode("\0".join(files)),
                np.array(list(loading.iter_file_signatures(files))).tobytes(),
                [(i.name, i.label, i.split, i.scope, i.metadata) for i in items],
            )
    code_version = cache.hash_pipeline_source(), find_spec("pillow_heif") is not None
    return cache.compute_digest(study.model_dump(), device, code_version, *listing_digests.values())
