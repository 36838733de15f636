"""CycleGAN sources in a study."""

from pathlib import Path

import numpy as np
import pytest

from gengap import pipeline
from gengap.pipeline import GengapError
from gengap.pipeline.generators import cyclegan
from gengap.pipeline.images import flat_colour
from gengap.pipeline.interpret.hidden_channel import probes
from tests.helpers.factories import make_mosaic, save_image

STUDY_TOML = """
detectors = ["spectral"]
[sources.photos]
path = "pairs"
half = "left"
real = true
[sources.maps]
path = "pairs"
half = "right"
real = true
[sources.plain]
generator = "cyclegan"
from = "photos"
to = "maps"
steps = 200
[sources.control]
generator = "cyclegan"
from = "photos"
to = "maps"
steps = 20
cycle_noise = 4
fourth_channel = true
"""


def write_study(text=STUDY_TOML):
    for index in range(24):
        photo = make_mosaic(4 * index, 2, 2)[:41, :45]
        save_image(f"pairs/{index}.png", np.hstack([photo, flat_colour.flatten_colours(photo)]))
    Path("s.toml").write_text(text)
    return "s.toml"


def test_study_trains_probes_and_tests_its_cyclegans(monkeypatch):
    metrics = pipeline.run(write_study())
    assert set(metrics["tested_on"]) == {"plain", "control"}
    paired_reals = pipeline.query("SELECT DISTINCT against[1] FROM sources WHERE NOT is_real")
    assert paired_reals.iloc[:, 0].tolist() == ["maps"]
    rows = pipeline.query("FROM channel_probes ORDER BY step")
    plain_rows = rows[rows["model"] == "s/plain"]
    assert plain_rows["step"].unique().tolist() == [100, 200]
    final_values = plain_rows[plain_rows["step"] == 200].groupby("probe")["value"]
    assert final_values.mean()["cycle"] < final_values.mean()["true_map"]
    assert final_values.size()["jpeg"] == len(probes.QUALITIES)
    assert set(rows["source"][rows["probe"] == "colours_alone"]) == {"control"}
    shared_copy = pipeline.share("copy.duckdb")
    assert pipeline.query("FROM stored_channel_pictures", db=shared_copy).empty
    assert len(pipeline.query("FROM channel_probes", db=shared_copy)) == len(rows)

    # Stored weights must be reused: training on another machine would give other fakes.
    monkeypatch.setenv("GENGAP_CACHE", "another-cache")
    monkeypatch.delattr(cyclegan, "train_cyclegan")
    assert "plain" in set(pipeline.dump("s", "out")["source"])
    rerun_metrics = pipeline.run("s.toml", db=shared_copy)
    assert rerun_metrics["auc"].tolist() == metrics["auc"].tolist()
    assert len(pipeline.query("FROM channel_probes", db=shared_copy)) == len(rows)
    assert len(pipeline.query("FROM stored_channel_pictures", db=shared_copy))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('to = "maps"\nsteps = 200', 'to = "mpas"', "Did you mean 'maps'"),
        ('to = "maps"\nsteps = 200', 'to = "photos"', "different real source"),
        (
            '[sources.plain]\ngenerator = "cyclegan"',
            '[sources.plain]\ngenerator = "nearest"',
            "requires generator",
        ),
        ('half = "right"', 'half = "right"\ntest_only = true', "maps has no train images"),
    ],
)
def test_invalid_settings_are_reported_before_training(old, new, message):
    with pytest.raises(GengapError, match=message):
        pipeline.run(write_study(STUDY_TOML.replace(old, new)))
