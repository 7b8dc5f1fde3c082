"""C in place of single operations at which NumPy is slow.

It scans one line at a time, and over few lines keeps the GIL. For each matrix of a stack it calls BLAS, which on small
ones spends most of its time on a lock.
"""

from collections.abc import Sequence
from ctypes import py_object
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from distexec.graph import Arrays, ArrayType, Op, Signature, Types, Work
from distexec.kernels import c_complex, kernel
from distexec.kernels.c_expressions import C_TYPES, REAL_DTYPES, DType, apply_ufunc, variable_type
from distexec.kernels.c_lines import Lines, Loop, array_variables, block, element, nested
from distexec.kernels.compiler import compiler
from distexec.ops.call import Call
from distexec.ops.linalg import Solve
from distexec.ops.product import MatMul
from distexec.ops.reduction import Accumulate

_SCANNED = (np.add, np.multiply, np.maximum, np.minimum, np.logical_and, np.logical_or)
_LARGEST_ORDER, _MOST_PRODUCTS = 8, 1200
_LEAST_PIVOT = 1e-11
"""Over the matrix's largest element. Below it, LAPACK is to say whether the matrix is singular."""


@dataclass(frozen=True)
class Substitute(kernel.Compiled):
    """It runs the original until its C is ready, and wherever that returns other than 0."""

    original: Op
    text: str

    @property
    def source(self) -> str:
        return self.text

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        function = compiler().function(self.text)
        if function is None or function(*map(py_object, (*inputs, *outputs))):
            self.original.run(inputs, outputs)

    def result_types(self, inputs: Types) -> Types:
        return self.original.result_types(inputs)

    def signature(self, inputs: Types) -> Signature:
        """A product is cut only along its stack, as a solve is, since its matrices' extents are literals."""
        return (Solve() if type(self.original) is MatMul else self.original).signature(inputs)

    def work(self, inputs: Types) -> Sequence[Work]:
        terms = 1 if type(self.original) is Accumulate else inputs[-1].shape[-1]
        return (Work("sequential", inputs[0].size * terms / 4),)

    @property
    def can_raise(self) -> bool:
        return self.original.can_raise

    @property
    def name(self) -> str:
        return self.original.name


@lru_cache(maxsize=1024)
def compiled_substitute(op: Op, inputs: Types) -> Substitute | None:
    if not inputs or (body := _body(op, inputs)) is None:
        return None
    arrays, dtype = range(len(types := inputs + op.result_types(inputs))), inputs[0].dtype
    variables = [line for n in arrays for line in array_variables(n, len(types[n].shape), dtype)]
    function = block(f"int kernel({', '.join(f'array *a{n}' for n in arrays)})", [*variables, *body, "return 0;"])
    return Substitute(op, c_complex.definitions() * (dtype.kind == "c") + "\n".join([*function, ""]))


def _body(op: Op, inputs: Types) -> Lines | None:
    (shape, dtype), size = inputs[0], inputs[0].size
    if type(op) is Accumulate and op.ufunc in _SCANNED and dtype in REAL_DTYPES:
        return _scan(op, len(shape), dtype) if size >= kernel.SMALLEST_COMPILED else None
    if any(len(x.shape) < 3 for x in inputs) or size * inputs[-1].shape[-1] < kernel.SMALLEST_COMPILED:
        return None
    is_small = max(shape[-2], inputs[-1].shape[-1]) <= _LARGEST_ORDER
    if is_small and type(op) is MatMul and dtype in C_TYPES and dtype.kind in "fc":
        is_brief = shape[-2] * shape[-1] * inputs[1].shape[-1] <= _MOST_PRODUCTS
        return _for_each_matrix(shape, _product(*inputs)) if is_brief else None
    function = op.function if type(op) is Call else np.linalg.solve if type(op) is Solve else None
    if not is_small or dtype != np.float64 or function not in (np.linalg.solve, np.linalg.inv, np.linalg.det):
        return None
    return _for_each_matrix(shape, _determinant(*inputs) if function is np.linalg.det else _solution(*inputs))


def _loops(count: int) -> list[Loop]:
    return [Loop(axis, f"n0_{axis}", 0, False) for axis in range(count)]


def _scan(op: Accumulate, ndim: int, dtype: DType) -> Lines:
    """In NumPy's order, and so with its bits."""
    loops, along, type = _loops(ndim), f"i{op.axis}", variable_type(dtype)
    here = [loop.variable for loop in loops]
    before = element(1, [f"({along} - 1)" if variable == along else variable for variable in here])
    operand, result = element(0, here), element(1, here)
    fold = [f"const {type} x = {operand};", f"{result} = total = {apply_ufunc(op.ufunc, dtype, 'total', 'x')};"]
    rest, inner = f"for ({along} = 1; {along} < n0_{op.axis}; {along}++)", loops[op.axis + 1 :]
    if inner:  # a row at a time, in vectors
        row = ["#pragma omp simd", *nested(inner[-1:], [f"{type} total = {before};", *fold])]
        line = [*nested(inner, [f"{result} = {operand};"]), *block(rest, nested(inner[:-1], row))]
    else:
        line = [f"{type} total = {result} = {operand};", *block(rest, fold)]
    return nested(loops[: op.axis], [f"long {along} = 0;", *line])


def _for_each_matrix(shape: Sequence[int], body: str) -> Lines:
    """In the body, `AT(n, i, j)` is an element of argument `n`'s matrix, and `FOR` is a loop over a range."""
    loops, rows = _loops(len(shape) - 2), len(shape) - 2
    start = " + ".join(f"{loop.variable} * s##n##_{loop.axis}" for loop in loops)
    return [
        f"#define AT(n, i, j) p##n[{start} + (i) * s##n##_{rows} + (j) * s##n##_{rows + 1}]",
        "#define FOR(i, start, stop) for (int i = start; i < stop; i++)",
        *nested(loops, body.splitlines()),
        "#undef AT",
        "#undef FOR",
    ]


def _product(a: ArrayType, b: ArrayType) -> str:
    (rows, terms), columns, type = a.shape[-2:], b.shape[-1], C_TYPES[a.dtype]
    return f"""{type} sums[{rows}][{columns}] = {{0}};
#pragma GCC unroll 1
FOR(k, 0, {terms}) {{
    {type} b[{columns}];
    FOR(j, 0, {columns}) b[j] = AT(1, k, j);
    FOR(i, 0, {rows}) {{
        const {type} x = AT(0, i, k);
        FOR(j, 0, {columns}) sums[i][j] += {apply_ufunc(np.multiply, a.dtype, "x", "b[j]")};
    }}
}}
FOR(i, 0, {rows}) FOR(j, 0, {columns}) AT(2, i, j) = sums[i][j];"""


def _elimination(order: int, columns: int = 0, side: str = "0") -> str:
    """With partial pivoting, on rows `m` that hold so many right-hand sides too. It leaves their `determinant`."""
    width = order + columns
    return f"""double m[{order}][{width}], largest = 0, determinant = 1;
FOR(i, 0, {order}) {{
    FOR(j, 0, {order}) m[i][j] = AT(0, i, j);
    FOR(j, 0, {order}) largest = __builtin_fabs(m[i][j]) > largest ? __builtin_fabs(m[i][j]) : largest;
    FOR(j, 0, {columns}) m[i][{order} + j] = {side};
}}
FOR(k, 0, {order}) {{
    int best = k;
    FOR(i, k + 1, {order}) best = __builtin_fabs(m[i][k]) > __builtin_fabs(m[best][k]) ? i : best;
    if (!(__builtin_fabs(m[best][k]) > {_LEAST_PIVOT} * largest)) return 1;
    if (best != k) FOR(j, k, {width}) {{ const double x = m[k][j]; m[k][j] = m[best][j], m[best][j] = x; }}
    determinant *= best == k ? m[k][k] : -m[k][k];
    FOR(i, k + 1, {order}) {{
        const double factor = m[i][k] / m[k][k];
        FOR(j, k + 1, {width}) m[i][j] -= factor * m[k][j];
    }}
}}
"""


def _solution(a: ArrayType, sides: ArrayType | None = None) -> str:
    """Without any sides, it is the inverse."""
    order = a.shape[-1]
    columns, side, result = (sides.shape[-1], "AT(1, i, j)", 2) if sides else (order, "i == j", 1)
    return f"""{_elimination(order, columns, side)}
for (int i = {order - 1}; i >= 0; i--) FOR(j, {order}, {order + columns}) {{
    FOR(k, i + 1, {order}) m[i][j] -= m[i][k] * m[k][j];
    AT({result}, i, j - {order}) = m[i][j] /= m[i][i];
}}"""


def _determinant(a: ArrayType) -> str:
    result = element(1, [loop.variable for loop in _loops(len(a.shape) - 2)])
    return f"{_elimination(a.shape[-1])}if (!__builtin_isnormal({result} = determinant)) return 1;"
