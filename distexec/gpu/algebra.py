"""Products and solves, through cuBLAS and cuSOLVER. Those see a C-ordered matrix as its transpose."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from distexec.gpu.commands import Blas, CommandRecorder, Pointer, seen, transposed
from distexec.gpu.library import run_on_host
from distexec.graph import View
from distexec.kernels.nest import Nest, Term
from distexec.lower.program import Window
from distexec.ops.blas import PREFIXES
from distexec.ops.elementwise import Elementwise
from distexec.ops.linalg import Factor
from distexec.ops.product import Gemm
from distexec.ops.reduction import Reduce

if TYPE_CHECKING:
    from distexec.gpu.device import Device

AS_IT_IS, TRANSPOSE = 0, 1
LOWER, UPPER = 0, 1
_ON_THE_RIGHT = 1
_MOST_CALLS = 4
"""For one stack of matrices. If its strides would need more, it is copied first."""


def _row_stride(x: Window) -> int | None:
    """The elements from one row to the next, if the rows are runs of memory, in order."""
    (rows, columns), (down, across), size = x.shape[-2:], x.strides[-2:], x.dtype.itemsize
    if (columns > 1 and across != size) or min(x.strides[:-2], default=0) < 0:
        return None
    return columns if rows == 1 else down // size if down >= columns * size else None


def _suits(x: Window) -> bool:
    return bool(_row_stride(x) or _row_stride(transposed(x)))


def _layout(x: Window) -> tuple[int, int]:
    """The flag and the stride that give cuBLAS the transpose of `x`."""
    stride = _row_stride(x) or _row_stride(transposed(x))
    assert stride
    return AS_IT_IS if _row_stride(x) else TRANSPOSE, stride


def _usable(recorder: CommandRecorder, x: Window) -> Window:
    """A matrix that the whole stack shares is copied only once."""
    if _suits(x):
        return x
    distinct = tuple(n if stride else 1 for n, stride in zip(x.shape[:-2], x.strides)) + x.shape[-2:]
    return seen(recorder.copied(x._replace(shape=distinct)), View.whole(distinct).broadcast(x.shape))


def _stacks(windows: Sequence[Window]) -> list[tuple[int, tuple[int, ...]]]:
    """The leading dimensions, merged where all the windows allow it: each one's extent, and its strides in them."""
    stacks: list[tuple[int, tuple[int, ...]]] = []
    for dim, extent in enumerate(windows[0].shape[:-2]):
        strides = tuple(x.strides[dim] for x in windows)
        if stacks and stacks[-1][1] == tuple(stride * extent for stride in strides):
            stacks[-1] = stacks[-1][0] * extent, strides
        elif extent > 1:
            stacks.append((extent, strides))
    return stacks


def matmul(recorder: CommandRecorder, a: Window, b: Window, result: Window, alpha: int = 1, beta: int = 0) -> None:
    """`result = alpha * a @ b + beta * result`."""
    if a.dtype not in PREFIXES:
        _spelt_out(recorder, a, b, result)
    elif not _row_stride(result) and _suits(result):
        matmul(recorder, transposed(b), transposed(a), transposed(result), alpha, beta)
    else:
        a, b = _usable(recorder, a), _usable(recorder, b)
        extents = [extent for extent, _ in _stacks([a, b, result])]
        is_scattered = math.prod(sorted(extents)[:-1]) > _MOST_CALLS
        if is_scattered and all(stride for x in (a, b) for n, stride in zip(x.shape[:-2], x.strides) if n > 1):
            a, b = (x if len(_stacks([x])) == 1 else recorder.copied(x) for x in (a, b))
        with recorder.writing(result, lambda x: _row_stride(x) and (not is_scattered or len(_stacks([x])) == 1)) as c:
            if beta:
                recorder.copy(result, c)
            _batched(recorder, a, b, c, alpha, beta)


def _batched(recorder: CommandRecorder, a: Window, b: Window, c: Window, alpha: int, beta: int) -> None:
    stacks, (m, n), k = _stacks([a, b, c]), c.shape[-2:], a.shape[-1]
    (flag_a, lda), (flag_b, ldb), (_, ldc), size = _layout(a), _layout(b), _layout(c), c.dtype.itemsize
    if stacks and flag_a == AS_IT_IS and stacks[-1][1] == (m * lda * size, 0, m * ldc * size):
        m *= stacks.pop()[0]  # one tall product
    *others, (count, (step_a, step_b, step_c)) = sorted(stacks) or [(1, (0, 0, 0))]
    scale, keep = np.array(alpha, c.dtype), np.array(beta, c.dtype)
    for index in np.ndindex(*(extent for extent, _ in others)):
        at_a, at_b, at_c = (
            Pointer(x.storage, x.offset + sum(i * strides[place] for i, (_, strides) in zip(index, others)))
            for place, x in enumerate((a, b, c))
        )
        head = flag_b, flag_a, n, m, k, scale
        if count == 1:
            recorder.commands.append(Blas("gemm", c.dtype, (*head, at_b, ldb, at_a, lda, keep, at_c, ldc)))
        else:
            operands = at_b, ldb, step_b // size, at_a, lda, step_a // size, keep, at_c, ldc, step_c // size
            recorder.commands.append(Blas("gemmStridedBatched", c.dtype, (*head, *operands, count)))


def _spelt_out(recorder: CommandRecorder, a: Window, b: Window, result: Window) -> None:
    shape = (*result.shape, a.shape[-1])
    *batch, i, j, k = range(len(shape))
    left = seen(a, View.whole(a.shape).rearranged(shape, (*batch, i, k)))
    right = seen(b, View.whole(b.shape).rearranged(shape, (*batch, k, j)))
    product = Term(Elementwise(np.multiply, (a.dtype,)), (0, 1), a.dtype)
    recorder.nest(Nest((product,), Reduce(np.add, (k,))), [left, right], result)


def integer_matmul(recorder: CommandRecorder, a: Window, b: Window, result: Window) -> None:
    double = np.dtype(np.float64)
    product = recorder.scratch(result.shape, double)
    matmul(recorder, recorder.copied(a, double), recorder.copied(b, double), product)
    recorder.copy(recorder.copied(product, np.dtype(np.int64)), result)


def gemm(recorder: CommandRecorder, op: Gemm, inputs: Sequence[Window], result: Window) -> None:
    a, b, *rest = inputs
    if not op.scaled:
        if op.summed:
            recorder.copy(rest[-1], result)
        matmul(recorder, a, b, result, op.sign, int(op.summed))
        return
    # The scale lies on the GPU, and may be zero or infinite, which cuBLAS would not treat as NumPy does.
    matmul(recorder, a, b, result, op.sign)
    scale = seen(rest[0], View.whole(()).broadcast(result.shape))
    multiply, add = (Elementwise(ufunc, (result.dtype,)) for ufunc in (np.multiply, np.add))
    terms = Term(multiply, (0, 1), result.dtype), Term(add, (3, 2), result.dtype)
    recorder.nest(Nest(terms[: 1 + op.summed]), [result, scale, *rest[1:]], result)


def _solve_in_place(recorder: CommandRecorder, t: Window, x: Window, *, lower: bool, unit: bool) -> None:
    t = _usable(recorder, t)
    (flag, ldt), (order, columns) = _layout(t), x.shape
    triangle = LOWER if lower == (flag == TRANSPOSE) else UPPER
    operands = Pointer(t.storage, t.offset), ldt, Pointer(x.storage, x.offset), _row_stride(x)
    head = _ON_THE_RIGHT, triangle, flag, int(unit), columns, order, np.ones((), x.dtype)
    recorder.commands.append(Blas("trsm", x.dtype, (*head, *operands)))


def solve_triangular(recorder: CommandRecorder, t: Window, sides: Window, result: Window, lower: bool) -> None:
    with recorder.writing(result, _row_stride) as x:
        recorder.copy(sides, x)
        _solve_in_place(recorder, t, x, lower=lower, unit=False)


def factor(recorder: CommandRecorder, a: Window, factors: Window, rows: Window) -> None:
    with recorder.writing(factors) as target:
        recorder.copy(transposed(a), target)
        recorder.invoke(_factor_in_place, [a], [target, rows])


def _factor_in_place(device: Device, a: Any, factors: Any, rows: Any) -> None:
    swaps, status = device.getrf(factors)
    if status > 0:  # singular or, for cuSOLVER alone, with a NaN
        run_on_host(Factor(), device, [a], [factors, rows])
        return
    order = list(range(len(rows)))
    for row, other in enumerate(np.clip(swaps - 1, 0, len(rows) - 1).tolist()):  # a NaN may leave no pivot
        order[row], order[other] = order[other], order[row]
    rows[...] = device.xp.asarray(np.array(order))


def eliminate(recorder: CommandRecorder, inputs: Sequence[Window], result: Window) -> None:
    with recorder.writing(result) as x:
        recorder.invoke(_take_rows, inputs[1:], [x])
        _solve_in_place(recorder, transposed(inputs[0]), x, lower=True, unit=True)
        _solve_in_place(recorder, transposed(inputs[0]), x, lower=False, unit=False)


def _take_rows(device: Device, rows: Any, source: Any, target: Any) -> None:
    source.take(rows, 0, target)
