"""Rankings and the table of methods compare all models, on the images that all of them scored."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as oracle

from gengap.pipeline.engine import summary
from gengap.pipeline.store import cell_metrics, methods_table, training_sets, write
from gengap.pipeline.store.comparable_metrics import restrict_to_common_images
from gengap.pipeline.store.grouping import Grouping
from gengap.pipeline.store.pooled_metrics import compute_pooled_metrics
from gengap.pipeline.store.records import ModelName, ModelRecord, Scores, SourceRecord, StudyRecord
from gengap.pipeline.store.results import Results
from gengap.pipeline.store.selection import ScoreSelection

IMAGE_COUNT = 100
ALL = np.arange(IMAGE_COUNT)
EASY = ALL[40:]
_rng = np.random.default_rng(0)
LOGITS = {name: _rng.normal(-1, 1, IMAGE_COUNT).astype(np.float32) for name in ("real", "real2")}
LOGITS |= {name: np.sort(_rng.normal(0, 2, IMAGE_COUNT)).astype(np.float32) for name in "ab"}


def store_models(db, models, test_count=IMAGE_COUNT):
    """Store `models`: (detector, trained_on, seed, shift of the fakes, positions by source)."""
    record = StudyRecord("s", "import", {})
    sources = list(dict.fromkeys(source for *_, positions in models for source in positions))
    reals = [source for source in sources if source.startswith("real")]
    for source in sources:
        is_real = source in reals
        splits = np.where(is_real | (test_count > ALL), "test", "train")
        images = pd.DataFrame({"position": ALL, "split": splits, "image": ALL.astype(str)})
        against = [] if is_real else reals
        record.sources.append(SourceRecord(source, is_real, against, source, "", images))
    for detector, trained_on, seed, shift, positions_by_source in models:
        name = ModelName(detector, trained_on, seed)
        saw = None if trained_on == "unknown" else [trained_on]
        record.models.append(ModelRecord(name, "imported", "", "", saw))
        for source, positions in positions_by_source.items():
            logits = LOGITS[source][positions] + (0 if source in reals else shift)
            record.scores.append(Scores(name, source, "clean", "test", positions, logits))
    write.save_study(db, record)


def compute_auc(real_logits, fake_logits):
    labels = np.r_[np.zeros(len(real_logits)), np.ones(len(fake_logits))]
    return oracle.roc_auc_score(labels, np.r_[real_logits, fake_logits])


def select_comparable_cells(results, exposure=None):
    cells = cell_metrics.select_cells(results, ScoreSelection("s", exposure=exposure))
    return restrict_to_common_images(results, "s", cells)


def rank_detectors(results):
    rows = compute_pooled_metrics(results, ScoreSelection("s"), Grouping(common_images=True))
    return rows.sort_values("auc", ascending=False, kind="stable")


def get_printed_rows(results, capsys):
    summary.print_summary(results, "s")
    return [" ".join(line.split()) for line in capsys.readouterr().err.splitlines()]


def test_a_detector_that_skips_hard_fakes_does_not_lead(db, capsys):
    store_models(
        db,
        [
            ("ours", "unknown", 0, 0, {"real": ALL, "a": ALL}),
            ("baseline", "unknown", 0, -0.5, {"real": ALL, "a": EASY}),
        ],
    )
    real, fake = LOGITS["real"], LOGITS["a"][EASY]
    with Results(db) as results:
        cells = select_comparable_cells(results)
        ranking, table = rank_detectors(results), methods_table.tabulate_methods(results, cells)
        at_logit = cell_metrics.recompute_cells(
            results, ScoreSelection("s", operating_point=1.0), cells
        )
        stored = results.get_metrics("s").set_index("detector")
        alone = restrict_to_common_images(results, "s", cells.query("detector == 'ours'"))
        printed = get_printed_rows(results, capsys)
    assert stored["auc"]["baseline"] > stored["auc"]["ours"]
    assert ranking["detector"].tolist() == ["ours", "baseline"]
    expected_aucs = [compute_auc(real, fake), compute_auc(real, fake - 0.5)]
    assert ranking["auc"].tolist() == pytest.approx(expected_aucs)
    assert ranking["tpr"].iloc[0] == pytest.approx((fake >= 0).mean())
    assert at_logit["tpr"].iloc[0] == pytest.approx((fake >= 1).mean())
    assert "baseline (up to 40)" in table.common_cells.format_note()
    assert alone[["auc", "n_fake"]].iloc[0].tolist() == [stored["auc"]["ours"], IMAGE_COUNT]
    assert any(row.startswith(f"ours unknown a {expected_aucs[0]:.3f}") for row in printed)


def test_equal_counts_of_different_images_and_a_missing_real_source_are_detected(db):
    store_models(
        db,
        [
            ("first", "unknown", 0, 0, {"real": ALL[:80], "real2": ALL, "a": ALL[:70]}),
            ("second", "unknown", 0, 0, {"real": ALL[20:], "a": ALL[30:]}),
            ("fakes-only", "unknown", 0, 0, {"a": ALL}),
        ],
    )
    with Results(db) as results:
        cells = training_sets.get_ranked_cells(results, "s")
    assert cells["n_real"].tolist() == [60, 60, 0] and cells["n_fake"].tolist() == [40] * 3
    expected = compute_auc(LOGITS["real"][20:80], LOGITS["a"][30:70])
    assert cells["auc"].tolist() == pytest.approx([expected, expected, np.nan], nan_ok=True)


def test_a_generator_without_common_images_is_excluded_from_the_means(db):
    store_models(
        db,
        [
            ("first", "unknown", 0, 0, {"real": ALL, "a": ALL, "b": ALL[:50]}),
            ("second", "unknown", 0, 0, {"real": ALL, "a": ALL, "b": ALL[50:]}),
        ],
    )
    with Results(db) as results:
        cells = select_comparable_cells(results)
        ranking, table = rank_detectors(results), methods_table.tabulate_methods(results, cells)
        only_b = methods_table.tabulate_methods(results, cells.query("tested_on == 'b'"))
    expected = compute_auc(LOGITS["real"], LOGITS["a"])
    assert ranking["auc"].tolist() == pytest.approx([expected] * 2)
    assert "generator b" in table.common_cells.format_note()
    assert only_b.means["value"].isna().all() and not only_b.by_generator["is_comparable"].any()


def test_seeds_with_their_own_test_splits_keep_their_images(db):
    folds = [{"real": fold, "a": fold} for fold in (ALL[:60], ALL[40:])]
    store_models(db, [(d, "a", seed, 0, fold) for d in "xy" for seed, fold in enumerate(folds)])
    with Results(db) as results:
        assert set(select_comparable_cells(results)["n_fake"]) == {60}


def test_held_out_images_count_unless_a_compared_model_was_not_tested_on_them(db):
    store_models(
        db,
        [
            ("d", "a", 0, 0, {"real": ALL, "a": ALL[:30], "b": ALL}),
            ("d", "b", 0, 0, {"real": ALL, "a": ALL, "b": ALL[:30]}),
        ],
        test_count=30,
    )
    with Results(db) as results:
        unseen = select_comparable_cells(results, "unseen")
        cells = training_sets.get_ranked_cells(results, "s", "clean")
        table = methods_table.tabulate_methods(results, cells)
    assert set(unseen["n_fake"]) == {IMAGE_COUNT} and cells["n_fake"].tolist() == [30, 100, 100, 30]
    assert set(table.by_generator["n_fake"]) == {30}
    assert "missing" not in table.common_cells.format_note()


def test_the_table_of_methods_lists_every_model_with_its_training_set(db, capsys):
    models = [("ours", "a"), ("baseline", "b"), ("other", "b"), ("other", "a"), ("api", "unknown")]
    positions = {"real": ALL, "a": ALL, "b": ALL}
    store_models(db, [(*model, 0, shift, positions) for shift, model in enumerate(models)])
    with Results(db) as results:
        cells = training_sets.get_ranked_cells(results, "s", "clean")
        table = methods_table.tabulate_methods(results, cells)
        printed = get_printed_rows(results, capsys)
    assert table.metrics == ("accuracy", "ap")
    means = table.means.query("metric == 'accuracy'").set_index(
        ["detector", "trained_on", "exposure"]
    )
    for shift, model in enumerate(models):
        expected = [np.r_[LOGITS["real"] < 0, LOGITS[g] + shift >= 0].mean() for g in "ab"]
        expected_means = {
            "a": {"seen": expected[0], "unseen": expected[1]},
            "b": {"seen": expected[1], "unseen": expected[0]},
            "unknown": {"unknown": np.mean(expected)},
        }
        assert means["value"].sort_index()[model].to_dict() == pytest.approx(
            expected_means[model[1]]
        )
        assert any(
            row.startswith(f"{' '.join(model)} {100 * expected[0]:.1f} /") for row in printed
        )


def test_unequal_classes_default_to_balanced_accuracy_and_auc(db, capsys):
    store_models(db, [("d", "unknown", 0, 0, {"real": ALL, "a": ALL[:7]})])
    with Results(db) as results:
        printed = get_printed_rows(results, capsys)
    real, fake = LOGITS["real"], LOGITS["a"][:7]
    assert (fake < 0).all()
    expected = f"d unknown {50 * (real < 0).mean():.1f} / {100 * compute_auc(real, fake):.1f}"
    assert any(row.startswith(expected) for row in printed)
    assert any(row.startswith("Balanced accuracy / AUC") for row in printed)
