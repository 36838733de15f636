"""The figures of one model by source and slice."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as oracle

from gengap import pipeline
from gengap.dashboard.figures.context import Context, get_model_key
from gengap.dashboard.figures.slices import build_slice_table
from gengap.pipeline.store import dimensions
from gengap.pipeline.store.results import Results
from tests.helpers.factories import pixelate, write_images


@pytest.mark.parametrize("column", ["camera's_name", "subfolder"])
def test_slices_equal_a_direct_count(db, column):
    rows = []
    for index, directory in enumerate(("real/cat", "real/dog", "fake/cat", "fake/dog", "fake/owl")):
        files = write_images(
            f"set/{directory}", 40, 40 * index, alter=pixelate if index == 2 else None
        )
        rows += [(str(f.relative_to("set")), directory[:4], "all", directory[5:]) for f in files]
    pd.DataFrame(rows, columns=["path", "label", "source", "Camera's name"]).to_csv(
        "set/m.csv", index=False
    )
    pipeline.run("set/m.csv", detectors=["spectral"])
    with Results(db) as results:
        context = Context(results, "m")
        assert dimensions.list_dimensions(results, "m")[2:4] == ["camera's_name", "subfolder"]
        model = get_model_key(context.models.iloc[0])
        table = build_slice_table(context, model, "clean", column, 1 / (1 + np.exp(-0.3)))
        actual = table.rows.set_index(["source", "slice"])
        with pytest.raises(pipeline.GengapError, match="lens"):
            build_slice_table(context, model, "clean", "lens", 0.5)
    scores = pipeline.query("FROM scores WHERE split = 'test' AND condition = 'clean'")
    scores["slice"] = scores["image"].str.split("/").str[1]
    assert actual["rate"].to_dict() == pytest.approx(
        (scores["logit"] >= 0.3).groupby([scores["source"], scores["slice"]]).mean().to_dict()
    )
    for name, subset in (
        ("cat", scores.query("slice == 'cat'")),
        ("owl", scores.query("slice == 'owl' or label == 'real'")),
    ):
        assert actual["auc"]["all", name] == pytest.approx(
            oracle.roc_auc_score(subset["label"] == "fake", subset["logit"])
        )
    assert actual["against"]["all"].tolist() == [
        "the same slice",
        "the same slice",
        "all real images",
    ]
