"""The BLAS calls that NumPy does not offer: in place, scaled, and on parts of larger arrays.

SciPy's Python wrappers copy whatever is not contiguous, so these go through the C pointers that it exports for Cython.
"""

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np

from distexec.graph import Array

PREFIXES = {np.dtype("f4"): "s", np.dtype("f8"): "d", np.dtype("c8"): "c", np.dtype("c16"): "z"}

SMALLEST_THREADED = 2 << 30
"""Products times their bytes. SciPy's wheels have a BLAS apart from NumPy's, and the idle threads of each spin in
the other's way for some milliseconds. So for less work than this, SciPy's is to run on one thread or not at all."""

_SMALLEST_SPLIT = 192
"""Above this order, a triangular solve is quicker as two halves and a product, since `gemm` outruns `trsm`.
That holds only for sides that lie by rows."""


def work_amount(dtype: np.dtype[np.generic], products: float) -> float:
    """In the unit of "product" and "factor": a byte of a multiply-add. A complex one is four real ones."""
    return products * dtype.itemsize * (2 if dtype.kind == "c" else 1)


@cache
def _routine(name: str) -> Callable[..., None]:
    from scipy.linalg import cython_blas

    capsule = cython_blas.__pyx_capi__[name]
    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return ctypes.CFUNCTYPE(None)(get_pointer(capsule, get_name(capsule)))


def _call(name: str, dtype: np.dtype[np.generic], *arguments: bytes | int | Array) -> None:
    """Fortran takes everything by reference."""
    pointers = (
        x
        if isinstance(x, bytes)
        else ctypes.byref(ctypes.c_int(x))
        if isinstance(x, int)
        else ctypes.c_void_p(x.ctypes.data)
        for x in arguments
    )
    _routine(PREFIXES[dtype] + name)(*pointers)


def row_stride(x: Array) -> int | None:
    """The elements from one row to the next, if the rows are runs of memory, in order."""
    (rows, columns), (down, across) = x.shape[-2:], x.strides[-2:]
    if columns > 1 and across != x.itemsize:
        return None
    return int(columns) if rows == 1 else int(down // x.itemsize) if down >= columns * x.itemsize else None


def _for_fortran(x: Array) -> tuple[Array, bytes, int]:
    """Fortran sees a C-ordered matrix as its transpose: the memory, flag and stride that give it `x.T`."""
    if stride := row_stride(x):
        return x, b"N", stride
    if stride := row_stride(x.T):
        return x, b"T", stride
    return np.ascontiguousarray(x), b"N", x.shape[1]


def gemm(alpha: complex, a: Array, b: Array, beta: complex, c: Array) -> None:
    """`c = alpha * a @ b + beta * c`."""
    (a, flag_a, lda), (b, flag_b, ldb) = _for_fortran(a), _for_fortran(b)
    result = c if row_stride(c) else np.ascontiguousarray(c)
    scale, keep = np.array(alpha, c.dtype), np.array(beta, c.dtype)
    m, n = c.shape
    _call(
        "gemm", c.dtype, flag_b, flag_a, n, m, a.shape[1], scale, b, ldb, a, lda, keep, result, row_stride(result) or n
    )
    if result is not c:
        c[...] = result


def solve_triangular(t: Array, b: Array, *, lower: bool, unit: bool) -> None:
    """`b = inv(t) @ b`, reading one triangle of `t`. The rows or the columns of `b` must be runs of memory."""
    order = len(b)
    if order > _SMALLEST_SPLIT and row_stride(b):
        top, bottom = slice(order // 32 * 16), slice(order // 32 * 16, None)
        first, second = (top, bottom) if lower else (bottom, top)
        solve_triangular(t[first, first], b[first], lower=lower, unit=unit)
        gemm(-1, t[second, first], b[first], 1, b[second])
        solve_triangular(t[second, second], b[second], lower=lower, unit=unit)
        return
    side, matrix, rows = (b"R", t, b) if row_stride(b) else (b"L", t.T, b.T)
    matrix, flag, ldt = _for_fortran(matrix)
    triangle = b"L" if lower == ((flag == b"T") == (side == b"R")) else b"U"
    diagonal, one, ldb = b"U" if unit else b"N", np.ones((), b.dtype), row_stride(rows)
    assert ldb is not None
    _call("trsm", b.dtype, side, triangle, flag, diagonal, *rows.shape[::-1], one, matrix, ldt, rows, ldb)
