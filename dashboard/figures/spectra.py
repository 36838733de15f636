"""The spectra of real and fake images, and the weights of spectral models."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from gengap.dashboard.charts import primitives, spectrum_charts, style
from gengap.dashboard.charts.cell_charts import MAX_LINE_COUNT
from gengap.dashboard.charts.figure_types import Figure
from gengap.dashboard.charts.style import Palette
from gengap.dashboard.figures.context import Context, describe_model
from gengap.dashboard.figures.filters import NO_FILTERS, Filters
from gengap.dashboard.figures.registry import Choices, filter_equal, register_figure, require_rows
from gengap.dashboard.figures.wording import MIN_HEADLINE_IMAGE_COUNT, get_condition_label
from gengap.pipeline.common.errors import GengapError, format_unknown_name
from gengap.pipeline.store import spectra

GRID_COLUMN_COUNT = 6  # sources in one figure of 2-D spectra
NO_IMAGES = "Spectra are computed from images, and this study has only scores."
_NO_PAIR = "A difference needs both real and fake images."
_CLASS_PALETTE = Palette({"real": style.NEUTRAL_COLOUR, "fake": style.RED})
_CHART_HEIGHT = 310
_DEFAULT_REAL_COUNT = 2


def list_sources(context: Context, filters: Filters = NO_FILTERS) -> list[str]:
    """Return the selected generators, after the real sources that they are compared with."""
    generators = filters.list_generators(context)
    sources = context.sources.set_index("source")
    paired = set(sources["against"][generators].explode().dropna())
    reals = [name for name in sources.index[sources["is_real"]] if name in paired or not paired]
    return [*(filters.real_sources or reals), *generators]


def list_default_sources(
    context: Context, condition: str, filters: Filters = NO_FILTERS
) -> list[str]:
    """Return the largest real sources and the generators that differ most from real images."""
    rings = _get_rings(context, condition, list_sources(context, filters), filters)
    generators = _find_peaks(rings)["source"].tolist()
    others = rings[~rings["source"].isin(generators)].drop_duplicates("source")
    other_count = max(_DEFAULT_REAL_COUNT, MAX_LINE_COUNT - len(generators))
    return [*others.nlargest(other_count, "n")["source"], *generators][:MAX_LINE_COUNT]


def summarize_spectra(
    context: Context, condition: str, filters: Filters = NO_FILTERS
) -> tuple[str, list[str]]:
    """Return the answer in one sentence, and badges for the facts that qualify it."""
    classes = _get_class_spectra(context, condition, filters)
    if classes["difference"].isna().all():
        return _NO_PAIR, []
    peak = classes.loc[classes["difference"].abs().idxmax()]
    sentence = f"The mean fake spectrum differs most from the real one {_describe_peak(peak)}"
    peaks = _find_peaks(_get_rings(context, condition, list_sources(context, filters), filters))
    if len(peaks) > 1 and peaks["n"].iloc[0] >= MIN_HEADLINE_IMAGE_COUNT:
        largest = peaks.iloc[0]
        sentence += f"; {largest['source']} has the largest trace, {largest['difference']:+.2f}"
    counts = classes.groupby("label")["n"].max()
    badges = [f"n = {counts['fake']:,} fake, {counts['real']:,} real"]
    if counts.min() < MIN_HEADLINE_IMAGE_COUNT:
        badges.append("small sample")
    return f"{sentence}.", badges


def _list_headline_choices(context: Context) -> Iterator[Choices]:
    yield {"condition": context.conditions[0]}


def _list_condition_choices(context: Context) -> Iterator[Choices]:
    return ({"condition": condition} for condition in context.conditions[:2])


@register_figure("class_spectra", _list_headline_choices)
def build_class_spectra_figure(
    context: Context, condition: str, filters: Filters = NO_FILTERS
) -> Figure:
    rings = _get_class_spectra(context, condition, filters)
    chart = spectrum_charts.build_spectrum_chart(rings, "label", _CLASS_PALETTE)
    subtitle = f"{get_condition_label(condition)}; pooled over images; bands: ±1 standard deviation"
    return Figure(
        style.set_title_and_size(chart, "Mean spectrum", subtitle, _CHART_HEIGHT),
        rings,
        f"The radially averaged log spectrum of real and of fake images. {subtitle}.",
    )


@register_figure("class_difference", _list_headline_choices)
def build_class_difference_figure(
    context: Context, condition: str, filters: Filters = NO_FILTERS
) -> Figure:
    rings = _get_class_spectra(context, condition, filters).dropna(subset="difference")
    require_rows(rings, _NO_PAIR)
    chart = spectrum_charts.build_difference_chart(rings, "label", _CLASS_PALETTE)
    subtitle = f"{get_condition_label(condition)}; pooled over images; band: 95% interval"
    return Figure(
        style.set_title_and_size(chart, "Fake minus real", subtitle, _CHART_HEIGHT),
        rings,
        f"The mean log spectrum of fake images minus that of real images. {subtitle}.",
    )


@register_figure("ring_spectra", _list_condition_choices)
def build_ring_spectra_figure(
    context: Context, condition: str, sources: Sequence[str] = (), filters: Filters = NO_FILTERS
) -> Figure:
    rings, baseline, note = _select_lines(context, condition, sources, filters, "mean")
    chart = spectrum_charts.build_spectrum_chart(rings, "source", context.palette, baseline)
    subtitle = f"{note}; bands: ±1 standard deviation"
    return Figure(
        style.set_title_and_size(chart, "Spectrum by source", subtitle, _CHART_HEIGHT),
        pd.concat([rings, baseline]),
        f"The radially averaged log spectrum of each source. {subtitle}.",
    )


@register_figure("ring_differences", _list_condition_choices)
def build_ring_differences_figure(
    context: Context, condition: str, sources: Sequence[str] = (), filters: Filters = NO_FILTERS
) -> Figure:
    rings, baseline, note = _select_lines(context, condition, sources, filters, "difference")
    chart = spectrum_charts.build_difference_chart(rings, "source", context.palette, baseline)
    subtitle = f"{note}; bands: 95% intervals"
    return Figure(
        style.set_title_and_size(chart, "Generator minus real", subtitle, _CHART_HEIGHT),
        pd.concat([rings, baseline]),
        f"Each generator's mean log spectrum minus that of its paired real images. {subtitle}.",
    )


def _list_grid_choices(context: Context) -> Iterator[Choices]:
    for part in range(1, math.ceil(len(context.sources) / GRID_COLUMN_COUNT) + 1):
        yield {"condition": context.conditions[:2][-1], "part": part}


@register_figure("mean_spectra", _list_grid_choices)
def build_mean_spectra_figure(
    context: Context, condition: str, part: int = 1, sources: Sequence[str] = ()
) -> Figure:
    """Build the 2-D spectra of the `part`-th GRID_COLUMN_COUNT of `sources`, or of all sources."""
    conditions = [context.conditions[0], condition]
    planes = spectra.get_2d_spectra(context.results, context.study, conditions)
    values = np.concatenate([plane.ravel() for plane in require_rows(planes, NO_IMAGES)["plane"]])
    low, high = np.percentile(values, [2, 99.5])
    names = list(sources or context.sources["source"])
    names = names[(part - 1) * GRID_COLUMN_COUNT : part * GRID_COLUMN_COUNT]
    cells = require_rows(planes[planes["source"].isin(names)])
    cells = cells.rename(columns={"source": "column", "condition": "row"})
    subtitle = f"{style.format_sample_size(cells['n'])}; the zero frequency is at the centre"
    chart = primitives.build_image_grid(
        cells.assign(row=cells["row"].map(get_condition_label)),
        116,
        (low, high),
        "Mean log magnitude",
        style.make_title("Mean 2-D spectrum", subtitle),
    )
    caption = (
        "The mean 2-D log spectrum of each source. The zero frequency is at the centre, and the "
        "edges are at half a cycle per pixel."
    )
    return Figure(chart, primitives.tabulate_planes(cells, ("source", "condition")), caption)


def _list_spectral_model_choices(context: Context) -> list[Choices]:
    weights = spectra.get_ring_weights(context.results, context.study)
    return weights[["detector", "trained_on"]].drop_duplicates().to_dict("records")


@register_figure("ring_weights", _list_spectral_model_choices)
def build_ring_weights_figure(context: Context, detector: str, trained_on: str) -> Figure:
    weights = spectra.get_ring_weights(context.results, context.study)
    detector_weights = filter_equal(weights, detector=detector)
    rows = require_rows(filter_equal(detector_weights, trained_on=trained_on))
    chart = spectrum_charts.build_weights_chart(rows, detector_weights["weight"].abs().max())
    model = describe_model({"detector": detector, "trained_on": trained_on})
    subtitle = "On standardised rings; above zero, more energy at that frequency means fake"
    return Figure(
        style.set_title_and_size(chart, "Ring weights", subtitle, _CHART_HEIGHT),
        rows,
        f"The ring weights of {model}. {subtitle}.",
    )


def _get_class_spectra(context: Context, condition: str, filters: Filters) -> pd.DataFrame:
    sources = list_sources(context, filters)
    rings = spectra.get_class_spectra(context.results, context.study, condition, sources)
    return require_rows(rings, "The selected sources have no spectra under this condition.")


def _get_rings(
    context: Context, condition: str, sources: Sequence[str], filters: Filters
) -> pd.DataFrame:
    rings = spectra.get_ring_spectra(context.results, context.study, filters.real_sources)
    return rings[(rings["condition"] == condition) & rings["source"].isin(sources)]


def _find_peaks(rings: pd.DataFrame) -> pd.DataFrame:
    """Return each generator's ring of largest absolute difference, small samples last."""
    rings = rings.dropna(subset="difference")
    ranked = rings.assign(
        is_large=rings["n"] >= MIN_HEADLINE_IMAGE_COUNT, magnitude=rings["difference"].abs()
    ).sort_values(["is_large", "magnitude"], ascending=False, kind="stable")
    return ranked.drop_duplicates("source")


def _describe_peak(ring: pd.Series) -> str:
    return (
        f"at {ring['frequency']:.2f} cycles per pixel, "
        f"by {ring['difference']:+.2f} in log magnitude"
    )


def _select_lines(
    context: Context, condition: str, sources: Sequence[str], filters: Filters, field: str
) -> tuple[pd.DataFrame, pd.DataFrame, str]:
    """Return the rings to draw, those under the headline condition if they fit too, and a note."""
    if unknown := sorted(set(sources) - set(context.sources["source"])):
        raise GengapError(format_unknown_name("source", unknown[0], context.sources["source"]))
    names = sources[:MAX_LINE_COUNT] or list_default_sources(context, condition, filters)
    rings = require_rows(_get_rings(context, condition, names, filters), NO_IMAGES)
    rings = require_rows(rings.dropna(subset=field), "Select a generator that has real images.")
    names, headline = rings["source"].unique().tolist(), context.conditions[0]
    note = get_condition_label(condition)
    if len(context.sources) > MAX_LINE_COUNT:
        note += f"; {len(names)} of {len(context.sources)} sources"
    if condition == headline or 2 * len(names) > MAX_LINE_COUNT:
        return rings, rings[:0], note
    baseline = _get_rings(context, headline, names, filters).dropna(subset=field)
    return rings, baseline, f"{note}; dotted: {get_condition_label(headline)}"
