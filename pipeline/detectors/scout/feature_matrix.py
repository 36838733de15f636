"""Training features in a temporary file, so that memory does not grow with the image count."""

import tempfile
from collections.abc import Callable, Iterator
from typing import Self

import torch
from torch import Tensor

from gengap.pipeline.common import paths

_CHUNK_ROW_COUNT = 256


class FeatureMatrix:
    """A float32 matrix that grows by rows and is read in chunks. Use it as a context manager."""

    def __init__(self, column_count: int, device: torch.device) -> None:
        self.row_count, self.column_count, self.device = 0, column_count, device

    def __enter__(self) -> Self:
        # The system's temporary directory may be in memory.
        (directory := paths.get_cache_directory()).mkdir(parents=True, exist_ok=True)
        self._file = tempfile.TemporaryFile(dir=directory)
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def append_rows(self, rows: Tensor) -> None:
        self._write_rows(self.row_count, rows)
        self.row_count += len(rows)

    def iter_chunks(self) -> Iterator[tuple[slice, Tensor]]:
        """Yield each chunk's row range and values. The next chunk overwrites those values."""
        buffer = torch.empty(_CHUNK_ROW_COUNT, self.column_count)
        for start in range(0, self.row_count, _CHUNK_ROW_COUNT):
            chunk = buffer[: self.row_count - start]
            self._seek_row(start)
            self._file.readinto(chunk.numpy().data)
            yield slice(start, start + len(chunk)), chunk.to(self.device)

    def transform_rows(self, transform: Callable[[Tensor], Tensor]) -> None:
        for rows, chunk in self.iter_chunks():
            self._write_rows(rows.start, transform(chunk))

    def compute_moments(self) -> tuple[Tensor, Tensor]:
        """Return each column's mean and population standard deviation."""
        total, squared_error = torch.zeros(2, self.column_count, device=self.device)
        for _, chunk in self.iter_chunks():
            total += chunk.sum(0)
        mean = total / self.row_count
        for _, chunk in self.iter_chunks():
            squared_error += (chunk - mean).square().sum(0)
        return mean, (squared_error / self.row_count).sqrt()

    def multiply(self, matrix: Tensor) -> Tensor:
        return torch.cat([chunk @ matrix for _, chunk in self.iter_chunks()])

    def _write_rows(self, start: int, rows: Tensor) -> None:
        self._seek_row(start)
        self._file.write(rows.float().cpu().contiguous().numpy().data)

    def _seek_row(self, index: int) -> None:
        self._file.seek(index * self.column_count * torch.float32.itemsize)
