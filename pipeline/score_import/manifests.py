"""Manifests passed beside score files: telling the two apart, and joining them by path."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations

import pandas as pd

from gengap.pipeline.common import console
from gengap.pipeline.common.errors import (
    AmbiguousInputError,
    GengapError,
    format_truncated_list,
    pluralize,
)
from gengap.pipeline.common.labels import Label, tokenize_name
from gengap.pipeline.readers import columns, resolver, tables
from gengap.pipeline.readers.columns import normalize_column_name
from gengap.pipeline.score_import import file_names, ground_truth, score_columns
from gengap.pipeline.score_import.score_table import ImportOptions, ScoreTable
from gengap.pipeline.stats.score_scales import infer_scale

_MANIFEST_WORDS = frozenset(("manifest", "metadata", "metainfo", "labels", "truth", "annotations"))
_LABEL_ROLES = ("truth", "label", "source")
_SAMPLE_ROW_COUNT = 200


@dataclass(eq=False)
class _Candidate:
    """A table with columns that could be scores."""

    table: ScoreTable
    score_columns: list[str]
    order: int  # among the arguments

    def __post_init__(self) -> None:
        table, cells = self.table, self.table.cells
        names = [score_columns.parse_score_name(column) for column in self.score_columns]
        self.is_explicit = bool(table.explicit_columns.intersection(self.score_columns))
        self.is_generic = any(name.is_generic for name in names)
        self.declares_scores = any(
            name.is_generic and (name.scale or name.larger) for name in names
        )
        self.is_fractional = any(score_columns.is_fractional(cells[c]) for c in self.score_columns)
        self.has_manifest_name = not _MANIFEST_WORDS.isdisjoint(
            tokenize_name(tables.get_table_stem(table.file))
        )
        self.has_labels = bool(table.list_columns(*_LABEL_ROLES))
        # What the table says about its images, other than in numbers.
        self.descriptions = {
            "label"
            if role == "truth"
            else normalize_column_name(column)
            if role == "slice"
            else role
            for column, role in table.roles.items()
            if role in (*_LABEL_ROLES, "group", "kind", "against", "split")
            or (role == "slice" and not score_columns.is_numeric(cells[column]))
        }

    @cached_property
    def resembles_scores(self) -> bool:
        """Whether the columns' names or values give them a scale."""
        if self.declares_scores:
            return True
        with suppress(GengapError):
            for column in self.score_columns:
                infer_scale(score_columns.parse_numbers(self.table.cells[column], self.table.file))
            return True
        return False


def assign_score_columns(score_tables: Sequence[ScoreTable], options: ImportOptions) -> None:
    """Give the role `score` to columns of the score files, and to none of a manifest."""
    candidates = []
    for order, table in enumerate(score_tables):
        names = table.list_columns("score")
        if names := names or ([] if options.columns else table.find_score_columns()):
            candidates.append(_Candidate(table, names, order))
    doubts = []
    for candidate, other in permutations(candidates.copy(), 2):
        if candidate in candidates and other in candidates:
            if is_manifest := _is_manifest_of(candidate, other):
                candidates.remove(candidate)
                for column in candidate.score_columns:
                    candidate.table.set_role(column, "slice")
            elif is_manifest is None:
                doubts.append((candidate, other))
    for pair in doubts:
        if all(candidate in candidates for candidate in pair):
            first, second = sorted(pair, key=lambda candidate: candidate.order)
            names = [",".join(candidate.score_columns) for candidate in (first, second)]
            raise AmbiguousInputError(
                f"{first.table.file} and {second.table.file} may both hold scores, or one may be a "
                f"manifest. Name the score columns: --columns {names[0]}, --columns {names[1]} or "
                f"--columns {','.join(names)}."
            )
    if not candidates:
        files = format_truncated_list(table.file for table in score_tables)
        raise GengapError(f"{files}: no column holds scores. Name one logit or probability.")
    for candidate in candidates:
        table = candidate.table
        if not candidate.is_explicit:
            score_columns.reject_class_outputs(table.cells[candidate.score_columns], table.file)
        table.set_score_columns(candidate.score_columns)


def _is_manifest_of(candidate: _Candidate, other: _Candidate) -> bool | None:
    """Return whether `candidate` describes the images that `other` scores; None if in doubt."""
    if candidate.declares_scores:
        return False
    has_same_columns = set(candidate.score_columns) == set(other.score_columns)
    if candidate.is_explicit and not has_same_columns:
        return False
    if candidate.has_manifest_name and not other.has_manifest_name:
        return bool(_match_sample(other.table, candidate.table).size)
    if has_same_columns:
        return False
    if other.is_fractional and not (candidate.is_fractional or candidate.is_generic):
        return True
    matched_paths = _match_sample(other.table, candidate.table)
    return _compare_descriptions(candidate, other, matched_paths) if matched_paths.size else False


def _compare_descriptions(
    candidate: _Candidate, other: _Candidate, matched_paths: pd.Series
) -> bool | None:
    """Decide `_is_manifest_of` for two tables of the same images, by their other columns."""
    follows_other = candidate.order > other.order  # manifests usually follow the score files
    if (
        candidate.has_labels
        and not other.has_labels
        and (other.is_generic or not other.descriptions)
    ):
        return follows_other or other.is_generic or not candidate.resembles_scores or None
    adds_descriptions = bool(candidate.descriptions - other.descriptions)
    has_other_form = candidate.descriptions != other.descriptions
    is_marked = adds_descriptions or (follows_other and has_other_form)
    if is_marked and other.resembles_scores and not candidate.resembles_scores:
        return follows_other or other.is_generic or None
    if candidate.is_generic:  # `score` may be an aesthetic score or a prompt's rating
        return None if adds_descriptions and other.declares_scores else False
    if other.is_generic or other.is_explicit:
        both_have_labels = candidate.has_labels and other.has_labels
        has_other_labels = both_have_labels and _labels_differ(candidate, other, matched_paths)
        return adds_descriptions or has_other_labels or None
    if not has_other_form:
        return False
    is_superset = candidate.descriptions > other.descriptions
    return (is_superset and follows_other and other.resembles_scores) or None


def _match_sample(table: ScoreTable, manifest: ScoreTable) -> pd.Series:
    """Return the paths in `manifest` of those rows in a sample of `table` that it has."""
    sample = table.paths.iloc[:: len(table.paths) // _SAMPLE_ROW_COUNT + 1]
    return _match_path_suffixes(sample, pd.Index(manifest.paths)).dropna()


def _labels_differ(candidate: _Candidate, other: _Candidate, matched_paths: pd.Series) -> bool:
    labels, other_labels = (
        table.cells[table.list_columns(*_LABEL_ROLES)[0]]
        for table in (candidate.table, other.table)
    )
    pairs = set(zip(candidate.table.paths, labels, strict=True))
    return not pairs.issuperset(zip(matched_paths, other_labels[matched_paths.index], strict=True))


def _match_path_suffixes(paths: pd.Series, known_paths: pd.Index) -> pd.Series:
    """Return, for each of `paths`, the longest of `known_paths` that it ends with."""
    matches, unmatched = pd.Series(None, paths.index, dtype=object), paths
    while len(unmatched):
        is_known = unmatched.isin(known_paths)
        matches[unmatched.index[is_known]] = unmatched[is_known]
        unmatched = unmatched[~is_known & unmatched.str.contains("/", regex=False)]
        unmatched = unmatched.str.replace(r"^[^/]*/", "", regex=True)
    return matches


def join_manifests(table: ScoreTable, manifests: list[ScoreTable], one: Label | None) -> ScoreTable:
    """Return `table` with the columns of `manifests`, which replace its own of the same role."""
    splits = file_names.get_file_splits([manifest.file for manifest in manifests])
    metadata = pd.concat(
        _read_manifest_columns(manifest, one, split)
        for manifest, split in zip(manifests, splits, strict=True)
    )
    metadata = metadata.fillna("")
    metadata = metadata[~metadata.reset_index().duplicated().to_numpy()]
    files = format_truncated_list(manifest.file for manifest in manifests)
    if metadata.index.has_duplicates:
        path = metadata.index[metadata.index.duplicated()][0]
        raise GengapError(f"{files} has two different rows for '{path}'.")
    matched_paths = _match_path_suffixes(table.paths, metadata.index)
    if (is_unmatched := matched_paths.isna()).any():
        raise GengapError(
            f"{table.file}, row {format_truncated_list(table.cells.index[is_unmatched])}: "
            f"'{table.paths[is_unmatched].iloc[0]}' is not in {files}."
        )
    if unscored_count := len(metadata) - matched_paths.nunique():
        console.print_message(
            f"{table.file} has no score for {pluralize(unscored_count, 'image')} of {files}."
        )
    metadata = metadata.loc[matched_paths].set_axis(table.cells.index)
    for role in set(metadata.columns.get_level_values(0)) - {"slice"}:
        for column in table.list_columns(role, *(["label"] if role == "truth" else [])):
            table.set_role(column, "ignore", f"{files} gives it")
    joined = ScoreTable(
        table.file, table.cells.copy(), dict(table.roles), set(table.explicit_columns), table.notes
    )
    explicit_roles = {m.roles[column] for m in manifests for column in m.explicit_columns}
    # Slices come first, so that they keep their names, which are stored.
    for role, name in sorted(metadata.columns, key=lambda key: key[0] != "slice"):
        values = metadata[role, name]
        for column in [c for c in joined.cells if normalize_column_name(c) == name]:
            is_repeated = joined.roles[column] == "slice" and joined.cells[column].equals(values)
            if is_repeated or joined.roles[column] == "ignore":
                del joined.cells[column], joined.roles[column]
                joined.explicit_columns.discard(column)
            else:
                name = f"{name}_2"
        joined.cells[name], joined.roles[name] = values, role
        if role in explicit_roles:
            joined.explicit_columns.add(name)
    return joined


def _read_manifest_columns(
    manifest: ScoreTable, one: Label | None, file_split: str | None
) -> pd.DataFrame:
    """Return the columns of `manifest` under (role, normalized name), indexed by path."""
    for column in manifest.list_inferred_columns("detector", "seed"):
        is_generator = normalize_column_name(column) == "model" and not manifest.list_columns(
            "source"
        )
        manifest.set_role(column, "source" if is_generator else "slice")
    # A role that marks the score file's `label` as a prediction does not apply to the manifest.
    for column in columns.find_label_columns(manifest.cells):
        is_prediction = manifest.roles[column] in ("ignore", "top_class")
        if is_prediction and not manifest.list_columns("label", "truth"):
            manifest.set_role(column, "label")
    label_columns = manifest.list_columns("truth") + ground_truth.list_label_columns(manifest)
    labels = resolver.resolve_labels(
        [manifest.cells[column] for column in label_columns],
        manifest.get_column("source"),
        columns.resolve_directories(columns.strip_common_directory(manifest.paths)),
        manifest.file,
        one,
        manifest.list_columns("truth"),
    )
    for column in label_columns:
        manifest.set_role(column, "truth" if column == label_columns[0] else "slice")
    cells = {
        (role, normalize_column_name(column) if role == "slice" else role): manifest.cells[column]
        for column, role in manifest.roles.items()
        if role not in ("path", "directory", "truth", "ignore")
    }
    if labels.notna().all():
        cells["truth", "truth"] = labels
    if file_split:
        cells.setdefault(("split", "split"), pd.Series(file_split, manifest.cells.index))
    if not cells:
        raise GengapError(f"{manifest.file} holds neither scores nor labels.")
    return pd.DataFrame(cells).set_axis(manifest.paths)
