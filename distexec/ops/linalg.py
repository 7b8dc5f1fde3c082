"""Solving linear systems. NumPy does it in double precision whatever it is given, and so do these."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from distexec.graph import WHOLE, Arrays, ArrayType, Op, Signature, Types, Work
from distexec.ops import blas


def _bytes_of_products(matrix: ArrayType, products: float) -> float:
    return products * matrix.dtype.itemsize * (2 if matrix.dtype.kind == "c" else 1)


@dataclass(frozen=True)
class Solve(Op):
    """`np.linalg.solve` on stacks of matrices with the same leading axes."""

    def result_types(self, inputs: Types) -> Types:
        return inputs[1:]

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        outputs[0][...] = np.linalg.solve(inputs[0], inputs[1])

    def signature(self, inputs: Types) -> Signature:
        batch = inputs[0].shape[:-2]
        loops = (*range(len(batch)), WHOLE, WHOLE)
        return Signature(batch, (loops, loops), (loops,))

    def work(self, inputs: Types) -> Sequence[Work]:
        a, b = inputs
        return (Work("factor", _bytes_of_products(a, a.size * (a.shape[-1] / 3 + b.shape[-1]))),)

    @property
    def can_raise(self) -> bool:
        return True


@dataclass(frozen=True)
class Factor(Op):
    """LU with partial pivoting, of a matrix at least as tall as wide: the factors, transposed, and the order of rows."""

    def result_types(self, inputs: Types) -> Types:
        (a,) = inputs
        return ArrayType(a.shape[::-1], a.dtype), ArrayType(a.shape[:1], np.dtype(np.intp))

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        from scipy.linalg import lapack

        factors, rows = outputs
        factors[...] = inputs[0].T  # LAPACK reads by columns
        result, swaps, status = getattr(lapack, blas.PREFIXES[factors.dtype] + "getrf")(factors.T, overwrite_a=True)
        if status > 0:
            raise np.linalg.LinAlgError("Singular matrix")
        if not np.may_share_memory(result, factors):
            factors[...] = result.T
        order = list(range(len(rows)))
        for row, other in enumerate(swaps.tolist()):
            order[row], order[other] = order[other], order[row]
        rows[...] = order

    def work(self, inputs: Types) -> Sequence[Work]:
        rows, columns = inputs[0].shape
        return (Work("factor", _bytes_of_products(inputs[0], columns**2 * (rows - columns / 3) / 2)),)

    @property
    def can_raise(self) -> bool:
        return True


@dataclass(frozen=True)
class Substitute(Op):
    """The solutions for some right-hand sides, given the results of `Factor`."""

    def result_types(self, inputs: Types) -> Types:
        return inputs[2:]

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        (factors, rows, sides), (result,) = inputs, outputs
        solution = result if blas.row_stride(result) else np.empty(result.shape, result.dtype)
        for start in range(0, len(rows), 64):  # a few rows at a time keeps the temporary in cache
            solution[start : start + 64] = sides[rows[start : start + 64]]
        blas.solve_triangular(factors.T, solution, lower=True, unit=True)
        blas.solve_triangular(factors.T, solution, lower=False, unit=False)
        if solution is not result:
            result[...] = solution

    def signature(self, inputs: Types) -> Signature:
        return Signature(inputs[2].shape[1:], ((WHOLE, WHOLE), (WHOLE,), (WHOLE, 0)), ((WHOLE, 0),))

    def work(self, inputs: Types) -> Sequence[Work]:
        return (Work("product", _bytes_of_products(inputs[0], inputs[0].size * inputs[2].shape[1])),)
