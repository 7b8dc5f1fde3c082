"""Questions about the Python stack: whose code is this, which line, and is it inside a `try`?"""

import dis
import inspect
import itertools
import os
import site
import sys
import sysconfig
from abc import ABCMeta
from collections.abc import Callable
from functools import lru_cache
from types import CodeType, FrameType
from typing import TypeVar

import numpy as np

from distexec.graph import Line

T = TypeVar("T")
_MOST_SITES = 16384

Site = tuple[CodeType, int]
"""A place in the user's program: its code, and the offset of the instruction."""
Place = tuple[str, int, tuple[int | None, ...]]
"""The same by file, function's line, and lines and columns. An offset moves when Python specialises the instruction."""


def _folders(*paths: str) -> tuple[str, ...]:
    return tuple(os.path.join(path, "") for path in paths)


_OURS = _folders(os.path.dirname(os.path.dirname(__file__)), os.path.dirname(np.__file__))
_INSTALLED = _OURS + _folders(sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
_INSTALLED += ("<frozen",)
_PACKAGE_FOLDERS = frozenset({"site-packages", "dist-packages"})


def is_users_file(path: str) -> bool:
    """On a cluster, each library may be installed under a prefix of its own."""
    return not path.startswith(_INSTALLED) and _PACKAGE_FOLDERS.isdisjoint(path.split(os.sep))


@lru_cache(maxsize=1024)
def is_our_file(path: str) -> bool:
    """Whether it belongs to distexec or NumPy."""
    return path.startswith(_OURS)


XARRAY = "xarray"
guests: list[str] = []
"""The packages that have been handed lazy arrays, as arrays of the standard, for a call in progress."""


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def takes_lazy_arrays(frame: FrameType) -> bool:
    """Whether it is of a library that computes on arrays of any kind, so that its operations are its caller's."""
    return (package := package_of(frame)) in (XARRAY, "reprlib") or package in guests  # that wraps xarray's `repr`


def calling_frame(outermost: FrameType | None) -> FrameType:
    """The innermost frame outside distexec, NumPy and what takes lazy arrays, if there is one below `outermost`."""
    frame = sys._getframe(3)  # the two before it are ours, and each that is looked at has to be built
    while (
        frame is not outermost and frame.f_back and (is_our_file(frame.f_code.co_filename) or takes_lazy_arrays(frame))
    ):
        frame = frame.f_back
    return frame


def _by_site(function: Callable[[CodeType, int], T]) -> Callable[[CodeType, int], T]:
    """A cache that goes by the code's identity, since hashing it takes as long as it is."""
    known: dict[tuple[int, int], tuple[T, CodeType]] = {}

    def cached(code: CodeType, offset: int) -> T:
        if (found := known.get((id(code), offset))) is None:
            if len(known) >= _MOST_SITES:
                known.clear()
            found = known[id(code), offset] = function(code, offset), code
        return found[0]

    return cached


@_by_site
def line_of(code: CodeType, offset: int) -> int:
    return next((line for start, stop, line in code.co_lines() if start <= offset < stop and line), code.co_firstlineno)


@_by_site
def line_at(code: CodeType, offset: int) -> Line:
    return code.co_filename, line_of(code, offset)


@_by_site
def place_of(code: CodeType, offset: int) -> Place:
    return code.co_filename, code.co_firstlineno, next(itertools.islice(code.co_positions(), offset // 2, None))


def is_guarded(frame: FrameType | None, outermost: FrameType | None, harmless: int = 0) -> bool:
    """Whether a `try` or a `with` below `outermost` would see an exception raised now, but for some `harmless` ones."""
    frame = frame and sys._getframe(1)  # the calling frame may have a library's below it
    while frame is not None and frame is not outermost and harmless >= 0:
        if not is_our_file(frame.f_code.co_filename):
            harmless -= _handlers(frame.f_code, frame.f_lasti)
        frame = frame.f_back
    return harmless < 0


@_by_site
def _handlers(code: CodeType, offset: int) -> int:
    # Generators and comprehensions have entries in the table too, but those only tidy up and raise again.
    entries, count = dis.Bytecode(code).exception_entries, 0  # type: ignore[attr-defined]
    for _ in entries:
        target = next((entry.target for entry in entries if entry.start <= offset < entry.end), None)
        if target is None:
            break
        count += code.co_code[target] == dis.opmap["PUSH_EXC_INFO"]
        offset = target
    return count


def site_of(frame: FrameType | None) -> Site | None:
    return None if frame is None else (frame.f_code, frame.f_lasti)


def asks_for_an_abstract_class(frame: FrameType) -> bool:
    return frame.f_code is ABCMeta.__instancecheck__.__code__


def is_delegating(frame: FrameType) -> bool:
    """Whether it is a generator in a `yield from`, through which another's items pass untouched."""
    is_generator = frame.f_code.co_flags & inspect.CO_GENERATOR
    return bool(is_generator) and _instruction_at(frame.f_code, frame.f_lasti)[0] in ("SEND", "YIELD_VALUE")


def names_attribute(frame: FrameType, name: str) -> bool:
    """Whether the frame is reading this attribute itself, and not waiting for compiled code that does."""
    code, offset = frame.f_code, frame.f_lasti
    return name in code.co_names and _instruction_at(code, offset) == ("LOAD_ATTR", name)


@_by_site
def _instruction_at(code: CodeType, offset: int) -> tuple[str, object]:
    """The offset may be that of the instruction's inline cache."""
    return [(x.opname, x.argval) for x in dis.get_instructions(code) if x.offset <= offset][-1]
