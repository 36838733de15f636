"""A study's methods section, generated from every stored setting that affects a result."""

import json
from collections.abc import Iterator
from typing import Any

import pandas as pd

from gengap.dashboard.charts.style import format_list
from gengap.dashboard.figures import data
from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.training import describe_input
from gengap.pipeline.common.errors import pluralize
from gengap.pipeline.common.labels import SPLITS
from gengap.pipeline.images.matching_transform import MatchingTransform
from gengap.pipeline.store import probes
from gengap.pipeline.store.redaction import Redactor

# An option without a phrase is printed as `name = value`, so that a new one is never omitted.
_OPTION_PHRASES = {
    "backbone": "backbone {}",
    "revision": "revision {:.8}",
    "batch_size": "batches of {}",
    "learning_rate": "learning rate {:g}",
    "weight_decay": "weight decay {:g}",
    "label_smoothing": "label smoothing {:g}",
    "dropout": "dropout {:g}",
    "schedule": "a {} schedule",
    "jpeg": "JPEG on {:.0%} of crops",
    "blur": "blur on {:.0%} of crops",
    "keep": "keeping the {} epoch",
    "patience": "stopping after {} epochs without gain",
    "thumbnail": "a second network that reads a thumbnail of the whole image and adds its logit",
    "calibrate": "a temperature fitted on validation images",
    "steps": "{:,} steps",
    "cycle_noise": "noise of {:g}/255 within the cycle",
    "fourth_channel": "a fourth channel that the discriminator never sees",
}
_SEPARATELY_DESCRIBED_OPTIONS = {
    "size",
    "framing",
    "epochs",
    "train",
    "match",
    "classes",
    "real_classes",
}


def list_paragraphs(context: Context) -> list[str]:
    """Return one paragraph each on the data, the detectors and the testing."""
    detectors = (
        _describe_detector(context, models)
        for _, models in context.models.groupby("detector", sort=False)
    )
    return [
        text
        for part in (_describe_data(context), detectors, _describe_testing(context))
        if (text := " ".join(part))
    ]


def _describe_data(context: Context) -> Iterator[str]:
    sources = context.sources
    descriptions = (_describe_source(context, source) for source in sources.to_dict("records"))
    yield f"The sources were {format_list(descriptions)}."
    settings = context.results.get_run_settings(sources.iloc[0])[1].get("study", {})
    if limit := settings.get("limit"):
        limits = limit if isinstance(limit, dict) else dict.fromkeys(SPLITS, limit)
        limit_text = format_list(f"{count:,} {split}" for split, count in limits.items())
        yield f"Each source was limited to {limit_text} images."
    if "split_seed" in settings:
        yield f"Splits that the data did not define were drawn with seed {settings['split_seed']}."
    if "round_fakes" in settings and sources["generator"].notna().any():
        yield f"Generated fakes were {'' if settings['round_fakes'] else 'not '}rounded to 8 bits."
    for row in probes.list_channels(context.results, context.study).itertuples():
        options = format_list(_describe_options(json.loads(row.options)))
        yield f"The CycleGAN {row.source} was trained with {options}."
    if excluded_count := int(sources["left_out"].sum()):
        yield f"Training left out {pluralize(excluded_count, 'image')} as duplicates."
    if unreadable_count := int(sources["n_unreadable"].sum()):
        yield f"{pluralize(unreadable_count, 'file')} could not be read."
    for note, part in sources.dropna(subset="matching").groupby("matching_note", sort=False):
        yield f"To remove a shortcut, {format_list(part['source'])} had this treatment: {note}."


def _describe_source(context: Context, source: dict[str, Any]) -> str:
    kind = f"made by {source['generator']}" if isinstance(source["generator"], str) else "fake"
    if source["is_real"]:
        kind = "real"
    elif len(source["against"]):
        kind += f", compared with {data.format_paired_reals(context, source['against'])}"
    counts = ", ".join(f"{source[f'n_{split}']:,} {split}" for split in ("train", "valid", "test"))
    return f"{source['source']} ({kind}; {counts})"


def _describe_detector(context: Context, models: pd.DataFrame) -> str:
    model = models.iloc[0]
    if model["method"] == "imported":
        return f"The scores of {model['detector']} were imported."
    name = model["detector"]
    options = Redactor({}, []).redact_settings(json.loads(model["options"]))  # may hold paths
    if model["method"] != name:
        name += f" ({model['method']})"
    sql = """SELECT max(epoch) AS epochs FROM training_curves
             WHERE list_contains($models, model) GROUP BY model"""
    epochs = context.results.fetch_cached(sql, models=models["model"].tolist())["epochs"]
    details, origin = _describe_options(options), "was pretrained"
    if len(epochs) and models["best_epoch"].notna().any():  # an imported log has no best epoch
        origin = (
            f"was fitted on {pluralize(models['trained_on'].nunique(), 'training set')} with "
            f"{pluralize(models['seed'].nunique(), 'seed')}"
        )
        if "epochs" in options:
            epoch_range = dict.fromkeys(map(str, (epochs.min(), epochs.max())))
            details.insert(0, f"{' to '.join(epoch_range)} epochs")
    sentences = [f"{name} {origin} ({', '.join(details)})." if details else f"{name} {origin}."]
    sentences.append(describe_input(model))
    if pd.api.types.is_list_like(model["classes"]):
        sentences.append(f"It distinguished {len(model['classes'])} classes.")
    for steps in dict.fromkeys(
        MatchingTransform.from_json(x).describe() for x in models["treatment"]
    ):
        if steps:
            sentences.append(f"Its images were treated after any condition: {steps}.")
    if options.get("match") is False:
        sentences.append("It took the files without any treatment.")
    return " ".join(sentences)


def _describe_options(options: dict[str, Any]) -> list[str]:
    """Describe the options that are set. A value of zero, false or empty has no effect."""
    return [
        _OPTION_PHRASES[key].format(value) if key in _OPTION_PHRASES else f"{key} = {value}"
        for key, value in options.items()
        if value and key not in _SEPARATELY_DESCRIBED_OPTIONS
    ]


def _describe_testing(context: Context) -> Iterator[str]:
    yield (
        f"Results are on test images under the conditions {format_list(context.conditions)}, each "
        "applied to the whole image."
    )
    sql = """SELECT count(*) AS cells FROM flag_rates JOIN sources USING (study, source)
             WHERE study = $study AND n > n_test"""
    if context.results.fetch_cached(sql, study=context.study)["cells"].iloc[0]:
        yield (
            "A source that a model never trained on was tested on all its images that share no "
            "group with training, whatever their split."
        )
    yield (
        "Rates are at probability 0.5 unless stated; other thresholds were set on validation "
        "images or, where a model has none, by cross-fitting over the real test images."
    )
    yield (
        "Intervals are 95%: DeLong's for AUC and Wilson's for rates, or cluster-robust where "
        "images come in groups. Those of means allow for shared images and for the spread over "
        "seeds."
    )
    run = context.results.list_runs(context.study).iloc[-1]
    versions = json.loads(run["versions"])
    device = f", on {run['device']}" if isinstance(run["device"], str) else ""
    yield (
        f"The study was stored by gengap {versions['gengap']} with torch "
        f"{versions['torch']}{device}."
    )
