"""Downloads of public weights from Hugging Face and GitHub. A cached file needs no request."""

import hashlib
import re
import urllib.request
from http.client import HTTPException
from pathlib import Path

from gengap.pipeline.common import cache, console, paths
from gengap.pipeline.common.errors import DownloadError, GengapError

_REVISION_PATTERN = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*")
_TIMEOUT_SECONDS = 60


def download_hub_files(repository: str, revision: str | None, *files: str) -> Path:
    """Download `files` and return their local directory, whose name is the commit hash."""
    for file in files:
        directory = download_first_available(repository, revision, file).parent
        revision = directory.name
    return directory


def download_first_available(repository: str, revision: str | None, *files: str) -> Path:
    """Download the first of `files` that exists in `repository`, and return its local path."""
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    if revision is not None and not _REVISION_PATTERN.fullmatch(revision):
        raise GengapError(f"'{revision}' is no revision of {repository}.")
    try:
        for file in files:
            cached_path = try_to_load_from_cache(repository, file, revision=revision)
            if isinstance(cached_path, str):
                return Path(cached_path)
            if cached_path is None:  # otherwise the cache records that the file does not exist
                try:
                    return Path(hf_hub_download(repository, file, revision=revision))
                except errors.EntryNotFoundError as error:
                    # LocalEntryNotFoundError means no connection, unless a mirror sent a bare 404.
                    response = getattr(error.__cause__, "response", None)
                    is_local = isinstance(error, errors.LocalEntryNotFoundError)
                    if is_local and getattr(response, "status_code", None) != 404:
                        raise
    except Exception as error:  # huggingface_hub, its HTTP client and the OS all raise here
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        revision_option = f" --revision {revision}" if revision else ""
        raise DownloadError(
            f"{repository} could not be downloaded: {cause}. To work offline, run `hf download "
            f"{repository}{revision_option}` on a connected machine, and copy its Hugging Face "
            "cache (~/.cache/huggingface, or $HF_HOME) here."
        ) from error
    raise MissingFileError(f"{repository} has no {' or '.join(files)}.")


class MissingFileError(GengapError):
    """The repository has none of the requested files."""


def download_github_file(repository: str, commit: str, file: str, blob_hash: str) -> Path:
    """Download `file` at `commit`, verify its git blob hash, and return its local path."""
    path = paths.get_cache_directory() / "weights" / blob_hash / file
    if path.is_file() and _compute_blob_hash(path.read_bytes()) == blob_hash:
        return path
    url = f"https://raw.githubusercontent.com/{repository}/{commit}/{file}"
    console.print_message(f"Downloading {url}")
    try:
        with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
            data = response.read()
    except (OSError, HTTPException) as error:
        raise DownloadError(
            f"{url} could not be downloaded: {error}. To work offline, save it as {path}."
        ) from error
    if _compute_blob_hash(data) != blob_hash:
        raise DownloadError(f"{url} is not the published file: its hash differs from {blob_hash}.")
    with cache.open_atomic(path) as stream:
        stream.write(data)
    return path


def _compute_blob_hash(data: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
