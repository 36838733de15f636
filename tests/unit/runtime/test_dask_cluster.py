"""The checks that a Dask client and its workers make, without a cluster."""

import pytest

from gengap import pipeline
from gengap.pipeline import GengapError
from gengap.pipeline.common import cache, console
from gengap.pipeline.runtime import dask_cluster, workers
from tests.helpers.browser import find_free_port


def test_connection_and_worker_errors_name_their_cause(monkeypatch, tmp_path):
    monkeypatch.setattr(dask_cluster, "_CONNECT_TIMEOUT_SECONDS", 0.3)
    with pytest.raises(GengapError, match="Cannot connect to a Dask scheduler"):
        pipeline.run("demo", scheduler=f"tcp://127.0.0.1:{find_free_port()}")
    marker = tmp_path / "cache/clusters/00/marker"
    with pytest.raises(GengapError, match="shared file system"):
        dask_cluster._run_on_worker(marker, int)
    marker.parent.mkdir(parents=True)
    marker.write_text("other code")
    with pytest.raises(GengapError, match="another version"):
        dask_cluster._run_on_worker(marker, int)


def test_worker_keeps_models_only_within_one_run(monkeypatch, tmp_path):
    # `_run_on_worker` modifies these three, and monkeypatch restores them.
    monkeypatch.setenv("GENGAP_CACHE", str(tmp_path))
    monkeypatch.setattr(console.stderr_console, "quiet", False)
    monkeypatch.setattr(workers, "run_cache", {})
    first_run, second_run = (cache.get_entry_path("clusters", key * 32) for key in "ab")
    for marker in (first_run, second_run):
        marker.parent.mkdir(parents=True)
        marker.write_text(cache.hash_pipeline_source())
    dask_cluster._run_on_worker(first_run, lambda: workers.run_cache.update(model=1))
    assert dask_cluster._run_on_worker(first_run, workers.run_cache.copy) == {"model": 1}
    assert dask_cluster._run_on_worker(second_run, workers.run_cache.copy) == {}
