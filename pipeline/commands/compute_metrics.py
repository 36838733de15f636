"""The `compute_metrics` API function: pooled metrics of a study, by any dimension."""

from collections.abc import Iterable, Mapping

import pandas as pd

from gengap.pipeline.common import paths
from gengap.pipeline.common.errors import GengapError
from gengap.pipeline.common.paths import PathLike
from gengap.pipeline.stats.probabilities import to_logit
from gengap.pipeline.store.grouping import Grouping
from gengap.pipeline.store.pooled_metrics import compute_pooled_metrics
from gengap.pipeline.store.rates import FprTarget
from gengap.pipeline.store.results import Results
from gengap.pipeline.store.selection import ScoreSelection

_KEY_COLUMNS = ("detector", "model", "condition")


def compute_metrics(
    study: str,
    *,
    by: str | Iterable[str] = (),
    where: Mapping[str, object] | None = None,
    threshold: float | None = None,
    false_alarms: float | None = None,
    db: PathLike | None = None,
) -> pd.DataFrame:
    """Compute each model's metrics, pooled over its test images.

    Args:
        study: The name of a stored study.
        by: Columns to group by: `source`, `kind`, a manifest column, or a file property such as
            `width`. Columns with many numbers or dates are binned. A generator's row is compared
            with the real sources paired with it; a real source's row has only an FPR.
        where: Maps such a column, or `detector`, `model` or `condition`, to a value or a list of
            values to keep. Naming only generators keeps all real images, and the reverse.
        threshold: The probability from which an image is flagged. By default, each model's own.
        false_alarms: A target FPR, which sets each model's threshold as `calibrate` does.
        db: The database path. By default, `$GENGAP_DB` or `results.duckdb`.

    Returns:
        One row for each model, condition and value of the `by` columns, with the columns
        `detector`, `model`, `condition`, the `by` columns, `n_real`, `n_fake`, and `tpr`, `fpr`,
        `precision`, `balanced_accuracy`, `auc`, `ap`, `accuracy`, `f1` and `tpr_at_1pct_fpr`, each
        with 95% bounds as `_low` and `_high`. A metric is NaN if a class it needs has no images.

    Raises:
        GengapError: If the study, a column or a value is unknown, if `threshold` or
            `false_alarms` is outside (0, 1), or if both are given.
    """
    filters = {name: _to_texts(values) for name, values in (where or {}).items()}
    if empty := [name for name, values in filters.items() if not values]:
        raise GengapError(f"where[{empty[0]!r}] is empty; expected at least one value.")
    detectors, models, conditions = (filters.pop(name, ()) for name in _KEY_COLUMNS)
    selection = ScoreSelection(
        study,
        conditions,
        detectors,
        models=models,
        where=tuple(filters.items()),
        operating_point=resolve_operating_point(threshold, false_alarms),
    )
    columns = tuple(name for name in dict.fromkeys(_to_texts(by)) if name not in _KEY_COLUMNS)
    with Results(paths.get_database_path(db)) as results:
        rows = compute_pooled_metrics(results, selection, Grouping(columns, "model"))
    if rows.empty and false_alarms is not None:
        raise GengapError(
            f"false_alarms needs real images to set a threshold on, and the selection from "
            f"'{study}' has none. Pass threshold instead."
        )
    rows = rows.drop(columns=["n_generators", "n_seeds", "real_exposure"])
    return rows.rename(columns=lambda name: name.replace("tpr_at_fpr", "tpr_at_1pct_fpr"))


def resolve_operating_point(
    threshold: float | None, false_alarms: float | None
) -> float | FprTarget | None:
    """Convert a probability or a target FPR to the operating point of a `ScoreSelection`."""
    if threshold is not None and false_alarms is not None:
        raise GengapError("Pass either threshold or false_alarms, not both.")
    for name, value in (("threshold", threshold), ("false_alarms", false_alarms)):
        if value is not None and not 0 < value < 1:
            raise GengapError(f"{name} is {value:g}; expected a value between 0 and 1, exclusive.")
    if false_alarms is not None:
        return FprTarget(false_alarms)
    return None if threshold is None else to_logit(threshold)


def _to_texts(values: object) -> tuple[str, ...]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        return (str(values),)
    return tuple(map(str, values))
