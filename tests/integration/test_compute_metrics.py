"""`compute_metrics` and the pooled computation behind it, against scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sklearn_metrics

from gengap import pipeline
from gengap.pipeline.store.grouping import Grouping
from gengap.pipeline.store.pooled_metrics import compute_curves, compute_pooled_metrics
from gengap.pipeline.store.results import Results
from gengap.pipeline.store.selection import ScoreSelection
from tests.helpers.scored_studies import SimulatedModel, store_simulated_study
from tests.helpers.sliced_study import import_sliced_study


@pytest.fixture(scope="module")
def sliced(tmp_path_factory):
    db = tmp_path_factory.mktemp("sliced") / "results.duckdb"
    return db, import_sliced_study(db)


def assert_matches_sklearn(row, images, logit_threshold=0.0):
    truth, flags = images["is_fake"], images["logit"] >= logit_threshold
    expected = {
        "n_fake": truth.sum(),
        "n_real": (~truth).sum(),
        "tpr": flags[truth].mean(),
        "fpr": flags[~truth].mean(),
        "precision": sklearn_metrics.precision_score(truth, flags),
        "accuracy": sklearn_metrics.accuracy_score(truth, flags),
        "balanced_accuracy": sklearn_metrics.balanced_accuracy_score(truth, flags),
        "f1": sklearn_metrics.f1_score(truth, flags),
        "auc": sklearn_metrics.roc_auc_score(truth, images["logit"]),
        "ap": sklearn_metrics.average_precision_score(truth, images["logit"]),
    }
    assert {name: row[name] for name in expected} == pytest.approx(expected)
    for name in expected.keys() - {"n_fake", "n_real"}:
        assert 0 <= row[f"{name}_low"] <= row[name] <= row[f"{name}_high"] <= 1, name


def compute_detector_rows(db, **grouping):
    with Results(db) as results:
        return compute_pooled_metrics(results, ScoreSelection("s"), Grouping(**grouping))


def load_logits(model, sources):
    scores = pipeline.query("FROM scores WHERE model = $model AND split = 'test'", model=model)
    return scores["logit"][scores["source"].isin(sources)].to_numpy()


def compute_auc(real_logits, fake_logits):
    truth = np.r_[np.zeros(len(real_logits)), np.ones(len(fake_logits))]
    return sklearn_metrics.roc_auc_score(truth, np.r_[real_logits, fake_logits])


def test_pooled_metrics_at_a_threshold(sliced):
    db, images = sliced
    [row] = pipeline.compute_metrics("sliced", threshold=0.7, db=db).to_dict("records")
    assert_matches_sklearn(row, images, np.log(0.7 / 0.3))


def test_a_generator_is_compared_with_all_real_images_and_a_real_source_has_only_an_fpr(sliced):
    db, images = sliced
    rows = pipeline.compute_metrics("sliced", by="source", db=db).set_index("source")
    assert_matches_sklearn(rows.loc["gan"], images[images["source"] != "diffusion"])
    assert rows.loc["phone", "fpr"] == pytest.approx(
        (images.query("source == 'phone'")["logit"] >= 0).mean()
    )
    assert rows.loc["phone", ["tpr", "auc", "precision"]].isna().all()
    stored = pipeline.query("FROM metrics WHERE tested_on = 'gan'", db=db).iloc[0]
    for name in ("tpr_low", "tpr_high", "fpr_low", "fpr_high", "tpr_at_1pct_fpr"):
        assert rows.loc["gan", name] == pytest.approx(stored[name])
    assert rows.loc["gan", "auc_low"] == pytest.approx(stored["auc_low"], abs=1e-3)


def test_dates_are_binned_by_month_and_narrow_both_classes(sliced):
    db, images = sliced
    rows = pipeline.compute_metrics("sliced", by=["uploaded"], db=db)
    assert rows["uploaded"].tolist() == [f"2026-0{month}" for month in range(1, 7)]
    assert rows["tpr"].is_monotonic_decreasing
    for _, row in rows.iterrows():
        assert_matches_sklearn(row, images[images["month"] == row["uploaded"]])


@pytest.mark.parametrize(
    ("where", "query"),
    [
        ({"source": "gan"}, "source != 'diffusion'"),
        ({"source": ["gan", "phone"]}, "source in ('gan', 'phone')"),
        ({"topic": "cats"}, "topic != 'dogs'"),
        ({"uploaded": ["2026-02", "2026-05"]}, "month in ('2026-02', '2026-05')"),
    ],
)
def test_where_filters_only_the_classes_that_have_the_value(sliced, where, query):
    db, images = sliced
    row = pipeline.compute_metrics("sliced", where=where, db=db).iloc[0]
    assert_matches_sklearn(row, images.query(query))


def test_a_target_fpr_is_met_on_cross_fitted_real_images(sliced):
    row = pipeline.compute_metrics("sliced", false_alarms=0.05, db=sliced[0]).iloc[0]
    assert 0.03 < row["fpr"] < 0.06


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"by": "uplaoded"}, "uploaded"),
        ({"where": {"source": "gna"}}, "gna"),
        ({"where": {"source": []}}, "empty"),
        ({"where": {"condition": "web"}}, "web"),
        ({"threshold": 50}, "threshold is 50"),
        ({"threshold": 0.5, "false_alarms": 0.1}, "not both"),
    ],
)
def test_invalid_arguments_are_named(sliced, arguments, expected):
    with pytest.raises(pipeline.GengapError, match=expected):
        pipeline.compute_metrics("sliced", db=sliced[0], **arguments)


def test_the_area_under_the_sampled_roc_curve_is_the_auc(sliced):
    db, images = sliced
    with Results(db) as results:
        roc, precision_recall = compute_curves(results, ScoreSelection("sliced"), Grouping())
    auc = sklearn_metrics.roc_auc_score(images["is_fake"], images["logit"])
    assert np.trapezoid(roc["tpr"], roc["fpr"]) == pytest.approx(auc, abs=0.02)
    assert precision_recall["precision"].iloc[0] == 1


def test_unseen_rows_use_the_models_that_held_out_each_generator_and_real_source(db):
    reals = ["real1", "real2"]
    shifts = {"real1": -2, "real2": -2, "a": 3, "b": 3}
    store_simulated_study(
        db,
        [
            SimulatedModel("net", "all", ["a", "b"], shifts, reals),
            SimulatedModel("net", "no-a", ["b"], shifts | {"a": -1, "b": 9}, reals),
            SimulatedModel("net", "no-b", ["a"], shifts | {"b": 0, "a": 9}, reals),
            SimulatedModel("net", "no-1", ["a", "b"], shifts | {"real1": 0}, ["real2"]),
            SimulatedModel("net", "no-2", ["a", "b"], shifts | {"real2": -1}, ["real1"]),
        ],
    )
    rows = compute_detector_rows(db).set_index("exposure")
    unseen_fakes = np.r_[load_logits("s/net/no-a", ["a"]), load_logits("s/net/no-b", ["b"])]
    unseen_reals = np.r_[load_logits("s/net/no-1", ["real1"]), load_logits("s/net/no-2", ["real2"])]
    assert rows.loc["unseen", "auc"] == pytest.approx(compute_auc(unseen_reals, unseen_fakes))
    assert rows.loc["unseen", "fpr"] == pytest.approx((unseen_reals >= 0).mean())
    seen_auc = compute_auc(load_logits("s/net/all", reals), load_logits("s/net/all", ["a", "b"]))
    assert rows.loc["seen", "auc"] == pytest.approx(seen_auc)
    assert rows["real_exposure"].to_dict() == {"unseen": "unseen", "seen": "seen"}


def test_a_macro_average_is_the_mean_of_the_cells_and_seeds_widen_its_interval(db):
    shifts = {"real": -1, "a": 2, "b": 0}
    models = [
        SimulatedModel("net", "a+b", ["a", "b"], shifts | {"b": seed}, seed=seed)
        for seed in range(3)
    ]
    store_simulated_study(db, models)
    row = compute_detector_rows(db, average="macro").iloc[0]
    cells = pipeline.query("FROM metrics")
    for name in ("auc", "ap", "tpr"):
        assert row[name] == pytest.approx(cells[name].mean())
    by_model = compute_detector_rows(db, average="macro", level="model")
    assert row["tpr_high"] - row["tpr_low"] > (by_model["tpr_high"] - by_model["tpr_low"]).max()


def test_a_ranking_uses_only_the_sources_that_every_detector_scored(db):
    store_simulated_study(
        db,
        [
            SimulatedModel("full", "unknown", None, {"real": -1, "easy": 2, "hard": -1}),
            SimulatedModel("partial", "unknown", None, {"real": -1, "easy": 1}),
        ],
    )
    rows = compute_detector_rows(db, common_images=True).set_index("detector")
    assert rows["n_fake"].tolist() == [120, 120]
    assert rows.loc["full", "auc"] > rows.loc["partial", "auc"]


def test_a_slim_copy_gives_the_same_pooled_values_from_its_cells(db, tmp_path):
    shifts = {"real": -1, "a": 2, "b": 0}
    models = [SimulatedModel("net", "a", ["a"], shifts)]
    store_simulated_study(db, models, conditions=("clean", "jpeg:50"))
    pipeline.share(tmp_path / "slim.duckdb", slim="s")
    full, slim = (
        pipeline.compute_metrics("s", by="source", where={"condition": "jpeg:50"}, db=path)
        .set_index("source")
        .loc[["real", "a", "b"], ["n_real", "n_fake", "tpr", "fpr", "auc"]]
        for path in (db, tmp_path / "slim.duckdb")
    )
    assert not pipeline.query("FROM flag_rates", db=tmp_path / "slim.duckdb")["has_scores"].all()
    np.testing.assert_allclose(slim, full)


def test_public_scores_give_their_published_results(data_set):
    directory = data_set("public-scores")
    files = [directory / "blind-scores.tsv.gz", directory / "blind.tsv.gz"]
    pipeline.import_scores(files, name="public", roles={"source": "ignore", "generator": "source"})
    rows = pipeline.compute_metrics("public").set_index("detector")
    percentages = (100 * rows[["precision", "tpr", "fpr", "tpr_at_1pct_fpr"]]).round(2)
    assert percentages.T.to_dict("list") == {
        "Tintype v0.4.0": [98.98, 93.01, 1.20, 92.49],
        "GPTTrace": [99.21, 74.93, 0.75, 78.41],
        "Community Forensics": [95.25, 84.03, 5.24, 69.96],
        "SwinV2": [85.92, 49.71, 10.18, 28.94],
    }


def test_false_alarms_without_real_images_is_rejected(tmp_path):
    db = tmp_path / "results.duckdb"
    fakes = pd.DataFrame({"path": list("abc"), "label": "fake", "logit": [-1.5, 0.5, 2.5]})
    pipeline.import_scores(fakes, name="s", db=db)
    with pytest.raises(pipeline.GengapError, match="false_alarms needs real images"):
        pipeline.compute_metrics("s", false_alarms=0.1, db=db)
