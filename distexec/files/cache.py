"""The folder in which calibrations and compiled kernels are kept."""

import atexit
import os
import shutil
import stat
import tempfile
from functools import cache
from pathlib import Path


def cache_folder(name: str) -> Path:
    """A folder that only this user can write. If the configured one is not, a temporary one stands in."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = Path(os.environ.get("DISTEXEC_CACHE") or Path(home, "distexec"), name)
    try:
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        status = folder.lstat()
    except OSError:
        return temporary_folder()
    private = stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid() and not status.st_mode & 0o022
    return folder if private and os.access(folder, os.W_OK) else temporary_folder()


@cache
def temporary_folder() -> Path:
    folder = tempfile.mkdtemp(prefix="distexec-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)
