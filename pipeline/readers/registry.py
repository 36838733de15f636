"""The contract of archive readers, and reading the content of any listed image.

A new format is one module with the two functions of `Reader`, and one entry in `READERS`. An image
inside an archive counts as unchanged for as long as the archive's file signature is.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Protocol

from gengap.pipeline.images import decode
from gengap.pipeline.images.decode import DecodedImage, UnreadableImageError
from gengap.pipeline.readers import npz, parquet, tar_archives, zip_archives
from gengap.pipeline.readers.items import ImageTable, Member

Locator = tuple[str, Member | None]  # an item's file and member
Content = bytes | DecodedImage | UnreadableImageError  # an array has pixels but no encoded bytes


class Reader(Protocol):
    def list_members(self, file: Path) -> list[ImageTable]:
        """Return the images, named by their path inside `file`, with any columns about them.

        A reader does not interpret names or columns: `resolver` does that for every format.
        """

    def read_members(self, file: str, part: str, rows: Sequence[int]) -> Iterator[Content]:
        """Yield the images at the ascending `rows` of one part."""


READERS: dict[str, Reader] = {
    ".npz": npz,
    ".parquet": parquet,
    ".tar": tar_archives,
    ".zip": zip_archives,
}
DIRECTORY_ARCHIVE_SUFFIXES = (".tar", ".zip")  # formats whose members are files with paths


def get_reader(file: str | Path) -> Reader | None:
    return READERS.get(Path(file).suffix.casefold())


def read_encoded(locators: Iterable[Locator]) -> Iterator[Content]:
    """Yield each image's bytes, or the error that prevents reading it, in the given order."""
    for (file, part), group in groupby(locators, _get_part):
        if part is None:
            yield from (_read_file(file) for _ in group)
            continue
        rows = [member[1] for _, member in group if member]
        sorted_rows = sorted(set(rows))
        contents = READERS[Path(file).suffix.casefold()].read_members(file, part, sorted_rows)
        if rows == sorted_rows:
            yield from contents
        else:
            content_by_row = dict(zip(sorted_rows, contents, strict=True))
            yield from (content_by_row[row] for row in rows)


def read_decoded(locators: Iterable[Locator]) -> Iterator[DecodedImage | UnreadableImageError]:
    """Yield each image's pixels, or the error that prevents reading it, in the given order."""
    for content in read_encoded(locators):
        try:
            yield decode_content(content)
        except UnreadableImageError as error:
            yield error


def decode_content(content: Content) -> DecodedImage:
    """Return the pixels of `content`, or raise its `UnreadableImageError`."""
    if isinstance(content, UnreadableImageError):
        raise content
    return decode.decode_image(content) if isinstance(content, bytes) else content


def _get_part(locator: Locator) -> tuple[str, str | None]:
    file, member = locator
    return file, member[0] if member else None


def _read_file(file: str) -> bytes | UnreadableImageError:
    try:
        return decode.read_file_bytes(file)
    except UnreadableImageError as error:
        return error
