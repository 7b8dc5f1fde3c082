"""Zarr arrays and groups in folders, through zarr."""

import functools
import math
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from distexec.errors import UsageError
from distexec.files.atomic import check_writable, temporary_beside
from distexec.files.dataset import Contents, Dataset, Key, complaining, library
from distexec.files.stored import stamp_of
from distexec.files.temporary import removed_if_killed

SUFFIX = ".zarr"
CHUNK_BYTES = 4 << 20

zarr = functools.partial(library, "zarr", "zarr")


class ZarrArray(Dataset):
    @contextmanager
    def opened(self) -> Iterator[Callable[[Key], Any]]:
        yield zarr().open_array(Path(self.path), path=self.name, mode="r").__getitem__


def is_store(path: Path) -> bool:
    return any((path / name).is_file() for name in ("zarr.json", ".zarray", ".zgroup"))


def contents_of(path: Path) -> Contents:
    found, stamp = Contents({}, {}), stamp_of(path)
    with complaining(path):
        top = zarr().open(path, mode="r")
        for name, member in sorted(top.members(max_depth=None)) if isinstance(top, zarr().Group) else [("", top)]:
            if isinstance(member, zarr().Array):
                make = functools.partial(ZarrArray, str(path), stamp, name, member.shape)
                found.add(name, member.dtype, functools.partial(make, chunk_rows=(member.chunks or [1])[0]))
    return found


def lay_out(path: Path, arrays: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    """Writes the real arrays, and returns the shapes of the others' chunks. An array named `""` is the whole store."""
    if "" not in arrays:
        zarr().create_group(path)
    chunks = {name: _chunks(array.shape, array.dtype.itemsize) for name, array in arrays.items()}
    for name, array in arrays.items():
        made = zarr().create_array(path, name=name or None, shape=array.shape, dtype=array.dtype, chunks=chunks[name])
        if type(array) is np.ndarray:
            made[...] = array
            del chunks[name]
    return chunks


def _chunks(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    """Each is one run of a C-ordered array."""
    inner = (itemsize * math.prod(shape[dim + 1 :]) for dim in range(len(shape)))
    return tuple(max(1, min(extent, CHUNK_BYTES // max(nbytes, 1))) for extent, nbytes in zip(shape, inner))


def write_chunks(path: str, name: str, starts: tuple[int, ...], part: np.ndarray) -> None:
    """Whole ones, which no other rank writes."""
    if not os.path.isdir(path):
        raise FileNotFoundError(f"save needs a folder that every host shares: {os.path.dirname(path)}")
    key = tuple(slice(start, start + extent) for start, extent in zip(starts, part.shape))
    zarr().open_array(Path(path), path=name, mode="r+")[key] = part


def check_replaceable(path: Path) -> None:
    target = Path(os.path.realpath(path))
    if target.exists() and not is_store(target):
        raise UsageError(f"cannot write {path}: it is there already, and is no Zarr store; choose another path")
    if target.exists() and not os.access(target, os.W_OK):
        raise UsageError(f"cannot write {path}: it is read-only; change its permissions or choose another path")
    check_writable(temporary_beside(target) if target.exists() else path)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields the name for a store that takes the place of `path` once it is complete."""
    check_replaceable(path)
    target = Path(os.path.realpath(path))
    temporary, earlier = temporary_beside(target), temporary_beside(target)
    with removed_if_killed(temporary):
        try:
            yield temporary
            if target.exists():  # a folder cannot be renamed onto another
                target.rename(earlier)
            temporary.rename(target)
            shutil.rmtree(earlier, ignore_errors=True)
        finally:
            shutil.rmtree(temporary, ignore_errors=True)
