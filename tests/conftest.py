import os
import shutil
from pathlib import Path

import pytest

from gengap import pipeline
from gengap.pipeline.runtime import downloads
from tests.helpers.factories import SMALL_STUDY_TOML, require_or_skip, write_images

SHARED_DATA = os.environ.get("GENGAP_DATA")
# Tests run side by side, where a waiting thread that spins would take the other test's core.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
# A timeout over 2**31 milliseconds makes some hub requests fail with OverflowError.
MAX_HUB_TIMEOUT_SECONDS = 1_000_000
if int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 0)) > MAX_HUB_TIMEOUT_SECONDS:
    os.environ["HF_HUB_ETAG_TIMEOUT"] = str(MAX_HUB_TIMEOUT_SECONDS)


def pytest_collection_modifyitems(items):
    """Mark each test as unit, integration or e2e, after its directory."""
    for item in items:
        item.add_marker(item.path.relative_to(Path(__file__).parent).parts[0])


@pytest.fixture(scope="session", autouse=True)
def _private_directories(tmp_path_factory):
    """No test touches the user's cache, data directory or database, or the committed one."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GENGAP_CACHE", str(home / "cache"))
        patch.setenv("GENGAP_DATA", str(home / "data"))
        patch.setenv("GENGAP_DB", str(home / "unused.duckdb"))
        yield


@pytest.fixture(autouse=True)
def db(tmp_path, monkeypatch, _private_directories):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GENGAP_DB", str(tmp_path / "results.duckdb"))
    return tmp_path / "results.duckdb"


@pytest.fixture(scope="session")
def data_set():
    """The path of a public data set in $GENGAP_DATA."""

    def find_data_set(name):
        path = Path(SHARED_DATA or "no-data", name).resolve()
        require_or_skip(SHARED_DATA and path.exists(), f"{name} is not in $GENGAP_DATA")
        return path

    return find_data_set


@pytest.fixture(scope="session")
def weights():
    """A function that downloads a public model from Hugging Face, or skips the test."""

    def download_weights(repository, file="model.safetensors"):
        try:
            downloads.download_hub_files(repository, None, file)
        except pipeline.GengapError as error:
            require_or_skip(False, str(error))

    return download_weights


@pytest.fixture(scope="session")
def small_study(tmp_path_factory, _private_directories):
    """A directory with images, a study file and its results: 2 detectors, 2 generators, 2 seeds."""
    directory = tmp_path_factory.mktemp("private-folder")
    write_images(directory / "photos", 400, stem="holiday")
    (directory / "small.toml").write_text(SMALL_STUDY_TOML)
    pipeline.run(directory / "small.toml", db=directory / "results.duckdb")
    return directory


@pytest.fixture
def stored(small_study, db):
    """The small study, in this test's own database."""
    shutil.copy(small_study / "results.duckdb", db)
    return small_study
