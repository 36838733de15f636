"""The id in a dumped file's name, which identifies the image whatever happens to its directory."""

from gengap.pipeline.common import cache

DUMP_FILE_PATTERN = r"(?P<dump_id>[0-9a-f]{12})-(?P<position>\d{6,9})(?:\.\w+)?$"


def compute_dump_id(source: str, fingerprint: str, condition: str) -> str:
    """Return the id of one source's exact images under one condition."""
    return cache.compute_digest(source, fingerprint, condition)[:12]
