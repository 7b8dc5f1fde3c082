"""A SciPy sparse matrix times a dense array.

The matrix is its owner's, who may change it at any time. So a product either runs at once, on its own memory, or later,
on a copy that stays on the ranks for as long as the matrix is known or found to be the same.
"""

import functools
import math
import weakref
from typing import Any, NamedTuple

import numpy as np

from distexec.functions import large
from distexec.functions.basics import TILED, DType, cast
from distexec.graph import Array, ArrayType, Op, View
from distexec.kernels.sparse_product import Envelope, SparseProduct
from distexec.trace.lazy import LazyArray
from distexec.trace.registry import Public, Untraceable, spells
from distexec.trace.tracer import Tracer
from distexec.trace.values import Value
from distexec.trace.watch import Seal, arrays_of, owner_of

_FORMATS = ("csr", "csc", "coo", "dia", "bsr")
_PRODUCTS_BEFORE_COPY, _PRODUCTS_BEFORE_RETRY = 16, 256
_MOST_DEBT, _SAVED_BY_PRODUCT = 6, 0.25
"""In comparisons of a matrix with its copy."""


class _Use(NamedTuple):
    transposed: bool
    skips_zeros: bool
    """Whether SciPy leaves out the stored ones, which would turn an infinity into NaN."""
    as_stencil: bool = False


class _Rows(NamedTuple):
    envelope: Envelope | None
    """A stencil has none."""
    values: list[Value]
    """Pointers, indices and data, or a stencil's runs."""


class _Copy(NamedTuple):
    rows: _Rows
    source: list[Array]
    """The matrix's arrays as they were."""
    places: list[Any]
    """Where they were."""
    seal: Seal


class _Copies:
    """Of the matrices that have their data in one block of memory."""

    def __init__(self) -> None:
        self._copies: weakref.WeakKeyDictionary[Tracer, dict[Any, _Copy]] = weakref.WeakKeyDictionary()
        self._wait, self._debt = _PRODUCTS_BEFORE_COPY, 0.0

    def rows(self, t: Tracer, matrix: Any, use: _Use, is_demanded: bool) -> _Rows | None:
        """`None` while a copy is unlikely to pay."""
        if self._debt > _MOST_DEBT:
            self._wait, self._debt = _PRODUCTS_BEFORE_RETRY, 0.0
        if self._wait and not is_demanded:
            self._wait -= 1
            return None
        copies, key = self._copies.setdefault(t, {}), (matrix.format, matrix.shape, use)
        places = [(x.ctypes.data, x.shape, x.strides, x.dtype) for x in _arrays(matrix)]
        if (copy := copies.get(key)) is not None and copy.places == places and copy.seal.is_unbroken:
            self._debt = max(self._debt - _SAVED_BY_PRODUCT, 0)
            return copy.rows
        self._debt += 1
        if use.as_stencil:
            from distexec.kernels import stencil

            if (runs := stencil.runs_of(_arrays(matrix)[::-1], matrix.shape[not use.transposed])) is None:
                self._wait = _PRODUCTS_BEFORE_RETRY
                return None
            rows, source = _Rows(None, _kept(runs, [])), []
        elif copy is not None and all(map(_are_same, copy.source, _arrays(matrix))):
            rows, source = copy.rows, copy.source
        else:
            source = [x.copy() for x in _arrays(matrix)]
            rows = _stored(matrix, use, source, copy.rows.values if copy else [])
        copies[key] = _Copy(rows, source, places, Seal(matrix))
        return rows


_by_memory: dict[int, _Copies] = {}


def _copies_of(matrix: Any) -> _Copies:
    if id(owner := owner_of(_data(matrix))) not in _by_memory:
        _by_memory[id(owner)] = _Copies()
        weakref.finalize(owner, _by_memory.pop, id(owner)).atexit = False
    return _by_memory[id(owner)]


def _arrays(matrix: Any) -> list[Array]:
    """By name: for CSR the data, the indices and the pointers."""
    return [array for _, members in sorted(arrays_of(matrix).items()) for array in members]


def _data(matrix: Any) -> Array:
    return arrays_of(matrix)["data"][0]


def _are_same(a: Array, b: Array) -> bool:
    """To the bit."""
    bits = f"u{min(a.itemsize, 8)}"
    return (a.shape, a.dtype) == (b.shape, b.dtype) and np.array_equal(a.ravel().view(bits), b.ravel().view(bits))


def _is_by_rows(matrix: Any, use: _Use) -> bool:
    return matrix.format == ("csc" if use.transposed else "csr") and not use.skips_zeros


def _stored(matrix: Any, use: _Use, source: list[Array], earlier: list[Value]) -> _Rows:
    arrays = source[::-1] if _is_by_rows(matrix, use) else _sorted_into_rows(matrix, use)
    if not arrays[0][-1]:
        raise Untraceable
    return _Rows(Envelope.of(arrays[0], matrix.shape[not use.transposed], arrays[1]), _kept(arrays, earlier))


def _kept(arrays: list[Array], earlier: list[Value]) -> list[Value]:
    """What has not changed since the `earlier` values is not sent again."""
    values = [Value.of(array) for array in arrays]
    for n, value in enumerate(earlier):
        values[n] = value if value.host is not None and _are_same(value.host, arrays[n]) else values[n]
    for value in values:
        value.holders = 1  # so that no segment takes its memory
    return values


def _sorted_into_rows(matrix: Any, use: _Use) -> list[Array]:
    """Unlike `tocsr`, it keeps zeros and duplicates, in the order in which SciPy's own product adds them."""
    from scipy.sparse import csc_array

    if matrix.format == "dia":
        columns = np.arange(min(matrix.data.shape[1], matrix.shape[1]))
        rows = columns - matrix.offsets[:, None]
        is_within = (rows >= 0) & (rows < matrix.shape[0])
        data, rows, columns = (
            np.broadcast_to(x, rows.shape)[is_within] for x in (matrix.data[:, : len(columns)], rows, columns)
        )
    else:
        entries = matrix.tocoo()
        data, (rows, columns) = entries.data, entries.coords
    if use.skips_zeros:
        data, rows, columns = (x[data != 0] for x in (data, rows, columns))
    rows, columns = (columns, rows) if use.transposed else (rows, columns)
    shape = (matrix.shape[use.transposed], len(data))
    by_row = csc_array((data, rows, np.arange(len(data) + 1)), shape).tocsr()  # a stable counting sort
    index = np.int32 if max(*matrix.shape, len(data)) < 2**31 else np.int64
    return [by_row.indptr.astype(index), columns[by_row.indices].astype(index), by_row.data.copy()]


def _rows(t: Tracer, matrix: Any, use: _Use, is_vector_of_doubles: bool) -> _Rows:
    outlook, is_by_rows = t.runner.savings([]), _is_by_rows(matrix, use)
    wants_copy = outlook.may_spread or not is_by_rows
    if wants_copy and (rows := _copies_of(matrix).rows(t, matrix, use, is_demanded=outlook.ahead == math.inf)):
        return rows
    if not is_by_rows or not all(x.flags.c_contiguous for x in _arrays(matrix)):
        raise Untraceable
    if is_vector_of_doubles and _data(matrix).dtype == float and not wants_copy:
        from distexec.kernels import stencil  # a program with no such product does not wait for this import

        stencil.start_compiling()  # so that it is ready when the matrix has earned a look
        if rows := _copies_of(matrix).rows(t, matrix, use._replace(as_stencil=True), is_demanded=False):
            return rows
    arrays = _arrays(matrix)[::-1]  # no sooner, since a seal would count these names
    return _Rows(Envelope.of(arrays[0], matrix.shape[not use.transposed]), [t.capture(x)[0] for x in arrays])


@functools.cache
def _trial(format: str, sparse: DType, dense: DType, has_columns: bool) -> tuple[DType, bool]:
    """The dtype of SciPy's product, and whether it skips zeros."""
    from scipy.sparse import coo_array

    zero = coo_array((np.zeros(1, sparse), ([0], [0])), (2, 2)).asformat(format)
    shape = (2, 2) if has_columns else (2,)
    return (zero @ np.ones(shape, dense)).dtype, not np.isnan(zero @ np.full(shape, np.inf)).any()


def _is_large(matrix: Any, other: Any = None) -> bool:
    if type(other) not in (LazyArray, np.ndarray) or other.ndim not in (1, 2) or matrix.format not in _FORMATS:
        return False
    return (
        matrix.ndim == 2 and _data(matrix).size * (min(other.shape) if other.ndim == 2 else 1) >= large.FEWEST_ELEMENTS
    )


def _spell(name: str, *owners: str) -> None:
    transposed = name.startswith("__r")

    @spells(
        *(Public("scipy.sparse", name, x) for x in owners), how=f"{TILED}, if large", repeatable=False, when=_is_large
    )
    def record(t: Tracer, method: Any, other: Any, /) -> LazyArray:
        matrix, dense = method.__self__, t.lift(other)
        dense = dense.permuted((1, 0)) if transposed and dense.ndim == 2 else dense
        is_plain = all(type(x) is np.ndarray and x.dtype.isnative for x in _arrays(matrix))
        if dense.shape[0] != matrix.shape[not transposed] or not is_plain:
            raise Untraceable
        dtype, skips_zeros = _trial(matrix.format, _data(matrix).dtype, dense.dtype, dense.size > len(dense))
        operand = t.read(cast(t, dense, dtype))
        envelope, values = _rows(t, matrix, _Use(transposed, skips_zeros), dense.ndim == 1 and dtype == np.float64)
        if envelope:
            windows, row = envelope.windows, ArrayType(dense.shape[1:], dtype)
            op: Op = SparseProduct(envelope, row, tuple((n, 0) for n in range(windows)))
        else:
            from distexec.kernels import stencil

            windows, rows = 1, matrix.shape[transposed]
            op = stencil.StencilProduct(0, rows, math.ceil(_data(matrix).size / rows))
        (result,) = t.record(op, [*((x, View.whole(x.type.shape)) for x in values), *[operand] * windows])
        return t.fresh(result).permuted((1, 0)) if transposed and dense.ndim == 2 else t.fresh(result)


for _name in ("dot", "__matmul__", "__rmatmul__"):
    _spell(_name, "sparray", "spmatrix")
for _name in ("__mul__", "__rmul__"):
    _spell(_name, "spmatrix")
