"""The pages that run a model: Inspect, Fooling, Hidden channel and Classes."""

import json
import re
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import streamlit as st

from gengap import pipeline
from gengap.dashboard import server
from gengap.dashboard.figures import fooling
from gengap.dashboard.figures.context import Context
from gengap.pipeline.detectors.pretrained import released
from gengap.pipeline.inference import predictor
from gengap.pipeline.interpret import heatmaps
from gengap.pipeline.store.results import Results
from tests.helpers.factories import ROOT, load_patches, pixelate, save_image, write_tree
from tests.helpers.pages import assert_page_renders, get_page_text, visit_page

MODEL = "small/spectral/nearest/0"
HELD_OUT = {
    "about": "others' images",
    "sides": [32, 32],
    "sources": [
        {"source": "photos", "is_real": True, "logits": list(range(-48, 2))},
        {"source": "flux", "is_real": False, "logits": list(range(-4, 46))},
    ],
}


@pytest.fixture
def shipped(db):
    shutil.copy(ROOT / "results.duckdb", db)


@pytest.fixture
def default_model(small_study, tmp_path, monkeypatch):
    """Replace scout with small weights, a threshold of 1 and the test scores `HELD_OUT`."""
    with Results(small_study / "results.duckdb") as results:
        row = results.get_model(MODEL)
        weights = safetensors.torch.load(results.load_weights(row))
    metadata = {"options": row["options"], "threshold": "1", "held_out": json.dumps(HELD_OUT)}
    safetensors.torch.save_file(weights, "spectral.safetensors", metadata)
    monkeypatch.setattr(released, "PACKAGED_WEIGHTS_DIRECTORY", tmp_path)
    monkeypatch.setattr(predictor, "DEFAULT_MODEL", "released:spectral")
    st.cache_resource.clear()
    yield
    st.cache_resource.clear()


def upload_image(app, pixels):
    data = save_image("mine.png", pixels).read_bytes()
    return app.file_uploader[0].set_value(("mine.png", data, "image/png")).run()


def get_answer(app):
    return next(item.value for item in app.markdown if item.value.startswith("#####")).replace(
        "\\", ""
    )


def list_links(app):
    return [link.proto.query_string for link in app.main.get("page_link")]


def test_the_default_model_needs_no_database_and_quotes_its_errors(default_model, db, capsys):
    app = upload_image(visit_page("inspect"), load_patches()[500])
    assert not app.exception and "mine.png: Not flagged." in get_answer(app)
    assert "In tests on others' images, it missed 5 of 50 fakes (10.0%)." in get_page_text(app)
    assert not pipeline.score("mine.png")["flagged"].item()
    assert "It flagged 1 of 50 real images (2.0%)" in capsys.readouterr().err
    assert pipeline.explain("mine.png", out="maps")["file"].any()
    [row] = pipeline.fool("mine.png", to="fake", out="f.png", confidence=0.5).itertuples()
    assert row.fooled and pipeline.score("f.png")["logit"].item() >= 1
    assert not db.exists()


def test_a_stored_mistake_shows_its_true_label(stored):
    choices = {"study": "small", "models": "small/spectral/transposed/0", "source": "nearest"}
    app = visit_page("inspect", origin="mistake", **choices)
    assert "true label: fake, so the model is wrong" in get_answer(app)
    linked = visit_page("inspect", origin="test", image=app.query_params["image"], **choices)
    assert get_answer(linked) == get_answer(app)


def test_further_maps_are_computed_only_on_request(stored, monkeypatch):
    calls, compute = [], heatmaps.compute_saliency_maps
    monkeypatch.setattr(
        heatmaps,
        "compute_saliency_maps",
        lambda *args, **kwargs: calls.append(args) or compute(*args, **kwargs),
    )
    assert "Grad-CAM: bright" in get_page_text(assert_page_renders("inspect")) and not calls
    assert "Gradient by frequency" in get_page_text(assert_page_renders("inspect", details="maps"))
    assert len(calls) == 1


def test_every_view_renders_with_a_trained_study(stored):
    for details in ("models", "sources", "saliency"):
        app = assert_page_renders("inspect", details=details, models=[MODEL, MODEL[:-1] + "1"])
        assert "not the link's view" not in get_page_text(app)
    for view in ("rates", "transfer", "table"):
        assert "epsilon 8/255" in get_answer(assert_page_renders("fooling", fooling=view))
    for start in ("example", "noise"):
        assert "probability of" in get_answer(assert_page_renders("fooling", start=start))


def test_a_study_without_pixels_or_weights_shows_stored_scores(default_model):
    Path("s.csv").write_text("path,label,logit\na.png,real,-1\nb.png,fake,-2.5\nc.png,fake,3\n")
    pipeline.import_scores("s.csv")
    app = assert_page_renders("inspect")
    assert "b.png: Not flagged." in get_answer(app) and "model is wrong" in get_answer(app)
    assert "logit -2.50" in get_page_text(app) and "weights" not in get_page_text(app)
    assert app.dataframe[0].value[["logit", "verdict"]].values.tolist() == [[-2.5, "Not flagged"]]
    next(button for button in app.button if button.label == "Try a sample photo").click().run()
    assert not app.exception and "chelsea.png: " in get_answer(app)


def test_opening_a_page_loads_no_pretrained_model(default_model, monkeypatch):
    Path("s.csv").write_text("path,label,logit\na.png,real,-1\nb.png,fake,1\n")
    pipeline.import_scores("s.csv")
    with monkeypatch.context() as patch:
        patch.setattr(released.PackagedMethod, "build_scorer", None)
        assert "missed 5 of 50" in get_page_text(assert_page_renders("inspect", origin="upload"))
        app = assert_page_renders("fooling")
    next(button for button in app.button if button.label == "Run the attack").click().run()
    assert not app.exception and "probability of" in get_answer(app)


def test_the_attack_summary_is_a_range_over_models(stored, db):
    with Results(db) as results:
        context = Context(results, "small")
        rates = fooling.get_white_box_results(context).query("budget == 8 and n > 0")["share"]
        sentence, badges = fooling.summarize_success(context)
    assert rates.min() < rates.max() and f"{rates.min():.0%} to {rates.max():.0%}" in sentence
    assert badges[0].startswith("small sample")


def test_a_changed_class_below_the_target_probability_counts_as_fooled(stored):
    choices = {"detector": "spectral", "trained_on": "nearest", "seed": "0", "start": "upload"}

    def get_outcome(**settings):
        app = visit_page("fooling", **choices, **settings)
        return get_answer(upload_image(app, pixelate(load_patches()[500])))

    steps = re.search(r"Fooled in (\d+) steps?:", get_outcome(confidence="0.5"))[1]
    assert "though short of 99%" in get_outcome(confidence="0.99", steps=steps)


def test_both_pages_explain_that_a_model_has_no_gradient(monkeypatch):
    Path("box.py").write_text("def red(image):\n    return image.getpixel((0, 0))[0] / 300 + 0.01")
    for index in range(8):
        save_image(f"set/{'real' if index % 2 else 'fake'}/{index}.png", load_patches()[index])
    pipeline.run("set", detectors=["box:red"])
    monkeypatch.setenv(server.TRUSTED, json.dumps(["box:red"]))
    for app in (visit_page("inspect", origin="example"), visit_page("fooling")):
        assert not app.exception and "gives scores but no gradient" in get_page_text(app)


def test_the_channel_sliders_change_the_reconstruction_on_a_fresh_clone(shipped):
    def get_change(**sliders):
        text = get_page_text(visit_page("hidden_channel", study="demo", **sliders))
        return float(re.search(r"Changed by (\d\.\d+)", text)[1])

    assert 0 == get_change(amplitude="0") < get_change(amplitude="2") < get_change(amplitude="8")
    assert get_change(amplitude="0", quality="75") > 0.02
    assert get_change(correlation="2") != get_change()


def test_every_channel_view_links_to_the_dedicated_study(shipped):
    for study, view in (("demo", "signal"), ("wild", "findings"), ("wild", "detection")):
        app = assert_page_renders("hidden_channel", study=study, channel=view)
        assert list_links(app) == ["study=hidden-channel"]
    assert "from the study hidden-channel" in get_answer(app)
    app = assert_page_renders("hidden_channel", study="hidden-channel", channel="training")
    assert not list_links(app)


def test_classes_renders_each_view_and_other_studies_link_to_it(stored):
    write_tree("set", ["cat", "dog", "owl"], 20)
    Path("c.toml").write_text(
        'detectors = [{ name = "convnet", epochs = 1 }]\nclass_folders = "set"'
    )
    pipeline.run("c.toml")
    assert "over 3 classes" in get_answer(assert_page_renders("classes", study="c"))
    assert_page_renders("classes", study="c", classes="saliency")
    app = assert_page_renders("classes", study="c", classes="attack", to="dog")
    assert "probability of dog" in get_page_text(app)
    assert "Most likely class" in get_answer(assert_page_renders("inspect", study="c"))
    assert list_links(visit_page("classes", study="small")) == ["study=c"]
