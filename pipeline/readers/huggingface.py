"""Data sets on Hugging Face, named `hf:OWNER/NAME[@REVISION][/PATH]`."""

import re
from pathlib import Path
from urllib.parse import unquote

from gengap.pipeline.common import console
from gengap.pipeline.common.errors import DownloadError, GengapError
from gengap.pipeline.readers.directories import DETECTED_MANIFEST_SUFFIXES
from gengap.pipeline.readers.registry import READERS

PREFIX = "hf:"
_DATASET_NAME = re.compile(
    r"hf:(?P<repository>[\w.-]+/[\w.-]+)"
    r"(?:@(?P<revision>refs/(?:convert|pr)/[\w.-]+|[\w.%-]+))?"
    r"(?P<path>(?:/(?!\.\.(?:/|$))[^/]+)*)/?"
)


def get_dataset_name(text: str) -> str:
    """Return the data set's name without its owner."""
    return _parse_name(text)[0].partition("/")[2]


def fetch_dataset(text: str) -> Path:
    """Download the archives and manifests, and return their path, which includes the revision."""
    from huggingface_hub import snapshot_download

    repository, revision, inner_path = _parse_name(text)
    if inner_path.casefold().endswith(tuple(READERS)):
        patterns = [inner_path]
    else:
        prefix = f"{inner_path}/" if inner_path else ""
        patterns = [f"{prefix}*{suffix}" for suffix in (*READERS, *DETECTED_MANIFEST_SUFFIXES)]
    console.print_message(f"Fetching {repository} from Hugging Face.")
    try:
        snapshot = snapshot_download(
            repository, repo_type="dataset", revision=revision, allow_patterns=patterns
        )
    except Exception as error:  # the client raises its own types, its HTTP library's, and OSError
        cause = str(error).strip().partition("\n")[0]
        raise DownloadError(f"{repository} could not be downloaded: {cause}") from error
    if not (path := Path(snapshot, inner_path)).exists():
        raise GengapError(f"{text} holds no file that gengap reads ({', '.join(READERS)}).")
    return path


def _parse_name(text: str) -> tuple[str, str | None, str]:
    """Return the repository, the revision and the path inside the repository."""
    if not (match := _DATASET_NAME.fullmatch(text)):
        raise GengapError(f"'{text}' is not of the form hf:OWNER/NAME[@REVISION][/PATH].")
    revision = match["revision"] and unquote(match["revision"])
    return match["repository"], revision, match["path"].lstrip("/")
