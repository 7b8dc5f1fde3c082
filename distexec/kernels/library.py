"""Keeping a compiled kernel in the cache, and loading it."""

import ctypes
import hashlib
import os
import stat
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from distexec.files.atomic import atomic_write
from distexec.files.cache import is_private
from distexec.files.temporary import temporary_folder

Function = Callable[..., int]

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def as_pointers(objects: Sequence[Any]) -> Any:
    return (ctypes.py_object * len(objects))(*objects)


def store(path: Path, code: bytes) -> None:
    if path.is_symlink() or not path.is_file():
        path.unlink(missing_ok=True)  # it would be written through
    with atomic_write(path) as file:
        os.fchmod(file.fileno(), 0o600)
        file.write(code + _checksum(path, code))  # the loader ignores what follows the library


def fetch(path: Path) -> bytes:
    """Raises OSError unless it is whole, and no other user can have written it."""
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK)) as file:
        status = os.fstat(file.fileno())
        if not (stat.S_ISREG(status.st_mode) and is_private(status)):
            raise OSError(f"other users can write to {path}")
        stored = file.read()
    code, checksum = stored[:-_CHECKSUM_BYTES], stored[-_CHECKSUM_BYTES:]
    if _checksum(path, code) != checksum:
        raise OSError(f"{path} is damaged")  # loading a truncated library would end the process
    return code


def load(path: Path, code: bytes) -> ctypes.CDLL:
    """From a copy: changing a loaded file ends the process, and on NFS so does another host's replacing it."""
    try:
        with tempfile.NamedTemporaryFile(dir=temporary_folder(), suffix=path.name) as copy:
            copy.write(code)
            copy.flush()
            return ctypes.CDLL(copy.name)
    except OSError:  # temporary folders are often mounted without leave to execute
        path = path.resolve()
        if all(map(_keeps_others_out, path.parents)) and fetch(path) == code:
            return ctypes.CDLL(str(path))
        raise


def _keeps_others_out(folder: Path) -> bool:
    status = folder.stat()
    return is_private(status) or (status.st_uid == 0 and bool(status.st_mode & stat.S_ISVTX))


def _checksum(path: Path, code: bytes) -> bytes:
    """Of the name too, so that one kernel's file never passes for another's."""
    return hashlib.sha256(path.name.encode() + code).digest()
