"""`load` and `save`: arrays that no one rank need hold."""

import io
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import ArrayLike

from distexec.api.jit import Jitted
from distexec.api.session import current
from distexec.errors import UsageError
from distexec.files import hdf5, zarr_stores
from distexec.files.array_likes import has_mask
from distexec.files.atomic import atomic_write, check_writable
from distexec.files.catalogue import KINDS, lister_of
from distexec.files.dataset import Contents, Source
from distexec.files.npy import locate_npy, read_npy
from distexec.files.shared_file import shared_file
from distexec.files.stored import Layout, stamp_of
from distexec.functions.basics import TILED
from distexec.graph import ArrayType, Region, View
from distexec.ops.files import Read, Write, WriteChunks
from distexec.planning.peek import DryTracer
from distexec.planning.settings import Settings
from distexec.report.notices import say_once
from distexec.trace.lazy import LazyArray
from distexec.trace.registry import spells
from distexec.trace.tracer import Tracer, current_tracer
from distexec.trace.values import Value

_LONGEST_PATH = 4096


def load(path: str | os.PathLike[str]) -> Any:
    """A lazy array from a `.npy` file or a Zarr array, or a dict of them from a collection. Every host must see it.

    Each rank reads the tiles that it needs, keeps them if they fit, and reads them again if not.
    """
    file = Path(path).expanduser().absolute()
    try:
        if lister := lister_of(file):
            return _opened(path, lister(file))
        if file.suffix.lower() != ".npy":
            raise UsageError(f"load takes a .npy, {KINDS} file, not {path}; numpy.load reads others whole")
        array, is_transposed = locate_npy(file)
        return lazy(array, is_transposed) if array.dtype.kind in "biufc" else read_npy(file)
    except OSError as error:
        cause = error.strerror or error
        raise UsageError(f"cannot read {error.filename or path}: {cause}; check the path and the file") from None


def _opened(path: object, contents: Contents) -> Any:
    if "" in contents.unreadable:
        raise UsageError(f"{path} {contents.unreadable['']}")
    if contents.unreadable:
        (name, reason), others = next(iter(contents.unreadable.items())), len(contents.unreadable) - 1
        say_once(f"{path}: left out {name!r}, which {reason}" + f", and {others} more" * bool(others))
    arrays = {name: lazy(source) for name, source in contents.arrays.items()}
    return arrays[""] if list(arrays) == [""] else arrays


def lazy(array: Source, is_transposed: bool = False) -> Any:
    shape = array.shape
    if not shape or 0 in shape:
        return array.read_all().T if is_transposed else array.read_all()
    value, tracer = Value(ArrayType(shape, array.dtype)), current_tracer() or current().tracer
    value.reader = Read(array, Region.whole(shape))
    selection = View.whole(shape).transposed(tuple(range(len(shape)))[:: -1 if is_transposed else 1])
    with tracer.lock:
        return tracer.fresh(value, selection)


def lazy_if_large(array: Source, smallest: int) -> Any:
    """`None` unless it has so many bytes, and every rank sees it."""
    return lazy(array) if array.nbytes >= smallest and all(current().cluster.everywhere(_sees, array)) else None


def _sees(worker: object, array: Source) -> bool:
    return os.access(array.path, os.R_OK) and stamp_of(array.path) == array.stamp


def save(path: str | os.PathLike[str], array: ArrayLike | Mapping[str, ArrayLike]) -> None:
    """Write a `.npy` file, a Zarr array or, from a dict, a Zarr group or an HDF5 file. Each rank writes its own part.

    An earlier file stays whole until the new one is complete.
    """
    if os.path.basename(path) in ("", ".", ".."):
        raise UsageError(f"save needs the name of a file, not {os.fspath(path)!r}")
    arrays: dict[str, Any] = dict(array) if isinstance(array, Mapping) else {"": array}
    if isinstance(array, Mapping) and not all(type(name) is str and name for name in arrays):
        raise UsageError("save takes a dict whose keys are names")
    if any(map(has_mask, arrays.values())):
        raise UsageError("a .npy file cannot hold a mask; save array.filled() and array.mask")
    file = _with_suffix(Path(path).expanduser().absolute(), is_one="" in arrays)
    if isinstance(dry := current_tracer(), DryTracer):
        _plan_save(dry, next(iter(arrays.values()), None))
    zarr_stores.check_replaceable(file) if file.suffix.lower() == zarr_stores.SUFFIX else check_writable(file)
    arrays = {name: x if _can_stay(x) else np.asarray(x) for name, x in arrays.items()}
    if any(x.dtype.hasobject for x in arrays.values()):
        raise UsageError("save takes an array of numbers, not of Python objects")
    lazies = [x for x in arrays.values() if type(x) is LazyArray]
    if not lazies and file.suffix.lower() == ".npy":
        with atomic_write(file) as stream:
            np.save(stream, arrays[""], allow_pickle=False)
    elif not lazies or lazies[0].cell.tracer.recording:
        _save_parts(file, arrays)
    else:
        Jitted(_save_parts, Settings(memory_limit=current().limit_for(lazies[0])), gather=False)(file, arrays)


def _with_suffix(file: Path, is_one: bool) -> Path:
    suffix = file.suffix.lower()
    if suffix == zarr_stores.SUFFIX or suffix in ((".npy",) if is_one else hdf5.SUFFIXES):
        return file
    if not is_one:
        raise UsageError(f"save writes a dict of arrays to a .h5 or .zarr file, not to {file.name}")
    if suffix in hdf5.SUFFIXES:
        say_once(f'one array goes to {file.name}.npy; for HDF5, give it a name: save(path, {{"name": array}})')
    return file.with_name(file.name + ".npy")


def _can_stay(array: Any) -> bool:
    return type(array) is LazyArray and bool(array.shape) and not array.cell.tracer.is_busy


def _plan_save(tracer: DryTracer, array: Any) -> NoReturn:
    """It touches no file, so the folder need only be there when the function runs."""
    if type(array) is LazyArray and array.size and array.shape and array.cell.read() is not None:
        array = tracer.call(_write, (_into(len(_header(array)), array), _padded(b""), array), {})
    tracer.stop(array)


def _header(array: LazyArray) -> bytes:
    header = io.BytesIO()
    fields = {"descr": npy_format.dtype_to_descr(array.dtype), "fortran_order": False, "shape": array.shape}
    npy_format.write_array_header_1_0(header, fields)
    return header.getvalue()


def _into(offset: int, array: LazyArray) -> Write:
    return Write(Layout(offset, array.shape, array.dtype), (0,) * array.ndim)


def _padded(path: bytes) -> Any:
    return np.frombuffer(path.ljust(_LONGEST_PATH, b"\0"), np.uint8)


@contextmanager
def _laid_out(file: Path, arrays: Mapping[str, Any]) -> Iterator[tuple[Path, dict[str, Write]]]:
    """Yields a temporary file that lacks only the lazy arrays, and what writes each of those."""
    if file.suffix.lower() == zarr_stores.SUFFIX:
        with zarr_stores.replacing(file) as temporary:
            chunks, whole = zarr_stores.lay_out(temporary, arrays), {n: _into(0, x) for n, x in arrays.items()}
            yield temporary, {n: WriteChunks(whole[n].layout, whole[n].starts, n, own) for n, own in chunks.items()}
    elif file.suffix.lower() in hdf5.SUFFIXES:
        with shared_file(file, b"", 0) as temporary:
            yield temporary, {n: _into(x.offset, arrays[n]) for n, x in hdf5.lay_out(temporary, arrays).items()}
    else:
        with shared_file(file, header := _header(arrays[""]), len(header) + arrays[""].nbytes) as temporary:
            yield temporary, {"": _into(len(header), arrays[""])}


def _save_parts(file: Path, arrays: Mapping[str, Any]) -> None:
    arrays = {name: x if x.shape else np.asarray(x) for name, x in arrays.items()}  # a call makes scalars lazy too
    with suppress(_SavedBefore), _laid_out(file, arrays) as (temporary, writes):
        name = _padded(os.fsencode(temporary))
        written = [arrays[n].cell.tracer.call(_write, (op, name, arrays[n]), {}) for n, op in writes.items()]
        if not all(written):
            if not file.exists():
                raise UsageError(f"{file} was saved before the checkpoint and is gone; restore it, or start afresh")
            raise _SavedBefore


class _SavedBefore(Exception):
    """A resumed run skipped the writing, so the file that is there stays."""


def _write(op: Write, name: Any, array: Any) -> bool:
    op.run([name, array], [np.empty((), bool)])
    return True


@spells(_write, how=TILED)
def _record_write(t: Tracer, op: Write, name: Any, array: Any) -> Any:
    return t.apply(op, t.lift(name), t.lift(array)).unboxed()
