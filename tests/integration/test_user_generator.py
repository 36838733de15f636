"""Generator settings in a study: a user's function, the transposed kernel, and joined names."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from gengap import pipeline
from gengap.pipeline import GengapError
from gengap.pipeline.common.errors import UntrustedModelError
from tests.helpers.factories import write_images

MODULE = '''
from pathlib import Path

Path("imported").touch()


def darken(photos, offset=0.0):
    """Scales the brightness."""
    return photos * float(Path(__file__).with_name("gain.txt").read_text()) + offset
'''
MINE = '[sources.mine]\ngenerator = "my_module:darken"\n'


def write_study(sources):
    write_images("study/photos", 24)
    Path("study/my_module.py").write_text(MODULE)
    Path("study/gain.txt").write_text("0.5")
    Path("study/s.toml").write_text(
        f'detectors = "spectral"\n[sources.photos]\npath = "photos"\nreal = true\n{sources}'
    )
    return "study/s.toml"


def query_fake_logits():
    sql = "SELECT logit FROM scores WHERE source = 'mine' ORDER BY split, image"
    return pipeline.query(sql)["logit"].tolist()


def query_seen_pairs():
    rows = pipeline.query("SELECT trained_on, tested_on FROM metrics WHERE seen")
    return set(rows.itertuples(index=False, name=None))


def test_changed_code_or_files_give_new_fakes_but_a_comment_does_not():
    study = write_study(MINE)
    pipeline.run(study)
    original_logits = query_fake_logits()
    Path("study/my_module.py").write_text(MODULE + "# a comment")
    pipeline.run(study)
    assert query_fake_logits() == original_logits

    Path("study/gain.txt").write_text("0.3")
    with pytest.raises(GengapError, match="--replace"):
        pipeline.run(study)
    pipeline.run(study, replace=True)
    darker_logits = query_fake_logits()
    Path("study/my_module.py").write_text(MODULE.replace("photos *", "photos**2 *"))
    pipeline.run(study, replace=True)
    assert original_logits != darker_logits != query_fake_logits()


def test_dump_runs_a_stored_generator_only_with_trust(monkeypatch):
    pipeline.run(write_study(MINE + "args = { offset = 0.2 }"))
    source = pipeline.query("FROM sources WHERE source = 'mine'")
    assert source["description"].item() == "Scales the brightness."
    monkeypatch.chdir("study")
    with pytest.raises(UntrustedModelError, match="--trust my_module:darken"):
        pipeline.dump("s", "out")
    assert not Path("imported").exists()

    row = pipeline.dump("s", "out", trust=["my_module:darken"]).query("source == 'mine'").iloc[0]
    fake, photo = (Image.open(Path(*p)) for p in (("out", row["path"]), ("photos", row["image"])))
    np.testing.assert_allclose(fake, np.asarray(photo) / 2 + 51, atol=0.51)
    Path("gain.txt").write_text("0.3")
    with pytest.raises(GengapError, match="mine have changed"):
        pipeline.dump("s", "other", trust=["my_module:darken"])


def test_audit_finds_the_module_beside_the_study_file():
    pipeline.audit(write_study(MINE))
    assert Path("imported").exists()


def test_other_settings_make_an_unseen_generator():
    sources = (
        '[sources.three]\ngenerator = "transposed"\n'
        '[sources.four]\ngenerator = "transposed"\nkernel_size = 4\npadding = 1\n'
        '[sources.preset]\ngenerator = "transposed4"\n'
        '[sources.shifted]\ngenerator = "transposed"\nkernel_size = 4\npadding = 0\n'
        f'{MINE}[sources.offset]\ngenerator = "my_module:darken"\nargs = {{ offset = 0.1 }}\n'
    )
    pipeline.run(write_study(sources), train_on="mine+four")
    assert query_seen_pairs() == {("four+mine", name) for name in ("four", "preset", "mine")}
    logits = pipeline.query("FROM scores WHERE split = 'test'").pivot(
        index="image", columns="source", values="logit"
    )
    assert logits["four"].equals(logits["preset"])
    assert not logits["four"].equals(logits["three"])
    assert not logits["four"].equals(logits["shifted"])
