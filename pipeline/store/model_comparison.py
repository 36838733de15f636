"""Paired tests of two stored models, which may belong to different studies."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd

from gengap.pipeline.stats import aggregation, intervals
from gengap.pipeline.stats.samples import Cell, Sample
from gengap.pipeline.store import samples
from gengap.pipeline.store.common_images import select_common_images
from gengap.pipeline.store.rates import DecisionThreshold
from gengap.pipeline.store.results import Results
from gengap.pipeline.store.samples import SamplesBySource

_DIFFERENCE_COLUMNS = [
    *("condition", "metric", "source", "n", "n_independent", "old", "new"),
    *("difference", "difference_low", "difference_high", "p"),
]
_COVERAGE_COLUMNS = ["condition", "source", "is_real", "n_old", "n_compared"]


class ModelComparison(NamedTuple):
    # One row per condition, metric and source; `source` is null for the mean over the sources.
    differences: pd.DataFrame
    # One row per condition and source of the old model: its image count, and how many were paired.
    coverage: pd.DataFrame


def compare_models(
    results: Results, old: str, new: str, thresholds: Mapping[str, DecisionThreshold]
) -> ModelComparison:
    """Test `new` minus `old` in AUC, TPR and FPR on the test images that both models scored.

    `thresholds` maps a model id to the threshold that replaces its stored one.
    """
    old_study, new_study = (results.get_model(model)["study"] for model in (old, new))
    position_maps = None if old_study == new_study else _match_images(results, old_study, new_study)
    source_names = tuple(results.list_sources(old_study)["source"])
    paired_reals = samples.get_paired_reals(results, old_study)

    def load_samples(model: str, study: str, condition: str) -> SamplesBySource:
        if condition not in results.list_conditions(study):
            return {}
        by_source = samples.load_model_samples(results, model, condition)
        return thresholds[model].apply_to_samples(by_source) if model in thresholds else by_source

    metric_rows, coverage_rows = [], []
    for condition in results.list_conditions(old_study):
        old_samples = load_samples(old, old_study, condition)
        new_samples = load_samples(new, new_study, condition)
        if position_maps is not None:
            new_samples = _align_samples(new_samples, old_samples, position_maps)
        new_common, old_common = select_common_images([new_samples, old_samples], source_names)
        for is_new, common in ((True, new_common), (False, old_common)):
            metric_rows += [
                row | {"condition": condition, "first": is_new}
                for row in _iter_metric_rows(common, paired_reals)
            ]
        coverage_rows += [
            (condition, name, name not in paired_reals, len(sample), len(old_common.get(name, ())))
            for name, sample in old_samples.items()
        ]
    coverage = pd.DataFrame(coverage_rows, columns=_COVERAGE_COLUMNS)
    if not metric_rows:
        return ModelComparison(pd.DataFrame(), coverage)
    metrics = pd.DataFrame(metric_rows).assign(study=old_study, seed=0)
    return ModelComparison(_test_differences(metrics), coverage)


def _iter_metric_rows(
    by_source: SamplesBySource, paired_reals: Mapping[str, tuple[str, ...]]
) -> Iterator[dict[str, Any]]:
    """Yield AUC and TPR for each fake source, and FPR for each real source."""

    def build_row(metric: str, source: str, cell: Cell, image_count: int) -> dict[str, Any]:
        row = {"metric": metric, "tested_on": source, "cell": cell, "n_fake": image_count}
        return row | {metric: cell.estimate_metric(metric).value}

    cells = samples.build_cells(by_source, paired_reals)
    for metric in ("auc", "tpr"):
        for source, cell in cells.items():
            if metric == "tpr" or cell.real:
                yield build_row(metric, source, cell, len(cell.fake))
    for source, sample in by_source.items():
        if source not in paired_reals:
            yield build_row("fpr", source, Cell(sample, sample[:0]), len(sample))


def _test_differences(metrics: pd.DataFrame) -> pd.DataFrame:
    tables = []
    for (condition, metric), rows in metrics.groupby(["condition", "metric"], sort=False):
        cells = rows[rows["first"]]["cell"].tolist()
        table = aggregation.compute_differences(rows, metric, ["tested_on"])
        table["n_independent"] = [_count_independent([cell], metric) for cell in cells]
        if len(table) > 1:
            mean = aggregation.compute_differences(rows, metric, ["study"]).assign(
                n=table["n"].sum(), n_independent=_count_independent(cells, metric)
            )
            table = pd.concat([table, mean])
        tables.append(table.assign(condition=condition, metric=metric))
    differences = pd.concat(tables, ignore_index=True).rename(
        columns={"tested_on": "source", "first": "new", "second": "old"}
    )
    return differences[_DIFFERENCE_COLUMNS].assign(
        p_holm=intervals.adjust_holm(differences["p"].to_numpy())
    )


def _count_independent(cells: list[Cell], metric: str) -> float:
    """Return the effective number of images behind `metric`; for AUC, of the smaller class."""
    return min(
        Sample.concatenate([cell.get_sample(rate) for cell in cells]).effective_count
        for rate in (("tpr", "fpr") if metric == "auc" else (metric,))
    )


def _match_images(results: Results, old_study: str, new_study: str) -> dict[str, pd.Series]:
    """For each source, map each image's position in `new_study` to that in `old_study`."""
    matches = results.fetch(
        """WITH named AS NOT MATERIALIZED (FROM stored_images JOIN sources USING (source_key))
           SELECT source, a.position AS old_position, b.position AS new_position
           FROM named a JOIN named b USING (source, is_real, image)
           WHERE a.study = $old_study AND b.study = $new_study
               AND coalesce(a.bytes = b.bytes, true) AND coalesce(a.width = b.width, true)
               -- A shared copy replaces names with positions, which match for any images.
               AND (image != '#' || a.position OR a.fingerprint = b.fingerprint)
           -- An import may use one name in two splits.
           QUALIFY count(*) OVER (PARTITION BY source, image) = 1
               OR (a.split = 'test' AND b.split = 'test')""",
        old_study=old_study,
        new_study=new_study,
    )
    return {
        source: rows.set_index("new_position")["old_position"]
        for source, rows in matches.groupby("source")
    }


def _align_samples(
    new_samples: SamplesBySource,
    old_samples: SamplesBySource,
    position_maps: Mapping[str, pd.Series],
) -> SamplesBySource:
    """Return the matched images of `new_samples` with the positions and groups of `old_samples`."""
    aligned = {}
    for source in old_samples.keys() & new_samples.keys() & position_maps.keys():
        old_sample, new_sample = old_samples[source], new_samples[source]
        positions = position_maps[source].reindex(new_sample.positions, fill_value=-1).to_numpy()
        indices = pd.Index(old_sample.positions).get_indexer(positions)
        sample = replace(new_sample, positions=positions, groups=old_sample.groups[indices])
        aligned[source] = sample[indices >= 0]
    return aligned
