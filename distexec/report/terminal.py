"""Whether a person is watching standard error.

A launcher hands its ranks pipes, or terminals of its own making, wherever its own output goes. So a rank's streams
tell nothing, and the launcher's are looked at in their place.
"""

import os
import stat
import sys
from pathlib import Path

from distexec.runtime.launcher import was_launched

_LAUNCHERS = ("mpirun", "mpiexec", "prterun", "orterun", "srun")


def terminal_width() -> int | None:
    """The columns of the terminal that standard error ends on. `None` for a log, and in any doubt."""
    if os.environ.get("TERM", "dumb") == "dumb":
        return None
    try:
        if not was_launched():
            return os.get_terminal_size(sys.stderr.fileno()).columns or 80
        stream = f"/proc/{_launcher()}/fd/2"
        if stat.S_ISREG(os.fstat(sys.stderr.fileno()).st_mode) or not stat.S_ISCHR(os.stat(stream).st_mode):
            return None
        descriptor = os.open(stream, os.O_WRONLY | os.O_NOCTTY | os.O_NONBLOCK)
        try:
            return os.get_terminal_size(descriptor).columns or 80
        finally:
            os.close(descriptor)
    except (OSError, ValueError, AttributeError):  # no terminal, no /proc, a launcher on another host, or no stream
        return None


def _launcher() -> int:
    """The nearest ancestor of that name. Past the first process there is no file to read, which raises."""
    process = os.getppid()
    while True:
        name, _, fields = Path(f"/proc/{process}/stat").read_text(errors="replace").partition("(")[2].rpartition(")")
        if name.startswith(_LAUNCHERS):
            return process
        process = int(fields.split()[1])
