"""Images inside a zip archive, read in place."""

import lzma
import os
import zipfile
import zlib
from collections.abc import Hashable, Iterator, Sequence
from compression.zstd import ZstdError
from functools import lru_cache
from pathlib import Path

from gengap.pipeline.images import decode
from gengap.pipeline.images.decode import UnreadableImageError
from gengap.pipeline.readers import directories, file_handles
from gengap.pipeline.readers.items import ImageTable, Item, UnreadableArchiveError

# zipfile raises RuntimeError for a password, and for a compression method that it lacks.
CORRUPTION_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, ZstdError),
    *(EOFError, OSError, RuntimeError, ValueError),
)
_JOIN_ADVICE = "join the parts (zip -s 0 FILE.zip --out joined.zip) or unpack them"


def list_members(file: Path) -> list[ImageTable]:
    archive = open_zip(file)
    # zipfile lists the last part of a split archive as if it were complete.
    if any(entry.volume for entry in archive.infolist()) or os.path.exists(
        file.with_suffix(".z01")
    ):
        raise UnreadableArchiveError(f"{file} is the last part of a split zip: {_JOIN_ADVICE}.")
    entries = {directories.normalize_entry_name(entry) or "": entry for entry in archive.namelist()}
    items = [Item(name, str(file), member=(entries[name], 0)) for name in sorted(entries)]
    images = [item for item in items if item.name.lower().endswith(decode.SUFFIXES)]
    manifests = [item for item in items if directories.is_manifest_name(item.name)]
    return [ImageTable(file, images, manifests=manifests)]


def read_members(
    file: str, part: str, rows: Sequence[int]
) -> Iterator[bytes | UnreadableImageError]:
    archive = open_zip(file)
    try:
        entry = archive.getinfo(part)
        if entry.file_size > decode.MAX_BYTES:
            yield UnreadableImageError(decode.FILE_TOO_LARGE_MESSAGE)
        else:
            yield archive.read(entry)
    except KeyError:
        yield UnreadableImageError("not in the archive")
    except CORRUPTION_ERRORS as error:
        cause = "it needs a password" if entry.flag_bits & 1 else error
        yield UnreadableImageError(f"cannot be unpacked: {cause}")


def open_zip(file: str | Path) -> zipfile.ZipFile:
    """Return a cached handle: reading the central directory takes longer than a shard of images."""
    try:
        return _open_cached(str(file), file_handles.get_handle_key(str(file)))
    except CORRUPTION_ERRORS as error:
        raise UnreadableArchiveError(
            f"{file} is not a readable zip archive ({error}). If it is split, {_JOIN_ADVICE}."
        ) from error


@lru_cache(maxsize=16)
def _open_cached(file: str, handle_key: Hashable) -> zipfile.ZipFile:
    return zipfile.ZipFile(file)
