"""The C loops of one nest: their order, which of them is vectorised, and how a reduction accumulates."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property

from distexec.kernels.c_expressions import C_TYPES, DType, apply_ufunc, expression, identity, suffix, variable_type
from distexec.kernels.c_lines import UNROLLED, Access, Lines, Loop, block, nested
from distexec.kernels.nest import Nest
from distexec.ops.elementwise import Where
from distexec.ops.picking import Pick
from distexec.ops.reduction import ArgReduce, Reduce, may_regroup

_VECTOR_BYTES = 64
"""An AVX-512 register, the widest that the compiler is asked for. Fixed, since every host gets the same source."""
_FEWEST_FOR_LANES = 24
"""Cheap terms. Joining the lanes takes as long as adding so many one by one."""
_STRIP = 512
"""Elements of a mask that are widened at a time."""
_MOST_LEFT_OVER = 1 / 12
_ROUNDS_IN_LANES = 128
"""A sum moves from its lanes to a wider total this often, which keeps it as accurate as NumPy's pairwise sum."""


def _unrolled(loops: Sequence[Loop], body: Lines) -> Lines:
    for loop in reversed(loops):
        body = [line for n in range(loop.typical) for line in block("", [f"const long {loop.variable} = {n};", *body])]
    return body


def _lanes(count: int | str, body: Lines) -> Lines:
    return ["#pragma omp simd", *block(f"for (long l = 0; l < {count}; l++)", body)]


def _is_serial(nest: Nest, dtype: DType) -> bool:
    """Whether each element of the result must meet its terms one by one, in order."""
    reduction = nest.reduction
    return isinstance(reduction, ArgReduce) or (reduction is not None and not may_regroup(reduction.ufunc, dtype))


def vector_loop(nest: Nest, loops: Sequence[Loop], accesses: Sequence[Access], result: Access) -> Loop | None:
    """The loop to vectorise: a long one along which the arrays are contiguous, and if possible not a reduced one.

    The weights only rank the loops: contiguous before reversed before gathered. They are estimates, not timings.
    """
    rounds = math.prod(loop.typical for loop in loops if loop.reduced)
    has_functions = any(term.op.effort == "function" for term in nest.terms)

    def stride_cost(stride: int) -> float:
        return 0 if stride in (0, 1) else 0.5 if stride == -1 else 1 if abs(stride) <= UNROLLED else 6

    def cost(loop: Loop) -> float:
        gathers = sum(stride_cost(x.stride(loop)) for x in accesses) + stride_cost(result.stride(loop)) / rounds
        joining = (20 if _is_serial(nest, result.dtype) else 1) * 48 / loop.typical + 0.01 if loop.reduced else 0
        one_by_one = 6 * (loop.typical % 8) / loop.typical * (has_functions and loop.typical > 8)
        return (1 + gathers) * max(1, 8 / loop.typical) + one_by_one + joining + 100 * loop.is_tiny

    return min(reversed(loops), key=cost, default=None)


class Stage:
    """Writes one nest's part of a kernel."""

    def __init__(
        self, nest: Nest, loops: Sequence[Loop], inputs: Sequence[Access], result: Access, vector: Loop | None
    ):
        self.nest, self.inputs, self.result, self.vector = nest, inputs, result, vector
        self.dtypes = [x.dtype for x in inputs] + [term.dtype for term in nest.terms]
        self.value, self.dtype = f"t{len(self.dtypes) - 1}", self.dtypes[-1]
        self.type = C_TYPES[self.dtype]
        self.loops = loops
        others = sorted((loop for loop in loops if loop is not vector), key=self._reach, reverse=True)
        self.parallel = [loop for loop in others if not loop.reduced]
        self.is_serial = _is_serial(nest, self.dtype)
        self.reduced = [loop for loop in (loops if self.is_serial else others) if loop.reduced]
        """The vector loop is among them only if the reduction is serial."""

    def _reach(self, loop: Loop) -> int:
        return sum(abs(x.stride(loop)) * x.size(self.loops) for x in (*self.inputs, self.result))

    def lines(self, is_first: str | None = None) -> Lines:
        """`is_first` is given if other blocks add to the same result: a C condition that none has yet."""
        vector = self.vector
        if vector is not None and vector.reduced:
            return nested(self.parallel, self._along_reduction(vector, is_first))
        if vector is not None and (is_first or math.prod(loop.typical for loop in self.reduced) > UNROLLED):
            return nested(self.parallel, self._across_reduction(vector, is_first))
        body = [*self._element(), f"{self.result} = {self.value};"]
        if self.nest.reduction:
            fold = _unrolled(self.reduced, self._element() + self._fold(""))
            body = [*self._declare(""), *self._start(""), *fold, self._finish("")]
        if vector is None:
            return block("", body)
        inside = [loop for loop in self.parallel if loop.is_tiny and self._reach(loop) < self._reach(vector)][-1:]
        vectorised = ["#pragma omp simd", *nested([vector], _unrolled(inside, body))]
        has_masks = self._masks(vector) or (self._mask_type and self.dtype.kind == "b")
        if has_masks and not (inside or self.nest.reduction):
            vectorised = self._with_wide_masks(vector)
        return nested([loop for loop in self.parallel if loop not in inside], vectorised)

    # A mask's bytes make GCC take 64 elements at once, and any that are left one by one.
    # So where many would be, masks pass through arrays of wide integers, in short loops of their own.

    @cached_property
    def _mask_type(self) -> str | None:
        narrowest = min((dtype.itemsize for dtype in self.dtypes if dtype.kind != "b"), default=0)
        has_floats, rounds = any(dtype.kind in "fc" for dtype in self.dtypes), self.vector.typical if self.vector else 0
        leaves_many = rounds % _VECTOR_BYTES > _MOST_LEFT_OVER * rounds
        return f"int{8 * min(narrowest, 8)}_t" if narrowest >= 4 and has_floats and leaves_many else None

    def _masks(self, vector: Loop) -> list[int]:
        """The operands that are to be widened."""
        found = [n for n, x in enumerate(self.inputs) if x.dtype.kind == "b" and x.stride(vector) and not x.picked]
        return found if self._mask_type else []

    def _fewest_lanes(self, vector: Loop) -> int:
        """They fill a vector of the narrowest operand."""
        masks = self._masks(vector)
        sizes = [x.dtype.itemsize for n, x in enumerate(self.inputs) if x.stride(vector) and n not in masks]
        return _VECTOR_BYTES // min(sizes, default=_VECTOR_BYTES)

    def _with_wide_masks(self, vector: Loop) -> Lines:
        if self.dtype.kind == "b":
            narrowing = _lanes("count", [f"const long {vector.variable} = first + l;", f"{self.result} = wide[l];"])
            lanes = self._in_lanes("count", _STRIP, [f"wide[l] = {self.value};"])
            strip = [f"{self._mask_type} wide[{_STRIP}];", *lanes, *narrowing]
        else:
            strip = self._in_lanes("count", _STRIP, [f"{self.result} = {self.value};"])
        count = f"const long count = {vector.rounds} - first < {_STRIP} ? {vector.rounds} - first : {_STRIP};"
        return block(f"for (long first = 0; first < {vector.rounds}; first += {_STRIP})", [count, *strip])

    def _in_lanes(self, count: int | str, most: int, use: Lines) -> Lines:
        """So many elements of the vector loop from `first` on, each followed by its use."""
        assert self.vector is not None
        index, masks = f"const long {self.vector.variable} = first + l;", self._masks(self.vector)
        lanes = _lanes(count, [index, *self._element(masks), *use])
        widening = _lanes(count, [index, *(f"wide{n}[l] = {self.inputs[n]};" for n in masks)])
        return block("", [f"{self._mask_type} wide{n}[{most}];" for n in masks] + widening + lanes) if masks else lanes

    def _element(self, widened: Sequence[int] = ()) -> Lines:
        lines = [
            f"const {variable_type(x.dtype)} t{n} = {f'wide{n}[l]' if n in widened else x};"
            for n, x in enumerate(self.inputs)
            if not x.picked
        ]
        for n, (op, arguments, dtype) in enumerate(self.nest.terms, len(self.inputs)):
            names = [f"t{argument}" for argument in arguments]
            if isinstance(op, Pick):
                value = self.inputs[arguments[-1]].pick(names)
            elif isinstance(op, Where) and dtype.kind == "c":
                value = f"complex_where{suffix(dtype)}({', '.join(names)})"
            else:
                value = expression(op, names, self.dtypes[arguments[0]])
            lines.append(f"const {variable_type(dtype)} t{n} = {value};")
        return lines

    # A reduction's state is `sum`, and for an arg-reduction also `place`. `at` subscripts them, or is empty.

    def _declare(self, at: str) -> Lines:
        return [f"{self.type} sum{at};"] + [f"int64_t place{at};"] * isinstance(self.nest.reduction, ArgReduce)

    def _start(self, at: str) -> Lines:
        reduction = self.nest.reduction
        if isinstance(reduction, ArgReduce):
            return [f"sum{at} = {identity('maximum' if reduction.largest else 'minimum', self.dtype)}, place{at} = 0;"]
        return [f"sum{at} = {self._identity};"]

    @property
    def _identity(self) -> str:
        assert isinstance(self.nest.reduction, Reduce)
        return identity(self.nest.reduction.ufunc.__name__, self.dtype)

    def _join(self, total: str, value: str) -> str:
        assert isinstance(self.nest.reduction, Reduce)
        return f"{total} = {apply_ufunc(self.nest.reduction.ufunc, self.dtype, total, value)};"

    def _fold(self, at: str) -> Lines:
        reduction, best = self.nest.reduction, f"sum{at}"
        if not isinstance(reduction, ArgReduce):
            return [self._join(best, self.value)]
        place = next((loop.variable for loop in self.loops if loop.reduced), "0")
        return [
            f"const _Bool better = !({best} {'>=' if reduction.largest else '<='} {self.value}) & ({best} == {best});",
            f"place{at} = better ? {place} : place{at};",
            f"{best} = better ? {self.value} : {best};",
        ]

    def _finish(self, at: str) -> str:
        return f"{self.result} = {'place' if isinstance(self.nest.reduction, ArgReduce) else 'sum'}{at};"

    def _in_chunks(
        self, loop: Loop, width: int, full: Callable[[int], Lines], rest: Callable[[int | str], Lines]
    ) -> Lines:
        """The loop as chunks that start at `first`, then what is left over."""
        lines = ["long first = 0;"]
        if not isinstance(loop.rounds, int) or loop.rounds >= width:
            lines += block(f"for (; first + {width} <= {loop.rounds}; first += {width})", full(width))
        if not isinstance(loop.rounds, int):
            lines += block(f"if (first < {loop.rounds})", rest(f"{loop.rounds} - first"))
        elif loop.rounds % width:
            lines += block("", rest(loop.rounds % width))
        return block("", lines)

    def _across_reduction(self, vector: Loop, is_first: str | None) -> Lines:
        """Each lane has its own element of the result."""
        index = f"const long {vector.variable} = first + l;"
        streams = any(
            x.stride(vector) and x.size(self.loops) * 4 > math.prod(n.typical for n in self.loops) for x in self.inputs
        )
        # Sums stay in registers, unless that would walk down a large array in narrow strips.
        width = (256 if streams and vector.typical > 128 else 8) * _VECTOR_BYTES // max(self.dtype.itemsize, 4)
        if isinstance(self.nest.reduction, ArgReduce) and vector.typical <= 128:
            width = _VECTOR_BYTES // 4  # a rule of thumb: one vector of singles, since each lane also keeps a place

        # A block is summed by itself first, which keeps a long sum about as accurate as BLAS's.
        earlier = [self._join("sum[l]", f"({is_first} ? {self._identity} : {self.result})")] if is_first else []

        def chunk(count: int | str) -> Lines:
            return [
                *self._declare(f"[{count if isinstance(count, int) else width}]"),
                *_lanes(count, self._start("[l]")),
                *nested(self.reduced, self._in_lanes(count, width, self._fold("[l]"))),
                *_lanes(count, [index, *earlier, self._finish("[l]")]),
            ]

        return self._in_chunks(vector, width, chunk, chunk)

    def _along_reduction(self, vector: Loop, is_first: str | None) -> Lines:
        """The lanes share one element of the result, and are joined at the end."""
        reduced = self.reduced if self.is_serial else [*self.reduced, vector]
        is_short = all(isinstance(loop.rounds, int) for loop in reduced) and not is_first
        is_short &= math.prod(loop.typical for loop in reduced) < _FEWEST_FOR_LANES
        if self.is_serial or (is_short and all(term.op.effort == "arithmetic" for term in self.nest.terms)):
            fold = nested(reduced, self._element() + self._fold(""))
            return block("", [*self._declare(""), *self._start(""), *fold, self._finish("")])
        vectors = 4 if vector.typical >= 256 else 1
        width = max(vectors * _VECTOR_BYTES // max(self.dtype.itemsize, 4), self._fewest_lanes(vector))
        width = min(width, 1 << (vector.typical.bit_length() - 1))
        has_rest = not isinstance(vector.rounds, int) or vector.rounds % width != 0
        is_long = math.prod(n.typical for n in self.loops if n.reduced) > width * _ROUNDS_IN_LANES
        is_wide = (is_long or is_first is not None) and sums_floats(self.nest, self.dtype)

        # The leftovers have lanes of their own, since indexing `sum` by a variable would keep it out of registers.
        clear = _lanes(width, self._start("[l]") + [f"rest[l] = {self._identity};"] * has_rest)
        join = self._join_lanes(width, has_rest, is_unrolled=not is_long)
        spill = block(f"if (++rounds == {_ROUNDS_IN_LANES})", ["rounds = 0;", *join, *clear]) * (is_long and is_wide)

        def chunk(into: str) -> Callable[[int | str], Lines]:
            return lambda count: self._in_lanes(count, width, [self._join(f"{into}[l]", self.value)]) + spill

        start = f"{is_first} ? {self._identity} : {self.result}" if is_first else self._identity
        return block(
            "",
            [
                f"{wide_type(self.dtype) if is_wide else self.type} total = {start};",
                f"{self.type} sum[{width}], rest[{width}];",
                "long rounds = 0;",
                *clear,
                *nested(self.reduced, self._in_chunks(vector, width, chunk("sum"), chunk("rest"))),
                *join,
                f"{self.result} = total;",
            ],
        )

    def _join_lanes(self, width: int, has_rest: bool, is_unrolled: bool) -> Lines:
        """Pairwise, into `total`. Unrolled, that is quicker to run but takes long to compile."""
        lines = _lanes(width, [self._join("sum[l]", "rest[l]")] * has_rest + ["rest[l] = sum[l];"] * (not is_unrolled))
        if not is_unrolled:
            halving = f"for (long half = {width // 2}; half; half /= 2) for (long l = 0; l < half; l++) "
            return [*lines, halving + self._join("rest[l]", "rest[l + half]"), self._join("total", "rest[0]")]
        for half in (1 << shift for shift in range(width.bit_length() - 2, -1, -1)):
            pairs = f"for (long l = 0; l < {half}; l++) " + self._join("sum[l]", f"sum[l + {half}]")
            lines += [f"#pragma GCC unroll {half}", pairs]
        return [*lines, self._join("total", "sum[0]")]


def sums_floats(nest: Nest, dtype: DType) -> bool:
    return isinstance(nest.reduction, Reduce) and nest.reduction.ufunc.__name__ == "add" and dtype.kind in "fc"


def wide_type(dtype: DType) -> str:
    return C_TYPES[dtype].replace("double", "long double").replace("float", "double")
