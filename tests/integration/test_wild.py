"""Downloading `wild`, from a mock of its owners' repositories on loopback."""

import subprocess
import threading
import time
from collections import defaultdict
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

from gengap import pipeline
from gengap.pipeline.common.errors import DownloadError
from gengap.pipeline.config import study
from gengap.pipeline.readers import wild
from tests.helpers.factories import write_images

SERVED_DIRECTORY = Path("host/owner/repo/abc/our photos")


@pytest.fixture
def host(monkeypatch, tmp_path):
    """Serves 24 files. `failures` holds the (status, headers) to send first, by file name."""
    files = write_images(SERVED_DIRECTORY, 24)
    blobs = subprocess.run(["git", "hash-object", *files], capture_output=True, text=True).stdout
    table = pd.DataFrame({"label": ["real", "fake"] * 12, "blob": blobs.split()}).assign(
        source=["camera", "sdxl"] * 12,
        path=[f"images/{file.name}" for file in files],
        upstream=[f"our photos/{file.name}" for file in files],
        split=["train"] * 12 + ["valid"] * 6 + ["test"] * 6,
        repo="owner/repo",
        commit="abc",
        group="",
    )
    table.to_csv("list.csv", index=False)
    state = SimpleNamespace(requests=[], failures=defaultdict(list))

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(name := Path(self.path).name)
            if not state.failures[name]:
                super().do_GET()
                return
            status, headers = state.failures[name].pop(0)
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 32

    with Server(("127.0.0.1", 0), partial(Handler, directory=tmp_path / "host")) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(wild, "HOST", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(wild, "FILE_LIST_PATH", tmp_path / "list.csv")
        monkeypatch.setattr(wild, "_BACKOFF_SECONDS", 0)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield state
        server.shutdown()


def count_fetched_files():
    return len(pd.read_csv(wild.fetch_manifest(Path("data"))))


def test_run_downloads_missing_files_and_counts_removed_ones(host, capsys):
    (SERVED_DIRECTORY / "23.png").unlink()
    sources = {n: {"dataset": "wild", "pick": n, "real": n == "camera"} for n in ("camera", "sdxl")}
    metrics = pipeline.run({"sources": sources}, detectors="spectral", data="data")
    assert metrics[["n_real", "n_fake"]].to_numpy().tolist() == [[3, 2]]
    assert len(host.requests) == 24
    assert "Left out 1 file that the owners removed: 1 of sdxl" in capsys.readouterr().err
    damaged = Path("data/wild/images/5.png")
    damaged.write_bytes(b"truncated")
    host.requests.clear()
    assert count_fetched_files() == 23 and host.requests == ["5.png"]
    assert damaged.read_bytes() == (SERVED_DIRECTORY / "5.png").read_bytes()


def test_wrong_hash_stops_the_download_which_then_resumes(host):
    served = SERVED_DIRECTORY / "20.png"
    content = served.read_bytes()
    served.write_bytes(b"something else")
    with pytest.raises(DownloadError, match=r"20\.png could not be downloaded: its hash"):
        count_fetched_files()
    assert not Path("data/wild/images/20.png").exists()
    served.write_bytes(content)
    host.requests.clear()
    assert count_fetched_files() == 24 and 1 <= len(host.requests) <= 4


def test_transient_errors_are_retried_after_the_requested_delay(host):
    host.failures["1.png"] = [(503, {}), (500, {})]
    host.failures["2.png"] = [(429, {"Retry-After": "1"})]
    host.failures["3.png"] = [(403, {"Retry-After": "0"})]
    start = time.monotonic()
    assert count_fetched_files() == 24 and len(host.requests) == 28
    assert time.monotonic() - start >= 1


@pytest.mark.parametrize("failure", [(503, {}), (403, {"X-RateLimit-Remaining": "0"})])
def test_persistent_transient_error_is_not_remembered(host, failure):
    host.failures["1.png"] = [failure] * 20
    with pytest.raises(DownloadError, match=r"/1\.png"):
        count_fetched_files()
    host.failures.clear()
    assert count_fetched_files() == 24


def test_forbidden_file_is_requested_again_only_on_demand(host):
    host.failures["1.png"] = [(403, {})]
    assert count_fetched_files() == count_fetched_files() == 23 and len(host.requests) == 24
    Path("data/wild/gone.txt").unlink()
    assert count_fetched_files() == 24


def test_refusal_of_every_file_is_not_remembered(host):
    host.failures.update({f"{index}.png": [(403, {})] for index in range(24)})
    with pytest.raises(DownloadError, match="refused 24 of the 24"):
        count_fetched_files()
    assert count_fetched_files() == 24


def test_study_has_every_listed_source_and_no_group_spans_splits():
    files = pd.read_csv(wild.FILE_LIST_PATH, dtype=str, keep_default_na=False)
    sources = study.read_study(study.BUILT_IN_STUDIES["wild"], Path()).sources
    expected = set(files[["source", "label", "kind"]].itertuples(index=False))
    assert {(n, "real" if s.real else "fake", s.kind or "") for n, s in sources.items()} == expected
    assert files.query("group != ''").groupby("group")["split"].nunique().max() == 1
    assert files["path"].is_unique and files["blob"].str.fullmatch("[0-9a-f]{40}").all()
