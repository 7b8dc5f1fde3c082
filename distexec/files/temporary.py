"""Files that go when this process does, however it ends."""

import atexit
import os
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

_CLEAN_UP = 'read -r dismissed || for attempt in 1 2 3; do rm -rf -- "$@" && break; done'
"""Its input ends when this process does. A compiler that is still writing can foil one attempt."""
_making = threading.Lock()


@contextmanager
def removed_if_killed(*paths: str | os.PathLike[str]) -> Iterator[None]:
    """No handler runs on SIGKILL, which is how launchers end ranks, so a shell stands by outside the process group."""
    try:
        cleaner = subprocess.Popen(
            ["/bin/sh", "-c", _CLEAN_UP, "distexec-cleaner", *paths],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
    except OSError:  # no shell, or no more processes
        cleaner = None
    try:
        yield
    finally:
        if cleaner is not None:
            cleaner.communicate(b"\n")


def until_exit() -> ExitStack:
    """A stack that unwinds when this process exits, but not when a forked copy of it does."""
    stack, owner = ExitStack(), os.getpid()
    atexit.register(lambda: stack.close() if os.getpid() == owner else None)
    return stack


def temporary_folder() -> Path:
    """This process's own."""
    with _making:
        if not _make_folder().is_dir():  # some systems clear out old temporary files
            _make_folder.cache_clear()
        return _make_folder()


@cache
def _make_folder() -> Path:
    folder, stack = Path(tempfile.gettempdir(), f"distexec-{os.urandom(8).hex()}"), until_exit()
    stack.enter_context(removed_if_killed(folder))  # first, so that the folder is never unguarded
    folder.mkdir(mode=0o700)
    stack.callback(shutil.rmtree, folder, ignore_errors=True)
    return folder
