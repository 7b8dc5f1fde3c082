"""Reading NumPy's own formats, believing no header until it has been checked against the file."""

import io
import lzma
import math
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from distexec.errors import UsageError
from distexec.files.memory import check_fits
from distexec.files.stored import Layout, StoredArray, stamp_of

_MAX_HEADER_BYTES = 100_000
_DAMAGED_ARCHIVE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, UnicodeDecodeError, RuntimeError)


def read_npy(path: Path) -> np.ndarray:
    size = path.stat().st_size
    with path.open("rb") as file:
        check_header(file, size, str(path))
        check_fits(path, size)
        return _read_array(file, str(path))


def locate_npy(path: Path) -> tuple[StoredArray, bool]:
    """Reads only the header. If the flag is set, the file holds the array transposed."""
    with path.open("rb") as file:
        stamp = stamp_of(file.fileno())
        layout, is_transposed = check_header(file, stamp[0], str(path))
    return StoredArray(str(path), stamp, layout), is_transposed


def read_npy_folder(folder: Path, read: Callable[[Path], np.ndarray] = read_npy) -> list[tuple[str, np.ndarray]]:
    # Hidden files include the "._x.npy" that macOS leaves beside each file that it copies.
    paths = sorted(path for path in folder.iterdir() if path.suffix.lower() == ".npy" and path.name[0] != ".")
    arrays, nbytes = [], 0
    for path in paths:
        arrays.append((path.stem, array := read(path)))
        if type(array) is np.ndarray:  # a lazy array stays in its file
            nbytes += array.nbytes
        check_fits(folder, nbytes)
    return arrays


def read_npz(path: Path) -> list[tuple[str, np.ndarray]]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if _holds_array(member.filename)]
            check_fits(path, sum(member.file_size for member in members))
            return [(member.filename[: -len(".npy")], _read_member(archive, member)) for member in members]
    except _DAMAGED_ARCHIVE as error:
        cause = str(error) or "it ends early"
        raise UsageError(f"{path} is truncated, damaged or not a .npz file ({cause}); copy or save it again") from None


def _holds_array(member: str) -> bool:
    return member.lower().endswith(".npy") and not member.startswith("__MACOSX/")


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    where = f"{member.filename!r} in {archive.filename}"
    with archive.open(member) as file:
        check_header(file, member.file_size, where)
        return _read_array(file, where)


def check_header(file: IO[bytes], size: int, where: str) -> tuple[Layout, bool]:
    """Raise UsageError unless the header describes a plain array that fills the rest of the `size` bytes."""
    head = io.BytesIO(file.read(_MAX_HEADER_BYTES))  # a header may lie about its own length too
    try:
        # Version 3 differs from 2 only in the encoding of field names, which leaves the sizes alone.
        first_version = npy_format.read_magic(head) == (1, 0)
        read_header = npy_format.read_array_header_1_0 if first_version else npy_format.read_array_header_2_0
        shape, is_transposed, dtype = read_header(head)
    except (ValueError, TypeError, IndexError, SyntaxError, TokenError, RecursionError):
        raise UsageError(f"{where} is truncated, damaged or not a .npy file; save it again with numpy.save") from None
    if dtype.hasobject:
        raise UsageError(f"{where} holds Python objects, and distexec never unpickles; save it with a numeric dtype")
    claimed, held = math.prod(shape) * dtype.itemsize, size - head.tell()
    if claimed != held:
        fault = "is truncated" if claimed > held else "is damaged or holds several arrays"
        raise UsageError(
            f"{where} {fault}: its header claims {claimed:,} bytes of data and {held:,} follow; copy or save it again"
        )
    return Layout(head.tell(), shape[::-1] if is_transposed else shape, dtype), is_transposed


def _read_array(file: IO[bytes], where: str) -> np.ndarray:
    file.seek(0)
    try:
        return npy_format.read_array(file, allow_pickle=False)
    except (ValueError, TypeError, OverflowError) as error:
        raise UsageError(f"{where} is damaged ({error}); copy or save it again") from None
