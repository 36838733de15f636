"""`fool` and the fooling sweep of a study, checked by scoring the saved files."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from typer.testing import CliRunner

from gengap import pipeline
from gengap.cli.main import app
from gengap.pipeline import GengapError
from gengap.pipeline.images import conditions
from tests.helpers.factories import load_patches, pixelate, save_image

MODEL = "small/spectral/nearest/0"
TRANSPOSED_MODEL = "small/spectral/transposed/0"


def read_pixels(file):
    return np.asarray(Image.open(file))


def invoke_fool(options, *files):
    result = CliRunner().invoke(app, ["fool", *files, *options.split()], catch_exceptions=False)
    return result, pd.read_csv(io.StringIO(result.stdout))


@pytest.mark.parametrize("budget", [None, 2])
def test_score_confirms_each_success_and_the_batch_does_not_matter(stored, budget):
    for index in range(6):
        save_image(f"in/{index}.png", pixelate(load_patches()[500 + index]))
    attacks = pipeline.fool("in", model=MODEL, to="real", out="out", budget=budget)
    scores = pipeline.score("out", model=MODEL)
    assert attacks["fooled"].all() and (attacks["confidence_before"] < 0.5).all()
    assert 1 - scores["probability"].to_numpy() == pytest.approx(attacks["confidence"], abs=1e-4)
    assert (attacks["confidence"] >= 0.9).all()
    changes = [
        np.abs(read_pixels(original).astype(int) - read_pixels(attacked)).max()
        for original, attacked in zip(attacks["path"], attacks["out"], strict=True)
    ]
    assert changes == attacks["largest_change"].tolist() and max(changes) <= (budget or 255)
    for index, file in enumerate(attacks["out"]):
        save_image(f"jpeg/{index}.png", conditions.compress_jpeg(read_pixels(file), 75))
    is_flagged_after_jpeg = pipeline.score("jpeg", model=MODEL)["flagged"]
    assert (~is_flagged_after_jpeg).tolist() == attacks["fooled_after_jpeg"].tolist()
    unbatched = pipeline.fool("in/3.png", model=MODEL, to="real", out="one.png", budget=budget)
    assert unbatched["steps"].item() == attacks["steps"][3]


def test_command_starts_from_noise(stored):
    result, _ = invoke_fool(f"--noise --model {TRANSPOSED_MODEL} --to fake --out noise.png")
    assert result.exit_code == 0
    assert pipeline.score("noise.png", model=TRANSPOSED_MODEL)["probability"].item() >= 0.9


def test_command_exits_with_1_if_the_attack_fails(stored):
    save_image("photo.png", load_patches()[500])
    options = f"--model {MODEL} --to fake --out x.png --steps 1 --budget 1"
    result, rows = invoke_fool(options, "photo.png")
    assert result.exit_code == 1 and not rows["fooled"].item() and "Not fooled" in result.stderr


def test_image_that_already_has_the_class_does_not_count_as_fooled(stored):
    files = pipeline.score(stored / "photos", model=MODEL).nsmallest(2, "logit")["path"]
    result, rows = invoke_fool(f"--model {MODEL} --to real --out out", *files)
    assert rows["already"].all() and not rows["fooled"].any()
    assert result.exit_code == 0 and "0 of 0" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"out": "a.png"}, "would be overwritten"),
        ({"out": "."}, "would be overwritten"),
        ({"out": "b.jpg"}, "must end in .png"),
        ({"to": "reel"}, "Did you mean 'real'"),
        ({"confidence": 1.0}, "from 0.5 to under 1"),
        ({"budget": 0}, "budget"),
        ({"images": "absent.png"}, "cannot be opened"),
    ],
)
def test_invalid_argument_is_reported_and_nothing_is_written(stored, arguments, message):
    original_bytes = save_image("a.png", load_patches()[0]).read_bytes()
    defaults = {"images": "a.png", "model": MODEL, "to": "real", "out": "b.png"}
    with pytest.raises(GengapError, match=message):
        pipeline.fool(**defaults | arguments)
    assert Path("a.png").read_bytes() == original_bytes and not Path("b.png").exists()


def test_stored_sweep_counts_equal_those_of_fool(stored):
    rows = pipeline.query("FROM fooling WHERE source = 'transposed'")
    rows = rows[rows["model"] == TRANSPOSED_MODEL].set_index(["target", "budget"])
    manifest = pipeline.dump("small", "dump").query(
        "condition == 'clean' and source == 'transposed'"
    )
    files = "dump/" + manifest["path"].iloc[np.linspace(0, len(manifest) - 1, 8).astype(int)]
    files = files[pipeline.score(files, model=TRANSPOSED_MODEL)["flagged"].to_numpy()]
    pipeline.fool(
        files, model=TRANSPOSED_MODEL, to="real", out="out", budget=2, steps=4, confidence=1 - 1e-16
    )
    for target in (TRANSPOSED_MODEL, "small/small-cnn/transposed/0"):
        was_flagged = pipeline.score(files, model=target)["flagged"]
        is_flagged = pipeline.score("out", model=target)["flagged"]
        expected_counts = [was_flagged.sum(), (was_flagged & ~is_flagged).sum()]
        assert rows.loc[target, 2][["n", "fooled"]].tolist() == expected_counts
        assert rows.loc[target, 0]["fooled"] == 0
    white_box_rows = pipeline.query("FROM fooling WHERE model = target ORDER BY budget")
    assert white_box_rows.groupby(["model", "source"])["fooled"].is_monotonic_increasing.all()
