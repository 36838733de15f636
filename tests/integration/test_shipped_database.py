"""The databases that come with the repository."""

import gzip
import shutil
from pathlib import Path

import pandas as pd
import pytest
import safetensors.numpy

from gengap import pipeline
from gengap.pipeline.detectors.pretrained.released import PACKAGED_WEIGHTS_DIRECTORY
from gengap.pipeline.readers import wild
from gengap.pipeline.store import write
from gengap.pipeline.store.grouping import Grouping
from gengap.pipeline.store.pooled_metrics import compute_pooled_metrics
from gengap.pipeline.store.results import Results
from gengap.pipeline.store.selection import ScoreSelection
from tests.helpers.factories import ROOT, load_patches, save_image, write_real_and_fake
from tests.helpers.pages import assert_every_page_renders

SHIPPED = ROOT / "results.duckdb"
TRACER = "cifake/tracer/sd14"


def stored_logits(model, source):
    sql = """SELECT logit FROM scores WHERE (model, source, split, condition)
             = ($model, $source, 'test', 'clean') ORDER BY position"""
    return pipeline.query(sql, model=model, source=source, db=SHIPPED)["logit"].to_numpy()


def test_it_holds_the_built_in_studies_and_pixels_of_bundled_photos_only():
    studies = "benchmark wild demo lab lab-extended zoo cifake faces attribution hidden-channel"
    assert set(pipeline.stored_studies(db=SHIPPED)["study"]) == set(studies.split())
    assert SHIPPED.stat().st_size <= 45_000_000
    for table in ("stored_pictures", "stored_channel_pictures"):
        sql = f"SELECT DISTINCT study FROM {table} JOIN sources USING (source_key)"
        assert pipeline.query(sql, db=SHIPPED)["study"].tolist() == ["demo"]


def test_the_demos_weights_give_its_scores():
    # Its test photos are the first half of the test patches, which come last.
    test = load_patches()[-(len(load_patches()) // 5) :]
    files = [save_image(f"{at}.png", pixels) for at, pixels in enumerate(test[:100])]
    for model in pipeline.stored_models("demo", db=SHIPPED)["model"]:
        again = pipeline.score(files, model=model, db=SHIPPED)["logit"]
        assert again.to_numpy() == pytest.approx(stored_logits(model, "photos")[:100], abs=5e-3)


@pytest.mark.parametrize(("folder", "source"), [("REAL", "cifar10"), ("FAKE", "sd14")])
def test_tracers_weights_give_its_scores(data_set, folder, source):
    files = sorted((data_set("cifake") / "test" / folder).iterdir(), key=lambda file: file.name)
    again = pipeline.score(files[:300], model=TRACER, db=SHIPPED)["logit"]
    assert again.to_numpy() == pytest.approx(stored_logits(TRACER, source)[:300], abs=0.02)


def test_every_cell_keeps_its_scores_and_wild_every_source():
    rates = pipeline.query("SELECT study, source, has_scores FROM flag_rates", db=SHIPPED)
    assert rates["has_scores"].all()
    listed = pd.read_csv(wild.FILE_LIST_PATH)["source"]
    assert set(rates["source"][rates["study"] == "wild"]) == set(listed)


def test_the_face_detectors_keep_their_weights():
    with Results(SHIPPED) as results:
        assert set(results.list_runnable_models("faces")["detector"]) == {"resnet18", "tracer"}


def test_the_released_scout_is_the_one_that_wild_tested():
    with Results(SHIPPED) as results:
        stored = safetensors.numpy.load(results.load_weights(results.get_model("wild/scout/all")))
    released = safetensors.numpy.load_file(PACKAGED_WEIGHTS_DIRECTORY / "scout.safetensors")
    assert stored.keys() == released.keys()
    assert all((stored[name] == released[name]).all() for name in stored)


def test_readme_figures_match_the_database():
    readme = " ".join((ROOT / "README.md").read_text().split())
    selection = ScoreSelection("wild", ("clean",), ("scout",), exposure="unseen")
    with Results(SHIPPED) as results:
        pooled = compute_pooled_metrics(results, selection, Grouping()).iloc[0]
        by_source = compute_pooled_metrics(results, selection, Grouping(("source",)))
    worst = by_source.query("n_fake == 0").sort_values("fpr").iloc[-1]
    sql = "SELECT accuracy FROM metrics WHERE model = $model AND condition = 'clean'"
    accuracy = pipeline.query(sql, model=TRACER, db=SHIPPED)["accuracy"].item()
    assert f"On {pooled['n_generators']} unseen generators" in readme
    assert f"AUC {pooled['auc']:.3f}, TPR {pooled['tpr']:.1%} and FPR {pooled['fpr']:.1%}" in readme
    assert f"{worst['source']}, has an FPR of {worst['fpr']:.1%}" in readme
    assert f"{accuracy:.1%}" in readme


def test_a_database_of_format_2_opens_with_its_groups_and_treatment(db):
    db.write_bytes(gzip.decompress((ROOT / "tests/data/format-2.duckdb.gz").read_bytes()))
    assert pipeline.query("FROM images")["group"].notna().all()
    assert len(pipeline.query("FROM stored_intervals"))
    [(logit, picture)] = pipeline.query(
        """SELECT logit, picture FROM scores JOIN sources USING (study, source)
           JOIN stored_pictures USING (source_key, position)
           WHERE (source, condition, position) = ('fake', 'matched', 0)"""
    ).to_numpy()
    Path("a.png").write_bytes(picture)
    again = pipeline.score("a.png", model="fixture/spectral/fake")["logit"].item()
    assert again == pytest.approx(logit, abs=5e-3)


def test_a_database_of_format_1_opens_whole_and_takes_new_results(db):
    db.write_bytes(gzip.decompress((ROOT / "tests/data/format-1.duckdb.gz").read_bytes()))
    views = pipeline.query("SELECT view_name FROM duckdb_views() WHERE NOT internal")["view_name"]
    for table in (*views, *write.STUDY_TABLES, *write.SOURCE_TABLES, *write.MODEL_TABLES):
        # Format 1 stores neither groups nor duplicates.
        assert len(pipeline.query(f"FROM {table}")) or table.endswith(
            ("intervals", "duplicates")
        ), table
    assert_every_page_renders()
    model = "fixture/spectral/cycle+nearest"
    [(position, logit)] = pipeline.query(
        """SELECT position, logit FROM scores WHERE (model, source, split, condition)
           = ($model, 'nearest', 'test', 'clean') ORDER BY position LIMIT 1""",
        model=model,
    ).to_numpy()
    sql = """SELECT picture FROM stored_pictures JOIN sources USING (source_key)
             WHERE source = 'nearest' AND position = $at"""
    Path("a.png").write_bytes(pipeline.query(sql, at=int(position))["picture"].item())
    assert pipeline.score("a.png", model=model)["logit"].item() == pytest.approx(logit, abs=5e-3)
    before = pipeline.query("FROM metrics ORDER BY ALL")
    pipeline.run(write_real_and_fake("later"), detectors=["spectral"])
    assert pipeline.query("FROM metrics WHERE study = 'fixture' ORDER BY ALL").equals(before)


def test_the_readmes_leaderboard_comes_from_it():
    readme = (ROOT / "README.md").read_text()
    rows = pipeline.compute_metrics("benchmark", db=SHIPPED).set_index(["condition", "detector"])
    for detector, row in rows.loc["clean"].iterrows():
        web_auc = rows.loc[("web", detector), "auc"]
        figures = f"{row['auc']:.3f} | {row['tpr_at_1pct_fpr']:.0%} | {web_auc:.3f}"
        assert f"{detector}` | {figures} |" in readme


@pytest.mark.parametrize("study", ["benchmark", "wild", "attribution", "hidden-channel"])
def test_every_page_renders(db, study):
    shutil.copy(SHIPPED, db)
    assert_every_page_renders(study=study)
