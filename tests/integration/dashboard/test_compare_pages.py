"""The figures of Generalisation and Compare, against values that scikit-learn computes."""

from contextlib import ExitStack

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as oracle

from gengap import pipeline
from gengap.dashboard.figures import (
    compare,
    curves,
    false_positives,
    generalisation,
    generalisation_gap,
    methods_table,
    overview,
    paired,
)
from gengap.dashboard.figures.context import Context
from gengap.dashboard.figures.filters import NO_FILTERS, Filters
from gengap.dashboard.figures.registry import NoDataError
from gengap.pipeline.detectors import DETECTORS
from gengap.pipeline.engine import summary
from gengap.pipeline.store import input_sizes, leaderboard
from gengap.pipeline.store.results import Results
from tests.helpers.pages import assert_page_renders, get_page_text
from tests.helpers.scored_studies import (
    SimulatedModel,
    compute_reference_metrics,
    store_simulated_study,
)

CONDITIONS = ("clean", "jpeg:75")


@pytest.fixture
def open_study(db):
    """Store the models as the study `s`, and return its context."""
    with ExitStack() as stack:

        def store_and_open(models=(), **options):
            if models:
                store_simulated_study(db, models, **options)
            return Context(stack.enter_context(Results(db)), "s")

        yield store_and_open


def make_matrix_models(detector, shift, seed_count=1, generators="abc", training_sets="ab"):
    """Generator c is easy, so a mean with it differs from a mean without it."""
    return [
        SimulatedModel(
            detector,
            trained_on,
            [trained_on],
            {"real": -1}
            | {g: 3 if g == trained_on else shift + 2 * (g == "c") + seed / 5 for g in generators},
            seed=seed,
        )
        for trained_on in training_sets
        for seed in range(seed_count)
    ]


def make_leave_one_out_models():
    """Generator b generalises worst, and real2 is flagged when it is held out."""
    shifts, reals = {"real1": -2, "real2": -2, "a": 2, "b": 2, "c": 2}, ["real1", "real2"]
    models = [SimulatedModel("net", "all", [*"abc"], shifts, reals)]
    for name, shift in {"a": 1, "b": -2, "c": 0}.items():
        saw = [other for other in "abc" if other != name]
        models.append(SimulatedModel("net", f"all-but-{name}", saw, shifts | {name: shift}, reals))
    return models


def compute_auc(model, fake, reals):
    scores = pipeline.query("FROM scores WHERE model = $model AND split = 'test'", model=model)
    scores = scores[scores["source"].isin([fake, *reals])]
    return oracle.roc_auc_score(scores["label"] == "fake", scores["logit"])


def test_compare_overview_and_the_terminal_give_the_same_headline(open_study, capsys):
    context = open_study(make_matrix_models("good", 0.5, 2) + make_matrix_models("poor", -0.5))
    cells = compute_reference_metrics().query("not trained")
    expected = cells.groupby(["detector", "tested_on"])[["auc", "tpr"]].mean()
    good = expected.loc["good"].mean()
    rows = compare.build_leaders_table(context, "clean", "generator", "any", "auc", None).rows
    assert rows["detector"].tolist() == ["good", "poor"]
    assert rows.loc[0, ["auc", "tpr"]].tolist() == pytest.approx(good.tolist())
    assert rows["worst_auc"].tolist() == pytest.approx(
        expected["auc"].groupby("detector").min().tolist()
    )
    sentence = overview.summarize_leader(context)[0]
    summary.print_summary(context.results, "s")
    printed = " ".join(capsys.readouterr().err.split())
    auc, tpr, fpr = f"{good['auc']:.3f}", f"{good['tpr']:.1%}", f"{rows['fpr'][0]:.1%}"
    assert f"AUC {auc}; at threshold 0.5 it has TPR {tpr} and FPR {fpr}" in sentence
    assert f"good 3 unseen seen {auc} {tpr} {fpr}" in printed
    assert sentence in get_page_text(assert_page_renders("compare"))


def test_the_tpr_figure_names_and_applies_its_target_fpr(open_study):
    context = open_study(make_matrix_models("good", 0.5, training_sets="a"), valid=200)
    scores = pipeline.query("FROM scores")
    # Of 200 validation images a 1% target flags one: 2 / 201 is below it, and 3 / 201 is not.
    threshold = scores.query("split == 'valid' and label == 'real'")["logit"].nlargest(2).min()
    fakes = scores.query("split == 'test' and source in ['b', 'c']")
    figure = compare.build_tpr_figure(context, "clean", "generator", "any", "auc")
    assert figure.data["tpr"].tolist() == pytest.approx([(fakes["logit"] > threshold).mean()])
    assert figure.title == "TPR at a target FPR of 1%"


def test_a_ranking_on_unseen_families_omits_relatives_of_training_generators(open_study):
    context = open_study(make_matrix_models("good", 0.5, training_sets="a"), b={"kind": "a"})
    [auc] = compare.build_ranking_figure(context, "clean", "kind", "any", "auc").data["auc"]
    assert auc == pytest.approx(compute_auc("s/good/a", "c", ["real"]))


def test_unknown_training_data_is_never_called_unseen(open_study):
    context = open_study([SimulatedModel("bought", "unknown", None, {"real": -1, "a": 1})])
    caption = compare.build_ranking_figure(context, "clean", "generator", "any", "auc").caption
    assert "unseen" not in caption and "training data of bought is unknown" in caption
    with pytest.raises(NoDataError, match="known to have trained on several"):
        compare.build_ranking_figure(context, "clean", "generator", "several", "auc")


def test_a_slim_copy_has_aucs_but_no_tpr_at_a_target(db, open_study):
    store_simulated_study(db, make_matrix_models("good", 0.5), conditions=CONDITIONS)
    db.write_bytes(pipeline.share("slim.duckdb", slim=["s"]).read_bytes())
    choices = open_study(), "jpeg:75", "generator", "any", "caught"
    assert compare.build_ranking_figure(*choices).data["auc"].notna().all()
    with pytest.raises(NoDataError, match="per-image scores"):
        compare.build_tpr_figure(*choices)
    assert_page_renders("generalisation", condition="jpeg:75", threshold="0.9")
    assert_page_renders("compare", condition="jpeg:75", threshold="0.9")


def test_at_most_eight_curves_are_drawn_and_their_area_is_the_auc(open_study):
    models = [SimulatedModel(f"d{i}", "unknown", None, {"real": 0, "a": i / 4}) for i in range(10)]
    context = open_study(models)
    figure = curves.build_roc_curves_figure(context, "clean", log_fpr=True)
    aucs = compute_reference_metrics().set_index("detector")["auc"].nlargest(8)
    by_detector = figure.data.groupby("detector")
    areas = {name: np.trapezoid(rows["tpr"], rows["fpr"]) for name, rows in by_detector}
    assert areas == pytest.approx(aucs.to_dict(), abs=0.01) and "best 8 of 10" in figure.subtitle
    assert '"type": "log"' in figure.chart.to_json()


def test_the_table_of_methods_averages_seen_and_unseen_apart(open_study, capsys):
    context = open_study(make_matrix_models("good", 0.5, 3) + make_matrix_models("poor", -0.5))
    cells = compute_reference_metrics().query("detector == 'good' and trained_on == 'a'")
    table = methods_table.build_methods_table(context, "clean", all_models=True)
    assert table.rows["training_set"].tolist() == [*"aabb"]
    row, on_b = table.rows.iloc[0], 100 * cells.query("tested_on == 'b'")[["accuracy", "ap"]]
    assert row[["c1_accuracy", "c1_ap"]].tolist() == pytest.approx(on_b.mean().tolist())
    for exposure, is_trained in (("seen", True), ("unseen", False)):
        by_seed = 100 * cells[cells["trained"] == is_trained].groupby("seed")["ap"].mean()
        actual = row[[f"mean_{exposure}_ap", f"mean_{exposure}_ap_sd"]].tolist()
        assert actual == pytest.approx([by_seed.mean(), by_seed.std()])
    assert (table.shown["c1_ap"].best, table.shown["c2_ap"].best) == (None, "max")
    summary.print_summary(context.results, "s")
    expected = " / ".join(f"{x.mean():.1f} ± {x.std():.1f}" for _, x in on_b.items())
    assert expected in capsys.readouterr().err


def test_the_table_of_methods_is_recomputed_for_a_subset_and_a_threshold(open_study):
    context = open_study(make_matrix_models("good", 0.5, generators="abcd"))
    filters = Filters(generators=["b", "d"], threshold=0.8)
    table = methods_table.build_methods_table(context, "clean", "a", ["tpr"], filters=filters)
    cells = compute_reference_metrics(threshold=np.log(4)).query("trained_on == 'a'")
    expected = 100 * cells.set_index("tested_on")["tpr"][["b", "d"]]
    assert table.rows.loc[0, ["c0_tpr", "c1_tpr", "mean_unseen_tpr"]].tolist() == pytest.approx(
        [*expected, expected.mean()]
    )
    assert "threshold 0.8" in table.caption and "over 2 generators" in table.caption
    assert table.data.columns[2:5].tolist() == ["b: TPR", "b: n_real", "b: n_fake"]


def test_a_mean_omits_generators_that_a_row_lacks(open_study):
    pretrained = SimulatedModel("bought", "unknown", None, {"real": -1, "a": 0, "b": 1})
    context = open_study([*make_matrix_models("good", 0.5), pretrained])
    table = methods_table.build_methods_table(context, "clean", "a", ["auc"])
    expected = [
        100 * compute_auc(f"s/{model}", "b", ["real"]) for model in ("good/a", "bought/unknown")
    ]
    assert table.rows["mean_unseen_auc"].tolist() == pytest.approx(expected)
    assert "2 of 3 generators" in table.caption


def test_a_reduced_input_size_is_shown_beside_the_detector(open_study, monkeypatch):
    default_sizes = {name: detector.max_default_size for name, detector in DETECTORS.items()}
    assert default_sizes == input_sizes.DEFAULT_INPUT_SIZES
    images = pd.DataFrame({"position": range(20), "split": "test", "width": 200, "height": 100})
    record = {"images": images.assign(image=images["position"].astype(str))}
    shifts = {"real": -1, "a": 1}
    context = open_study(
        [SimulatedModel(name, "a", ["a"], shifts) for name in "xyz"], n=20, real=record, a=record
    )
    # y is below its default size only because the images are.
    models = context.models.assign(method=["npr", "npr", "tracer"], size=[32, 100, 32])
    monkeypatch.setattr(context.results, "list_models", lambda _: models)
    table = methods_table.build_methods_table(context, "clean", "a")
    assert table.rows["method"].tolist() == ["x · 32 px", "y", "z"]


def test_paired_tests_and_ablations_keep_seen_and_unseen_apart(open_study):
    context = open_study(make_matrix_models("good", 0.5) + make_matrix_models("poor", -0.5))
    cells = compute_reference_metrics(threshold=np.log(4))
    means = cells.groupby(["detector", "trained"])[["auc", "tpr"]].mean()
    expected = means.loc["poor"] - means.loc["good"]
    table = paired.build_ablation_table(context, ("good",), "clean", Filters(threshold=0.8))
    assert table.rows["generators"].tolist() == ["3 unseen", "2 seen"]
    assert table.rows["difference"].tolist() == pytest.approx(expected["auc"].tolist())
    assert table.rows["tpr"].tolist() == pytest.approx((100 * expected["tpr"]).tolist())
    assert table.rows["difference_high"][0] < 0 and "intervals are not" in table.caption
    caption = paired.build_difference_figure(context, ("poor",), ("good",), "clean").caption
    assert f"poor is behind good: mean AUC {means['auc']['poor', False]:.3f}" in caption
    assert "Holm" in caption and "intervals are not adjusted" in caption


def test_the_gap_pairs_each_held_out_generator_with_its_seen_value(open_study):
    context = open_study(make_leave_one_out_models())
    gaps = generalisation_gap.build_gap_figure(context, "net", "auc", "clean").data
    assert gaps["source"].tolist() == ["b", "c", "a"]
    for row in gaps.itertuples():
        unseen, seen = (
            compute_auc(f"s/net/{name}", row.source, ["real1", "real2"])
            for name in (f"all-but-{row.source}", "all")
        )
        assert (row.unseen, row.seen, row.gap) == pytest.approx((unseen, seen, unseen - seen))
    text = get_page_text(assert_page_renders("generalisation"))
    assert (
        f"worst unseen generator is b ({gaps['unseen'][0]:.3f})" in text
        and "net on b (unseen)" in text
    )
    held_out = methods_table.build_methods_table(context, "clean", metrics=["auc"]).rows
    assert held_out["mean_unseen_auc"].tolist() == pytest.approx([100 * gaps["unseen"].mean()])


def test_the_fpr_of_a_real_source_says_whether_it_was_in_training(open_study, capsys):
    models = make_leave_one_out_models()
    shifts = models[0].shifts | {"real2": 2}
    context = open_study(
        [*models, SimulatedModel("net", "all-but-real2", [*"abc"], shifts, ["real1"])]
    )
    sql = "SELECT avg((logit >= 0)::INT) FROM scores WHERE model = $m AND source = 'real2'"
    expected = [pipeline.query(sql, m=m).iloc[0, 0] for m in ("s/net/all-but-real2", "s/net/all")]
    rows = false_positives.build_fpr_table(context, "clean").rows.query("source == 'real2'")
    assert rows["training"].tolist() == ["not in training", "in training"]
    assert rows["fpr"].tolist() == pytest.approx(expected)
    summary.print_summary(context.results, "s")
    [line] = [line for line in capsys.readouterr().err.splitlines() if "source left out" in line]
    assert f"{expected[0]:.1%}" in line
    text = get_page_text(assert_page_renders("generalisation", generalisation="fpr"))
    assert f"{expected[0]:.1%}, on real2" in text


def test_known_training_sources_and_same_subject_pairs_are_marked(open_study, monkeypatch):
    shifts = {"real1": -2, "real2": 0, "a": 1, "b": 2}
    context = open_study([SimulatedModel(name, "unknown", None, shifts) for name in "xy"])
    monkeypatch.setattr(leaderboard, "get_known_sources", lambda *_: {"x": ["b", "real1"]})
    monkeypatch.setattr(leaderboard, "get_same_subject_pairs", lambda *_: {"a": "real2"})
    cells = generalisation_gap.build_generator_heatmap(context, "auc", "clean").data
    assert cells.query("is_known_source")[["detector", "source"]].to_numpy().tolist() == [
        ["x", "b"]
    ]
    [auc] = cells.query("detector == 'x' and real_source == 'real2'")["auc"]
    assert auc == pytest.approx(compute_auc("s/x/unknown", "a", ["real2"]))
    figure = false_positives.build_fpr_figure(context, "clean")
    assert figure.data.query("training == 'in training'")["source"].tolist() == ["real1"]
    assert "†" in figure.subtitle
    assert f"AUC {auc:.3f}" in get_page_text(
        assert_page_renders("generalisation", detector="x", tested_on="a · same subjects")
    )


def test_a_matrix_follows_the_real_source_filter_and_prints_a_high_fpr(open_study):
    shifts = {"real1": -3, "real2": 1, "a": 2, "b": 1}
    context = open_study([SimulatedModel("net", name, [name], shifts) for name in "ab"])
    for real, has_high_fpr in (("real1", False), ("real2", True)):
        filters = Filters(real_sources=[real])
        figure = generalisation.build_matrix_figure(context, "net", "auc", "clean", filters=filters)
        assert figure.data["auc"][0] == pytest.approx(compute_auc("s/net/a", "a", [real]))
        assert ('"field": "high_fpr_label"' in figure.chart.to_json()) == has_high_fpr
    counts = generalisation.build_cell_confusion_figure(
        context, ("net", "a", 0), "clean", "b", NO_FILTERS
    )
    flagged = pipeline.query("FROM scores WHERE model = 's/net/a' AND logit >= 0")["source"]
    assert counts.data.loc[0, ["hits", "false_alarms"]].tolist() == [
        (flagged == "b").sum(),
        flagged.str.startswith("real").sum(),
    ]


def test_a_link_opens_its_cell_and_every_view_renders(db):
    names = "abcdefghi"
    models = [
        m for d in ("good", "poor") for m in make_matrix_models(d, len(d) / 4, 1, names, names)
    ]
    store_simulated_study(db, models, n=20)
    app = assert_page_renders(
        "generalisation", detector="poor", trained_on="b", tested_on="c", real_sources="real"
    )
    assert "poor trained on b, tested on c" in get_page_text(app) and not app.warning
    assert_page_renders(
        "generalisation", generalisation="detectors", metric="precision", cell_view="errors"
    )
    for view in ("paired", "ablation", "ranking"):
        assert not assert_page_renders("compare", comparison=view, target="0.1").info
