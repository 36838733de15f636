"""The smallest study with a runnable model, trained once per test session."""

import shutil

from gengap import pipeline
from tests.helpers.factories import write_real_and_fake

SPECTRAL_MODEL = "set/spectral/fake"


def copy_spectral_study(tmp_path_factory, database_path):
    """Copy the study to `database_path`, and return the directory of its real and fake images."""
    directory = tmp_path_factory.getbasetemp() / "spectral-study"
    if not (directory / "results.duckdb").exists():
        images = write_real_and_fake(directory / "set", 60)
        pipeline.run(images, detectors=["spectral"], db=directory / "results.duckdb")
    shutil.copy(directory / "results.duckdb", database_path)
    return directory / "set"
