"""Every stored metric equals scikit-learn's."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import binomtest
from sklearn import metrics as oracle

from gengap import pipeline
from gengap.pipeline.store import queries, rates
from gengap.pipeline.store.results import Results

rng = np.random.default_rng(0)
CASES = {
    "overlapping": (rng.normal(-1, 1, 700), rng.normal(0.5, 2, 400)),
    "ties": (rng.integers(-3, 2, 300), rng.integers(-1, 4, 200)),
    "constant": (np.zeros(50), np.zeros(30)),
    "perfect": (rng.normal(-9, 1, 100), rng.normal(9, 1, 100)),
    "inverted": (rng.normal(3, 1, 100), rng.normal(-3, 1, 100)),
    "saturated": (rng.normal(20, 1, 100), rng.normal(22, 1, 100)),
    "one each": (np.array([-1]), np.array([1])),
}


def import_logits(real, fake, validation=()):
    scores = np.r_[real, fake, validation].astype(np.float32)
    labels = ["real"] * len(real) + ["fake"] * len(fake) + ["real"] * len(validation)
    splits = ["test"] * (len(real) + len(fake)) + ["valid"] * len(validation)
    table = {"path": range(len(scores)), "label": labels, "split": splits}
    pd.DataFrame({**table, "logit": scores.astype(float)}).to_csv("s.csv", index=False)
    is_fake = np.arange(len(real) + len(fake)) >= len(real)
    return pipeline.import_scores("s.csv"), is_fake, scores[: len(is_fake)].astype(float)


@pytest.mark.parametrize("case", CASES)
def test_stored_metrics_equal_scikit_learns(case):
    stored, is_fake, scores = import_logits(*CASES[case])
    row, flagged = stored.iloc[0], scores >= 0
    fpr, tpr, thresholds = oracle.roc_curve(is_fake, scores, drop_intermediate=False)
    expected = {
        "auc": oracle.roc_auc_score(is_fake, scores),
        "ap": oracle.average_precision_score(is_fake, scores),
        "accuracy": oracle.accuracy_score(is_fake, flagged),
        "balanced_accuracy": oracle.balanced_accuracy_score(is_fake, flagged),
        "f1": oracle.f1_score(is_fake, flagged),
        "tpr": oracle.recall_score(is_fake, flagged),
        "fpr": 1 - oracle.recall_score(~is_fake, ~flagged),
        "tpr_at_1pct_fpr": tpr[fpr <= 0.01].max(),
    }
    assert row[list(expected)].to_dict() == pytest.approx(expected, abs=1e-12)
    assert row["log_loss"] == pytest.approx(oracle.log_loss(is_fake, expit(scores)), rel=1e-5)
    below, above = np.searchsorted(fpr + tpr, 1) + np.array([-1, 0])
    assert fpr[below] <= row["eer"] <= fpr[above]
    assert tpr[below] - 1e-12 <= 1 - row["eer"] <= tpr[above] + 1e-12
    assert 0 <= row["auc_low"] <= row["auc"] <= row["auc_high"] <= 1
    assert row["auc_high"] > row["auc_low"]

    counts = pipeline.query("FROM confusion_matrices ORDER BY truth DESC, predicted DESC")["count"]
    assert counts.tolist() == oracle.confusion_matrix(is_fake, flagged).ravel().tolist()
    points = pipeline.query("SELECT threshold::DOUBLE, fpr, tpr FROM roc_points ORDER BY 1 DESC")
    assert set(points.itertuples(index=False, name=None)) <= set(
        zip(thresholds, fpr, tpr, strict=True)
    )
    assert oracle.auc(points["fpr"], points["tpr"]) == pytest.approx(row["auc"], abs=0.003)
    for rate in pipeline.query("FROM flag_rates").itertuples():
        wilson = binomtest(rate.flagged, rate.n).proportion_ci(method="wilson")
        assert (rate.rate_low, rate.rate_high) == pytest.approx(wilson, abs=1e-12)


def test_one_class_gives_rates_and_no_auc():
    row = import_logits([], [1, 2, -1, 3])[0].iloc[0]
    assert (row["n_real"], row["tpr"]) == (0, 0.75)
    assert row[["auc", "ap", "fpr", "balanced_accuracy"]].isna().all()
    pipeline.remove("s")
    assert import_logits([1, -2, -1, -3], [])[0].empty
    assert pipeline.query("FROM flag_rates")["rate"].tolist() == [0.25]


@pytest.mark.parametrize("threshold", [-0.7, 0.7, float(np.float32(0.7))])
def test_rates_at_any_threshold_equal_scikit_learns(db, threshold):
    real, fake = CASES["overlapping"]
    _, is_fake, scores = import_logits(real, np.r_[fake, [0.7] * 9])
    with Results(db) as results:
        view = queries.ModelView("s", "s/s/unknown", "clean")
        cell = rates.compute_rates_by_generator(results, view, threshold, base_rate=0.02).iloc[0]
    expected = oracle.precision_recall_fscore_support(is_fake, scores >= threshold, average=None)
    for name, values in zip(("precision", "recall", "f1"), expected, strict=False):
        assert [cell[f"real_{name}"], cell[f"fake_{name}"]] == pytest.approx(values)
    true_positives, false_positives = 0.02 * expected[1][1], 0.98 * (1 - expected[1][0])
    assert cell["right"] == pytest.approx(true_positives / (true_positives + false_positives))
    assert cell["right_low"] < cell["right"] < cell["right_high"]


@pytest.mark.parametrize(("rate", "flagged"), [(0.001, 0), (0.01, 1), (0.055, 9), (0.29, 57)])
def test_a_target_fpr_is_met_on_validation_and_never_exceeded(db, rate, flagged):
    validation = np.arange(200.0)
    validation[189] = 190  # a tie across the 5.5% mark
    import_logits([1000], [2000], validation)
    with Results(db) as results:
        threshold = rates.fit_model_threshold(results, "s/s/unknown", rates.FprTarget(rate))
    assert (threshold.fit.real_count, (validation >= threshold.logit).sum()) == (200, flagged)
