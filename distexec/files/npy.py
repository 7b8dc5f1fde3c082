"""Reading NumPy's own formats, believing no header until it has been checked against the file."""

import io
import lzma
import math
import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from tokenize import TokenError
from typing import IO, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from distexec.errors import UsageError
from distexec.files.memory import check_fits
from distexec.files.stored import Layout, StoredArray, from_bfloat16, stamp_of

_MAX_HEADER_BYTES = 100_000
_FOREIGN = re.compile(rb"\x93NUMPY.{4,6}\{'descr': '<(V\d+|f1)'", re.DOTALL)
_DAMAGED_ARCHIVE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, UnicodeDecodeError, RuntimeError)


Notify = Callable[[str], None]


class Header(NamedTuple):
    layout: Layout
    is_transposed: bool
    bfloat16: bool


def read_npy(path: Path) -> np.ndarray:
    size = path.stat().st_size
    with path.open("rb") as file:
        header = check_header(file, size, str(path))
        check_fits(path, size)
        return _read_array(file, str(path), header)


def locate_npy(path: Path) -> tuple[StoredArray, bool]:
    """Reads only the header. If the flag is set, the file holds the array transposed."""
    with path.open("rb") as file:
        stamp = stamp_of(file.fileno())
        layout, is_transposed, bfloat16 = check_header(file, stamp[0], str(path))
    return StoredArray(str(path), stamp, layout, bfloat16), is_transposed


def npy_files_in(folder: Path) -> list[Path]:
    # Hidden files include the "._x.npy" that macOS leaves beside each file that it copies.
    return sorted(path for path in folder.iterdir() if path.suffix.lower() == ".npy" and path.name[0] != ".")


def widening_notice(path: object) -> str:
    return f"{path}: read bfloat16 tensors as float32, which holds them exactly"


def read_npz(path: Path, notify: Notify) -> list[tuple[str, np.ndarray]]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if _holds_array(member.filename)]
            check_fits(path, sum(member.file_size for member in members))
            return [(member.filename[: -len(".npy")], _read_member(archive, member, notify)) for member in members]
    except _DAMAGED_ARCHIVE as error:
        cause = str(error) or "it ends early"
        raise UsageError(f"{path} is truncated, damaged or not a .npz file ({cause}); copy or save it again") from None


def _holds_array(member: str) -> bool:
    return member.lower().endswith(".npy") and not member.startswith("__MACOSX/")


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, notify: Notify) -> np.ndarray:
    where = f"{member.filename!r} in {archive.filename}"
    with archive.open(member) as file:
        if (header := check_header(file, member.file_size, where)).bfloat16:
            notify(widening_notice(archive.filename))
        return _read_array(file, where, header)


def check_header(file: IO[bytes], size: int, where: str) -> Header:
    """Raise UsageError unless the header describes a plain array that fills the rest of the `size` bytes."""
    head = io.BytesIO(file.read(_MAX_HEADER_BYTES))  # a header may lie about its own length too
    # Types that NumPy lacks are saved as raw bytes, but with a byte order. Of ml_dtypes', only bfloat16 has two.
    foreign = _FOREIGN.match(head.getvalue())
    if foreign and foreign[1] != b"V2":
        raise UsageError(f"{where} has a dtype that NumPy lacks, such as an 8-bit float; save it as float32")
    try:
        # Version 3 differs from 2 only in the encoding of field names, which leaves the sizes alone.
        first_version = npy_format.read_magic(head) == (1, 0)
        read_header = npy_format.read_array_header_1_0 if first_version else npy_format.read_array_header_2_0
        shape, is_transposed, dtype = read_header(head)
    except (ValueError, TypeError, IndexError, SyntaxError, TokenError, RecursionError):
        raise UsageError(f"{where} is truncated, damaged or not a .npy file; save it again with numpy.save") from None
    if dtype.hasobject:
        raise UsageError(f"{where} holds Python objects, and distexec never unpickles; save it with a numeric dtype")
    dtype = np.dtype("<u2") if foreign else dtype
    claimed, held = math.prod(shape) * dtype.itemsize, size - head.tell()
    if claimed != held:
        fault = "is truncated" if claimed > held else "is damaged or holds several arrays"
        raise UsageError(
            f"{where} {fault}: its header claims {claimed:,} bytes of data and {held:,} follow; copy or save it again"
        )
    return Header(Layout(head.tell(), shape[::-1] if is_transposed else shape, dtype), is_transposed, bool(foreign))


def _read_array(file: IO[bytes], where: str, header: Header) -> np.ndarray:
    file.seek(0)
    try:
        array = npy_format.read_array(file, allow_pickle=False)
        return from_bfloat16(array.view("<u2")) if header.bfloat16 else array
    except (ValueError, TypeError, OverflowError) as error:
        raise UsageError(f"{where} is damaged ({error}); copy or save it again") from None
