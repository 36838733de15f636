"""The Training page, on imported logs."""

import pandas as pd
import pytest

from gengap import pipeline
from gengap.dashboard.figures import training
from tests.helpers.contexts import open_context
from tests.helpers.pages import assert_page_renders, get_page_text
from tests.helpers.scored_studies import SimulatedModel, store_simulated_study


def test_runs_are_overlaid_with_bands_over_seeds(db):
    models = [
        SimulatedModel(detector, "unknown", None, {"real": -1, "a": 1}, seed=seed)
        for detector, seed in (("ours", 0), ("ours", 1), ("baseline", 0))
    ]
    store_simulated_study(db, models, n=4)
    assert "--curves-for" in get_page_text(assert_page_renders("training"))
    ours = pd.DataFrame({"seed": [0, 0, 1, 1, 1], "val_loss": [0.8, 0.2, 0.6, 0.4, 0.1]})
    pipeline.import_scores(ours, into="s", curves_for="ours")
    baseline = pd.DataFrame({"val_loss": [0.9, 0.5], "train_acc": [0.6, 0.9]})
    pipeline.import_scores(baseline, into="s", curves_for="baseline")
    with open_context(db) as context:
        curves = training.build_training_runs_figure(context).data.set_index(["detector", "epoch"])
    band = curves.loc[("ours", 2), ["loss_min", "loss", "loss_max"]]
    assert band.tolist() == pytest.approx([0.2, 0.3, 0.4]) and len(curves.loc["baseline"]) == 2
    # Only one seed reached epoch 3, so it does not make the headline.
    text = get_page_text(assert_page_renders("training"))
    assert "Of these 2 runs, ours reaches the lowest validation loss, 0.3, at epoch 2" in text
    assert len(assert_page_renders("training", split="all").get("vega_lite_chart")) == 2
    assert "baseline reaches its" in get_page_text(
        assert_page_renders("training", detector="baseline")
    )
