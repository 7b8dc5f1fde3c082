"""The folder in which calibrations and compiled kernels are kept."""

import os
import stat
from contextlib import suppress
from pathlib import Path

from distexec.files.temporary import temporary_folder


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
