"""Reading the arrays that `--inputs` names."""

import errno
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from distexec.errors import UsageError
from distexec.files.npy import read_npy, read_npy_folder, read_npz
from distexec.files.safetensors import read_safetensors
from distexec.files.table import read_table

_TABLES = (".csv", ".tsv", ".txt")
_COLLECTIONS = (".npz", ".safetensors")
_FORMS = "give a .npz or .safetensors file, a folder of .npy files, or NAME=FILE with a .npy, .csv, .tsv or .txt file"

Notify = Callable[[str], None]
OpenNpy = Callable[[Path], np.ndarray]


def read_inputs(specs: Sequence[str], notify: Notify, open_npy: OpenNpy = read_npy) -> dict[str, np.ndarray]:
    """The arrays of each PATH or NAME=FILE. `notify` is told what was skipped or converted."""
    arrays: dict[str, np.ndarray] = {}
    sources: dict[str, str] = {}
    for spec in specs:
        for name, array in _read_spec(spec, notify, open_npy):
            if name in arrays:
                raise UsageError(f"the input {name!r} is given twice, by {sources[name]} and {spec}; leave one out")
            arrays[name], sources[name] = array, spec
    return arrays


def split_input(spec: str) -> tuple[str | None, Path]:
    """The name and the file of NAME=FILE. A bare PATH has no name."""
    name, equals, file = spec.partition("=")
    named = bool(equals) and os.sep not in name and not os.path.exists(spec)  # "lr=0.1/weights.npz" may be a path
    if not spec or (named and not (name and file)):
        raise UsageError(f"--inputs {spec!r} is incomplete; {_FORMS}")
    path = Path(os.path.expanduser(file if named else spec))  # not every shell expands the ~ in x=~/x.npy
    return name if named else None, path


def _read_spec(spec: str, notify: Notify, open_npy: OpenNpy) -> list[tuple[str, np.ndarray]]:
    name, path = split_input(spec)
    try:
        if not path.exists():
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
        return [(name, _read_one(path, notify, open_npy))] if name else _read_many(path, notify, open_npy)
    except OSError as error:
        cause = error.strerror or error
        raise UsageError(f"cannot read {error.filename or path}: {cause}; check the path and the file") from None
    except MemoryError:
        raise UsageError(f"{path} does not fit in the free memory; ask for more") from None


def _read_one(path: Path, notify: Notify, open_npy: OpenNpy) -> np.ndarray:
    suffix = path.suffix.lower()
    if path.is_dir() or suffix in _COLLECTIONS:
        raise UsageError(f"{path} names its own arrays; give it without a name, as --inputs {path}")
    if suffix == ".npy":
        return open_npy(path)
    if suffix in _TABLES:
        return read_table(path, notify)
    raise UsageError(f"cannot tell how to read {path}; {_FORMS}")


def _read_many(path: Path, notify: Notify, open_npy: OpenNpy) -> list[tuple[str, np.ndarray]]:
    suffix = path.suffix.lower()
    if path.is_dir():
        arrays = read_npy_folder(path, open_npy)
    elif suffix == ".npz":
        arrays = read_npz(path)
    elif suffix == ".safetensors":
        arrays = read_safetensors(path, notify)
    elif suffix in (".npy", *_TABLES):
        raise UsageError(f"{path} holds one array; say which argument it is, as --inputs NAME={path}")
    else:
        raise UsageError(f"cannot tell how to read {path}; {_FORMS}")
    if not arrays:
        raise UsageError(f"{path} holds no arrays; {_FORMS}")
    return arrays
