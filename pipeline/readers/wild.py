"""Downloading data sets of full-size images from their owners, by the packaged file lists."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

import numpy as np
import pandas as pd

from gengap.pipeline.common import cache, console
from gengap.pipeline.common.errors import DownloadError, format_truncated_list, pluralize
from gengap.pipeline.readers.loading import iter_file_signatures

if TYPE_CHECKING:
    import requests

FILE_LIST_PATH = Path(__file__).with_name("wild.csv.gz")
BENCHMARK_LIST_PATH = Path(__file__).with_name("benchmark.csv.gz")
HOST = "https://raw.githubusercontent.com"
_MANIFEST_COLUMNS = ["path", "label", "source", "split", "group"]
_GONE_FILE_NAME = "gone.txt"
_THREAD_COUNT = 8
_TIMEOUT_SECONDS = 60
_RETRY_COUNT, _BACKOFF_SECONDS, _MAX_RETRY_AFTER_SECONDS = 5, 1.0, 300
_RETRY_STATUSES = (429, 500, 502, 503, 504)
_GONE_STATUSES = (403, 404, 410, 451)


def fetch_manifest(data: Path) -> Path:
    """Download `wild` into the data directory, and return the path of its manifest."""
    return fetch_file_list(FILE_LIST_PATH, data / "wild")


def fetch_benchmark_manifest(data: Path) -> Path:
    return fetch_file_list(BENCHMARK_LIST_PATH, data / "benchmark")


def fetch_file_list(list_path: Path, directory: Path) -> Path:
    """Download the listed files that `directory` lacks, and return a manifest of those it has."""
    files = pd.read_csv(list_path, dtype=str, keep_default_na=False)
    locations = files["repo"] + "/" + files["commit"] + "/" + files["upstream"].map(quote)
    files = files.assign(location=locations)
    is_present = _verify_files(directory, files)
    gone_path = directory / _GONE_FILE_NAME
    known_gone = gone_path.read_text().split() if gone_path.is_file() else []
    if (is_needed := ~is_present & ~locations.isin(known_gone).to_numpy()).any():
        console.print_message(
            f"Downloading {pluralize(is_needed.sum(), 'file')} of {directory.name} from their "
            f"owners' repositories to {directory}. They are for research only."
        )
        is_present[is_needed] = _download_files(directory, files[is_needed])
        if is_present.mean() < 0.5:  # a firewall or a block, not removals: remember nothing
            raise DownloadError(
                f"{HOST} refused {(~is_present).sum():,} of the {len(files):,} files of "
                f"{directory.name}. Check the network and any proxy, and run the command again."
            )
        _write_if_changed(gone_path, "".join(f"{line}\n" for line in locations[~is_present]))
    if len(gone := files[~is_present]):
        counts = gone["source"].value_counts()
        console.print_message(
            f"Left out {pluralize(len(gone), 'file')} that the owners removed: "
            f"{format_truncated_list(f'{count} of {name}' for name, count in counts.items())}. "
            f"Delete {gone_path} to request them again."
        )
    manifest_path = directory / "manifest.csv"
    _write_if_changed(manifest_path, files.loc[is_present, _MANIFEST_COLUMNS].to_csv(index=False))
    return manifest_path


def _write_if_changed(path: Path, text: str) -> None:
    if not path.is_file() or path.read_bytes() != text.encode():
        with cache.open_atomic(path) as file:
            file.write(text.encode())


def _verify_files(directory: Path, files: pd.DataFrame) -> np.ndarray:
    """Return whether each file exists with its listed hash."""
    paths = [directory / path for path in files["path"]]

    def compare_hashes() -> cache.Arrays:
        hashes = [_hash_git_blob(path.read_bytes()) if path.is_file() else "" for path in paths]
        return {"intact": np.array(hashes) == files["blob"].to_numpy(str)}

    signatures = list(iter_file_signatures(list(map(str, paths))))
    key = cache.compute_digest(files["blob"].tolist(), signatures)
    return cache.get_or_compute("datasets", key, compare_hashes)["intact"].copy()


def _download_files(directory: Path, files: pd.DataFrame) -> list[bool]:
    results = []
    with (
        _create_session() as session,
        ThreadPoolExecutor(_THREAD_COUNT) as executor,
        console.show_progress("Downloading", len(files)) as advance,
    ):
        download = partial(_download_file, session, directory)
        for is_downloaded in executor.map(download, files.to_dict("records")):
            results.append(is_downloaded)
            advance(1)
    return results


def _create_session() -> requests.Session:
    import requests
    from urllib3 import Retry

    class RateLimitRetry(Retry):
        # GitHub also reports a rate limit as 403 with Retry-After.
        RETRY_AFTER_STATUS_CODES = Retry.RETRY_AFTER_STATUS_CODES | {HTTPStatus.FORBIDDEN}

    retry = RateLimitRetry(
        total=_RETRY_COUNT,
        connect=2,  # fail soon when offline
        status_forcelist=_RETRY_STATUSES,
        backoff_factor=_BACKOFF_SECONDS,
        retry_after_max=_MAX_RETRY_AFTER_SECONDS,
    )
    session = requests.Session()
    session.mount(HOST, requests.adapters.HTTPAdapter(max_retries=retry))
    return session


def _download_file(session: requests.Session, directory: Path, row: dict[str, str]) -> bool:
    """Download one file, or return False if its owner has removed it."""
    url = f"{HOST}/{row['location']}"
    try:
        response = session.get(url, timeout=_TIMEOUT_SECONDS)
        is_rate_limited = response.headers.get("X-RateLimit-Remaining") == "0"
        if response.status_code in _GONE_STATUSES and not is_rate_limited:
            return False
        response.raise_for_status()
        if _hash_git_blob(response.content) != row["blob"]:
            raise ValueError("its hash is not the listed one")
    except (OSError, ValueError) as error:  # requests' exceptions are OSErrors
        raise DownloadError(
            f"{url} could not be downloaded: {error}. Run the command again to resume."
        ) from error
    with cache.open_atomic(directory / row["path"]) as file:
        file.write(response.content)
    return True


def _hash_git_blob(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
