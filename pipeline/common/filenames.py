"""Conversion of user-supplied text to file names."""

import re

from gengap.pipeline.common import cache


def slugify(text: str) -> str:
    return re.sub(r"[^a-z0-9_-]+", "-", text.casefold()).strip("-")[:60]


def make_safe_filename(text: str) -> str:
    """Return a file name that is valid on every operating system and unique to `text`."""
    slug = slugify(text)
    is_reserved = re.fullmatch(r"con|prn|aux|nul|(com|lpt)\d", slug)
    return (
        slug
        if slug == text and not is_reserved
        else f"{slug}-{cache.compute_digest(text)[:6]}".lstrip("-")
    )
