"""The report's answers on classes and CycleGANs, against values recomputed from stored scores."""

import pytest
from sklearn.metrics import roc_auc_score

from gengap import dashboard, pipeline
from gengap.dashboard.exporting import report_text
from gengap.dashboard.figures.context import Context
from gengap.pipeline.store.results import Results
from tests.helpers.factories import ROOT

SHIPPED = ROOT / "results.duckdb"


def get_first_answer(study):
    with Results(SHIPPED) as results:
        return report_text.describe_study(Context(results, study)).answers[0]


def test_each_cyclegan_is_judged_by_the_models_trained_on_it():
    scores = pipeline.query(
        """SELECT model, detector, trained_on, source, logit
           FROM scores JOIN models USING (study, model)
           WHERE (study, split, condition) = ('hidden-channel', 'test', 'clean')
               AND source IN ('maps', trained_on)""",
        db=SHIPPED,
    )
    aucs = scores.groupby(["detector", "trained_on", "model"]).apply(
        lambda rows: roc_auc_score(rows["source"] != "maps", rows["logit"])
    )
    expected = aucs.groupby(["detector", "trained_on"]).mean()
    table = dashboard.table("detected", "hidden-channel", db=SHIPPED)
    assert table.set_index(["detector", "tested_on"])["auc"].to_dict() == pytest.approx(
        expected.to_dict()
    )
    assert f"{expected.min():.3f}" in get_first_answer("hidden-channel")


def test_report_on_cyclegans_opens_with_each_ones_noise_sensitivity():
    sql = """SELECT max(value) FILTER (correlation = 0) / max(value) FILTER (correlation = 2) ratio
             FROM (FROM channel_probes WHERE study = 'hidden-channel' AND amplitude = 3
                   QUALIFY step = max(step) OVER (PARTITION BY source)) GROUP BY source"""
    ratios, answer = pipeline.query(sql, db=SHIPPED)["ratio"], get_first_answer("hidden-channel")
    assert len(ratios) and all(f"{ratio:.1f}" in answer for ratio in ratios)


def test_report_on_attribution_opens_with_accuracy_and_both_error_rates_of_real_images():
    accuracy, misattributed = pipeline.query(
        """SELECT avg((predicted = source)::INT),
               avg((predicted != source)::INT) FILTER (source = 'cifar10')
           FROM (SELECT model, source, position, arg_max(class, logit) AS predicted
                 FROM class_scores
                 WHERE (study, split, condition) = ('attribution', 'test', 'clean')
                 GROUP BY ALL)""",
        db=SHIPPED,
    ).iloc[0]
    sql = """SELECT avg((logit >= 0)::INT) FROM scores
        WHERE (study, split, condition, source) = ('attribution', 'test', 'clean', 'cifar10')"""
    fpr, answer = pipeline.query(sql, db=SHIPPED).iloc[0, 0], get_first_answer("attribution")
    assert all(f"{rate:.1%}" in answer for rate in (accuracy, misattributed, fpr))
