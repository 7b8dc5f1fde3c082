"""Reading and writing a region of an array that lies in a file, without touching the rest."""

import math
import os
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

_CHUNK_BYTES = 4 << 20
_LONG_RUN_BYTES = 32 << 10
"""A run this long is read by itself. Shorter ones are read together with the gaps between them."""


class Layout(NamedTuple):
    """Where a C-ordered array lies in a file."""

    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def part(self, starts: tuple[int, ...]) -> tuple[int, tuple[int, ...]]:
        """The offset of an element, and the strides."""
        strides = [self.dtype.itemsize]
        for extent in self.shape[:0:-1]:
            strides.insert(0, strides[0] * extent)
        return self.offset + sum(start * stride for start, stride in zip(starts, strides)), tuple(strides)


@dataclass(frozen=True)
class StoredArray:
    path: str
    stamp: tuple[int, int]
    """The file's size and time of change when it was opened."""
    layout: Layout
    bfloat16: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """In memory."""
        return np.dtype(np.float32) if self.bfloat16 else self.layout.dtype.newbyteorder("=")

    @property
    def nbytes(self) -> int:
        """In the file."""
        return math.prod(self.layout.shape) * self.layout.dtype.itemsize

    def read_all(self) -> np.ndarray:
        array = np.empty(self.layout.shape, self.dtype)
        if array.size:
            replace(self, layout=self.layout._replace(shape=(array.size,))).read((0,), array.reshape(-1))
        return array

    def read(self, starts: tuple[int, ...], into: np.ndarray) -> None:
        try:
            descriptor = os.open(self.path, os.O_RDONLY)
        except FileNotFoundError as error:
            raise FileNotFoundError(error.errno, "a loaded file is gone, or not on every host", self.path) from None
        try:
            if stamp_of(descriptor) != self.stamp:
                raise OSError(f"{self.path} has changed since it was loaded; load it again")
            self._read(descriptor, *self.layout.part(starts), into)
        finally:
            os.close(descriptor)

    def _read(self, descriptor: int, offset: int, strides: tuple[int, ...], into: np.ndarray) -> None:
        dtype, span = self.layout.dtype, _span(into.shape, strides)
        if span == into.nbytes and into.flags.c_contiguous and into.dtype == dtype:
            _fill(descriptor, offset, into.reshape(-1).view(np.uint8))
        elif span <= _CHUNK_BYTES and not (into.ndim > 1 and into[0].nbytes >= _LONG_RUN_BYTES):
            _fill(descriptor, offset, raw := np.empty(span, np.uint8))
            found = np.ndarray(into.shape, dtype, raw, 0, strides)
            into[...] = from_bfloat16(found) if self.bfloat16 else found
        elif into.ndim > 1 and (into[0].nbytes >= _LONG_RUN_BYTES or strides[0] > _CHUNK_BYTES):
            for n, row in enumerate(into):
                self._read(descriptor, offset + n * strides[0], strides[1:], row)
        else:
            rows = _CHUNK_BYTES // strides[0]
            for n in range(0, len(into), rows):
                self._read(descriptor, offset + n * strides[0], strides, into[n : n + rows])


def from_bfloat16(bits: np.ndarray) -> np.ndarray:
    """A bfloat16 is the upper half of a float32."""
    return np.asarray(np.left_shift(bits, 16, dtype=np.uint32)).view(np.float32)


def stamp_of(file: int | str | os.PathLike[str]) -> tuple[int, int]:
    status = os.stat(file)
    return status.st_size, status.st_mtime_ns


def write_part(path: str | bytes, layout: Layout, starts: tuple[int, ...], part: np.ndarray) -> None:
    """Into a file that has its full size already, and that others may be writing other parts of."""
    try:
        descriptor = os.open(path, os.O_WRONLY)
    except FileNotFoundError as error:
        folder = os.fsdecode(os.path.dirname(path))
        raise FileNotFoundError(error.errno, "save needs a folder that every host shares", folder) from None
    try:
        _write(descriptor, *layout.part(starts), part)
    finally:
        os.close(descriptor)


def _write(descriptor: int, offset: int, strides: tuple[int, ...], part: np.ndarray) -> None:
    if _span(part.shape, strides) > part.nbytes or (part.ndim > 1 and strides[0] > _CHUNK_BYTES):
        for n, row in enumerate(part):
            _write(descriptor, offset + n * strides[0], strides[1:], row)
        return
    rows = _CHUNK_BYTES // strides[0]
    for n in range(0, len(part), rows):
        data, position = np.ascontiguousarray(part[n : n + rows]).reshape(-1).view(np.uint8), offset + n * strides[0]
        while len(data):
            written = os.pwrite(descriptor, data.data, position)
            data, position = data[written:], position + written


def _span(shape: tuple[int, ...], strides: tuple[int, ...]) -> int:
    """The bytes from a part's first element to its last."""
    return strides[-1] + sum((extent - 1) * stride for extent, stride in zip(shape, strides))


def _fill(descriptor: int, offset: int, buffer: np.ndarray) -> None:
    while len(buffer):
        if not (count := os.preadv(descriptor, [buffer.data], offset)):
            raise OSError("a loaded file has been cut short")
        buffer, offset = buffer[count:], offset + count
