"""HDF5 files, through h5py."""

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from distexec.files.dataset import Contents, Dataset, Key, complaining, library
from distexec.files.stored import Layout, stamp_of

SUFFIXES = (".h5", ".hdf5")

h5py = functools.partial(library, "h5py", "hdf5")


class Hdf5Dataset(Dataset):
    @contextmanager
    def opened(self) -> Iterator[Callable[[Key], Any]]:
        with h5py().File(self.path, "r") as file:
            yield file[self.name].__getitem__


def contents_of(path: Path) -> Contents:
    found, stamp = Contents({}, {}), stamp_of(path)
    with complaining(path), h5py().File(path, "r") as file:
        for name, member in _members(file, "", [file]):
            if member is None:
                found.unreadable[name] = "is a link that leads nowhere"
            elif isinstance(member, h5py().Dataset):
                make = functools.partial(Hdf5Dataset, str(path), stamp, name, member.shape)
                dtype = "it has no values" if member.shape is None else member.dtype
                found.add(name, dtype, functools.partial(make, chunk_rows=(member.chunks or [1])[0]))
    return found


def _members(group: Any, prefix: str, around: list[Any]) -> Iterator[tuple[str, Any]]:
    """Under every name, through links of any kind, unless one leads back to a group `around` it."""
    for name in group:
        if not isinstance(member := group.get(name), h5py().Group):
            yield prefix + name, member
        elif member not in around:
            yield from _members(member, f"{prefix}{name}/", [*around, member])


def lay_out(path: Path, arrays: Mapping[str, Any]) -> dict[str, Layout]:
    """Writes the real arrays. Each other gets one stretch of the file, which ranks fill without the library."""
    module, layouts = h5py(), {}
    with module.File(path, "w") as file:
        for name, array in arrays.items():
            if type(array) is np.ndarray:
                file[name] = np.strings.encode(array) if array.dtype.kind == "U" else array
                continue
            at_once = module.h5p.create(module.h5p.DATASET_CREATE)
            at_once.set_alloc_time(module.h5d.ALLOC_TIME_EARLY)
            dataset = file.create_dataset(name, array.shape, array.dtype, dcpl=at_once, fill_time="never")
            layouts[name] = Layout(dataset.id.get_offset(), array.shape, array.dtype)
    return layouts
