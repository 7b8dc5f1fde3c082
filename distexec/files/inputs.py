"""Reading the arrays that `--inputs` names."""

import errno
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from distexec.errors import UsageError
from distexec.files.catalogue import KINDS, lister_of
from distexec.files.dataset import Contents, Source
from distexec.files.memory import check_fits
from distexec.files.npy import Notify, locate_npy, npy_files_in, read_npy, read_npz, widening_notice
from distexec.files.table import read_table

_TABLES = (".csv", ".tsv", ".txt")
_FORMS = f"give a .npz, {KINDS} file, a folder of .npy files, or NAME=FILE with a .npy, .csv, .tsv or .txt file"
_MOST_NAMED = 8

Named = Iterator[tuple[str, Any]]


class Reading(NamedTuple):
    notify: Notify
    """It is told what was skipped or converted."""
    lazily: Callable[[Source], Any] = lambda _: None
    """Gives a lazy array for one that is to stay in its file."""
    is_wanted: Callable[[str], bool] = lambda _: True
    """Of the arrays of a collection other than a .npz file or a folder of .npy files."""


def read_inputs(specs: Sequence[str], reading: Reading) -> dict[str, np.ndarray]:
    """The arrays of each PATH or NAME=FILE."""
    arrays: dict[str, np.ndarray] = {}
    sources: dict[str, str] = {}
    for spec in specs:
        for name, array in _read_spec(spec, reading):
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


def _read_spec(spec: str, reading: Reading) -> list[tuple[str, np.ndarray]]:
    name, path = split_input(spec)
    try:
        if not path.exists():
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
        return [(name, _read_one(path, reading))] if name else _read_many(path, reading)
    except OSError as error:
        cause = error.strerror or error
        raise UsageError(f"cannot read {error.filename or path}: {cause}; check the path and the file") from None
    except MemoryError:
        raise UsageError(f"{path} does not fit in the free memory; ask for more") from None


def _read_one(path: Path, reading: Reading) -> Any:
    suffix, lister = path.suffix.lower(), lister_of(path)
    if lister and _is_one_array(contents := lister(path.absolute())):
        return dict(_of_collection(path, contents, reading._replace(is_wanted=lambda _: True)))[""]
    if lister or path.is_dir() or suffix == ".npz":
        raise UsageError(f"{path} names its own arrays; give it without a name, as --inputs {path}")
    if suffix == ".npy":
        return _of_npy(path, reading)
    if suffix in _TABLES:
        return read_table(path, reading.notify)
    raise UsageError(f"cannot tell how to read {path}; {_FORMS}")


def _read_many(path: Path, reading: Reading) -> list[tuple[str, np.ndarray]]:
    suffix, lister = path.suffix.lower(), lister_of(path)
    if path.is_dir() and ((files := npy_files_in(path)) or not lister):
        arrays = _within_memory(path, ((file.stem, _of_npy(file, reading)) for file in files))
    elif suffix == ".npz":
        arrays = read_npz(path, reading.notify)
    elif lister and not _is_one_array(contents := lister(path.absolute())):
        arrays = list(_of_collection(path, contents, reading))
    elif lister or suffix in (".npy", *_TABLES):
        raise UsageError(f"{path} holds one array; say which argument it is, as --inputs NAME={path}")
    else:
        raise UsageError(f"cannot tell how to read {path}; {_FORMS}")
    if not arrays:
        raise UsageError(f"{path} holds no arrays; {_FORMS}")
    return arrays


def _is_one_array(contents: Contents) -> bool:
    return [*contents.arrays, *contents.unreadable] == [""]


def _of_npy(path: Path, reading: Reading) -> Any:
    stored, is_transposed = locate_npy(path.absolute())
    if stored.bfloat16:
        reading.notify(widening_notice(path))
    if stored.dtype.kind not in "biufc" or (lazy := reading.lazily(stored)) is None:
        return read_npy(path)
    return lazy.T if is_transposed else lazy


def _of_collection(path: Path, contents: Contents, reading: Reading) -> Named:
    for name in filter(reading.is_wanted, contents.unreadable):
        raise UsageError(f"{f'{name!r} in ' * bool(name)}{path} {contents.unreadable[name]}; save it as float32")
    wanted = {name: source for name, source in contents.arrays.items() if reading.is_wanted(name)}
    if contents.arrays and not wanted:
        names = ", ".join(list(contents.arrays)[:_MOST_NAMED]) + ", ..." * (len(contents.arrays) > _MOST_NAMED)
        raise UsageError(f"the model takes none of the arrays in {path}, which are {names}")
    if any(getattr(source, "bfloat16", False) for source in wanted.values()):
        reading.notify(widening_notice(path))
    lazies = {name: reading.lazily(source) for name, source in wanted.items()}
    check_fits(path, sum(x.dtype.itemsize * math.prod(x.shape) for name, x in wanted.items() if lazies[name] is None))
    return ((name, wanted[name].read_all() if lazy is None else lazy) for name, lazy in lazies.items())


def _within_memory(folder: Path, arrays: Iterable[tuple[str, Any]]) -> list[tuple[str, Any]]:
    found, nbytes = [], 0
    for name, array in arrays:
        found.append((name, array))
        if type(array) is np.ndarray:  # a lazy array stays in its file
            nbytes += array.nbytes
        check_fits(folder, nbytes)
    return found
