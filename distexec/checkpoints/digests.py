"""Digests of contents, the same in every process, to tell whether a resumed run computes on what the first did."""

import copyreg
import functools
import hashlib
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from distexec.files.dataset import Source
from distexec.files.stored import StoredArray
from distexec.functions.task import run_tile, unpickled
from distexec.graph import Array
from distexec.ops.call import Call
from distexec.ops.files import Read, Write
from distexec.trace.fingerprint import describe, fingerprint
from distexec.trace.frames import is_users_file
from distexec.trace.lazy import LazyArray
from distexec.trace.structure import Structure
from distexec.trace.values import Value

_ATOMS = (bool, float, complex, str, type(None), CodeType, np.ufunc)
_MOST_REMEMBERED = 256
_CHUNK_BYTES = 1 << 20


class SegmentDigests:
    """A result goes by where it came from, so only what Python itself brings in is read."""

    def __init__(self, slabs_of: Callable[[Value], Iterable[Array]]) -> None:
        self._slabs_of = slabs_of
        self.origins: WeakKeyDictionary[Value, bytes] = WeakKeyDictionary()
        self._structures: dict[Hashable, str] = {}
        self._tasks: dict[bytes, bytes] = {}

    def of_operations(self, structure: Structure) -> bytes:
        if (found := self._structures.get(structure.key)) is None:
            _make_room(self._structures)
            found = self._structures[structure.key] = fingerprint(structure)
        return hashlib.sha256(found.encode() + np.array(structure.starts, "<i8").tobytes()).digest()[:8]

    def of_data(self, structure: Structure) -> bytes:
        steps = structure.segment.steps
        tasks = {step.inputs[0][0] for step in steps if type(step.op) is Call and step.op.function is run_tile}
        temporary_paths = {step.inputs[0][0] for step in steps if isinstance(step.op, Write)}
        hasher = hashlib.sha256()
        for value in structure.inputs:
            if (origin := self.origins.get(value)) is None:
                origin = b"" if value in temporary_paths else self._of_value(value, value in tasks)
                if value.holders and not value.borrowed:
                    self.origins[value] = origin
            hasher.update(origin + b";")
        return hasher.digest()[:8]

    def _of_value(self, value: Value, is_task: bool) -> bytes:
        if isinstance(value.reader, Read):
            return _file_digest(value.reader.array)
        if value.host is None:  # an earlier call left it on the ranks
            return _array_digest(self._slabs_of(value))
        return self._of_task(value.host) if is_task else _array_digest([value.host])

    def _of_task(self, pickled: Array) -> bytes:
        """This process has just made the pickle. Another's would differ, in paths and in the names of classes."""
        key = _array_digest([pickled])
        if key not in self._tasks:
            _make_room(self._tasks)
            self._tasks[key] = digest(unpickled(pickled))
        return self._tasks[key]


def _make_room(cache: dict[Any, Any]) -> None:
    if len(cache) >= _MOST_REMEMBERED:
        del cache[next(iter(cache))]


def digest(root: Any) -> bytes:
    """Of any object, with all that a pickle of it would hold: for the user's function, its code and what it names."""
    hasher, stack = hashlib.sha256(), [root]
    seen: dict[int, tuple[int, Any]] = {}
    while stack:
        x = stack.pop()
        if type(x) in _ATOMS:
            label: bytes | str = describe(x)
        elif id(x) in seen:
            label = f"again {seen[id(x)][0]}"
        else:
            label, parts = _take_apart(x)
            if parts and type(x) is not tuple:  # a cycle passes through something else; equal tuples may be shared
                seen[id(x)] = len(seen), x
            stack += [len(parts), *parts] if parts else []
        hasher.update(hashlib.sha256(label if isinstance(label, bytes) else label.encode()).digest())
    return hasher.digest()


def _take_apart(x: Any) -> tuple[bytes | str, list[Any]]:
    kind = type(x)
    if kind is int or kind is bytes:
        return hex(x) if kind is int else x, []
    if kind is LazyArray:  # the values of any but a file are checked when a segment reads them
        reader = x.cell.root.value and x.cell.root.value.reader
        contents = _file_digest(reader.array) if isinstance(reader, Read) else b""
        return describe((x.selection, x.dtype)).encode() + contents, []
    if kind in (np.ndarray, np.memmap) or issubclass(kind, np.generic):
        if x.dtype.names:  # the bytes between fields are arbitrary
            return str(x.dtype), [x[name] for name in x.dtype.names]
        if x.dtype.hasobject:
            return str(x.dtype), [x.tolist()]
        return describe((x.shape, x.dtype)).encode() + _array_digest([np.asarray(x)]), []
    if kind in (tuple, list, dict):
        return kind.__name__, list(x.items() if kind is dict else x)
    if kind in (set, frozenset):
        return b"set" + b"".join(sorted(map(digest, x))), []
    if isinstance(x, ModuleType):
        return ("module", _members(x)) if _is_users(vars(x).get("__file__")) else (x.__name__, [])
    if kind is FunctionType:
        return (x.__qualname__, list(_named_in(x))) if _is_users(x.__code__.co_filename) else (describe(x), [])
    if isinstance(x, type):
        module = sys.modules.get(x.__module__)
        is_users = module is None or _is_users(getattr(module, "__file__", None))
        return x.__qualname__, [*x.__bases__, *_members(x)] if is_users else []
    return kind.__qualname__, _reduced(x)


def _array_digest(slabs: Iterable[Array]) -> bytes:
    hasher = hashlib.sha256()
    for slab in slabs:
        if slab.dtype.char in "gG":  # a long double has arbitrary padding
            hasher.update("".join(map(repr, slab.flat)).encode())
        else:
            hasher.update(np.ascontiguousarray(slab).reshape(-1).view(np.uint8).data)
    return hasher.digest()


@functools.lru_cache(maxsize=4096)
def _file_digest(array: Source) -> bytes:
    """Not its path and time, since jobs copy their inputs to scratch space."""
    if not isinstance(array, StoredArray):
        return _array_digest(array.slabs())
    hasher = hashlib.sha256(describe((array.layout.dtype.str, array.bfloat16)).encode())
    with open(array.path, "rb") as file:
        file.seek(array.layout.offset)
        for left in range(array.nbytes, 0, -_CHUNK_BYTES):
            hasher.update(file.read(min(left, _CHUNK_BYTES)))
    return hasher.digest()


def _members(x: Any) -> list[Any]:
    """Less Python's own bookkeeping."""
    items = vars(x).items()
    return sorted((n, v) for n, v in items if type(v) is FunctionType or not n.startswith(("__", "_abc_")))


def _is_users(path: str | None) -> bool:
    return path is not None and is_users_file(path)


def _named_in(function: FunctionType) -> Iterator[Any]:
    yield from (function.__code__, function.__defaults__, function.__kwdefaults__, vars(function))
    for variable in function.__closure__ or ():
        with suppress(ValueError):  # not yet assigned
            yield variable.cell_contents
    codes = [function.__code__]
    for code in codes:
        codes += [constant for constant in code.co_consts if type(constant) is CodeType]
        yield from (function.__globals__[name] for name in code.co_names if name in function.__globals__)


def _reduced(x: Any) -> list[Any]:
    """What cannot be pickled goes by its type, and by the function that it wraps, if any."""
    with suppress(Exception):
        reducer = copyreg.dispatch_table.get(type(x))
        recipe: Iterable[Any] = reducer(x) if reducer else x.__reduce_ex__(4)
        if not isinstance(recipe, str):
            return [list(part) if place in (3, 4) and part else part for place, part in enumerate(recipe)]
    return [getattr(x, name, None) for name in ("__qualname__", "__wrapped__", "fget")]
