"""How far the user's loops have still to go, read from their source and variables. None of their code is called."""

import ast
import functools
import inspect
import linecache
import numbers
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import CodeType, FrameType, SimpleNamespace
from typing import Any

import numpy as np

from distexec.graph import Line
from distexec.trace.frames import is_users_file
from distexec.trace.lazy import LazyArray

_MOST_ITEMS = 10_000
_FUNCTIONS = {
    **{function.__name__: function for function in (range, len, int, round, min, max, abs)},
    **{"enumerate": lambda items: range(len(items)), "tqdm": lambda items, **_: items, "trange": range},
}
"""A loop over `enumerate` is followed by its counter."""


def distances_left(frame: FrameType | None, outermost: FrameType | None) -> dict[Line, float]:
    """By each loop's first line, the outermost first: the rounds of a `for`, or `end - t` of a `while t < end`."""
    found: list[tuple[Line, float]] = []
    while frame is not None and frame is not outermost:
        path = frame.f_code.co_filename
        if is_users_file(path) and (gauges := _gauges_at(path, frame.f_lineno)):
            variables = frame.f_locals
            for line, gauge in reversed(gauges):
                with suppress(Exception):  # it depends on something that cannot be read
                    names = {
                        name: _inert(scope[name])
                        for scope in (frame.f_globals, variables)
                        for name in gauge.co_names
                        if name in scope
                    }
                    found.append(
                        ((path, line), float(eval(gauge, {"__builtins__": {}, "_left": _left}, names | _FUNCTIONS)))
                    )
            if frame.f_code.co_flags & inspect.CO_OPTIMIZED and type(variables) is dict:
                variables.clear()  # before Python 3.13 it is a copy, and would keep the arrays alive
        frame = frame.f_back
    return dict(reversed(found))


def _left(items: Any, present: Any) -> int:
    return len(items) - items.index(present)  # type: ignore[no-any-return]


@functools.lru_cache(maxsize=1024)
def _gauges_at(path: str, line: int) -> list[tuple[int, CodeType]]:
    """For each loop around the line that has one, an expression for the distance left."""
    gauges = []
    for loop in _loops_around(_parsed(path), line):
        match loop:
            case ast.For(target=ast.Name(name) | ast.Tuple([ast.Name(name), *_]), iter=items):
                text = f"_left(({ast.unparse(items)}), {name})"
            case ast.While(test=ast.Compare(present, [ast.Lt() | ast.LtE()], [end])):
                text = f"({ast.unparse(end)}) - ({ast.unparse(present)})"
            case _:
                continue
        with suppress(SyntaxError):
            gauges.append((loop.lineno, compile(text, path, "eval")))
    return gauges


@functools.lru_cache(maxsize=64)
def _parsed(path: str) -> ast.AST:
    try:
        return ast.parse("".join(linecache.getlines(path)))
    except SyntaxError:
        return ast.Pass()


def _loops_around(tree: ast.AST, line: int) -> Iterator[ast.For | ast.While]:
    """Those of the innermost function."""
    around = [x for x in ast.walk(tree) if isinstance(x, ast.stmt) and x.lineno <= line <= (x.end_lineno or 0)]
    start = max((x.lineno for x in around if isinstance(x, (ast.FunctionDef, ast.AsyncFunctionDef))), default=0)
    return (x for x in around if isinstance(x, (ast.For, ast.While)) and x.lineno > start)


def _inert(x: Any, depth: int = 2) -> Any:
    """A stand-in with its number, its length or its members, and no behaviour."""
    kind = type(x)
    if kind is LazyArray and x.is_scalar:
        value = x.cell.root.value
        return None if value is None or value.host is None or value.type.shape else value.host[()]
    if kind is LazyArray or kind is np.ndarray:
        return np.broadcast_to(np.nan, x.shape)
    if kind in (str, range) or issubclass(kind, numbers.Real):
        return x
    if depth and kind in (list, tuple) and len(x) <= _MOST_ITEMS:
        return [_inert(item, depth - 1) for item in x]
    members = x if kind is dict else inspect.getattr_static(x, "__dict__", None) and vars(x)
    if not depth or not isinstance(members, Mapping) or len(members) > _MOST_ITEMS:
        return None
    inert = {name: _inert(member, depth - 1) for name, member in members.items()}
    return inert if kind is dict else SimpleNamespace(**inert)
