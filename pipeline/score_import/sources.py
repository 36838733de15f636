"""Building the source records of an imported study from its score rows."""

import numpy as np
import pandas as pd

from gengap.pipeline.common import cache, console
from gengap.pipeline.common.errors import GengapError, format_truncated_list
from gengap.pipeline.common.labels import FAKE, REAL, SPLITS
from gengap.pipeline.readers import layouts
from gengap.pipeline.score_import.model_columns import MODEL_KEY
from gengap.pipeline.store.records import SourceRecord
from gengap.pipeline.store.results import Results

_IMAGE_KEY = ["split", "image"]  # within a source
_OPTIONAL_COLUMNS = ["group", "extra"]


def build_source_records(
    rows: pd.DataFrame, results: Results | None, study: str
) -> list[SourceRecord]:
    """Return a record for each source, and add the columns `source` and `position` to `rows`.

    `results` is the database, if it may already hold `study`.
    """
    _validate_test_rows(rows)
    _validate_model_labels(rows)
    indices = rows.groupby(["label", "scope"], sort=False).indices
    names = layouts.assign_source_names(indices)
    reals = {scope: names[label, scope] for label, scope in indices if label == REAL}
    stored_kinds = {}
    if results is not None:
        stored_kinds = dict(results.list_sources(study)[["source", "kind"]].to_numpy())
    row_sources, row_positions = np.empty(len(rows), object), np.empty(len(rows), int)
    records = []
    for label, scope in sorted(indices, key=lambda key: (key[0] != REAL, names[key])):
        members, name = rows.iloc[indices[label, scope]], names[label, scope]
        positions = members.groupby(_IMAGE_KEY).ngroup()
        row_sources[members.index], row_positions[members.index] = name, positions
        images = _build_image_table(members.assign(position=positions))
        if results and name in stored_kinds:
            images = _fill_from_stored_images(images, results.list_images(study, name))
        against = [] if label == REAL else _resolve_against(name, scope, members, reals)
        identity = [images[column].tolist() for column in _IMAGE_KEY]
        if images["group"].notna().any():
            identity.append(images["group"].fillna("").tolist())
        fingerprint = cache.compute_digest(label, against, *identity)
        kinds = set(members["kind"].unique()) - {""}
        kind = kinds.pop() if len(kinds) == 1 else stored_kinds.get(name, name)
        train_count = int((images["split"] == "train").sum())
        records.append(
            SourceRecord(name, label == REAL, against, kind, fingerprint, images, train_count)
        )
    rows["source"], rows["position"] = row_sources, row_positions
    _print_sources(records)
    return records


def _validate_test_rows(rows: pd.DataFrame) -> None:
    tested_labels = set(rows.loc[rows["split"] == "test", "label"].unique())
    if not tested_labels:
        raise GengapError("No row is in the test split, which is what gengap reports on.")
    for label in set(rows.loc[~rows["has_split_column"], "label"].unique()) - tested_labels:
        raise GengapError(
            f"No {label} image is in the test split: their directories mark them as train. To test "
            "on them, add a column `split` with the value test, and --role split=split."
        )


def _validate_model_labels(rows: pd.DataFrame) -> None:
    """Raise if a model lacks one of the files' two classes, or if models disagree on a label."""
    labels = rows.groupby(MODEL_KEY, sort=False)["label"]
    if labels.ngroups == 1 or rows["label"].nunique() == 1:
        return
    if len(single_labels := labels.first()[labels.nunique() == 1]):
        (detector, trained_on, seed), label = next(single_labels.items())
        raise GengapError(
            f"{detector} (trained on {trained_on}, seed {seed}) has scores for {label} images "
            "only, so it has no AUC. Give the files of one detector the same `detector` column, or "
            "if a column describes the images, add --role COLUMN=source or --role COLUMN=slice."
        )
    unique = rows[~rows.duplicated([*MODEL_KEY, "condition", "scope", *_IMAGE_KEY], keep=False)]
    has_both_labels = unique.groupby(["scope", *_IMAGE_KEY])["label"].transform("nunique") > 1
    if has_both_labels.any():
        first = unique[has_both_labels].iloc[0]
        raise GengapError(
            f"{first['file']}, row {first['row']}: '{first['path']}' is real for one detector and "
            "fake for another, so the label is a prediction. Give the truth in a column named "
            "truth, or in a second file."
        )


def _build_image_table(members: pd.DataFrame) -> pd.DataFrame:
    """Return one row for each image, with the group and slices that any of its scores has."""
    images = members.drop_duplicates("position").sort_values("position")[["position", *_IMAGE_KEY]]
    for column in _OPTIONAL_COLUMNS:
        stated = members[members[column] != ""].drop_duplicates(["position", column])
        if column == "group" and (is_conflicting := stated.duplicated("position")).any():
            conflict = stated[stated["position"] == stated.loc[is_conflicting, "position"].iloc[0]]
            raise GengapError(
                f"'{conflict['path'].iloc[0]}' is in several groups: "
                f"{format_truncated_list(conflict['group'])}. If the column does not group "
                "images, add --role group=ignore."
            )
        values = stated.drop_duplicates("position").set_index("position")[column]
        images[column] = values.reindex(images["position"]).to_numpy()
    return images.astype(dict.fromkeys(_OPTIONAL_COLUMNS, "str")).reset_index(drop=True)


def _fill_from_stored_images(images: pd.DataFrame, stored: pd.DataFrame) -> pd.DataFrame:
    """Add stored groups and slices, which a later detector's file need not repeat."""
    if images["image"].tolist() != stored["image"].tolist():
        return images
    return images.fillna({column: stored[column].astype("str") for column in _OPTIONAL_COLUMNS})


def _resolve_against(
    name: str, scope: str, members: pd.DataFrame, reals: dict[str, str]
) -> list[str]:
    """Return the real sources that a column or the layout pairs with a fake source, else all."""
    stated = set(members["against"].unique()) - {""}
    against = layouts.resolve_pairing(scope, stated, reals, members["partner"].unique())
    if unknown := sorted(set(against) - set(reals.values())):
        raise GengapError(f"`against` of {name} names '{unknown[0]}', which is not a real source.")
    return against or sorted(reals.values())


def _print_sources(records: list[SourceRecord]) -> None:
    console.print_table(
        ("source", "label", *SPLITS, "compared with"),
        (
            (
                record.source,
                REAL if record.is_real else FAKE,
                *(f"{(record.images['split'] == split).sum():,}" for split in SPLITS),
                format_truncated_list(record.against, 6),
            )
            for record in records
        ),
    )
