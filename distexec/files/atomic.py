"""Writing a file so that a failed or killed write leaves the earlier one whole."""

import io
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import BinaryIO

from distexec.errors import UsageError
from distexec.files.temporary import removed_if_killed


def atomic_write(path: str | os.PathLike[str]) -> AbstractContextManager[BinaryIO]:
    """A binary file that takes the place of `path` when the block ends without an exception.

    Symbolic links are followed, and an earlier file's permissions are kept. Devices, pipes and
    this process's own standard output cannot be replaced, so they are written directly.
    """
    if (descriptor := _standard_stream(path)) is not None:
        (sys.stdout if descriptor == 1 else sys.stderr).flush()
        # Opening it by name would truncate a redirected log.
        return io.BufferedWriter(_Stream(descriptor, "wb", closefd=False))
    if _is_special(path):
        return io.BufferedWriter(_Stream(path, "wb"))
    return _replacing(Path(os.path.realpath(path)))


def is_replaceable(path: str | os.PathLike[str]) -> bool:
    """Whether it is, or will be, an ordinary file."""
    return _standard_stream(path) is None and not _is_special(path)


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raise UsageError if `atomic_write(path)` is bound to fail. Changes nothing."""
    if _standard_stream(path) is not None:
        return
    target = Path(os.path.realpath(path))
    refusal = f"cannot write {os.fspath(path)}"
    if os.path.isdir(target) or os.fspath(path).endswith(os.sep):
        raise UsageError(f"{refusal}: it is a folder; name a file in it")
    if os.path.exists(path) and not os.access(path, os.W_OK):
        raise UsageError(f"{refusal}: it is read-only; change its permissions or choose another path")
    if _is_special(path):
        return
    try:
        with suppress(FileNotFoundError):
            target.stat()  # fails on an overlong name or a loop of links
        # Only trying tells the truth about access lists, read-only mounts and NFS.
        probe = temporary_beside(target)
        probe.touch(exist_ok=False)
        probe.unlink()
    except FileNotFoundError:
        raise UsageError(f"{refusal}: there is no folder {target.parent}; create it first") from None
    except OSError as error:
        raise UsageError(f"{refusal}: {error.strerror}; choose another path") from None


class _Stream(io.FileIO):
    """A file that admits it has no position. /dev/null and appended logs pretend to, which derails zipfile."""

    def seekable(self) -> bool:
        return False

    def tell(self) -> int:
        raise io.UnsupportedOperation("a stream has no position")


@contextmanager
def _replacing(target: Path) -> Iterator[BinaryIO]:
    temporary = temporary_beside(target)
    nameless = _open_nameless(target.parent)
    with nullcontext() if nameless else removed_if_killed(temporary):
        try:
            with nameless or open(temporary, "xb") as file:
                with suppress(OSError):  # no earlier file, or a file system without permissions
                    os.fchmod(file.fileno(), stat.S_IMODE(target.stat().st_mode))
                yield file
                file.flush()
                os.fsync(file.fileno())
                if nameless:
                    # The path is absolute: src_dir_fd only makes Python call linkat, which follows the /proc link.
                    os.link(f"/proc/self/fd/{file.fileno()}", temporary, src_dir_fd=file.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)


def _open_nameless(folder: Path) -> BinaryIO | None:
    """A file that vanishes even on SIGKILL unless it is given a name, where the system has such files."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with suppress(OSError):  # NFS and Lustre, among others, have none
            return open(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    return None


def temporary_beside(target: Path) -> Path:
    """An unused name in the same folder, from which a file can be renamed to `target` in one step."""
    return target.parent / f".distexec-{os.urandom(8).hex()}.tmp"


def _is_special(path: str | os.PathLike[str]) -> bool:
    return os.path.exists(path) and not os.path.isfile(path)


def _standard_stream(path: str | os.PathLike[str]) -> int | None:
    """The descriptor of standard output or error, if that is where `path` leads."""
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.path.samestat(os.stat(path), os.fstat(descriptor)):
                return descriptor
    return None
