"""Saving a model's results."""

import os
import zipfile
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from distexec.errors import UsageError
from distexec.files.array_likes import data_and_mask, enriched_types
from distexec.files.atomic import atomic_write, is_replaceable
from distexec.files.names import distinctly_named

Path = str | os.PathLike[str]


def write_results(
    path: Path, results: Mapping[str, ArrayLike], notify: Callable[[str], object] = lambda _: None
) -> None:
    """Write a .npz file at exactly `path`, atomically and without pickles. A mask is saved as `NAME.mask`."""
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
    named = distinctly_named(arrays + masks, notify)
    if not refused:
        _write_npz(path, named)
        return
    refusal = f"cannot save the result {', '.join(map(repr, refused))} without a pickle: return arrays or numbers"
    if named and is_replaceable(path):
        _write_npz(partial := f"{os.fspath(path)}.partial", named)  # an earlier file is whole, so it stays
        refusal += f"; the others are in {partial}"
    raise UsageError(refusal)


def _write_npz(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Not np.savez, which takes results named "file" or "allow_pickle" for its own parameters."""
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
