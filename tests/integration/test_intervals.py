"""Every type of interval covers the true value in at least 92% of seeded simulations."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from scipy.stats import t as student

from gengap import pipeline
from gengap.pipeline.stats import aggregation, intervals, metrics, thresholds
from gengap.pipeline.stats.samples import Cell, Sample
from gengap.pipeline.store import queries, rates
from gengap.pipeline.store.results import Results
from tests.helpers.scored_studies import SimulatedModel, store_simulated_study

SIMULATION_COUNT = 300


def draw_logits(rng, groups, size=1, correlation=0.0):
    """Return standard normal logits with the given correlation within each group."""
    group_noise = rng.normal(size=groups).repeat(size)
    return correlation**0.5 * group_noise + (1 - correlation) ** 0.5 * rng.normal(
        size=groups * size
    )


def build_sample(logits, first_id, size=1):
    """Return a sample whose group ids start at `first_id`."""
    index = np.arange(len(logits))
    return Sample(logits, first_id + index // size, index, logits >= 0)


def build_row(run, real, fake, **names):
    actual = metrics.compute_ranking_metrics(metrics.RocCurve.from_scores(real.logits, fake.logits))
    values = {
        "run": run,
        "study": "s",
        "seed": 0,
        "n_fake": len(fake),
        "cell": Cell(real, fake, 512),
    }
    return values | actual | names


def measure_coverage(name, actual, true_value):
    low, high = np.asarray(actual).T
    covered = np.mean((low <= true_value) & (true_value <= high))
    print(f"{name}: {covered:.1%} covered, {np.mean(high - low):.3f} wide")
    return covered


@pytest.mark.parametrize("correlation", [0.1, 0.5, 0.9])
def test_clustered_intervals_cover_with_15_groups_of_20(correlation):
    rng, actual, naive = np.random.default_rng(0), [], []
    for _ in range(SIMULATION_COUNT):
        real, fake = (
            draw_logits(rng, 15, 20, correlation) - 1.3,
            draw_logits(rng, 15, 20, correlation) + 0.2,
        )
        cell = Cell(build_sample(real, 0, 20), build_sample(fake, 15, 20), 30)
        actual.append(intervals.compute_clustered_intervals(cell, "auc", "tpr", "fpr", "accuracy"))
        naive.append(metrics.compute_ranking_metrics(metrics.RocCurve.from_scores(real, fake)))
    true_value = {"auc": norm.cdf(1.5 / 2**0.5), "tpr": norm.cdf(0.2), "fpr": norm.sf(1.3)}
    true_value["accuracy"] = (true_value["tpr"] + 1 - true_value["fpr"]) / 2
    for metric, value in true_value.items():
        assert measure_coverage(metric, pd.DataFrame(actual).filter(like=metric), value) >= 0.92
    assert (
        measure_coverage("ungrouped", pd.DataFrame(naive).filter(like="auc_"), true_value["auc"])
        < 0.85
    )


@pytest.mark.parametrize("real_count", [100, 500, 3000])
def test_the_tpr_at_1_percent_fpr(real_count):
    rng, rows = np.random.default_rng(0), []
    for run in range(SIMULATION_COUNT):
        fit = thresholds.fit_threshold(Sample.from_logits(draw_logits(rng, real_count)), 0.01)
        fakes = Sample.from_logits(draw_logits(rng, 1000) + 2.5).apply_threshold(fit.logit)
        low, high = intervals.compute_interval(Cell(fakes[:0], fakes, 1000).estimate_metric("tpr"))
        down, up = rates.DecisionThreshold(fit.logit, fit).compute_tpr_margins(fakes)
        rows.append((run, 0, 1000, fakes.flagged_count / 1000, low, high, down, up))
    names = ["run", "seed", "n_fake", "tpr", "tpr_low", "tpr_high", "tpr_down", "tpr_up"]
    rows, true_value = pd.DataFrame(rows, columns=names), norm.sf(norm.isf(0.01) - 2.5)
    assert (
        measure_coverage(
            "tpr", aggregation.compute_means(rows, "tpr", ["run"])[names[4:6]], true_value
        )
        >= 0.92
    )
    assert measure_coverage("without the threshold's noise", rows[names[4:6]], true_value) < 0.8


@pytest.mark.parametrize("shifts", [[0.3, 0.8, 1.2, 2], [2, 2.5, 3, 4]])
def test_a_mean_over_cells_that_share_their_reals(shifts):
    rng, rows = np.random.default_rng(0), []
    for run in range(SIMULATION_COUNT):
        real = build_sample(draw_logits(rng, 150), 0)
        for index, shift in enumerate(shifts):
            fake = build_sample(draw_logits(rng, 40) + shift, 150 + 40 * index)
            rows.append(build_row(run, real, fake, tested_on=index))
    rows, true_value = pd.DataFrame(rows), norm.cdf(np.divide(shifts, 2**0.5)).mean()
    exact, bound = (
        aggregation.compute_means(values, "auc", ["run"])[["auc_low", "auc_high"]]
        for values in (rows, rows.drop(columns="cell"))
    )
    assert 0.92 <= measure_coverage("with scores", exact, true_value) <= 0.985
    assert measure_coverage("without scores", bound, true_value) >= 0.95


@pytest.mark.parametrize("seeds", [2, 3, 5])
def test_a_mean_over_seeds(seeds):
    rng, rows = np.random.default_rng(0), []
    for run in range(SIMULATION_COUNT):
        real, fake = build_sample(draw_logits(rng, 200), 0), draw_logits(rng, 200)
        for seed in range(seeds):
            rows.append(
                build_row(run, real, build_sample(fake + rng.normal(1, 0.4), 200), seed=seed)
            )
    rows, columns, true_value = pd.DataFrame(rows), ["auc_low", "auc_high"], norm.cdf(1 / 2.16**0.5)
    assert (
        measure_coverage(
            "seeds", aggregation.compute_means(rows, "auc", ["run"])[columns], true_value
        )
        >= 0.92
    )
    assert (
        measure_coverage("averaged columns", rows.groupby("run")[columns].mean(), true_value) < 0.85
    )


@pytest.mark.parametrize(("seeds", "size"), [(1, 1), (1, 10), (3, 1)])
def test_the_difference_of_two_equal_detectors(seeds, size):
    rng, rows, groups = np.random.default_rng(0), [], 150 // size
    for run in range(SIMULATION_COUNT):
        images = [draw_logits(rng, groups, size, 0.5) for _ in range(3)]
        for first in (True, False):
            real, *fakes = (values + 0.7 * draw_logits(rng, groups, size, 0.5) for values in images)
            for seed in range(seeds):
                shift = rng.normal(1, 0.2 if seeds > 1 else 0)
                for index, fake in enumerate(fakes, 1):
                    pair = (
                        build_sample(real, 0, size),
                        build_sample(fake + shift, index * groups, size),
                    )
                    rows.append(build_row(run, *pair, tested_on=index, seed=seed, first=first))
    actual = aggregation.compute_differences(pd.DataFrame(rows), "auc", ["run"])
    covered = measure_coverage("difference", actual[["difference_low", "difference_high"]], 0)
    assert covered >= 0.92 and (actual["p"] >= 0.05).mean() == covered


def test_the_paired_test_is_delongs():
    rng = np.random.default_rng(0)
    real, fake = rng.normal(size=(2, 90)).round(1), rng.normal(0.8, 1, (2, 70)).round(1)
    real[1], fake[1] = real[1] + real[0], fake[1] + fake[0]
    wins = (fake[:, :, None] > real[:, None]) + (fake[:, :, None] == real[:, None]) / 2
    spread = np.cov(wins.mean(2)) / 70 + np.cov(wins.mean(1)) / 90
    difference = wins[0].mean() - wins[1].mean()
    z = difference / np.sqrt(spread[0, 0] + spread[1, 1] - 2 * spread[0, 1])
    rows = [
        build_row(run, build_sample(real[index], 0), build_sample(fake[index], 90), first=first)
        for run, sides in enumerate([(0, 1), (0, 0)])
        for first, index in zip((True, False), sides, strict=True)
    ]
    actual = aggregation.compute_differences(pd.DataFrame(rows), "auc", ["run"])
    assert actual["difference"].tolist() == pytest.approx([difference, 0])
    assert actual["p"].tolist() == pytest.approx([2 * student.sf(abs(z), 69), 1])


def test_the_views_and_recomputed_rates_give_the_intervals_of_the_stored_groups(db):
    store_simulated_study(
        db, [SimulatedModel("d", "a", ["a"], {"real": -1, "a": 0.5})], n=300, group=20
    )
    scores = pipeline.query("FROM scores ORDER BY position").groupby("source")["logit"]
    real, fake = (
        build_sample(scores.get_group(name).to_numpy(), index, 20)
        for name, index in (("real", 0), ("a", 15))
    )
    expected = intervals.compute_clustered_intervals(
        Cell(real, fake), "auc", "tpr", "fpr", "accuracy"
    )
    stored = pipeline.query("FROM metrics").iloc[0]
    assert len(expected) == 8 and stored[list(expected)].to_dict() == pytest.approx(expected)
    with Results(db) as results:
        recomputed = rates.compute_rates_by_source(
            results, queries.ModelView("s", "s/d/a", "clean"), 0.0
        )
    flag_rates = pipeline.query("FROM flag_rates ORDER BY NOT is_real")
    for actual in (recomputed, flag_rates):
        assert actual["rate_low"].tolist() == pytest.approx(
            [expected["fpr_low"], expected["tpr_low"]]
        )


def test_a_cell_over_seeds_has_the_same_interval_in_every_query(db):
    shifts = [{"real": -1, "a": shift} for shift in (0, 0.4, 1)]
    store_simulated_study(
        db,
        [SimulatedModel("d", "a", ["a"], values, seed=seed) for seed, values in enumerate(shifts)],
    )
    columns = ["auc", "auc_low", "auc_high"]
    with Results(db) as results:
        seeds, [cell] = (
            results.get_metrics("s"),
            queries.get_cell_metrics(results, "s")[columns].to_numpy(),
        )
    assert aggregation.compute_means(seeds, "auc", ["detector"])[columns].iloc[
        0
    ].tolist() == pytest.approx(cell)
    assert cell[1] < seeds["auc"].min() and seeds["auc"].max() < cell[2]
