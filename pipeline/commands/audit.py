"""The `audit` command: finding the shortcuts and leaks in a data set."""

from collections.abc import Mapping

import pandas as pd

from gengap.pipeline.common import paths
from gengap.pipeline.common.labels import Label
from gengap.pipeline.common.paths import PathLike
from gengap.pipeline.config.discovery import ListingCache, locate_study
from gengap.pipeline.data import preparation, sources
from gengap.pipeline.store.records import Finding


def audit(
    path: PathLike,
    *,
    limit: int | None = None,
    one: Label | None = None,
    roles: Mapping[str, str] | None = None,
    data: PathLike | None = None,
) -> pd.DataFrame:
    """Find the shortcuts and leaks in a data set, without training or storing anything.

    Args:
        path: Any input that `run` accepts: images, a study file or a built-in study's name.
        limit: The maximum number of images in each split of each source.
        one: The class, "fake" or "real", that a label of 1 means.
        roles: The role of each listed column of a manifest, such as `{"made_by": "source"}`.
        data: The directory of the built-in studies' data sets. By default `$GENGAP_DATA`.

    Returns:
        One row for each finding, with `kind`, `severity`, `count`, `message`, `source` and `auc`.

    Raises:
        GengapError: If the data set cannot be read, or its labels or sources are ambiguous.
    """
    data_directory, listings = paths.get_data_directory(data), ListingCache()
    located = locate_study(path, data_directory, one, listings, roles)
    study = located.study.with_overrides(limit=limit, match=False, train_on="all")
    prepared = preparation.prepare_study(
        study, data_directory, "auto", listings, {}, module_directory=located.module_directory
    )
    sources.print_sources(prepared.require_complete().sources, [])
    return pd.DataFrame(prepared.findings, columns=Finding._fields)
