"""Paired tests between two detectors, and the ablation table of differences from a baseline."""

from collections.abc import Iterator

import pandas as pd

from gengap.dashboard.charts import dot_plots, style
from gengap.dashboard.charts.figure_types import Column, Columns, Figure, Table
from gengap.dashboard.figures import overview
from gengap.dashboard.figures.compare import Novelty, apply_novelty, get_default_novelty
from gengap.dashboard.figures.context import Context, ModelKey
from gengap.dashboard.figures.filters import NO_FILTERS, Filters
from gengap.dashboard.figures.registry import Choices, NoDataError, filter_equal, register_figure
from gengap.dashboard.figures.wording import LABEL_SEPARATOR, get_condition_label, join_sentences
from gengap.pipeline.common.errors import GengapError, pluralize
from gengap.pipeline.stats import intervals
from gengap.pipeline.stats.aggregation import UNKNOWN
from gengap.pipeline.store import cell_metrics, paired
from gengap.pipeline.store.paired import PairedComparison
from gengap.pipeline.store.selection import ScoreSelection

Side = tuple[str] | tuple[str, str] | ModelKey  # a detector, then its training set, then its seed
_MEAN_LABEL = "(mean)"
_SIGNIFICANCE_LEVEL = 0.05
_NO_COMMON_SCORES = "These have no stored test scores in common under this condition."


def list_sides(context: Context) -> dict[str, Side]:
    """Map a URL value to each detector and, if it has several, to each of its training sets."""
    sides: dict[str, Side] = {}
    training_sets = context.cells.groupby("detector", sort=False)["trained_on"].unique()
    for detector, names in training_sets.items():
        sides[f"{context.study}/{detector}"] = (detector,)
        if len(names) > 1:
            sides |= {f"{context.study}/{detector}/{name}": (detector, name) for name in names}
    return sides


def describe_side(context: Context, side: Side) -> str:
    detector, trained_on, seed = (*side, None, None)[:3]
    name = str(detector)
    if trained_on not in (None, UNKNOWN):
        name += f" trained on {context.training_set_labels[str(trained_on)]}"
    return name if seed is None else f"{name}, seed {seed}"


def list_default_pairs(context: Context) -> Iterator[Choices]:
    """Yield the two best detectors or, if there is only one, two of its training sets."""
    headline = context.conditions[0]
    try:
        rows = overview.compute_leaderboard(context, headline).dropna(subset="auc")
    except NoDataError:
        return
    is_seen = rows["exposure"] == "seen"
    candidates = {get_default_novelty(context, headline): rows[~is_seen]} | {"any": rows}
    for novelty, ranked in candidates.items():
        if len(detectors := ranked["detector"].unique()) > 1:
            first, second = detectors[:2]
            yield {
                "first": (first,),
                "second": (second,),
                "condition": headline,
                "novelty": novelty,
            }
            return
    if len(sides := [side for side in list_sides(context).values() if len(side) > 1]) > 1:
        yield {"first": sides[-1], "second": sides[0], "condition": headline, "novelty": "any"}


def compare_sides(
    context: Context, first: Side, second: Side, condition: str, novelty: Novelty, filters: Filters
) -> dict[str, PairedComparison]:
    """Return a comparison for each exposure, unseen first. It is empty without common scores."""
    all_detectors = filters.model_copy(update={"detectors": []})
    selection = apply_novelty(all_detectors.to_selection(context, condition), novelty)
    return context.results.get_or_compute(
        ("paired comparison", selection, tuple(first), tuple(second)),
        lambda: paired.compare_by_exposure(
            context.results,
            _select_side_cells(context, selection, first),
            _select_side_cells(context, selection, second),
            selection,
        ),
    )


def summarize_comparison(
    context: Context, first: Side, second: Side, condition: str, novelty: Novelty, filters: Filters
) -> str:
    """Return the result of the first exposure's mean, and how many generators show it alone."""
    comparisons = _require_comparisons(context, first, second, condition, novelty, filters)
    exposure, (generators, overall, _) = next(iter(comparisons.items()))
    first_name, second_name = describe_side(context, first), describe_side(context, second)
    if overall["p"] >= _SIGNIFICANCE_LEVEL:
        result = f"{first_name} and {second_name} do not differ significantly"
    else:
        result = (
            f"{first_name} is {'ahead of' if overall['difference'] > 0 else 'behind'} {second_name}"
        )
    p_value = "p < 0.0001" if overall["p"] < 1e-4 else f"p = {overall['p']:.2g}"
    significant = generators["difference"][generators["p_holm"] < _SIGNIFICANCE_LEVEL]
    scope = pluralize(len(generators), "generator") + (
        "" if exposure == "unknown" else f" ({exposure})"
    )
    return join_sentences(
        f"On {scope}, {result}: mean AUC {overall['first']:.3f} against {overall['second']:.3f}, "
        f"a difference of {style.format_with_interval(overall, 'difference', '+.3f')}, {p_value}.",
        f"After Holm's adjustment, the first is ahead on {(significant > 0).sum()} and the "
        f"second on {(significant < 0).sum()}; the intervals are not adjusted."
        if len(generators) > 1
        else "",
    )


@register_figure("difference", list_default_pairs)
def build_difference_figure(
    context: Context,
    first: Side,
    second: Side,
    condition: str,
    novelty: Novelty = "any",
    filters: Filters = NO_FILTERS,
) -> Figure:
    choices = context, first, second, condition, novelty, filters
    rows = _tabulate_comparisons(_require_comparisons(*choices))
    title = f"{describe_side(context, first)} minus {describe_side(context, second)}"
    subtitle = f"{get_condition_label(condition)}; paired 95% intervals, not adjusted"
    row_height = 30 if len(rows) <= 12 else 18
    chart = dot_plots.build_difference_chart(rows)
    chart = style.set_title_and_size(chart, title, subtitle, row_height * len(rows))
    caption = join_sentences(
        f"Paired differences in AUC ({get_condition_label(condition)}).",
        summarize_comparison(*choices),
    )
    return Figure(chart, rows.drop(columns=["row", "is_mean"]), caption)


@register_figure("paired_test", list_default_pairs)
def build_paired_test_table(
    context: Context,
    first: Side,
    second: Side,
    condition: str,
    novelty: Novelty = "any",
    filters: Filters = NO_FILTERS,
) -> Table:
    comparisons = _require_comparisons(context, first, second, condition, novelty, filters)
    columns: Columns = {
        "row": "Generator",
        "first": Column("AUC, first", ".3f"),
        "second": Column("AUC, second", ".3f"),
        "difference": Column("Difference", "+.3f"),
        "p": Column("p", ".2g"),
        "p_holm": Column("p, Holm-adjusted", ".2g"),
        "n": Column("Fakes", ",.0f"),
    }
    caption = join_sentences(
        f"Paired test of {describe_side(context, first)} (first) against "
        f"{describe_side(context, second)} (second), on the images that both scored "
        f"({get_condition_label(condition)}). Only the last p-value is adjusted for multiple "
        "comparisons; the intervals are not.",
        _describe_seeds(list(comparisons.values())),
    )
    return Table("Paired test", _tabulate_comparisons(comparisons), columns, caption)


def _list_ablation_choices(context: Context) -> Iterator[Choices]:
    for pair in list_default_pairs(context):
        yield {"baseline": pair["first"], "condition": pair["condition"]}


@register_figure("ablation", _list_ablation_choices)
def build_ablation_table(
    context: Context, baseline: Side, condition: str, filters: Filters = NO_FILTERS
) -> Table:
    """Build the table of each variant minus `baseline`.

    The variants are the other detectors and, if `baseline` names a training set, its detector's
    other training sets.
    """
    records = []
    all_comparisons: list[PairedComparison] = []
    for variant in _list_variants(context, baseline, filters):
        comparisons = compare_sides(context, variant, baseline, condition, "any", filters)
        all_comparisons += comparisons.values()
        for exposure, comparison in comparisons.items():
            record = comparison.overall.to_dict() | {
                "detector": variant[0],
                "variant": _label_side(context, variant),
                "exposure": exposure,
                "generators": f"{len(comparison.generators)} {exposure}".removesuffix(" unknown")
                .replace("first", "variant")
                .replace("second", "baseline"),
            }
            for rate in ("tpr", "fpr"):
                test = comparison.test_mean_difference(rate)
                record |= {
                    rate + end: 100 * test[f"difference{end}"] for end in ("", "_low", "_high")
                }
            records.append(record)
    if not records:
        raise NoDataError(
            "No other detector or training set has test scores in common with this one."
        )
    rows = pd.DataFrame(records).sort_values(
        "exposure", key=lambda names: names != "unseen", kind="stable"
    )
    rows["p_holm"] = intervals.adjust_holm(rows["p"].to_numpy())
    columns: Columns = {
        "variant": "Variant",
        "generators": "Generators",
        "first": Column("Mean AUC", ".3f"),
        "second": Column("Baseline", ".3f"),
        "difference": Column("AUC change", "+.3f"),
        "p_holm": Column("p, Holm", ".2g"),
        "tpr": Column("TPR change", "+.1f"),
        "fpr": Column("FPR change", "+.1f"),
    }
    caption = join_sentences(
        f"Paired differences from {describe_side(context, baseline)} "
        f"({get_condition_label(condition)}), as means over generators. TPR and FPR are in "
        f"percentage points at {filters.describe_operating_point(context)}. The p-values of the "
        "AUC are Holm-adjusted over rows; the intervals are not.",
        _describe_seeds(all_comparisons),
    )
    return Table("Ablation", rows.reset_index(drop=True), columns, caption)


def _list_variants(context: Context, baseline: Side, filters: Filters) -> list[Side]:
    _select_side_cells(context, ScoreSelection(context.study), baseline)
    cells = cell_metrics.select_cells(context.results, filters.to_selection(context))
    models = context.models[context.models["model"].isin(cells["model"])]
    variants: list[Side] = []
    for detector, names in models.groupby("detector", sort=False)["trained_on"].unique().items():
        if detector != baseline[0]:
            variants.append(
                (detector, baseline[1])
                if len(baseline) > 1 and baseline[1] in names
                else (detector,)
            )
        elif len(baseline) > 1:
            variants += [(detector, name) for name in names if name != baseline[1]]
    return variants


def _label_side(context: Context, side: Side) -> str:
    training_sets = [context.training_set_labels[str(name)] for name in side[1:2]]
    return LABEL_SEPARATOR.join([side[0], *training_sets])


def _select_side_cells(context: Context, selection: ScoreSelection, side: Side) -> pd.DataFrame:
    keys = dict(zip(("detector", "trained_on", "seed"), side, strict=False))
    if filter_equal(context.models, **keys).empty:
        raise GengapError(f"'{context.study}' has no model {'/'.join(map(str, side))}.")
    # A model that is requested by its training set need not be ranked.
    cells = cell_metrics.select_cells(context.results, selection, ranked=len(side) == 1)
    return filter_equal(cells, **keys)


def _require_comparisons(
    context: Context, first: Side, second: Side, condition: str, novelty: Novelty, filters: Filters
) -> dict[str, PairedComparison]:
    if not (comparisons := compare_sides(context, first, second, condition, novelty, filters)):
        raise NoDataError(_NO_COMMON_SCORES)
    return comparisons


def _tabulate_comparisons(comparisons: dict[str, PairedComparison]) -> pd.DataFrame:
    """Return each exposure's mean, followed by its generators from the lowest difference up."""
    parts = []
    for exposure, (generators, overall, _) in comparisons.items():
        rows = generators.sort_values("difference", kind="stable").assign(is_mean=False)
        if len(generators) > 1:
            mean = {**overall.drop("study"), "source": _MEAN_LABEL, "is_mean": True}
            rows = pd.concat([pd.DataFrame([mean]), rows])
        suffix = LABEL_SEPARATOR + exposure if len(comparisons) > 1 else ""
        parts.append(rows.assign(exposure=exposure, row=rows["source"] + suffix))
    return pd.concat(parts, ignore_index=True)


def _describe_seeds(comparisons: list[PairedComparison]) -> str:
    seed_counts = pd.concat(
        one.common_cells.rows.groupby("first")["seed"].nunique() for one in comparisons
    )
    if seed_counts.min() > 1:
        return "Both include the variance over seeds."
    return "With one seed, a result holds for that trained model only."
