"""Builds a figure or table with a user's edits and style. Pages, previews and files share it."""

import contextlib
import inspect
from dataclasses import replace

from gengap.dashboard.charts.figure_types import Figure, Table
from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.filters import Filters
from gengap.dashboard.figures.registry import FIGURES, FigureRequest, Output, build_output
from gengap.dashboard.styling import restyle, subset
from gengap.dashboard.styling.display_style import DisplayStyle, split_label
from gengap.dashboard.styling.layout import DIMENSIONS, Dimension, Layout
from gengap.pipeline.common.errors import GengapError
from gengap.pipeline.store.results import Results

# Their order is their result, so a style's `order` does not apply.
_RANKINGS = frozenset({"leaderboard", "leaderboard_table", "ranking", "caught", "leaders"})


def resolve_style(style: DisplayStyle, context: Context) -> DisplayStyle:
    """Return `style` with the labels under which this study's figures show its names."""
    if style.is_empty:
        return style
    return context.results.get_or_compute(
        ("style", context.study, style.model_dump_json()),
        lambda: style.add_aliases(context.training_set_labels),
    )


def recompute_subset(results: Results, request: FigureRequest, layout: Layout) -> Output:
    """Build `request` from only the detectors and sources that `layout` keeps.

    Means, sample sizes and the caption then describe the subset. Raises GengapError if `layout`
    names a label that the whole output lacks.
    """
    output = build_output(results, request)
    chosen = {
        dimension: layout.select_labels(dimension, subset.list_labels(output).get(dimension, []))
        for dimension in DIMENSIONS
        if getattr(layout, dimension)
    }
    parameters = inspect.signature(FIGURES[request.exhibit].build).parameters
    key = next((name for name, p in parameters.items() if isinstance(p.default, Filters)), None)
    for dimension in chosen if key else ():
        assert key
        labels = subset.list_labels(output)[dimension]
        filters = Filters.model_validate(request.choices.get(key, {}))
        context = Context(results, request.study)
        narrowed, removed = _narrow_filters(context, filters, labels, chosen[dimension])
        if not removed:
            continue
        choices = request.choices | {key: narrowed.model_dump(exclude_defaults=True)}
        # A table of differences cannot be built without its baseline. Its rows are only hidden.
        with contextlib.suppress(GengapError):
            candidate = request.model_copy(update={"choices": choices})
            rebuilt = build_output(results, candidate)
            if _is_subset(subset.list_labels(rebuilt), chosen, dimension, removed):
                request, output = candidate, rebuilt
    return output


def apply_edits(
    output: Output,
    layout: Layout,
    style: DisplayStyle,
    name: str = "",
    *,
    is_clickable: bool = False,
) -> Output:
    """Return `output` with `style` and `layout` applied. `name` is its registered name, if any."""
    output = restyle.apply_order_and_colours(output, style, is_ranking=name in _RANKINGS)
    output = subset.select_subset(output, _select_labels(output, layout))
    output = subset.set_axis_range(output, "x", layout.x_range)
    output = subset.set_axis_range(output, "y", layout.y_range)
    output = restyle.apply_names(output, style, is_clickable=is_clickable)
    if (layout.title, layout.subtitle, layout.caption) == (None, None, None):
        return output
    title = output.title if layout.title is None else layout.title
    caption = output.caption if layout.caption is None else layout.caption
    if isinstance(output, Table):
        return replace(output, title=title, caption=caption, prepared={})
    subtitle = output.subtitle if layout.subtitle is None else layout.subtitle
    spec = output.full_spec | {"title": {"text": title, "subtitle": subtitle}}
    if output.grid and layout.subtitle is not None:
        spec["usermeta"] = spec["usermeta"] | {"note": subtitle}
    return Figure.from_spec(spec, output.frames, output.data, caption)


def _select_labels(output: Output, layout: Layout) -> subset.Labels:
    """Skip a label that recomputing removed, such as the mean over a group that is now empty."""
    dimensions = [dimension for dimension in DIMENSIONS if getattr(layout, dimension)]
    labels = subset.list_labels(output) if dimensions else {}
    return {
        name: [label for label in dict.fromkeys(getattr(layout, name)) if label in labels[name]]
        for name in dimensions
    }


def _list_names(label: str) -> set[str]:
    """Return the stored names that a chart's label or a table's row label may consist of."""
    return {*split_label(label), *split_label(label.partition(", ")[0])}


def _narrow_filters(
    context: Context, filters: Filters, labels: list[str], kept_labels: list[str]
) -> tuple[Filters, set[str]]:
    """Return filters without the names that only dropped labels have, and those labels."""
    kept = set().union(*map(_list_names, kept_labels))
    dropped = set().union(*map(_list_names, labels)) - kept
    sources = context.sources
    fakes = sources[sources["source"].isin(filters.list_generators(context))]
    reals = sources["source"][sources["is_real"]]
    column = "source" if dropped & set(fakes["source"]) or kept & set(fakes["source"]) else "kind"
    candidates = {  # filter: (names in labels, the values that the filter takes for them)
        "detectors": (context.models["detector"], context.models["detector"]),
        "generators": (fakes[column], fakes["source"]),
        "real_sources": (reals, reals),
    }
    removed: set[str] = set()
    for field, (names, values) in candidates.items():
        if names.isin(dropped).any() and names.isin(kept).any():
            update = {field: values[names.isin(kept)].unique().tolist()}
            filters = filters.model_copy(
                update=update | ({"families": []} if field == "generators" else {})
            )
            removed |= dropped & set(names)
    return filters, {label for label in labels if _list_names(label) & removed}


def _is_subset(
    labels: subset.Labels, chosen: subset.Labels, dimension: Dimension, removed: set[str]
) -> bool:
    """Return whether a filter removed those labels: a training set can have a generator's name."""
    has_chosen = all(set(kept) & set(labels.get(name, ())) for name, kept in chosen.items())
    return has_chosen and removed.isdisjoint(labels[dimension])
