"""Which operations a GPU computes as NumPy does. The planner asks, so this needs no CuPy."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from distexec.graph import ArrayType, Op, Types
from distexec.kernels.blocked import Blocked
from distexec.kernels.c_expressions import REAL_DTYPES, DType, is_expressible
from distexec.kernels.nest import Nest
from distexec.ops.blas import PREFIXES
from distexec.ops.call import Call
from distexec.ops.elementwise import Cast, Elementwise, Iota, Pointwise
from distexec.ops.layout import Fetch, Reshape, Store
from distexec.ops.linalg import Eliminate, Factor, Solve, SolveTriangular
from distexec.ops.picking import Pick
from distexec.ops.product import Gemm, Gram, IntegerMatMul, MatMul
from distexec.ops.reduction import Accumulate, ArgReduce, Reduce, may_regroup
from distexec.ops.update import Update

_DOUBLE, _COMPLEX = np.dtype(np.float64), np.dtype(np.complex128)
_WHOLE_NUMBERS = {dtype for dtype in REAL_DTYPES if dtype.kind != "f"}
_EXACT_IN_CUPY = {*_WHOLE_NUMBERS, _DOUBLE}
"""CuPy's own kernels flush single precision's subnormal numbers to zero."""

INDEXING = (np.take, np.take_along_axis)
CUPY_FUNCTIONS: dict[Callable[..., Any], tuple[str, set[DType]]] = {
    np.sort: ("sort", _WHOLE_NUMBERS),
    **{function: (function.__name__, set(REAL_DTYPES)) for function in INDEXING},
    **{getattr(np.fft, name): (f"fft.{name}", {_DOUBLE, _COMPLEX}) for name in ("fft", "ifft", "rfft")},
    **{getattr(np.linalg, name): (f"linalg.{name}", {_DOUBLE}) for name in ("cholesky", "inv", "eigvalsh")},
}
"""CuPy's name for each, and the dtypes of the first operand on which the two agree.

Left out are those whose results are not unique (`eigh`, `svd`, `qr`, `partition`, `argsort`), and those that tell
of a singular matrix by their values (`det`, `slogdet`).
"""
_PLAIN_KEYWORDS = {"axis", "n", "norm", "UPLO"}


def runs_on_gpu(op: Op, inputs: Types) -> bool:
    dtypes = [type.dtype for type in inputs]
    match op:
        case Blocked(chain=chain):
            joins = all(_can_join(ufunc, chain.types[value].dtype) for value, ufunc in chain.accumulated.items())
            return joins and all(runs_on_gpu(member.op, chain.input_types(member)) for member in chain.members)
        case Update():
            pieces = op.with_operands(inputs)
            return all(runs_on_gpu(piece.op or Cast(op.type.dtype), tuple(types)) for piece, types in pieces)
        case Nest(terms=terms, reduction=reduction):
            dtypes += [term.dtype for term in terms]
            reduces = reduction is None or runs_on_gpu(reduction, (ArrayType(inputs[0].shape, dtypes[-1]),))
            return reduces and all(_is_in_cuda(t.op, [dtypes[n] for n in t.arguments], t.dtype) for t in terms)
        case Cast(dtype=dtype) if dtype == dtypes[0]:
            return True
        case Reduce(ufunc=ufunc) if not may_regroup(ufunc, dtypes[0]):  # threads share the terms
            return False
        case Pointwise() | Reduce() | ArgReduce():
            return _is_in_cuda(op, dtypes, op.result_types(inputs)[0].dtype)
        case Reshape() | Fetch() | Iota():
            return True
        case Store():
            return runs_on_gpu(Cast(dtypes[0]), inputs[1:2])
        case IntegerMatMul():  # in double precision, which holds all its sums exactly
            return inputs[0].shape[-1] << 8 * (dtypes[0].itemsize + dtypes[1].itemsize) <= 1 << 53
        case MatMul() | Gram():
            return dtypes[0] in PREFIXES or dtypes[0] in REAL_DTYPES
        case Gemm(scaled=scaled):
            return not scaled or dtypes[0].kind == "f"
        case Factor() | Eliminate() | SolveTriangular():
            return True
        case Solve():
            return dtypes[0] == _DOUBLE
        case Accumulate(ufunc=ufunc):
            return ufunc is np.add and dtypes[0] in _EXACT_IN_CUPY and dtypes[0].kind != "b"
        case Call():
            return _is_in_cupy(op, dtypes[0])
    return False


def _is_in_cuda(op: Op, operands: Sequence[DType], result: DType) -> bool:
    is_real = REAL_DTYPES.issuperset((*operands, result))
    return is_real and not isinstance(op, Pick) and is_expressible(op, operands, result)


def _can_join(ufunc: np.ufunc, dtype: DType) -> bool:
    return _is_in_cuda(Elementwise(ufunc, (dtype,)), [dtype, dtype], dtype)


def is_gather(op: Call) -> bool:
    """Whether it is indexing by arrays. A user's task of the same name has other keywords."""
    return op.label == "gather" and [name for name, _ in op.keywords] == ["order"]


def _is_in_cupy(op: Call, first: DType) -> bool:
    if is_gather(op):
        return first in REAL_DTYPES
    is_plain = all(name in _PLAIN_KEYWORDS or (name, value) == ("mode", "raise") for name, value in op.keywords)
    return is_plain and op.function in CUPY_FUNCTIONS and first in CUPY_FUNCTIONS[op.function][1]
