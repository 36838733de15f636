"""Importing score files into the database, as a study or into a stored one."""

import gzip
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from gengap import pipeline
from gengap.cli.main import app
from gengap.pipeline import GengapError
from tests.helpers.factories import write_real_and_fake
from tests.helpers.score_files import (
    NAMES,
    PROBABILITIES,
    SCORES_CSV,
    TRUTH,
    make_table,
    write_tables,
)


def import_tables(*tables, name="study", **options):
    return pipeline.import_scores(write_tables(*tables), name=name, **options)


def get_rates(metrics):
    return {(m.detector, m.tested_on): (m.auc, m.tpr, m.fpr) for m in metrics.itertuples()}


def test_scores_slices_and_metrics_are_stored():
    manifest = {"path": ["a/1.png", "a/2.png", "b/1.png", "b/2.png"], "cfg": ["", "", "7.50", "3"]}
    metrics = import_tables(SCORES_CSV, manifest, columns="logit")
    assert get_rates(metrics) == {("study", "sdxl"): (0.75, 0.5, 0.5)}
    stored = pipeline.query("SELECT image, source, logit FROM scores ORDER BY image")
    assert stored["logit"].tolist() == [-2.5, 0.25, 1.5, -0.75]
    assert stored.iloc[0].tolist()[:2] == ["a/1.png", "camera"]
    extra = pipeline.query("FROM images WHERE image = 'b/1.png'")["extra"].item()
    assert json.loads(extra) == {"cfg": "7.50"}


def test_missing_scores_are_skipped_on_request_and_counted(capsys):
    assert import_tables(SCORES_CSV.replace("0.25", ""), skip_missing=True)["n_real"].item() == 1
    assert "left out 1 row" in capsys.readouterr().err


def test_probabilities_of_0_and_1_keep_their_order():
    probabilities = ["0", "1e-300", "0.5", "0.9999999999999999", "1"]
    import_tables({"path": range(5), "label": "fake", "probability": probabilities})
    logits = pipeline.query("FROM scores ORDER BY image")["logit"]
    assert np.isfinite(logits).all() and (np.diff(logits) > 0).all() and logits[2] == 0


def test_train_directories_do_not_count_as_test():
    paths = [
        "train/gan/real/0",
        "train/gan/fake/0",
        *(f"test/flux/{t}/{n}" for t, n in zip(TRUTH, NAMES, strict=True)),
    ]
    metrics = import_tables({"path": paths, "score": [0.01, 0.99, *PROBABILITIES]})
    assert get_rates(metrics) == {("study", "flux"): (0.75, 0.5, 0.5)}


def test_sidbench_truth_comes_from_the_path():
    text = """Image Path,Prediction,Label
/home/ai/test/biggan/0_real/1.png,0.9,1
/home/ai/test/biggan/0_real/2.png,0.1,0
/home/ai/test/biggan/1_fake/1.png,0.2,0
/home/ai/test/sd/0_real/1.png,0.0,0
/home/ai/test/sd/1_fake/1.png,1.0,1
"""
    expected = {("study", "biggan"): (0.5, 0, 0.5), ("study", "sd"): (1, 1, 0)}
    assert get_rates(import_tables(text)) == expected
    with pytest.raises(GengapError, match="real or fake"):
        import_tables("Image Path,Prediction,Label\na.png,0.9,1\n", name="other")


def test_b_free_truth_comes_from_a_manifest_and_its_scores_are_logits():
    scores = "filename,BFREE_dino2reg4\nimg0.png,0.2\nimg1.png,0.9\n"
    metrics = import_tables(scores, "filename,label\nimg1.png,1\nimg0.png,0\n")
    assert get_rates(metrics) == {("BFREE_dino2reg4", "fake"): (1, 1, 1)}
    with pytest.raises(GengapError, match=r"'img0\.png' is not in"):
        import_tables(scores, "filename,label\nimg1.png,1\n")


def test_clipbased_has_a_column_for_each_model_and_generators_in_typ():
    scores = "filename,clipdet,fusion\n./x/a.png,-1,2\n./x/b.png,1,1\n./x/c.png,-3,3\n"
    metrics = import_tables("filename,typ\nx/a.png,real\nx/b.png,dalle\nx/c.png,flux\n", scores)
    assert {key: rates[0] for key, rates in get_rates(metrics).items()} == {
        ("clipdet", "dalle"): 1,
        ("clipdet", "flux"): 0,
        ("fusion", "dalle"): 0,
        ("fusion", "flux"): 1,
    }


def test_dmimagedetection_has_a_file_for_each_source_and_its_reals_are_pooled():
    rows = [("real_coco", False, -2), ("real_ucid", False, 2), ("glide", True, 1)]
    texts = ["src,label,Grag2021\nset/{}/1.png,{},{}\n".format(*row) for row in rows]
    assert get_rates(import_tables(*texts)) == {("Grag2021", "glide"): (0.5, 1, 0.5)}


def test_conditions_splits_seeds_and_training_sets_are_stored():
    table = pd.read_csv(io.StringIO(SCORES_CSV)).assign(trained_on="sdxl")
    metrics = import_tables(
        pd.concat(
            table.assign(condition=condition, split=split, seed=seed)
            for condition, split in (("", "test"), ("JPEG:75", "Test"), ("", "val"))
            for seed in (0, 1)
        )
    )
    assert metrics["seen"].all() and set(metrics["condition"]) == {"clean", "jpeg:75"}
    assert set(metrics["model"]) == {"study/study/sdxl/0", "study/study/sdxl/1"}
    assert len(pipeline.query("FROM scores")) == 24


def test_stored_study_accepts_another_detector_but_not_other_scores():
    assert import_tables(SCORES_CSV)["seen"].isna().all()
    assert len(import_tables(SCORES_CSV)) == 1
    with pytest.raises(GengapError, match="--replace"):
        import_tables(SCORES_CSV.replace("1.5", "9"))
    assert len(import_tables(SCORES_CSV.replace("1.5", "9"), detector="second")) == 2


def test_groups_and_kinds_persist_when_a_later_file_lacks_them():
    kinds = ["", "", "gan", "gan"]
    import_tables(make_table(score=PROBABILITIES, group=["p", "", "p", "q"], kind=kinds))
    import_tables(make_table(score=PROBABILITIES**2), detector="second")
    groups = pipeline.query('SELECT "group" FROM images ORDER BY image')["group"]
    assert groups.fillna("none").tolist() == ["p", "none", "p", "q"]
    assert set(pipeline.query("FROM sources")["kind"]) == {"real", "gan"}
    with pytest.raises(GengapError, match="--replace"):
        import_tables(make_table(score=PROBABILITIES, group=NAMES), detector="third")


def test_low_auc_gives_a_warning_and_is_not_flipped(capsys):
    assert import_tables(make_table(score=1 - PROBABILITIES))["auc"].item() == 0.25
    assert "--larger" in capsys.readouterr().err


def test_every_table_format_gives_the_same_scores():
    paths, logits = ["007", "2024-01-01", "c", "d"], [-1 / 3, 2, -1e-9, 3]
    frame = pd.DataFrame(make_table(path=paths, logit=logits))
    frame.to_parquet("s[1].parquet")
    Path("s.jsonl").write_text("\n".join(map(json.dumps, frame.to_dict("records"))))
    nested = {"items": {"name": paths, "pred": logits, "correct_label": TRUTH}}
    Path("s.json").write_text(json.dumps(nested))
    Path("s.csv.gz").write_bytes(gzip.compress(frame.to_csv(sep=";").encode()))
    for table in ("s[1].parquet", "s.jsonl", "s.json", "s.csv.gz", frame.set_index("path")):
        pipeline.import_scores(table, name="study", replace=True)
        stored = pipeline.query("SELECT image, logit FROM scores ORDER BY image")
        assert stored["image"].tolist() == paths
        assert stored["logit"].tolist() == frame["logit"].astype("f4").tolist()
    for name in ("bad.parquet", "bad.jsonl", "bad.csv.gz"):
        Path(name).write_text("path,label\n")
        with pytest.raises(GengapError, match=name):
            pipeline.import_scores(name)


def test_command_takes_roles_and_a_scale_and_prints_json():
    table = make_table(made_by=["", "", "x", "x"], score=100 * PROBABILITIES)
    pd.DataFrame(table).to_csv("s.csv")
    options = ["--role", "made_by=source", "--scale", "percent", "--json"]
    [metrics] = json.loads(CliRunner().invoke(app, ["import", "s.csv", *options]).stdout)["metrics"]
    assert (metrics["tested_on"], metrics["auc"], metrics["fpr"]) == ("x", 0.75, 0.5)


def test_scores_of_dumped_files_join_the_study_on_exactly_its_images(stored):
    manifest = pipeline.dump("small", "out", valid=True)
    assert len(manifest) == 3 * 60 * 3
    model = "small/spectral/nearest/0"
    scores_csv = CliRunner().invoke(app, ["score", "out", "--model", model]).stdout
    metrics = import_tables(scores_csv, into="small", name="outside").set_index("model")
    rates = metrics[["auc", "tpr", "fpr"]]
    assert rates.loc["small/outside/unknown"].to_numpy() == pytest.approx(
        rates.loc[model].to_numpy()
    )
    score_count, max_difference = pipeline.query(
        """SELECT count(*), max(abs(a.logit - b.logit)) FROM scores a JOIN scores b
           USING (source, image, split, condition)
           WHERE a.model = $model AND b.model = 'small/outside/unknown'""",
        model=model,
    ).iloc[0]
    assert score_count == len(manifest) and max_difference < 1e-3

    with pytest.raises(GengapError, match="59 of the 60"):
        import_tables("\n".join(scores_csv.splitlines()[:-1]), into="small")
    with pytest.raises(GengapError, match="not a file that `gengap dump` wrote"):
        import_tables(SCORES_CSV, into="small")
    with pytest.raises(GengapError, match="not an empty directory"):
        pipeline.dump("small", "out")


def test_scores_of_the_original_files_join_the_study():
    root = write_real_and_fake("set", 20)
    for source, label in (("photos", "real"), ("made", "fake")):
        Path(source).mkdir()
        for index, file in enumerate(sorted((root / label).iterdir())):
            file.rename(f"{source}/{index}.png")  # the same names in both directories
    Path("s.toml").write_text(
        'detectors = ["spectral"]\nexplain = 0\n[sources.photos]\npath = "photos"\nreal = true\n'
        '[sources.made]\npath = "made"'
    )
    pipeline.run("s.toml")
    scores = pd.DataFrame(
        {"path": f"D:\\job\\{source}\\{index}.png", "logit": index + 100 * (source == "made")}
        for source in ("made", "photos")
        for index in range(20)
    )
    pipeline.import_scores(scores, into="s", name="vendor")
    stored = pipeline.query("FROM scores WHERE model = 's/vendor/unknown'")
    indices = stored["image"].str.removesuffix(".png").astype(int)
    assert set(stored["source"]) == {"photos", "made"}
    assert stored["logit"].tolist() == (indices + 100 * (stored["label"] == "fake")).tolist()
    with pytest.raises(GengapError, match="with --into s"):
        pipeline.import_scores(pd.DataFrame(make_table(score=PROBABILITIES)), name="s")
    with pytest.raises(GengapError, match="could be an image of"):
        pipeline.import_scores(scores[:20].assign(path=scores["path"].str[12:]), into="s")
    omitted = stored.query("split == 'test' and source == 'made'")["image"].iloc[0]
    with pytest.raises(GengapError, match="has scores for 2 of the 3"):
        pipeline.import_scores(scores[~scores["path"].str.endswith(f"made\\{omitted}")], into="s")
