"""Saving a model's results."""

import os
import zipfile
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from distexec.errors import UsageError
from distexec.files.atomic import atomic_write


def write_results(path: str | os.PathLike[str], results: Mapping[str, ArrayLike]) -> None:
    """Write a .npz file at exactly `path`, atomically and without pickles."""
    arrays = {name: _plain_array(name, value) for name, value in results.items()}
    try:
        # Not np.savez, which takes results named "file" or "allow_pickle" for its own parameters.
        with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array, allow_pickle=False)
    except OSError as error:
        raise UsageError(f"cannot write {os.fspath(path)}: {error.strerror}; choose another path") from None


def _plain_array(name: str, value: ArrayLike) -> np.ndarray:
    refusal = UsageError(f"cannot save the result {name!r} without a pickle: return arrays or numbers")
    try:
        array = np.asarray(value)
    except ValueError:  # a ragged list
        raise refusal from None
    if array.dtype.hasobject:
        raise refusal
    return array
