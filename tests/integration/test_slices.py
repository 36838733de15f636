"""Metrics at other thresholds, by slice and by cost, and the list of misclassified images."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as oracle

from gengap import pipeline
from gengap.pipeline.stats.probabilities import to_logit
from gengap.pipeline.store import cell_metrics, costs, misclassifications, queries
from gengap.pipeline.store.generator_costs import compute_generator_costs
from gengap.pipeline.store.results import Results
from gengap.pipeline.store.selection import ScoreSelection
from tests.helpers.databases import build_score_table


def test_cells_at_another_threshold_equal_scikit_learns(stored, db):
    with Results(db) as results:
        selection = ScoreSelection("small", operating_point=to_logit(0.2))
        cells = cell_metrics.recompute_cells(results, selection, results.get_metrics("small"))
    scores = pipeline.query("FROM scores WHERE split = 'test'")
    for cell in cells.sample(12, random_state=0).itertuples():
        subset = scores.query(
            "model == @cell.model and condition == @cell.condition and source in ['photos', "
            "@cell.tested_on]"
        )
        is_fake, flags = (
            subset["label"] == "fake",
            1 / (1 + np.exp(-subset["logit"].astype(float))) >= 0.2,
        )
        assert (cell.f1, cell.tpr) == pytest.approx(
            (oracle.f1_score(is_fake, flags), flags[is_fake].mean())
        )


@pytest.mark.parametrize(
    "cost_model", [costs.CostModel(0.5, 1), costs.CostModel(0.02, 7), costs.CostModel(0.3, 500)]
)
def test_the_threshold_minimises_validation_cost_and_the_bound_minimises_test_cost(db, cost_model):
    rng = np.random.default_rng(0)
    parts = [
        pd.DataFrame({"label": label, "split": split, "logit": rng.normal(mean, 1, 3000).round(3)})
        for split, label, mean in (
            ("valid", "real", 0),
            ("valid", "fake", 3),
            ("test", "real", 0),
            ("test", "fake", 1),
        )
    ]
    table = pd.concat(parts, ignore_index=True)
    table.rename_axis("path").to_csv("s.csv")
    pipeline.import_scores("s.csv")

    def compute_min_cost(split):
        subset = table[table["split"] == split]
        fpr, tpr, _ = oracle.roc_curve(
            subset["label"] == "fake", subset["logit"], drop_intermediate=False
        )
        return cost_model.compute_cost(tpr, fpr).min()

    def compute_cost(split, threshold):
        flag_rates = (
            (table["logit"] >= threshold).groupby([table["split"], table["label"]]).mean()[split]
        )
        return cost_model.compute_cost(flag_rates["fake"], flag_rates["real"])

    with Results(db) as results:
        model = results.list_models()["model"].item()
        threshold = costs.fit_min_cost_thresholds(results, "s", cost_model)[model].logit
        selection = ScoreSelection("s", operating_point=cost_model)
        [row] = compute_generator_costs(results, selection, "model", cost_model).itertuples()
    assert compute_cost("valid", threshold) == pytest.approx(compute_min_cost("valid"))
    assert (row.cost, row.best_cost) == pytest.approx(
        (compute_cost("test", threshold), compute_min_cost("test"))
    )
    assert row.cost_low <= row.cost <= row.cost_high


def test_misclassified_images_are_paged_from_the_most_confident_error(db):
    table = build_score_table(logit=[3, -4, 1, 2])
    pipeline.import_scores(table, name="s", detector="d")
    with Results(db) as results:
        view = queries.ModelView("s", "s/d/unknown", "clean")
        image_filter = misclassifications.ImageFilter(view, ["real", "fake"], 0.0)
        counts = misclassifications.count_images(results, image_filter)
        page = misclassifications.list_images(results, image_filter, limit=5, offset=1)
    assert counts.to_dict() == {"real": 2, "fake": 1}
    assert page["image"].tolist() == ["a", "c"] and page["rank"].tolist() == [2, 3]
    assert page["probability"].tolist() == pytest.approx(1 / (1 + np.exp([-3, -1])))
