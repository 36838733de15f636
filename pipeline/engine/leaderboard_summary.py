"""The leaderboard that is printed after a study of several pretrained detectors."""

import pandas as pd

from gengap.pipeline.common import console
from gengap.pipeline.stats.aggregation import UNKNOWN
from gengap.pipeline.store import leaderboard
from gengap.pipeline.store.pooled_metrics import DEFAULT_ROC_FPR
from gengap.pipeline.store.results import Results


def print_leaderboard(results: Results, study: str) -> None:
    """Print nothing unless `study` has both classes and several models, none trained in it."""
    models = results.list_models(study)
    has_both_classes = results.list_sources(study)["is_real"].nunique() == 2
    if len(models) < 2 or (models["trained_on"] != UNKNOWN).any() or not has_both_classes:
        return
    for condition in results.list_conditions(study):
        _print_ranking(leaderboard.build_leaderboard(results, study, condition), condition)
        _print_pairs(leaderboard.compute_same_subject_aucs(results, study, condition), condition)
    for detector, sources in leaderboard.get_known_sources(results, study).items():
        console.print_message(f"{detector} is known to have trained on: {', '.join(sources)}.")


def _print_ranking(table: pd.DataFrame, condition: str) -> None:
    fixed_fpr_header = f"TPR at {DEFAULT_ROC_FPR:.0%} FPR"
    rows = (
        (
            row["detector"],
            _format_interval(row, "auc", ".3f"),
            _format_interval(row, "tpr_at_fpr", ".0%"),
            f"{row['tpr']:.0%}",
            f"{row['fpr']:.1%}",
            "" if pd.isna(row["images_per_second"]) else f"{row['images_per_second']:.3g}",
        )
        for _, row in table.iterrows()
    )
    console.print_table(("detector", "AUC", fixed_fpr_header, "TPR", "FPR", "images/s"), rows)
    console.print_message(
        f"Leaderboard, {condition}: pooled over images, with 95% intervals. TPR and FPR are at "
        "each detector's own threshold."
    )


def _print_pairs(table: pd.DataFrame, condition: str) -> None:
    if table.empty:
        return
    table = table.assign(text=[_format_interval(row, "auc", ".2f") for _, row in table.iterrows()])
    texts = table.pivot_table("text", "detector", "fake", "first", fill_value="", sort=False)
    console.print_table(("detector", *texts.columns), texts.itertuples())
    console.print_message(f"AUC against only the real images of the same subjects, {condition}.")


def _format_interval(row: pd.Series, metric: str, format_spec: str) -> str:
    value, low, high = (row[metric + suffix] for suffix in ("", "_low", "_high"))
    if pd.isna(value):
        return ""
    bounds = "" if pd.isna(low) else f" ({low:{format_spec}}-{high:{format_spec}})"
    return f"{value:{format_spec}}{bounds}"
