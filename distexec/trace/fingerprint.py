"""Names for operations and segments that are the same in every process, so that they can be stored."""

import dataclasses
import enum
import functools
import hashlib
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from distexec.trace.frames import is_users_file
from distexec.trace.patching import original
from distexec.trace.structure import Structure
from distexec.trace.values import target_of

_LITERALS = (bool, int, float, complex, str, bytes, slice, type(None), type(...))


def fingerprint(structure: Structure) -> str:
    """Equal for segments that could share a plan. Like the key, it omits scalars' values and slices' starts."""
    segment = structure.segment
    parts: list[Any] = []
    for step in segment.steps:
        for value, view in step.inputs:
            parts += (structure.label(value), view[:3])
        parts.append(step.op if (target := target_of(step.op)) is None else (step.types, target[:3]))
        if step.pin is not None:
            parts.append(("on", step.pin))
    parts += [(structure.label(value), value in segment.gathered) for value in segment.outputs]
    return _digest(describe(parts + [value.type for value in structure.inputs]))


def describe(x: Any) -> str:
    """Anything that an operation is made of. Users' functions go by name and code, and libraries' by name."""
    if type(x) in _LITERALS:
        return repr(x)
    if isinstance(x, (tuple, list)):
        return f"({','.join(map(describe, x))})"
    if isinstance(x, (set, frozenset)):
        return f"{{{','.join(sorted(map(describe, x)))}}}"
    if isinstance(x, dict):
        return describe(set(map(describe, x.items())))
    if isinstance(x, np.dtype):
        return str(x)
    if isinstance(x, (np.generic, np.ndarray)):
        return f"{x.dtype}({x.tolist()})"
    if isinstance(x, enum.Enum):
        return x.name
    if dataclasses.is_dataclass(x) and not isinstance(x, type):
        return type(x).__name__ + describe([getattr(x, field.name) for field in dataclasses.fields(x) if field.compare])
    if isinstance(x, CodeType):  # without its file and lines, which change when a model is moved or commented
        x = original(x)
        return _digest(describe((x.co_code, x.co_consts, x.co_names, x.co_exceptiontable)))
    if isinstance(x, functools.partial):
        return describe((x.func, x.args, x.keywords))
    if isinstance(x, FunctionType) and is_users_file(x.__code__.co_filename):
        return f"{x.__qualname__}#{describe(x.__code__)}"
    return _public_name(x)


def _public_name(x: Any) -> str:
    """Without the private modules, which libraries rearrange."""
    if isinstance(x, np.ufunc):
        return x.__name__
    named = x if hasattr(x, "__qualname__") else type(x)
    modules = [part for part in (getattr(named, "__module__", None) or "").split(".") if part[:1] not in ("", "_")]
    return ".".join([*modules, named.__qualname__])


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
