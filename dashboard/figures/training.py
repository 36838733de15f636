"""Training curves of one or several runs, and a model's reliability diagram.

A run is a detector with one training set. Its seeds are averaged.
"""

from collections.abc import Iterator, Sequence
from typing import Literal

import pandas as pd

from gengap.dashboard.charts import style, training_charts
from gengap.dashboard.charts.cell_charts import MAX_LINE_COUNT
from gengap.dashboard.charts.figure_types import Figure
from gengap.dashboard.charts.style import Palette
from gengap.dashboard.charts.training_charts import CURVE_TITLES, SPLIT_LABELS
from gengap.dashboard.figures.context import Context, ModelKey, describe_model, get_model_key
from gengap.dashboard.figures.filters import NO_FILTERS, Filters
from gengap.dashboard.figures.registry import Choices, filter_equal, register_figure, require_rows
from gengap.dashboard.figures.wording import LABEL_SEPARATOR
from gengap.pipeline.common.errors import pluralize
from gengap.pipeline.stats.aggregation import UNKNOWN
from gengap.pipeline.store import queries, training_curves
from gengap.pipeline.store.rates import to_name_list

Run = tuple[str, str]  # detector, training set
CurveMetric = Literal["loss", "accuracy", "auc", "f1", "learning_rate"]
Split = Literal["valid", "train", "test"]

_RUN_KEY = ["detector", "trained_on"]
_FRAMINGS = {"crop": "crops of", "resize": "images resized to", "centre": "a central square, at"}
_METRIC_NOUNS = {"loss": "loss", "accuracy": "accuracy", "auc": "AUC", "f1": "F1"}
_SPLIT_PALETTE = Palette({"Validation": style.ORANGE, "Training": style.BLUE, "Test": "#009E73"})
_CHART_HEIGHT = 310


def get_epochs(context: Context, runs: Sequence[Run] = ()) -> pd.DataFrame:
    """Return the rows of `training_curves` of `runs`, or of all runs."""
    epochs = training_curves.get_training_curves(context.results, context.study)
    return epochs[pd.MultiIndex.from_frame(epochs[_RUN_KEY]).isin(runs)] if runs else epochs


def list_runs(context: Context) -> list[Run]:
    return list(get_epochs(context)[_RUN_KEY].drop_duplicates().itertuples(index=False, name=None))


def list_default_runs(context: Context, filters: Filters = NO_FILTERS) -> list[Run]:
    """Return the runs with several epochs or, of too many, each detector's widest training set."""
    epochs = get_epochs(context)
    if epochs["detector"].isin(filters.detectors).any():
        epochs = epochs[epochs["detector"].isin(filters.detectors)]
    epoch_counts = epochs.groupby(_RUN_KEY, sort=False)["epoch"].nunique()
    runs = epoch_counts.index[epoch_counts > 1].tolist() or epoch_counts.index.tolist()
    if len(runs) > MAX_LINE_COUNT and len({detector for detector, _ in runs}) > 1:
        sizes = {
            (model.detector, model.trained_on): len(to_name_list(model.saw))
            for model in context.models.itertuples()
        }
        runs = [
            max((run for run in runs if run[0] == detector), key=sizes.__getitem__)
            for detector in dict.fromkeys(detector for detector, _ in runs)
        ]
    return runs[:MAX_LINE_COUNT]


def list_splits(epochs: pd.DataFrame) -> list[str]:
    return [split for split in SPLIT_LABELS if (epochs["split"] == split).any()]


def list_metrics(epochs: pd.DataFrame) -> list[str]:
    return [metric for metric in CURVE_TITLES if epochs[metric].notna().any()]


def format_run_label(context: Context, run: Run) -> str:
    detector, trained_on = run
    if trained_on == UNKNOWN:
        return detector
    return LABEL_SEPARATOR.join([detector, context.training_set_labels[trained_on]])


def summarize_runs(
    context: Context, runs: Sequence[Run], splits: Sequence[str] = ()
) -> tuple[str, list[str]]:
    """Return the best epoch of the best run in one sentence, and badges that qualify it."""
    epochs = get_epochs(context, runs)
    candidates = (
        (split, metric, curves)
        for split in splits or list_splits(epochs)
        for metric in _METRIC_NOUNS
        if len(
            curves := training_curves.average_over_seeds(filter_equal(epochs, split=split), metric)
        )
    )
    if (candidate := next(candidates, None)) is None:
        return "These runs have no loss, accuracy, AUC or F1.", []
    split, metric, curves = candidate
    # An epoch that only some seeds reached is not comparable with the others.
    curves = curves[curves["seeds"] == curves.groupby(_RUN_KEY)["seeds"].transform("max")]
    best = curves.loc[curves[metric].idxmin() if metric == "loss" else curves[metric].idxmax()]
    run_count = len(curves.drop_duplicates(_RUN_KEY))
    subject = f"Of these {run_count} runs, {{}} reaches the" if run_count > 1 else "{} reaches its"
    sentence = (
        f"{subject.format(describe_model(best))} {'lowest' if metric == 'loss' else 'highest'} "
        f"{SPLIT_LABELS[split].lower()} {_METRIC_NOUNS[metric]}, "
        f"{best[metric]:{'.1%' if metric == 'accuracy' else '.3g'}}, at epoch {best['epoch']}."
    )
    badges = [f"mean of {pluralize(best['seeds'], 'seed')}"] if best["seeds"] > 1 else []
    if split == "test":
        badges.append("optimistic: epoch chosen on test images")
    elif curves["trained_on"].nunique() > 1:
        badges.append(f"each run has its own {SPLIT_LABELS[split].lower()} images")
    return sentence, badges


def describe_input(model: pd.Series) -> str:
    """Return a sentence that says how the model's input is cut from an image."""
    if model["framing"] == "whole":
        return "It read whole images."
    if model["framing"] not in _FRAMINGS or pd.isna(model["size"]):
        return "It read images through its own preprocessing."
    return f"It read {_FRAMINGS[model['framing']]} {model['size']:.0f} pixels."


def _list_metric_choices(context: Context) -> Iterator[Choices]:
    epochs = get_epochs(context, list_default_runs(context))
    if epochs["epoch"].nunique() > 1:
        yield from ({"field": metric} for metric in list_metrics(epochs)[:2])


@register_figure("training_runs", _list_metric_choices)
def build_training_runs_figure(
    context: Context,
    field: CurveMetric = "loss",
    runs: Sequence[Run] = (),
    splits: Sequence[Split] = (),
    filters: Filters = NO_FILTERS,
) -> Figure:
    """Overlay `runs`. Without `splits`, use the first of valid, train and test that has `field`."""
    epochs = get_epochs(context, runs or list_default_runs(context, filters)).dropna(subset=field)
    epochs = epochs[epochs["split"].isin(splits or list_splits(epochs)[:1])]
    require_rows(epochs, f"These runs have no {CURVE_TITLES[field]} curve for this split.")
    split_labels = [SPLIT_LABELS[split] for split in list_splits(epochs)]
    curves = training_curves.average_over_seeds(epochs, field)
    run_keys = list(zip(curves["detector"], curves["trained_on"], strict=True))
    all_runs = list(dict.fromkeys(run_keys))
    drawn_runs = all_runs[: MAX_LINE_COUNT // len(split_labels)]
    if len(dict(drawn_runs)) == len(drawn_runs):
        labels, palette = {run: run[0] for run in drawn_runs}, context.detector_palette
    else:
        labels = {run: format_run_label(context, run) for run in drawn_runs}
        palette = Palette.from_names(labels.values())
    curves = curves.assign(run=[labels.get(run) for run in run_keys]).dropna(subset="run")
    chart = training_charts.build_curve_chart(curves, "run", field, palette, curves[:0])
    notes = [style.format_list(split_labels).capitalize() + " images", _describe_seeds(curves)]
    if len(drawn_runs) < len(all_runs):
        notes.append(f"{len(drawn_runs)} of {len(all_runs)} runs")
    title, subtitle = CURVE_TITLES[field], "; ".join(notes)
    return Figure(
        style.set_title_and_size(chart, title, subtitle, _CHART_HEIGHT),
        curves.drop(columns="run"),
        f"{title} of each training run by epoch. {subtitle}.",
    )


def _list_run_choices(context: Context) -> Iterator[Choices]:
    epochs = get_epochs(context).query("epoch > 1")
    for run in epochs.drop_duplicates("detector")[_RUN_KEY].to_dict("records"):
        yield from (run | {"field": field} for field in ("loss", "accuracy"))


@register_figure("training_curve", _list_run_choices)
def build_training_curve_figure(
    context: Context, detector: str, trained_on: str, field: CurveMetric
) -> Figure:
    epochs = get_epochs(context, [(detector, trained_on)]).dropna(subset=field)
    require_rows(epochs, f"This run has no {CURVE_TITLES[field]} curve.")
    curves = training_curves.average_over_seeds(epochs, field)
    kept = epochs[epochs["kept"] & (epochs["split"] == list_splits(epochs)[0])]
    chart = training_charts.build_curve_chart(
        curves, "split", field, _SPLIT_PALETTE, kept[["split", "epoch", field]]
    )
    subtitle = _describe_seeds(curves) + ("; circled: the stored checkpoint" if len(kept) else "")
    title, subtitle = CURVE_TITLES[field], subtitle.capitalize()
    return Figure(
        style.set_title_and_size(chart, title, subtitle, _CHART_HEIGHT),
        epochs,
        f"{title} of {describe_model(epochs.iloc[0])} by epoch. {subtitle}.",
    )


def _list_model_choices(context: Context) -> Iterator[Choices]:
    for _, model in context.models.drop_duplicates("detector").iterrows():
        yield {"model": get_model_key(model)}


@register_figure("reliability", _list_model_choices)
def build_reliability_figure(context: Context, model: ModelKey) -> Figure:
    row, view = context.get_model(model), context.get_view(model, context.conditions[0])
    fakes = context.sources[context.sources["source"].isin(to_name_list(row["saw"]))]
    require_rows(fakes, "Reliability is measured on the generators that a model trained on.")
    sources = [*fakes["source"], *fakes["against"].explode().dropna()]
    stored_bins = require_rows(queries.compute_reliability_bins(context.results, view, sources))
    bins_by_scores, calibration = {"as stored": stored_bins}, "No temperature was fitted."
    if pd.notna(temperature := row["temperature"]):
        bins_by_scores["before calibration"] = queries.compute_reliability_bins(
            context.results, view, sources, temperature
        )
        calibration = f"Its temperature, {temperature:.2f}, was fitted on validation images."
    bins = pd.concat(bins_by_scores, names=["scores"]).reset_index(level=0)
    subtitle = (
        f"{stored_bins['n'].sum():,} test images of its training sources, seed {row['seed']}; 95% "
        "intervals; the diagonal is ideal"
    )
    chart = training_charts.build_reliability_chart(bins)
    caption = (
        f"Reliability diagram of {describe_model(row)} on test images of its training sources, "
        f"with both classes weighted equally. {calibration}"
    )
    return Figure(
        style.set_title_and_size(chart, "Reliability", subtitle, _CHART_HEIGHT), bins, caption
    )


def _describe_seeds(curves: pd.DataFrame) -> str:
    if (seed_count := curves["seeds"].max()) == 1:
        return "one seed"
    return f"mean and range over up to {seed_count} seeds"
