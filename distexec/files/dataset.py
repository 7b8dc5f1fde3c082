"""An array in a file that a library reads for us, a region at a time."""

import importlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from distexec.errors import UsageError
from distexec.files.stored import StoredArray, stamp_of

_SLAB_BYTES = 16 << 20

Key = tuple[slice, ...]


@dataclass(frozen=True)
class Dataset(ABC):
    path: str
    stamp: tuple[int, int]
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    """In memory."""
    chunk_rows: int
    """Of its first axis. A compressed chunk is unpacked whole, so reads end where chunks do."""

    @abstractmethod
    def opened(self) -> AbstractContextManager[Callable[[Key], Any]]:
        """What gives a region's values."""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def read_all(self) -> np.ndarray:
        array = np.empty(self.shape, self.dtype)
        if array.size:
            self.read((0,) * array.ndim, array)
        return array

    def read(self, starts: tuple[int, ...], into: np.ndarray) -> None:
        rows, done = into.reshape(1) if not starts else into, 0
        for slab in self.slabs(tuple(slice(start, start + extent) for start, extent in zip(starts, into.shape))):
            rows[done : (done := done + len(slab))] = slab

    def slabs(self, key: Key = ()) -> Iterator[np.ndarray]:
        """A region, by default all, some rows at a time: the library makes an array of its own for each."""
        if stamp_of(self.path) != self.stamp:
            raise OSError(f"{self.path} has changed since it was loaded; load it again")
        with complaining(self.path), self.opened() as values_of:
            if not self.shape:
                yield np.reshape(values_of(()), 1)
                return
            along, *others = key or (slice(0, extent) for extent in self.shape)
            chunk_bytes = self.chunk_rows * math.prod(x.stop - x.start for x in others) * self.dtype.itemsize
            rows = self.chunk_rows * max(1, _SLAB_BYTES // chunk_bytes)
            for first in range(along.start - along.start % rows, along.stop, rows):
                yield values_of((slice(max(first, along.start), min(first + rows, along.stop)), *others))


Source = StoredArray | Dataset


class Contents(NamedTuple):
    arrays: dict[str, Source]
    """One that is all of its file has the name `""`."""
    unreadable: dict[str, str]
    """By name: why."""

    def add(self, name: str, dtype: Any, make: Callable[[np.dtype[Any]], Source]) -> None:
        if isinstance(dtype, np.dtype) and dtype.kind in "biufc":
            self.arrays[name] = make(dtype.newbyteorder("="))
        else:
            self.unreadable[name] = f"is not an array of numbers ({getattr(dtype, '__name__', dtype)})"


def library(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise UsageError(f'this kind of file needs {module} on every host: pip install "distexec[{extra}]"') from None


@contextmanager
def complaining(path: object) -> Iterator[None]:
    """The libraries and their codecs raise errors of every class for a damaged file."""
    try:
        yield
    except (UsageError, MemoryError, PermissionError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split()) or type(error).__name__
        raise UsageError(
            f"{path} is truncated, damaged or of another format ({cause}); copy or save it again"
        ) from None
