"""A checkpoint's log: what Python was told after each segment. Only the part that a saved state vouches for counts."""

import errno
import fcntl
import os
import struct
import time
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from distexec.errors import UsageError

_MAGIC = b"distexec log\n"
_HEADER = struct.Struct("<8s8s?Q")
_LARGE = 1 << 16
"""Bytes. A larger entry is written only if the disk has room to spare."""
_LOCK_SECONDS = 3.0
"""The ranks of a job that was just killed may take a moment to go."""


class Extent(NamedTuple):
    """The first bytes of a log."""

    nbytes: int
    crc32: int


class Entry(NamedTuple):
    operations: bytes
    """Eight bytes that stand for the segment's structure."""
    data: bytes
    """Eight bytes that stand for its inputs."""
    failed: bool = False
    """If so, an error follows, in place of values."""


class SegmentLog:
    """Read from the start up to `committed`, and appended to from there. One job at a time can have it open."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = open(os.open(path, os.O_RDWR | os.O_CREAT, 0o666), "r+b")  # noqa: SIM115
        self.committed = self.written = Extent(0, 0)
        try:
            self._lock()
        except BaseException:
            self._file.close()
            raise

    def _lock(self) -> None:
        deadline = time.monotonic() + _LOCK_SECONDS
        while True:
            try:
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return
            except BlockingIOError:
                if time.monotonic() > deadline:
                    refusal = f"another job is using {self.path.parent}; wait for it to end, or choose another folder"
                    raise UsageError(refusal) from None
                time.sleep(0.05)
            except OSError:  # Lustre, for one, may be mounted without locks
                return

    def is_ours(self) -> bool:
        """Whether the file is a log, or could become one without harm."""
        return _MAGIC.startswith(os.pread(self._file.fileno(), len(_MAGIC), 0))

    def rewind(self, extent: Extent) -> bool:
        """Prepare to read this much. Returns whether it is all there, and undamaged."""
        self._file.seek(0)
        nbytes = crc32 = 0
        while chunk := self._file.read(min(extent.nbytes - nbytes, 1 << 20)):
            nbytes, crc32 = nbytes + len(chunk), zlib.crc32(chunk, crc32)
        self._file.seek(len(_MAGIC))
        self.committed = self.written = extent
        return (nbytes, crc32) == extent

    def read(self) -> tuple[Entry, np.ndarray] | None:
        """The next entry and the bytes that follow it, unless the committed part ends too soon."""
        left = self.committed.nbytes - self._file.tell() - _HEADER.size
        if left < 0:
            return None
        operations, data, failed, nbytes = _HEADER.unpack(self._file.read(_HEADER.size))
        if nbytes > left:
            return None
        payload = np.empty(nbytes, np.uint8)
        self._file.readinto(payload.data)
        return Entry(operations, data, failed), payload

    def append(self, entry: Entry, payload: Sequence[np.ndarray]) -> None:
        nbytes = sum(array.nbytes for array in payload)
        if nbytes > _LARGE and self._free_bytes() - nbytes < self.written.nbytes + nbytes:  # leave room for results
            raise OSError(errno.ENOSPC, "it would take more than half of the free space")
        if self.written == self.committed:  # a killed run may have left more
            self._file.truncate(self._file.seek(self.committed.nbytes))
        if not self.written.nbytes:
            self._write(memoryview(_MAGIC))
        self._write(memoryview(_HEADER.pack(*entry, nbytes)))
        for array in payload:
            self._write(array.reshape(-1).view(np.uint8).data)

    def _write(self, data: memoryview) -> None:
        self._file.write(data)
        self.written = Extent(self.written.nbytes + len(data), zlib.crc32(data, self.written.crc32))

    def _free_bytes(self) -> float:
        space = os.fstatvfs(self._file.fileno())
        return space.f_bavail * space.f_frsize if space.f_blocks else float("inf")

    def sync(self) -> None:
        self._file.flush()
        os.fsync(self._file.fileno())

    def close(self) -> None:
        with suppress(OSError):  # whatever is still buffered does not count
            self._file.close()
