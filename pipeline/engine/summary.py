"""The result tables that are printed after a run, an evaluation or an import."""

from collections.abc import Sequence

import pandas as pd
from rich.text import Text

from gengap.pipeline.common import console
from gengap.pipeline.engine.leaderboard_summary import print_leaderboard
from gengap.pipeline.images.conditions import CLEAN, MATCHED
from gengap.pipeline.stats import aggregation
from gengap.pipeline.store import comparisons, methods_table, probes, training_sets
from gengap.pipeline.store.grouping import Grouping
from gengap.pipeline.store.input_sizes import find_reduced_input_sizes
from gengap.pipeline.store.methods_table import MODEL_FIELDS
from gengap.pipeline.store.pooled_metrics import compute_pooled_metrics
from gengap.pipeline.store.results import Results
from gengap.pipeline.store.selection import ScoreSelection

_MAX_CELL_ROWS = 40
_CELL_FIELDS = [*MODEL_FIELDS, "tested_on"]
_COLUMN_GAP = 3  # characters
_CONDITION_LABELS = {CLEAN: "original", MATCHED: "format-matched"}
_METHODS_TITLES: dict[tuple[str, ...], str] = {
    methods_table.PAPER_METRICS: "Accuracy / AP",
    methods_table.BALANCED_METRICS: "Balanced accuracy / AUC",
}
_MEAN_HEADERS = {"unseen": "unseen mean", "seen": "seen mean", "unknown": "mean"}
_REAL_EXPOSURE_SUFFIXES = {
    "unseen": ", source left out",
    "seen": ", source in training",
    "mixed": ", source in some training sets",
}
_CHANNEL_HEADERS = {
    "cycle": "cycle",
    "true_map": "from true map",
    "white": "white noise",
    "smooth": "smooth noise",
    "jpeg": "JPEG 75",
    "attack_before": "before attack",
    "attack_after": "after",
}


def print_summary(results: Results, study: str, tested_on: list[str] | None = None) -> pd.DataFrame:
    """Print the headline results of `study`, or only of the sources `tested_on`.

    Returns all of the study's rows of the view `metrics`.
    """
    conditions = comparisons.get_reported_conditions(results, study)
    headline = conditions[0]
    cells_by_condition = {}
    for condition in conditions:
        cells = training_sets.get_ranked_cells(results, study, condition)
        if len(cells := cells if tested_on is None else cells[cells["tested_on"].isin(tested_on)]):
            cells_by_condition[condition] = cells
    if headline in cells_by_condition:
        _print_cells(cells_by_condition)
        for condition, cells in cells_by_condition.items():
            _print_methods(results, cells, condition)
    _print_fpr_by_source(results, study, headline, tested_on)
    if tested_on is None:
        _print_headline(results, study, headline)
    if note := comparisons.format_unmatched_note(results, study):
        console.print_message(note)
    accuracy = probes.get_class_accuracy(results, study)
    _print_class_accuracy(accuracy[accuracy["condition"] == headline])
    _print_channel_probes(probes.get_channel_summary(results, study))
    if tested_on is None:
        print_leaderboard(results, study)
    console.print_message(f"Stored as '{study}' in {results.path}. `gengap dashboard` shows it.")
    return results.get_metrics(study)


def _print_headline(results: Results, study: str, condition: str) -> None:
    """Print the values of the dashboard's leaderboard: each detector, pooled over images."""
    selection = ScoreSelection(study, (condition,))
    rows = compute_pooled_metrics(results, selection, Grouping(common_images=True))
    rows = rows.assign(is_seen=rows["exposure"] == "seen").dropna(subset="auc")
    if rows.empty:
        return
    rows = rows.sort_values(["is_seen", "auc"], ascending=[True, False], kind="stable")
    console.print_table(
        ("detector", "generators", "real sources", "pooled AUC", "TPR", "FPR", "fake / real"),
        (
            (
                row.detector,
                f"{row.n_generators} {row.exposure}".removesuffix(" unknown"),
                row.real_exposure,
                f"{row.auc:.3f}",
                f"{row.tpr:.1%}",
                f"{row.fpr:.1%}",
                f"{row.n_fake:,} / {row.n_real:,}",
            )
            for row in rows.itertuples()
        ),
    )
    console.print_message(
        f"Pooled over the images that all compared detectors scored, "
        f"{_describe_condition(condition)}; TPR and FPR at probability 0.5."
    )


def _print_cells(cells_by_condition: dict[str, pd.DataFrame]) -> None:
    """Print AUC, TPR and FPR under the first condition, and the AUC under each further one."""

    def average_seeds(condition: str, metric: str) -> pd.DataFrame:
        means = aggregation.compute_means(cells_by_condition[condition], metric, _CELL_FIELDS)
        return means.set_index(_CELL_FIELDS)

    headline, *other_conditions = cells_by_condition
    cells = cells_by_condition[headline]
    table = cells.groupby(_CELL_FIELDS, sort=False)[["seen", "n_real", "n_fake"]].first()
    table = table.join(average_seeds(headline, "auc")[["auc", "auc_low", "auc_high"]])
    table = table.assign(**{rate: average_seeds(headline, rate)[rate] for rate in ("tpr", "fpr")})
    table = table.assign(**{name: average_seeds(name, "auc")["auc"] for name in other_conditions})
    notes = [f"Test split, {_describe_condition(headline)}; TPR and FPR at probability 0.5."]
    if len(table) > _MAX_CELL_ROWS:
        table = table.loc[table["auc"].fillna(1).groupby(MODEL_FIELDS, sort=False).idxmin()]
        notes.insert(0, "Each model's worst generator.")
    if (seed_count := cells["seed"].nunique()) > 1:
        notes.append(f"Means over up to {seed_count} seeds, whose variance the intervals include.")
    table["unseen"] = ~table["seen"].fillna(True)
    if table["unseen"].any():
        notes.append("* marks a generator that the model has not seen.")
    if cells["auc"].isna().all():  # otherwise the table of methods prints this note
        notes.append(aggregation.format_common_images_note(cells))

    def format_row(names: tuple[str, ...], cell: pd.Series) -> list[str]:
        texts = [
            f"{cell['auc']:.3f} ({cell['auc_low']:.3f}-{cell['auc_high']:.3f})",
            f"{cell['tpr']:.1%}",
            f"{cell['fpr']:.1%}",
            *(f"{cell[name]:.3f}" for name in other_conditions),
            f"{cell['n_fake']:,} / {cell['n_real']:,}",
        ]
        generator = f"{names[2]} *" if cell["unseen"] else names[2]
        return [*names[:2], generator, *("" if "nan" in text else text for text in texts)]

    header = ["detector", "trained on", "tested on", "AUC (95%)", "TPR", "FPR"]
    header += [f"{_CONDITION_LABELS[name]} AUC" for name in other_conditions]
    console.print_table([*header, "fake / real"], (format_row(*row) for row in table.iterrows()))
    console.print_message(" ".join(filter(None, notes)))


def _print_methods(results: Results, cells: pd.DataFrame, condition: str) -> None:
    """Print the table of methods, with one row for each detector and training set."""
    if cells["auc"].isna().all():
        return
    table = methods_table.tabulate_methods(results, cells)
    columns = [
        (generator, _format_methods_column(rows))
        for generator, rows in table.by_generator.groupby("tested_on", sort=False)
    ]
    columns += [
        (_MEAN_HEADERS[exposure], _format_methods_column(rows.drop(columns="exposure")))
        for exposure, rows in table.means.groupby("exposure", sort=False)
    ]
    reduced_sizes = find_reduced_input_sizes(results, cells["study"].iloc[0])
    size_list = ", ".join(f"{name} {size} px" for name, size in reduced_sizes.items())
    models = cells[MODEL_FIELDS].drop_duplicates().itertuples(index=False, name=None)
    _print_wide_table(
        ["detector", "trained on", *(name for name, _ in columns)],
        [[*model, *(texts.get(model, "") for _, texts in columns)] for model in models],
        label_column_count=2,
    )
    notes = [
        f"{_METHODS_TITLES[table.metrics]} in percent, {_describe_condition(condition)}; "
        "accuracy at probability 0.5. A mean is a macro average over generators.",
        size_list and f"Reduced input size: {size_list}.",
        "± is the standard deviation over seeds." if table.by_generator["sd"].notna().any() else "",
        table.common_cells.format_note(),
    ]
    console.print_message(" ".join(filter(None, notes)))


def _format_methods_column(rows: pd.DataFrame) -> dict[tuple[str, ...], Text]:
    """Return each model's text in one column, with the best values in bold and * if unseen."""
    rows = rows.dropna(subset="value")
    percentages = (100 * rows["value"]).round(1)
    by_metric = percentages.groupby(rows["metric"])
    is_best = (percentages == by_metric.transform("max")) & (by_metric.transform("size") > 1)
    texts: dict[tuple[str, ...], list[Text]] = {}
    for row in rows.assign(is_bold=is_best & rows["is_comparable"].all()).itertuples():
        text = f"{100 * row.value:.1f}" + ("" if pd.isna(row.sd) else f" ± {100 * row.sd:.1f}")
        styled = Text(text, "bold" if row.is_bold else "")
        texts.setdefault((row.detector, row.trained_on), []).append(styled)
    column = {model: Text(" / ").join(values) for model, values in texts.items()}
    if "exposure" in rows:
        for model in rows[rows["exposure"] == "unseen"].set_index(MODEL_FIELDS).index.unique():
            column[model].append(" *")
    return column


def _print_fpr_by_source(
    results: Results, study: str, condition: str, selected_sources: list[str] | None
) -> None:
    """Print each real source's FPR, unless there is one source, which `_print_cells` covers."""
    sources = results.list_sources(study)
    if sources["is_real"].sum() == 1 and any(map(len, sources["against"])):
        return
    rates = comparisons.compute_fpr_by_source(results, ScoreSelection(study, (condition,)))
    if selected_sources is not None:
        rates = rates[rates["source"].isin(selected_sources)]
    if rates.empty:
        return
    names, rows = [name for name in sources["source"] if name in set(rates["source"])], []
    for (detector, exposure), group in rates.groupby(["detector", "real_exposure"], sort=False):
        texts = {
            row.source: f"{row.fpr:.1%} ({100 * row.fpr_low:.1f}-{100 * row.fpr_high:.1f}) "
            f"of {row.n_real:,}"
            for row in group.itertuples()
        }
        label = detector + _REAL_EXPOSURE_SUFFIXES.get(exposure, "")
        rows.append([label, *(texts.get(name, "") for name in names)])
    _print_wide_table(["FPR", *names], rows, label_column_count=1)
    console.print_message(
        f"False positive rate (FPR) on each real source at probability 0.5, "
        f"{_describe_condition(condition)}, with 95% intervals."
    )


def _print_wide_table(
    header: Sequence[str], rows: Sequence[Sequence[str | Text]], label_column_count: int
) -> None:
    """Split a table to fit the terminal's width. Each part repeats the label columns."""
    widths = [max(map(len, column)) + _COLUMN_GAP for column in zip(header, *rows, strict=True)]
    parts: list[list[int]] = []
    for index in range(label_column_count, len(header)):
        if not parts or sum(widths[i] for i in (*parts[-1], index)) > console.stderr_console.width:
            parts.append(list(range(label_column_count)))
        parts[-1].append(index)
    for part in parts:
        console.print_table([header[i] for i in part], ([row[i] for i in part] for row in rows))


def _print_class_accuracy(accuracy: pd.DataFrame) -> None:
    if accuracy.empty:
        return
    rows = (
        (
            r.model,
            r.classes,
            f"{r.accuracy:.1%} ({r.accuracy_low:.1%} to {r.accuracy_high:.1%})",
            r.n,
        )
        for r in accuracy.itertuples()
    )
    console.print_table(("model", "classes", "accuracy (95% interval)", "n"), rows)


def _print_channel_probes(summary: pd.DataFrame) -> None:
    if summary.empty:
        return
    rows = (
        (source, *("" if pd.isna(value) else f"{value:.3f}" for value in values))
        for source, *values in summary[["source", *_CHANNEL_HEADERS]].itertuples(index=False)
    )
    console.print_table(("CycleGAN", *_CHANNEL_HEADERS.values()), rows)
    console.print_message(
        "Mean absolute errors on real test images, from 0 to 1. The noise amplitude is 3/255."
    )


def _describe_condition(condition: str) -> str:
    label = _CONDITION_LABELS.get(condition)
    return f"{label} images" if label else f"condition {condition}"
