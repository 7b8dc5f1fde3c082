"""An exception reaches another rank as itself."""

import pickle
import subprocess
import threading

import cloudpickle
import pytest

from distexec.runtime.executor import Outcome
from distexec.runtime.portable import portable


class TwoArguments(ValueError):
    def __init__(self, step, size):
        super().__init__(f"{size} at step {step}")
        self.step = step


class Prefixed(OSError):
    def __init__(self, name):
        super().__init__(f"cannot use {name}")


class Locked(Exception):
    def __init__(self):
        super().__init__("locked")
        self.lock = threading.Lock()


@pytest.mark.parametrize(
    "error",
    [
        KeyError(3),
        FileNotFoundError(2, "absent", "x.npy"),
        UnicodeDecodeError("utf-8", b"\xff", 0, 1, "invalid"),
        ExceptionGroup("several", [KeyError(1), TwoArguments(7, 1e9)]),
        subprocess.CalledProcessError(returncode=1, cmd="solver"),
        TwoArguments(7, 1e9),
        Prefixed("this"),
        Locked(),
        ValueError(threading.Lock()),
    ],
    ids=lambda error: type(error).__name__,
)
def test_type_message_attributes_and_the_users_line_arrive(error):
    with pytest.raises(type(error)):
        raise error
    arrived = pickle.loads(cloudpickle.dumps(Outcome(error=portable(error)))).error
    assert (type(arrived), str(arrived), arrived.__traceback__) == (type(error), str(error), None)
    (note,) = vars(arrived).pop("__notes__")
    assert __file__ in note and "raise error" in note
    assert vars(arrived) == {name: value for name, value in vars(error).items() if name != "lock"}
