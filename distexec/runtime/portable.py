"""Taking an exception to another rank with its type and message, whatever its constructor wants and it holds."""

import pickle
import traceback
from contextlib import suppress
from typing import Any

import cloudpickle

from distexec.trace.frames import is_our_file


class PortableError:
    """Unpickles as the error itself."""

    def __init__(self, error: Exception) -> None:
        self.error = error

    def __reduce__(self) -> tuple[Any, ...]:
        error = self.error
        with suppress(Exception):  # pickle calls the constructor with `args`, which many do not expect
            if str(pickle.loads(data := cloudpickle.dumps(error))) == str(error):
                return pickle.loads, (data,)
        kind = next(filter(_travels, type(error).__mro__))
        if isinstance(error, ExceptionGroup):
            args: tuple[Any, ...] = error.message, list(map(PortableError, error.exceptions))
        else:
            args = tuple(x if _travels(x) else repr(x) for x in error.args)
        return _rebuilt, (kind, args, {name: x for name, x in vars(error).items() if _travels(x)})


def portable(error: Exception) -> Exception:
    """A copy with the frames of the user's task as a note, since a traceback cannot travel and keeps arrays alive."""
    copy: Exception = _copied(PortableError(error))
    if frames := [frame for frame in traceback.extract_tb(error.__traceback__) if not is_our_file(frame.filename)]:
        copy.add_note("".join(traceback.format_list(frames)).rstrip())
    return copy


def _rebuilt(kind: type[Exception], args: tuple[Any, ...], attributes: dict[str, Any]) -> Exception:
    built_in = next(base for base in kind.__mro__ if base.__module__ == "builtins")
    error: Exception = built_in.__new__(kind, *args)
    error.args = args
    vars(error).update(attributes)
    return error


def _copied(value: object) -> Any:
    return pickle.loads(cloudpickle.dumps(value))


def _travels(value: object) -> bool:
    with suppress(Exception):
        _copied(value)
        return True
    return False
