"""Which figures and tables a study's export has. Only those that are written are built."""

import contextlib
from collections.abc import Iterator

from gengap.dashboard.exporting.export_item import ExportItem
from gengap.dashboard.exporting.presets import Preset
from gengap.dashboard.exporting.selection import Pin
from gengap.dashboard.figures import CHAPTERS, overview
from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.registry import FIGURES, Choices, NoDataError
from gengap.dashboard.styling.display_style import DisplayStyle

MAX_FILE_COUNT = 60  # of one study's default export, report.html included
DEFAULT_FORMATS = ("pdf", "png", "csv", "tex")
_MAX_SMALL_STUDY_GENERATOR_COUNT = 5
# Figure name: maximum count. The default export takes them in this order until it is full.
_CLASS_AND_CHANNEL_FIGURES = {
    "class_confusion": 2,
    "class_rates": 1,
    "cyclegans": 1,
    "claims": 3,
    "amplitude": 1,
    "compression": 1,
    "detected": 1,
}
_DETECTOR_FIGURES = {
    "leaderboard": 2,
    "leaderboard_table": 1,
    "worst_sources": 1,
    "methods_table": 1,
    "generalisation_gap": 1,
    "generator_heatmap": 1,
    "matrix": 3,
    "roc_curves": 1,
    "sources": 1,
    "families": 1,
    "false_alarms": 1,
    "robustness_by_detector": 2,
    "fooled": 1,
    "class_spectra": 1,
    "training_runs": 1,
    "flagged": 1,
    "ablation": 1,
    "difference": 1,
    "shortcuts": 1,
}


def is_class_or_channel_study(context: Context) -> bool:
    """Return whether the study is about classes or hidden channels, not about generalisation."""
    generators = context.sources.query("not is_real")["generator"]
    is_channel_study = len(generators) and (generators == "cyclegan").all()
    return bool(context.models["classes"].notna().all() or is_channel_study)


def rank_detectors(context: Context) -> list[str]:
    """Return the study's detectors, in the order of the leaderboard if it has one."""
    names = context.models["detector"].tolist()
    with contextlib.suppress(NoDataError):
        names[:0] = overview.compute_leaderboard(context, context.conditions[0])["detector"]
    return list(dict.fromkeys(names))


def build_all_items(context: Context, style: DisplayStyle) -> list[ExportItem]:
    """Build every figure and table that the study has data for, chapter by chapter."""
    modules = [module.__name__ for module in CHAPTERS.values()]
    items: list[ExportItem] = []
    for name in sorted(FIGURES, key=lambda name: modules.index(FIGURES[name].module)):
        all_choices = _list_choices(context, name)
        if name == "matrix":
            all_choices += _list_tpr_matrix_choices(context, all_choices)
        items += _iter_items(context, style, name, all_choices)
    return items


def build_main_items(context: Context, style: DisplayStyle, preset: Preset) -> list[ExportItem]:
    """Build the report's figures and tables. They take fewer than MAX_FILE_COUNT files."""
    items, file_count = [], 1
    for item in _iter_main_items(context, style):
        file_count += item.count_files(preset, DEFAULT_FORMATS)
        if file_count > MAX_FILE_COUNT:
            break
        items.append(item)
    return items


def _iter_main_items(context: Context, style: DisplayStyle) -> Iterator[ExportItem]:
    ranks = {name: rank for rank, name in enumerate(rank_detectors(context))}

    def get_sort_key(choices: Choices) -> tuple[bool, int]:
        detector = choices.get("detector") or (choices.get("model") or [""])[0]
        return not _is_headline(context, choices), ranks.get(detector, 0)

    max_counts = _DETECTOR_FIGURES | _CLASS_AND_CHANNEL_FIGURES
    if is_class_or_channel_study(context):
        max_counts = _CLASS_AND_CHANNEL_FIGURES | _DETECTOR_FIGURES
    for name, max_count in max_counts.items():
        all_choices = sorted(_list_choices(context, name), key=get_sort_key)
        if name == "matrix":  # the report offers the other conditions in its matrix selector
            all_choices = [choices for choices in all_choices if _is_headline(context, choices)]
            tpr_choices = _list_tpr_matrix_choices(context, all_choices[:max_count])
            all_choices = all_choices[: max_count if tpr_choices else 1] + tpr_choices
            max_count = len(all_choices)
        items = _iter_items(context, style, name, all_choices)
        yield from (item for _, item in zip(range(max_count), items, strict=False))


def _is_headline(context: Context, choices: Choices) -> bool:
    return choices.get("condition") in (None, *context.conditions[:1])


def _list_choices(context: Context, name: str) -> list[Choices]:
    try:
        return list(FIGURES[name].list_default_choices(context)) if name in FIGURES else []
    except NoDataError:
        return []


def _list_tpr_matrix_choices(context: Context, auc_choices: list[Choices]) -> list[Choices]:
    """A small study also gets its matrices of TPR, which can be low where the AUC is high."""
    if (~context.sources["is_real"]).sum() > _MAX_SMALL_STUDY_GENERATOR_COUNT:
        return []
    candidates = [
        choices | {"metric": "tpr"} for choices in auc_choices if _is_headline(context, choices)
    ]
    return [choices for choices in candidates if choices not in auc_choices]


def _iter_items(
    context: Context, style: DisplayStyle, name: str, all_choices: list[Choices]
) -> Iterator[ExportItem]:
    for choices in all_choices:
        with contextlib.suppress(NoDataError):
            yield ExportItem.from_request(
                context.results, Pin(exhibit=name, study=context.study, choices=choices), style
            )
