"""Saving a model's results."""

import os
import pathlib
import zipfile
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from distexec.errors import UsageError
from distexec.files import hdf5, zarr_stores
from distexec.files.array_likes import data_and_mask, enriched_types
from distexec.files.atomic import atomic_write, is_replaceable
from distexec.files.names import distinctly_named
from distexec.files.shared_file import shared_file

Path = str | os.PathLike[str]


def write_results(
    path: Path, results: Mapping[str, ArrayLike], notify: Callable[[str], object] = lambda _: None
) -> None:
    """At exactly `path`, atomically and without pickles: HDF5 or Zarr by its suffix, and otherwise .npz.

    A mask is saved as `NAME.mask`.
    """
    arrays, masks, refused = [], [], []
    for name, value in results.items():
        try:
            data, mask = data_and_mask(value)
        except (ValueError, TypeError):  # a ragged list, or an array on a device
            data, mask = np.array(None), None
        if data.dtype.hasobject:
            refused.append(name)
            continue
        arrays.append((name, data))
        masks += [] if mask is None else [(f"{name}.mask", mask)]
        for kind in enriched_types(value):
            if not issubclass(kind, (np.ma.MaskedArray, np.matrix)):
                notify(f"only the values of the {kind.__name__} {name} are saved; return any units or labels beside it")
    named = {name: np.asarray(x) for name, x in distinctly_named(arrays + masks, notify).items()}
    if not refused:
        try:
            return _write(pathlib.Path(path), named)
        except (TypeError, ValueError) as error:  # the format has no such dtype or name
            refusal = f"cannot save the results in {path} ({error})"
    else:
        refusal = f"cannot save the result {', '.join(map(repr, refused))} without a pickle: return arrays or numbers"
    if named and (is_replaceable(path) or os.path.isdir(path)):
        _write_npz(partial := f"{os.fspath(path)}.partial", named)  # an earlier file is whole, so it stays
        refusal += f"; {'the others' if refused else 'they'} are in {partial}"
    raise UsageError(refusal)


def check_format(path: Path) -> None:
    """Raise UsageError now if the library for it is missing."""
    if (suffix := pathlib.Path(path).suffix.lower()) in hdf5.SUFFIXES:
        hdf5.h5py()
    elif suffix == zarr_stores.SUFFIX:
        zarr_stores.zarr()


def _write(path: pathlib.Path, arrays: Mapping[str, np.ndarray]) -> None:
    if path.suffix.lower() in hdf5.SUFFIXES:
        with shared_file(path, b"", 0) as temporary:
            hdf5.lay_out(temporary, arrays)
    elif path.suffix.lower() == zarr_stores.SUFFIX:
        with zarr_stores.replacing(path) as temporary:
            zarr_stores.lay_out(temporary, arrays)
    else:
        _write_npz(path, arrays)


def _write_npz(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Not np.savez, which takes results named "file" or "allow_pickle" for its own parameters."""
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
