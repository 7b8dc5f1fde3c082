"""One call of the user's function: real arrays become lazy on the way in, and real again on the way out."""

import sys
import threading
import time
import weakref
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np
from numpy.lib.array_utils import byte_bounds

from distexec.graph import Array
from distexec.trace.adoption import has_private_memory, is_large, is_mapped
from distexec.trace.cell import Cell
from distexec.trace.containers import Substitution, lazy_arrays_in
from distexec.trace.escapes import replace_escaped
from distexec.trace.excerpts import excerpt, is_excerpt, is_out_of_reach
from distexec.trace.frames import Site
from distexec.trace.hooks import call_across, instrumenting, patcher
from distexec.trace.lazy import LazyArray, is_traceable
from distexec.trace.ledger import Ledger
from distexec.trace.members import in_numpys_words
from distexec.trace.origins import counted_as_users
from distexec.trace.reach import Reach, Variable
from distexec.trace.rules import Rules
from distexec.trace.tracer import Tracer
from distexec.trace.values import Step, Value

T = TypeVar("T")

_MOST_DEFERRED = 20_000
"""Operations. A call that may be deferred is not cut into segments before it has this many."""


class Invocation:
    def __init__(
        self, tracer: Tracer, function: Callable[..., Any], args: Any, keywords: Any, is_last: bool = False
    ) -> None:
        """If it `is_last` in the process, the arrays that it leaves behind are not fetched unless they are used."""
        self.tracer, self.function, self._is_last = tracer, function, is_last
        self._given = (args, dict(keywords), getattr(function, "__self__", function))
        self._variables: list[Variable] = []
        """Those that the function names."""
        self._took_variables = False
        self._originals: dict[int, tuple[LazyArray, Array]] = {}
        self._by_memory: dict[Any, Cell] = {}
        self._left_real: list[Array] = []
        self._made: weakref.WeakSet[Cell] = weakref.WeakSet()
        self._has_failed = False
        self.had_residents = False
        """Whether an argument was on the ranks already."""
        self.operations = 0
        self.python_seconds = 0.0
        """In the function itself, and the libraries that it called."""
        self.ledger = Ledger()
        self.forced: Counter[tuple[Site, str]] = Counter()
        self.deferred: tuple[list[Step], list[Value]] | None = None
        """The steps that it has left for the caller to run, and the values that are its results."""

    def run(self, gather: bool = True, may_defer: bool = False) -> Any:
        """With `may_defer`, a function that needs no value and has no effect but its result is only recorded."""
        self.tracer.reset(sys._getframe())
        self.tracer.uncut_operations = _MOST_DEFERRED * may_defer
        segments = self.tracer.segments
        try:
            try:
                result = self._call()
                if may_defer and self.tracer.segments == segments and self._defer(result):
                    return result
                return self._finish(result, gather)
            except BaseException as error:
                self._has_failed = True
                raise self._write_back_after(in_numpys_words(error))  # noqa: B904
        finally:
            self._leave()

    def _call(self) -> Any:
        with counted_as_users(self.function), instrumenting(self.tracer):
            self._given = Substitution(self._make_lazy)(self._given)
            args, keywords, owner = self._given
            roots = [self.function, args, keywords, type(owner)]
            reach = Reach(roots, thorough=self.tracer.rules >= Rules.BOUNDARY)
            self._variables, self._took_variables = reach.variables, self._take_variables(reach)
            self._note_other_names(Reach(roots) if self._took_variables else reach)
            del reach  # which would keep all that it has seen alive
            self._find_overlaps()
            started, before = time.perf_counter(), self.tracer.own_seconds
            try:
                return call_across(self.function, args, keywords)
            finally:
                with self.tracer.lock:
                    self.python_seconds = time.perf_counter() - started - (self.tracer.own_seconds - before)

    def _take_variables(self, reach: Reach) -> bool:
        """Large arrays in globals and closures count as arguments, unless another thread could meet them there."""
        large = {id(x) for x in reach.arrays if is_large(x) and has_private_memory(x)}
        others = (x for x in threading.enumerate() if x is not threading.current_thread())
        if not large or not self.tracer.is_adopting or not all(x.name.startswith("distexec") for x in others):
            return False
        _replace_in(reach.variables, lambda x: self._make_lazy(x) if id(x) in large else x)
        return True

    def _note_other_names(self, reach: Reach) -> None:
        """Any real array that the function can still reach may lie in an argument's memory."""
        for kind in reach.classes:
            patcher.patch_class(kind)
        for x in reach.arrays:
            if type(x) is LazyArray:
                self._note_if_exposed(x)
            else:
                self._left_real.append(x)

    def _note_if_exposed(self, resident: LazyArray) -> None:
        """While the user holds a real view of it, it is as good as a real array."""
        root = resident.cell.root
        if root.read() is None:
            self._left_real.append(root.settle())

    def _make_lazy(self, array: Any) -> Any:
        if type(array) is LazyArray:
            self.had_residents = True
            self._note_if_exposed(array)
            return array
        if not is_traceable(array) or any(stride % array.itemsize for stride in array.strides):
            self._left_real.append(array)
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

    def _find_overlaps(self) -> None:
        """Arguments that overlap, or lie in a file, are read like any others, but a write leaves them to NumPy."""
        spans = [(byte_bounds(cell.settle()), cell) for cell in self.tracer.arguments]
        real = [(byte_bounds(np.asarray(x)), None) for x in self._left_real if x.size] if spans else []
        self._left_real = []
        for group in _overlapping(spans):
            cell = group[0]
            is_shared = is_mapped(cell.home) and self.tracer.rules >= Rules.BOUNDARY
            if len(group) > 1 or is_shared or 0 in (step for step, n in zip(cell.strides, cell.type.shape) if n > 1):
                references = tuple(map(weakref.ref, group))
                for cell in group:
                    cell.overlap_group = references
        # What the function does to a real array we cannot see, so an argument in the same memory must be real too.
        groups = _overlapping([*spans, *real]) if real else []
        self.tracer.release([cell for group in groups if None in group for cell in group if cell is not None])

    def _defer(self, result: Any) -> bool:
        tracer, cells = self.tracer, self.tracer.live_cells()
        roots = dict.fromkeys(x.cell.root for x in lazy_arrays_in(result))
        pending = {cell: cell.value for cell in roots if cell.value and cell.value.step and cell.home is None}
        values = list(dict.fromkeys(pending.values()))
        has_effects = set(tracer.named) != set(values) or sum(value.holders for value in values) > len(pending)
        if has_effects or tracer.ledger.plain_below or not set(pending) <= set(cells):
            return False
        tracer.recording, self.deferred = False, (tracer.hand_over(values), values)
        tracer.release([cell for cell in cells if cell.root not in pending])
        return True

    def complete(self, result: Any, gather: bool) -> Any:
        """The result, once whatever was deferred has run."""
        if self.deferred is not None:
            self.tracer.release(
                [x.cell for x in lazy_arrays_in(result) if x.cell.root in self._made if gather or x.is_scalar]
            )
            result, self.deferred = Substitution(self._make_real)(result), None
        return result

    def _finish(self, result: Any, gather: bool) -> Any:
        tracer = self.tracer
        if tracer.sticky_error is not None:
            raise tracer.sticky_error
        for x in lazy_arrays_in(result) if gather else ():
            if x.cell.home is None and is_out_of_reach(tracer, x.cell.value) and is_excerpt(tracer, x):
                x.become(excerpt(tracer, x))
        tracer.recording = False
        staying: set[Cell] = set()
        if not gather:
            roots = (x.cell.root for x in lazy_arrays_in(result) if not x.is_scalar)
            staying = {root for root in roots if root.home is None}
        if not self._is_last:
            tracer.release([cell for cell in tracer.live_cells() if cell.root not in staying])
        tracer.flush()
        return Substitution(self._make_real)(result)

    def _write_back_after(self, error: BaseException) -> BaseException:
        """Changed arguments are written back also after an error. Returns the error that NumPy would have met first."""
        tracer = self.tracer
        tracer.recording = False
        while True:
            error, tracer.sticky_error = tracer.sticky_error or error, None
            with suppress(BaseException):
                tracer.flush()
            if tracer.sticky_error is None or tracer.sticky_error is error:
                break
        for cell in tracer.arguments:
            with suppress(BaseException):  # its value may depend on the step that failed
                tracer.release([cell])
        for cell in tracer.arguments:
            cell.expose()
        return error

    def _make_real(self, array: Any) -> Any:
        if type(array) is not LazyArray:
            return array
        if id(array) in self._originals:
            original = self._originals[id(array)][1]
            if original.shape != array.shape and original.size == array.size:
                original.shape = array.shape
            if original.shape == array.shape:
                return original
        root = array.cell.root
        return array.within(root.settle()) if root.read() is None and not root.is_on_loan else array

    def _leave(self) -> None:
        tracer = self.tracer
        tracer.recording = False
        Substitution(self._make_real)(self._given)
        _replace_in(self._variables if self._took_variables else [], self._make_real)
        self._given = ((), {}, None)
        self._made.update(cell for reference in tracer.cells if (cell := reference()) is not None)
        self.operations, self.forced, self.ledger = tracer.operations, tracer.forced, tracer.ledger
        self.ledger.close(tracer.effort)
        tracer.reset(None)

    def tidy(self) -> None:
        """Replace the lazy arrays that the function left behind. Call it once nothing else names them."""
        originals = {key: (weakref.ref(lazy), array) for key, (lazy, array) in self._originals.items()}
        self._originals, self._by_memory = {}, {}  # those that the user does not name die here
        self._originals = {key: (lazy, array) for key, (ref, array) in originals.items() if (lazy := ref()) is not None}
        if not self._is_last and self._left_behind():
            _replace_in(self._variables, self._make_escaped_real)  # the likeliest places: the heap is slow to search
            if cells := self._left_behind():
                replace_escaped(cells, self._make_escaped_real)
        self._variables = []

    def _left_behind(self) -> list[Cell]:
        return [cell for cell in self._made if cell.root.value is None or self._has_failed]

    def _make_escaped_real(self, array: Any) -> Any:
        """After an error, an array is fetched only if something other than the failed frames has kept it."""
        is_own = self._has_failed and type(array) is LazyArray and array.cell.root in self._made
        if is_own and not is_out_of_reach(self.tracer, array.cell.root.value):
            with self.tracer.lock, suppress(BaseException):  # its value may depend on the step that failed
                self.tracer.release([array.cell])
            self.tracer.sticky_error = None
        return self._make_real(array)


def _replace_in(variables: list[Variable], convert: Callable[[Any], Any]) -> None:
    substitute = Substitution(convert)
    for variable in variables:
        variable.update(substitute)


def _overlapping(spans: list[tuple[tuple[int, int], T]]) -> list[list[T]]:
    """The owners of these ranges of addresses, in groups that overlap."""
    groups: list[list[T]] = []
    end = 0
    for (low, high), owner in sorted(spans, key=lambda span: span[0]):
        if low >= end:
            groups.append([])
        groups[-1].append(owner)
        end = max(end, high)
    return groups
