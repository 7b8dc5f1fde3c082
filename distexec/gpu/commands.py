"""What a GPU is told to do, and the writing down of copies and kernels."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from distexec.graph import ArrayType, Operand, Shape, Types, View, dense_strides
from distexec.kernels.blocked import ChainMember
from distexec.kernels.cuda_source import cuda_launches
from distexec.kernels.nest import Nest, Term
from distexec.lower.program import Allocate, Free, Window
from distexec.ops.elementwise import Cast, Pointwise

WORKSPACE_BYTES = 256 << 20


class Pointer(NamedTuple):
    storage: int
    offset: int


class Launch(NamedTuple):
    source: str
    grid: tuple[int, int]
    pointers: tuple[Pointer, ...]
    numbers: tuple[np.int64, ...]
    rounds: int


class Blas(NamedTuple):
    """A routine of cuBLAS, less its prefix. Numbers of the dtype are given as arrays."""

    routine: str
    dtype: np.dtype[Any]
    arguments: tuple[Any, ...]


class Invoke(NamedTuple):
    """`function(device, *arrays)`, on dense windows as CuPy's arrays."""

    function: Callable[..., None]
    windows: tuple[Window, ...]


class Shift(NamedTuple):
    """Makes `storage` a name for `base`, moved along each of some strides as far as one of the scalars says."""

    storage: int
    base: int
    steps: tuple[tuple[Window, int], ...]


Command = Allocate | Free | Launch | Blas | Invoke | Shift


def dense(storage: int, type: ArrayType, offset: int = 0) -> Window:
    strides = tuple(stride * type.dtype.itemsize for stride in dense_strides(type.shape))
    return Window(storage, type.shape, type.dtype, offset, strides)


def type_of(x: Window) -> ArrayType:
    return ArrayType(x.shape, x.dtype)


def is_dense(x: Window) -> bool:
    return all(n == 1 or a == b for n, a, b in zip(x.shape, x.strides, dense(0, type_of(x)).strides))


def seen(x: Window, view: View) -> Window:
    offset = x.offset + sum(start * stride for start, stride in zip(view.starts, x.strides))
    return Window(x.storage, view.shape, x.dtype, offset, view.strides(x.strides))


def transposed(x: Window) -> Window:
    """In its last two dimensions."""
    return x._replace(shape=(*x.shape[:-2], *x.shape[:-3:-1]), strides=(*x.strides[:-2], *x.strides[:-3:-1]))


def _as_integers(x: Window) -> Window:
    """The same bytes, so that one kernel copies every dtype of a size."""
    width = min(x.dtype.itemsize, 8)
    shape, strides = (*x.shape, x.dtype.itemsize // width), (*x.strides, width)
    return Window(x.storage, shape, np.dtype(f"u{width}"), x.offset, strides)


class CommandRecorder:
    def __init__(self) -> None:
        self.commands: list[Command] = []
        self._storages = itertools.count(-1, -1)
        self._scratch: list[int] = []

    def new_storage(self) -> int:
        """Numbered apart from the program's own."""
        return next(self._storages)

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Scratch arrays that are made in the block end with it."""
        outer, self._scratch = self._scratch, []
        yield
        self.commands += map(Free, self._scratch)
        self._scratch = outer

    def scratch(self, shape: Shape, dtype: np.dtype[Any]) -> Window:
        self._scratch.append(self.new_storage())
        window = dense(self._scratch[-1], ArrayType(shape, dtype))
        self.commands.append(Allocate(window.storage, window.nbytes))
        return window

    def nests(
        self, members: Sequence[ChainMember], types: Types, results: Sequence[int], given: Sequence[Window]
    ) -> None:
        """`given` are the operands, and then the results."""
        strides = tuple(
            tuple(stride // x.dtype.itemsize * (n > 1) for stride, n in zip(x.strides, x.shape)) for x in given
        )
        launches, scratch = cuda_launches(tuple(members), types, tuple(results), strides)
        with self.scope():
            arrays = dict(zip([*range(len(given) - len(results)), *results], given))
            arrays |= {array: self.scratch((nbytes,), np.dtype(np.uint8)) for array, nbytes in scratch.items()}
            for source, grid, used, numbers, rounds in launches:
                pointers = tuple(Pointer(arrays[array].storage, arrays[array].offset) for array in used)
                self.commands.append(Launch(source, grid, pointers, tuple(map(np.int64, numbers)), rounds))

    def nest(self, nest: Nest, inputs: Sequence[Window], result: Window) -> None:
        operands = tuple(Operand(n, View.whole(x.shape)) for n, x in enumerate(inputs))
        given = [*inputs, result]
        self.nests([ChainMember(nest, operands, (len(inputs),), ())], tuple(map(type_of, given)), [len(inputs)], given)

    def pointwise(self, op: Pointwise, inputs: Sequence[Window], result: Window) -> None:
        self.nest(Nest((Term(op, tuple(range(len(inputs))), result.dtype),)), inputs, result)

    def copy(self, source: Window, target: Window) -> None:
        """As an assignment in NumPy: it casts, and the two may overlap."""
        if source == target:
            return
        with self.scope():
            if source.storage == target.storage:
                source = self.copied(source)
            if source.dtype == target.dtype:
                source, target = _as_integers(source), _as_integers(target)
            self.pointwise(Cast(target.dtype), [source], target)

    def copied(self, x: Window, dtype: np.dtype[Any] | None = None) -> Window:
        copy = self.scratch(x.shape, dtype or x.dtype)
        self.copy(x, copy)
        return copy

    @contextmanager
    def writing(self, result: Window, suits: Callable[[Window], object] = is_dense) -> Iterator[Window]:
        """The result or, if its layout does not suit, a dense stand-in that is copied to it afterwards."""
        target = result if suits(result) else self.scratch(result.shape, result.dtype)
        yield target
        self.copy(target, result)

    def invoke(self, function: Callable[..., None], inputs: Sequence[Window], outputs: Sequence[Window]) -> None:
        with self.scope():
            operands = [x if is_dense(x) else self.copied(x) for x in inputs]
            targets = [x if is_dense(x) else self.scratch(x.shape, x.dtype) for x in outputs]
            self.commands.append(Invoke(function, (*operands, *targets)))
            for target, result in zip(targets, outputs):
                self.copy(target, result)
