"""An error that the model may catch, in a form that can be logged and raised again without a pickle."""

import ast
import io
import json
import sys
from contextlib import suppress
from typing import Any

import numpy as np

from distexec.checkpoints.digests import digest


def encode(position: int, error: BaseException) -> bytes | None:
    """The error of the step at this position in its segment. `None` if it would not come back the same."""
    with suppress(Exception):
        kind = type(error)
        record = {
            "step": position,
            "class": [kind.__module__, kind.__qualname__],
            "args": [_encode(argument) for argument in error.__reduce__()[1]],
            "attributes": {name: _encode(value) for name, value in vars(error).items()},
        }
        encoded = json.dumps(record).encode()
        _, again = decode(encoded)
        if type(again) is kind and digest(_contents(again)) == digest(_contents(error)):
            return encoded
    return None


def decode(encoded: bytes) -> tuple[int, Exception]:
    """Imports nothing and calls no `__init__`: the class must be an exception that is loaded already."""
    record = json.loads(encoded)
    module, qualified_name = record["class"]
    kind: Any = sys.modules[module]
    for name in qualified_name.split("."):
        kind = vars(kind)[name]
    if not issubclass(kind, Exception):
        raise TypeError(f"{qualified_name} is not an exception")
    error = kind.__new__(kind, *map(_decode, record["args"]))
    vars(error).update({name: _decode(value) for name, value in record["attributes"].items()})
    return record["step"], error


def _contents(error: BaseException) -> Any:
    return str(error), error.args, vars(error)


def _encode(x: Any) -> list[str]:
    if not isinstance(x, (np.ndarray, np.generic)):
        return ["float" if type(x) is float else "literal", repr(x)]
    file = io.BytesIO()
    np.save(file, x, allow_pickle=False)
    return ["array" if isinstance(x, np.ndarray) else "scalar", file.getvalue().hex()]


def _decode(encoded: list[str]) -> Any:
    kind, text = encoded
    if kind in ("float", "literal"):
        return float(text) if kind == "float" else ast.literal_eval(text)
    array = np.load(io.BytesIO(bytes.fromhex(text)), allow_pickle=False)
    return array if kind == "array" else array[()]
