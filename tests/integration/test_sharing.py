"""Shared copies keep the results. Sharing, removing and replacing leave no private bytes."""

from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest

from gengap import pipeline
from gengap.pipeline import GengapError
from gengap.pipeline.data import audit
from gengap.pipeline.store import write
from gengap.pipeline.store.records import ModelName, ModelRecord, StudyRecord
from gengap.pipeline.store.results import Results
from tests.helpers.databases import build_score_table, execute_sql, import_study
from tests.helpers.factories import write_images, write_real_and_fake


@pytest.fixture(autouse=True)
def _disable_compression(monkeypatch):
    """DuckDB picks a compression from a random sample, which can hide bytes from a search."""
    connect = duckdb.connect

    def connect_uncompressed(*arguments, config=None, **options):
        config = {**(config or {}), "force_compression": "uncompressed"}
        return connect(*arguments, config=config, **options)

    monkeypatch.setattr(duckdb, "connect", connect_uncompressed)


def test_a_shared_copy_has_no_path_user_or_group_in_any_name(db):
    tables = [
        build_score_table(
            model=rf"{home}best.pth",
            trained_on="/mnt/secret/set",
            source=["carol-phone", "/home/carol/gen/out"] * 2,
            condition=r"D:\secret\q75",
            group=["a secret prompt", "a secret prompt", "", "secret too"],
        )
        for home in ("/home/carol/ckpt/", "C:\\Users\\dave\\")
    ]
    pipeline.import_scores(pd.concat(tables), name="vendor")
    homes = [f"/home/{user}/{n}.png" for n in (1, 2) for user in ("erin", "frank")]
    pipeline.import_scores(build_score_table(path=homes), name="homes")
    execute_sql(db, "ALTER TABLE models ADD mine VARCHAR DEFAULT 'secret note'")
    data = pipeline.share("copy.duckdb").read_bytes()
    for private in (b"carol", b"dave", b"erin/", b"frank", b"secret", b"best.pth"):
        assert private in db.read_bytes() and private not in data
    sql = "SELECT study, auc, auc_low, tpr, tpr_high, n_real FROM metrics ORDER BY ALL"
    pd.testing.assert_frame_equal(pipeline.query(sql, db="copy.duckdb"), pipeline.query(sql))
    sql = "SELECT model FROM metrics WHERE study = 'vendor' ORDER BY ALL"
    expected = [f"vendor/detector-{n}/data-1" for n in (1, 2)]
    assert pipeline.query(sql, db="copy.duckdb")["model"].tolist() == expected
    sql = """SELECT count(*) AS n FROM images WHERE study = 'vendor'
             GROUP BY "group" ORDER BY "group" NULLS LAST"""
    assert pipeline.query(sql, db="copy.duckdb")["n"].tolist() == [2, 1, 1]
    sql = "SELECT a.source FROM sources f JOIN sources a ON list_contains(f.against, a.source)"
    assert sorted(pipeline.query(sql, db="copy.duckdb")["source"]) == ["real", "source-2"]


def test_the_audit_of_a_shared_copy_names_no_file(db):
    splits, same = np.array(["train", "test"]), np.zeros(2, int)
    names = np.array(["my secret: 1", "my secret: 2"])
    findings, _ = audit.find_leaks(names, splits, np.ones(2, bool), same, same, remove=True)
    findings += audit.report_unreadable_files("real", [("secret", "the file is empty")])
    pipeline.import_scores(build_score_table())
    write.save_study(db, StudyRecord("scores", "evaluate", {}, findings=findings))
    assert all("secret" in text for text in pipeline.query("FROM audit")["message"])
    copy = pipeline.share("copy.duckdb")
    assert b"secret" not in copy.read_bytes()
    assert pipeline.query("FROM audit", db=copy)["message"][0].endswith("of 1 image in test.")


@pytest.mark.parametrize("operation", ["remove", "replace"])
def test_a_deleted_study_is_absent_from_the_bytes(db, operation):
    pipeline.import_scores(
        build_score_table(path=[f"secret{n}" for n in range(4)]), name="small", detector="x"
    )
    pipeline.import_scores(build_score_table(), name="other")
    execute_sql(
        db,
        """INSERT INTO stored_pictures VALUES (1, 0, ('pixels' || repeat('.', 99999))::BLOB);
           CREATE TABLE mine (x INT PRIMARY KEY); CREATE TABLE child (x INT REFERENCES mine (x));
           INSERT INTO mine VALUES (7); INSERT INTO child VALUES (7);
           CREATE VIEW best AS SELECT max(auc) FROM metrics""",
    )
    db.chmod(0o600)
    markers = (b"secret", b"pixels...")
    assert all(marker in db.read_bytes() for marker in markers)
    if operation == "remove":
        pipeline.remove("small")
    else:
        pipeline.import_scores(build_score_table(), name="small", replace=True)
    assert not any(marker in db.read_bytes() for marker in markers)
    with duckdb.connect(db, read_only=True) as connection:
        assert connection.sql("FROM child, best").fetchall() == [(7, 0.75)]
    assert db.stat().st_mode & 0o777 == 0o600


def test_a_shared_copy_keeps_every_number_and_no_pixel_or_path(stored, db):
    root = write_real_and_fake("secret-folder")
    (root / "real" / "secret-name.png").touch()
    pipeline.run(root, name="second", detectors=["spectral"])
    execute_sql(db, "CREATE TABLE mine AS SELECT 'secret-note' AS x")
    pictures = [bytes(p) for p in pipeline.query("FROM stored_pictures")["picture"]]
    control = pipeline.share("control.duckdb", keep_pixels=["small", "second"]).read_bytes()
    assert pictures and all(picture[60:120] in control for picture in pictures)

    copy = pipeline.share("copy.duckdb")
    data = copy.read_bytes()
    assert not any(picture[60:120] in data for picture in pictures) and b"IHDR" not in data
    tables = pipeline.query("FROM duckdb_tables()", db=copy)["table_name"]
    text = "".join(pipeline.query(f"FROM {table}", db=copy).to_csv() for table in tables)
    for private in ("secret", "holiday", "private-folder", str(db.parent)):
        assert private not in text and private.encode() not in data
    for table in ("metrics", "roc_points", "spectra", "training_curves", "stored_logits"):
        sql = f"FROM {table} ORDER BY ALL"
        pd.testing.assert_frame_equal(pipeline.query(sql, db=copy), pipeline.query(sql))
    scores = [
        pipeline.score(root / "fake", model="small/small-cnn/nearest/1", db=f) for f in (db, copy)
    ]
    pd.testing.assert_frame_equal(*scores)
    with pytest.raises(GengapError, match="exists already"):
        pipeline.share(db)
    kept = pipeline.share("kept.duckdb", keep_pixels=["second"])
    sql = "SELECT DISTINCT study FROM stored_pictures JOIN sources USING (source_key)"
    assert pipeline.query(sql, db=kept)["study"].tolist() == ["second"]


def test_a_slim_copy_keeps_every_metric_and_accepts_later_runs(stored, db):
    full_model = "small/spectral/nearest/0"
    copy = pipeline.share("slim.duckdb", slim=["small"], keep_whole=[full_model])

    def load_metrics(file):
        return pipeline.query("FROM metrics ORDER BY ALL", db=file)

    pd.testing.assert_frame_equal(load_metrics(copy), load_metrics(db))
    kept = pipeline.query("SELECT DISTINCT model FROM scores WHERE condition != 'clean'", db=copy)
    assert kept["model"].tolist() == [full_model]
    with pytest.raises(GengapError, match="holds no weights"):
        pipeline.score(stored / "photos", model="small/spectral/nearest/1", db=copy)
    text = (stored / "small.toml").read_text().replace('"photos"', repr(str(stored / "photos")))
    Path("small.toml").write_text(text.replace(', "jpeg:75"', ""))
    with pytest.raises(GengapError, match="stored without weights"):
        pipeline.run("small.toml", db=copy)
    pipeline.run(stored / "small.toml", db=copy)
    pd.testing.assert_frame_equal(load_metrics(copy), load_metrics(db))
    assert pipeline.query("SELECT bool_and(has_scores) FROM flag_rates", db=copy).iloc[0, 0]


def test_a_copy_without_weights_keeps_every_score(stored, db):
    full_model = "small/spectral/nearest/0"
    copy = pipeline.share("light.duckdb", drop_weights=["small"], keep_whole=[full_model])
    sql = "SELECT model, source, condition, position, logit FROM scores ORDER BY ALL"
    pd.testing.assert_frame_equal(pipeline.query(sql, db=copy), pipeline.query(sql))
    with Results(copy) as results:
        assert results.list_runnable_models("small")["model"].tolist() == [full_model]


def test_a_slim_copy_can_be_evaluated(stored):
    full_model = "small/spectral/nearest/0"
    copy = pipeline.share("slim.duckdb", slim=["small"], keep_whole=[full_model])
    write_images("new", 20, start=500)
    metrics = pipeline.evaluate("new", study="small", db=copy)
    assert set(metrics["model"][metrics["tested_on"] == "new"]) == {full_model}


def test_the_domain_is_stored_and_dropped_with_the_weights(db):
    import_study("s")
    model = ModelRecord(ModelName("d", "fake", 0), "spectral", "", "", ["fake"])
    model.weights, model.domain = b"weights", b"domain"
    write.save_study(db, StudyRecord("s", "evaluate", {}, models=[model]))
    copies = pipeline.share("full.duckdb"), pipeline.share("light.duckdb", drop_weights=["s"])
    for path, expected in zip((db, *copies), (b"domain", b"domain", None), strict=True):
        with Results(path) as results:
            assert results.get_domain(results.get_model("s/d/fake")) == expected
