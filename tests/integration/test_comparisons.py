"""Rankings, paired tests, and the effects of augmentation and of several generators."""

import pandas as pd
import pytest

from gengap import pipeline
from gengap.dashboard.figures import compare
from gengap.dashboard.figures.context import Context
from gengap.pipeline.store import cell_metrics, comparisons, paired, queries
from gengap.pipeline.store.results import Results
from gengap.pipeline.store.selection import ScoreSelection


def test_the_ranking_uses_unseen_cells_and_a_validation_threshold(db):
    """Real logits are 0 to 99, so a generator's AUC is its only logit divided by 100."""
    scores = {
        ("steady", "a"): {"a": 200, "b": 79.5, "c": 69.5},
        ("steady", "b"): {"a": 79.5, "b": 200, "c": 49.5},
        ("steady", "a+b"): {"a": 200, "b": 200, "c": 89.5},
        ("uneven", "a"): {"a": 200, "b": 200, "c": 9.5},
    }
    rows = []
    for model, fakes in scores.items():
        rows += [(*model, i, "real", "real", "test", i) for i in range(100)]
        rows += [(*model, i, "real", "real", "valid", i - 14) for i in range(100)]
        rows += [(*model, 0, name, "fake", "test", score) for name, score in fakes.items()]
    columns = ["detector", "trained_on", "path", "source", "label", "split", "logit"]
    pd.DataFrame(rows, columns=columns).to_csv("s.csv", index=False)
    pipeline.import_scores("s.csv")
    with Results(db) as results:
        ranking = compare.build_leaders_table(
            Context(results, "s"), "clean", "generator", "one", "auc"
        )
        cells = cell_metrics.select_cells(results, ScoreSelection("s", trained_on=("a",)))
        sides = (cells[cells["detector"] == name] for name in ("steady", "uneven"))
        tests = paired.compare_detectors(results, *sides).generators
        [effect] = comparisons.compute_diversity_effects(results, "s", "clean").itertuples()
    table = ranking.rows.set_index("detector")
    assert table.index.tolist() == ["steady", "uneven"]
    # Both have b and c unseen. For steady, two models stand for c, with AUCs 0.7 and 0.5.
    assert table.loc["steady", ["auc", "worst_auc", "tpr", "fpr"]].tolist() == pytest.approx(
        [0.7, 0.6, 0, 0.14]
    )
    assert tests["difference"].tolist() == pytest.approx([0, -0.2, 0.6])
    assert (effect.detector, effect.before, effect.after) == ("steady", pytest.approx(0.6), 0.9)


def test_an_augmented_detector_is_compared_with_its_baseline(stored, db, tmp_path):
    text = (stored / "small.toml").read_text().replace('"photos"', repr(str(stored / "photos")))
    detector = '{ name = "augmented", method = "spectral", jpeg = 0.5 }'
    (tmp_path / "small.toml").write_text(
        text.replace('{ name = "small-cnn", epochs = 3 }', detector)
    )
    auc = (
        pipeline.run("small.toml")
        .query("seen and condition == 'jpeg:75'")
        .groupby("detector")["auc"]
        .mean()
    )
    with Results(db) as results:
        baselines = comparisons.find_augmentation_baselines(results.list_models("small"))
        effect = comparisons.compute_augmentation_effect(
            results, "small", "augmented", baselines["augmented"]
        )
        view = queries.ModelView("small", "small/spectral/nearest/0", "clean")
        bins = queries.compute_reliability_bins(results, view, ["photos", "nearest"])
    [row] = effect.query("group == 'trained on' and condition == 'jpeg:75'").itertuples()
    assert (row.before, row.after) == pytest.approx((auc["spectral"], auc["augmented"]))
    assert bins["n"].sum() == 120 and bins["n"] @ bins["share"] == pytest.approx(60)
