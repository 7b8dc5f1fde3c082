"""Questions about the Python stack: whose code is this, which line, and is it inside a `try`?"""

import dis
import itertools
import os
import site
import sys
import sysconfig
from abc import ABCMeta
from functools import lru_cache
from types import CodeType, FrameType

import numpy as np

Site = tuple[CodeType, int]
"""A place in the user's program: its code, and the offset of the instruction."""
Place = tuple[CodeType, tuple[int | None, ...]]
"""The same by lines and columns. An offset moves when Python specialises the instruction."""


def _folders(*paths: str) -> tuple[str, ...]:
    return tuple(os.path.join(path, "") for path in paths)


_OURS = _folders(os.path.dirname(os.path.dirname(__file__)), os.path.dirname(np.__file__))
_INSTALLED = _OURS + _folders(sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
_PACKAGE_FOLDERS = frozenset({"site-packages", "dist-packages"})


def is_users_file(path: str) -> bool:
    """On a cluster, each library may be installed under a prefix of its own."""
    return not path.startswith(_INSTALLED) and _PACKAGE_FOLDERS.isdisjoint(path.split(os.sep))


@lru_cache(maxsize=1024)
def is_our_file(path: str) -> bool:
    """Whether it belongs to distexec or NumPy."""
    return path.startswith(_OURS)


def calling_frame(outermost: FrameType | None) -> FrameType:
    """The innermost frame outside distexec and NumPy, if there is one below `outermost`."""
    frame = sys._getframe(3)  # the two before it are ours, and each that is looked at has to be built
    while is_our_file(frame.f_code.co_filename) and frame is not outermost and frame.f_back is not None:
        frame = frame.f_back
    return frame


@lru_cache(maxsize=4096)
def line_of(code: CodeType, offset: int) -> int:
    return next((line for start, stop, line in code.co_lines() if start <= offset < stop and line), code.co_firstlineno)


@lru_cache(maxsize=4096)
def place_of(code: CodeType, offset: int) -> Place:
    return code, next(itertools.islice(code.co_positions(), offset // 2, None))


def is_guarded(frame: FrameType | None, outermost: FrameType | None, harmless: int = 0) -> bool:
    """Whether a `try` or a `with` below `outermost` would see an exception raised now, but for some `harmless` ones."""
    while frame is not None and frame is not outermost and harmless >= 0:
        if not is_our_file(frame.f_code.co_filename):
            harmless -= _handlers(frame.f_code, frame.f_lasti)
        frame = frame.f_back
    return harmless < 0


@lru_cache(maxsize=4096)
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
