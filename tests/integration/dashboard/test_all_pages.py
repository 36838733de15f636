"""Every page on every sort of study, without a browser."""

from pathlib import Path

import pytest

from gengap import pipeline
from tests.helpers.factories import write_images, write_tree
from tests.helpers.pages import assert_every_page_renders, get_page_text, visit_page


def import_csv(text):
    Path("s.csv").write_text(text)
    pipeline.import_scores("s.csv")


def run_matched_study():
    write_images("set/real", 40, suffix=".jpg")
    write_images("set/fake", 40, start=40)
    write_images("set/site/real", 5, start=80)
    Path("set/real/empty.png").touch()
    pipeline.run("set", detectors=["spectral"])


def add_partial_run(stored):
    text = (stored / "small.toml").read_text().replace('"photos"', repr(str(stored / "photos")))
    Path("small.toml").write_text(
        text.replace("jpeg:75", "blur:1") + '[sources.b]\ngenerator = "bilinear"'
    )
    pipeline.run("small.toml", detectors=["spectral"], seeds=1)


def run_multiclass_study():
    write_tree("set", ["cat", "dog", "owl"], 20)
    Path("c.toml").write_text(
        'detectors = [{ name = "convnet", epochs = 1 }]\nclass_folders = "set"'
    )
    pipeline.run("c.toml")


STUDIES = {
    "scores alone": lambda: import_csv("path,label,logit\na,real,-1\nb,fake,1\nc,fake,-2\n"),
    "reals alone": lambda: import_csv("path,label,logit,condition\na,real,-1,\na,real,1,odd\n"),
    "fakes alone": lambda: import_csv("path,label,logit,condition\na,fake,1,\na,fake,1,jpeg:5\n"),
    "matched": run_matched_study,
    "classes alone": run_multiclass_study,
}


@pytest.mark.parametrize("study", STUDIES)
def test_every_page_works_on(study):
    STUDIES[study]()
    assert_every_page_renders()
    assert_every_page_renders(
        by="false-alarms", metric="log_loss", verdicts="Mistakes", origin="mistake"
    )


def test_every_page_works_with_seeds_and_gaps(stored):
    add_partial_run(stored)
    assert_every_page_renders(condition="blur:1", detector="small-cnn", by="cost")
    assert_every_page_renders(condition="jpeg:75", trained_on="b")


def test_the_url_holds_every_choice_and_outlasts_a_new_run(stored):
    first = visit_page("generalisation", metric="nonsense", seed="1")
    query = dict(first.query_params)
    assert {"study", "detector", "trained_on", "tested_on", "condition", "seed"} <= set(query)
    import_csv("path,label,logit\na,real,-1\nb,fake,1\n")
    before = get_page_text(first).partition(" This is not the link's view")[0]
    assert (
        get_page_text(visit_page("generalisation", **query))
        == before
        != get_page_text(visit_page("generalisation"))
    )


def test_a_missing_empty_or_foreign_database_is_explained(db):
    assert "gengap demo" in visit_page().info[0].value and not db.exists()
    import_csv("path,label,logit\na,real,-1\n")
    pipeline.remove("s")
    assert "no study" in visit_page().info[0].value
    db.write_text("something else")
    assert (
        "not a gengap database" in get_page_text(visit_page())
        and db.read_text() == "something else"
    )


def test_a_link_with_an_unavailable_value_gets_a_warning(stored):
    assert "not the link's view" not in get_page_text(
        visit_page("thresholds", study="small", threshold="0.50")
    )
    assert "offer study = gone" in get_page_text(visit_page("thresholds", study="gone"))
    assert "offer detectors = tracer" in get_page_text(
        visit_page("explore", detectors=["spectral", "tracer"])
    )
