"""Writing what a command has made, so that one output that fails does not cost the others."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from distexec.errors import UsageError

_kept_open: list[object] = []
"""A stream that is collected closes its buffer, on which a model may have built one of its own."""


class Outputs:
    """Each failure gets its line at once. The command goes on, and ends with `status`."""

    def __init__(self) -> None:
        self.status = 0

    @contextmanager
    def writing(self, path: str) -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            self._fail(str(error))
        except OSError as error:
            self._fail(_complaint(path, error))
        except Exception as error:  # as when memory runs out, or a result's own methods raise
            self._fail(f"cannot write {path}: {error!r}")

    def _fail(self, line: str) -> None:
        self.status = 2
        print(f"distexec: {line}", file=sys.stderr)


def _complaint(what: str, error: OSError) -> str:
    return f"cannot write {what}: {error.strerror or error}; make room, or choose another path"


class _Forgiving(io.FileIO):
    """Keeps a failure for later, but for a reader's leaving, which is the usual way to stop a command."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            raise
        except OSError as error:
            self.failure = error.with_traceback(None)
            return memoryview(data).nbytes


def _flush(stream: Any) -> None:
    with suppress(AttributeError, ValueError, BrokenPipeError):  # the model has closed or detached it, or nobody reads
        stream.flush()


@contextmanager
def forgiving(name: str) -> Iterator[None]:
    """A full disk under `sys.stdout` or `sys.stderr` stops no work. Lost standard output is reported at the end."""
    stream = getattr(sys, name)
    if stream is not getattr(sys, f"__{name}__") or not isinstance(stream, io.TextIOWrapper):
        yield
        return
    stream.flush()
    raw = _Forgiving(stream.fileno(), "wb", closefd=False)
    buffer = raw if stream.write_through else io.BufferedWriter(raw)
    # By lines, so that what was printed is not lost when a signal ends the process.
    ours = io.TextIOWrapper(buffer, stream.encoding, stream.errors, None, True, stream.write_through)
    raw.name, ours.mode = stream.name, "w"  # type: ignore[misc]
    setattr(sys, name, ours)
    _kept_open.append(ours)
    leaving = None
    try:
        yield
    except SystemExit as error:  # as after --help
        leaving = error
    finally:
        _flush(getattr(sys, name))
        if getattr(sys, name) is ours:
            setattr(sys, name, stream)
    if raw.failure and name == "stdout":
        raise UsageError(_complaint("standard output", raw.failure))
    if leaving:
        raise leaving
