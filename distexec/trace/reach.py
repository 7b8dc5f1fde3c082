"""What the user's function can reach by name, read from its code before it runs."""

import dis
import functools
from collections.abc import Callable
from contextlib import suppress
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from distexec.trace.frames import is_users_file

_INSIST_ON_NDARRAY = {
    "axis": {"shuffle"},
    "out": {"random", "standard_normal", "standard_exponential", "standard_gamma", "permuted"},
}
"""By keyword, the methods of NumPy's generators that then take nothing else."""


def unbound(function: Any) -> Any:
    while type(function) in (MethodType, functools.partial):
        function = function.__func__ if type(function) is MethodType else function.func
    return function


def named_by(function: Callable[..., Any]) -> list[Any]:
    """The function, its globals, defaults and free variables, and those of the user's functions among them."""
    owner = getattr(function, "__self__", function)
    found, seen = [unbound(function), type(owner)], set()
    attributes: set[str] = {"__call__"}
    for x in found:
        if id(x) in seen:
            continue
        seen.add(id(x))
        if type(x) is FunctionType and (x is found[0] or is_users_file(x.__code__.co_filename)):
            names = _names(x.__code__)
            attributes |= names.attributes
            found += [*(x.__defaults__ or ()), *map(x.__globals__.get, names.globals)]
            for variable in x.__closure__ or ():
                with suppress(ValueError):  # not yet assigned
                    found.append(variable.cell_contents)
        elif type(x) is type or (type(x) is ModuleType and is_users_file(vars(x).get("__file__") or __file__)):
            found += [vars(x)[name] for name in attributes & vars(x).keys()]
    return found


def needs_real_arrays(x: Any) -> bool:
    """Whether this is, or calls, compiled code that is known to reject whatever is not a true `ndarray`."""
    if type(x) is FunctionType:
        return is_users_file(x.__code__.co_filename) and _names(x.__code__).insists
    return str(type(x).__module__).startswith("numba.") and hasattr(x, "py_func")


class _Names(NamedTuple):
    globals: frozenset[str]
    attributes: frozenset[str]
    insists: bool


@functools.lru_cache(maxsize=1024)
def _names(code: CodeType) -> _Names:
    inner = [_names(constant) for constant in code.co_consts if type(constant) is CodeType]
    loaded, insists, line = set(), False, None
    on_this_line: set[str] = set()
    for instruction in dis.get_instructions(code):
        if instruction.positions is not None and instruction.positions.lineno != line:
            on_this_line, line = set(), instruction.positions.lineno
        if instruction.opname == "LOAD_GLOBAL":
            loaded.add(instruction.argval)
        elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            on_this_line.add(instruction.argval)
        elif instruction.opcode in dis.hasconst and type(keywords := code.co_consts[instruction.arg or 0]) is tuple:
            insists |= any(on_this_line & _INSIST_ON_NDARRAY.get(keyword, set()) for keyword in keywords)
    return _Names(
        frozenset(loaded).union(*(names.globals for names in inner)),
        frozenset(code.co_names).union(*(names.attributes for names in inner)),
        insists or any(names.insists for names in inner),
    )
