"""A study's sources, the findings of its audit, its duplicates, and the effect of matching."""

from collections.abc import Collection

import pandas as pd

from gengap.dashboard.charts import data_charts, style
from gengap.dashboard.charts.figure_types import Column, Columns, Figure, Table
from gengap.dashboard.charts.training_charts import SPLIT_LABELS
from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.registry import filter_equal, register_figure, require_rows
from gengap.dashboard.figures.wording import EXPOSURE_LABELS, LABEL_SEPARATOR, join_sentences
from gengap.pipeline.common.errors import format_truncated_list, pluralize
from gengap.pipeline.data.audit import merge_findings_by_kind
from gengap.pipeline.images.conditions import CLEAN, MATCHED
from gengap.pipeline.store import comparisons, duplicates, queries
from gengap.pipeline.store.grouping import Grouping
from gengap.pipeline.store.pooled_metrics import compute_pooled_metrics
from gengap.pipeline.store.records import Finding
from gengap.pipeline.store.selection import ScoreSelection

_COUNT_LABELS = {
    "n_train": "Training",
    "n_valid": "Validation",
    "n_test": "Test",
    "n_unreadable": "Unreadable",
    "left_out": "Excluded",
}
_SPLIT_COUNTS = ["n_train", "n_valid", "n_test"]
_FILE_PROPERTIES = {
    "format": "Format",
    "jpeg_quality": "JPEG quality",
    "size": "Pixel size",
    "bytes_per_pixel": "Bytes per pixel",
}
# How the answer names the problems other than shortcuts, by the findings' `kind`.
_PROBLEM_PHRASES = {
    "duplicates_across_splits": "{images} of the test set duplicated in training",
    "near_duplicates_across_splits": "{images} of the test set nearly duplicated in training",
    "duplicates_in_valid": "{images} of the validation set duplicated in training",
    "duplicates_across_labels": "{images} labelled both real and fake",
    "groups_across_splits": "{images} whose group spans splits",
    "twins_across_splits": "{images} of the test set with a counterpart in training",
    "valid_repeats_test": "a validation split that repeats the test set",
    "imbalance": "unequal classes for {generators}",
    "unreadable": "{images} that cannot be read",
}
_MAX_PROBLEM_COUNT = 2  # named in the answer
_MAX_BAR_COUNT = 16  # more sources are summed by class
_CHART_HEIGHT = 320


def format_paired_reals(context: Context, names: Collection[str]) -> str:
    """Format the real sources that a generator is compared with."""
    if len(names) > 2 and len(names) == context.sources["is_real"].sum():
        return f"all {len(names)} real sources"
    return style.format_list(names) if len(names) else ""


def summarize_audit(context: Context) -> str:
    """Return the audit's main problems in one sentence."""
    findings = queries.get_audit_findings(context.results, context.study)
    if findings.empty and (context.models["method"] == "imported").all():
        counts = context.sources.groupby("is_real")["n_test"].sum()
        return (
            f"The test set has {counts.get(True, 0):,} real and {counts.get(False, 0):,} fake "
            "images; they came as scores, so their files were not audited."
        )
    problems = filter_equal(findings, severity="problem")
    phrases = []
    if shortcut_count := problems["source"][problems["kind"].isin(_FILE_PROPERTIES)].nunique():
        generators = pluralize(int((~context.sources["is_real"]).sum()), "generator")
        phrases.append(
            f"file properties that reveal the label for {shortcut_count} of {generators}"
        )
    for kind, template in _PROBLEM_PHRASES.items():
        if len(rows := filter_equal(problems, kind=kind)):
            images, generators = (
                pluralize(rows["count"].sum(), "image"),
                pluralize(len(rows), "generator"),
            )
            phrases.append(template.format(images=images, generators=generators))
    if not phrases:
        return "The audit found no shortcut in the files and no leak between splits."
    if (other_count := len(phrases) - _MAX_PROBLEM_COUNT) > 0:
        phrases[_MAX_PROBLEM_COUNT:] = [pluralize(other_count, "other problem")]
    return f"The audit found {style.format_list(phrases)}."


def list_audit_badges(context: Context) -> list[str]:
    """Return what the run did about the audit's problems."""
    badges = []
    if excluded_count := int(context.sources["left_out"].sum()):
        badges.append(f"{pluralize(excluded_count, 'image')} excluded")
    if context.sources["matching"].notna().any():
        unmatched = comparisons.list_unmatched_detectors(context.results, context.study)
        exception = f", except for {format_truncated_list(unmatched)}" if unmatched else ""
        if context.conditions[0] == MATCHED and _list_matched_detectors(context):
            badges.append(f"headline is format-matched{exception}")
        else:
            badges.append("headline is on original images")
    return badges


def merge_findings(findings: pd.DataFrame) -> list[Finding]:
    """Return `findings` as the command prints them, with those of one kind merged."""
    rows = findings[list(Finding._fields)].to_numpy()
    return list(merge_findings_by_kind([Finding(*row) for row in rows]))


def describe_matching(context: Context) -> str | None:
    """Describe the matching transform, which detectors it applies to, and its effect on one."""
    sources = context.sources.dropna(subset="matching")
    if sources.empty:
        return None
    problem = "File properties reveal the label."
    if not (detectors := _list_matched_detectors(context)):
        return f"{problem} No detector has results on format-matched images, so all may use this."
    level = "partly format-matched" if (sources["matching"] != MATCHED).any() else "format-matched"
    others = [name for name in context.models["detector"].unique() if name not in detectors]
    subject = f"results of {format_truncated_list(detectors, 5)}" if others else "results"
    usage = f"The headline {subject} are on {level} images."
    if context.conditions[0] != MATCHED:
        usage = f"The headline is on original images; the {subject} on {level} ones are a control."
    steps = f"At most, matching means: {max(sources['matching_note'], key=len)}."
    effect = ""
    if len(aucs := _compute_matching_effect(context)):
        best = aucs.loc[aucs["clean_auc"].idxmax()]
        exposure = "" if best["exposure"] == "unknown" else f" of {best['exposure']} generators"
        effect = (
            f"The pooled AUC of {best['detector']} is {best['clean_auc']:.3f} on original images"
            f"{exposure} and {best['matched_auc']:.3f} on matched ones."
        )
    exception = (
        f"All results of {format_truncated_list(others, 5)} are on unmatched images, and may "
        "depend on those properties."
    )
    return join_sentences(problem, usage, steps, effect, exception if others else "")


@register_figure("sources")
def build_sources_table(context: Context) -> Table:
    sources = context.sources
    rows = sources.assign(
        label=sources["is_real"].map({True: "real", False: "fake"}),
        against=[format_paired_reals(context, names) for names in sources["against"]],
    )
    columns: Columns = {
        "source": "Source",
        "label": "Label",
        **({"kind": "Family"} if (sources["kind"] != sources["source"]).any() else {}),
        **{name: Column(text, ",.0f") for name, text in _COUNT_LABELS.items() if rows[name].any()},
        "against": "Compared with",
    }
    return Table("Sources", rows, columns, "The number of images of each source, by split.")


@register_figure("balance")
def build_balance_figure(context: Context) -> Figure:
    sources = context.sources[["source", "is_real", *_SPLIT_COUNTS]]
    sizes = sources[_SPLIT_COUNTS].sum(axis=1)
    bars = sources
    if len(sources) > _MAX_BAR_COUNT:
        by_class = sources.groupby("is_real", sort=False)
        names = by_class.size().map(lambda count: pluralize(count, "source"))
        bars = by_class[_SPLIT_COUNTS].sum().assign(source=names).reset_index()
    labels = bars["is_real"].map({True: "real", False: "fake"})
    counts = bars.assign(row=bars["source"] + LABEL_SEPARATOR + labels)
    real_count = sizes[sources["is_real"]].sum()
    subtitle = f"{real_count:,} real and {sizes.sum() - real_count:,} fake images"
    chart = style.set_title_and_size(
        data_charts.build_balance_chart(counts),
        "Class balance",
        subtitle,
        min(_CHART_HEIGHT, 64 * len(counts)),
    )
    return Figure(chart, sources, "The number of images of each source, by split.")


@register_figure("shortcuts")
def build_shortcuts_figure(context: Context) -> Figure:
    rows = queries.get_audit_findings(context.results, context.study).dropna(subset="auc")
    rows = pd.DataFrame(_FILE_PROPERTIES.items(), columns=["kind", "property"]).merge(rows)
    chart = data_charts.build_shortcuts_chart(require_rows(rows, "No files were audited."))
    subtitle = "One point for each generator, against its real images; original files"
    return Figure(
        style.set_title_and_size(chart, "Shortcuts in the files", subtitle, _CHART_HEIGHT),
        rows[["source", "kind", "count", "auc", "severity"]],
        "How well one property of the original files separates each generator from its real "
        "images. A significant AUC above 0.6 is a shortcut, except for bytes per pixel, which "
        "depends on the content too.",
    )


@register_figure("matching_effect")
def build_matching_effect_table(context: Context) -> Table:
    rows = require_rows(_compute_matching_effect(context), "This study is not format-matched.")
    columns: Columns = {
        "detector": "Detector",
        "generators": "Generators",
        "clean_auc": Column("AUC, original images", ".3f"),
        "matched_auc": Column("AUC, format-matched", ".3f"),
    }
    caption = (
        "Pooled AUC before and after file properties are equalised between the classes, with 95% "
        "intervals. Detectors that read only unmatched images are omitted."
    )
    rows = rows.assign(generators=rows["exposure"].map(EXPOSURE_LABELS))
    return Table("Format matching", rows, columns, caption)


@register_figure("audit")
def build_audit_table(context: Context) -> Table:
    rows = require_rows(queries.get_audit_findings(context.results, context.study))
    columns: Columns = {"severity": "Severity", "message": "Finding", "kind": "Check"}
    return Table("Audit", rows, columns, "Shortcuts, duplicates, imbalance and unreadable files.")


# Not exported by default, because it lists the names of training files.
@register_figure("duplicates", lambda _: [])
def build_duplicates_table(context: Context, relation: str | None = None) -> Table:
    pairs = duplicates.list_duplicate_pairs(context.results, context.study)
    pairs = require_rows(filter_equal(pairs, relation=relation) if relation else pairs)
    splits = {
        f"{prefix}split": pairs[f"{prefix}split"].map(SPLIT_LABELS).fillna("Training or validation")
        + pairs[f"{prefix}excluded"].map({True: ", excluded"}).fillna("")
        for prefix in ("", "twin_")
    }
    rows = pairs.assign(**splits).fillna({"twin_image": "(name not stored)", "twin_source": ""})
    columns: Columns = {
        "image": "Image",
        "split": "Split",
        "twin_image": "Twin",
        "twin_split": "Twin's split",
        "match": "Match",
        "source": "Source",
        "twin_source": "Twin's source",
    }
    caption = (
        "Every image that has an exact or near duplicate, with a twin from an earlier split where "
        "there is one. A near duplicate differs only as a resized or recompressed copy does."
    )
    return Table("Duplicates", rows, columns, caption)


@register_figure("unreadable")
def build_unreadable_table(context: Context) -> Table:
    rows = require_rows(queries.list_unreadable_images(context.results, context.study))
    columns: Columns = {name: name.capitalize() for name in rows}
    return Table("Unreadable files", rows, columns, "The files that were skipped.")


@register_figure("studies", lambda _: [])
def build_studies_table(context: Context) -> Table:
    columns: Columns = {
        "study": "Study",
        "title": "Title",
        "sources": Column("Sources", ",.0f"),
        "models": Column("Models", ",.0f"),
        "updated": "Updated (UTC)",
    }
    studies = context.results.list_studies()
    return Table("Studies", studies, columns, "The studies in this database.")


def _list_matched_detectors(context: Context) -> list[str]:
    """Return the detectors that scored format-matched images."""
    scored = context.results.list_scored_sources(context.study)
    matched_sources = context.sources.dropna(subset="matching")["source"]
    is_matched = (scored["condition"] == MATCHED) & scored["source"].isin(matched_sources)
    detectors = context.models["detector"][
        context.models["model"].isin(scored["model"][is_matched])
    ]
    unmatched = comparisons.list_unmatched_detectors(context.results, context.study)
    return [name for name in detectors.unique() if name not in unmatched]


def _compute_matching_effect(context: Context) -> pd.DataFrame:
    """Return `clean_auc` and `matched_auc` for each matched detector and exposure."""
    detectors = tuple(_list_matched_detectors(context))
    if not detectors or CLEAN not in context.conditions:
        return pd.DataFrame()
    selection = ScoreSelection(context.study, (CLEAN, MATCHED), detectors)
    rows = compute_pooled_metrics(context.results, selection, Grouping()).dropna(subset="auc")
    aucs = rows.set_index(["detector", "exposure"])[["condition", "auc", "auc_low", "auc_high"]]
    clean, matched = (
        filter_equal(aucs, condition=name).add_prefix(f"{name}_") for name in (CLEAN, MATCHED)
    )
    return clean.join(matched, how="inner").reset_index()
