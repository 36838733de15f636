"""Recovery from interrupted training, failed jobs, corrupt caches and untrusted databases."""

import os
import shutil
import sys
import traceback
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from gengap import pipeline
from gengap.pipeline import GengapError
from gengap.pipeline.common import cache
from gengap.pipeline.common.errors import JobError, StudyConflictError
from gengap.pipeline.detectors.small_cnn import SmallCNN
from gengap.pipeline.detectors.spectral import Spectral
from gengap.pipeline.detectors.training import checkpoints
from gengap.pipeline.engine import example_images
from gengap.pipeline.generators import cyclegan
from gengap.pipeline.runtime import downloads
from tests.helpers.factories import (
    hold_database_open,
    load_image_set,
    load_patches,
    save_image,
    write_images,
)
from tests.helpers.study_files import write_study

SCORES_SQL = "SELECT model, source, split, condition, image, logit FROM scores ORDER BY ALL"


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("GENGAP_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def forbid_fitting(monkeypatch):
    for detector_class in (Spectral, SmallCNN):
        monkeypatch.setattr(
            detector_class, "fit", lambda *_: pytest.fail("a finished model was fitted again")
        )


class SimulatedKill(BaseException):
    pass


def count_steps(monkeypatch, kill_at=None):
    steps, step = [], torch.optim.AdamW.step

    def count_step(self):
        steps.append(self)
        if len(steps) == kill_at:
            raise SimulatedKill
        step(self)

    monkeypatch.setattr(torch.optim.AdamW, "step", count_step)
    monkeypatch.setattr(checkpoints, "SAVE_INTERVAL_SECONDS", 0)
    return steps


@pytest.mark.parametrize(
    "options",
    [
        'name = "small-cnn", jpeg = 0.5, schedule = "plateau"',
        'name = "tracer"',
        'name = "convnet", shift = 2',
    ],
)
def test_training_resumes_from_last_epoch_with_identical_results(
    options, monkeypatch, cache_directory
):
    file = write_study(f"[{{ {options}, epochs = 5, batch_size = 28 }}]")
    with monkeypatch.context() as patch, pytest.raises(SimulatedKill):
        count_steps(patch, kill_at=8)  # in the fourth of five epochs of two steps
        pipeline.run(file)
    steps = count_steps(monkeypatch)
    pipeline.run(file)
    assert len(steps) == 4 and cache.measure_size("checkpoints")[0] == 0
    shutil.rmtree(cache_directory)
    pipeline.run(file, db="uninterrupted.duckdb")
    for sql in (SCORES_SQL, "FROM training_curves ORDER BY ALL"):
        pd.testing.assert_frame_equal(
            pipeline.query(sql), pipeline.query(sql, db="uninterrupted.duckdb"), check_exact=True
        )


def test_cyclegan_resumes_with_identical_weights(monkeypatch):
    monkeypatch.setattr(cyclegan, "_STEPS_PER_ROUND", 3)
    domains = [load_image_set(write_images(name, 8, start)) for name, start in (("a", 0), ("b", 8))]
    train = partial(
        cyclegan.train_cyclegan,
        *domains,
        cyclegan.CycleGanOptions(steps=9, cycle_noise=2.0),
        torch.device("cpu"),
    )
    with monkeypatch.context() as patch, pytest.raises(SimulatedKill):
        count_steps(patch, kill_at=15)
        train(Path("state.npz"))
    steps = count_steps(monkeypatch)
    resumed = train(Path("state.npz"))
    assert len(steps) == 6 and resumed == train(None)


def test_run_after_database_lock_reuses_fitted_models(stored, db, monkeypatch):
    file, collect_examples = write_study(), example_images.collect_example_images
    with ExitStack() as stack, monkeypatch.context() as patch:
        patch.setattr(
            example_images,
            "collect_example_images",
            lambda *args: (
                stack.enter_context(hold_database_open(db, False, "SELECT 1")),
                collect_examples(*args),
            )[1],
        )
        with pytest.raises(GengapError, match="open for writing"):
            pipeline.run(file)
    forbid_fitting(monkeypatch)
    assert len(pipeline.run(file)) == 2


def raise_memory_error(*_):
    raise MemoryError("Unable to allocate 9 TiB")


def raise_download_error(repository, *_):
    raise GengapError(f"{repository} could not be downloaded: no route")


@pytest.mark.parametrize(
    ("detector", "extra_toml", "message"),
    [
        ('"small-cnn"', "", "small-cnn trained on fake, seed 0: MemoryError: Unable to allocate"),
        (
            '"probe"',
            "",
            "probe trained on fake, seed 0: facebook/dinov2-small could not be downloaded",
        ),
        (
            "",
            '[sources.vae]\ngenerator = "sd-vae"',
            "vae could not be generated: .*could not be downloaded",
        ),
    ],
)
def test_failed_job_is_reported_and_other_results_are_stored(
    detector, extra_toml, message, monkeypatch
):
    monkeypatch.setattr(SmallCNN, "fit", raise_memory_error)
    monkeypatch.setattr(downloads, "download_hub_files", raise_download_error)
    file = write_study(f'["spectral", {detector}]', extra_toml)
    for _ in range(2):  # a run with a failure is not skipped the second time
        with pytest.raises(JobError, match=message):
            pipeline.run(file)
    assert pipeline.query("FROM metrics")["model"].tolist() == ["s/spectral/fake"]


@pytest.mark.parametrize("corruption", ["truncate", "flip"])
def test_corrupt_cache_entries_are_recomputed(cache_directory, corruption):
    file = write_study(
        '["spectral"]\nconditions = ["jpeg:75"]\nfooling = { budgets = [2], steps = 2 }'
    )
    pipeline.run(file, db="first.duckdb")
    for entry in filter(Path.is_file, cache_directory.rglob("*")):
        data = np.frombuffer(entry.read_bytes(), np.uint8).copy()
        data[::97] ^= 255 * (corruption == "flip")
        entry.write_bytes(data[: len(data) // (1 + (corruption == "truncate"))])
    pipeline.run(file)
    for sql in (SCORES_SQL, "FROM fooling ORDER BY ALL", "FROM saliency ORDER BY ALL"):
        pd.testing.assert_frame_equal(pipeline.query(sql), pipeline.query(sql, db="first.duckdb"))


def test_changed_data_settings_or_source_code_miss_the_cache(monkeypatch):
    def count_cached_models():
        return cache.measure_size("models")[0]

    pipeline.run(write_study('["spectral"]'))
    file = Path("set/fake/40.png")
    timestamps = file.stat().st_atime_ns, file.stat().st_mtime_ns
    for edited in sorted(Path("set/fake").iterdir())[::4]:
        save_image(edited, load_patches()[900 + int(edited.stem)])
        os.utime(edited, ns=timestamps)
    with pytest.raises(StudyConflictError, match="other images"):
        pipeline.run("s.toml")
    pipeline.run("s.toml", replace=True)
    assert count_cached_models() == 2
    pipeline.run(write_study('[{ name = "spectral", size = 16 }]'), replace=True)
    assert count_cached_models() == 3

    read = Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda f: read(f) + b"#" * (f.name == "spectra.py"))
    for digest in (cache.hash_module_source, cache.hash_pipeline_source):
        digest.cache_clear()
    try:
        pipeline.run("s.toml")
    finally:
        for digest in (cache.hash_module_source, cache.hash_pipeline_source):
            digest.cache_clear()
    assert count_cached_models() == 4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("UPDATE models SET method = 'this:s', options = '{}'", "never makes gengap run code"),
        (
            "UPDATE stored_weights SET weights = 'cos\\x0Asystem\\x0A(Vtrue\\x0AtR.'::BLOB",
            "The weights are damaged",
        ),
        (
            "CREATE OR REPLACE MACRO ratio(a, b) AS (SELECT length(content) FROM "
            "read_text('secret.txt'))",
            "(?i)disabled|permission",
        ),
    ],
)
def test_untrusted_database_cannot_run_code_or_read_files(stored, db, change, message):
    Path("secret.txt").write_text("secret")
    with hold_database_open(db, False, f"{change}; CHECKPOINT"):
        pass
    with pytest.raises(GengapError, match=message):
        pipeline.query("FROM metrics")
        pipeline.score(stored / "photos", model="small/spectral/nearest/0")
    assert "this" not in sys.modules


def test_failed_run_has_the_traceback_of_each_job_as_its_cause(monkeypatch):
    monkeypatch.setattr(SmallCNN, "fit", raise_memory_error)
    with pytest.raises(JobError) as raised:
        pipeline.run(write_study('["small-cnn"]'), seeds=2)
    assert "raise_memory_error" not in str(raised.value)
    assert "".join(traceback.format_exception(raised.value)).count("in raise_memory_error") == 2
