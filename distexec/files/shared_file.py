"""A file that several processes write, and that replaces an earlier one only when it is complete."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from distexec.errors import UsageError
from distexec.files.atomic import temporary_beside
from distexec.files.temporary import removed_if_killed


@contextmanager
def shared_file(path: Path, header: bytes, nbytes: int) -> Iterator[Path]:
    """Yields the name of a file of this size, with the header in place."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise UsageError(f"cannot write {path}: ranks can write their parts only to an ordinary file")
    temporary = temporary_beside(target)
    with removed_if_killed(temporary):
        try:
            with open(temporary, "xb", buffering=0) as file:
                file.write(header)
                file.truncate(nbytes)
                os.fsync(file.fileno())  # so that other hosts see it
                yield temporary
                os.fsync(file.fileno())
            with suppress(OSError):
                shutil.copymode(target, temporary)
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
