"""Factorisations, and solving linear systems with them. LAPACK reads by columns, so many take or give transposes."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from distexec.graph import WHOLE, Alias, Array, Arrays, ArrayType, Op, Signature, Types, Work
from distexec.ops import blas
from distexec.ops.blas_threads import blas_threads, load_scipy_blas


def _threads_for(work: Sequence[Work]) -> AbstractContextManager[object]:
    load_scipy_blas()
    return blas_threads(1) if work[0].amount < blas.SMALLEST_THREADED else nullcontext()


def _types(arrays: Arrays) -> Types:
    return tuple(ArrayType(array.shape, array.dtype) for array in arrays)


def _take_rows(source: Array, rows: Array, into: Array) -> Array:
    """Into `into` if BLAS can work on that, or else into a temporary."""
    target = into if blas.row_stride(into) else np.empty(into.shape, into.dtype)
    for start in range(0, len(rows), 64):  # a few at a time keeps NumPy's temporary in cache
        target[start : start + 64] = source[rows[start : start + 64]]
    return target


def lapack_routine(name: str, dtype: np.dtype[Any]) -> Any:
    from scipy.linalg import lapack

    return getattr(lapack, blas.PREFIXES[dtype] + name)


@contextmanager
def _starting_as(operand: Array, result: Array) -> Iterator[Array]:
    """A dense copy of the operand, which ends up in the result. Where it can, it is the result all along."""
    dense = result if result.flags.c_contiguous else np.empty(result.shape, result.dtype)
    if dense is not operand:
        dense[...] = operand
    yield dense
    if dense is not result:
        result[...] = dense


def _order_after(swaps: Array, rows: int) -> list[int]:
    order = list(range(rows))
    for row, other in enumerate(swaps.tolist()):
        order[row], order[other] = order[other], order[row]
    return order


@dataclass(frozen=True)
class Solve(Op):
    """`np.linalg.solve` on stacks of matrices with the same leading axes."""

    def result_types(self, inputs: Types) -> Types:
        return inputs[1:]

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        outputs[0][...] = np.linalg.solve(inputs[0], inputs[1])

    def make(self, inputs: Arrays) -> Arrays:
        return [np.linalg.solve(inputs[0], inputs[1])]

    def signature(self, inputs: Types) -> Signature:
        batch = inputs[0].shape[:-2]
        loops = (*range(len(batch)), WHOLE, WHOLE)
        return Signature(batch, (loops, loops), (loops,))

    def work(self, inputs: Types) -> Sequence[Work]:
        a, b = inputs
        return (Work("factor", blas.work_amount(a.dtype, a.size * (a.shape[-1] / 3 + b.shape[-1]))),)

    @property
    def can_raise(self) -> bool:
        return True


@dataclass(frozen=True)
class Factor(Op):
    """LU with partial pivoting, of a square or tall matrix: the factors, transposed, and the order of the rows."""

    def result_types(self, inputs: Types) -> Types:
        (a,) = inputs
        return ArrayType(a.shape[::-1], a.dtype), ArrayType(a.shape[:1], np.dtype(np.intp))

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        (factors, rows), swaps = outputs, np.empty(len(outputs[0]), np.int32)
        FactorWithSwaps().run([inputs[0].T], [factors, swaps])
        if not factors.diagonal().all():
            raise np.linalg.LinAlgError("Singular matrix")
        rows[...] = _order_after(swaps, len(rows))

    def work(self, inputs: Types) -> Sequence[Work]:
        rows, columns = inputs[0].shape
        return (Work("factor", blas.work_amount(inputs[0].dtype, columns**2 * (rows - columns / 3) / 2)),)

    @property
    def can_raise(self) -> bool:
        return True


@dataclass(frozen=True)
class FactorPanel(Op):
    """`Factor`, and a copy of the factors' top square, which is all of them that back substitution needs."""

    def result_types(self, inputs: Types) -> Types:
        return *Factor().result_types(inputs), inputs[0]._replace(shape=inputs[0].shape[1:] * 2)

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        Factor().run(inputs, outputs[:2])
        outputs[2][...] = outputs[0].T[: len(outputs[2])]

    def work(self, inputs: Types) -> Sequence[Work]:
        return Factor().work(inputs)

    @property
    def can_raise(self) -> bool:
        return True

    @property
    def name(self) -> str:
        return "factor"


@dataclass(frozen=True)
class EliminatePanel(Op):
    """Given a tall matrix's factors and order of rows, does to some further columns what was done to its own.

    The rows that are then finished and those that remain are two results, so that each is freed by itself.
    """

    def result_types(self, inputs: Types) -> Types:
        (width, rows), (_, columns) = inputs[0].shape, inputs[2].shape
        return tuple(ArrayType((count, columns), inputs[2].dtype) for count in (width, rows - width))

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        (transposed, rows, columns), width = inputs, len(inputs[0])
        finished, rest = _take_rows(columns, rows[:width], outputs[0]), _take_rows(columns, rows[width:], outputs[1])
        with _threads_for(self.work(_types(inputs))):
            blas.solve_triangular(transposed.T[:width], finished, lower=True, unit=True)
            blas.gemm(-1, transposed.T[width:], finished, 1, rest)
        for output, result in zip(outputs, (finished, rest)):
            if result is not output:
                output[...] = result

    def signature(self, inputs: Types) -> Signature:
        return Signature(inputs[2].shape[1:], ((WHOLE, WHOLE), (WHOLE,), (WHOLE, 0)), ((WHOLE, 0),) * 2)

    def work(self, inputs: Types) -> Sequence[Work]:
        width, rows = inputs[0].shape
        return (Work("product", blas.work_amount(inputs[0].dtype, width * (rows - width / 2) * inputs[2].shape[1])),)

    @property
    def name(self) -> str:
        return "eliminate"


@dataclass(frozen=True)
class Eliminate(Op):
    """Given the results of `Factor` for a square matrix, solves for some right-hand sides."""

    and_solve: bool = True
    """Always. Saved plans know the operation by its fields."""

    def result_types(self, inputs: Types) -> Types:
        return inputs[2:]

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        (transposed, rows, columns), (result,) = inputs, outputs
        x = _take_rows(columns, rows, result)
        with _threads_for(self.work(_types(inputs))):
            blas.solve_triangular(transposed.T, x, lower=True, unit=True)
            blas.solve_triangular(transposed.T, x, lower=False, unit=False)
        if x is not result:
            result[...] = x

    def signature(self, inputs: Types) -> Signature:
        return Signature(inputs[2].shape[1:], ((WHOLE, WHOLE), (WHOLE,), (WHOLE, 0)), ((WHOLE, 0),))

    def work(self, inputs: Types) -> Sequence[Work]:
        return (Work("product", blas.work_amount(inputs[0].dtype, inputs[0].size * inputs[2].shape[1])),)

    @property
    def name(self) -> str:
        return "substitute"


@dataclass(frozen=True)
class SolveTriangular(Op):
    """Reads only one triangle of its first operand."""

    lower: bool

    def result_types(self, inputs: Types) -> Types:
        return inputs[1:]

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        (triangle, sides), (result,) = inputs, outputs
        x = result if blas.row_stride(result) else np.empty(result.shape, result.dtype)
        x[...] = sides
        with _threads_for(self.work(_types(inputs))):
            blas.solve_triangular(triangle, x, lower=self.lower, unit=False)
        if x is not result:
            result[...] = x

    def signature(self, inputs: Types) -> Signature:
        return Signature(inputs[1].shape[1:], ((WHOLE, WHOLE), (WHOLE, 0)), ((WHOLE, 0),))

    def work(self, inputs: Types) -> Sequence[Work]:
        return (Work("product", blas.work_amount(inputs[0].dtype, inputs[0].size / 2 * inputs[1].shape[1])),)


class _InPlace(Op):
    """Works in the memory of its first operand, if nothing reads that later. It never raises."""

    def result_types(self, inputs: Types) -> Types:
        return inputs[:1]

    @property
    def alias(self) -> Alias:
        return Alias.OVERWRITES


@dataclass(frozen=True)
class FactorWithSwaps(_InPlace):
    """LAPACK's LU, from the transpose of a square or tall matrix: that of the factors, and the swaps of rows."""

    def result_types(self, inputs: Types) -> Types:
        return inputs[0], ArrayType(inputs[0].shape[:1], np.dtype(np.int32))

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        with _starting_as(inputs[0], outputs[0]) as factors, _threads_for(self.work(_types(inputs))):
            factors.T[...], outputs[1][...], _ = lapack_routine("getrf", factors.dtype)(factors.T, overwrite_a=True)

    def work(self, inputs: Types) -> Sequence[Work]:
        return Factor().work((inputs[0]._replace(shape=inputs[0].shape[::-1]),))

    @property
    def name(self) -> str:
        return "factor"


@dataclass(frozen=True)
class OrderRows(Op):
    """Where each of so many rows comes from, after LAPACK's swaps."""

    rows: int

    def result_types(self, inputs: Types) -> Types:
        return (ArrayType((self.rows,), np.dtype(np.intp)),)

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        outputs[0][...] = _order_after(inputs[0], self.rows)

    def work(self, inputs: Types) -> Sequence[Work]:
        return (Work("sequential", 20 * (self.rows + inputs[0].size)),)


@dataclass(frozen=True)
class Cholesky(_InPlace):
    """Puts the factor in place of one triangle. If the matrix is not positive definite, the diagonal has a NaN."""

    lower: bool
    clears_the_rest: bool

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        with _starting_as(inputs[0], outputs[0]) as factor, _threads_for(self.work(_types(inputs))):
            options = {"lower": not self.lower, "clean": self.clears_the_rest, "overwrite_a": True}
            factor.T[...], status = lapack_routine("potrf", factor.dtype)(factor.T, **options)
            if status:
                factor[status - 1, status - 1] = np.nan

    def work(self, inputs: Types) -> Sequence[Work]:
        return (Work("factor", blas.work_amount(inputs[0].dtype, inputs[0].shape[0] ** 3 / 6)),)


@dataclass(frozen=True)
class SubstituteRows(_InPlace):
    """Solves with one triangle of its second operand. Each row of the first is a right-hand side."""

    lower: bool
    unit: bool = False

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        triangle = inputs[1].copy("K") if np.may_share_memory(inputs[1], outputs[0]) else inputs[1]
        with _starting_as(inputs[0], outputs[0]) as sides, _threads_for(self.work(_types(inputs))):
            blas.solve_triangular(triangle, sides.T, lower=self.lower, unit=self.unit)

    def signature(self, inputs: Types) -> Signature:
        return Signature(inputs[0].shape[:1], ((0, WHOLE), (WHOLE, WHOLE)), ((0, WHOLE),))

    def work(self, inputs: Types) -> Sequence[Work]:
        return (Work("product", blas.work_amount(inputs[0].dtype, inputs[1].size / 2 * inputs[0].shape[0])),)

    @property
    def name(self) -> str:
        return "substitute"


IN_SCIPY = Factor, FactorPanel, FactorWithSwaps, Cholesky, Eliminate, EliminatePanel, SolveTriangular, SubstituteRows
"""The operations that run on SciPy's own BLAS, not NumPy's."""
