"""One call of the user's function: real arrays become lazy on the way in, and real again on the way out."""

import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from distexec.graph import Array
from distexec.trace.cell import Cell
from distexec.trace.containers import Substitution, replace_strays
from distexec.trace.lazy import LazyArray, is_traceable
from distexec.trace.namespaces import lazy_creation
from distexec.trace.tracer import Tracer


class Invocation:
    def __init__(self, tracer: Tracer, function: Callable[..., Any], args: Any, keywords: Any) -> None:
        self.tracer, self.function = tracer, function
        self._given = (args, dict(keywords), getattr(function, "__self__", function))
        self._originals: dict[int, tuple[LazyArray, Array]] = {}
        self._by_memory: dict[Any, Cell] = {}
        self._staying: set[Cell] = set()
        """Cells that remain on the ranks after the call."""
        self.went_plain = False

    def run(self, gather: bool = True) -> Any:
        self.tracer.reset(sys._getframe())
        try:
            try:
                result = self._call()
                self.went_plain = not self.tracer.recording
                return self._finish(result, gather)
            except Exception as error:
                raise self._write_back_after(error)  # noqa: B904
        finally:
            self._leave()

    def _call(self) -> Any:
        self._given = Substitution(self._make_lazy)(self._given)
        self._find_rivals()
        args, keywords, _ = self._given
        with lazy_creation(self.tracer, self.function):
            return self.function(*args, **keywords)

    def _make_lazy(self, array: Any) -> Any:
        if not is_traceable(array) or any(stride % array.itemsize for stride in array.strides):
            return array
        lazy = self.tracer.adopt(array)
        home = lazy.cell.home
        assert home is not None
        # The same memory under two names, as `a` and `a.T`, is one cell.
        memory = (home.__array_interface__["data"], home.shape, home.strides, home.dtype)
        if memory not in self._by_memory:
            self._by_memory[memory] = lazy.cell
            self.tracer.arguments.append(lazy.cell)
        lazy.cell = self._by_memory[memory]
        self._originals[id(lazy)] = lazy, array
        return lazy

    def _find_rivals(self) -> None:
        """Arguments that overlap otherwise are read like any others, but the first write leaves them all to NumPy."""
        homes = [(np.lib.array_utils.byte_bounds(cell.settle()), cell) for cell in self.tracer.arguments]
        groups: list[list[Cell]] = []
        end = 0
        for (low, high), cell in sorted(homes, key=lambda entry: entry[0]):
            if low >= end:
                groups.append([])
            groups[-1].append(cell)
            end = max(end, high)
        for group in groups:
            for cell in group:
                if len(group) > 1 or 0 in (stride for stride, n in zip(cell.strides, cell.type.shape) if n > 1):
                    cell.rivals = tuple(map(weakref.ref, group))

    def _finish(self, result: Any, gather: bool) -> Any:
        tracer = self.tracer
        if tracer.doom is not None:
            raise tracer.doom
        tracer.recording = False
        if not gather:
            Substitution(self._let_stay)(result)
        tracer.release([cell for cell in tracer.live_cells() if cell not in self._staying])
        tracer.flush()
        return Substitution(self._make_real)(result)

    def _let_stay(self, array: Any) -> Any:
        if type(array) is LazyArray and not array.is_scalar and array.cell.root.home is None:
            self._staying.add(array.cell.root)
        return array

    def _write_back_after(self, error: BaseException) -> BaseException:
        """Changed arguments are written back also after an error. Returns the error that NumPy would have met first."""
        tracer = self.tracer
        tracer.recording = False
        while True:
            error, tracer.doom = tracer.doom or error, None
            with suppress(Exception):
                tracer.release(tracer.arguments)
                tracer.flush()
            if tracer.doom is None or tracer.doom is error:
                return error

    def _make_real(self, array: Any) -> Any:
        if type(array) is not LazyArray:
            return array
        if id(array) in self._originals and array.shape == self._originals[id(array)][1].shape:
            return self._originals[id(array)][1]
        root = array.cell.root
        if root.value is None:
            return array.within(root.settle())
        if root not in self._staying and root.value.host is not None and any(c() is root for c in self.tracer.cells):
            self.tracer.release([root])
            return array.within(root.settle())
        return array

    def _leave(self) -> None:
        tracer = self.tracer
        tracer.recording = False
        Substitution(self._make_real)(self._given)
        self._given = ((), {}, None)
        self._made = tracer.cells
        tracer.reset(None)

    def tidy(self) -> None:
        """Replace the lazy arrays that the function left behind. Call it once nothing else names them."""
        originals = {key: (weakref.ref(lazy), array) for key, (lazy, array) in self._originals.items()}
        self._originals, self._by_memory = {}, {}
        self._originals = {key: (lazy, array) for key, (ref, array) in originals.items() if (lazy := ref()) is not None}
        cells = [cell for reference in self._made if (cell := reference()) is not None and cell.value is None]
        if cells:
            replace_strays(cells, self._make_real)
