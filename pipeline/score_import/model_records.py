"""Building the model and score records of an import from its score rows."""

from collections.abc import Sequence

import pandas as pd

from gengap.pipeline.common import cache, console
from gengap.pipeline.common.errors import AmbiguousInputError, format_truncated_list, pluralize
from gengap.pipeline.readers import columns
from gengap.pipeline.score_import import checkpoints, score_columns
from gengap.pipeline.score_import.model_columns import MODEL_KEY
from gengap.pipeline.score_import.score_table import ScoreTable
from gengap.pipeline.stats.aggregation import UNKNOWN
from gengap.pipeline.stats.score_scales import clip_infinite_logits
from gengap.pipeline.store.records import ModelName, ModelRecord, Scores

_SCORE_SET_KEY = ["source", "condition", "split"]
_SCORE_KEY = [*MODEL_KEY, *_SCORE_SET_KEY, "position", "epoch"]


def reject_repeated_scores(rows: pd.DataFrame, score_tables: Sequence[ScoreTable]) -> None:
    """Raise if a model scores an image twice, and name a column that tells the scores apart."""
    rows = rows.fillna({"epoch": -1})  # NaN would not equal itself
    if (repeated := rows[rows.duplicated(_SCORE_KEY, keep=False)]).empty:
        return
    first = repeated.iloc[0]
    same_image = repeated[(repeated[_SCORE_KEY] == first[_SCORE_KEY]).all(axis=1)]
    locations = format_truncated_list(same_image["file"] + " row " + same_image["row"].astype(str))
    advice = "If these are different detectors, conditions or sources, add a column of that name."
    if column := _find_distinguishing_column(repeated, score_tables):
        advice = (
            f"The column '{column}' tells these rows apart. Add --role {column}=condition, or if "
            f"it names the model or the generator, --role {column}=detector or {column}=source."
        )
    raise AmbiguousInputError(
        f"'{first['path']}' is scored more than once by {first['detector']}: {locations}. {advice}"
    )


def _find_distinguishing_column(
    repeated: pd.DataFrame, score_tables: Sequence[ScoreTable]
) -> str | None:
    """Return the unused column with the fewest values that makes the `repeated` rows unique."""
    unused = pd.concat(
        {
            str(table.file): table.cells[table.list_inferred_columns("slice", "ignore")]
            for table in score_tables
        }
    )
    cells = unused.reindex(pd.MultiIndex.from_frame(repeated[["file", "row"]])).fillna("")
    for column in cells.nunique().sort_values(kind="stable").index:
        values = cells[column]
        is_unique = not repeated[_SCORE_KEY].assign(value=values.to_numpy()).duplicated().any()
        is_output = score_columns.parse_score_name(column).is_generic
        if is_unique and not is_output and values.nunique() <= max(2, len(values) / 2):
            return str(column)
    return None


def build_model_records(
    rows: pd.DataFrame, is_real_by_source: dict[str, bool]
) -> tuple[list[ModelRecord], list[Scores]]:
    """Of several checkpoints, the last is the model: choosing the best would use test images."""
    rows = rows.assign(trained_on=_match_source_spelling(rows))
    models, all_scores = [], []
    for (detector, trained_on, seed), model_rows in rows.groupby(MODEL_KEY, sort=False):
        name = ModelName(detector, trained_on, int(seed))
        curve = checkpoints.compute_test_curve(model_rows, is_real_by_source)
        last_epoch = None
        if model_rows["epoch"].nunique() > 1:
            last_epoch = int(model_rows["epoch"].max())
            model_rows = model_rows[model_rows["epoch"] == last_epoch]
            console.print_message(
                f"{detector}: stored the scores of the last epoch, {last_epoch}, and the test "
                f"metrics of {pluralize(len(curve), 'checkpoint')}."
            )
        model_rows = model_rows.assign(logit=clip_infinite_logits(model_rows["logit"].to_numpy()))
        ordered = model_rows.sort_values("position", kind="stable")
        score_sets = [
            Scores(
                name,
                source,
                condition,
                split,
                members["position"].to_numpy(int),
                members["logit"].to_numpy(),
            )
            for (source, condition, split), members in ordered.groupby(_SCORE_SET_KEY, sort=False)
        ]
        digests = sorted(
            (
                scores.source,
                scores.condition,
                scores.split,
                cache.compute_digest(scores.logits.tobytes()),
            )
            for scores in score_sets
        )
        training_sources = None if trained_on == UNKNOWN else trained_on.split("+")
        fingerprint = cache.compute_digest(digests)
        model = ModelRecord(name, "imported", "imported", fingerprint, training_sources)
        model.epochs, model.best_epoch = curve, last_epoch
        models.append(model)
        all_scores += score_sets
    return models, all_scores


def _match_source_spelling(rows: pd.DataFrame) -> pd.Series:
    """Return `trained_on` in the sources' letter case, or a seen source would count as unseen."""
    sources = set(rows["source"].unique())
    spellings = {source.casefold(): source for source in sorted(sources)}

    def respell_names(trained_on: str) -> str:
        names = trained_on.split("+")
        respelt = (
            name if name in sources else spellings.get(name.casefold(), name) for name in names
        )
        return trained_on if trained_on == UNKNOWN else "+".join(sorted(respelt))

    return columns.map_unique(rows["trained_on"], respell_names)
