"""Numba compiles a function's bytecode, and freezes the arrays that it names. So it must find both as they were."""

from collections.abc import Iterable, Mapping
from types import FunctionType
from typing import Any

from distexec.trace.export import exported
from distexec.trace.origins import Trust, origin_of_callable
from distexec.trace.patching import Patcher, methods_of, wrapped_by
from distexec.trace.reach import variables_of


def reads_bytecode(package: str, keywords: Mapping[str, Any]) -> bool:
    """pandas passes a function on to Numba if that is named as its engine."""
    return package == "numba" or (type(engine := keywords.get("engine")) is str and engine == "numba")


def prepare(patcher: Patcher, roots: Iterable[Any]) -> None:
    """The user's functions among these, and those that they name."""
    queue, seen = list(roots), set()
    for x in queue:
        if id(x) in seen or not callable(x):
            continue
        seen.add(id(x))
        queue += [method for _, method in methods_of(x)] if issubclass(type(x), type) else [wrapped_by(x)]
        if type(x) is not FunctionType or origin_of_callable(x).trust is not Trust.USER:
            continue
        patcher.restore(x)
        for variable in variables_of(x):
            variable.update(exported)
            queue.append(variable.get())
