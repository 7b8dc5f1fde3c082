"""`load` and `save`: arrays that no one rank need hold."""

import io
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import ArrayLike

from distexec.api.jit import Jitted
from distexec.api.session import current
from distexec.errors import UsageError
from distexec.files.array_likes import has_mask
from distexec.files.atomic import atomic_write, check_writable
from distexec.files.npy import locate_npy, read_npy
from distexec.files.safetensors import locate_tensors
from distexec.files.shared_file import shared_file
from distexec.files.stored import Layout, StoredArray, stamp_of
from distexec.functions.basics import TILED
from distexec.graph import ArrayType, Region, View
from distexec.ops.files import Read, Write
from distexec.planning.peek import DryTracer
from distexec.planning.settings import Settings
from distexec.trace.lazy import LazyArray
from distexec.trace.registry import spells
from distexec.trace.tracer import Tracer, current_tracer
from distexec.trace.values import Value

_LONGEST_PATH = 4096


def load(path: str | os.PathLike[str]) -> Any:
    """A lazy array from a `.npy` file, or a dict of them from a `.safetensors` file. Every host must see the file.

    Each rank reads the tiles that it needs, keeps them if they fit, and reads them again if not.
    """
    file = Path(path).expanduser().absolute()
    try:
        if file.suffix.lower() == ".safetensors":
            return {name: lazy(array) for name, array in locate_tensors(file).items()}
        if file.suffix.lower() != ".npy":
            raise UsageError(f"load takes a .npy or .safetensors file, not {path}; numpy.load reads others whole")
        array, is_transposed = locate_npy(file)
        return lazy(array, is_transposed) if array.dtype.kind in "biufc" else read_npy(file)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror or error}; check the path and the file") from None


def lazy(array: StoredArray, is_transposed: bool = False) -> Any:
    shape = array.layout.shape
    if not shape or 0 in shape:
        return array.read_all().T if is_transposed else array.read_all()
    value, tracer = Value(ArrayType(shape, array.dtype)), current_tracer() or current().tracer
    value.reader = Read(array, Region.whole(shape))
    selection = View.whole(shape).transposed(tuple(range(len(shape)))[:: -1 if is_transposed else 1])
    with tracer.lock:
        return tracer.fresh(value, selection)


def load_if_large(path: Path, smallest: int) -> Any:
    """A `.npy` file as a lazy array if it is this large and every rank sees it, and else as a real one."""
    array, is_transposed = locate_npy(path.absolute())
    is_large = array.nbytes >= smallest and array.dtype.kind in "biufc"
    return (
        lazy(array, is_transposed) if is_large and all(current().cluster.everywhere(_sees, array)) else read_npy(path)
    )


def _sees(worker: object, array: StoredArray) -> bool:
    return os.access(array.path, os.R_OK) and stamp_of(array.path) == array.stamp


def save(path: str | os.PathLike[str], array: ArrayLike) -> None:
    """Write a `.npy` file, each rank its own part. An earlier file stays whole until the new one is complete."""
    if os.path.basename(path) in ("", ".", ".."):
        raise UsageError(f"save needs the name of a file, not {os.fspath(path)!r}")
    if has_mask(array):
        raise UsageError("a .npy file cannot hold a mask; save array.filled() and array.mask")
    file = Path(path).expanduser().absolute()
    file = file if file.suffix.lower() == ".npy" else file.with_name(file.name + ".npy")
    if isinstance(dry := current_tracer(), DryTracer):
        _plan_save(dry, array)
    check_writable(file)
    tracer = array.cell.tracer if type(array) is LazyArray else None
    if type(array) is not LazyArray or not array.shape or (tracer and tracer.is_busy):
        if (real := np.asarray(array)).dtype.hasobject:
            raise UsageError("save takes an array of numbers, not of Python objects")
        with atomic_write(file) as stream:
            np.save(stream, real, allow_pickle=False)
    elif array.cell.tracer.recording:
        _save_lazy(file, array)
    else:
        settings = Settings(memory_limit=current().limit_for(array))
        Jitted(_save_lazy, settings, gather=False)(file, array)


def _plan_save(tracer: DryTracer, array: Any) -> NoReturn:
    """It touches no file, so the folder need only be there when the function runs."""
    if type(array) is LazyArray and array.size and array.shape and array.cell.read() is not None:
        array = tracer.call(_write, _writing(b"", len(_header(array)), array), {})
    tracer.stop(array)


def _header(array: LazyArray) -> bytes:
    header = io.BytesIO()
    fields = {"descr": npy_format.dtype_to_descr(array.dtype), "fortran_order": False, "shape": array.shape}
    npy_format.write_array_header_1_0(header, fields)
    return header.getvalue()


def _writing(path: bytes, offset: int, array: LazyArray) -> tuple[Write, Any, LazyArray]:
    """The arguments of `_write`."""
    name = np.frombuffer(path.ljust(_LONGEST_PATH, b"\0"), np.uint8)
    return Write(Layout(offset, array.shape, array.dtype), (0,) * array.ndim), name, array


def _save_lazy(file: Path, array: LazyArray) -> None:
    header = _header(array)
    with suppress(_SavedBefore), shared_file(file, header, len(header) + array.nbytes) as temporary:
        if not array.cell.tracer.call(_write, _writing(os.fsencode(temporary), len(header), array), {}):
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
