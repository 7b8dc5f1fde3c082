"""Matrix products. Operands are stacks of matrices of one dtype, with the same leading axes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from distexec.graph import WHOLE, Array, Arrays, ArrayType, Op, Signature, Types, Work
from distexec.ops import blas, integer_product


def _product_work(a: ArrayType, columns: int) -> Work:
    products = a.size * columns
    if a.dtype not in blas.PREFIXES:
        return Work("sequential", products)
    return Work("product", blas.work_amount(a.dtype, products))


def _as_one_matrix(x: Array) -> Array | None:
    try:
        return x.reshape(-1, x.shape[-1], copy=False)
    except ValueError:
        return None


def _unstacked(a: Array, b: Array, result: Array) -> tuple[Array, Array, Array]:
    """If the stack shares its right matrix, one tall product, which packs that matrix only once."""
    if a.ndim > 2 and b[..., 0, 0].size > 1 and not any(s for s, n in zip(b.strides[:-2], b.shape) if n > 1):
        tall, into = _as_one_matrix(a), _as_one_matrix(result)
        if tall is not None and into is not None:
            return tall, b[(0,) * (b.ndim - 2)], into
    return a, b, result


def _for_blas(x: Array) -> Array:
    return x if blas.row_stride(x) or blas.row_stride(x.mT) else np.ascontiguousarray(x)


@dataclass(frozen=True)
class MatMul(Op):
    def result_types(self, inputs: Types) -> Types:
        a, b = inputs
        return (ArrayType((*a.shape[:-1], b.shape[-1]), a.dtype),)

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        a, b, result = _unstacked(inputs[0], inputs[1], outputs[0])
        if integer_product.pays((a, b)):
            integer_product.multiply(a, b, result)
        else:
            np.matmul(_for_blas(a), _for_blas(b), out=result)

    def signature(self, inputs: Types) -> Signature:
        a, b = inputs
        *batch, i, j, k = range(len(a.shape) + 1)
        extents = (*a.shape[:-1], b.shape[-1], a.shape[-1])
        return Signature(extents, ((*batch, i, k), (*batch, k, j)), ((*batch, i, j),), (np.add,))

    def work(self, inputs: Types) -> Sequence[Work]:
        if integer_product.pays(inputs):
            return integer_product.work(*inputs)
        return (_product_work(inputs[0], inputs[1].shape[-1]),)


@dataclass(frozen=True)
class IntegerMatMul(Op):
    """A product in `dtype`, of operands whose own integer dtypes may be narrower."""

    dtype: np.dtype[Any]

    def result_types(self, inputs: Types) -> Types:
        return (MatMul().result_types(inputs)[0]._replace(dtype=self.dtype),)

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        integer_product.multiply(*_unstacked(inputs[0], inputs[1], outputs[0]))

    def signature(self, inputs: Types) -> Signature:
        return MatMul().signature(inputs)

    def work(self, inputs: Types) -> Sequence[Work]:
        return MatMul().work(inputs)


@dataclass(frozen=True)
class Gram(Op):
    """`a.T @ a`, at half the cost. NumPy calls `syrk` when both operands are the same memory."""

    def result_types(self, inputs: Types) -> Types:
        return (ArrayType((inputs[0].shape[1],) * 2, inputs[0].dtype),)

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        a = _for_blas(inputs[0])
        np.matmul(a.T, a, out=outputs[0])

    def signature(self, inputs: Types) -> Signature:
        return Signature(inputs[0].shape[:1], ((0, WHOLE),), ((WHOLE, WHOLE),), (np.add,))

    def work(self, inputs: Types) -> Sequence[Work]:
        return (_product_work(inputs[0], math.ceil(inputs[0].shape[1] / 2)),)


@dataclass(frozen=True)
class Gemm(Op):
    """`sign * alpha * (a @ b) + c` in one BLAS call, on matrices. `alpha` is a scalar; it and `c` are optional."""

    scaled: bool
    summed: bool
    sign: int = 1

    def result_types(self, inputs: Types) -> Types:
        return MatMul().result_types(inputs[:2])

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        (a, b), (result,) = inputs[:2], outputs
        alpha = self.sign * (inputs[2].item() if self.scaled else 1)
        if alpha == 0 or not np.isfinite(alpha):  # BLAS would skip the product, or scale its partial sums
            result[...] = alpha * (a @ b) + inputs[-1] if self.summed else alpha * (a @ b)
            return
        if self.summed:
            result[...] = inputs[-1]
        blas.gemm(alpha, a, b, int(self.summed), result)

    def signature(self, inputs: Types) -> Signature:
        operands = ((0, WHOLE), (WHOLE, 1), *[()] * self.scaled, *[(0, 1)] * self.summed)
        return Signature(self.result_types(inputs)[0].shape, operands, ((0, 1),))

    def work(self, inputs: Types) -> Sequence[Work]:
        return MatMul().work(inputs[:2])
