"""Images inside an uncompressed tar archive, such as a WebDataset shard, read in place."""

import json
import tarfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

import pandas as pd

from gengap.pipeline.images import decode
from gengap.pipeline.images.decode import UnreadableImageError
from gengap.pipeline.readers import directories, json_reader
from gengap.pipeline.readers.items import ImageTable, Item, UnreadableArchiveError

_MAX_SIDECAR_BYTES = 1 << 20


def list_members(file: Path) -> list[ImageTable]:
    """A member is (entry name, header offset). WebDataset's .cls and .json entries are columns."""
    warnings: list[str] = []
    try:
        with file.open("rb") as stream:
            entries = {
                name: entry
                for entry in _iter_entries(stream, file, warnings)
                if entry.isfile() and (name := directories.normalize_entry_name(entry.name))
            }
            items = [
                Item(name, str(file), member=(entry.name, entry.offset))
                for name, entry in sorted(entries.items())
            ]
            images = [item for item in items if item.name.lower().endswith(decode.SUFFIXES)]
            records = [_read_sidecars(stream, entries, item.name) for item in images]
    except (OSError, tarfile.TarError) as error:
        raise UnreadableArchiveError(f"{file} is not a readable tar archive ({error}).") from error
    cells = None
    if any(records):
        cells = pd.DataFrame(records, range(1, len(records) + 1), dtype="str").fillna("")
    manifests = [item for item in items if directories.is_manifest_name(item.name)]
    return [ImageTable(file, images, cells, manifests=manifests, warnings=warnings)]


def read_members(
    file: str, part: str, rows: Sequence[int]
) -> Iterator[bytes | UnreadableImageError]:
    for offset in rows:
        try:
            with open(file, "rb") as stream:
                stream.seek(offset)
                with tarfile.open(fileobj=stream, mode="r:") as archive:
                    content = _read_first_entry(archive, part)
        except (OSError, tarfile.TarError) as error:
            content = UnreadableImageError(f"cannot be unpacked: {error}")
        yield content


def _read_first_entry(archive: tarfile.TarFile, name: str) -> bytes | UnreadableImageError:
    entry = archive.next()
    if entry is None or entry.name != name or not (content := archive.extractfile(entry)):
        return UnreadableImageError("not in the archive")
    if entry.size > decode.MAX_BYTES:
        return UnreadableImageError(decode.FILE_TOO_LARGE_MESSAGE)
    return content.read()


def _iter_entries(stream: IO[bytes], file: Path, warnings: list[str]) -> Iterator[tarfile.TarInfo]:
    """Yield every intact entry, and add a warning for damage, at which tarfile stops silently."""
    with tarfile.open(fileobj=stream, mode="r:", ignore_zeros=True) as archive:
        expected_offset = 0
        while True:
            try:
                entry = archive.next()
            except tarfile.ReadError:
                warnings.append(f"{file} is truncated: its end is missing.")
                return
            if entry is None or entry.offset != expected_offset:
                stream.seek(expected_offset)
                if name := stream.read(tarfile.LENGTH_NAME).partition(b"\0")[0]:
                    if entry is None and not expected_offset:
                        raise tarfile.ReadError("no valid header")
                    warnings.append(f"Skipped {ascii(name)[1:]} in {file}: its header is damaged.")
            if entry is None:
                return
            expected_offset = archive.offset
            yield entry


def _read_sidecars(
    stream: IO[bytes], entries: dict[str, tarfile.TarInfo], image_name: str
) -> dict[str, str]:
    """Return the plain values in the image's KEY.json, and its KEY.cls as `class`."""

    def read_sidecar(suffix: str) -> bytes:
        entry = entries.get(image_name.rpartition(".")[0] + suffix)
        if entry is None or entry.size > _MAX_SIDECAR_BYTES:
            return b""
        stream.seek(entry.offset_data)
        return stream.read(entry.size)

    record = {}
    with suppress(ValueError, RecursionError):  # a damaged sidecar gives empty cells
        if (content := read_sidecar(".json")) and isinstance(fields := json.loads(content), dict):
            record = {
                key: json_reader.format_cell(value).strip()
                for key, value in fields.items()
                if not isinstance(value, dict | list)
            }
    if class_name := read_sidecar(".cls").decode(errors="replace").strip():
        record["class"] = class_name
    return record
