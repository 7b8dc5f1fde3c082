"""The folder in which calibrations, compiled kernels and plans are kept."""

import os
import stat
from contextlib import suppress
from pathlib import Path

from distexec.files.temporary import temporary_folder

_SMALLEST_FILE = 4096
"""What a file takes on a typical disk, however little it holds."""


def cache_folder(name: str) -> Path:
    """A folder that only this user can write. If the configured one is not, a temporary one stands in."""
    if cache_problem(name) is None:
        return cache_root() / name
    with suppress(OSError):
        return temporary_folder()
    return Path(os.devnull)  # nothing can be read from under it, or written there


def cache_root() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.path.expanduser(os.environ.get("DISTEXEC_CACHE") or Path(home, "distexec")))


def cache_problem(name: str) -> str | None:
    """Makes the configured folder, and says why it cannot be used."""
    root = cache_root()
    folder = root / name
    try:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        if root.stat().st_mode & (stat.S_IWOTH | stat.S_ISVTX) == stat.S_IWOTH:
            return f"other users can write to {root}"
        folder.mkdir(mode=0o700, exist_ok=True)
        if not is_private(folder.lstat()):
            return f"other users can write to {folder}"
    except OSError as error:
        return f"cannot make {folder} ({error.strerror})"
    return None if os.access(folder, os.W_OK) else f"{folder} is read-only"


def is_private(status: os.stat_result) -> bool:
    """Whether no other user can change it. A symbolic link never is."""
    others_write = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return status.st_uid in (0, os.geteuid()) and not others_write and not stat.S_ISLNK(status.st_mode)


def mark_used(path: Path) -> None:
    """Puts an entry last in the order of removal. Many file systems keep no times of access."""
    with suppress(OSError):
        os.utime(path, follow_symlinks=False)


def keep_within(folder: Path, nbytes: int) -> None:
    """If the folder's files exceed `nbytes`, removes those least recently written or marked. Never raises.

    Jobs need no lock: one that has opened an entry can read it still, and one that has not makes it again.
    """
    entries = []
    with suppress(OSError), os.scandir(folder) as found:
        for entry in found:
            with suppress(OSError):  # another job has removed it
                status = entry.stat(follow_symlinks=False)
                if not stat.S_ISDIR(status.st_mode):
                    entries.append((status.st_mtime_ns, max(status.st_size, _SMALLEST_FILE), entry.path))
    excess = sum(size for _, size, _ in entries) - nbytes
    for _, size, path in sorted(entries):
        if excess <= 0:
            break
        with suppress(OSError):
            os.unlink(path)
        excess -= size
